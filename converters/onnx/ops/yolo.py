"""The head of a YOLO detector: its boxes and its loss."""

from __future__ import annotations

from functools import partial

import numpy as np

from modelio.converters.onnx import boxes as geometry
from modelio.converters.onnx import emit as g
from modelio.converters.onnx.graph import Tensor
from modelio.converters.onnx.rules import rule


def _by_anchor(x: Tensor, anchor_count: int, class_num: int) -> Tensor:
    """[images, anchors, cells, 5 + classes]."""
    images, _, height, width = g.dims(x)
    return g.transpose(g.reshape(x, [images, anchor_count, 5 + class_num, height * width]), [0, 1, 3, 2])


def _relative_boxes(
    x: Tensor, raw: Tensor, anchors: np.ndarray, downsample_ratio: int, scale_x_y: float, square: bool
) -> tuple[Tensor, Tensor]:
    """Centers and sizes as fractions of the image. `square` measures both axes by the height."""
    height, width = g.dims(x)[2:]
    cells = g.arange(height * width)
    corners = g.cast(g.stack([cells % width, cells / width], 1), x.dtype)
    grid = g.cast(g.ints([height if square else width, height]), x.dtype)
    shift, growth = geometry.halves(raw)
    shift = g.op("Sigmoid", shift)
    if scale_x_y != 1:
        shift = shift * scale_x_y - 0.5 * (scale_x_y - 1)
    return (corners + shift) / grid, g.op("Exp", growth) * anchors[:, None] / (grid * downsample_ratio)


def yolo_box(
    x: Tensor,
    img_size: Tensor,
    *,
    anchors: list[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
    square: bool,
) -> tuple[Tensor, Tensor]:
    sizes = np.array(anchors).reshape(-1, 2)
    images, cells = g.dim(x, 0), g.dim(x, 2) * g.dim(x, 3)
    head = _by_anchor(g.narrow(x, 1, len(sizes)) if iou_aware else x, len(sizes), class_num)
    raw, objectness, classes = g.split(head, [4, 1, class_num], 3)
    confidence = g.op("Sigmoid", objectness)
    if iou_aware:
        iou = g.op("Sigmoid", g.reshape(g.narrow(x, 1, 0, len(sizes)), [images, len(sizes), cells, 1]))
        confidence = g.op("Pow", confidence, 1 - iou_aware_factor) * g.op("Pow", iou, iou_aware_factor)
    extent = g.unsqueeze(g.cast(g.gather(img_size, [1, 0], 1), x.dtype), 1, 2)
    center, size = (part * extent for part in _relative_boxes(x, raw, sizes, downsample_ratio, scale_x_y, square))
    low, high = center - size * 0.5, center + size * 0.5
    if clip_bbox:
        low, high = g.maximum(low, 0), g.minimum(high, extent - 1)
    doubtful = confidence < conf_thresh
    boxes = g.where(doubtful, 0, g.concat([low, high], 3))
    scores = g.op("Sigmoid", classes) * g.where(doubtful, 0, confidence)
    return g.reshape(boxes, [images, cells * len(sizes), 4]), g.reshape(scores, [images, cells * len(sizes), class_num])


rule("yolo_box")(partial(yolo_box, square=False))
rule("legacy.yolo_box")(partial(yolo_box, square=True))

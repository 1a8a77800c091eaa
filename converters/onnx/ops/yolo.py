"""The head of a YOLO detector: its boxes and its loss."""

from __future__ import annotations

from functools import partial

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Operand, Tensor
from modelio.converters.onnx.library import boxes as geometry
from modelio.converters.onnx.library.suppression import flat
from modelio.converters.onnx.lowering.rules import rule


def _anchor_sizes(anchors: list[int]) -> np.ndarray:
    if len(anchors) % 2:
        g.refuse(f"its {len(anchors)} anchor sizes are not pairs")
    return np.array(anchors).reshape(-1, 2)


def _by_anchor(x: Tensor, anchor_count: int, class_num: int) -> Tensor:
    """[images, anchors, cells, 5 + classes]."""
    images, _, height, width = g.dims(x, rank=4)
    return g.transpose(g.reshape(x, [images, anchor_count, 5 + class_num, height * width]), [0, 1, 3, 2])


def _predicted_boxes(
    x: Tensor, raw: Tensor, anchors: np.ndarray, extent: Operand, downsample_ratio: int, scale_x_y: float, square: bool
) -> tuple[Tensor, Tensor]:
    """Centers and sizes in an image of this (width, height). `square` measures both axes by the height."""
    height, width = g.dims(x)[2:]
    cells = g.arange(height * width)
    corners = g.cast(g.stack([cells % width, cells / width], 1), x.dtype)
    grid = g.cast(g.ints([height if square else width, height]), x.dtype)
    shift, growth = geometry.halves(raw)
    shift = g.op("Sigmoid", shift)
    center = corners + shift if scale_x_y == 1 else corners + shift * scale_x_y - 0.5 * (scale_x_y - 1)
    return center * extent / grid, g.op("Exp", growth) * anchors[:, None] * extent / (grid * downsample_ratio)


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
    sizes = _anchor_sizes(anchors)
    images, cells = g.dim(x, 0), g.dim(x, 2) * g.dim(x, 3)
    head = _by_anchor(g.narrow(x, 1, len(sizes)) if iou_aware else x, len(sizes), class_num)
    raw, objectness, classes = g.split(head, [4, 1, class_num], 3)
    confidence = g.op("Sigmoid", objectness)
    if iou_aware:
        iou = g.op("Sigmoid", g.reshape(g.narrow(x, 1, 0, len(sizes)), [images, len(sizes), cells, 1]))
        confidence = g.op("Pow", confidence, 1 - iou_aware_factor) * g.op("Pow", iou, iou_aware_factor)
    extent = g.unsqueeze(g.cast(g.gather(img_size, [1, 0], 1), x.dtype), 1, 2)
    center, size = _predicted_boxes(x, raw, sizes, extent, downsample_ratio, scale_x_y, square)
    low, high = center - size * 0.5, center + size * 0.5
    if clip_bbox:
        low, high = g.maximum(low, 0), g.minimum(high, extent - 1)
    doubtful = confidence < conf_thresh
    boxes = g.where(doubtful, 0, g.concat([low, high], 3))
    scores = g.op("Sigmoid", classes) * g.where(doubtful, 0, confidence)
    return g.reshape(boxes, [images, cells * len(sizes), 4]), g.reshape(scores, [images, cells * len(sizes), class_num])


rule("yolo_box", lod="keeps")(partial(yolo_box, square=False))
rule("legacy.yolo_box", lod="keeps")(partial(yolo_box, square=True))


def _cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return g.op("Relu", logits) - logits * target + g.op("Log", 1 + g.op("Exp", -abs(logits)))


def _overlap(a: tuple[Tensor, Tensor], b: tuple[Tensor, Tensor]) -> Tensor:
    first, second = (g.concat([center - size * 0.5, center + size * 0.5], -1) for center, size in (a, b))
    common, union = geometry.intersection_and_union(first, second, 0)
    return common / union


@rule("yolo_loss", lod="keeps")
def yolo_loss(
    x: Tensor,
    gt_box: Tensor,
    gt_label: Tensor,
    gt_score: Tensor | None,
    *,
    anchors: list[int],
    anchor_mask: list[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    use_label_smooth: bool,
    scale_x_y: float,
) -> tuple[Tensor, Tensor, Tensor]:
    sizes = _anchor_sizes(anchors)
    images, _, height, width = g.dims(x, rank=4)
    head = _by_anchor(x, len(anchor_mask), class_num)
    center, size = geometry.halves(gt_box)
    real = g.all_(size >= 1e-6, 2)
    weight = g.full_like(real, 1, x.dtype) if gt_score is None else gt_score

    # A prediction that is close to any true box is not blamed for seeing an object.
    seen = _predicted_boxes(x, g.narrow(head, 3, 0, 4), sizes[anchor_mask], 1, downsample_ratio, scale_x_y, True)
    overlap = _overlap(
        (g.unsqueeze(seen[0], 3), g.unsqueeze(seen[1], 3)), (g.unsqueeze(center, 1, 2), g.unsqueeze(size, 1, 2))
    )
    excused = g.any_((overlap > ignore_thresh) & g.unsqueeze(real, 1, 2), 3)

    # Each true box belongs to the anchor that is most like it, in the cell of its center.
    shapes = g.const(sizes, x.dtype) / g.scalar(height * downsample_ratio, x.dtype)
    origin = g.const([0, 0], x.dtype)
    best = g.op("ArgMax", _overlap((origin, shapes), (origin, g.unsqueeze(size, 2))), axis=2, keepdims=0)
    slots = g.ints([anchor_mask.index(n) if n in anchor_mask else -1 for n in range(len(sizes))])
    slot = g.where(real, g.gather(slots, best), -1)
    matched = slot >= 0
    cell = g.cast(center * g.cast(g.ints([width, height]), x.dtype), "int64")
    plane = g.unsqueeze(g.arange(images), 1) * len(anchor_mask) + slot
    place = g.where(matched, (plane * height + g.gather(cell, 1, 2)) * width + g.gather(cell, 0, 2), -1)
    shift, growth, _, classes = g.split(g.gather(g.reshape(head, [-1, 5 + class_num]), place), [2, 2, 1, class_num], 2)
    box_loss = _cross_entropy(shift, center * g.scalar(height, x.dtype) - g.cast(cell, x.dtype))
    box_loss += abs(g.op("Log", g.where(g.unsqueeze(real, 2), size, 1) / g.gather(shapes, best)) - growth)
    smoothing = min(1 / class_num, 1 / 40) if use_label_smooth else 0
    is_label = g.equal(g.unsqueeze(g.cast(gt_label, "int64"), 2), g.arange(class_num))
    class_loss = _cross_entropy(classes, g.where(is_label, g.const(1 - smoothing, x.dtype), smoothing))
    per_box = g.reduce("Sum", box_loss, 2) * (2 - g.gather(size, 0, 2) * g.gather(size, 1, 2))
    per_box = g.where(matched, (per_box + g.reduce("Sum", class_loss, 2)) * weight, 0)

    # The last true box of a cell sets its weight; those without a cell write to a spare one.
    spare = g.full([g.numel(excused) + 1], -1, "int64")
    owner = g.op("ScatterElements", spare, flat(place), g.arange(g.numel(place)), reduction="max")
    owner = g.reshape(g.narrow(owner, 0, 0, -1), g.dims(excused))
    wanted = g.where(owner >= 0, g.gather(g.pad(flat(weight), {0: (0, 1)}), owner), -g.cast(excused, x.dtype))
    positive = wanted > 1e-5
    object_loss = _cross_entropy(g.gather(head, 4, 3), g.cast(positive, x.dtype))
    object_loss *= g.where(positive, wanted, g.cast(wanted > -0.5, x.dtype))
    loss = g.reduce("Sum", per_box, 1) + g.reduce("Sum", object_loss, [1, 2])
    return loss, g.reshape(wanted, [images, len(anchor_mask), height, width]), g.cast(slot, "int32")

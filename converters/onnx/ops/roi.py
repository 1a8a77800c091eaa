"""Pooling over regions of interest. The result is [regions, channels, height, width]."""

from __future__ import annotations

from modelio.converters.onnx import boxes as geometry
from modelio.converters.onnx import emit as g
from modelio.converters.onnx import lod
from modelio.converters.onnx.graph import Tensor
from modelio.converters.onnx.rules import rule


def image_numbers(x: Tensor, boxes: Tensor, boxes_num: Tensor | None) -> Tensor:
    """For each region, the image that it lies in."""
    offsets = geometry.image_offsets(boxes, boxes_num)
    regions = g.dim(boxes, 0)
    matches = g.equal(lod.count(offsets), g.dim(x, 0)) & (g.gather(offsets, -1) >= regions)
    offsets = g.guard(offsets, matches | g.equal(regions, 0), "the numbers of boxes per image do not match the inputs")
    return g.narrow(lod.segment_ids(offsets), 0, 0, regions)


@rule("legacy.counts_from_offsets")
def counts_from_offsets(x: Tensor) -> Tensor:
    return g.cast(lod.lengths(g.ints(x)), "int32")


@rule("roi_align")
def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    return g.op(
        "RoiAlign",
        x,
        boxes,
        image_numbers(x, boxes, boxes_num),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=pooled_height,
        output_width=pooled_width,
        sampling_ratio=max(sampling_ratio, 0),
        spatial_scale=float(spatial_scale),
    )

"""Pooling over regions of interest. The result is [regions, channels, height, width]."""

from __future__ import annotations

from collections.abc import Callable

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import boxes as geometry
from modelio.converters.onnx.library import lod
from modelio.converters.onnx.lowering.lod_passage import Sequences
from modelio.converters.onnx.lowering.rules import rule


def image_numbers(x: Tensor, boxes: Tensor, boxes_num: Tensor | None) -> Tensor:
    """For each region, the image that it lies in."""
    offsets = geometry.image_offsets(boxes, boxes_num)
    regions = g.dim(boxes, 0)
    matches = g.equal(lod.count(offsets), g.dim(x, 0)) & (g.gather(offsets, -1) >= regions)
    offsets = g.guard(offsets, matches | g.equal(regions, 0), "the numbers of boxes per image do not match the inputs")
    return g.narrow(lod.segment_ids(offsets), 0, 0, regions)


@rule("legacy.counts_from_offsets", lod="keeps")
def counts_from_offsets(x: Tensor) -> Tensor:
    return g.cast(lod.lengths(g.ints(x)), "int32")


@rule("roi_align", lod="keeps", needs=Sequences("boxes", unless_given="boxes_num"))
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


def _bin_edges(boxes: Tensor, bins: tuple[int, int], least: float) -> list[tuple[Tensor, Tensor]]:
    """Down and then across: each region's start, and how far its bins + 1 edges lie from there."""
    x1, y1, x2, y2 = g.split(boxes, [1, 1, 1, 1], 1)
    return [
        (low, g.maximum(high - low, least) / count * g.arange(count + 1, dtype=boxes.dtype))
        for low, high, count in ((y1, y2, bins[0]), (x1, x2, bins[1]))
    ]


def _whole_bins(edges: Tensor, size: g.Size, shift: Tensor | int = 0) -> list[Tensor]:
    """The first pixel of each bin and the one after its last."""
    bounds = g.op("Floor", g.narrow(edges, 1, 0, -1)), g.op("Ceil", g.narrow(edges, 1, 1))
    return [g.cast(g.clip(bound + shift, 0, g.scalar(size, edges.dtype)), "int64") for bound in bounds]


def _each_region(boxes: Tensor, sizes: list[g.Size], pool: Callable[[Tensor], Tensor]) -> Tensor:
    """Regions differ in size, so that one at a time needs the least work and memory."""
    regions = g.dim(boxes, 0)
    (pooled,) = g.loop(regions, [], lambda region: [pool(region)])
    return g.reshape(pooled, [regions, *sizes])


@rule("roi_pool", lod="keeps", needs=Sequences("boxes", unless_given="boxes_num"))
def roi_pool(
    x: Tensor, boxes: Tensor, boxes_num: Tensor | None, *, pooled_height: int, pooled_width: int, spatial_scale: float
) -> tuple[Tensor, Tensor]:
    images, channels, height, width = g.dims(x, rank=4)
    corners = g.cast(geometry.round_away(boxes * spatial_scale), "float32") + [0, 0, 1, 1]
    edges = _bin_edges(corners, (pooled_height, pooled_width), 1)
    down, across = (_whole_bins(steps, size, start) for (start, steps), size in zip(edges, (height, width)))
    table = g.reshape(g.transpose(x, [0, 2, 3, 1]), [images * height * width, channels])
    image_starts = image_numbers(x, boxes, boxes_num) * (height * width)

    def lines(bounds: list[Tensor], region: Tensor) -> Tensor:
        """The pixels of each bin along an axis; a short bin repeats its last."""
        first, end = (g.unsqueeze(g.gather(bound, region), 1) for bound in bounds)
        return g.maximum(g.minimum(first + g.arange(g.maximum(g.reduce("Max", end - first), 1)), end - 1), 0)

    def members(region: Tensor) -> tuple[Tensor, Tensor]:
        places = g.unsqueeze(lines(down, region), 1, 3) * width + g.unsqueeze(lines(across, region), 1)
        places = g.reshape(places, [pooled_height * pooled_width, -1])
        return places, g.gather(table, places + g.gather(image_starts, region))

    def place_of_max(region: Tensor) -> Tensor:
        places, values = members(region)
        return g.transpose(g.op("GatherElements", places, g.op("ArgMax", values, axis=1, keepdims=0), axis=1), [1, 0])

    sizes = [channels, pooled_height, pooled_width]
    out = _each_region(boxes, sizes, lambda region: g.transpose(g.reduce("Max", members(region)[1], 1), [1, 0]))
    filled = g.unsqueeze(down[1] > down[0], 1, 3) & g.unsqueeze(across[1] > across[0], 1, 2)
    return g.where(filled, out, 0), g.where(filled, _each_region(boxes, sizes, place_of_max), -1)


def _crop(x: Tensor, image: Tensor, region: Tensor, weights: list[Tensor]) -> list[Tensor]:
    """The part of an image that a region's weights reach, and those weights as [bins, pixels] for each axis."""
    starts, ends, kept = [image], [image + 1], []
    for table in weights:
        mine = g.gather(table, region)
        used = g.cast(g.any_(mine, 0), "float32")
        starts.append(g.op("ArgMax", used, keepdims=0))
        ends.append(g.op("ArgMax", used, keepdims=0, select_last_index=1) + 1)
        kept.append(g.narrow(mine, 1, starts[-1], ends[-1]))
    return [g.op("Slice", x, g.ints(starts), g.ints(ends), [0, 2, 3]), *kept]


@rule("psroi_pool", lod="keeps", needs=Sequences("boxes", unless_given="boxes_num"))
def psroi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    *,
    pooled_height: int,
    pooled_width: int,
    output_channels: int,
    spatial_scale: float,
) -> Tensor:
    corners = (geometry.round_away(boxes) + [0, 0, 1, 1]) * spatial_scale
    weights = []
    for (start, steps), size in zip(_bin_edges(corners, (pooled_height, pooled_width), 0.1), g.dims(x)[2:]):
        first, end = (g.unsqueeze(bound, 2) for bound in _whole_bins(steps + start, size))
        inside = (g.arange(size) >= first) & (g.arange(size) < end)
        weights.append(g.cast(inside, x.dtype) / g.cast(g.maximum(end - first, 1), x.dtype))
    numbers, sizes = image_numbers(x, boxes, boxes_num), [output_channels, pooled_height, pooled_width]

    def pool(region: Tensor) -> Tensor:
        crop, down, across = _crop(x, g.gather(numbers, region), region, weights)
        rows = g.unsqueeze(down, 1, 2) @ g.reshape(crop, [*sizes, *g.dims(crop)[2:]])
        return g.reduce("Sum", g.squeeze(rows, 3) * across, 3)

    return _each_region(boxes, [*sizes], pool)


@rule("legacy.prroi_pool", lod="keeps")
def prroi_pool(
    x: Tensor,
    rois: Tensor,
    batch_ro_i_nums: Tensor | None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> Tensor:
    """The mean of the bilinearly interpolated image over each bin: a pixel weighs what its tent has there."""
    weights = []
    for (start, steps), size in zip(_bin_edges(rois * spatial_scale, (pooled_height, pooled_width), 0), g.dims(x)[2:]):
        reach = g.clip(g.unsqueeze(steps + start, 2) - g.arange(size, dtype=x.dtype), -1, 1)
        covered, length = reach - reach * abs(reach) * 0.5, g.unsqueeze(g.narrow(steps, 1, 1, 2), 2)
        weights.append((g.narrow(covered, 1, 1) - g.narrow(covered, 1, 0, -1)) / g.where(length > 0, length, 1))
    numbers = image_numbers(x, rois, batch_ro_i_nums)

    def pool(region: Tensor) -> Tensor:
        crop, down, across = _crop(x, g.gather(numbers, region), region, weights)
        return down @ crop @ g.transpose(across, [1, 0])

    return _each_region(rois, [g.dim(x, 1), pooled_height, pooled_width], pool)

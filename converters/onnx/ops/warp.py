"""Reading images at computed positions."""

from __future__ import annotations

from typing import Literal

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library.boxes import round_away
from modelio.converters.onnx.lowering.rules import rule


@rule("grid_sample", lod="keeps")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: Literal["bilinear", "nearest"],
    padding_mode: Literal["zeros", "border", "reflection"],
    align_corners: bool,
) -> Tensor:
    kind = "linear" if mode == "bilinear" else "nearest"
    return g.op("GridSample", x, grid, mode=kind, padding_mode=padding_mode, align_corners=int(align_corners))


@rule("legacy.grid_sampler", lod="keeps")
def nearest_grid_sampler(
    x: Tensor,
    grid: Tensor,
    *,
    mode: Literal["nearest"],
    padding_mode: Literal["zeros", "border", "reflection"],
    align_corners: bool,
) -> Tensor:
    """2.x rounds halves away from zero, and in a volume tests the bounds before it rounds."""
    sizes = g.cast(g.ints(g.dims(x)[:1:-1]), grid.dtype)
    span, margin = (sizes - 1, 0.0) if align_corners else (sizes, 0.5)
    places = (grid + 1) * (span * 0.5) - margin
    if padding_mode == "reflection":
        distance, period = abs(places + margin), g.maximum(span * 2, 1)
        distance -= g.op("Floor", distance / period) * period
        places = g.minimum(distance, period - distance) - margin
    if padding_mode != "zeros":
        places = g.clip(places, 0, sizes - 1)
    elif x.rank == 5:
        places = g.where((places < 0) | (places > sizes - 1), -1, places)
    centers = (round_away(places) * 2 + 1) / sizes - 1
    return grid_sample(x, centers, mode=mode, padding_mode="zeros", align_corners=False)


@rule("affine_grid", lod="keeps")
def affine_grid(input: Tensor, output_shape: Tensor, *, align_corners: bool) -> Tensor:
    axes = input.dims[1] or g.dim(output_shape, 0) - 2
    if not isinstance(axes, int):
        g.refuse("whether its grid has two axes or three is not known before the run")
    sizes = g.entries(g.assume(output_shape, [axes + 2]))[2:]
    coordinates = []
    for axis, size in enumerate(sizes):
        steps, count = g.arange(size, dtype=input.dtype) * 2, g.scalar(size, input.dtype)
        line = (steps / (count - 1) if align_corners else (steps + 1) / count) - 1
        coordinates.append(g.expand(g.unsqueeze(line, *range(1, axes - axis)), sizes))
    points = g.stack([*coordinates[::-1], g.full(sizes, 1, input.dtype)], -1)
    moved = g.reshape(points, [-1, axes + 1]) @ g.transpose(input, [0, 2, 1])
    return g.reshape(moved, [g.dim(input, 0), *sizes, axes])


@rule("deformable_conv", lod="keeps", ignore=("im2col_step",))
def deformable_conv(
    x: Tensor,
    offset: Tensor,
    filter: Tensor,
    mask: Tensor | None,
    *,
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    deformable_groups: int,
    groups: int,
) -> Tensor:
    geometry = {"strides": strides, "pads": [*paddings, *paddings], "dilations": dilations}
    out = g.op("DeformConv", x, filter, offset, None, mask, group=groups, offset_group=deformable_groups, **geometry)
    return g.assume(out, [x.dims[0], filter.dims[0], *offset.dims[2:]])

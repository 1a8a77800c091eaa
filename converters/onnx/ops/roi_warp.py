"""Regions of interest that are read at bent positions."""

from __future__ import annotations

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import boxes as geometry
from modelio.converters.onnx.lowering.rules import rule
from modelio.converters.onnx.ops.roi import image_numbers

_SLACK = 1e-4  # within which Paddle takes a point to lie on an edge


def _bilinear(x: Tensor, planes: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Read at positions clamped to the image. `planes` count through images and channels together."""
    height, width = g.dims(x)[2:]
    neighbours = []
    for place, size in ((down, height), (across, width)):
        place = g.minimum(g.where(place > 0, place, 0), g.scalar(size - 1, x.dtype))
        low, high = g.op("Floor", place), g.op("Ceil", place)
        neighbours.append([(g.cast(low, "int64"), 1 - (place - low)), (g.cast(high, "int64"), place - low)])
    terms = [
        g.gather(g.reshape(x, [-1]), planes * (height * width) + (row * width + column)) * (row_weight * column_weight)
        for row, row_weight in neighbours[0]
        for column, column_weight in neighbours[1]
    ]
    return terms[0] + terms[1] + terms[2] + terms[3]


def _within(x: Tensor, down: Tensor, across: Tensor, slack: float) -> Tensor:
    height, width = (g.scalar(size, x.dtype) - (0.5 - slack) for size in g.dims(x, rank=4)[2:])
    return (g.minimum(down, across) >= -0.5 - slack) & (down <= height) & (across <= width)


def _first_planes(x: Tensor, rois: Tensor) -> Tensor:
    return g.unsqueeze(image_numbers(x, rois, None) * g.dim(x, 1), 1, 2, 3)


@rule("legacy.deformable_psroi_pooling", lod="keeps")
def deformable_psroi_pooling(
    input: Tensor,
    rois: Tensor,
    trans: Tensor,
    *,
    no_trans: bool,
    spatial_scale: float,
    output_dim: int,
    group_size: list[int],
    pooled_height: int,
    pooled_width: int,
    part_size: list[int],
    sample_per_part: int,
    trans_std: float,
) -> tuple[Tensor, Tensor]:
    corners = (geometry.round_away(rois) + [0, 0, 1, 1]) * spatial_scale - 0.5
    x1, y1, x2, y2 = geometry.columns(g.unsqueeze(corners, 1, 2, 3))
    bins = np.arange(pooled_height)[:, None], np.arange(pooled_width)
    counts = pooled_height, pooled_width
    parts = [
        np.floor(n.astype(input.dtype) / count * size).astype(int) for n, count, size in zip(bins, counts, part_size)
    ]
    groups = [n * size // count for n, count, size in zip(bins, counts, group_size)]
    channels = (np.arange(output_dim)[:, None, None] * group_size[0] + groups[0]) * group_size[1] + groups[1]
    planes = _first_planes(input, rois) + channels

    starts, strides = [], []
    for low, high, numbers, count, component in ((y1, y2, bins[0], counts[0], 1), (x1, x2, bins[1], counts[1], 0)):
        length = g.maximum(high - low, 0.1)
        start = length / count * numbers + low
        if not no_trans:
            classes = g.unsqueeze(g.arange(output_dim) / (g.scalar(output_dim, "int64") / (g.dim(trans, 1) // 2)), 1, 2)
            places = ((classes * 2 + component) * part_size[0] + parts[0]) * part_size[1] + parts[1]
            start += g.gather(g.op("Flatten", trans), places, 1) * trans_std * length
        starts.append(start)
        strides.append(length / count / sample_per_part)

    def sample(step: Tensor, total: Tensor, hits: Tensor) -> list[Tensor]:
        steps = step / sample_per_part, step % sample_per_part
        down, across = (start + g.cast(n, input.dtype) * stride for start, n, stride in zip(starts, steps, strides))
        inside = _within(input, down, across, 0)
        return [total + g.where(inside, _bilinear(input, planes, down, across), 0), hits + g.cast(inside, hits.dtype)]

    zeros = g.full([g.dim(rois, 0), output_dim, *counts], 0, input.dtype)
    total, hits = g.loop(sample_per_part**2, [zeros, zeros], sample)
    return hits, total / g.maximum(hits, 1)


def _perspective(xs: list[Tensor], ys: list[Tensor], height: int, width: int) -> list[Tensor]:
    """The nine entries of the matrix that takes output pixels into the quadrangle, keeping its aspect ratio."""
    runs, rises = ([points[n] - points[(n + 1) % 4] for n in range(4)] for points in (xs, ys))
    sides = [g.op("Sqrt", run * run + rise * rise) for run, rise in zip(runs, rises)]
    last_row = g.const(max(height, 2) - 1, xs[0].dtype)
    last_column = geometry.round_away((sides[0] + sides[2]) * last_row / (sides[1] + sides[3]))
    last_column = g.maximum(g.minimum(last_column, width - 1), 1)
    # Pixels on the outline are in or out by their last bits, so the order and precision here are Paddle's.
    skew_x, skew_y = (p[0] - p[1] + p[2] - p[3] for p in (xs, ys))
    determinant = g.cast(runs[2] * rises[1] - runs[1] * rises[2], "float64") + 1e-5
    tilts = [(runs[2] * skew_y - skew_x * rises[2], last_column), (runs[1] * skew_y - skew_x * rises[1], last_row)]
    across, down = (g.cast(g.cast(t, "float64") / determinant / g.cast(n, "float64"), t.dtype) for t, n in tilts)
    matrix = []
    for p in (xs, ys):
        along = (p[1] - p[0] + across * last_column * p[1]) / last_column
        matrix += [along, (p[3] - p[0] + down * last_row * p[3]) / last_row, p[0]]
    return [*matrix, across, down, g.full_like(xs[0], 1)]


def _in_quadrangle(x: Tensor, y: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    """Whether a point is on an edge, or has an odd number of edges to its right. Corners lie along axis 1."""
    next_xs, next_ys = (g.gather(points, [1, 2, 3, 0], 1) for points in (xs, ys))
    level = abs(ys - next_ys) < _SLACK
    top, bottom = g.minimum(ys, next_ys), g.maximum(ys, next_ys)
    gap = (y - ys) * (next_xs - xs) / (next_ys - ys) + xs - x
    alongside = (g.minimum(xs, next_xs) - x < _SLACK) & (x - g.maximum(xs, next_xs) < _SLACK)
    on_level = level & (abs(y - ys) < _SLACK) & (abs(y - next_ys) < _SLACK) & alongside
    on_slope = ~level & (abs(gap) < _SLACK) & (top - y < _SLACK) & (y - bottom < _SLACK)
    crossings = ~level & (y - top >= _SLACK) & (y - bottom <= _SLACK) & (gap > _SLACK)
    return g.unsqueeze(g.any_(on_level | on_slope, 1) | g.equal(geometry.count_true(crossings, 1) % 2, 1), 1)


@rule("legacy.roi_perspective_transform", lod="keeps")
def roi_perspective_transform(
    x: Tensor, rois: Tensor, *, spatial_scale: float, transformed_height: int, transformed_width: int
) -> tuple[Tensor, Tensor, Tensor]:
    xs, ys = (g.unsqueeze(g.narrow(rois * spatial_scale, 1, first, step=2), 2, 3) for first in (0, 1))
    matrix = _perspective(g.split(xs, [1] * 4, 1), g.split(ys, [1] * 4, 1), transformed_height, transformed_width)
    columns, rows = np.arange(transformed_width), np.arange(transformed_height)[:, None]
    across, down, depth = (matrix[n] * columns + matrix[n + 1] * rows + matrix[n + 2] for n in (0, 3, 6))
    across, down = across / depth, down / depth
    inside = _in_quadrangle(across, down, xs, ys) & _within(x, down, across, _SLACK)
    planes = _first_planes(x, rois) + g.unsqueeze(g.arange(g.dim(x, 1)), 1, 2)
    out = g.where(inside, _bilinear(x, planes, down, across), 0)
    return g.alias(out, rois.lod), g.cast(inside, "int32"), g.squeeze(g.concat(matrix, 1), 2, 3)

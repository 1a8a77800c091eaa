"""Boxes laid over the cells of a feature map, as [height, width, boxes a cell, 4], with their variances."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Operand, Tensor
from modelio.converters.onnx.lowering.rules import rule


def _cells(feature: Tensor) -> Tensor:
    """(x, y, x, y) of each cell, as [height, width, 1, 4]."""
    height, width = (g.arange(g.dim(feature, axis), dtype=feature.dtype) for axis in (2, 3))
    across, down = g.const([1, 0, 1, 0], feature.dtype), g.const([0, 1, 0, 1], feature.dtype)
    return g.unsqueeze(width, 1, 2) * across + g.unsqueeze(height, 1, 2, 3) * down


def _extent(x: Tensor, dtype: str) -> Tensor:
    return g.cast(g.ints([g.dim(x, 3), g.dim(x, 2)] * 2), dtype)


def _steps(feature: Tensor, image: Tensor, step_w: float, step_h: float) -> Tensor:
    if step_w and step_h:
        return g.const([step_w, step_h] * 2, feature.dtype)
    return _extent(image, feature.dtype) / _extent(feature, feature.dtype)


def _around_zero(sizes: Sequence[tuple[float, float]]) -> Operand:
    return np.array([[-width, -height, width, height] for width, height in sizes]).reshape(-1, 4) / 2


def _with_variances(boxes: Tensor, variances: list[float], clip: bool) -> tuple[Tensor, Tensor]:
    return g.clip(boxes, 0, 1) if clip else boxes, g.expand(g.const(variances, boxes.dtype), g.dims(boxes))


@rule("prior_box", lod="keeps")
def prior_box(
    input: Tensor,
    image: Tensor,
    *,
    min_sizes: list[float],
    max_sizes: list[float],
    aspect_ratios: list[float],
    variances: list[float],
    flip: bool,
    clip: bool,
    step_w: float,
    step_h: float,
    offset: float,
    min_max_aspect_ratios_order: bool,
) -> tuple[Tensor, Tensor]:
    g.require_positive(aspect_ratios=aspect_ratios, min_sizes=min_sizes, max_sizes=max_sizes)
    if max_sizes:
        g.require_length(len(min_sizes), max_sizes=max_sizes)
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for n, size in enumerate(min_sizes):
        shapes = [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios]
        if max_sizes:
            side = math.sqrt(size * max_sizes[n])
            shapes.insert(1 if min_max_aspect_ratios_order else len(shapes), (side, side))
        sizes += shapes
    centers = (_cells(input) + offset) * _steps(input, image, step_w, step_h)
    return _with_variances((centers + _around_zero(sizes)) / _extent(image, input.dtype), variances, clip)


@rule("legacy.density_prior_box", lod="keeps")
def density_prior_box(
    input: Tensor,
    image: Tensor,
    *,
    variances: list[float],
    clip: bool,
    flatten_to_2d: bool,
    step_w: float,
    step_h: float,
    offset: float,
    fixed_sizes: list[float],
    fixed_ratios: list[float],
    densities: list[int],
) -> tuple[Tensor, Tensor]:
    sizes, places, divisions = [], [], []
    for size, density in g.in_step(fixed_sizes, densities):
        for ratio in fixed_ratios:
            sizes += [(size * math.sqrt(ratio), size / math.sqrt(ratio))] * density**2
            places += [[column + 0.5, row + 0.5] * 2 for row in range(density) for column in range(density)]
            divisions += [[density]] * density**2
    steps = _steps(input, image, step_w, step_h)
    pitch = g.op("Floor", (g.gather(steps, 0) + g.gather(steps, 1)) * 0.5)
    shifts = g.op("Floor", pitch / np.array(divisions)) * np.array(places) - pitch * 0.5
    boxes = ((_cells(input) + offset) * steps + shifts + _around_zero(sizes)) / _extent(image, input.dtype)
    boxes = g.clip(boxes, [0, 0, -math.inf, -math.inf], [math.inf, math.inf, 1, 1])
    return _with_variances(g.reshape(boxes, [-1, 4]) if flatten_to_2d else boxes, variances, clip)


@rule("anchor_generator", lod="keeps")
def anchor_generator(
    input: Tensor,
    *,
    anchor_sizes: list[float],
    aspect_ratios: list[float],
    variances: list[float],
    stride: list[float],
    offset: float,
) -> tuple[Tensor, Tensor]:
    g.require_length(2, stride=stride)
    g.require_positive(aspect_ratios=aspect_ratios, stride=stride)
    sizes = []
    for ratio in aspect_ratios:
        width = math.floor(math.sqrt(stride[0] * stride[1] / ratio) + 0.5)
        height = math.floor(float(np.float32(width * ratio)) + 0.5)
        sizes += [(size / stride[0] * width - 1, size / stride[1] * height - 1) for size in anchor_sizes]
    steps = np.array([*stride, *stride])
    return _with_variances(_cells(input) * steps + offset * (steps - 1) + _around_zero(sizes), variances, False)

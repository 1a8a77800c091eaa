"""Resizing: one Resize node where that computes what Paddle does, else a gather along each axis."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Literal

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.emit import Size
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import windows
from modelio.converters.onnx.library.windows import Layout
from modelio.converters.onnx.lowering.rules import rule
from modelio.model import dtypes

Method = Literal["nearest", "linear", "bilinear", "trilinear", "bicubic"]
_MAX_EXACT_REPEAT = 40  # at 41, Paddle's float32 ratio starts to pick the element before


def _is_short_fraction(scale: float) -> bool:
    """Whether its products with sizes are exact in float32."""
    return (scale * 256).is_integer()


def _scales(count: int, scale: list[float], scale_tensor: Tensor | None) -> list[Tensor] | None:
    if scale_tensor is None:
        return [g.const(factor, "float64") for factor in scale[:count]] if scale and min(scale) > 0 else None
    factors = g.cast(g.reshape(scale_tensor, [-1]), "float64")
    factors = g.narrow(g.concat([factors] * count, 0), 0, 0, count)  # one factor serves every axis
    return [g.gather(factors, n) for n in range(count)]


def _scaled(size: Size, factor: Tensor) -> Size:
    if factor.const is not None and float(factor.const).is_integer():
        return size * int(factor.const)
    product = g.cast(g.cast(size, "float64") * factor, "int64")
    return product if product.const is None else int(product.const)


def _ratio(size: Size, wanted: Size, factor: Tensor | None, align_corners: bool, dtype: str) -> Tensor:
    """The step through the input per output element."""
    if align_corners:
        step = g.cast(size - 1, dtype) / g.cast(windows.larger(wanted - 1, 1), dtype)
        return g.where(g.scalar(wanted) > 1, step, 0)
    return g.cast(size, dtype) / g.cast(wanted, dtype) if factor is None else g.cast(1 / factor, dtype)


def _cubic(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return g.where(distance < 1, near, g.where(distance < 2, far, 0))


def _nearest(x: Tensor, axis: int, positions: Tensor, rounded: bool) -> Tensor:
    indices = g.cast(g.cast(positions, "float64") + 0.5 if rounded else positions, "int64")
    return g.gather(x, g.minimum(indices, g.dim(x, axis) - 1), axis)


def _blend(x: Tensor, axis: int, positions: Tensor, is_cubic: bool) -> Tensor:
    positions = positions if is_cubic else g.maximum(positions, 0)
    floor = g.op("Floor", positions)
    terms = []
    for offset in (-1, 0, 1, 2) if is_cubic else (0, 1):
        distance = abs(g.cast(positions - floor, x.dtype) - offset)
        weights = _cubic(distance, -0.75) if is_cubic else 1 - distance
        indices = g.clip(g.cast(floor, "int64") + offset, 0, g.dim(x, axis) - 1)
        terms.append(g.gather(x, indices, axis) * windows.along(weights, axis, x.rank))
    return sum(terms[1:], terms[0])


def _blend_corners(x: Tensor, positions: Sequence[Tensor]) -> Tensor:
    """Linear blending with every product and sum in Paddle's order, since truncation shows the last bit."""
    sides = []
    for axis, along in enumerate(positions, 2):
        clamped = g.maximum(along, 0)
        first = g.cast(clamped, "int64")
        weight = windows.along(clamped - g.cast(first, x.dtype), axis, x.rank)
        sides.append([(axis, first, 1 - weight), (axis, g.minimum(first + 1, g.dim(x, axis) - 1), weight)])
    corners = list(itertools.product(*sides))
    terms = []
    for corner in [corners[n] for n in (0, 2, 1, 3)] if len(sides) == 2 else corners:
        term = x
        for axis, indices, weight in corner:
            term = g.gather(term, indices, axis) * weight
        terms.append(term)
    return sum(terms[1:], terms[0])


def _antialiased(x: Tensor, axis: int, wanted: Size, ratio: Tensor, is_cubic: bool) -> Tensor:
    centers = (g.arange(wanted, dtype=x.dtype) + 0.5) * ratio
    distance = abs(g.unsqueeze(g.arange(g.dim(x, axis), dtype=x.dtype) + 0.5, 1) - centers) / g.maximum(ratio, 1)
    weights = _cubic(distance, -0.5) if is_cubic else g.maximum(1 - distance, 0)
    return g.move_axis(g.move_axis(x, axis, -1) @ (weights / g.reduce("Sum", weights, 0)), -1, axis)


def _resize_node(
    x: Tensor, wanted: Sequence[Size], factors: list[float] | None, method: str, transformation: str
) -> Tensor:
    mode = "nearest" if method == "nearest" else "linear"
    settings = {"mode": mode, "coordinate_transformation_mode": transformation}
    settings |= {"nearest_mode": "floor"} if method == "nearest" else {}
    if factors:
        return g.op("Resize", x, None, g.const([1, 1, *factors], "float32"), **settings)
    return g.op("Resize", x, None, None, g.ints([*g.dims(x)[:2], *wanted]), **settings)


def _whole_factors(sizes: Sequence[int | None], wanted: Sequence[Size]) -> list[float] | None:
    factors = [out / size for size, out in zip(sizes, wanted) if size and isinstance(out, int) and out % size == 0]
    return factors if len(factors) == len(sizes) else None


def interpolate(
    x: Tensor,
    out_size: Tensor | None = None,
    size_tensor: list[Tensor] | None = None,
    scale_tensor: Tensor | None = None,
    *,
    data_format: Layout,
    out_d: int,
    out_h: int,
    out_w: int,
    scale: list[float],
    interp_method: Method,
    align_corners: bool,
    align_mode: Literal[0, 1],
    antialias: bool,
    centers_single: bool,
    rounds_once: bool,
) -> Tensor:
    """`centers_single` is whether an output axis of length one samples the middle of the input, not its start.

    `rounds_once` is whether half-pixel positions are computed in float64, which only integer images show.
    """
    x = windows.to_channels_first(x, data_format)
    sizes = g.dims(x)[2:]
    scales = None if size_tensor else _scales(len(sizes), scale, scale_tensor)
    given = size_tensor or out_size
    wanted: Sequence[Size] = [out_d, out_h, out_w][-len(sizes) :]
    if given:
        wanted = g.entries(g.assume(g.ints(given), [len(sizes)]))
    elif scales:
        wanted = list(map(_scaled, sizes, scales))
    if len(wanted) != len(sizes) or any(isinstance(size, int) and size < 1 for size in wanted):
        g.refuse(f"{wanted} is not a size for its {len(sizes)} spatial axes")

    scales = None if align_corners else scales
    if scales:
        g.require_length(len(sizes), scale=scales)
    fixed = [float(factor.const) for factor in scales or () if factor.const is not None]
    exact = len(fixed) == len(sizes) and not given and all(map(_is_short_fraction, fixed))
    factors = fixed if exact else None if scales or align_corners else _whole_factors(x.dims[2:], wanted)
    half_pixel = not align_corners and (interp_method == "bicubic" or (align_mode == 0 and interp_method != "nearest"))
    if interp_method == "nearest":
        fits_node = bool(factors) and all(f.is_integer() and f <= _MAX_EXACT_REPEAT for f in factors or ())
    else:  # ONNX Runtime moves a Transpose through a cubic Resize, and then has no kernel for it
        fits_node = interp_method != "bicubic" and (exact or not scales)

    if fits_node and not antialias and x.dtype in ("float32", "float16"):
        centered = "half_pixel" if centers_single or (factors and min(factors) >= 1) else "pytorch_half_pixel"
        if all(isinstance(size, int) and size > 1 for size in wanted):
            centered = "half_pixel"
        transformation = "align_corners" if align_corners else centered if half_pixel else "asymmetric"
        y = _resize_node(x, wanted, factors, interp_method, transformation)
        return windows.from_channels_first(g.assume(y, [*x.dims[:2], *wanted]), data_format)

    precision = "float64" if x.dtype == "float64" and interp_method != "nearest" else "float32"
    y = x if interp_method == "nearest" else g.cast(x, precision)
    unchanged = g.all_(g.equal(g.ints(sizes), g.ints(wanted)))
    truncated: list[Tensor] = []
    for n in reversed(range(len(sizes))):  # the slow gather along the last axis runs before the tensor grows
        ratio = _ratio(sizes[n], wanted[n], scales[n] if scales else None, align_corners, precision)
        ratio = ratio if centers_single else g.where(g.scalar(wanted[n]) > 1, ratio, 0)
        ratio = g.where(unchanged, 1, ratio)
        steps = g.arange(wanted[n], dtype=precision)
        positions = (steps + 0.5) * ratio - 0.5 if half_pixel else steps * ratio
        if antialias:
            y = _antialiased(y, 2 + n, wanted[n], ratio, interp_method == "bicubic")
        elif interp_method == "nearest":
            y = _nearest(y, 2 + n, positions, align_corners)
        elif interp_method == "bicubic" or dtypes.is_float(x.dtype):
            y = _blend(y, 2 + n, positions, interp_method == "bicubic")
        else:
            rounded_once = g.cast(g.cast(steps + 0.5, "float64") * g.cast(ratio, "float64") - 0.5, precision)
            truncated.insert(0, rounded_once if half_pixel and rounds_once else positions)
    y = _blend_corners(y, truncated) if truncated else y
    return windows.from_channels_first(g.assume(g.cast(y, x.dtype), [*x.dims[:2], *wanted]), data_format)


_from_start = partial(interpolate, antialias=False, centers_single=False)
rule("nearest_interp", "bilinear_interp", "bicubic_interp", "legacy.linear_interp_rounding_once", lod="drops")(
    partial(_from_start, rounds_once=True)
)
rule("legacy.linear_interp_from_start", lod="drops")(partial(_from_start, rounds_once=False))
rule("linear_interp", "trilinear_interp", lod="drops")(
    partial(interpolate, antialias=False, centers_single=True, rounds_once=False)
)
rule("interp_antialias", lod="drops")(partial(interpolate, antialias=True, centers_single=True, rounds_once=False))

"""Nodes that make tensors or move their elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.folding import items_of, slice_of
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.retarget import paddle_ops as pd
from modelio.converters.retarget.primitives import primitive


def constant_ints(x: Tensor) -> list[int]:
    if x.const is None:
        g.refuse("its axes are not known before the run")
    return [int(item) for item in x.const.reshape(-1)]


@primitive("Shape")
def shape(x: Tensor, start: int = 0, end: int | None = None) -> Tensor:
    sizes = g.cast(pd.op("shape64" if pd.generation() == 3 else "shape", input=x), "int64")
    return sizes if start == 0 and end is None else g.narrow(sizes, 0, start, g.END if end is None else end)


@primitive("Size")
def size(x: Tensor) -> Tensor:
    return g.reduce("Prod", g.shape(x))


@primitive("Reshape")
def reshape(x: Tensor, sizes: Tensor, allowzero: int = 0) -> Tensor:
    """To Paddle, a size of 0 means the operand's size on that axis."""
    known = items_of(sizes) or ()
    if allowzero and 0 in known:
        return g.full(g.maximum(sizes, 0), 0, x.dtype)
    return pd.op("reshape", x=x, shape=sizes)


@primitive("Flatten")
def flatten(x: Tensor, axis: int = 1) -> Tensor:
    sizes = g.dims(x)
    return x if x.rank == 2 and axis == 1 else g.reshape(x, [g.product(sizes[:axis]), g.product(sizes[axis:])])


@primitive("Unsqueeze")
def unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    listed = constant_ints(axes)
    if x.shape == ():
        return pd.op("reshape", x=x, shape=[1] * len(listed))
    return pd.op("unsqueeze", x=x, axis=sorted(g.axis_of(x, a, len(listed)) if a < 0 else a for a in listed))


@primitive("Squeeze")
def squeeze(x: Tensor, axes: Tensor | None = None) -> Tensor:
    listed = [] if axes is None else constant_ints(axes)
    if x.shape is not None and len(listed) == x.rank:
        return pd.op("reshape", x=x, shape=[])
    return pd.op("squeeze", x=x, axis=sorted(g.axis_of(x, axis) if axis < 0 else axis for axis in listed))


@primitive("Transpose")
def transpose(x: Tensor, perm: list[int]) -> Tensor:
    return pd.op("transpose", x=x, perm=[axis % len(perm) for axis in perm])


@primitive("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    filled = [part for part in parts if part.shape is None or part.shape[axis] != 0] or [parts[0]]
    return pd.op("concat", x=filled, axis=axis) if len(filled) > 1 else filled[0]


@primitive("Split")
def split(x: Tensor, sizes: Tensor | None = None, axis: int = 0, num_outputs: int = 0) -> list[Tensor]:
    widths = g.entries(sizes) if sizes else [(g.dim(x, axis) + num_outputs - 1) // num_outputs] * num_outputs
    if sizes and all(isinstance(width, int) and width > 0 for width in widths):
        return pd.ops("split", len(widths), x=x, sections=widths, axis=axis)
    bounds: list[g.Size] = [0]
    for width in widths:
        bounds.append(bounds[-1] + width)
    return [g.narrow(x, axis, start, end) for start, end in zip(bounds, bounds[1:])]


@primitive("Expand")
def expand(x: Tensor, sizes: Tensor) -> Tensor:
    known = items_of(sizes)
    if x.shape is not None and set(x.shape) <= {1} and (x.shape == () or (known is not None and x.rank <= len(known))):
        if known == ():
            return x
        if x.const is not None and not pd.builder().is_weight(x):
            return _filled(sizes, x)
        if result := pd.attempt("expand", x=g.reshape(x, [1]), shape=sizes):
            return result
    # Paddle's expand only stretches its operand, where ONNX's also stretches the sizes.
    dtype = "int32" if x.dtype == "bool" else x.dtype
    return g.cast(pd.op("add", x=g.full(sizes, 0, dtype), y=g.cast(x, dtype)), x.dtype)


def _filled(sizes: Tensor, value: Tensor) -> Tensor:
    assert value.const is not None
    number = value.const.item()
    if sizes.const is not None and (
        full := pd.attempt("full", shape=constant_ints(sizes), value=number, dtype=value.dtype)
    ):
        return full
    if full := pd.attempt("full_with_tensor", value=g.reshape(value, [1]), shape=sizes, dtype=value.dtype):
        return full
    return g.cast(
        pd.op("full_with_tensor", value=g.const([number], "float64"), shape=sizes, dtype="float64"), value.dtype
    )


@primitive("ConstantOfShape")
def constant_of_shape(sizes: Tensor, value: Any = None) -> Tensor:
    return _filled(sizes, g.const(np.zeros(1, "float32") if value is None else value))


@primitive("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    return pd.op("tile", x=x, repeat_times=repeats)


@primitive("Range")
def arange(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    """Paddle fails where the end lies behind the start."""
    end = (
        g.where(step > 0, g.maximum(start, end), g.minimum(start, end))
        if step.const is None
        else (g.maximum if step.const > 0 else g.minimum)(start, end)
    )
    bounds = {name: g.reshape(x, [1]) for name, x in {"start": start, "end": end, "step": step}.items()}
    return pd.op("arange", **bounds, dtype=start.dtype)


@primitive("Slice")
def slice_(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    first, last = g.entries(starts), g.entries(ends)
    strides = g.entries(steps) if steps else [1] * len(first)
    for axis, start, end, step in zip(constant_ints(axes) if axes else range(len(first)), first, last, strides):
        x = _slice_axis(x, g.axis_of(x, axis) if axis < 0 else axis, start, end, step)
    return x


def _slice_axis(x: Tensor, axis: int, start: g.Size, end: g.Size, step: g.Size) -> Tensor:
    """Generations differ on bounds that are crossed or out of range, so those are resolved here."""
    length = g.dim(x, axis)
    if isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
        if (start, step) == (-1, -1) and end <= -(2**31) + 1:
            return pd.op("flip", x=x, axis=[axis])
        if isinstance(length, int):
            places = range(length)[slice_of(start, end, step, length)]
            if not places:
                return g.full([*g.dims(x)[:axis], 0, *g.dims(x)[axis + 1 :]], 0, x.dtype)
            if step != 1:
                return g.gather(x, g.arange(places.start, places.stop, step), axis)
            return x if len(places) == length else _narrow(x, axis, places.start, places.stop)
        if step == 1 and start == 0 and end > 0:
            return x if end >= 2**31 - 1 else _narrow(x, axis, 0, end)
    low = -int(step < 0) if isinstance(step, int) else -g.cast(step < 0, "int64")
    begin, stop = _bound(start, length, 0, length + low), _bound(end, length, low, length + low)
    if isinstance(step, int) and step == 1:
        return _narrow(x, axis, begin, g.maximum(begin, stop))
    return g.gather(x, g.arange(begin, stop, step), axis)


def _bound(given: g.Size, length: g.Size, low: g.Size, high: g.Size) -> Tensor:
    if isinstance(given, Tensor):
        return g.clip(given + g.cast(given < 0, "int64") * length, low, high)
    if given >= 2**31 - 1:
        return g.scalar(high)
    return (
        g.maximum(g.scalar(length + given), low)
        if given < 0
        else g.minimum(g.scalar(given), high)
        if given
        else g.const(0)
    )


def _narrow(x: Tensor, axis: int, start: g.Size, end: g.Size) -> Tensor:
    bounds = {"starts": g.ints([start]), "ends": g.ints([end])}
    return pd.op("slice", input=x, axes=[axis], infer_flags=[-1], decrease_axis=[], **bounds)


@primitive("Pad")
def pad(
    x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, mode: str = "constant"
) -> Tensor:
    amounts, value = g.entries(pads), value or g.const(0, x.dtype)
    listed = [axis % x.rank for axis in constant_ints(axes)] if axes else range(x.rank)
    widths = dict(zip(listed, zip(amounts, amounts[len(amounts) // 2 :])))
    if mode == "constant" and value.const is not None and all(isinstance(n, int) and n >= 0 for n in amounts):
        number, flat = value.const.item(), [n for axis in range(x.rank) for n in widths.get(axis, (0, 0))]
        fits = abs(number) < 2**24 and float(np.float32(number)) == number and 0 not in x.dims
        if fits and (padded := pd.attempt("pad", x=x, paddings=flat, pad_value=float(number))):
            return padded
    for axis, (before, after) in widths.items():
        if before != 0 or after != 0:
            x = _pad_axis(x, axis, before, after, value, mode)
    return x


def _pad_axis(x: Tensor, axis: int, before: g.Size, after: g.Size, value: Tensor, mode: str) -> Tensor:
    sizes, length = g.dims(x), g.dim(x, axis)

    def slab(width: g.Size) -> Tensor:
        return g.full([*sizes[:axis], width, *sizes[axis + 1 :]], value, x.dtype)

    if mode == "constant" and isinstance(before, int) and isinstance(after, int) and min(before, after) >= 0:
        return g.concat([slab(before), x, slab(after)], axis)
    places = g.arange(-before, length + after)
    if mode == "constant":
        return g.gather(g.concat([x, slab(1)], axis), g.where((places < 0) | (places >= length), length, places), axis)
    if mode == "reflect":
        period = g.maximum(g.scalar(2 * length - 2), 1)
        return g.gather(x, g.minimum(places % period, period - places % period), axis)
    return g.gather(x, g.clip(places, 0, length - 1) if mode == "edge" else places % length, axis)


@primitive("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, upper: int = 1) -> Tensor:
    above = g.arange(g.dim(x, -1)) - g.unsqueeze(g.arange(g.dim(x, -2)), 1)
    return g.where(above >= (k or 0) if upper else above <= (k or 0), x, 0)


@primitive("DepthToSpace")
def depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = g.dims(x)
    depth, block = channels // blocksize**2, [blocksize, blocksize]
    inner, order = ([depth, *block], [0, 1, 4, 2, 5, 3]) if mode == "CRD" else ([*block, depth], [0, 3, 4, 1, 5, 2])
    moved = g.transpose(g.reshape(x, [batch, *inner, height, width]), order)
    return g.reshape(moved, [batch, depth, height * blocksize, width * blocksize])

"""Tensors made from settings alone or from another tensor's shape, and ops that only pass a tensor on."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Complex, Operand, Tensor
from modelio.converters.onnx.lowering.rules import rule
from modelio.model import dtypes

_PART_DTYPES = {"complex64": "float32", "complex128": "float64"}


def filled(sizes: g.Sizes, value: Operand | complex, dtype: str) -> Tensor | Complex:
    if dtype in _PART_DTYPES:
        parts = (value, 0) if isinstance(value, Tensor) else (np.real(value), np.imag(value))
        return Complex(*(g.full(sizes, part, _PART_DTYPES[dtype]) for part in parts))
    return g.full(sizes, value.real if isinstance(value, complex) else value, dtype)


@rule("full", lod="drops", ignore=("output",))
def full(*, shape: list[int], value: Any, dtype: str) -> Tensor | Complex:
    return filled(shape, value, dtype)


@rule("full_with_tensor", lod="drops")
def full_with_tensor(value: Tensor, shape: Tensor, *, dtype: str) -> Tensor | Complex:
    return filled(shape, value, dtype)


@rule("full_like", "fill", lod="keeps")
def full_like(x: Tensor, value: Tensor, *, dtype: str | None = None) -> Tensor | Complex:
    return filled(g.shape(x), value, dtype or x.dtype)


def _constant(shape: g.Sizes, *, dtype: str, value: int) -> Tensor | Complex:
    return filled(shape, value, dtype)


def _constant_like(x: Tensor, *, dtype: str | None = None, value: int) -> Tensor | Complex:
    return filled(g.shape(x), value, dtype or x.dtype)


for _name, _value in {"zeros": 0, "ones": 1, "empty": 0}.items():
    rule(_name, lod="keeps")(partial(_constant, value=_value))
    rule(f"{_name}_like", lod="keeps")(partial(_constant_like, value=_value))


@rule("full_batch_size_like", lod="drops")
def full_batch_size_like(
    input: Tensor, *, shape: list[int], dtype: str, value: Any, input_dim_idx: int, output_dim_idx: int
) -> Tensor | Complex:
    counts_sequences = input.lod and input_dim_idx == 0
    if not -len(shape) <= output_dim_idx < len(shape):
        g.refuse(f"output_dim_idx={output_dim_idx} is no axis of shape {shape}")
    sizes: list[g.Size] = list(shape)
    sizes[output_dim_idx] = g.dim(input.lod[-1], 0) - 1 if counts_sequences else g.dim(input, input_dim_idx)
    return filled(sizes, value, dtype)


@rule("full_int_array", lod="keeps")
def full_int_array(*, value: list[int], dtype: str) -> Tensor:
    return g.const(value, dtype)


@rule("assign_value", lod="keeps", ignore=("output",))
def assign_value(*, shape: list[int], dtype: str, values: list[Any]) -> Tensor | Complex:
    if min(shape, default=0) >= 0:
        g.require_length(math.prod(shape), values=values)
    array = np.asarray(values).reshape(shape)
    if dtype in _PART_DTYPES:
        return Complex(g.const(array.real, _PART_DTYPES[dtype]), g.const(array.imag, _PART_DTYPES[dtype]))
    return g.const(array, dtype)


@rule("assign", "share_data", lod="keeps")
@rule("assign_out", lod="keeps", ignore=("output",))
@rule("memcpy", "memcpy_d2h", "memcpy_h2d", "shadow_feed", lod="keeps", ignore=("dst_place_type",))
@rule("copy_to", lod="keeps", ignore=("blocking",))
@rule("depend", lod="keeps", ignore=("dep",))
def identity(x: Tensor) -> Tensor:
    return x


_PRINT_SETTINGS = ("first_n", "message", "summarize", "is_forward", "print_phase")


@rule(
    "print",
    lod="keeps",
    ignore=(*_PRINT_SETTINGS, *(f"print_tensor_{s}" for s in ("name", "type", "shape", "layout", "lod"))),
)
def print_(in_: Any) -> Any:
    """Nothing is printed."""
    return in_


@rule("assert", lod="keeps", ignore=("x1", "summarize"))
def assert_(x0: Tensor) -> tuple[()]:
    if x0.const is None or not x0.const.all():
        g.check(x0, "an assertion of the model does not hold")
    return ()


@rule("shape64", lod="drops")
def shape64(input: Tensor) -> Tensor:
    return g.shape(input)


@rule("shape", lod="drops")
def shape32(input: Tensor) -> Tensor:
    return g.cast(g.shape(input), "int32")


@rule("shape_broadcast", lod="keeps")
def shape_broadcast(x: Tensor, y: Tensor) -> Tensor:
    """The shape that tensors of shapes x and y broadcast to."""
    length = g.maximum(g.dim(x, 0), g.dim(y, 0))
    a, b = (g.concat([g.full([length - g.dim(sizes, 0)], 1, x.dtype), g.cast(sizes, x.dtype)], 0) for sizes in (x, y))
    return g.where(g.equal(a, 1), b, a)


@rule("numel", lod="drops")
def numel(x: Tensor) -> Tensor:
    return g.scalar(g.numel(x), "int64")


@rule("is_empty", lod="drops")
def is_empty(x: Tensor) -> Tensor:
    return g.equal(numel(x), 0)


def _working_dtype(dtype: str) -> str:
    return "int64" if dtypes.is_integer(dtype) else "float64"


def _progression(start: Tensor, step: Tensor, count: Tensor, dtype: str) -> Tensor:
    """Paddle adds the step again and again in the result's precision, so that rounding errors build up."""
    if not dtypes.is_float(dtype):
        return g.cast(g.arange(count, dtype=start.dtype) * step + start, dtype)
    steps = g.concat([g.reshape(start, [1]), g.full([g.maximum(count - 1, 0)], step, step.dtype)], 0)
    if steps.const is not None:
        return g.narrow(g.const(np.cumsum(steps.const, dtype=steps.const.dtype), dtype), 0, 0, count)
    return g.cast(g.narrow(g.cumsum(steps), 0, 0, count), dtype)


def _is_whole(x: Tensor) -> bool:
    return x.const is not None and bool(x.const == np.trunc(x.const))


def _range_bounds(dtype: str, *bounds: Tensor) -> list[Tensor]:
    working = dtype if dtype in ("int32", "float32", "float64") else "float32" if dtypes.is_float(dtype) else "int64"
    return [g.scalar(bound, working) for bound in bounds]


@rule("arange", lod="drops")
def arange(start: Tensor, end: Tensor, step: Tensor, *, dtype: str | None) -> Tensor:
    dtype = dtype or start.dtype
    start, end, step = _range_bounds(dtype, start, end, step)
    if not dtypes.is_float(dtype) or (_is_whole(start) and _is_whole(step)):
        return g.cast(g.op("Range", start, end, step), dtype)
    count = g.maximum(g.cast(g.op("Ceil", (end - start) / step), "int64"), 0)
    return _progression(start, step, count, dtype)


@rule("range_v2", lod="keeps")
def range_inclusive(start: Tensor, end: Tensor, step: Tensor, *, dtype: str) -> Tensor:
    start, end, step = _range_bounds(dtype, start, end, step)
    return _progression(start, step, g.cast((end - start) / step + 1, "int64"), dtype)


@rule("legacy.range", lod="drops")
def range_of_own_dtype(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    return arange(start, end, step, dtype=start.dtype)


def _evenly_spaced(start: Tensor, stop: Tensor, number: Tensor, dtype: str) -> Tensor:
    """In float64. The second half counts back from `stop`, so that both ends are exact."""
    first, last = (g.cast(g.scalar(bound, dtype), "float64") for bound in (start, stop))
    count = g.scalar(number, "int64")
    position, gaps = g.arange(count, dtype="float64"), g.cast(g.maximum(count - 1, 1), "float64")
    step = (last - first) / gaps
    in_first_half = position < g.cast(g.maximum(count / 2, 1), "float64")
    return g.where(in_first_half, first + step * position, last - step * (gaps - position))


@rule("linspace", lod="keeps")
def linspace(start: Tensor, stop: Tensor, number: Tensor, *, dtype: str | None = None) -> Tensor:
    return g.cast(_evenly_spaced(start, stop, number, dtype or start.dtype), dtype or start.dtype)


@rule("legacy.linspace", lod="keeps")
def linspace_of_own_dtype(start: Tensor, stop: Tensor, num: Tensor) -> Tensor:
    return linspace(start, stop, num)


@rule("logspace", lod="keeps")
def logspace(start: Tensor, stop: Tensor, num: Tensor, base: Tensor, *, dtype: str) -> Tensor:
    return g.cast(g.op("Pow", g.cast(g.scalar(base, dtype), "float64"), _evenly_spaced(start, stop, num, dtype)), dtype)


@rule("meshgrid", lod="keeps")
def meshgrid(inputs: list[Tensor]) -> list[Tensor]:
    lines = [g.reshape(x, [-1]) for x in inputs]
    sizes = [g.dim(line, 0) for line in lines]
    return [g.expand(g.unsqueeze(line, *range(1, len(lines) - n)), sizes) for n, line in enumerate(lines)]


def _one_hot(x: Tensor, depth: Tensor, dtype: str, allow_out_of_range: bool) -> Tensor:
    x, depth = g.cast(x, "int64"), g.scalar(depth, "int64")
    if not allow_out_of_range:
        x = g.guard(x, (x >= 0) & (x < depth), "an index is negative, or not less than the number of classes")
    return g.cast(g.equal(g.unsqueeze(x, -1), g.arange(depth)), dtype)


@rule("one_hot", lod="keeps")
def one_hot(x: Tensor, num_classes: Tensor) -> Tensor:
    return _one_hot(x, num_classes, "float32", False)


@rule("legacy.one_hot_v2", lod="keeps")
def one_hot_typed(
    x: Tensor, depth_tensor: Tensor | None, *, depth: int, dtype: int, allow_out_of_range: bool
) -> Tensor:
    return _one_hot(x, depth_tensor or g.const(depth), dtypes.FROM_DESC[dtype], allow_out_of_range)

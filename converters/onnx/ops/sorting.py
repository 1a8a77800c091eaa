"""Searching and sorting. Paddle sorts NaN after infinity."""

from __future__ import annotations

from functools import partial
from typing import Literal

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.lowering.lod_passage import Keeps
from modelio.converters.onnx.lowering.rules import rule
from modelio.converters.onnx.ops.reshaping import along, merge_axes
from modelio.converters.onnx.ops.scattering import scatter_elements
from modelio.model import dtypes


def _take(x: Tensor, indices: Tensor, axis: int = -1) -> Tensor:
    return g.op("GatherElements", x, indices, axis=axis)


def arg_extreme(x: Tensor, axis: Tensor, *, keepdims: bool, flatten: bool, dtype: str | None, onnx_op: str) -> Tensor:
    if dtypes.is_float(x.dtype):
        loser = -np.inf if onnx_op == "ArgMax" else np.inf
        x = g.exactly(g.where(g.op("IsNaN", x), loser, x), x, "a NaN is passed over")
    if flatten or not x.rank:
        found = g.reshape(g.op(onnx_op, g.reshape(x, [-1]), axis=0, keepdims=0), [1] * x.rank if keepdims else [])
    else:
        (found,) = along(axis, x.rank, lambda n: [g.op(onnx_op, x, axis=g.axis_of(x, n), keepdims=int(keepdims))])
    return g.cast(found, dtype or "int64")


rule("argmax", lod="drops")(partial(arg_extreme, onnx_op="ArgMax"))
rule("argmin", lod="drops")(partial(arg_extreme, onnx_op="ArgMin"))


def _sort_key(x: Tensor) -> Tensor:
    """TopK has no order for NaN, so it becomes infinity, and infinity the largest finite number."""
    wide = g.cast(x, "float64" if x.dtype == "float64" else "float32")
    return g.where(g.op("IsNaN", wide), np.inf, g.minimum(wide, float(np.finfo(wide.dtype).max)))


@rule("topk", lod=Keeps(every_result=True), ignore=("sorted",))
def topk(x: Tensor, k: g.Size, *, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """Of equal elements, the earlier comes first."""
    if not x.rank:
        return x, g.const(0)
    axis, count = g.axis_of(x, axis), g.entries(g.ints([k]))[0]
    sizes = [*x.dims[:axis], count, *x.dims[axis + 1 :]]

    def top(key: Tensor) -> list[Tensor]:
        return [g.assume(t, sizes) for t in g.ops("TopK", 2, key, g.ints([count]), axis=axis, largest=int(largest))]

    values, indices = top(x)
    if not dtypes.is_float(x.dtype):
        return values, indices
    order, keeps = top(_sort_key(x))[1], "NaN ranks above every number"
    return g.exactly(g.assume(_take(x, order, axis), sizes), values, keeps), g.exactly(order, indices, keeps)


@rule("argsort", lod=Keeps(every_result=True), ignore=("stable",))
def argsort(x: Tensor, *, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    return topk(x, g.dim(x, axis) if x.rank else 1, axis=axis, largest=descending)


@rule("kthvalue", lod="keeps")
def kthvalue(x: Tensor, *, k: int, axis: int, keepdim: bool) -> tuple[Tensor, ...]:
    smallest = topk(x, k, axis=axis, largest=False)
    return tuple(g.gather(part, [k - 1] if keepdim else k - 1, axis) for part in smallest) if x.rank else smallest


@rule("mode", lod="keeps")
def mode(x: Tensor, *, axis: int, keepdim: bool) -> tuple[Tensor, ...]:
    """The smallest of the most frequent values, and where it last occurs."""
    if not x.rank:
        return x, g.const(0)
    axis = g.axis_of(x, axis)
    values, indices = argsort(x, axis=axis)
    changes = ~g.equal(g.narrow(values, axis, 1), g.narrow(values, axis, 0, -1))
    runs = g.cumsum(g.pad(g.cast(changes, "int64"), {axis: (1, 0)}), axis)
    lengths = scatter_elements(g.full_like(runs, 0), runs, g.full_like(runs, 1), axis, "add")
    last = _take(g.cumsum(lengths, axis), g.op("ArgMax", lengths, axis=axis), axis) - 1
    found = (_take(part, last, axis) for part in (values, indices))
    return tuple(part if keepdim else g.squeeze(part, axis) for part in found)


def median(
    x: Tensor, *, axis: list[int], keepdim: bool, mode: Literal["avg", "min"], skip_nan: bool
) -> tuple[Tensor, Tensor]:
    """Also the positions of the middle elements: two for "avg", along a last axis."""
    axes = sorted({g.axis_of(x, n) for n in axis}) if axis and x.rank else list(range(x.rank))
    kept = [n for n in range(x.rank) if n not in axes]
    rows = merge_axes(g.transpose(x, kept + axes), len(kept), x.rank) if x.rank else g.reshape(x, [1])
    length = g.dim(rows, -1)
    if not rows.dims[-1]:  # one more, which sorts last, so that the median of nothing is NaN
        rows = g.pad(rows, {rows.rank - 1: (0, 1)}, np.nan if dtypes.is_float(x.dtype) else g.highest(x.dtype))
    is_nan = g.cast(~g.equal(rows, rows), "int64")
    count = g.minimum(g.dim(rows, -1) - g.reduce("Sum", is_nan, -1, keepdim=True), length)
    values, indices = argsort(rows)
    middle = g.concat([g.maximum(count - 1, 0) / 2, count / 2], -1)
    pair, places = _take(values, middle), _take(indices, middle)
    if skip_nan:
        places = g.where(count > 0, places, -1)
    elif dtypes.is_float(x.dtype):
        is_spoilt = count < length
        first_nan = g.op("ArgMax", is_nan, axis=-1)
        pair, places = g.where(is_spoilt, np.nan, pair), g.where(is_spoilt, first_nan, places)
    low, high = g.gather(pair, 0, -1), g.gather(pair, 1, -1)
    value, place = (g.where(g.equal(low, high), low, (low + high) / 2), places)
    if mode == "min":
        value, place = low, g.gather(places, 0, -1)
    return (g.unsqueeze(value, *axes), g.unsqueeze(place, *axes)) if keepdim else (value, place)


rule("median", lod="keeps")(partial(median, skip_nan=False))
rule("nanmedian", lod="keeps")(partial(median, skip_nan=True))


@rule("searchsorted", lod="keeps")
def searchsorted(sorted_sequence: Tensor, values: Tensor, *, out_int32: bool, right: bool) -> Tensor:
    """A binary search. Paddle puts NaN and both infinities at the end."""
    size = g.dim(sorted_sequence, -1)
    is_real = dtypes.is_float(values.dtype) or dtypes.is_float(sorted_sequence.dtype)
    common = values.dtype if values.dtype == sorted_sequence.dtype else "float64" if is_real else "int64"
    sequence, wanted = g.cast(sorted_sequence, common), g.cast(values, common)

    def refine(passed: Tensor, stride: g.Size) -> Tensor:
        reach = g.minimum(passed + stride, size)
        probe = g.gather(sequence, reach - 1) if sequence.rank == 1 else _take(sequence, reach - 1)
        return g.where(probe <= wanted if right else probe < wanted, reach, passed)

    position = g.full_like(values, 0, "int64")
    if isinstance(size, int):
        for bit in reversed(range(size.bit_length())):
            position = refine(position, 2**bit)
    else:
        powers = g.const([2**bit for bit in reversed(range(40))])
        strides = g.gather(powers, g.true_indices(powers <= size))
        (position,) = g.loop(g.dim(strides, 0), [position], lambda n, passed: [refine(passed, g.gather(strides, n))])
    if dtypes.is_float(values.dtype):
        position = g.where(abs(values) < np.inf, position, size)
    return g.cast(position, "int32" if out_int32 else "int64")

"""Writing elements chosen by index.

Everything goes through ScatterElements, since ONNX Runtime's ScatterND lets repeated indices race.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.lowering.rules import rule
from modelio.converters.onnx.ops.reshaping import broadcast_sizes
from modelio.model import dtypes


def scatter_elements(x: Tensor, indices: Tensor, values: Tensor, axis: int, reduction: str | None = None) -> Tensor:
    working = "float32" if reduction and x.dtype in ("float16", "bfloat16") else x.dtype
    target, source = g.cast(x, working), g.cast(values, working)
    return g.cast(
        g.op("ScatterElements", target, g.cast(indices, "int64"), source, axis=axis, reduction=reduction), x.dtype
    )


def scatter_slices(x: Tensor, index: Tensor, values: Tensor, axis: int = 0, reduction: str | None = None) -> Tensor:
    """Write `values` at the positions in the vector `index` along an axis."""
    spread = g.expand(g.unsqueeze(index, *range(1, x.rank - axis)), g.shape(values))
    return scatter_elements(x, spread, values, axis, reduction)


def count_of(index: Tensor, size: g.Size) -> Tensor:
    """How often the vector `index` holds each of 0 to size - 1."""
    return scatter_elements(g.full([size], 0, "int64"), index, g.full_like(index, 1, "int64"), 0, "add")


def _scatter_at(x: Tensor, coordinates: Sequence[Tensor], values: Tensor, reduction: str | None) -> Tensor:
    """x[coordinates] = values, for coordinates along the first axes."""
    sizes, row = g.dims(x), g.const(0)
    for coordinate, size in zip(coordinates, sizes):
        at = g.cast(coordinate, "int64")
        at = g.guard(at, (at >= -size) & (at < size), "an index is out of range")
        row = row * size + g.where(at < 0, at + size, at)
    outer, inner = g.product(sizes[: len(coordinates)]), sizes[len(coordinates) :]
    rows = g.reshape(g.expand(values, [*g.dims(row), *inner]), [g.numel(row), *inner])
    written = scatter_slices(g.reshape(x, [outer, *inner]), g.reshape(row, [-1]), rows, 0, reduction)
    return g.reshape(written, sizes)


@rule("scatter", lod="drops")
def scatter(x: Tensor, index: Tensor, updates: Tensor, *, overwrite: bool) -> Tensor:
    """Without `overwrite`, the rows named become the sums of their updates."""
    rows = g.unsqueeze(updates, 0) if updates.rank < x.rank else updates
    index = g.reshape(index, [-1])
    if index.dims[0] != rows.dims[0] or rows.dims[0] is None:  # 3.x lets either have entries to spare
        index, rows = g.narrow(index, 0, 0, g.dim(rows, 0)), g.narrow(rows, 0, 0, g.dim(index, 0))
    if overwrite:
        return scatter_slices(x, index, rows)
    return scatter_slices(scatter_slices(x, index, g.full_like(rows, 0)), index, rows, 0, "add")


@rule("scatter_nd_add", lod="drops")
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    depth = index.dims[-1]
    if depth is None:
        depth = x.rank + index.rank - 1 - updates.rank
    if depth == 0:
        return x + g.reduce("Sum", updates, range(index.rank - 1))
    return _scatter_at(x, [g.gather(index, n, -1) for n in range(depth)], updates, "add")


@rule("index_add", lod="keeps")
def index_add(x: Tensor, index: Tensor, add_value: Tensor, *, axis: int) -> Tensor:
    return scatter_slices(x, g.reshape(index, [-1]), add_value, g.axis_of(x, axis), "add")


@rule("index_put", lod="keeps")
def index_put(x: Tensor, indices: list[Tensor], value: Tensor, *, accumulate: bool) -> Tensor:
    coordinates = []
    for index in indices:
        if index.dtype == "bool":
            coordinates += [g.gather(g.op("NonZero", index), axis) for axis in range(index.rank)]
        else:
            coordinates.append(index)
    sizes = broadcast_sizes(coordinates)
    coordinates[0] = g.expand(coordinates[0], sizes)
    return _scatter_at(x, coordinates, value, "add" if accumulate else None)


_REDUCTIONS = {"add": "add", "mean": "add", "mul": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def neutral(reduction: str, dtype: str) -> float:
    return {"add": 0, "mul": 1, "max": g.lowest(dtype), "min": g.highest(dtype)}[reduction]


Reduce = Literal["assign", "add", "mean", "mul", "multiply", "amax", "amin"]


def _put(arr: Tensor, indices: Tensor, values: Tensor, axis: int, reduce: Reduce, include_self: bool) -> Tensor:
    """A mean is left as its sum."""
    if values.shape != indices.shape or None in values.dims:  # there may be values to spare, or a single one
        values = g.unsqueeze(values, *range(indices.rank - values.rank))
        part = g.op("Slice", values, [0] * values.rank, g.shape(indices), list(range(values.rank)))
        values = g.expand(part, g.shape(indices))
    reduction = _REDUCTIONS.get(reduce)
    if reduction and not include_self:
        arr = scatter_elements(arr, indices, g.full_like(indices, neutral(reduction, arr.dtype), arr.dtype), axis)
    return scatter_elements(arr, indices, values, axis, reduction)


def _terms(arr: Tensor, indices: Tensor, axis: int, include_self: bool) -> Tensor:
    """How many numbers each element is the mean of."""
    own, given = g.full_like(arr, int(include_self), "int32"), g.full_like(indices, 1, "int32")
    return g.cast(g.maximum(scatter_elements(own, indices, given, axis, "add"), 1), arr.dtype)


@rule("put_along_axis", lod="keeps")
def put_along_axis(
    arr: Tensor, indices: Tensor, values: Tensor, *, axis: int, reduce: Reduce, include_self: bool
) -> Tensor:
    result = _put(arr, indices, values, axis, reduce, include_self)
    if reduce != "mean":
        return result
    terms = _terms(arr, indices, axis, include_self)
    return result / terms if dtypes.is_float(arr.dtype) else result // terms


@rule("legacy.put_along_axis", lod="keeps")
def put_truncated_mean(
    input: Tensor, index: Tensor, value: Tensor, *, axis: int, reduce: Literal["mean"], include_self: bool
) -> Tensor:
    """2.x rounds the mean of integers toward zero, where 3.x rounds it down."""
    return _put(input, index, value, axis, reduce, include_self) / _terms(input, index, axis, include_self)

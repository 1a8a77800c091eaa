"""NumPy's basic and advanced indexing, for reading and for writing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from modelio.converters.dygraph.numpy_tracing.graph import refuse
from modelio.converters.dygraph.numpy_tracing.shapes import (
    arange,
    broadcast_arrays,
    broadcast_to,
    expand_dims,
    flip,
    moveaxis,
    reshape,
    squeeze,
    stack,
    view,
)
from modelio.converters.dygraph.numpy_tracing.tracer import (
    RULES,
    Tracer,
    cast,
    computed,
    emit,
    fixed,
    implements,
    is_traced,
    lift,
    vector,
)

_ALL = slice(None)
_END = 2**31 - 1


def _entries(x: Tracer, index: Any) -> list[Any]:
    """One entry for each axis of `x` or new axis: None, a slice or an integer tracer."""
    entries: list[Any] = []
    for item in index if isinstance(index, tuple) else (index,):
        if item is None or item is Ellipsis or isinstance(item, slice):
            entries.append(item)
        elif (array := lift(item)).dtype == bool:
            if not array.ndim:
                refuse("indexing with a single boolean is not supported")
            entries += nonzero(array)
        elif array.dtype.kind == "f" and 0 not in array.dims:
            raise IndexError("arrays used as indices must be of integer (or boolean) type")
        else:
            entries.append(cast(array, "int64"))
    spare = x.ndim - sum(item is not None and item is not Ellipsis for item in entries)
    if spare < 0:
        raise IndexError(f"too many indices for an array with {x.ndim} dimensions")
    at = next((position for position, item in enumerate(entries) if item is Ellipsis), len(entries))
    return [*entries[:at], *[_ALL] * spare, *entries[at + 1 :]]


@implements("getitem")
def getitem(array: Any, index: Any) -> Tracer:
    original = lift(array)
    entries = _entries(original, index)
    x = expand_dims(original, [axis for axis, item in enumerate(entries) if item is None])
    for axis, item in enumerate(entries):
        if isinstance(item, slice):
            x = _slice(x, axis, item)
    picks = {axis: item for axis, item in enumerate(entries) if isinstance(item, Tracer)}
    if all(item.ndim == 0 for item in picks.values()):
        for axis in sorted(picks, reverse=True):
            x = _pick(x, axis, picks[axis])
        return view(x, original) if x.ndim else RULES[np.copy](x)
    axes, picks = list(picks), {axis: _from_start(item, x, axis) for axis, item in picks.items()}
    if len(axes) == 1 and picks[axes[0]].ndim == 1:
        return _select(x, axes[0], picks[axes[0]])
    points = stack(broadcast_arrays(*picks.values()), -1)
    x, rank, work = moveaxis(x, axes, range(len(axes))), points.ndim - 1, computed(x.dtype)
    result = cast(emit("gather_nd", [cast(x, work), points], work, points.dims[:-1] + x.dims[len(axes) :]), x.dtype)
    if axes == list(range(axes[0], axes[-1] + 1)):  # adjacent index arrays stay in place; others go first
        result = moveaxis(result, range(rank), range(axes[0], axes[0] + rank))
    return RULES[np.copy](result)


def _from_start(index: Tracer, x: Tracer, axis: int) -> Tracer:
    """Indices with the negative ones counted from the start."""
    known = index.value.const
    if known is None:
        return index + (index < 0) * x.dim(axis)
    return index if (known >= 0).all() else lift(known + (known < 0) * x.dim(axis))


def _pick(x: Tracer, axis: int, index: Tracer) -> Tracer:
    """One position of an axis, without that axis."""
    if index.value.const is None:
        return squeeze(_select(x, axis, reshape(_from_start(index, x, axis), [1])), axis)
    at = int(index.value.const)
    if x.dims[axis] >= 0 and not -x.dims[axis] <= at < x.dims[axis]:
        raise IndexError(f"index {at} is out of bounds for axis {axis} with size {x.dims[axis]}")
    bounds, dims = [vector([at]), vector([at + 1 or _END])], x.dims[:axis] + x.dims[axis + 1 :]
    return emit("slice", [x, *bounds], x.dtype, dims, axes=[axis], infer_flags=[1], decrease_axis=[axis])


def _select(x: Tracer, axis: int, index: Tracer) -> Tracer:
    dims, work = [*x.dims[:axis], index.dims[0], *x.dims[axis + 1 :]], computed(x.dtype)
    return cast(emit("gather", [cast(x, work), index, vector([axis])], work, dims), x.dtype)


def _slice(x: Tracer, axis: int, part: slice) -> Tracer:
    start, stop = part.start, part.stop
    step = 1 if part.step is None else int(fixed(part.step, "the step of a slice"))
    if step == 0:
        raise ValueError("slice step cannot be zero")
    if step < 0:  # the same elements, counted from the other end
        start, stop = (None if bound is None else -1 - bound for bound in (start, stop))
        return _slice(flip(x, axis), axis, slice(start, stop, -step))
    if start is not None or stop is not None:
        known = x.dims[axis] >= 0 and not is_traced([start, stop])
        length = len(range(x.dims[axis])[start:stop]) if known else -1
        bounds = [vector([0 if start is None else start]), vector([_END if stop is None else stop])]
        dims = [*x.dims[:axis], length, *x.dims[axis + 1 :]]
        x = emit("slice", [x, *bounds], x.dtype, dims, axes=[axis], infer_flags=[1 if known else -1], decrease_axis=[])
    return x if step == 1 else _select(x, axis, arange(0, x.dim(axis), step))


def updated(array: Any, index: Any, value: Any) -> Tracer:
    """A copy of an array after `array[index] = value`."""
    x = lift(array)
    value = cast(value, x.dtype)
    if isinstance(index, Tracer | np.ndarray) and index.dtype.kind == "b" and value.ndim == 0:
        return RULES[np.where](expand_dims(index, range(index.ndim, x.ndim)), value, x)
    positions, work = reshape(arange(x.size), x.shape)[index], computed(x.dtype)
    value = squeeze(value, range(max(value.ndim - positions.ndim, 0)))
    values = broadcast_to(cast(value, work), positions.shape)
    operands = [cast(x, work).ravel(), positions.ravel(), values.ravel()]
    flat = emit("scatter", operands, work, (-1 if -1 in x.dims else math.prod(x.dims),), overwrite=True)
    return RULES[np.copy](reshape(cast(flat, x.dtype), x.shape))


@implements(np.argwhere)
def argwhere(a: Any) -> Tracer:
    return emit("nonzero", [cast(a, bool)], "int64", (-1, lift(a).ndim))


@implements(np.nonzero)
def nonzero(a: Any) -> tuple[Tracer, ...]:
    if (known := lift(a).value.const) is not None:
        return tuple(map(lift, known.nonzero()))
    points = argwhere(a)
    return tuple(points[:, axis] for axis in range(points.dims[1]))


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None) -> Tracer:
    x, axis = (lift(a).ravel(), 0) if axis is None else (lift(a), axis)
    return RULES[np.copy](x[(*[_ALL] * normalize_axis_index(axis, x.ndim), cast(indices, "int64"))])


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tracer:
    x, axis = (lift(arr).ravel(), 0) if axis is None else (lift(arr), axis)
    others = [expand_dims(arange(x.dim(k)), [j for j in range(x.ndim) if j != k]) for k in range(x.ndim)]
    others[axis] = lift(indices)
    return x[tuple(others)]


@implements(np.diag)
def diag(v: Any) -> Tracer:
    x = lift(v)
    if x.ndim == 1:
        return RULES[np.where](RULES[np.eye](x.dim(0), dtype=bool), x, x.dtype.type(0))
    index = arange(np.minimum(*x.shape))
    return x[index, index]


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> tuple[Tracer, ...]:
    return tuple(lift(indices) // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1) -> Tracer:
    x = lift(a)
    before = [_ALL] * normalize_axis_index(axis, x.ndim)
    for _ in range(fixed(n, "`n`")):
        x = RULES[np.not_equal if x.dtype.kind == "b" else np.subtract](
            x[(*before, slice(1, None))], x[(*before, slice(-1))]
        )
    return x


RULES[np.flatnonzero] = lambda a: nonzero(lift(a).ravel())[0]

"""Functions that make arrays or rearrange them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from modelio.converters.dygraph.numpy_tracing.graph import refuse
from modelio.converters.dygraph.numpy_tracing.rows import Rows
from modelio.converters.dygraph.numpy_tracing.tracer import (
    RULES,
    Tracer,
    broadcast_dims,
    cast,
    computed,
    dims_of,
    emit,
    fixed,
    implements,
    is_traced,
    lift,
    result_type,
    vector,
)


def view(result: Tracer, of: Tracer) -> Tracer:
    """Mark a result that shares memory with its operand in NumPy."""
    result = RULES[np.copy](result)
    result.base = of if of.base is None else of.base
    return result


def _sizes(shape: Any) -> list[Any]:
    return list(shape) if isinstance(shape, Sequence) or getattr(shape, "ndim", 0) > 0 else [shape]


def _all_of_one_dtype(arrays: Any) -> list[Tracer]:
    parts = [RULES[np.copy](item) for item in arrays]
    if not parts:
        raise ValueError("need at least one array")
    return [cast(part, result_type(*parts)) for part in parts]


def _agreed(shapes: Sequence[tuple[int, ...]]) -> list[int]:
    if len(set(map(len, shapes))) > 1:
        raise ValueError("all the input arrays must have the same number of dimensions")
    return [max(column) for column in zip(*shapes)]


@implements(np.reshape)
def reshape(a: Any, shape: Any) -> Tracer:
    x, sizes = lift(a), _sizes(shape)
    dims = list(dims_of(sizes))
    if dims.count(-1) == 1 and not is_traced(sizes) and -1 not in x.dims:
        dims[dims.index(-1)] = math.prod(x.dims) // max(-math.prod(dims), 1)
        sizes = dims
    if not is_traced(sizes) and tuple(dims) == x.dims:
        return view(x, x)
    if x.value.const is not None and -1 not in dims:
        return cast(lift(x.value.const.reshape(dims)), x.dtype)
    return view(emit("reshape", [x, vector(sizes)], x.dtype, dims), x)


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Tracer:
    x = lift(a)
    order = list(range(x.ndim))[::-1] if axes is None else list(normalize_axis_tuple(fixed(axes, "`axes`"), x.ndim))
    if order == list(range(x.ndim)):
        return view(x, x)
    return view(emit("transpose", [x], x.dtype, [x.dims[axis] for axis in order], perm=order), x)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Tracer:
    rank = lift(a).ndim
    moved = dict(zip(normalize_axis_tuple(destination, rank), normalize_axis_tuple(source, rank), strict=True))
    rest = (axis for axis in range(rank) if axis not in moved.values())
    return transpose(a, [moved[axis] if axis in moved else next(rest) for axis in range(rank)])


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Tracer:
    order = list(range(lift(a).ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(a, order)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Tracer:
    x = lift(a)
    rank = x.ndim + len(_sizes(axis))
    axes, old = sorted(normalize_axis_tuple(fixed(axis, "`axis`"), rank)), iter(x.dims)
    dims = [1 if index in axes else next(old) for index in range(rank)]
    return view(emit("unsqueeze", [x, vector(axes)], x.dtype, dims) if axes else x, x)


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Tracer:
    x = lift(a)
    if axis is None and -1 in x.dims:
        refuse("`squeeze` without `axis` also drops a dynamic dimension when it is 1", "dynamic-dim-as-int")
    axes = [k for k, size in enumerate(x.dims) if size == 1] if axis is None else normalize_axis_tuple(axis, x.ndim)
    kept = [index for index in range(x.ndim) if index not in axes]
    if any(x.dims[index] != 1 for index in axes):
        return reshape(x, [x.dim(index) for index in kept])
    return view(emit("squeeze", [x, vector(axes)], x.dtype, [x.dims[index] for index in kept]) if axes else x, x)


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Tracer:
    x, sizes = lift(array), _sizes(shape)
    if not is_traced(sizes) and tuple(sizes) == x.dims:
        return view(x, x)
    work = x.dtype if x.dtype == bool else computed(x.dtype)
    padded = expand_dims(cast(x, work), tuple(range(len(sizes) - x.ndim)))
    return cast(emit("expand", [padded, vector(sizes)], work, dims_of(sizes)), x.dtype)


@implements(np.broadcast_arrays)
def broadcast_arrays(*arrays: Any) -> list[Tracer]:
    parts = [lift(item) for item in arrays]
    dims = broadcast_dims(*(part.dims for part in parts))
    sizes: list[Any] = list(dims)
    for axis in range(-len(dims), 0):
        if dims[axis] < 0:
            sizes[axis], *others = [part.dim(axis) for part in parts if part.ndim >= -axis and part.dims[axis] < 0]
            for other in others:  # a size of 1 gives way, even to 0
                sizes[axis] = sizes[axis] + (sizes[axis] == 1) * (other - 1)
    return [broadcast_to(part, sizes) for part in parts]


@implements(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Tracer:
    if isinstance(arrays, Rows):
        return arrays.concatenated(axis)
    parts = _all_of_one_dtype(arrays if dtype is None else [cast(item, dtype) for item in arrays])
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    dims = _agreed([part.dims for part in parts])
    axis = normalize_axis_index(fixed(axis, "`axis`"), len(dims))
    lengths = [part.dims[axis] for part in parts]
    dims[axis] = -1 if -1 in lengths else sum(lengths)
    return emit("concat", [parts, vector([axis])], parts[0].dtype, dims)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0) -> Tracer:
    if isinstance(arrays, Rows):
        return RULES[np.copy](moveaxis(arrays.stacked(), 0, axis))
    parts = _all_of_one_dtype(arrays)
    dims = _agreed([part.dims for part in parts])
    axis = normalize_axis_index(fixed(axis, "`axis`"), len(dims) + 1)
    return emit("stack", [parts], parts[0].dtype, [*dims[:axis], len(parts), *dims[axis:]], axis=axis)


def _at_least(value: Any, rank: int) -> Tracer:
    x = lift(value)
    return expand_dims(x, tuple(range(rank - x.ndim)))


@implements(np.vstack)
def vstack(tup: Any) -> Tracer:
    if isinstance(tup, Rows):
        return tup.concatenated(0) if len(tup.item_shape) > 1 else tup.stacked()
    return concatenate([_at_least(item, 2) for item in tup])


@implements(np.hstack)
def hstack(tup: Any) -> Tracer:
    parts = [_at_least(item, 1) for item in tup]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@implements(np.column_stack)
def column_stack(tup: Any) -> Tracer:
    return concatenate([part if part.ndim > 1 else reshape(part, (-1, 1)) for part in map(lift, tup)], 1)


@implements(np.split, np.array_split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tracer]:
    x = lift(ary)
    cuts = indices_or_sections
    if isinstance(fixed(cuts, "the number of parts") if np.ndim(cuts) == 0 else cuts, int | np.integer):
        each, extra = divmod(x.dim(axis), int(cuts))
        cuts = [each * part + np.minimum(part, extra) for part in range(1, cuts)]
    before = (slice(None),) * normalize_axis_index(axis, x.ndim)
    return [x[(*before, slice(start, stop))] for start, stop in zip([None, *cuts], [*cuts, None])]


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Tracer:
    x = lift(m)
    axes = list(range(x.ndim) if axis is None else normalize_axis_tuple(fixed(axis, "`axis`"), x.ndim))
    work = computed(x.dtype)
    return view(cast(emit("flip", [cast(x, work)], work, x.dims, axis=axes), x.dtype) if axes else x, x)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Tracer:
    x = _at_least(A, len(_sizes(reps)))
    for axis, count in zip(range(-len(_sizes(reps)), 0), _sizes(reps)):
        if is_traced(count) or count != 1:
            x = RULES[np.take](x, arange(x.dim(axis) * count) % x.dim(axis), axis)
    return RULES[np.copy](x)


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Tracer:
    x, axis = (lift(a).ravel(), 0) if axis is None else (lift(a), axis)
    if np.ndim(repeats) == 0:
        return RULES[np.take](x, arange(x.dim(axis) * repeats) // repeats, axis)
    ends = lift(repeats).cumsum()
    return RULES[np.take](x, RULES[np.searchsorted](ends, arange(ends[-1]), "right"), axis)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Tracer:
    x = lift(a)
    if axis is None:
        return reshape(roll(x.ravel(), shift, 0), x.shape)
    axes, shifts = _sizes(axis), _sizes(shift)
    for one_axis, one_shift in zip(axes, shifts * len(axes) if len(shifts) == 1 else shifts, strict=True):
        x = RULES[np.take](x, (arange(x.dim(one_axis)) - one_shift) % x.dim(one_axis), one_axis)
    return x


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tracer:
    x = lift(array)
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric") or np.ndim(constant_values):
        refuse(f"`np.pad` is not supported with mode {mode!r}, or with several constants")
    widths = _sizes(pad_width)
    pairs = [_sizes(item) for item in widths] if isinstance(widths[0], Sequence | np.ndarray) else [widths]
    for axis, pair in enumerate(pairs * x.ndim if len(pairs) == 1 else pairs):
        before, after, size = pair[0], pair[-1], x.dim(axis)
        if mode == "constant":
            sides = [[*x.shape[:axis], width, *x.shape[axis + 1 :]] for width in (before, after)]
            left, right = ([full(side, constant_values, x.dtype)] if 0 not in dims_of(side) else [] for side in sides)
            x = concatenate([*left, x, *right], axis)
            continue
        index = arange(before + size + after) - before
        if mode in ("reflect", "symmetric"):
            period = np.maximum(2 * size - 2, 1) if mode == "reflect" else 2 * size
            index = np.minimum(index % period, period - (mode == "symmetric") - index % period)
        x = RULES[np.take](x, index % size if mode == "wrap" else np.clip(index, 0, size - 1), axis)
    return x


@implements(np.arange)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tracer:
    if not is_traced([start, stop, step]):
        return lift(np.arange(start, stop, step, dtype=dtype))
    start, stop = (0, start) if stop is None else (start, stop)
    whole = all(lift(item).dtype.kind != "f" for item in (start, stop, step))
    start, stop, step = (cast(item, "int64" if whole else "float64") for item in (start, stop, step))
    count = np.maximum(-((start - stop) // step) if whole else np.ceil((stop - start) / step), 0)
    bounds = [vector([0]), vector([count]), vector([1])]
    index = emit("arange", bounds, "int64", (-1,), dtype="int64")
    return cast(start + index * step, dtype or start.dtype)


@implements(np.linspace)
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None) -> Tracer:
    share = arange(num) / np.maximum(num - 1 if endpoint else num, 1)
    start, stop = lift(start), lift(stop)
    values = start + reshape(share, [share.dim(0), *[1] * max(start.ndim, stop.ndim)]) * (stop - start)
    dtype = np.dtype(dtype or result_type(start, stop, lift(0.0)))
    return cast(values if dtype.kind == "f" else np.floor(values), dtype)


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tracer:
    return RULES[np.copy](broadcast_to(fill_value if dtype is None else cast(fill_value, dtype), shape))


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tracer:
    return full(lift(a).shape if shape is None else shape, fill_value, dtype or lift(a).dtype)


@implements(np.eye, np.identity)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Tracer:
    return cast(arange(N)[:, None] + k == arange(N if M is None else M), dtype)


def _triangle(m: Any, k: Any, keep: Any) -> Tracer:
    x = lift(m)
    return RULES[np.where](keep(arange(x.dim(-1)), arange(x.dim(-2))[:, None] + k), x, x.dtype.type(0))


@implements(np.meshgrid)
def meshgrid(*vectors: Any, indexing: str = "xy") -> tuple[Tracer, ...]:
    axes = list(range(len(vectors)))
    axes[:2] = axes[:2][::-1] if indexing == "xy" else axes[:2]
    lines = [
        expand_dims(lift(item).ravel(), [k for k in sorted(axes) if k != axis]) for item, axis in zip(vectors, axes)
    ]
    return tuple(broadcast_arrays(*lines))


@implements(np.asarray, np.asanyarray, np.ascontiguousarray)
def asarray(a: Any, dtype: Any = None) -> Tracer:
    return cast(a, dtype or lift(a).dtype)


RULES.update(
    {
        np.array: lambda value, dtype=None: RULES[np.copy](asarray(value, dtype)),
        np.ravel: lambda a: reshape(a, -1),
        np.shape: lambda a: lift(a).shape,
        np.ndim: lambda a: lift(a).ndim,
        np.size: lambda a, axis=None: lift(a).size if axis is None else lift(a).dim(axis),
        np.result_type: lambda *items: np.result_type(*(x.dtype if isinstance(x, Tracer) else x for x in items)),
        np.atleast_1d: lambda a: _at_least(a, 1),
        np.atleast_2d: lambda a: _at_least(a, 2),
        np.fliplr: lambda m: flip(m, 1),
        np.flipud: lambda m: flip(m, 0),
        np.append: lambda arr, values, axis=None: concatenate([arr, values], axis),
        np.zeros: lambda shape, dtype=float: full(shape, 0, dtype),
        np.empty: lambda shape, dtype=float: full(shape, 0, dtype),
        np.ones: lambda shape, dtype=float: full(shape, 1, dtype),
        np.zeros_like: lambda a, dtype=None, *, shape=None: full_like(a, 0, dtype, shape=shape),
        np.empty_like: lambda a, dtype=None, *, shape=None: full_like(a, 0, dtype, shape=shape),
        np.ones_like: lambda a, dtype=None, *, shape=None: full_like(a, 1, dtype, shape=shape),
        np.tril: lambda m, k=0: _triangle(m, k, np.less_equal),
        np.triu: lambda m, k=0: _triangle(m, k, np.greater_equal),
    }
)

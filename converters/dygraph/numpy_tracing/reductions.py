"""Reductions, sorting and products of matrices."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from modelio.converters.canonical.ir import Value
from modelio.converters.dygraph.numpy_tracing.graph import current, refuse
from modelio.converters.dygraph.numpy_tracing.shapes import arange, concatenate, expand_dims, moveaxis, reshape, squeeze
from modelio.converters.dygraph.numpy_tracing.tracer import (
    RULES,
    Tracer,
    broadcast_dims,
    cast,
    computed,
    emit,
    fixed,
    implements,
    lift,
    result_type,
    use,
    vector,
)


def _axes(x: Tracer, axis: Any) -> list[int]:
    return list(range(x.ndim) if axis is None else normalize_axis_tuple(fixed(axis, "`axis`"), x.ndim))


def _reduce(name: str, x: Tracer, axis: Any, keepdims: bool) -> Tracer:
    axes = _axes(x, axis)
    if not axes:
        return RULES[np.copy](x)
    dims = [1 if k in axes else size for k, size in enumerate(x.dims) if keepdims or k not in axes]
    if name in ("all", "any"):
        return emit(name, [x], bool, dims, axis=axes, keepdim=bool(keepdims))
    work, extra = computed(x.dtype), {"reduce_all": False} if name == "prod" else {}
    return cast(emit(name, [cast(x, work), vector(axes)], work, dims, keepdim=bool(keepdims), **extra), x.dtype)


def _as_numpy_would(function: Callable[..., Any], a: Any, dtype: Any) -> Tracer:
    """An operand in the dtype of a function's result."""
    return cast(a, dtype or function(np.ones(1, lift(a).dtype)).dtype)


def _total(name: str, function: Callable[..., Any]) -> Callable[..., Tracer]:
    def rule(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tracer:
        return _reduce(name, _as_numpy_would(function, a, dtype), axis, keepdims)

    return rule


def _extreme(name: str, function: Callable[..., Any]) -> Callable[..., Tracer]:
    def rule(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Tracer:
        x = _as_numpy_would(function, a, None)
        for along in _axes(x, axis) if initial is not None else ():
            x = RULES[np.pad](x, [(0, int(k == along)) for k in range(x.ndim)], constant_values=initial)
        return _reduce(name, x, axis, keepdims)

    return rule


def _position(name: str) -> Callable[..., Tracer]:
    def rule(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tracer:
        x = lift(a)
        line, along = (x.ravel(), 0) if axis is None else (x, _axes(x, axis)[0])
        dims = [size for k, size in enumerate(line.dims) if k != along]
        result = emit(name, [cast(line, computed(x.dtype)), vector([along])], "int64", dims)
        return expand_dims(result, _axes(x, axis)) if keepdims else result

    return rule


def _running(name: str) -> Callable[..., Tracer]:
    def rule(a: Any, axis: int | None = None, dtype: Any = None) -> Tracer:
        x = _as_numpy_would(np.cumsum, a, dtype)
        x, axis = (x.ravel(), 0) if axis is None else (x, _axes(x, axis)[0])
        work = cast(x, computed(x.dtype))
        operands, attrs = ([work, vector([axis])], {}) if name == "cumsum" else ([work], {"dim": axis})
        return cast(emit(name, operands, work.dtype, x.dims, **attrs), x.dtype)

    return rule


def _along_first_axis(rule: Callable[..., Tracer]) -> Callable[..., Tracer]:
    return lambda array, axis=0, **options: rule(array, axis, **options)


RULES.update({function: _total(function.__name__, function) for function in (np.sum, np.prod, np.mean)})
RULES.update({function: _extreme(function.__name__, function) for function in (np.max, np.min, np.all, np.any)})
RULES.update({function: _position(function.__name__) for function in (np.argmax, np.argmin)})
RULES.update({function: _running(function.__name__) for function in (np.cumsum, np.cumprod)})
RULES.update({np.amax: RULES[np.max], np.amin: RULES[np.min]})
_REDUCED_BY = {np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min}
_REDUCED_BY |= {np.logical_and: np.all, np.logical_or: np.any}
RULES.update({ufunc.reduce: _along_first_axis(RULES[function]) for ufunc, function in _REDUCED_BY.items()})


def _count(x: Tracer, axis: Any) -> Any:
    return math.prod(x.dim(k) for k in _axes(x, axis))


@implements(np.var)
def var(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Tracer:
    x = _as_numpy_would(np.mean, a, dtype)
    return np.square(x - x.mean(axis, keepdims=True)).sum(axis, keepdims=keepdims) / (_count(x, axis) - ddof)


@implements(np.std)
def std(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Tracer:
    return np.sqrt(var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Tracer:
    x = lift(a)
    if weights is None:
        return x.mean(axis, keepdims=keepdims)
    weights = lift(weights)
    if weights.ndim != x.ndim:
        weights = expand_dims(weights, [k for k in range(x.ndim) if k not in _axes(x, axis)])
    return (x * weights).sum(axis, keepdims=keepdims) / weights.sum(axis, keepdims=keepdims)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tracer:
    x = abs(_as_numpy_would(np.mean, x, None))
    if ord in (None, "fro") or (ord == 2 and len(_axes(x, axis)) == 1):
        return np.sqrt((x * x).sum(axis, keepdims=keepdims))
    if len(_axes(x, axis)) != 1:
        refuse(f"the matrix norm of order {ord!r} is not supported")
    if math.isinf(ord):
        return (x.max if ord > 0 else x.min)(axis, keepdims=keepdims)
    if ord == 0:
        return cast(x != 0, x.dtype).sum(axis, keepdims=keepdims)
    return (x**ord).sum(axis, keepdims=keepdims) ** (1 / ord)


def _sorted(a: Any, axis: int | None) -> tuple[Tracer, Tracer]:
    x, axis = (lift(a).ravel(), 0) if axis is None else (lift(a), axis)
    work = cast(x, computed(x.dtype))
    values, order = Value(dtype=work.value.dtype, shape=x.dims), Value(dtype="int64", shape=x.dims)
    current().emit("argsort", [use(work)], [values, order], {"axis": _axes(x, axis)[0], "stable": True})
    return cast(Tracer(values, work.dtype), x.dtype), Tracer(order, "int64")


@implements(np.sort)
def sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tracer:  # noqa: ARG001
    return _sorted(a, axis)[0]


@implements(np.argsort)
def argsort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tracer:  # noqa: ARG001
    """Always stable, which is one of the orders that every `kind` allows."""
    return _sorted(a, axis)[1]


@implements(np.quantile)
def quantile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    x = _as_numpy_would(np.mean, a, None)
    axes, share = _axes(x, axis), lift(q)
    x = moveaxis(x, axes, range(len(axes)))
    ordered = sort(reshape(x, [_count(x, range(len(axes))), *x.shape[len(axes) :]]), 0)
    position = cast(share, "float64") * (ordered.dim(0) - 1)
    low, high = (ordered[cast(rounded(position), "int64")] for rounded in (np.floor, np.ceil))
    weight = expand_dims(position - np.floor(position), range(share.ndim, low.ndim))
    result = cast(low + (high - low) * weight, x.dtype if share.weak else result_type(x, share))
    return expand_dims(result, [share.ndim + k for k in axes]) if keepdims else result


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left") -> Tracer:
    passed = np.less if side == "left" else np.less_equal
    return passed(lift(a), lift(v)[..., None]).sum(axis=-1)


@implements(np.unique)
def unique(ar: Any, *, return_counts: bool = False) -> Any:
    ordered = sort(ar, None)
    starts = np.flatnonzero(concatenate([np.ones_like(ordered[:1], bool), ordered[1:] != ordered[:-1]]))
    return (ordered[starts], np.diff(np.append(starts, ordered.size))) if return_counts else ordered[starts]


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Tracer:
    x = lift(x)
    hits = x == arange(np.maximum(np.append(x, -1).max() + 1, minlength))[:, None]
    return hits.sum(axis=1) if weights is None else np.where(hits, cast(weights, "float64"), 0).sum(axis=1)


@implements(np.matmul)
def matmul(x1: Any, x2: Any) -> Tracer:
    x, y = lift(x1), lift(x2)
    if not x.ndim or not y.ndim:
        raise ValueError("matmul: an operand does not have enough dimensions")
    dtype = result_type(x, y)
    left, right = x if x.ndim > 1 else x[None], y if y.ndim > 1 else y[:, None]
    if -1 not in (left.dims[-1], right.dims[-2]) and left.dims[-1] != right.dims[-2]:
        raise ValueError(f"matmul: the shapes {x.dims} and {y.dims} do not match")
    dims = [*broadcast_dims(left.dims[:-2], right.dims[:-2]), left.dims[-2], right.dims[-1]]
    result = cast(
        emit("matmul", [cast(left, computed(dtype)), cast(right, computed(dtype))], computed(dtype), dims), dtype
    )
    return RULES[np.copy](squeeze(result, [axis for axis, one in ((-2, x), (-1, y)) if one.ndim == 1]))


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tracer:
    x, y = lift(a), lift(b)
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    x_axes, y_axes = _axes(x, pair[0]), _axes(y, pair[1])
    inner, count = _count(x, x_axes), len(x_axes)
    x, y = moveaxis(x, x_axes, range(count)), moveaxis(y, y_axes, range(count))
    rows, columns = x.shape[count:], y.shape[count:]
    product = matmul(reshape(x, [inner, math.prod(rows)]).T, reshape(y, [inner, math.prod(columns)]))
    return reshape(product, [*rows, *columns])


@implements(np.dot)
def dot(a: Any, b: Any) -> Tracer:
    x, y = lift(a), lift(b)
    if not x.ndim or not y.ndim:
        return x * y
    return matmul(x, y) if y.ndim <= 2 else tensordot(x, y, ([-1], [-2]))


@implements(np.einsum)
def einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Tracer:  # noqa: ARG001
    """Contracts the operands from left to right, each step one batched matmul."""
    left, arrow, output = str(subscripts).replace(" ", "").partition("->")
    arrays = [lift(item) for item in operands]
    spare = [x.ndim - len(term) + 3 if "..." in term else 0 for x, term in zip(arrays, left.split(","), strict=True)]
    batch = "0123456789"[: max(spare)]
    terms = [term.replace("...", batch[len(batch) - count :]) for term, count in zip(left.split(","), spare)]
    single = batch + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    output = output.replace("...", batch) if arrow else single
    if any(len(set(term)) < len(term) for term in terms):
        refuse("`np.einsum` is not supported with a letter repeated in one operand")
    x, letters = arrays[0], terms[0]
    for step, (y, term) in enumerate(zip(arrays[1:], terms[1:]), 2):
        later = output + "".join(terms[step:])
        shared = [letter for letter in letters if letter in term]
        kept, summed = [k for k in shared if k in later], [k for k in shared if k not in later]
        rows, columns = [k for k in letters if k not in term], [k for k in term if k not in letters]
        sizes = dict(zip(letters, x.shape)) | dict(zip(term, y.shape))
        x, y = _as_matrices(x, letters, kept, rows, summed), _as_matrices(y, term, kept, summed, columns)
        product, letters = matmul(x, y), "".join(kept + rows + columns)
        x = reshape(product, [*product.shape[:-2], *(sizes[letter] for letter in rows + columns)])
    x = x.sum([axis for axis, letter in enumerate(letters) if letter not in output], x.dtype)
    remaining = [letter for letter in letters if letter in output]
    return RULES[np.transpose](x, [remaining.index(letter) for letter in output])


def _as_matrices(x: Tracer, letters: str, batch: list[str], rows: list[str], columns: list[str]) -> Tracer:
    sizes = dict(zip(letters, x.shape))
    x = RULES[np.transpose](x, [letters.index(letter) for letter in batch + rows + columns])
    return reshape(x, [*(sizes[k] for k in batch), *(math.prod(sizes[k] for k in group) for group in (rows, columns))])


def _ignoring_nan(function: Callable[..., Any], neutral: float) -> Callable[..., Tracer]:
    return lambda a, *args, **options: RULES[function](np.where(np.isnan(a), neutral, a), *args, **options)


@implements(np.nanmean)
def nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    x = _as_numpy_would(np.mean, a, None)
    return np.nansum(x, axis, keepdims=keepdims) / (~np.isnan(x)).sum(axis, x.dtype, keepdims=keepdims)


RULES.update(
    {
        np.median: lambda a, axis=None, *, keepdims=False: quantile(a, 0.5, axis, keepdims=keepdims),
        np.percentile: lambda a, q, axis=None, *, keepdims=False: quantile(a, lift(q) / 100, axis, keepdims=keepdims),
        np.ptp: lambda a, axis=None, **options: np.max(a, axis, **options) - np.min(a, axis, **options),
        np.count_nonzero: lambda a, axis=None, *, keepdims=False: cast(a, bool).sum(axis, keepdims=keepdims),
        np.digitize: lambda x, bins, right=False: searchsorted(bins, x, "left" if right else "right"),
        np.outer: lambda a, b: lift(a).ravel()[:, None] * lift(b).ravel(),
        np.inner: lambda a, b: tensordot(a, b, ([-1], [-1])),
        np.trace: lambda a: np.diag(a).sum(),
        np.nansum: _ignoring_nan(np.sum, 0),
    }
)

"""Reductions and norms."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import numerics
from modelio.converters.onnx.lowering.lod_passage import Keeps
from modelio.converters.onnx.lowering.rules import rule
from modelio.model import dtypes

Reducer = Callable[[Tensor, list[int], bool], Tensor]


def _sum(x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
    return g.reduce("Sum", x, axes, keepdim)


def _count(x: Tensor, axes: list[int], dtype: str) -> Tensor:
    return g.scalar(g.product([g.dim(x, axis) for axis in axes]), dtype)


def _where_chosen(x: Tensor, axis: int, chosen: Tensor, reducer: Reducer) -> Tensor:
    return g.branch(chosen, lambda: [reducer(x, [axis], True)], lambda: [x])[0]


def _over(x: Tensor, axis: Tensor | list[int], keepdim: bool, reducer: Reducer) -> Tensor:
    """Reduce over axes that the model may compute."""
    if isinstance(axis, list):
        return reducer(x, g.axes_of(x, axis), keepdim)
    axis = g.ints(axis)
    if axis.const is not None:
        return reducer(x, g.axes_of(x, axis.const.tolist()), keepdim)
    left, sizes = x.rank - len(g.entries(axis)), g.shape(x)
    if left <= 0:
        return reducer(x, g.axes_of(x, None), keepdim)
    chosen = g.any_(g.equal(g.unsqueeze(axis % x.rank, 1), g.arange(x.rank)), 0)
    for one in range(x.rank):
        x = _where_chosen(x, one, g.gather(chosen, one), reducer)
    return x if keepdim else g.assume(g.reshape(x, g.gather(sizes, g.true_indices(~chosen))), [None] * left)


@rule("sum", lod=Keeps(unless_along="axis"))
def total(x: Tensor, axis: Tensor | list[int], *, dtype: str | None, keepdim: bool) -> Tensor:
    dtype = dtype or ("int64" if x.dtype in ("bool", "int32") else x.dtype)
    x = g.cast(x, dtype)
    wide = x if dtypes.is_float(dtype) else g.cast(x, "int64")
    return g.cast(_over(wide, axis, keepdim, _sum), dtype)


@rule("nansum", lod="keeps")
def nansum(x: Tensor, *, axis: list[int], dtype: str | None, keepdim: bool) -> Tensor:
    return total(g.where(numerics.is_nan(x), 0, x), axis, dtype=dtype, keepdim=keepdim)


def _mean(x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
    if not dtypes.is_float(x.dtype):
        summed = g.reduce("Sum", g.cast(x, "int64"), axes, keepdim)
        return g.cast(summed if x.dtype == "bool" else summed / _count(x, axes, "int64"), x.dtype)
    result = g.reduce("Mean", x, axes, keepdim)
    if all(x.dims[axis] for axis in axes):
        return result
    count = g.minimum(_count(x, axes, "float32"), 1)
    return g.exactly(result / g.cast(count, x.dtype), result, "the mean of no values is NaN")


@rule("mean", lod=Keeps(unless_along="axis"))
def mean(x: Tensor, axis: Tensor | list[int], *, keepdim: bool) -> Tensor:
    return _over(x, axis, keepdim, _mean)


@rule("mean_all", lod="drops")
def mean_all(x: Tensor) -> Tensor:
    return mean(x, [], keepdim=False)


def extreme(x: Tensor, axis: Tensor | list[int], *, keepdim: bool, kind: str) -> Tensor:
    return _over(x, axis, keepdim, partial(numerics.extreme, kind))


rule("max", "amax", lod=Keeps(unless_along="axis"))(partial(extreme, kind="Max"))
rule("min", "amin", lod=Keeps(unless_along="axis"))(partial(extreme, kind="Min"))


def as_columns(x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
    """x with `axes` merged into a first axis, before the axes that a reduction leaves."""
    others = [axis for axis in range(x.rank) if axis not in axes]
    left = [1 if axis in axes else g.dim(x, axis) for axis in (range(x.rank) if keepdim else others)]
    return g.reshape(g.transpose(x, axes + others), [g.product([g.dim(x, axis) for axis in axes]), *left])


def _product(x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
    plain = g.reduce("Prod", x, axes, keepdim) if x.dtype != "bool" else g.all_(x, axes, keepdim)
    if not dtypes.is_integer(x.dtype) or x.items is not None:
        return plain
    factors = g.pad(as_columns(x, axes, keepdim), {0: (1, 0)}, 1)
    exact = g.gather(numerics.scan([factors], 0, lambda a, b: [a * b])[0], -1)
    return g.exactly(exact, plain, "a product of integers is exact, and wraps around")


@rule("prod", lod=Keeps(unless_along="axis"))
def prod(x: Tensor, axis: Tensor, *, keepdim: bool, reduce_all: bool) -> Tensor:
    return _over(x, [] if reduce_all else axis, keepdim, _product)


@rule("all", lod=Keeps(unless_along="axis"))
def all_true(x: Tensor, *, axis: list[int], keepdim: bool) -> Tensor:
    return g.all_(x, g.axes_of(x, axis), keepdim)


@rule("any", lod=Keeps(unless_along="axis"))
def any_true(x: Tensor, *, axis: list[int], keepdim: bool) -> Tensor:
    return g.any_(x, g.axes_of(x, axis), keepdim)


@rule("logsumexp", lod="keeps")
def logsumexp(x: Tensor, *, axis: list[int], keepdim: bool, reduce_all: bool) -> Tensor:
    def formula(x: Tensor) -> Tensor:
        top = g.reduce("Max", x, axes, True)
        top = g.where(numerics.is_inf(top), 0, top)
        kept = g.op("Log", g.reduce("Sum", g.op("Exp", x - top), axes, True)) + top
        return kept if keepdim else g.squeeze(kept, *axes)

    axes = g.axes_of(x, axis, reduce_all)
    return numerics.evaluate(formula, x)


def _spread(x: Tensor, axes: list[int], keepdim: bool, correction: float) -> Tensor:
    centred = x - g.reduce("Mean", x, axes, True)
    return g.reduce("Sum", centred * centred, axes, keepdim) / g.maximum(_count(x, axes, x.dtype) - correction, 0)


@rule("var", lod="keeps", ignore=("unbiased",))
def var(x: Tensor, *, axis: list[int], keepdim: bool, correction: float) -> Tensor:
    return numerics.evaluate(lambda x: _spread(x, g.axes_of(x, axis), keepdim, correction), x)


@rule("std", lod="keeps", ignore=("unbiased",))
def std(x: Tensor, *, axis: list[int], keepdim: bool, correction: float) -> Tensor:
    return g.op("Sqrt", var(x, axis=axis, keepdim=keepdim, correction=correction))


@rule("variance", lod="keeps")
def variance(x: Tensor, *, axis: list[int], keepdim: bool) -> Tensor:
    return var(x, axis=axis, keepdim=keepdim, correction=0)


@rule("reduce_as", lod="keeps")
def reduce_as(x: Tensor, target: Tensor) -> Tensor:
    if x.dtype in ("bool", "int32"):
        x = g.cast(x, "int64")
    x = g.reduce("Sum", x, range(x.rank - target.rank))
    for axis in range(target.rank):
        x = _where_chosen(x, axis, g.equal(g.scalar(g.dim(target, axis)), 1), _sum)
    return x


def vector_norm(x: Tensor, order: float, axes: list[int], keepdim: bool) -> Tensor:
    def formula(x: Tensor) -> Tensor:
        if math.isinf(order):
            return numerics.extreme("Max" if order > 0 else "Min", abs(x), axes, keepdim)
        if order == 2:
            return g.op("Sqrt", g.reduce("Sum", x * x, axes, keepdim))
        if order in (0, 1):
            return g.reduce("Sum", abs(x) if order else g.cast(~g.equal(x, 0), x.dtype), axes, keepdim)
        return g.op("Pow", g.reduce("Sum", g.op("Pow", abs(x), order), axes, keepdim), 1 / order)

    return numerics.evaluate(formula, x)


@rule("p_norm", lod="keeps", ignore=("epsilon",))
def p_norm(x: Tensor, *, porder: float, axis: int, keepdim: bool, asvector: bool) -> Tensor:
    return vector_norm(x, porder, g.axes_of(x, [axis], asvector), keepdim)


@rule("frobenius_norm", lod="keeps")
def frobenius_norm(x: Tensor, axis: list[int], *, keep_dim: bool, reduce_all: bool) -> Tensor:
    return vector_norm(x, 2, g.axes_of(x, axis, reduce_all), keep_dim)


@rule("l1_norm", lod="keeps")
def l1_norm(x: Tensor) -> Tensor:
    return g.reduce("Sum", abs(x))


@rule("squared_l2_norm", lod="keeps")
def squared_l2_norm(x: Tensor) -> Tensor:
    return g.reshape(g.reduce("Sum", x * x), [1])


@rule("norm", lod="drops")
def norm(x: Tensor, *, axis: int, epsilon: float) -> tuple[Tensor, Tensor]:
    length = g.op("Sqrt", g.reduce("Sum", x * x, axis, True) + epsilon)
    return x / length, length


@rule("dist", lod="keeps")
def dist(x: Tensor, y: Tensor, *, p: float) -> Tensor:
    gap = x - y
    return vector_norm(gap, p, g.axes_of(gap, None), False)


@rule("renorm", lod="keeps")
def renorm(x: Tensor, *, p: float, axis: int, max_norm: float) -> Tensor:
    length = vector_norm(x, p, [other for other in range(x.rank) if other != g.axis_of(x, axis)], True)
    return x * g.where(length > max_norm, max_norm / length, 1)

"""Running sums, products and extremes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import numerics
from modelio.converters.onnx.lowering.rules import rule
from modelio.model import dtypes


@rule("cumsum", lod="keeps")
def cumsum(x: Tensor, axis: Tensor, *, flatten: bool, exclusive: bool, reverse: bool) -> Tensor:
    settings = {"exclusive": int(exclusive), "reverse": int(reverse)}
    if flatten or x.shape == ():
        flat = g.op("CumSum", g.reshape(x, [-1]), 0, **settings)
        return flat if flatten else g.scalar(flat)
    return g.op("CumSum", x, g.cast(axis, "int64"), **settings)


def _running(
    x: Tensor, axis: int, exclusive: bool, reverse: bool, combine: Callable[[Tensor, Tensor], Tensor], neutral: float
) -> Tensor:
    if x.rank == 0:
        return g.full_like(x, neutral) if exclusive else x
    axis = g.axis_of(x, axis)
    x = g.flip(x, axis) if reverse else x
    if exclusive:
        x = g.narrow(g.pad(x, {axis: (1, 0)}, neutral), axis, 0, -1)
    x = numerics.scan([x], axis, lambda a, b: [combine(a, b)])[0]
    return g.flip(x, axis) if reverse else x


@rule("cumprod", lod="keeps")
def cumprod(x: Tensor, *, dim: int, exclusive: bool, reverse: bool) -> Tensor:
    return _running(x, dim, exclusive, reverse, lambda a, b: a * b, 1)


def _log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    gap = g.where(g.equal(a, b), 0, abs(a - b))  # equal infinities have no difference
    return g.maximum(a, b) + g.op("Softplus", -gap)


@rule("logcumsumexp", lod="keeps")
def logcumsumexp(x: Tensor, *, axis: int, flatten: bool, exclusive: bool, reverse: bool) -> Tensor:
    if flatten:
        x, axis = g.reshape(x, [-1]), 0
    lowest = math.nextafter(-math.inf, 0) if x.dtype == "float64" else -3.4028234663852886e38
    return numerics.evaluate(
        lambda x: _running(g.maximum(x, lowest), axis, exclusive, reverse, _log_add_exp, lowest), x
    )


def running_extreme(x: Tensor, *, axis: int, dtype: str, keeps_up: str) -> tuple[Tensor, Tensor]:
    """The later of equal values counts, and a NaN beats everything."""

    def combine(best: Tensor, position: Tensor, later: Tensor, later_position: Tensor) -> list[Tensor]:
        wins = g.op(keeps_up, later, best)
        wins = wins | numerics.is_nan(later) if dtypes.is_float(x.dtype) else wins
        return [g.where(wins, later, best), g.where(wins, later_position, position)]

    if x.rank == 0:
        return x, g.const(0, dtype)
    axis = g.axis_of(x, axis)
    positions = g.unsqueeze(g.arange(g.dim(x, axis), dtype=dtype), *range(1, x.rank - axis))
    values, indices = numerics.scan([x, g.assume(g.expand(positions, g.shape(x)), x.dims)], axis, combine)
    return values, indices


rule("cummax", lod="keeps")(partial(running_extreme, keeps_up="GreaterOrEqual"))
rule("cummin", lod="keeps")(partial(running_extreme, keeps_up="LessOrEqual"))

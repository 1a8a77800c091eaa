"""Elementary functions of one tensor. Those without a float64 or CUDA kernel are spelled with ones that have."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import numerics
from modelio.converters.onnx.library.numerics import atan, log1p
from modelio.converters.onnx.lowering.rules import rule
from modelio.model import dtypes


def real_function(x: Tensor, *, onnx_op: str) -> Tensor:
    return g.op(onnx_op, numerics.floating(x))


def rounding(x: Tensor, *, onnx_op: str) -> Tensor:
    return g.op(onnx_op, x) if dtypes.is_float(x.dtype) else x


def by_formula(x: Tensor, *, formula: Callable[[Tensor], Tensor]) -> Tensor:
    return numerics.evaluate(formula, x)


def _sqrt(x: Tensor) -> Tensor:
    return g.op("Sqrt", x)


def _asinh(x: Tensor) -> Tensor:
    sign = numerics.select(x < 0, -1, 1, x.dtype)
    size = x * sign
    capped = g.minimum(size, 1e17)
    return sign * log1p(size + size * (capped / (1 + _sqrt(1 + capped * capped))))


_FORMULAS: dict[str, Callable[[Tensor], Tensor]] = {
    "rsqrt": lambda x: g.op("Reciprocal", _sqrt(x)),
    "expm1": numerics.expm1,
    "log1p": log1p,
    "log10": lambda x: _logarithm(x, 10),
    "log2": lambda x: _logarithm(x, 2),
    "tan": lambda x: g.op("Sin", x) / g.op("Cos", x),
    "asin": lambda x: atan(x / _sqrt((1 - x) * (1 + x))),
    "acos": lambda x: 2 * atan(_sqrt((1 - x) / (1 + x))),
    "atan": atan,
    "sinh": numerics.sinh,
    "cosh": numerics.cosh,
    "asinh": _asinh,
    "acosh": lambda x: log1p(x - 1 + _sqrt(x - 1) * _sqrt(x + 1)),
    "atanh": lambda x: (log1p(x) - log1p(-x)) * 0.5,
    "erf": numerics.erf,
}


def _logarithm(x: Tensor, base: int) -> Tensor:
    """Exact at powers of the base, since models floor it to choose a level."""
    wide = g.cast(x, "float64")
    result = g.op("Log", wide) / math.log(base)
    if x.dtype == "float64":
        whole = g.op("Round", result)
        result = g.where(g.equal(g.op("Pow", g.const(base, "float64"), whole), wide) & (wide > 0), whole, result)
    return g.cast(result, x.dtype)


for _onnx_op in ("Exp", "Log", "Sqrt", "Reciprocal", "Sin", "Cos", "Tanh", "Sigmoid"):
    rule(_onnx_op.lower())(partial(real_function, onnx_op=_onnx_op))
for _name, _onnx_op in {"floor": "Floor", "ceil": "Ceil", "rint": "Round"}.items():
    rule(_name)(partial(rounding, onnx_op=_onnx_op))
for _name, _formula in _FORMULAS.items():
    rule(_name)(partial(by_formula, formula=_formula))


@rule("abs")
def absolute(x: Tensor) -> Tensor:
    return abs(x)


@rule("square")
def square(x: Tensor) -> Tensor:
    return x * x


@rule("sign")
def sign(x: Tensor) -> Tensor:
    return g.cast(x > 0, x.dtype) - g.cast(x < 0, x.dtype) if x.dtype == "int64" else g.op("Sign", x)


@rule("trunc")
def trunc(input: Tensor) -> Tensor:
    return numerics.trunc(input)


@rule("round")
def round_half_even(x: Tensor, *, decimals: int) -> Tensor:
    if not decimals or not dtypes.is_float(x.dtype):
        return rounding(x, onnx_op="Round")
    unit = 10.0 ** abs(decimals)
    return g.op("Round", x * unit) / unit if decimals > 0 else g.op("Round", x / unit) * unit


@rule("angle")
def angle(x: Tensor) -> Tensor:
    x = numerics.floating(x)
    return g.where(numerics.is_nan(x), x, numerics.select(x < 0, math.pi, 0, x.dtype))


@rule("logit")
def logit(x: Tensor, *, eps: float) -> Tensor:
    def formula(x: Tensor) -> Tensor:
        x = g.maximum(g.minimum(x, 1 - eps), eps) if eps else x
        return g.op("Log", x / (1 - x))

    return numerics.evaluate(formula, x)

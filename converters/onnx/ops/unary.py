"""Elementary functions of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import numerics
from modelio.converters.onnx.lowering.rules import rule
from modelio.model import dtypes


def real_function(x: Tensor, *, onnx_op: str) -> Tensor:
    return g.op(onnx_op, numerics.floating(x))


def rounding(x: Tensor, *, onnx_op: str) -> Tensor:
    return g.op(onnx_op, x) if dtypes.is_float(x.dtype) else x


def by_formula(x: Tensor, *, formula: Callable[[Tensor], Tensor]) -> Tensor:
    return numerics.evaluate(formula, x)


_FORMULAS: dict[str, Callable[[Tensor], Tensor]] = {
    "rsqrt": lambda x: g.op("Reciprocal", g.op("Sqrt", x)),
    "expm1": numerics.expm1,
    "log1p": numerics.log1p,
    "log10": lambda x: _logarithm(x, 10),
    "log2": lambda x: _logarithm(x, 2),
}


def _logarithm(x: Tensor, base: int) -> Tensor:
    """Exact at powers of the base, since models floor it to choose a level."""
    wide = g.cast(x, "float64")
    result = g.op("Log", wide) / math.log(base)
    if x.dtype == "float64":
        whole = g.op("Round", result)
        result = g.where(g.equal(g.op("Pow", g.const(base, "float64"), whole), wide) & (wide > 0), whole, result)
    plain = g.op("Log", x) / math.log(base)
    return g.exactly(g.cast(result, x.dtype), plain, "the logarithm of a power of its base is a whole number")


_REAL_FUNCTIONS = "Exp Log Sqrt Reciprocal Sigmoid Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh"
for _onnx_op in _REAL_FUNCTIONS.split():
    rule(_onnx_op.lower(), lod="keeps")(partial(real_function, onnx_op=_onnx_op))
for _name, _onnx_op in {"floor": "Floor", "ceil": "Ceil", "rint": "Round"}.items():
    rule(_name, lod="keeps")(partial(rounding, onnx_op=_onnx_op))
for _name, _formula in _FORMULAS.items():
    rule(_name, lod="keeps")(partial(by_formula, formula=_formula))


@rule("abs", lod="keeps")
def absolute(x: Tensor) -> Tensor:
    return abs(x)


@rule("square", lod="keeps")
def square(x: Tensor) -> Tensor:
    return x * x


@rule("sign", lod="keeps")
def sign(x: Tensor) -> Tensor:
    return g.op("Sign", x)


@rule("trunc", lod="keeps")
def trunc(input: Tensor) -> Tensor:
    return numerics.trunc(input)


@rule("round", lod="keeps")
def round_half_even(x: Tensor, *, decimals: int) -> Tensor:
    if not decimals or not dtypes.is_float(x.dtype):
        return rounding(x, onnx_op="Round")
    unit = 10.0 ** abs(decimals)
    return g.op("Round", x * unit) / unit if decimals > 0 else g.op("Round", x / unit) * unit


@rule("angle", lod="keeps")
def angle(x: Tensor) -> Tensor:
    x = numerics.floating(x)
    return g.where(numerics.is_nan(x), x, numerics.select(x < 0, math.pi, 0, x.dtype))


@rule("logit", lod="keeps")
def logit(x: Tensor, *, eps: float) -> Tensor:
    def formula(x: Tensor) -> Tensor:
        x = g.maximum(g.minimum(x, 1 - eps), eps) if eps else x
        return g.op("Log", x / (1 - x))

    return numerics.evaluate(formula, x)

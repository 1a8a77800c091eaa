"""Element-by-element nodes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.retarget import paddle_ops as pd
from modelio.converters.retarget.primitives import primitive
from modelio.model import dtypes

# Significant bits, and the smallest normal and the largest number.
_HALVES = {"float16": (11, 2.0**-14, 65504.0), "bfloat16": (8, 2.0**-126, (2 - 2.0**-7) * 2.0**127)}


def _exp(x: Tensor) -> Tensor:
    return g.op("Exp", x)


def _log(x: Tensor) -> Tensor:
    return g.op("Log", x)


def _softplus(x: Tensor) -> Tensor:
    return g.maximum(x, 0) + pd.op("log1p", x=_exp(-abs(x)))


def _round_to_even(x: Tensor) -> Tensor:
    """The sign is put back last, so that a zero has it too."""
    below = g.op("Floor", abs(x))
    rest, is_odd = abs(x) - below, g.op("Floor", below * 0.5) * 2 < below
    nearest = below + g.cast((rest > 0.5) | ((rest >= 0.5) & is_odd), x.dtype)
    return nearest * (1 - 2 * g.cast(x < 0, x.dtype))


# For generations that lack the op, or give it another meaning.
_FORMULAS: dict[str, Callable[[Tensor], Tensor]] = {
    "tan": lambda x: g.op("Sin", x) / g.op("Cos", x),
    "sinh": lambda x: g.where(abs(x) < 0.01, x + x * x * x / 6, (_exp(x) - _exp(-x)) * 0.5),
    "cosh": lambda x: (_exp(x) + _exp(-x)) * 0.5,
    "asinh": lambda x: g.op("Sign", x) * pd.op("log1p", x=abs(x) + x * (x / (1 + g.op("Sqrt", x * x + 1)))),
    "acosh": lambda x: _log(x + g.op("Sqrt", x - 1) * g.op("Sqrt", x + 1)),
    "atanh": lambda x: (pd.op("log1p", x=x) - pd.op("log1p", x=-x)) * 0.5,
    "round": _round_to_even,
    "isnan": lambda x: ~(x >= x),
    "bitwise_not": lambda x: -1 - x,
    "hardswish": lambda x: x * g.clip(x + 3, 0, 6) / 6,
}


def _unary(x: Tensor, *, name: str) -> Tensor:
    if name not in _FORMULAS:
        return pd.op(name, x=x)
    return pd.attempt(name, x=x) or _FORMULAS[name](x)


for _name in """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor HardSwish IsNaN Log Reciprocal Relu Round Sigmoid
    Sign Sin Sinh Softsign Sqrt Tan Tanh
    """.split():
    primitive(_name)(partial(_unary, name=_name.lower()))
primitive("Not")(partial(_unary, name="logical_not"))
primitive("BitwiseNot")(partial(_unary, name="bitwise_not"))
primitive("Neg")(lambda x: x * -1)
primitive("Softplus")(_softplus)
primitive("Mish")(lambda x: x * g.op("Tanh", _softplus(x)))
primitive("PRelu")(lambda x, slope: g.maximum(x, 0) + g.minimum(x, 0) * slope)
primitive("LeakyRelu")(lambda x, alpha=0.01: g.maximum(x, 0) + g.minimum(x, 0) * alpha)
primitive("ThresholdedRelu")(lambda x, alpha=1.0: g.where(x > alpha, x, 0))
primitive("HardSigmoid")(lambda x, alpha=0.2, beta=0.5: g.clip(x * alpha + beta, 0, 1))
primitive("Elu")(lambda x, alpha=1.0: g.where(x > 0, x, (_exp(x) - 1) * alpha))
primitive("Celu")(lambda x, alpha=1.0: g.where(x > 0, x, (_exp(x / alpha) - 1) * alpha))
primitive("Selu")(lambda x, alpha, gamma: g.op("Elu", x, alpha=alpha) * gamma)
primitive("Shrink")(lambda x, lambd=0.5, bias=0.0: g.where(abs(x) > lambd, x - g.op("Sign", x) * bias, 0))


@primitive("Gelu")
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return x * 0.5 * (1 + g.op("Tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)))
    return x * 0.5 * (1 + g.op("Erf", x * math.sqrt(0.5)))


@primitive("IsInf")
def is_inf(x: Tensor, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (abs(x) if detect_negative and detect_positive else x if detect_positive else -x) >= np.inf


def _binary(*operands: Tensor, name: str) -> Tensor:
    def pair(x: Tensor, y: Tensor) -> Tensor:
        return pd.attempt(name, x=x, y=y) or pd.op(name, **dict(zip("xy", broadcast(x, y))))

    return reduce(pair, operands)


for _name, _paddle in {
    "Add": "add",
    "Sum": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Max": "maximum",
    "Min": "minimum",
    "Less": "less_than",
    "LessOrEqual": "less_equal",
    "Greater": "greater_than",
    "GreaterOrEqual": "greater_equal",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
}.items():
    primitive(_name)(partial(_binary, name=_paddle))


def _logical(x: Tensor, y: Tensor, *, name: str, counts: Callable[[Tensor], Tensor]) -> Tensor:
    """1.x broadcasts numbers, but not truth values."""
    return pd.attempt(name, x=x, y=y) or counts(g.cast(x, "int32") + g.cast(y, "int32"))


primitive("And")(partial(_logical, name="logical_and", counts=lambda count: count > 1))
primitive("Or")(partial(_logical, name="logical_or", counts=lambda count: count > 0))
primitive("Xor")(partial(_logical, name="logical_xor", counts=lambda count: g.equal(count, 1)))


@primitive("Equal")
def equal(x: Tensor, y: Tensor) -> Tensor:
    """Before 3.1, `equal` takes floats that are close as equal."""
    if dtypes.is_float(x.dtype) and pd.has_older("equal"):
        return (x <= y) & (x >= y)
    return _binary(x, y, name="equal")


@primitive("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    return _binary(x, g.cast(y, x.dtype), name="elementwise_pow")


@primitive("Div")
def divide(x: Tensor, y: Tensor) -> Tensor:
    if dtypes.is_float(x.dtype):
        return _binary(x, y, name="divide")
    if pd.generation() == 1:
        return _binary(x, y, name="trunc_divide")
    below = _binary(x, y, name="floor_divide")
    return below + g.cast((below < 0) & ~g.equal(below * y, x), x.dtype)


@primitive("Mod")
def remainder(x: Tensor, y: Tensor, fmod: int = 0) -> Tensor:
    if dtypes.is_float(x.dtype):
        return _binary(abs(x), abs(y), name="remainder") * (1 - 2 * g.cast(x < 0, x.dtype))
    if not fmod and pd.generation() > 1:
        return _binary(x, y, name="remainder")
    rest = x - x / y * y
    return rest if fmod else rest + y * g.cast(((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0)), x.dtype)


@primitive("Clip")
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    x = x if low is None else g.maximum(x, low)
    return x if high is None else g.minimum(x, high)


@primitive("Cast")
def cast(x: Tensor, to: int, saturate: int = 1) -> Tensor:  # noqa: ARG001
    dtype = dtypes.FROM_ONNX[to]
    if x.dtype in ("float32", "float64") and pd.has_older(f"cast to {dtype}"):
        exact = _rounded(g.cast(x, "float64"), dtype)  # since the cast itself drops the low bits
        return pd.typed("cast", Tensor(dtype, x.shape), x=g.cast(exact, "float32"), dtype=dtype, is_exact=True)
    return pd.op("cast", x=x, dtype=dtype)


def _rounded(x: Tensor, dtype: str) -> Tensor:
    """The nearest numbers of a 16-bit dtype, by Veltkamp's splitting of a float64."""
    bits, smallest, largest = _HALVES[dtype]
    spread, shift = x * (2.0 ** (53 - bits) + 1), smallest * 1.5 * 2.0 ** (53 - bits)
    nearest = g.where(abs(x) < smallest, x + shift - shift, spread - (spread - x))
    return g.where((abs(nearest) > largest) | g.op("IsInf", x), x * np.inf, nearest)


def _fills(x: Tensor, full: Tensor) -> bool:
    """Whether x certainly broadcasts to the shape of `full`."""
    if x is full or x.shape is None or full.shape is None or x.rank > full.rank:
        return x is full or x.shape == ()
    return all(a == 1 or (a is not None and a == b) for a, b in zip(x.shape[::-1], full.shape[::-1]))


def broadcast(*operands: Tensor) -> list[Tensor]:
    """The operands, all of one shape."""
    frame = next((x for x in operands if all(_fills(other, x) for other in operands)), None)
    if frame is None:
        zeros = [g.full_like(x, 0, "int32") for x in operands if x.shape != ()]
        frame = reduce(lambda a, b: pd.op("add", x=a, y=b), zeros)
    return [x if x is frame or (_fills(x, frame) and _fills(frame, x)) else _spread(x, frame) for x in operands]


def _spread(x: Tensor, frame: Tensor) -> Tensor:
    sizes = g.shape(frame)
    if x.const is not None and x.const.size == 1:
        return g.full(sizes, x, x.dtype)
    return pd.attempt("expand", x=x, shape=sizes) or g.op("Expand", x, sizes)


@primitive("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    condition, x, y = broadcast(condition, x, y)
    return pd.op("where", condition=condition, x=x, y=y)


def _along(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    return g.reshape(parameter, [-1] + [1] * (x.rank - axis % x.rank - 1)) if parameter.rank == 1 else parameter


@primitive("QuantizeLinear")
def quantize(x: Tensor, scale: Tensor, zero: Tensor, axis: int = 1) -> Tensor:
    steps = g.op("Round", x / _along(scale, x, axis)) + _along(g.cast(zero, x.dtype), x, axis)
    return g.cast(g.clip(steps, g.lowest(zero.dtype), g.highest(zero.dtype)), zero.dtype)


@primitive("DequantizeLinear")
def dequantize(x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1) -> Tensor:
    steps = g.cast(x, scale.dtype)
    if zero is not None and (zero.const is None or zero.const.any()):
        steps -= _along(g.cast(zero, scale.dtype), x, axis)
    return steps * _along(scale, x, axis)


def _uniform(sizes: g.Sizes, dtype: str, low: float = 0.0, high: float = 1.0, seed: float = 0) -> Tensor:  # noqa: ARG001
    """A seed would make Paddle draw the same numbers in every run."""
    return pd.op("uniform", shape=g.ints(sizes), min=low, max=high, dtype=dtype, seed=0)


primitive("RandomUniform")(lambda shape, dtype=1, **rest: _uniform(shape, dtypes.FROM_ONNX[dtype], **rest))
primitive("RandomUniformLike")(
    lambda x, dtype=None, **rest: _uniform(g.shape(x), dtypes.FROM_ONNX[dtype] if dtype else x.dtype, **rest)
)

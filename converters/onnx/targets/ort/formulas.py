"""Ops that ONNX Runtime has for float32 only, in terms of those that it has for float64 too.

Atan(x: float64) -> three Newton steps with Sin and Cos, which keep the digits that a cast to float32 would lose.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.library import numerics
from modelio.converters.onnx.library.numerics import expm1, log1p
from modelio.converters.onnx.rewrites.engine import View, operands
from modelio.converters.onnx.targets.ort.kernels import wider_dtypes


def _sqrt(x: Tensor) -> Tensor:
    return g.op("Sqrt", x)


def _atan(x: Tensor) -> Tensor:
    """Each step cubes the error."""
    x = g.clip(x, -1e18, 1e18)
    angle = x / (abs(x) + 1) * (math.pi / 2)
    for _ in range(3 if x.dtype == "float64" else 2):
        sine, cosine = g.op("Sin", angle), g.op("Cos", angle)
        angle = angle + (x * cosine - sine) / (cosine + x * sine)
    return angle


def _cosh(x: Tensor) -> Tensor:
    root = g.op("Exp", abs(x) * 0.5)  # exp(x) overflows before cosh(x) does
    return root * 0.5 * root + 0.5 / root / root


def _asinh(x: Tensor) -> Tensor:
    sign = numerics.select(x < 0, -1, 1, x.dtype)
    size = x * sign
    capped = g.minimum(size, 1e17)
    return sign * log1p(size + size * (capped / (1 + _sqrt(1 + capped * capped))))


def _erf(x: Tensor) -> Tensor:
    near = g.clip(x, -6, 6)
    series = near * numerics.interpolate(lambda square: math.erf(square**0.5) / square**0.5, near * near, 36, 44)
    return g.where(abs(x) >= 6, g.op("Sign", x), series)


def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return x * 0.5 * (1 + g.op("Tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)))
    return x * 0.5 * (1 + _erf(x * math.sqrt(0.5)))


def _elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return g.where(x > 0, x, expm1(g.minimum(x, 0)) * alpha)


def _instance_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Tensor:
    axes, trailing = range(2, x.rank), range(1, x.rank - 1)
    centered = x - g.reduce("Mean", x, axes, keepdim=True)
    deviation = _sqrt(g.reduce("Mean", centered * centered, axes, keepdim=True) + epsilon)
    return centered / deviation * g.unsqueeze(scale, *trailing) + g.unsqueeze(bias, *trailing)


_TRIGONOMETRY: dict[str, Callable[..., Tensor]] = {
    "Tan": lambda x: g.op("Sin", x) / g.op("Cos", x),
    "Asin": lambda x: _atan(x / _sqrt((1 - x) * (1 + x))),
    "Acos": lambda x: 2 * _atan(_sqrt((1 - x) / (1 + x))),
    "Atan": _atan,
    "Sinh": lambda x: g.op("Tanh", x) * _cosh(x),
    "Cosh": _cosh,
    "Asinh": _asinh,
    "Acosh": lambda x: log1p(x - 1 + _sqrt(x - 1) * _sqrt(x + 1)),
    "Atanh": lambda x: (log1p(x) - log1p(-x)) * 0.5,
}
# Each takes its op's operands and attributes.
_FORMULAS: dict[str, Callable[..., Tensor]] = _TRIGONOMETRY | {
    "Erf": _erf,
    "Gelu": _gelu,
    "Elu": _elu,
    "Selu": lambda x, alpha=1.6732632423543772, gamma=1.0507009873554805: _elu(x, alpha) * gamma,
    "LeakyRelu": lambda x, alpha=0.01: g.where(x < 0, x * alpha, x),
    "PRelu": lambda x, slope: g.where(x > 0, x, x * slope),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: g.op("Clip", x * alpha + beta, 0, 1),
    "Softplus": lambda x: g.maximum(x, 0) + log1p(g.op("Exp", g.minimum(x, -x))),
    "GlobalAveragePool": lambda x: g.reduce("Mean", x, range(2, x.rank), keepdim=True),
    "GlobalMaxPool": lambda x: g.reduce("Max", x, range(2, x.rank), keepdim=True),
    "InstanceNormalization": _instance_norm,
}
TRIGONOMETRY = " ".join(_TRIGONOMETRY)
OPS = " ".join(_FORMULAS)


def spell_out(node: Node, _view: View) -> Tensor:
    """The op's formula, whatever the dtype. Half precision is computed in float32, and rounded once."""
    inputs = map(numerics.working, operands(node))
    return g.cast(_FORMULAS[node.op](*inputs, **node.attrs), node.outputs[0].dtype)


def is_needed(node: Node) -> bool:
    return node.op in _FORMULAS and node.outputs[0].dtype == "float64" and bool(wider_dtypes(node))

"""Arithmetic between tensors, and casts."""

from __future__ import annotations

import operator

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Complex, Tensor
from modelio.converters.onnx.library import numerics
from modelio.converters.onnx.library.numerics import promote
from modelio.converters.onnx.lowering.rules import rule
from modelio.model import dtypes

_LOWEST_BY_MINUS_ONE = "the lowest integer can be divided by -1"


@rule("legacy.align", lod="keeps")
def align(x: Tensor, other: Tensor, *, axis: int) -> Tensor:
    """Add trailing axes to x, if it has fewer than `other`, so that its first axis meets `other`'s `axis`."""
    if x.rank >= other.rank or x.rank == 0:
        return x
    end = other.rank - (axis if axis >= 0 else other.rank - x.rank + axis + 1)
    return g.squeeze(g.unsqueeze(x, *range(x.rank, end)), *range(end, x.rank))


@rule("legacy.at_least_1d", lod="keeps")
def at_least_1d(x: Tensor) -> Tensor:
    return g.reshape(x, [1]) if x.shape == () else x


@rule("add", lod="keeps")
def add(x: Tensor, y: Tensor) -> Tensor:
    x, y = promote(x, y)
    return x | y if x.dtype == "bool" else x + y


@rule("subtract", lod="keeps")
def subtract(x: Tensor, y: Tensor) -> Tensor:
    return g.op("Sub", *promote(x, y))


@rule("multiply", lod="keeps")
def multiply(x: Tensor, y: Tensor) -> Tensor:
    x, y = promote(x, y)
    return x & y if x.dtype == "bool" else x * y


def _without_minus_one(divisor: Tensor) -> Tensor:
    """The divisor with 1 for -1: the processor ends a process that divides the lowest integer by -1."""
    is_harmless = divisor.dtype not in ("int32", "int64") or (divisor.const is not None and -1 not in divisor.const)
    return divisor if is_harmless else divisor + 2 * g.cast(g.equal(divisor, -1), divisor.dtype)


@rule("divide", lod="keeps")
def divide(x: Tensor, y: Tensor) -> Tensor:
    x, y = promote(x, y)
    divisor = _without_minus_one(y)
    return x / y if divisor is y else g.exactly(x / divisor * (y - divisor + 1), x / y, _LOWEST_BY_MINUS_ONE)


@rule("trunc_divide", lod="keeps")
def trunc_divide(x: Tensor, y: Tensor) -> Tensor:
    return numerics.trunc(divide(x, y))


def _overshoots(rest: Tensor, divisor: Tensor) -> Tensor:
    return rest * g.op("Sign", divisor) < 0


@rule("remainder", lod="keeps")
def remainder(x: Tensor, y: Tensor) -> Tensor:
    x, y = promote(x, y)
    if not dtypes.is_float(x.dtype):
        return g.exactly(x % _without_minus_one(y), x % y, _LOWEST_BY_MINUS_ONE)
    rest = g.op("Mod", x, y, fmod=1)
    return g.where(_overshoots(rest, y), rest + y, rest)


@rule("floor_divide", lod="keeps")
def floor_divide(x: Tensor, y: Tensor) -> Tensor:
    x, y = promote(x, y)
    if not dtypes.is_float(x.dtype):
        quotient = divide(x, y)
        return quotient - g.cast(~g.equal(x - quotient * y, remainder(x, y)), x.dtype)
    # Flooring the rounded quotient would make 1 // 0.1 ten.
    rest = g.op("Mod", x, y, fmod=1)
    whole = g.op("Round", (x - rest) / y) - g.cast(_overshoots(rest, y), x.dtype)
    return g.where(g.equal(y, 0), x / y, whole)


@rule("maximum", lod="keeps")
def maximum(x: Tensor, y: Tensor) -> Tensor:
    return g.maximum(*promote(x, y))


@rule("minimum", lod="keeps")
def minimum(x: Tensor, y: Tensor) -> Tensor:
    return g.minimum(*promote(x, y))


@rule("fmax", lod="keeps")
def fmax(x: Tensor, y: Tensor) -> Tensor:
    x, y = promote(x, y)
    return g.where((x >= y) | numerics.is_nan(y), x, y)


@rule("fmin", lod="keeps")
def fmin(x: Tensor, y: Tensor) -> Tensor:
    x, y = promote(x, y)
    return g.where((x <= y) | numerics.is_nan(y), x, y)


@rule("elementwise_pow", lod="keeps")
def elementwise_pow(x: Tensor, y: Tensor) -> Tensor:
    return g.op("Pow", *promote(x, y))


@rule("pow", lod="keeps")
def power(x: Tensor, y: Tensor | float) -> Tensor:
    exponent = g.scalar(y, x.dtype)
    known = None if exponent.const is None else exponent.const.item()
    if known is not None and (known in (1, 2, 3) or (dtypes.is_integer(x.dtype) and known > 0)):
        return numerics.power_by_squaring(x, int(known), operator.mul)
    return g.op("Pow", x, exponent)


@rule("heaviside", lod="keeps")
def heaviside(x: Tensor, y: Tensor) -> Tensor:
    x, y = promote(x, y)
    return g.where(g.equal(x, 0), y, g.cast(x > 0, x.dtype))


@rule("copysign", lod="keeps")
def copysign(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype == "bool":
        return x & (y | ~y)
    return abs(x) * numerics.select(numerics.is_negative(numerics.working(y)), -1, 1, x.dtype)


@rule("nextafter", lod="keeps")
def nextafter(x: Tensor, y: Tensor) -> Tensor:
    """Just over half a unit in the last place rounds to the neighbour. Tiny numbers are scaled up for it."""
    x, y = promote(x, y)
    limits = np.finfo(x.dtype)
    half_unit, top = float(limits.eps) / 2, float(limits.max)
    zoom = numerics.select(abs(x) < 2.0**-60, 2.0**80, 1, x.dtype)
    scaled = g.clip(x, -top, top) * zoom
    step = g.maximum(abs(scaled) * (half_unit * (1 + 2 * half_unit)), zoom * float(limits.smallest_subnormal))
    moved = g.where(numerics.is_inf(x), scaled, (scaled + step * g.op("Sign", y - x)) / zoom)
    return g.where(g.equal(x, y) | numerics.is_nan(y), y, moved)


@rule("atan2", lod="keeps")
def atan2(x: Tensor, y: Tensor) -> Tensor:
    x, y = promote(x, y)
    if not dtypes.is_float(x.dtype):
        x, y = g.cast(x, "float64"), g.cast(y, "float64")
    return g.cast(numerics.atan2(numerics.working(x), numerics.working(y)), x.dtype)


@rule("lerp", lod="keeps")
def lerp(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    return x + g.cast(weight, x.dtype) * (y - x)


@rule("add_n", lod="keeps")
def add_n(inputs: list[Tensor]) -> Tensor:
    # Paddle passes over operands without elements.
    terms = [term for term in inputs if 0 not in (term.shape or ())] or inputs[:1]
    return sum(terms[1:], terms[0])


@rule("scale", lod="keeps")
def scale(x: Tensor, scale: Tensor, *, bias: float, bias_after_scale: bool) -> Tensor:
    factor, offset = g.cast(scale, x.dtype), g.const(bias, x.dtype)
    if bias and not bias_after_scale:
        x = add(x, offset)
    if factor.const is None or factor.const != 1:
        x = multiply(x, factor)
    return add(x, offset) if bias and bias_after_scale else x


@rule("increment", lod="keeps")
def increment(x: Tensor, *, value: float) -> Tensor:
    return x + g.const(value, x.dtype)


def _bound(value: Tensor, dtype: str) -> Tensor:
    """An open side of an integer clip is saved as a float that the integer cannot hold."""
    if value.const is None or not dtypes.is_integer(dtype):
        return g.cast(value, dtype)
    return g.const(int(min(max(value.const.item(), g.lowest(dtype)), g.highest(dtype))), dtype)


@rule("clip", lod="keeps")
def clip(x: Tensor, min: Tensor, max: Tensor) -> Tensor:
    low, high = _bound(min, x.dtype), _bound(max, x.dtype)
    high = g.guard(high, low <= high, "the lower bound of clip is above the upper one")
    return g.op("Clip", x, low, high)


@rule("clip_by_norm", lod="keeps")
def clip_by_norm(x: Tensor, *, max_norm: float) -> Tensor:
    return x * (max_norm / g.maximum(g.op("Sqrt", g.reduce("Sum", x * x)), max_norm))


@rule("cast", lod="keeps")
def cast(x: Tensor, *, dtype: str) -> Tensor | Complex:
    if dtypes.is_complex(dtype):
        real = g.cast(x, "float64" if dtype == "complex128" else "float32")
        return Complex(real, g.full_like(real, 0))
    return g.cast(x, dtype)

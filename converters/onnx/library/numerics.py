"""Functions that ONNX has no op for, to full precision, for rules of any family."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.model import dtypes

_HALVES = ("float16", "bfloat16")


def floating(x: Tensor) -> Tensor:
    """Integers become float32, as Paddle's real functions have it."""
    return x if dtypes.is_float(x.dtype) else g.cast(x, "float32")


def working(x: Tensor) -> Tensor:
    """x in float32 or float64, for a formula of several steps."""
    return x if x.dtype == "float64" else g.cast(x, "float32")


def evaluate(formula: Callable[[Tensor], Tensor], x: Tensor, dtype: str | None = None) -> Tensor:
    """Apply a real function in at least float32, or in `dtype`, and round once."""
    return g.cast(formula(g.cast(x, dtype) if dtype else working(x)), floating(x).dtype)


def promote(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Paddle's type promotion: floats beat integers, and within a kind a 0-D tensor yields."""
    if x.dtype == y.dtype:
        return x, y
    kinds = [2 if dtypes.is_float(t.dtype) else int(t.dtype != "bool") for t in (x, y)]
    if kinds[0] != kinds[1]:
        dtype = x.dtype if kinds[0] > kinds[1] else y.dtype
    elif (x.shape == ()) != (y.shape == ()):
        dtype = y.dtype if x.shape == () else x.dtype
    else:
        dtype = np.result_type(*("float32" if t.dtype in _HALVES else t.dtype for t in (x, y))).name
    return g.cast(x, dtype), g.cast(y, dtype)


def select(condition: Tensor, a: float, b: float, dtype: str) -> Tensor:
    return g.where(condition, g.const(a, dtype), g.const(b, dtype))


def is_nan(x: Tensor) -> Tensor:
    return g.op("IsNaN", x) if dtypes.is_float(x.dtype) else g.full_like(x, False, "bool")


def is_inf(x: Tensor) -> Tensor:
    return g.op("IsInf", x) if dtypes.is_float(x.dtype) else g.full_like(x, False, "bool")


def is_negative(x: Tensor) -> Tensor:
    """The sign bit of a float, which -0 has too."""
    return (x < 0) | (1 / x < 0)


def extreme(kind: str, x: Tensor, axes: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """`kind` is "Max" or "Min". A NaN wins, on which ONNX's own reductions are silent."""
    if x.dtype == "bool":
        return g.any_(x, axes, keepdim) if kind == "Max" else g.all_(x, axes, keepdim)
    plain = g.reduce(kind, x, axes, keepdim)
    if not dtypes.is_float(x.dtype):
        return plain
    has_nan = is_nan(g.reduce("Sum", abs(x), axes, keepdim))
    return g.exactly(g.where(has_nan, math.nan, plain), plain, "a NaN among the values makes the result NaN")


def scan(parts: Sequence[Tensor], axis: int, combine: Callable[..., Sequence[Tensor]]) -> list[Tensor]:
    """The running results of an associative `combine(*earlier, *later)` along an axis, in log2(n) steps."""

    def step(gap: g.Size, state: Sequence[Tensor]) -> list[Tensor]:
        made = combine(*(g.narrow(t, axis, 0, -gap) for t in state), *(g.narrow(t, axis, gap) for t in state))
        return [g.assume(g.concat([g.narrow(t, axis, 0, gap), m], axis), t.dims) for t, m in zip(state, made)]

    size = g.dim(parts[0], axis)
    if isinstance(size, Tensor):
        one = g.const(1)
        return g.loop(None, [one, *parts], lambda _, gap, *s: [gap * 2 < size, gap * 2, *step(gap, s)], one < size)[1:]
    for level in range(max(size - 1, 0).bit_length()):
        parts = step(2**level, parts)
    return list(parts)


def power_by_squaring(x: Tensor, exponent: int, multiply: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """For an exponent of at least 1."""
    result = x
    for bit in bin(exponent)[3:]:
        result = multiply(result, result)
        result = multiply(result, x) if bit == "1" else result
    return result


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """Lowest order first."""
    result = g.const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def interpolate(function: Callable[[float], float], x: Tensor, end: float, degree: int) -> Tensor:
    """A smooth function on [0, end], by its Chebyshev series."""
    series = np.polynomial.chebyshev.chebinterpolate(np.vectorize(lambda t: function((t + 1) * end / 2)), degree)
    twice = x * (4 / end) - 2
    previous, current = g.const(0, x.dtype), g.const(series[-1], x.dtype)
    for coefficient in series[-2:0:-1]:
        previous, current = current, twice * current - previous + float(coefficient)
    return twice * current * 0.5 - previous + float(series[0])


def trunc(x: Tensor) -> Tensor:
    return g.where(x < 0, g.op("Ceil", x), g.op("Floor", x)) if dtypes.is_float(x.dtype) else x


def log1p(x: Tensor) -> Tensor:
    near = g.clip(x, -0.5, 1)
    rounded = near + 1
    return g.op("Log", x + 1) - (rounded - 1 - near) / rounded


def expm1(x: Tensor) -> Tensor:
    return g.op("Tanh", x * 0.5) * (g.op("Exp", x) + 1)


def atan2(y: Tensor, x: Tensor) -> Tensor:
    on_diagonal = g.equal(abs(y), abs(x))  # also both zero or both infinite
    slope = g.where(on_diagonal, g.cast(abs(y) > 0, x.dtype), abs(y) / abs(x))
    angle = g.op("Atan", slope)
    return g.where(is_negative(x), math.pi - angle, angle) * select(is_negative(y), -1, 1, x.dtype)


def hypot(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype != "float64":  # its squares cannot overflow in float64
        wide_x, wide_y = g.cast(x, "float64"), g.cast(y, "float64")
        return g.cast(g.op("Sqrt", wide_x * wide_x + wide_y * wide_y), x.dtype)
    unit = g.clip(g.maximum(abs(x), abs(y)), 1e-300, 1e300)
    x, y = x / unit, y / unit
    return g.op("Sqrt", x * x + y * y) * unit

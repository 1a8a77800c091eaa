"""Special functions, as series in float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import numerics
from modelio.converters.onnx.library.numerics import polynomial
from modelio.converters.onnx.lowering.rules import rule

_BERNOULLI = dict(zip(range(2, 16, 2), (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)))
_SHIFT = 12  # the asymptotic series are exact to float64 from here on


def _log(x: Tensor) -> Tensor:
    return g.op("Log", x)


def _sum_of_shifts(x: Tensor, term: Callable[[Tensor], Tensor]) -> Tensor:
    return g.reduce("Sum", term(g.unsqueeze(x, x.rank) + np.arange(_SHIFT)), -1)


def _reflected(x: Tensor) -> tuple[Tensor, Tensor]:
    """A positive argument for x, and pi * x brought into the first period."""
    return g.where(x < 0, 1 - x, x), (x - g.op("Round", x)) * math.pi


def _lgamma(x: Tensor) -> Tensor:
    positive, angle = _reflected(x)
    z = positive + _SHIFT
    series = polynomial(1 / (z * z), [b / (k * (k - 1)) for k, b in _BERNOULLI.items()]) / z
    value = (z - 0.5) * _log(z) - z + math.log(2 * math.pi) / 2 + series - _sum_of_shifts(positive, _log)
    value = g.where(x < 0, math.log(math.pi) - _log(abs(g.op("Sin", angle))) - value, value)
    return g.where(numerics.is_inf(x), math.inf, g.where(g.equal(x, 1) | g.equal(x, 2), 0, value))


def _digamma(x: Tensor) -> Tensor:
    positive, angle = _reflected(x)
    z = positive + _SHIFT
    series = polynomial(1 / (z * z), [0.0] + [b / k for k, b in _BERNOULLI.items()])
    value = _log(z) - 0.5 / z - series - _sum_of_shifts(positive, lambda t: 1 / t)
    value = g.where(x < 0, value - math.pi * g.op("Cos", angle) / g.op("Sin", angle), value)
    return g.where((x < 0) & g.equal(angle, 0), math.nan, value)


def _polygamma(x: Tensor, n: int) -> Tensor:
    positive, angle = _reflected(x)
    z = positive + _SHIFT
    terms = [float(math.factorial(n - 1))] + [b * math.perm(k + n - 1, n - 1) for k, b in _BERNOULLI.items()]
    size = (polynomial(1 / (z * z), terms) + math.factorial(n) / 2 / z) * g.op("Pow", z, -n)
    size = size + _sum_of_shifts(positive, lambda t: g.op("Pow", t, -n - 1)) * float(math.factorial(n))
    # Each derivative of the cotangent is a polynomial in it.
    minus_cosecant_squared = np.polynomial.Polynomial([-1, 0, -1])
    derivative = functools.reduce(
        lambda p, _: p.deriv() * minus_cosecant_squared, range(n), np.polynomial.Polynomial([0, 1])
    )
    poles = polynomial(g.op("Cos", angle) / g.op("Sin", angle), [float(c) for c in derivative.coef]) * math.pi ** (
        n + 1
    )
    sign = (-1) ** (n + 1)
    return g.where((x <= 0) & g.equal(angle, 0), sign * math.inf, g.where(x < 0, -size - poles, size * sign))


def _bessel_by_quadrature(x: float, order: int) -> float:
    angles = (np.arange(4096) + 0.5) * (math.pi / 4096)
    # Integrated by parts for order 1, so that it is I1(x) / x and nothing cancels.
    return float(np.mean(np.exp(-2 * x * np.sin(angles / 2) ** 2) * np.sin(angles) ** (2 * order)))


def _scaled_bessel(x: Tensor, order: int) -> Tensor:
    """exp(-|x|) * I(x), for order 0 or 1."""
    size, degree = abs(x), 30
    near = numerics.interpolate(partial(_bessel_by_quadrature, order=order), g.minimum(size, 8), 8, degree)
    far = g.maximum(size, 8)
    far = numerics.interpolate(
        lambda t: _bessel_by_quadrature(1 / t, order) / t ** (order + 0.5), 1 / far, 1 / 8, degree
    ) / g.op("Sqrt", far)
    return g.where(size <= 8, near * x, far * g.op("Sign", x)) if order else g.where(size <= 8, near, far)


def _erfinv(y: Tensor) -> Tensor:
    def halley(_: Tensor, x: Tensor) -> list[Tensor]:
        step = (g.op("Erf", x) - y) * g.op("Exp", x * x) * (math.sqrt(math.pi) / 2)
        return [x - step / (1 + x * step)]

    # Winitzki's approximation is the start.
    log = numerics.log1p(-y * y)
    middle = 2 / (math.pi * 0.147) + log / 2
    start = g.op("Sign", y) * g.op("Sqrt", abs(g.op("Sqrt", middle * middle - log / 0.147) - middle))
    return g.where(g.equal(abs(y), 1), y * math.inf, g.loop(3, [start], halley)[0])


def in_float64(x: Tensor, *, formula: Callable[[Tensor], Tensor]) -> Tensor:
    return numerics.evaluate(formula, x, "float64")


_FORMULAS: dict[str, Callable[[Tensor], Tensor]] = {
    "lgamma": _lgamma,
    "gammaln": _lgamma,
    "digamma": _digamma,
    "erfinv": _erfinv,
    "i0e": partial(_scaled_bessel, order=0),
    "i1e": partial(_scaled_bessel, order=1),
    "i0": lambda x: _scaled_bessel(x, 0) * g.op("Exp", abs(x)),
    "i1": lambda x: _scaled_bessel(x, 1) * g.op("Exp", abs(x)),
}
for _name, _formula in _FORMULAS.items():
    rule(_name, lod="keeps")(partial(in_float64, formula=_formula))


@rule("polygamma", lod="keeps")
def polygamma(x: Tensor, *, n: int) -> Tensor:
    if n < 0:
        g.refuse(f"n={n} is negative")
    return in_float64(x, formula=partial(_polygamma, n=n) if n else _digamma)


@rule("gammaincc", lod="keeps")
def gammaincc(x: Tensor, y: Tensor) -> Tensor:
    """A power series below the mode, and Legendre's continued fraction, summed from its tail, above it."""
    a, z = g.cast(x, "float64"), g.cast(y, "float64")
    largest = g.reduce("Max", g.where(a < 1e10, a, 0))
    count = g.cast(g.op("Sqrt", g.maximum(largest, 0)) * 10, "int64") + 120

    def step(done: Tensor, series: Tensor, fraction: Tensor) -> list[Tensor]:
        k = g.cast(count - done, "float64")
        return [1 + series * z / (a + k), k * (a - k) / (z - a + k * 2 + 1 + fraction)]

    zeros = g.full_like(a + z, 0)
    series, fraction = g.loop(count, [zeros, zeros], step)
    front = g.op("Exp", a * _log(z) - z - _lgamma(a))
    value = g.where(z < a + 1, 1 - front * series / a, front / (z - a + 1 + fraction))
    return g.cast(g.where((a > 0) & (a < 1e10), g.where(g.equal(z, math.inf), 0, value), math.nan), x.dtype)

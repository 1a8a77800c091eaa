"""Random numbers in the graph. They follow Paddle's distributions, but not its generator's sequence."""

from __future__ import annotations

import math

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import active
from modelio.converters.onnx.ir.graph import Tensor

_BITS = 23  # a float32 holds this many and half a step more, so that neither 0 nor 1 comes up
_GAMMA_ATTEMPTS = 20  # each succeeds more than 95 times in 100


def _scramble(word: Tensor) -> Tensor:
    """A bijection of 32-bit words in which each bit affects every other. No product overflows int64."""
    for shift, factor in ((16, 0x21F0AAAD), (15, 0x735A2D97)):
        word = g.op("BitwiseXor", word, word / 2**shift) * factor % 2**32
    return g.op("BitwiseXor", word, word / 2**15)


def _words(sizes: g.Sizes, seed: g.Size, stream: int) -> Tensor:
    key = _scramble((_scramble(g.cast(seed, "int64") % 2**32) + stream) % 2**32)
    counter = g.reshape(g.arange(g.reduce("Prod", g.ints([1, g.ints(sizes)]))), sizes)
    return _scramble(g.op("BitwiseXor", _scramble(counter % 2**32), key))


def bits(sizes: g.Sizes, seed: g.Size = 0, stream: int = 0) -> Tensor:
    """Integers below 2**23. With a seed other than 0, each run gives the same; `stream` picks independent ones.

    ONNX's own seeded ops would go on from one run to the next.
    """
    if seed != 0:
        return _words(sizes, seed, stream) / 2 ** (32 - _BITS)
    drawn = g.op("RandomUniformLike", g.full(sizes, 0, "float32"), high=float(2**_BITS))
    # ONNX Runtime seeds a node by its index, which subgraphs repeat. An odd factor of its own tells the streams apart.
    active().draws += 1
    return g.cast(drawn, "int64") * pow(0x2C9277B5, active().draws, 2**_BITS) % 2**_BITS


def uniform(sizes: g.Sizes, seed: g.Size = 0, stream: int = 0, dtype: str = "float32") -> Tensor:
    """Strictly between 0 and 1. The result is float64 if `dtype` is, and else float32."""
    high = bits(sizes, seed, 2 * stream)
    if dtype != "float64":
        return (g.cast(high, "float32") + 0.5) * 2.0**-_BITS
    return (g.cast(high * 2**_BITS + bits(sizes, seed, 2 * stream + 1), dtype) + 0.5) * 2.0 ** (-2 * _BITS)


def below(sizes: g.Sizes, limit: g.Size, seed: g.Size = 0) -> Tensor:
    """Integers from 0 up to, but without, `limit`."""
    wide = (bits(sizes, seed, 0) % 2**16 * 2**_BITS + bits(sizes, seed, 1)) * 2**_BITS + bits(sizes, seed, 2)
    return wide % limit


def normal(sizes: g.Sizes, seed: g.Size = 0, stream: int = 0, dtype: str = "float32") -> Tensor:
    radius = g.op("Sqrt", g.op("Log", uniform(sizes, seed, 2 * stream, dtype)) * -2)
    return radius * g.op("Sin", uniform(sizes, seed, 2 * stream + 1, dtype) * (2 * math.pi))


def exponential(sizes: g.Sizes, seed: g.Size = 0, dtype: str = "float32") -> Tensor:
    return -g.op("Log", uniform(sizes, seed, dtype=dtype))


def permutation(count: g.Size, seed: g.Size = 0) -> Tensor:
    order = g.ops("TopK", 2, uniform([count], seed, dtype="float64"), g.ints([count]))[1]
    return g.assume(order, [count])


def log_gamma(alpha: Tensor) -> Tensor:
    """Logarithms of Gamma(alpha) numbers in float64, by the rejection method of Marsaglia and Tsang."""
    alpha, sizes = g.cast(alpha, "float64"), g.shape(alpha)
    d = g.where(alpha < 1, alpha + 1, alpha) - 1 / 3

    def attempt(_: Tensor, found: Tensor, is_done: Tensor) -> list[Tensor]:
        z = g.cast(normal(sizes), "float64")
        root = z / g.op("Sqrt", d * 9) + 1
        log_v = g.op("Log", root) * 3
        margin = z * z / 2 + d * (1 - root * root * root + log_v) + g.cast(exponential(sizes), "float64")
        is_accepted = (root > 0) & (margin > 0)
        return [~g.all_(is_done | is_accepted), g.where(is_accepted, log_v, found), is_done | is_accepted]

    log_v, _ = g.loop(_GAMMA_ATTEMPTS, [g.full_like(alpha, 0), g.full_like(alpha, 0, "bool")], attempt, g.const(True))
    return g.op("Log", d) + log_v - g.where(alpha < 1, exponential(sizes, dtype="float64") / alpha, 0)


def gamma(alpha: Tensor) -> Tensor:
    return g.op("Exp", log_gamma(alpha))


def binomial(count: Tensor, chance: Tensor) -> Tensor:
    """Of float64 tensors of one shape. Each round draws the median of the trials left, and so settles half."""

    def halve(_: Tensor, hits: Tensor, left: Tensor, p: Tensor) -> list[Tensor]:
        rank = g.op("Floor", (left + 1) / 2)
        lower, upper = gamma(g.maximum(rank, 1)), gamma(left + 1 - rank)
        median = lower / (lower + upper)
        is_hit = median < p
        left = g.maximum(g.where(is_hit, left - rank, rank - 1), 0)
        p = g.where(is_hit, (p - median) / (1 - median), p / median)
        return [g.any_(left > 0), hits + g.where(is_hit, rank, 0), left, p]

    return g.loop(64, [g.full_like(count, 0), count, chance], halve, g.const(True))[0]


def poisson(rate: Tensor) -> Tensor:
    """Count the arrivals of a Poisson process in leaps; those of the leap that overshoots are binomial."""

    def leap(_: Tensor, arrived: Tensor, time: Tensor, pending: Tensor, share: Tensor) -> list[Tensor]:
        arrivals = g.maximum(g.op("Floor", time * 0.875), 1)
        taken = gamma(arrivals)
        fits = taken < time
        overshoots = ~fits & (time > 0)
        return [
            g.any_(fits),
            arrived + g.where(fits, arrivals, 0),
            g.where(fits, time - taken, 0),
            g.where(overshoots, arrivals - 1, pending),
            g.where(overshoots, time / taken, share),
        ]

    time, zeros = g.cast(rate, "float64"), g.full_like(rate, 0, "float64")
    arrived, _, pending, share = g.loop(None, [zeros, time, zeros, zeros], leap, g.const(True))
    return arrived + binomial(pending, share)

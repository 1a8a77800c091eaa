"""Ops that draw from a distribution."""

from __future__ import annotations

import math

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Operand, Tensor
from modelio.converters.onnx.library import randomness
from modelio.converters.onnx.lowering.rules import rule
from modelio.model import dtypes


def _uniform(sizes: g.Sizes, low: Operand, high: Operand, seed: int, dtype: str) -> Tensor:
    unit = randomness.uniform(sizes, seed, dtype=dtype)
    start = g.cast(low, unit.dtype)
    return g.cast(unit * (g.cast(high, unit.dtype) - start) + start, dtype)


@rule("uniform", lod="keeps")
def uniform(shape: Tensor, min: Tensor, max: Tensor, *, dtype: str, seed: int) -> Tensor:
    return _uniform(shape, min, max, seed, dtype)


@rule("uniform_inplace", lod="keeps")
def uniform_like(
    x: Tensor, *, min: float, max: float, seed: int, diag_num: int, diag_step: int, diag_val: float
) -> Tensor:
    """The first `diag_num` elements that lie `diag_step` + 1 apart are set to `diag_val`."""
    drawn = _uniform(g.shape(x), min, max, seed, x.dtype)
    if diag_num <= 0:
        return drawn
    position = g.reshape(g.arange(g.numel(x)), g.shape(x))
    return g.where(g.equal(position % (diag_step + 1), 0) & (position / (diag_step + 1) < diag_num), diag_val, drawn)


def _batch_of(input: Tensor, shape: list[int], input_dim_idx: int, output_dim_idx: int) -> list[g.Size]:
    sizes: list[g.Size] = list(shape)
    sizes[output_dim_idx] = g.dim(input, input_dim_idx)
    return sizes


@rule("uniform_random_batch_size_like", lod="drops")
def uniform_batch_size_like(
    input: Tensor,
    *,
    shape: list[int],
    input_dim_idx: int,
    output_dim_idx: int,
    min: float,
    max: float,
    seed: int,
    diag_num: int,
    diag_step: int,
    diag_val: float,
    dtype: str,
) -> Tensor:
    like = g.full(_batch_of(input, shape, input_dim_idx, output_dim_idx), 0, dtype)
    return uniform_like(like, min=min, max=max, seed=seed, diag_num=diag_num, diag_step=diag_step, diag_val=diag_val)


@rule("gaussian", lod="keeps")
def gaussian(shape: Tensor, *, mean: float, std: float, seed: int, dtype: str) -> Tensor:
    if dtypes.is_complex(dtype):
        g.refuse(f"dtype={dtype!r} is not implemented")
    return g.cast(randomness.normal(shape, seed, dtype=dtype) * std + mean, dtype)


@rule("gaussian_inplace", lod="keeps")
def gaussian_like(x: Tensor, *, mean: float, std: float, seed: int) -> Tensor:
    return gaussian(g.shape(x), mean=mean, std=std, seed=seed, dtype=x.dtype)


@rule("legacy.gaussian_random_batch_size_like", lod="drops")
def gaussian_batch_size_like(
    input: Tensor,
    *,
    shape: list[int],
    input_dim_idx: int,
    output_dim_idx: int,
    mean: float,
    std: float,
    seed: int,
    dtype: int,
) -> Tensor:
    sizes = g.ints(_batch_of(input, shape, input_dim_idx, output_dim_idx))
    return gaussian(sizes, mean=mean, std=std, seed=seed, dtype=dtypes.FROM_DESC[dtype])


@rule("truncated_gaussian_random", lod="keeps")
def truncated_gaussian(
    *, shape: list[int], mean: float, std: float, seed: int, a: float = -2.0, b: float = 2.0, dtype: str
) -> Tensor:
    """Normal numbers between a and b, by bisecting the distribution function."""
    low, high = (a - mean) / (std * math.sqrt(2)), (b - mean) / (std * math.sqrt(2))
    target = randomness.uniform(shape, seed) * (math.erf(high) - math.erf(low)) + math.erf(low)
    low, high = max(low, min(high, 0) - 4), min(high, max(low, 0) + 4)  # beyond that, a float32 erf is flat
    point = g.full(shape, (low + high) / 2, "float32")
    for halving in range(2, 24):
        step = (high - low) / 2**halving
        point = point + g.where(g.op("Erf", point) < target, step, -step)
    return g.cast(point * (std * math.sqrt(2)) + mean, dtype)


@rule("randint", lod="keeps")
def randint(shape: Tensor, *, low: int, high: int, dtype: str, seed: int = 0) -> Tensor:
    if low >= high:
        g.refuse(f"low={low} is not less than high={high}")
    return g.cast(randomness.below(shape, high - low, seed) + low, dtype)


@rule("legacy.randint", lod="keeps")
def seeded_randint(
    shape_tensor: Tensor | None,
    shape_tensor_list: list[Tensor] | None,
    *,
    shape: list[int],
    low: int,
    high: int,
    dtype: int,
    seed: int,
) -> Tensor:
    sizes = g.ints(shape_tensor or shape_tensor_list or shape)
    return randint(sizes, low=low, high=high, dtype=dtypes.FROM_DESC[dtype], seed=seed)


@rule("random", lod="keeps")
def randint_like(x: Tensor, *, from_: int, to: int) -> Tensor:
    return randint(g.shape(x), low=from_, high=to, dtype=x.dtype)


@rule("randperm", lod="keeps")
def randperm(*, n: int, dtype: str) -> Tensor:
    return g.cast(randomness.permutation(n), dtype)


@rule("legacy.randperm", lod="keeps")
def seeded_randperm(*, n: int, dtype: int, seed: int) -> Tensor:
    return g.cast(randomness.permutation(n, seed), dtypes.FROM_DESC[dtype])


@rule("seed", lod="keeps", ignore=("rng_name",))
def seed(*, seed: int, deterministic: bool = False) -> Tensor:
    if deterministic:
        g.refuse("deterministic=True needs a named generator, which a saved model does not hold")
    return g.cast(g.const([seed]) if seed else randomness.below([1], 2**31 - 1), "int32")


def _chances(x: Tensor) -> Tensor:
    return g.guard(x, (x >= 0) & (x <= 1), "a probability is not between 0 and 1")


@rule("bernoulli", lod="keeps")
def bernoulli(x: Tensor) -> Tensor:
    unit = randomness.uniform(g.shape(x), dtype=x.dtype)
    return g.cast(unit < g.cast(_chances(x), unit.dtype), x.dtype)


@rule("exponential", lod="keeps")
def exponential(x: Tensor, *, lam: float) -> Tensor:
    return g.cast(randomness.exponential(g.shape(x), dtype=x.dtype) / lam, x.dtype)


@rule("standard_gamma", lod="keeps")
def standard_gamma(x: Tensor) -> Tensor:
    return g.cast(randomness.gamma(x), x.dtype)


@rule("dirichlet", lod="keeps")
def dirichlet(alpha: Tensor) -> Tensor:
    return g.cast(g.op("Softmax", randomness.log_gamma(alpha), axis=-1), alpha.dtype)


@rule("binomial", lod="keeps")
def binomial(count: Tensor, prob: Tensor) -> Tensor:
    trials = g.maximum(g.op("Floor", g.cast(count, "float64")), 0)
    return g.cast(randomness.binomial(trials, g.cast(prob, "float64")), "int64")


@rule("poisson", lod="keeps")
def poisson(x: Tensor) -> Tensor:
    return g.cast(
        randomness.poisson(g.guard(x, (x >= 0) & (x < math.inf), "a rate is negative or not finite")), x.dtype
    )


@rule("gumbel_softmax", lod="keeps")
def gumbel_softmax(x: Tensor, *, temperature: float, hard: bool, axis: int) -> Tensor:
    if not x.rank:
        return g.const(1, x.dtype)
    axis = g.axis_of(x, axis)
    noisy = x - g.cast(g.op("Log", randomness.exponential(g.shape(x), dtype=x.dtype)), x.dtype)
    if not hard:
        return g.op("Softmax", noisy / temperature, axis=axis)
    classes = g.unsqueeze(g.arange(g.dim(x, axis)), *range(1, x.rank - axis))
    return g.cast(g.equal(g.op("ArgMax", noisy, axis=axis), classes), x.dtype)

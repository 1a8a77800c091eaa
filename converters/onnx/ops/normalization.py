"""Normalisation layers, and dropout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import windows
from modelio.converters.onnx.library.windows import Layout
from modelio.converters.onnx.lowering.rules import rule

DropoutMode = Literal["downgrade_in_infer", "downscale_in_infer", "upscale_in_train"]


def widened(x: Tensor) -> Tensor:
    """Statistics of half-precision tensors are taken in float32."""
    return g.cast(x, "float32") if x.dtype in ("float16", "bfloat16") else x


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    mean = g.reduce("Mean", x, axes, keepdim=True)
    return mean, g.reduce("Mean", (x - mean) * (x - mean), axes, keepdim=True)


def _inverse_deviation(variance: Tensor, epsilon: float) -> Tensor:
    return 1 / g.op("Sqrt", variance + epsilon)


def _per_channel(x: Tensor, scale: Tensor | None, bias: Tensor | None, axis: int) -> Tensor:
    x = x if scale is None else x * windows.along(g.cast(scale, x.dtype), axis, x.rank)
    return x if bias is None else x + windows.along(g.cast(bias, x.dtype), axis, x.rank)


def _given_or(parameter: Tensor | None, default: float, sizes: g.Sizes, dtype: str) -> Tensor:
    return g.full(sizes, default, dtype) if parameter is None else g.cast(parameter, dtype)


@rule("affine_channel", lod="keeps")
def affine_channel(x: Tensor, scale: Tensor, bias: Tensor, *, data_layout: Layout) -> Tensor:
    return _per_channel(x, scale, bias, 1 if data_layout == "NCHW" else -1)


@rule("batch_norm", "sync_batch_norm", lod="keeps")
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    is_test: bool,
    momentum: Tensor | float,
    epsilon: float,
    data_format: Layout,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> tuple[Tensor, ...]:
    """Results: y, the new running mean and variance, and the batch's mean and inverse deviation, if taken."""
    wide, axis = widened(x), x.rank - 1 if windows.channels_last(data_format) else 1
    running = g.cast(mean, wide.dtype), g.cast(variance, wide.dtype)
    if use_global_stats or (is_test and not trainable_statistics):
        affine = _given_or(scale, 1, g.shape(mean), wide.dtype), _given_or(bias, 0, g.shape(mean), wide.dtype)
        y = g.op("BatchNormalization", g.move_axis(wide, axis, 1), *affine, *running, epsilon=epsilon)
        y = g.move_axis(y, 1, axis)
        return g.cast(y, x.dtype), mean, variance, g.full_like(mean, 0), g.full_like(mean, 0)
    axes = [n for n in range(x.rank) if n != axis]
    batch = _moments(wide, axes)
    inverse = _inverse_deviation(batch[1], epsilon)
    y = _per_channel((wide - batch[0]) * inverse, scale, bias, axis)
    keep = g.scalar(momentum, wide.dtype)
    updated = [old * keep + g.reshape(new, [-1]) * (1 - keep) for old, new in zip(running, batch)]
    if all(x.dims[n] in (1, None) for n in axes):  # Paddle passes a single value per channel through
        single = g.equal(g.scalar(g.product([g.dim(x, n) for n in axes])), 1)
        y, *updated = (g.where(single, a, b) for a, b in zip((wide, *running), (y, *updated)))
    return g.cast(y, x.dtype), *updated, g.reshape(batch[0], [-1]), g.reshape(inverse, [-1])


@rule("fused_batch_norm_act", "fused_bn_add_activation", lod="keeps")
def batch_norm_add_relu(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    z: Tensor | None = None,
    *,
    momentum: float,
    epsilon: float,
    act_type: Literal["relu"],  # noqa: ARG001
) -> tuple[Tensor, ...]:
    """Always channels-last and in training. As in cuDNN, the running variance takes the unbiased estimate."""
    wide = widened(x)
    centre, spread = (g.reshape(moment, [-1]) for moment in _moments(wide, range(x.rank - 1)))
    inverse, count = _inverse_deviation(spread, epsilon), g.cast(g.product(g.dims(x)[:-1]), wide.dtype)
    y = _per_channel((wide - centre) * inverse, scale, bias, -1)
    y = g.op("Relu", y if z is None else y + widened(z))
    pairs = (mean, centre), (variance, spread * count / (count - 1))
    return g.cast(y, x.dtype), *(old * momentum + new * (1 - momentum) for old, new in pairs), centre, inverse


@rule("legacy.batch_norm", lod="keeps")
def batch_norm_with_momentum_tensor(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    momentum_tensor: Tensor | None,
    *,
    is_test: bool,
    momentum: float,
    epsilon: float,
    data_layout: Layout,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> tuple[Tensor, ...]:
    return batch_norm(
        x,
        mean,
        variance,
        scale,
        bias,
        is_test=is_test,
        momentum=momentum_tensor or momentum,
        epsilon=epsilon,
        data_format=data_layout,
        use_global_stats=use_global_stats,
        trainable_statistics=trainable_statistics,
    )


def _trailing(parameter: Tensor | None, x: Tensor, axis: int) -> Tensor | None:
    """Paddle stores the parameters of a norm over several axes flat."""
    if parameter is None:
        return None
    parameter = g.cast(parameter, x.dtype)
    return g.reshape(parameter, [-1] if axis == x.rank - 1 else g.dims(x)[axis:])


@rule("layer_norm", lod="keeps")
def layer_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, begin_norm_axis: int
) -> tuple[Tensor, Tensor, Tensor]:
    axis, wide = g.axis_of(x, begin_norm_axis), widened(x)
    axes = range(axis, x.rank)
    mean, variance = _moments(wide, axes)
    work = x if all(parameter is None or parameter.dtype == x.dtype for parameter in (scale, bias)) else wide
    factor = _given_or(_trailing(scale, work, axis), 1, g.dims(x)[axis:], work.dtype)
    y = g.op("LayerNormalization", work, factor, _trailing(bias, work, axis), axis=axis - x.rank, epsilon=epsilon)
    return g.cast(y, x.dtype), g.squeeze(mean, *axes), g.squeeze(variance, *axes)


def root_mean_square_norm(x: Tensor, scale: Tensor | None, epsilon: float, axis: int) -> tuple[Tensor, Tensor]:
    """The normalised tensor in at least float32, and the factor applied to each row."""
    wide, axes = widened(x), range(axis, x.rank)
    inverse = _inverse_deviation(g.reduce("Mean", wide * wide, axes, keepdim=True), epsilon)
    factor = _trailing(scale, wide, axis)
    return wide * inverse if factor is None else wide * inverse * factor, g.squeeze(inverse, *axes)


@rule("rms_norm", lod="keeps")
def rms_norm(x: Tensor, scale: Tensor | None, *, normalized_shape: list[int], epsilon: float) -> tuple[Tensor, Tensor]:
    y, inverse = root_mean_square_norm(x, scale, epsilon, x.rank - max(len(normalized_shape), 1))
    return g.cast(y, x.dtype), inverse


@rule("instance_norm", lod="keeps")
def instance_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    wide = widened(x)
    mean, variance = _moments(wide, range(2, x.rank))
    inverse = _inverse_deviation(variance, epsilon)
    if x.rank > 2:
        affine = _given_or(scale, 1, [g.dim(x, 1)], wide.dtype), _given_or(bias, 0, [g.dim(x, 1)], wide.dtype)
        y = g.op("InstanceNormalization", wide, *affine, epsilon=epsilon)
    else:
        y = _per_channel((wide - mean) * inverse, scale, bias, 1)
    return g.cast(y, x.dtype), g.reshape(mean, [-1]), g.reshape(inverse, [-1])


@rule("group_norm", lod="keeps")
def group_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, groups: int, data_format: Layout
) -> tuple[Tensor, Tensor, Tensor]:
    first = windows.to_channels_first(widened(x), data_format)
    if groups < 1 or (first.dims[1] or 0) % groups:
        g.refuse(f"groups={groups} does not divide its {first.dims[1]} channels")
    batch, channels, *sizes = g.dims(first, least=2)
    grouped = g.reshape(first, [batch, groups, g.product([channels // groups, *sizes])])
    y = g.assume(g.reshape(instance_norm(grouped, None, None, epsilon=epsilon)[0], g.shape(first)), first.dims)
    y = windows.from_channels_first(_per_channel(y, scale, bias, 1), data_format)
    mean, variance = _moments(grouped, [2])
    return g.cast(y, x.dtype), g.squeeze(mean, 2), g.squeeze(variance, 2)


@rule("legacy.data_norm", lod="keeps", ignore=("epsilon", "summary_decay_rate", "sync_stats", "data_layout"))
def data_norm(
    x: Tensor,
    batch_size: Tensor,
    batch_sum: Tensor,
    batch_square_sum: Tensor,
    scale_w: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    slot_dim: int,
    enable_scale_and_shift: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    means, scales = batch_sum / batch_size, g.op("Sqrt", batch_size / batch_square_sum)
    y = (x - means) * scales
    y = _per_channel(y, scale_w, bias, 1) if enable_scale_and_shift else y
    if slot_dim > 0:  # each slot starts with how often it was shown, and is zero if that is never
        shown = g.gather(x, g.arange(g.dim(x, 1)) // slot_dim * slot_dim, 1)
        y = g.where(abs(shown) < 1e-7, 0, y)
    return y, means, scales


@rule("lrn", lod="keeps")
def local_response_norm(
    x: Tensor, *, n: int, k: float, alpha: float, beta: float, data_format: Layout
) -> tuple[Tensor, Tensor]:
    axis = x.rank - 1 if windows.channels_last(data_format) else 1
    squares = g.pad(x * x, {axis: ((n - 1) // 2, n // 2)})
    total = g.narrow(squares, axis, n - 1)
    for start in range(n - 1):
        total = total + g.narrow(squares, axis, start, start - n + 1)
    middle = total * alpha + k
    return x * g.op("Pow", middle, -beta), middle


@rule("spectral_norm", lod="keeps")
def spectral_norm(weight: Tensor, u: Tensor, v: Tensor, *, dim: int, power_iters: int, eps: float) -> Tensor:
    def unit(vector: Tensor) -> Tensor:
        return vector / (g.op("Sqrt", g.reduce("Sum", vector * vector)) + eps)

    matrix = g.op("Flatten", g.move_axis(weight, dim, 0), axis=1)
    u, v = g.reshape(u, [-1, 1]), g.reshape(v, [-1, 1])
    for _ in range(power_iters):
        v = unit(g.transpose(matrix, [1, 0]) @ u)
        u = unit(matrix @ v)
    return weight / g.reduce("Sum", u * (matrix @ v))


def drop(
    x: Tensor, p: Tensor | float, is_test: bool, mode: str, seed: int | None = None, sizes: g.Sizes | None = None
) -> tuple[Tensor, Tensor]:
    """Dropout and its mask, which has the given sizes or those of x."""
    rate, upscale = g.scalar(p, "float32"), mode == "upscale_in_train"
    kept_share = g.cast(1 - rate, x.dtype)
    if is_test or (rate.const is not None and rate.const == 0):
        return x if upscale or not is_test else x * kept_share, g.full_like(x, 1, "uint8")
    like = x if sizes is None and x.dtype == "float32" else g.full(sizes or g.shape(x), 0, "float32")
    kept = g.op("RandomUniformLike", like, seed=None if seed is None else float(seed)) >= rate
    scaled = x * g.where(rate < 1, 1 / kept_share, 0) if upscale else x
    return g.where(kept, scaled, 0), g.cast(kept, "uint8")


@rule("dropout", lod="keeps", ignore=("seed_tensor",))  # Paddle's stream of random numbers is not reproduced anyway
def dropout(
    x: Tensor, p: Tensor, *, is_test: bool, mode: DropoutMode, seed: int, fix_seed: bool
) -> tuple[Tensor, Tensor]:
    return drop(x, p, is_test, mode, seed if fix_seed else None)


@rule("legacy.dropout_nd", lod="keeps", ignore=("seed", "fix_seed"))
def dropout_nd(
    x: Tensor, *, dropout_prob: float, is_test: bool, dropout_implementation: DropoutMode, axis: list[int]
) -> tuple[Tensor, Tensor]:
    axes = [g.axis_of(x, n) for n in axis]
    sizes = [g.dim(x, n) if n in axes or not axes else 1 for n in range(x.rank)]
    return drop(x, dropout_prob, is_test, dropout_implementation, sizes=sizes)

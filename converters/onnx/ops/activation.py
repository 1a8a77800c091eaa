"""Activations."""

from __future__ import annotations

from typing import Literal

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import numerics
from modelio.converters.onnx.lowering.rules import rule


@rule("relu", lod="keeps")
def relu(x: Tensor) -> Tensor:
    return g.op("Relu", x)


@rule("hardtanh", lod="keeps")
def hardtanh(x: Tensor, *, t_min: float, t_max: float) -> Tensor:
    return g.op("Clip", x, t_min, t_max)


@rule("relu6", lod="keeps")
def relu6(x: Tensor) -> Tensor:
    return hardtanh(x, t_min=0, t_max=6)


@rule("leaky_relu", lod="keeps")
def leaky_relu(x: Tensor, *, negative_slope: float) -> Tensor:
    return g.op("LeakyRelu", x, alpha=float(negative_slope))


@rule("prelu", lod="keeps")
def prelu(x: Tensor, alpha: Tensor, *, data_format: str, mode: Literal["all", "channel", "element"]) -> Tensor:
    if mode == "all":
        slope = g.reshape(alpha, [1] * min(x.rank, 1))
    elif mode == "element":
        slope = g.reshape(alpha, g.dims(x)[1:])
    else:
        slope = g.reshape(alpha, [-1] + [1] * (x.rank - 2 if data_format.startswith("NC") and x.rank > 1 else 0))
    return g.op("PRelu", x, g.cast(slope, x.dtype))


@rule("rrelu", lod="keeps")
def rrelu(x: Tensor, *, lower: float, upper: float, is_test: bool) -> tuple[Tensor, Tensor]:
    middle = (lower + upper) / 2
    if is_test:
        return leaky_relu(x, negative_slope=middle), numerics.select(x < 0, middle, 1, x.dtype)
    noise = g.where(x < 0, g.op("RandomUniformLike", x, low=float(lower), high=float(upper)), 1)
    return x * noise, noise


@rule("elu", lod="keeps")
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return g.op("Elu", x, alpha=float(alpha))


@rule("selu", lod="keeps")
def selu(x: Tensor, *, scale: float, alpha: float) -> Tensor:
    return g.op("Selu", x, alpha=float(alpha), gamma=float(scale))


@rule("celu", lod="keeps")
def celu(x: Tensor, *, alpha: float) -> Tensor:
    return g.where(x < 0, numerics.expm1(g.minimum(x, 0) / alpha) * alpha, x)


@rule("gelu", lod="keeps")
def gelu(x: Tensor, *, approximate: bool) -> Tensor:
    return g.op("Gelu", x, approximate="tanh" if approximate else None)


@rule("silu", "swish", lod="keeps")
def silu(x: Tensor) -> Tensor:
    return x * g.op("Sigmoid", x)


@rule("swiglu", lod="keeps")
def swiglu(x: Tensor, y: Tensor | None) -> Tensor:
    if y is None:
        x, y = g.split(x, [g.dim(x, -1) // 2] * 2, x.rank - 1)
    return silu(x) * y


@rule("hardsigmoid", lod="keeps")
def hardsigmoid(x: Tensor, *, slope: float, offset: float) -> Tensor:
    return g.op("HardSigmoid", x, alpha=float(slope), beta=float(offset))


@rule("hardswish", lod="keeps")
def hardswish(x: Tensor) -> Tensor:
    return x * hardsigmoid(x, slope=1 / 6, offset=0.5)


@rule("softplus", lod="keeps")
def softplus(x: Tensor, *, beta: float, threshold: float) -> Tensor:
    scaled = x if beta == 1 else x * beta
    smooth = g.op("Softplus", scaled) if beta == 1 else g.op("Softplus", scaled) / beta
    if threshold >= 17 and x.dtype != "float64":  # from there on float32 cannot tell it from x
        return smooth
    return g.where(scaled > threshold, x, smooth)


@rule("mish", lod="keeps")
def mish(x: Tensor, *, lambda_: float) -> Tensor:
    return x * g.op("Tanh", softplus(x, beta=1, threshold=lambda_))


@rule("soft_relu", lod="keeps")
def soft_relu(x: Tensor, *, threshold: float) -> Tensor:
    return g.op("Softplus", g.op("Clip", x, -threshold, threshold))


@rule("logsigmoid", lod="keeps")
def logsigmoid(x: Tensor) -> Tensor:
    return -g.op("Softplus", -x)


@rule("softsign", lod="keeps")
def softsign(x: Tensor) -> Tensor:
    return x / (abs(x) + 1)


@rule("softshrink", lod="keeps")
def softshrink(x: Tensor, *, threshold: float) -> Tensor:
    return x - g.op("Clip", x, -threshold, threshold)


@rule("hardshrink", lod="keeps")
def hardshrink(x: Tensor, *, threshold: float) -> Tensor:
    return x * g.cast(abs(x) >= threshold, x.dtype)


@rule("tanh_shrink", lod="keeps")
def tanh_shrink(x: Tensor) -> Tensor:
    return x - g.op("Tanh", x)


@rule("thresholded_relu", lod="keeps")
def thresholded_relu(x: Tensor, *, threshold: float, value: float) -> Tensor:
    return g.where(x <= threshold, value, x)


@rule("stanh", lod="keeps")
def stanh(x: Tensor, *, scale_a: float, scale_b: float) -> Tensor:
    return g.op("Tanh", numerics.floating(x) * scale_a) * scale_b


@rule("maxout", lod="drops")
def maxout(x: Tensor, *, groups: int, axis: int) -> Tensor:
    g.require_positive(groups=groups)
    axis = g.axis_of(x, axis)
    sizes = g.dims(x)
    sizes[axis : axis + 1] = [sizes[axis] // groups, groups]
    return g.reduce("Max", g.reshape(x, sizes), axis + 1)


def _normalised(onnx_op: str, x: Tensor, axis: int) -> Tensor:
    if x.shape == ():
        return g.scalar(g.op(onnx_op, g.unsqueeze(x, 0), axis=0))
    return g.op(onnx_op, x, axis=axis if x.shape is None else g.axis_of(x, axis))


@rule("softmax", lod="keeps")
def softmax(x: Tensor, *, axis: int) -> Tensor:
    return _normalised("Softmax", x, axis)


@rule("log_softmax", lod="keeps")
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    """Paddle's CPU kernel counts nothing as more than 64 below the largest value."""
    axis = g.axis_of(x, axis)
    exact = _normalised("LogSoftmax", g.maximum(x - g.reduce("Max", x, axis, keepdim=True), -64), axis)
    return g.exactly(exact, _normalised("LogSoftmax", x, axis), "no value counts as more than 64 below the largest")

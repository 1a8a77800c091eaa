"""Spellings for the kernels whose arithmetic is less exact on CUDA than on the CPU."""

from __future__ import annotations

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.folding import static_size
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.rewrites.engine import View, operands
from modelio.converters.onnx.targets.cuda.residence import Residence
from modelio.model import dtypes

_MAX_MULTIPLIED_POWER = 64


def softmax_with_all_digits(node: Node, _view: View) -> Tensor | None:
    """The kernels take exponentials in float32, and add the logarithm of their sum to a maximum that may swallow it.

    LogSoftmax(x) -> LogSoftmax(x - ReduceMax(x)), and in float64 either op in terms of Exp and ReduceSum
    """
    (x,), axis = operands(node), node.attrs.get("axis", -1)
    if node.op == "Softmax" and x.dtype != "float64":
        return None
    shifted = x - g.reduce("Max", x, axis, keepdim=True)
    if x.dtype != "float64":
        return g.op(node.op, shifted, axis=axis)
    powers = g.op("Exp", shifted)
    total = g.reduce("Sum", powers, axis, keepdim=True)
    return powers / total if node.op == "Softmax" else shifted - g.op("Log", total)


def normalization_by_moments(node: Node, _view: View) -> Tensor | None:
    """The statistics of a float64 layer are taken in float32, and those of a single element are not to be trusted.

    LayerNormalization(x, s, b) -> (x - mean) / Sqrt(variance + epsilon) * s + b, and InstanceNormalization likewise
    """
    x, scale, *bias = operands(node)
    if x.shape is None or len(node.outputs) > 1:
        return None
    is_layer = node.op == "LayerNormalization"
    first = node.attrs.get("axis", -1) % x.rank if is_layer else 2
    if static_size(x.dims[first:]) != 1 and not (is_layer and x.dtype == "float64"):
        return None
    axes = range(first, x.rank)
    if not is_layer:
        scale, *bias = (g.unsqueeze(part, *range(1, x.rank - 1)) for part in (scale, *bias))
    centred = x - g.reduce("Mean", x, axes, keepdim=True)
    variance = g.reduce("Mean", centred * centred, axes, keepdim=True)
    y = centred / g.op("Sqrt", variance + float(np.float32(node.attrs.get("epsilon", 1e-5)))) * scale
    return y + bias[0] if bias else y


def magnitude_with_positive_zero(node: Node, _view: View) -> Tensor | None:
    """The kernel negates whatever is not positive, so that 1 / Abs(0) would be -inf.

    Abs(x) -> 0 - (-Abs(x)), since ONNX Runtime would drop the addition of a zero
    """
    (x,) = operands(node)
    return 0 - (-abs(x)) if dtypes.is_float(x.dtype) else None


def exact_integer_power(node: Node, _view: View) -> Tensor | None:
    """CUDA truncates a float64 power that may lie just under the whole number.

    Pow(x, 5) -> x * (x * x) * (x * x)
    Pow(x, y) -> Cast(Round(Pow(x, y) in float64))
    """
    x, exponent = operands(node)
    if not dtypes.is_integer(x.dtype):
        return None
    known = exponent.const.item() if exponent.const is not None and exponent.shape == () else None
    if known is not None and known in range(1, _MAX_MULTIPLIED_POWER):
        return _multiplied(x, int(known))
    power = g.op("Pow", g.cast(x, "float64"), g.cast(exponent, "float64"))
    whole = g.op("Round", power)
    is_whole = abs(power - whole) <= abs(whole) * (4 * np.finfo("float64").eps)
    return g.cast(g.where(is_whole, whole, power), x.dtype)


def _multiplied(x: Tensor, times: int) -> Tensor:
    if times == 1:
        return x
    half = _multiplied(x, times // 2)
    return half * half * x if times % 2 else half * half


def remainder_by_division(residence: Residence, node: Node, _view: View) -> Tensor | None:
    """For an integer divisor that is not constant, the host would wait to test it for zero, as `checks` has done.

    Mod(x, y) -> x - x / y * y, moved by y where its sign differs
    """
    x, y = operands(node)
    if not dtypes.is_integer(x.dtype) or y.const is not None or residence.on_host(node.outputs[0]):
        return None
    rest = x - x / y * y
    if node.attrs.get("fmod"):
        return rest
    return g.where(((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0)), rest + y, rest)

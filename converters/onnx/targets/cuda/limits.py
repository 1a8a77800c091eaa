"""Spellings for the shapes and settings that CUDA's kernels refuse, or compute in another way than the CPU's."""

from __future__ import annotations

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.library import windows
from modelio.converters.onnx.rewrites.engine import View, operands
from modelio.converters.onnx.targets.cuda.residence import Residence
from modelio.model import dtypes

_MAX_MULTIPLIED_POWER = 64


def _may_be_empty(x: Tensor, axes: slice = slice(None)) -> bool:
    return x.shape is None or not all(x.shape[axes])


def reduce_keeping_axes(node: Node, _view: View) -> Tensor | None:
    """CUDA refuses to drop an empty axis.

    Reduce(x, axes, keepdims=0) -> Squeeze(Reduce(x, axes, keepdims=1), axes)
    """
    x, *axes = operands(node)
    if node.attrs.get("keepdims", 1) or not _may_be_empty(x):
        return None
    listed = axes[0].const if axes else None
    if listed is not None and x.shape and all(x.shape[axis] for axis in listed):
        return None
    kept = g.op(node.op, x, *axes, **node.attrs | {"keepdims": 1})
    if not axes and x.shape is None:
        return g.reshape(kept, [])
    return g.op("Squeeze", kept, axes[0] if axes else list(range(x.rank)))


def normalization_as_arithmetic(node: Node, _view: View) -> Tensor | None:
    """cuDNN refuses an empty batch, and has no kernel for half data with float32 statistics.

    BatchNormalization(x, s, b, m, v) -> x * f + (b - m * f), where f = s / Sqrt(v + epsilon)
    """
    x, *statistics = operands(node)
    if x.shape is None or len(node.outputs) > 1:
        return None
    scale, shift, mean, variance = (windows.along(g.cast(part, x.dtype), 1, x.rank) for part in statistics)
    factor = scale / g.op("Sqrt", variance + float(node.attrs.get("epsilon", 1e-5)))
    if mean.const is None:
        return (x - mean) * factor + shift
    return x * factor + (shift - mean * factor)


def triangle_by_mask(node: Node, _view: View) -> Tensor | None:
    """The kernel is launched even for an empty batch of matrices, which fails.

    Trilu(x) -> Where(Trilu(one matrix of True), x, 0)
    """
    x, *diagonal = operands(node)
    if x.shape is None or not _may_be_empty(x, slice(-2)):
        return None
    mask = g.op("Trilu", g.full(g.dims(x)[-2:], True, "bool"), *diagonal, **node.attrs)
    return mask & x if x.dtype == "bool" else g.where(mask, x, 0)


def pool_with_even_pads(node: Node, _view: View) -> Tensor | None:
    """cuDNN is told only the padding at the front.

    MaxPool(x, uneven pads) -> MaxPool(Pad(x, -inf))
    AveragePool(x, uneven pads) -> AveragePool(Pad(x)) / AveragePool(Pad(ones))
    """
    x, pads = operands(node)[0], list(node.attrs.get("pads") or ())
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    if before == after or len(node.outputs) > 1:  # with its indices, MaxPool has a kernel that takes any pads
        return None
    settings = {name: value for name, value in node.attrs.items() if name != "pads"}
    widths: dict[int, tuple[g.Size, g.Size]] = dict(enumerate(zip(before, after), 2))
    if node.op == "MaxPool":
        return g.op("MaxPool", g.pad(x, widths, g.lowest(x.dtype)), **settings)

    def negated_average(image: Tensor) -> Tensor:
        # ONNX Runtime would fold a Pad of zeros back into the pool, but not across a node between them.
        return g.op("AveragePool", -g.pad(image, widths), **settings)

    if node.attrs.get("count_include_pad"):
        return -negated_average(x)
    return negated_average(x) / negated_average(g.full([1, 1, *g.dims(x)[2:]], 1, x.dtype))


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

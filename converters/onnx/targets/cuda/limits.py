"""Spellings for the shapes and settings that CUDA's kernels refuse or misread."""

from __future__ import annotations

import itertools

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.library import windows
from modelio.converters.onnx.rewrites.engine import View, operands

_THIN = 0.5  # pixels: more than rounding can take from a side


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


def product_with_one_side_whole(node: Node, _view: View) -> Tensor | None:
    """Two stacks of equally many matrices are taken to pair up, even if they broadcast as [2, 1] and [1, 2] do.

    MatMul(a, b) -> MatMul(Expand(a, the stack of b), b)
    """
    a, b = operands(node)
    if a.shape is None or b.shape is None or min(a.rank, b.rank) < 3:
        return None
    stacks = list(itertools.zip_longest(a.dims[-3::-1], b.dims[-3::-1], fillvalue=1))
    a_repeats = [n for n, (mine, other) in enumerate(stacks) if mine in (1, None) and other != 1]
    b_repeats = [n for n, (other, mine) in enumerate(stacks) if mine in (1, None) and other != 1]
    if all(m == n for m in a_repeats for n in b_repeats):
        return None
    return g.expand(a, [*g.dims(b)[:-2], 1, 1]) @ b


def regions_without_area(node: Node, _view: View) -> Tensor | None:
    """With no fixed number of samples such a region has none, and CUDA divides their sum by that number.

    RoiAlign(x, boxes) -> Where(the box is that thin and the result is NaN, 0, the result)
    """
    if node.attrs.get("sampling_ratio") or node.attrs.get("coordinate_transformation_mode") == "output_half_pixel":
        return None
    boxes, pooled = operands(node)[1], g.op(node.op, *node.inputs, **node.attrs)
    sides = (g.narrow(boxes, 1, 2) - g.narrow(boxes, 1, 0, 2)) * node.attrs.get("spatial_scale", 1.0)
    is_thin = g.any_(sides < _THIN, 1, keepdim=True)
    return g.where(g.unsqueeze(is_thin, 2, 3) & g.op("IsNaN", pooled), 0, pooled)

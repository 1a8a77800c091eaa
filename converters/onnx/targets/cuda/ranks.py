"""CUDA's kernels hold sizes and strides in arrays of eight, so a node of higher rank works on merged axes.

Op(x, axis) -> Reshape(Op(Reshape(x, [before, size, after]), 1)), for one axis at a time
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.folding import static_size
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.rewrites.engine import Pattern, Patterns, View, operands
from modelio.converters.onnx.targets.cuda.residence import REDUCTIONS

_MAX_RANK = 8
_BROADCASTING = """
    Add Sub Mul Div Mod Pow Max Min PRelu And Or Xor BitwiseOr BitwiseXor BitShift Where
    Equal Less LessOrEqual Greater GreaterOrEqual
    """


def _three_axes(x: Tensor, axis: int) -> Tensor:
    sizes = g.dims(x)
    return g.reshape(x, [g.product(sizes[:axis]), sizes[axis], g.product(sizes[axis + 1 :])])


def _unmerged(result: Tensor, like: Tensor, axis: int) -> Tensor:
    sizes = g.dims(like)
    return g.reshape(result, [*sizes[:axis], g.dim(result, 1), *sizes[axis + 1 :]])


def _along(x: Tensor, axis: int, function: Callable[[Tensor], Tensor]) -> Tensor:
    return _unmerged(function(_three_axes(x, axis)), x, axis)


def _expanded(x: Tensor, sizes: Sequence[g.Size]) -> Tensor:
    x = g.unsqueeze(x, *range(len(sizes) - x.rank))
    for axis, size in enumerate(sizes, x.rank - len(sizes)):
        if x.dims[axis] in (1, None) and size != 1:
            x = _along(x, axis, functools.partial(g.expand, sizes=[1, size, 1]))
    return x


def _expand(node: Node) -> Tensor:
    x, sizes = operands(node)
    return _expanded(x, g.entries(sizes))


def _elementwise(node: Node) -> Tensor:
    given = operands(node)
    whole = functools.reduce(lambda wide, other: _expanded(wide, g.dims(other)), given)
    sizes = g.dims(whole)
    flat = [g.scalar(x) if static_size(x.shape) == 1 else g.reshape(_expanded(x, sizes), [-1]) for x in given]
    return g.reshape(g.op(node.op, *flat, **node.attrs), sizes)


def _transpose(node: Node) -> Tensor:
    x = operands(node)[0]
    order = list(range(x.rank))
    for target, axis in enumerate(node.attrs.get("perm", order[::-1])):
        source, sizes = order.index(axis), g.dims(x)
        if source != target:
            merged = [g.product(sizes[:target]), g.product(sizes[target:source]), sizes[source]]
            moved = g.transpose(g.reshape(x, [*merged, g.product(sizes[source + 1 :])]), [0, 2, 1, 3])
            order.insert(target, order.pop(source))
            sizes.insert(target, sizes.pop(source))
            x = g.reshape(moved, sizes)
    return x


def _tile(node: Node) -> Tensor:
    x, times = operands(node)
    for axis, count in enumerate(g.entries(times)):
        if count != 1:
            x = _unmerged(g.op("Tile", _three_axes(x, axis), g.ints([1, count, 1])), x, axis)
    return x


def _pad(node: Node) -> Tensor | None:
    x, pads, *value = operands(node)
    if len(node.inputs) > 3:
        return None
    amounts = g.entries(pads)
    for axis, (before, after) in enumerate(zip(amounts, amounts[x.rank :])):
        if (before, after) != (0, 0):
            padded = g.op("Pad", _three_axes(x, axis), g.ints([0, before, 0, 0, after, 0]), *value, **node.attrs)
            x = _unmerged(padded, x, axis)
    return x


def _reduce(node: Node) -> Tensor | None:
    x, *listed = operands(node)
    given = listed[0].const if listed else range(x.rank)
    if given is None:
        return None
    axes = [int(axis) % x.rank for axis in given]
    for axis in axes:
        x = _along(x, axis, lambda merged: g.op(node.op, merged, [1], keepdims=1))
    return x if node.attrs.get("keepdims", 1) else g.squeeze(x, *axes)


def _top_k(node: Node) -> list[Tensor]:
    x, k = operands(node)
    axis = node.attrs.get("axis", -1) % x.rank
    return [_unmerged(part, x, axis) for part in g.ops("TopK", 2, _three_axes(x, axis), k, **node.attrs | {"axis": 1})]


def _by_elements(node: Node) -> Tensor | None:
    x, index, *updates = operands(node)
    axis = node.attrs.get("axis", 0) % x.rank
    for other in range(x.rank):
        if other != axis and (x.dims[other] is None or x.dims[other] != index.dims[other]):
            if updates:
                return None
            x = _along(x, other, functools.partial(g.narrow, axis=1, start=0, end=g.dim(index, other)))
    merged = [_three_axes(operand, axis) for operand in (x, index, *updates)]
    return _unmerged(g.op(node.op, *merged, **node.attrs | {"axis": 1}), x, axis)


def _past_max_rank(merge: Callable[[Node], Tensor | list[Tensor] | None]) -> Pattern:
    def with_merged_axes(node: Node, _view: View) -> Tensor | list[Tensor] | None:
        tensors = (*operands(node), *node.outputs)
        if any(tensor.shape is None for tensor in tensors) or all(tensor.rank <= _MAX_RANK for tensor in tensors):
            return None
        return merge(node)

    return with_merged_axes


PATTERNS: Patterns = [
    (_BROADCASTING, _past_max_rank(_elementwise)),
    ("Expand", _past_max_rank(_expand)),
    ("Transpose", _past_max_rank(_transpose)),
    ("Tile", _past_max_rank(_tile)),
    ("Pad", _past_max_rank(_pad)),
    (REDUCTIONS, _past_max_rank(_reduce)),
    ("TopK", _past_max_rank(_top_k)),
    ("GatherElements ScatterElements", _past_max_rank(_by_elements)),
]

"""Proves indices to be in range, so that they need no check."""

from __future__ import annotations

from typing import TypeAlias

from modelio.converters.onnx.ir.folding import SizeOf, size_sources
from modelio.converters.onnx.ir.graph import Graph, Node, Tensor
from modelio.converters.onnx.rewrites.engine import operands

# A size as a number, as the first tensor that has it, or as the scalar that holds it. Equal ones are the same size.
Extent: TypeAlias = int | SizeOf | Tensor

_DEPTH = 8  # how many nodes back to look
_MOVING = frozenset(
    "Identity Guard Reshape Squeeze Unsqueeze Expand Tile Transpose Slice Gather GatherElements".split()
)
_SHAPED_AS_FIRST = frozenset("Identity Guard Cast Not Neg Abs IsNaN Relu Sigmoid Tanh Softmax".split())
_BROADCASTING = frozenset("Add Sub Mul Div Max Min And Or Less Greater Equal Where".split())


class Bounds:
    def __init__(self, graph: Graph) -> None:
        loops = (node for node in graph.walk() if node.op == "Loop")
        self._step_counts = {node.attrs["body"].inputs[0]: node.inputs[0] for node in loops}

    def is_inside(self, index: Tensor, data: Tensor, axis: int) -> bool:
        if data.shape is None:
            return False
        limit, size = self._limit(index), _extent(data, axis % data.rank)
        if isinstance(limit, int) and isinstance(size, int):
            return limit <= size
        return limit == size or limit == 0

    def _limit(self, index: Tensor) -> Extent | None:
        """The size of an axis that the index is sure to fit."""
        while index.node and (index.node.op in _MOVING or _is_widening(index.node)):
            index = operands(index.node)[0]
        if index.const is not None:
            return size_needed(index)
        if count := self._step_counts.get(index):
            return _held_in(count)
        node = index.node
        if node is None:
            return None
        if _counts_from_zero(node):
            return _held_in(operands(node)[1])
        source = operands(node)[0] if node.inputs and node.inputs[0] else None
        if source is None or not source.shape:
            return None
        if node.op in ("ArgMax", "ArgMin") or (node.op == "NonZero" and source.rank == 1):
            return _extent(source, node.attrs.get("axis", 0) % source.rank)
        if node.op == "TopK" and index is node.outputs[1]:
            return _extent(source, node.attrs.get("axis", -1) % source.rank)
        return None


def size_needed(index: Tensor) -> int:
    """The least size of an axis that a constant index fits."""
    assert index.const is not None
    if not index.const.size:
        return 0
    return max(int(index.const.max()) + 1, -int(index.const.min()))


def guarding_condition(index: Tensor, data: Tensor, axis: int) -> Tensor | None:
    """The condition of the guard that `index` comes from, if it is `(index >= 0) & (index < size)` for this axis."""
    guard = index.node
    if guard is None or guard.op != "Guard" or data.shape is None:
        return None
    value, ok = operands(guard)
    parts = [part.node for part in operands(ok.node)] if ok.node and ok.node.op == "And" else []
    limits = {
        node.op: operands(node)[1] for node in parts if node and len(node.inputs) == 2 and node.inputs[0] is value
    }
    low, high = limits.get("GreaterOrEqual"), limits.get("Less")
    if low is None or high is None or low.shape != () or high.shape != ():
        return None
    return ok if _held_in(low) == 0 and _held_in(high) == _extent(data, axis % data.rank) else None


def _is_widening(node: Node) -> bool:
    return node.op == "Cast" and (operands(node)[0].dtype, node.outputs[0].dtype) == ("int32", "int64")


def _counts_from_zero(node: Node) -> bool:
    return node.op == "Range" and [_held_in(bound) for bound in operands(node)[::2]] == [0, 1]


def _held_in(scalar: Tensor, depth: int = _DEPTH) -> Extent:
    if scalar.const is not None and scalar.dtype == "int64":
        return int(scalar.const.item())
    source = next(iter(size_sources(scalar)), None)
    return scalar if source is None else _extent(source.tensor, source.axis, depth - 1)


def _extent(tensor: Tensor, axis: int, depth: int = _DEPTH) -> Extent:
    if (known := tensor.dims[axis]) is not None:
        return known
    node = tensor.node
    if node and depth > 0:
        if _counts_from_zero(node):
            return _held_in(operands(node)[1], depth)
        found = {_extent(operand, its_axis, depth - 1) for operand, its_axis in _axis_sources(node, axis)} - {1}
        if len(found) == 1:
            return found.pop()
    return SizeOf(tensor, axis)


def _axis_sources(node: Node, axis: int) -> list[tuple[Tensor, int]]:
    """The axes of its operands that broadcast to an axis of the node's result; none if that is not known."""
    given, rank = operands(node), node.outputs[0].rank if node.outputs[0].shape is not None else 0
    if any(tensor.shape is None for tensor in given):
        return []
    if node.op in _SHAPED_AS_FIRST or (node.op == "MatMul" and given[1].rank == 2 and axis < rank - 1):
        return [(given[0], axis)]
    if node.op in _BROADCASTING:
        return [(tensor, axis - rank + tensor.rank) for tensor in given if axis >= rank - tensor.rank]
    if node.op == "Transpose" and "perm" in node.attrs:
        return [(given[0], node.attrs["perm"][axis])]
    if node.op == "Unsqueeze" and given[1].const is not None:
        return [(given[0], axis - int((given[1].const % rank < axis).sum()))]
    return []

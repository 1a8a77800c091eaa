"""ONNX Runtime's int64 Max, Min, Clip, Sign, ReduceMax and ReduceMin misorder values that differ in bit 31, and its
int64 ReduceSum goes through float64. Sizes and positions never get that large, and keep the plain op.
"""

from __future__ import annotations

import functools

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Lowered, Node, Tensor
from modelio.converters.onnx.rewrites.engine import View, operands

OPS = frozenset("Max Min Clip Sign Relu ReduceMax ReduceMin ReduceSum".split())
_WORD = 2**32
_LARGEST_SIZE_CONSTANT = 2**20
_COUNTERS = frozenset("Shape Size NonZero ArgMax ArgMin NonMaxSuppression SequenceLength".split())
# Each element of the result is one of the first operand's.
_MOVES = frozenset(
    "Guard Reshape Squeeze Unsqueeze Flatten Transpose Expand Tile Slice Split Gather GatherElements GatherND "
    "ReduceMax ReduceMin".split()
)
_SUMS = frozenset("Add Sub Neg Abs Div Mod Max Min Concat Range CumSum ReduceSum".split())


def at_risk(lowered: Lowered) -> list[Node]:
    """The nodes of `OPS` whose int64 operands may be larger than an int32."""
    nodes = [node for node in lowered.graph.walk() if node.outputs and node.outputs[0].dtype == "int64"]
    if not any(node.op in OPS for node in nodes):
        return []
    offsets = {name for port in lowered.inputs for name in port.lod}
    sizes = {tensor for tensor in lowered.graph.inputs if tensor.name in offsets}
    widened: set[Tensor] = set()  # from int32: these fit, but a sum of them may not

    def is_size(x: Tensor) -> bool:
        if x.const is None:
            return x in sizes
        return bool(((x.const >= -_LARGEST_SIZE_CONSTANT) & (x.const <= _LARGEST_SIZE_CONSTANT)).all())

    found = []
    for node in nodes:
        data = _data(node)
        cast_from = data[0].dtype if node.op == "Cast" else None
        if node.op == "Relu" or (node.op in OPS and not all(x in widened or is_size(x) for x in data)):
            found.append(node)  # Relu has no int64 kernel at all
        keeps_sizes = node.op in _MOVES or node.op in _SUMS
        if node.op in _COUNTERS or cast_from == "bool" or (keeps_sizes and all(map(is_size, data))):
            sizes.update(node.outputs)
        elif cast_from == "int32" or (node.op in _MOVES and data[0] in widened):
            widened.update(node.outputs)
    return found


def _data(node: Node) -> list[Tensor]:
    """The operands whose values reach the result, without axes, bounds and indices."""
    return operands(node)[:1] if node.op in _MOVES or node.op == "ReduceSum" else operands(node)


def _larger(a: Tensor, b: Tensor) -> Tensor:
    return g.where(a < b, b, a)


def _smaller(a: Tensor, b: Tensor) -> Tensor:
    return g.where(a > b, b, a)


def without_the_faulty_kernel(node: Node, _view: View) -> Tensor:
    """Max(a, b) -> Where(a < b, b, a), and ReduceSum(x) -> ReduceSum(high words) * 2**32 + ReduceSum(low words)."""
    x = operands(node)[0]
    match node.op:
        case "Max":
            return functools.reduce(_larger, operands(node))
        case "Min":
            return functools.reduce(_smaller, operands(node))
        case "Relu":
            return _larger(x, g.const(0))
        case "Sign":
            return g.cast(x > 0, x.dtype) - g.cast(x < 0, x.dtype)
        case "Clip":
            for bound, keep in zip(node.inputs[1:], (_larger, _smaller)):
                x = keep(x, bound) if bound else x
            return x
        case "ReduceSum":
            high = x / _WORD
            return _reduced(node, high) * _WORD + _reduced(node, x - high * _WORD)
    high, low = g.cast(x // _WORD, "float64"), g.cast(x % _WORD, "float64")
    loser = -1 if node.op == "ReduceMax" else _WORD
    low = g.where(g.equal(high, _reduced(node, high, keepdims=1)), low, loser)
    return g.cast(_reduced(node, high), "int64") * _WORD + g.cast(_reduced(node, low), "int64")


def _reduced(like: Node, x: Tensor, **attrs: int) -> Tensor:
    return g.op(like.op, x, *like.inputs[1:], **(like.attrs | attrs))

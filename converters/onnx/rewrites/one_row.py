"""When only the first or last row of a result is used, as in a text classifier, compute only that row."""

from __future__ import annotations

import collections
import heapq

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.rewrites.engine import View, operands

_ELEMENTWISE = frozenset("Add Sub Mul Div Relu Gelu Erf Tanh Sigmoid HardSigmoid LeakyRelu Sqrt Cast Neg".split())
_MAX_NODES = 256


def _picked_row(node: Node) -> tuple[int, int] | None:
    """The axis and index, 0 or -1: those two mean the same in an operand that broadcasts."""
    x, *rest = operands(node)
    settings = [t.const.reshape(-1).tolist() for t in rest if t.const is not None and t.const.size == 1]
    if x.shape is None or len(settings) < len(rest):
        return None
    if node.op == "Gather":
        return (node.attrs.get("axis", 0) % x.rank, settings[0][0]) if settings[0][0] in (0, -1) else None
    start, end, *optional = (setting[0] for setting in settings)
    axis = optional[0] if optional else 0
    step = optional[1] if len(optional) > 1 else 1
    is_one_row = step == 1 and ((start, end) == (0, 1) or (start == -1 and end >= 2**31 - 1))
    return (axis % x.rank, start) if is_one_row else None


def _operand_axes(node: Node, axis: int) -> dict[int, int] | None:
    """Which operands to cut, and along which axis, for one row of the result; None if that cannot be done."""
    inputs, rank = operands(node), node.outputs[0].rank
    if any(tensor.shape is None for tensor in inputs):
        return None
    has_one_step = node.op in ("QuantizeLinear", "DequantizeLinear") and inputs[1].rank == 0
    if node.op in _ELEMENTWISE or has_one_step:
        own = {n: axis - rank + tensor.rank for n, tensor in enumerate(inputs)}
        return {n: at for n, at in own.items() if at >= 0 and inputs[n].dims[at] != 1}
    if node.op == "Transpose" and "perm" in node.attrs:
        return {0: node.attrs["perm"][axis]}
    if node.op == "MatMul" and axis == rank - 2 and min(inputs[0].rank, inputs[1].rank) >= 2:
        return {0: inputs[0].rank - 2}
    if node.op == "Softmax" and axis != node.attrs.get("axis", -1) % rank:
        return {0: axis}
    if node.op == "LayerNormalization" and axis < node.attrs.get("axis", -1) % rank:
        return {0: axis} if all(tensor.rank < rank - axis for tensor in inputs[1:]) else None
    if node.op == "Reshape" and not node.attrs.get("allowzero") and (target := inputs[1].const) is not None:
        return None if target[: axis + 1].any() else {0: axis}
    return None


def only_the_used_row(node: Node, view: View) -> Tensor | None:
    """Gelu(x @ w + b)[:, 0] -> Gelu(x[:, :1] @ w + b)[:, 0], as far back as rows do not mix."""
    picked, source = _picked_row(node), operands(node)[0]
    if picked is None or source.dims[picked[0]] == 1 or source.node not in view.position:
        return None
    # From the last node back: one joins the region once all its readers want the same row of it.
    wanted = collections.Counter([(source, picked[0])])
    waiting, tensors = [-view.position[source.node]], {view.position[source.node]: (source, picked[0])}
    region: list[tuple[Node, int, dict[int, int]]] = []
    while waiting and len(region) < _MAX_NODES:
        tensor, axis = tensors[-heapq.heappop(waiting)]
        maker = view.maker(tensor, uses=wanted[tensor, axis])
        if maker is None or (cuts := _operand_axes(maker, axis)) is None:
            continue
        region.append((maker, axis, cuts))
        for n, at in cuts.items():
            operand = operands(maker)[n]
            wanted[operand, at] += 1
            if operand.node in view.position and view.position[operand.node] not in tensors:
                tensors[view.position[operand.node]] = operand, at
                heapq.heappush(waiting, -view.position[operand.node])
    if not any(maker.op == "MatMul" for maker, _, _ in region):
        return None
    rows: dict[tuple[Tensor, int], Tensor] = {}

    def row(tensor: Tensor, axis: int) -> Tensor:
        return rows.get((tensor, axis)) or g.narrow(tensor, axis, picked[1], 1 if picked[1] == 0 else g.END)

    for maker, axis, cuts in reversed(region):
        inputs = [row(tensor, cuts[n]) if n in cuts else tensor for n, tensor in enumerate(operands(maker))]
        with view.coming_from(maker):
            rows[maker.outputs[0], axis] = g.op(maker.op, *inputs, **maker.attrs)
    result = row(source, picked[0])
    return result if node.op == "Slice" else g.op("Gather", result, node.inputs[1], **node.attrs)

"""Nodes that are right by the standard, and that ONNX Runtime would compute wrongly or end the process on."""

from __future__ import annotations

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import active
from modelio.converters.onnx.ir.graph import OWN_DOMAIN, Node, Tensor
from modelio.converters.onnx.rewrites.engine import View, operands
from modelio.model import dtypes

_EMPTY_INPUT = {
    "ConvTranspose": "its input has an empty axis",
    "InstanceNormalization": "its input has no elements to normalise over",
    **dict.fromkeys(("LSTM", "GRU", "RNN"), "its input has no sequences or no steps"),
}


def _axes_that_may_be_empty(node: Node) -> list[int]:
    x = operands(node)[0]
    if x.shape is None or (node.op == "ConvTranspose" and x.rank != 5):
        return []
    first = 0 if node.op in ("LSTM", "GRU", "RNN") else 2
    return [axis for axis in range(first, x.rank) if not x.dims[axis]]


def crashes_if_empty(node: Node) -> bool:
    return node.op in _EMPTY_INPUT and bool(_axes_that_may_be_empty(node))


def with_checked_input(node: Node, _view: View) -> list[Tensor]:
    """LSTM(x) -> LSTM(Guard(x, it is not empty)), so that the run fails and the process goes on."""
    x = operands(node)[0]
    count = g.product([g.dim(x, axis) for axis in _axes_that_may_be_empty(node)])
    # Not `g.guard`, which would expand it here: each target has its own way.
    guard = Node("Guard", [x, g.cast(count > 0, "bool")], [Tensor(x.dtype, x.shape)], {}, domain=OWN_DOMAIN)
    guard.failure = _EMPTY_INPUT[node.op]
    (checked,) = active().append(guard)
    return g.ops(node.op, len(node.outputs), checked, *node.inputs[1:], **node.attrs)


def may_count_below_zero(node: Node) -> bool:
    if node.op != "Range" or dtypes.is_float(node.outputs[0].dtype):
        return False
    start, _, step = (tensor.const for tensor in operands(node))
    return start is None or step is None or bool(start < 0 or step <= 0)


def range_apart_from_gather(node: Node, _view: View) -> Tensor:
    """Range(a, b, s) -> -Range(-a, -b, -s). Range and Gather would fuse into a Slice, which reads -1 as the last."""
    return -g.op("Range", *(-bound for bound in operands(node)))


def scales_without_bound(node: Node) -> bool:
    """Whether a float64 is multiplied or divided by one number, to a factor that float32 cannot hold."""
    if node.op not in ("Mul", "Div") or node.outputs[0].dtype != "float64":
        return False
    numbers = [x.const for x in operands(node) if x.const is not None and x.const.size == 1]
    with np.errstate(all="ignore"):
        return any(not np.isfinite(np.float32(n if node.op == "Mul" else 1 / n)).all() for n in numbers)


def scaling_apart_from_matmul(node: Node, _view: View) -> Tensor:
    """x / c -> -(-x / c). Next to a MatMul it would become that op's factor, which must be a finite float32."""
    left, right = operands(node)
    return -(g.op(node.op, -left, right) if left.const is None else g.op(node.op, left, -right))


def rounds_float_weights(node: Node) -> bool:
    if node.op not in ("Conv", "ConvTranspose", "Gemm"):
        return False
    x, weights = (tensor.node.op if tensor.node else "" for tensor in operands(node)[:2])
    return x == "DequantizeLinear" and weights != "DequantizeLinear"


def with_float_input(node: Node, _view: View) -> Tensor:
    """Conv(DequantizeLinear(q), w) -> Conv(-DequantizeLinear(q), -w). Between quantised ops, w would be rounded."""
    x, weights = operands(node)[:2]
    return g.op(node.op, -x, -weights, *node.inputs[2:], **node.attrs)

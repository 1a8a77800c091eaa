"""Computes derived weights now. ONNX Runtime would do it as it loads, but other consumers expect constants."""

from __future__ import annotations

from modelio.converters.onnx.ir import folding
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.rewrites.engine import View, operands


def precompute(node: Node, view: View) -> Tensor | None:
    """Conv(x, w * s) -> Conv(x, ws), where w and s are constants."""
    inputs, result = operands(node), node.outputs[0]
    size = folding.static_size(result.shape)
    if size is None or node.failure or not inputs or any(tensor.const is None for tensor in inputs):
        return None
    # Neither widen nor repeat weights, nor store a shared table twice.
    if result.dtype != inputs[0].dtype or size > 16 * sum(folding.static_size(t.shape) or 0 for t in inputs):
        return None
    if node.op in ("Transpose", "Reshape") and view.uses[inputs[0]] > 1 and size > 2**16:
        return None
    value = folding.fold(node.op, node.inputs, node.attrs, result, limit=2**40) if node.op != "Expand" else None
    return None if value is None else Tensor(result.dtype, value.shape, value)

"""Computes constants now. ONNX Runtime would do it as it loads, but other consumers expect them in the file."""

from __future__ import annotations

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir import folding
from modelio.converters.onnx.ir.graph import Graph, Node, Tensor
from modelio.converters.onnx.rewrites.engine import View, operands
from modelio.model import dtypes

_MAX_GROWTH = 2**22  # elements that a table may have beyond its operands'
_MAX_STEPS = 256
# Besides the ops of `folding`. None draws, quantises, or is slow in ONNX's reference implementation.
_BY_REFERENCE = """
    ArgMax ArgMin Clip Cos CumSum Erf Exp Flatten GatherElements GatherND IsInf IsNaN Log Loop NonZero Pad Pow
    Range Reciprocal ReduceMean Relu Resize Round ScatterElements ScatterND Sigmoid Sign Sin Size Softmax Split
    Tanh Tile Trilu Xor
"""
TABLE_OPS = f"{_BY_REFERENCE} {' '.join(folding.FOLDED)}"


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


def precompute_tables(node: Node, _view: View) -> list[Tensor] | None:
    """Sin(Range(0, 512) * f) -> a constant: anchors, masks and position codes, once the sizes are fixed."""
    inputs = node.reads()
    if any(tensor.const is None or dtypes.is_foreign(tensor.dtype) for tensor in inputs):
        return None
    given = sum(folding.static_size(tensor.shape) or 0 for tensor in inputs)
    size = folding.static_size(node.outputs[0].shape)
    if (size or 0) > given + _MAX_GROWTH or (node.op == "Cast" and inputs[0].is_param and given > _MAX_GROWTH):
        return None
    if node.op == "Loop" and not _is_short_and_steady(node):
        return None
    value = folding.fold(node.op, node.inputs, node.attrs, node.outputs[0], limit=2**40)
    values = _by_reference(node) if value is None else [value]
    if values is None:
        return None
    return [g.const(array, result.dtype) for array, result in zip(values, node.outputs)]


def _is_short_and_steady(loop: Node) -> bool:
    """Whether it takes a few steps of known ops, and gives only carried tensors of fixed shapes."""
    count = loop.inputs[0]
    if count is None or count.const is None or count.const > _MAX_STEPS or len(loop.outputs) > len(loop.inputs) - 2:
        return False
    known = set(TABLE_OPS.split()) - {"Loop"}
    is_steady = all(folding.static_size(tensor.shape) and not tensor.is_sequence for tensor in loop.outputs)
    return is_steady and all(node.op in known for node in loop.attrs["body"].nodes)


def _by_reference(node: Node) -> list[np.ndarray] | None:
    from onnx.reference import ReferenceEvaluator

    from modelio.converters.onnx.ir.serialize import serialize

    model = serialize(Graph([], [node], node.outputs), [f"result{n}" for n in range(len(node.outputs))]).model
    try:
        with np.errstate(all="ignore"):
            return [np.asarray(value) for value in ReferenceEvaluator(model).run(None, {})]
    except (ValueError, IndexError, TypeError):
        return None  # the node stays, and fails when and if it runs

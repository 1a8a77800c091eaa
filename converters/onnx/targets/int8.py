"""The form that a quantised model takes for each target.

Weights keep their DequantizeLinear only where a runtime can multiply them as integers; elsewhere they become
arithmetic, since ONNX Runtime would dequantise them in every run, or round a float input to suit them. Our own
kernels read that arithmetic. What is left becomes unsigned where ONNX Runtime's signed kernels could overflow.
"""

from __future__ import annotations

import collections

import numpy as np

from modelio.converters.onnx.ir.graph import Graph, Node, Tensor
from modelio.converters.onnx.library.int8 import PAIR_LIMIT, pair_sums
from modelio.converters.onnx.rewrites import quantized
from modelio.converters.onnx.rewrites.engine import View, apply_patterns, operands
from modelio.converters.onnx.rewrites.quantized import made_by
from modelio.converters.onnx.targets import Target

_VIEWS = ("Transpose", "Reshape", "Unsqueeze")


def prepare(graph: Graph, target: Target) -> None:
    if not any(node.op == "DequantizeLinear" or _casts_int8(node) for node in graph.walk()):
        return
    if target.lanes:
        apply_patterns(graph, [("Cast", quantized.rounding_as_pair), ("Mul", quantized.step_into_dequantization)])
    readers = _Readers(graph)
    weights = [node for node in graph.walk() if _dequantizes_weights(node)]
    kept = {node for node in weights if _stays_integer(node, readers, target)}
    spelled = set(weights) - kept
    is_portable = target.device == "standard" and not _multiplies_two_inputs(graph)
    is_portable = is_portable and all(_cannot_overflow(node, readers) for node in kept)

    def weights_by_arithmetic(node: Node, _view: View) -> Tensor | None:
        return quantized.weights_by_arithmetic(node) if node in spelled else None

    apply_patterns(graph, [("DequantizeLinear", weights_by_arithmetic)], rounds=1)
    apply_patterns(graph, [("Gather", quantized.rows_before_dequantizing)], rounds=1)
    apply_patterns(graph, [("QuantizeLinear", quantized.keep_both_roundings), ("Add", quantized.keep_bias_exact)])
    if not (target.tensorrt or is_portable):
        apply_patterns(graph, [("DequantizeLinear", quantized.as_unsigned)], rounds=1)


def _casts_int8(node: Node) -> bool:
    return node.op == "Cast" and operands(node)[0].dtype == "int8"


def _dequantizes_weights(node: Node) -> bool:
    return node.op == "DequantizeLinear" and operands(node)[0].const is not None and quantized.is_signed(node)


class _Readers:
    def __init__(self, graph: Graph) -> None:
        self._nodes: dict[Tensor, list[Node]] = collections.defaultdict(list)
        for node in graph.walk():
            for tensor in operands(node):
                self._nodes[tensor].append(node)

    def of(self, node: Node) -> list[Node]:
        return self._nodes[node.outputs[0]]

    def past_views(self, node: Node) -> list[Node]:
        return [last for one in self.of(node) for last in (self.past_views(one) if one.op in _VIEWS else [one])]


def _stays_integer(weights: Node, readers: _Readers, target: Target) -> bool:
    if target.lanes:
        return False
    is_for_others = target.device == "standard" or target.tensorrt
    for layer in readers.past_views(weights):
        has_rounded_input = made_by(layer.inputs[0], "DequantizeLinear") is not None
        if layer.op == "MatMul" and has_rounded_input:
            continue
        # ONNX Runtime has an integer convolution only where the result is rounded at once.
        is_fused = has_rounded_input and all(after.op == "QuantizeLinear" for after in readers.of(layer))
        if layer.op not in ("Conv", "ConvTranspose") or not (is_fused or (is_for_others and has_rounded_input)):
            return False
    return True


def _multiplies_two_inputs(graph: Graph) -> bool:
    """Whether a layer's second operand is rounded as it runs, so that nothing limits its pairs."""
    for node in graph.walk():
        second = node.inputs[1] if node.op in ("MatMul", "Conv") else None
        while source := made_by(second, *_VIEWS, "DequantizeLinear"):
            second = source.inputs[0]
        if second and second.dtype == "int8" and second.const is None:
            return True
    return False


def _cannot_overflow(weights: Node, readers: _Readers) -> bool:
    """Whether ONNX Runtime is exact with these weights signed, on any processor."""
    codes = np.asarray(operands(weights)[0].const)
    for layer in readers.past_views(weights):
        if layer.op != "MatMul":
            if any(after.op == "QuantizeLinear" for after in readers.of(layer)):
                return False
            continue
        swap = made_by(layer.inputs[1], "Transpose")
        if codes.ndim != 2 or (swap or layer).inputs[0 if swap else 1] is not weights.outputs[0]:
            return False
        if pair_sums(codes if swap else codes.T).max(initial=0) > PAIR_LIMIT:
            return False
    return True

"""Half precision for the heavy ops and what lies between them. Everything else stays float32."""

from __future__ import annotations

import re

import numpy as np

from modelio.converters.onnx.ir.builder import Builder
from modelio.converters.onnx.ir.graph import Graph, Node, Tensor
from modelio.model import dtypes

_HEAVY = frozenset("Conv ConvTranspose MatMul Gemm MultiHeadAttention".split())
# Rules also use products for exact work, such as transforms and box arithmetic; those keep their precision.
_LAYERS = re.compile(r"conv|matmul|^mul$|^fc$|linear_v2|^bmm$|attention|attn|feedforward|^einsum$")
# These are safe in half precision, but not worth a cast. Sums, norms, softmax, exp and powers are not among them.
# Nor is BatchNormalization, which CUDA has no kernel for unless its statistics are rounded too.
_LIGHT = frozenset(
    """
    Add Mul Relu LeakyRelu Clip HardSigmoid Sigmoid Tanh Gelu MaxPool AveragePool Resize Concat
    Reshape Transpose Squeeze Unsqueeze Slice Split Gather Flatten DepthToSpace Shape
    """.split()
)
_LARGEST = 65504.0
_LARGEST_OFFSET = 16.0  # a larger constant, such as a pixel position or a mask, would swallow what it is added to


def _largest(tensor: Tensor) -> float:
    return 0.0 if tensor.const is None else float(np.abs(tensor.const).max(initial=0))


def _data(node: Node) -> list[Tensor]:
    inputs = node.inputs[:1] if node.op == "Resize" else node.inputs
    return [tensor for tensor in inputs if tensor and tensor.dtype == "float32" and not tensor.is_sequence]


def _goes_half(node: Node, halves: dict[Tensor, Tensor]) -> bool:
    data = _data(node)
    if node.op in _HEAVY and data:
        is_layer = node.origin is not None and _LAYERS.search(node.origin.op)
        # A single filter is a head or a weighted sum of coordinates: cheap, and its digits show.
        is_head = node.op == "Conv" and data[1].shape is not None and data[1].shape[0] == 1
        # An attention mask can hold values past float16's range.
        is_masked = node.op == "MultiHeadAttention" and len(data) > 3
        return bool(is_layer) and not is_head and all(_largest(t) < _LARGEST for t in data[: 3 if is_masked else None])
    computed = [tensor for tensor in data if tensor.const is None]
    fits = all(_largest(tensor) <= _LARGEST_OFFSET for tensor in data)
    return node.op in _LIGHT and fits and bool(computed) and all(tensor in halves for tensor in computed)


def to_half(graph: Graph) -> None:
    """Relu(Conv(x, w)) -> Cast(Relu(Conv(Cast(x), w16))). The graph's inputs and outputs keep their dtypes."""
    halves: dict[Tensor, Tensor] = {}
    nodes, graph.nodes = graph.nodes, []
    with Builder(graph) as builder:

        def narrowed(tensor: Tensor, is_mask: bool) -> Tensor:
            if tensor.const is not None:
                return builder.const(np.maximum(tensor.const, -_LARGEST / 2) if is_mask else tensor.const, "float16")
            bounded = builder.op("Max", tensor, -_LARGEST / 2) if is_mask else tensor
            return halves.get(tensor) or builder.cast(bounded, "float16")

        for node in nodes:
            builder.origin = node.origin
            for inner in node.subgraphs():
                to_half(inner)
            if not _goes_half(node, halves):
                graph.nodes.append(node)
                continue
            data, wide = _data(node), node.outputs
            masks = node.inputs[5:] if node.op == "MultiHeadAttention" else []
            node.inputs = [narrowed(t, t in masks) if t and t in data else t for t in node.inputs]
            node.outputs = [Tensor("float16", t.shape) if t.dtype == "float32" else t for t in wide]
            builder.append(node)
            for original, half in zip(wide, node.outputs):
                if half is not original:
                    halves[original] = half
                    builder.append(Node("Cast", [half], [original], {"to": dtypes.TO_ONNX["float32"]}))
    graph.prune()

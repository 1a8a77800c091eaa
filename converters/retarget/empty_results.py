"""Paddle 3 loses a branch's result that has no elements, and fails on the op that reads it."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.retarget import paddle_ops as pd


def padded_branches(node: Node) -> list[Node]:
    """Lengthen each axis of an If's results that may be empty by one. Returns the nodes that cut that off again."""
    builder, sides, cuts = pd.builder(), list(node.subgraphs()), []
    builder.origin = node.origin
    for n, result in enumerate(node.outputs):
        if result.is_sequence or result.shape is None or all(result.shape):
            continue
        axes = [axis for axis, size in enumerate(result.shape) if not size]
        for side in sides:
            with builder.subgraph() as padding:
                side.outputs[n] = g.pad(side.outputs[n], dict.fromkeys(axes, (0, 1)))
            side.nodes += padding.nodes
        node.outputs[n] = padded = Tensor(result.dtype, tuple(size or None for size in result.shape))
        bounds = {"starts": [0] * len(axes), "ends": [-1] * len(axes)}
        with builder.subgraph() as cutting:
            cut = pd.op("slice", input=padded, axes=axes, **bounds, infer_flags=[1] * len(axes), decrease_axis=[])
        cuts += [*cutting.nodes, Node("Identity", [cut], [result], {})]
    return cuts

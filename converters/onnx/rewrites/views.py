"""Merges nodes that only rearrange a tensor. ONNX Runtime does so as it loads, but many toolchains do not."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.folding import static_size
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.rewrites.engine import View, operands

RESHAPES = "Reshape Squeeze Unsqueeze Flatten"


def one_transpose(node: Node, view: View) -> Tensor | None:
    """Transpose(Transpose(x, p), q) -> Transpose(x, p[q])"""
    inner = view.maker(node.inputs[0], "Transpose")
    if inner is None or "perm" not in inner.attrs or "perm" not in node.attrs:
        return None
    return g.transpose(operands(inner)[0], [inner.attrs["perm"][axis] for axis in node.attrs["perm"]])


def one_reshape(node: Node, view: View) -> Tensor | None:
    """Unsqueeze(Reshape(x)) -> Reshape(x), or x if that has the shape already. All sizes must be fixed."""
    x, result = operands(node)[0], node.outputs[0]
    if not static_size(result.shape):
        return None
    inner = view.maker(x, *RESHAPES.split())
    if inner is None:
        return x if x.shape == result.shape else None
    return g.reshape(operands(inner)[0], g.dims(result))


def nothing_to_do(node: Node, _view: View) -> Tensor | None:
    """Expand(x), Tile(x) or Slice(x) -> x, where the result has the same fixed shape and order."""
    x = operands(node)[0]
    steps = node.inputs[4] if node.op == "Slice" and len(node.inputs) > 4 else None
    is_forward = steps is None or (steps.const is not None and bool((steps.const > 0).all()))
    return x if is_forward and static_size(x.shape) and x.shape == node.outputs[0].shape else None

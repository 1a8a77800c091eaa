"""Other spellings for nodes that ONNX Runtime has no CUDA kernel for, and would run on the CPU."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.library.unrolled import DEFAULT_ACTIVATIONS, as_loop
from modelio.converters.onnx.rewrites.engine import View, operands


def recurrence_as_loop(node: Node, _view: View) -> list[Tensor] | None:
    """cuDNN has neither peepholes, other activations, nor the GRU of Paddle 1.x, which resets before its product.
    And in a plain RNN, or one that only runs backwards, ONNX Runtime does not hand it the lengths as it should.

    GRU(x, w, r) -> Loop over the steps of x, with a product by r in each
    """
    usual = DEFAULT_ACTIVATIONS[node.op] * 2
    activations = list(node.attrs.get("activations", usual))
    has_peepholes = len(node.inputs) > 7
    resets_first = node.op == "GRU" and not node.attrs.get("linear_before_reset")
    has_lengths = len(node.inputs) > 4 and node.inputs[4] is not None
    misreads_lengths = has_lengths and (node.op == "RNN" or node.attrs.get("direction") == "reverse")
    if has_peepholes or resets_first or misreads_lengths or activations != usual[: len(activations)]:
        return as_loop(node)
    return None


def dequantize_as_arithmetic(node: Node, _view: View) -> Tensor | None:
    """Weights with a scale per channel; ONNX Runtime then folds them as it loads.

    DequantizeLinear(w, scale, zero) -> (Cast(w) - zero) * scale
    """
    x, scale, *zero = operands(node)
    if x.const is None or scale.rank != 1 or "block_size" in node.attrs:
        return None
    trailing = range(1, x.rank - node.attrs.get("axis", 1) % x.rank)
    values = g.cast(x, scale.dtype)
    values = values - g.unsqueeze(g.cast(zero[0], scale.dtype), *trailing) if zero else values
    return values * g.unsqueeze(scale, *trailing)

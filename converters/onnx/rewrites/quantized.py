"""Keeps ONNX Runtime's integer kernels from changing the results of a quantised model."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.library import windows
from modelio.converters.onnx.rewrites.engine import View, operands


def _is_dequantized(x: Tensor) -> bool:
    return x.node is not None and x.node.op == "DequantizeLinear"


def _by_arithmetic(x: Tensor) -> Tensor | None:
    """A dequantised constant, or a view of one, without DequantizeLinear."""
    if x.node is None or x.node.op not in ("DequantizeLinear", "Transpose", "Reshape"):
        return None
    source, *settings = operands(x.node)
    if x.node.op != "DequantizeLinear":
        plain = _by_arithmetic(source)
        return plain and g.op(x.node.op, plain, *settings, **x.node.attrs)
    if source.const is None:
        return None
    step, zero = (windows.along(g.cast(t, x.dtype), x.node.attrs.get("axis", -1), source.rank) for t in settings)
    return (g.cast(source, x.dtype) - zero) * step


def keep_activations_exact(node: Node, _view: View) -> Tensor | None:
    """ONNX Runtime would round float activations to 8 bits to multiply them by quantised weights.

    x @ DequantizeLinear(w, step, zero) -> x @ ((Cast(w) - zero) * step)
    """
    x, weights = operands(node)
    plain = None if _is_dequantized(x) else _by_arithmetic(weights)
    return plain and x @ plain


def keep_bias_exact(node: Node, view: View) -> Tensor | None:
    """ONNX Runtime would round a bias that is added to a quantised product, but leaves a subtraction alone.

    a @ b + bias -> a @ b - (-bias)
    """
    for product, bias in (operands(node), operands(node)[::-1]):
        matmul = view.maker(product, "MatMul")
        if matmul and any(map(_is_dequantized, operands(matmul))):
            return product - -bias
    return None

"""Forms of int8 weights and inputs. Rules emit signed QuantizeLinear and DequantizeLinear with a zero point of 0."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import active
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.library import windows
from modelio.converters.onnx.rewrites.engine import View, operands
from modelio.model import dtypes

_UNSIGNED_ZERO = 128


class ScaledCodes(NamedTuple):
    """A constant that is `codes * factors`, where the factors broadcast."""

    codes: Tensor  # int8, as stored
    factors: np.ndarray  # of the same rank
    is_transposed: bool  # whether the constant is that matrix's transpose


def made_by(tensor: Tensor | None, *ops: str) -> Node | None:
    """The node that makes a tensor, if it is one of `ops`, whatever else reads it."""
    node = tensor.node if tensor else None
    return node if node and node.op in ops and not node.domain and not node.failure else None


def _number(tensor: Tensor) -> float | None:
    return tensor.const.item() if tensor.const is not None and tensor.const.size == 1 and tensor.rank <= 1 else None


def is_signed(node: Node) -> bool:
    """Whether a QuantizeLinear or DequantizeLinear has int8 codes, a zero point of 0 and constant steps."""
    _, step, *zero = operands(node)
    has_no_zero = len(zero) == 1 and zero[0].dtype == "int8" and zero[0].const is not None and not zero[0].const.any()
    return has_no_zero and step.dtype == "float32" and step.const is not None


def scaled_codes(tensor: Tensor) -> ScaledCodes | None:
    """Reads Cast(codes) * a * b ..., with perhaps a Transpose on the way."""
    if node := made_by(tensor, "Cast"):
        codes = operands(node)[0]
        is_stored = codes.dtype == "int8" and codes.const is not None and tensor.dtype == "float32"
        return ScaledCodes(codes, np.ones([1] * codes.rank, "float32"), False) if is_stored else None
    node = made_by(tensor, "Mul", "Div", "Transpose")
    if node is None or (inner := scaled_codes(operands(node)[0])) is None:
        return None
    if node.op == "Transpose":
        is_swap = inner.codes.rank == 2 and list(node.attrs.get("perm", [1, 0])) == [1, 0]
        return inner._replace(is_transposed=not inner.is_transposed) if is_swap else None
    factor = operands(node)[1].const
    if factor is None or tensor.shape != operands(node)[0].shape or factor.size > max(factor.shape, default=1):
        return None
    factor = factor.reshape((1,) * (inner.codes.rank - factor.ndim) + factor.shape)
    factor = factor.T if inner.is_transposed else factor
    with np.errstate(all="ignore"):
        return inner._replace(factors=inner.factors * factor if node.op == "Mul" else inner.factors / factor)


def rounding_as_pair(node: Node, _view: View) -> Tensor | None:
    """The arithmetic that stands for the two ops in a 3.x file.

    Cast(Cast(Min(Max(Round(x), -128), 127), int8), float32) -> DequantizeLinear(QuantizeLinear(x, 1), 1)
    """
    narrowing = made_by(node.inputs[0], "Cast")
    if not narrowing or (narrowing.outputs[0].dtype, node.outputs[0].dtype) != ("int8", "float32"):
        return None
    x = operands(narrowing)[0]
    for op, bound in (("Min", 127), ("Max", -128)):
        clip = made_by(x, op)
        if not clip or len(clip.inputs) != 2 or _number(operands(clip)[1]) != bound:
            return None
        x = operands(clip)[0]
    if (shift := made_by(x, "Add")) and _number(operands(shift)[1]) == 0:  # the zero point
        x = operands(shift)[0]
    if not (rounding := made_by(x, "Round")) or x.dtype != "float32" or x.shape != node.outputs[0].shape:
        return None
    one, zero = g.const(1.0), g.const(0, "int8")
    return g.op("DequantizeLinear", g.op("QuantizeLinear", operands(rounding)[0], one, zero), one, zero)


def step_into_dequantization(node: Node, _view: View) -> Tensor | None:
    """DequantizeLinear(codes, 1) * step -> DequantizeLinear(codes, step)"""
    x, step = operands(node)
    source, size = made_by(x, "DequantizeLinear"), _number(step)
    if not (source and size and size > 0 and x.shape and is_signed(source) and _number(operands(source)[1]) == 1):
        return None
    return g.op("DequantizeLinear", operands(source)[0], g.const(size, "float32"), g.const(0, "int8"))


def weights_by_arithmetic(node: Node) -> Tensor:
    """What every runtime folds as it loads, and other rewrites take for fixed weights.

    DequantizeLinear(codes, step) -> Cast(codes) * step
    """
    codes, step, _ = operands(node)
    steps, axis = np.asarray(step.const), node.attrs.get("axis", 1) % max(codes.rank, 1)
    steps = steps.reshape(-1, *[1] * (codes.rank - axis - 1)) if steps.ndim else steps
    # Appended as it is, since the builder would fold small codes into floats.
    cast = Node("Cast", [codes], [Tensor("float32", codes.shape)], {"to": dtypes.TO_ONNX["float32"]})
    return active().append(cast)[0] * g.const(steps)


def rows_before_dequantizing(node: Node, _view: View) -> Tensor | None:
    """An embedding stays int8 in memory.

    Gather(Cast(codes) * steps, ids) -> Cast(Gather(codes, ids)) * Gather(steps, ids)
    """
    table, ids = operands(node)
    found = scaled_codes(table)
    if not found or found.is_transposed or table.rank != 2 or node.attrs.get("axis", 0) % 2 or ids.const is not None:
        return None
    steps = g.const(found.factors)
    factors = g.gather(steps, ids) if steps.dims[0] != 1 else g.squeeze(steps, 0)
    return g.cast(g.gather(found.codes, ids), "float32") * factors


def as_unsigned(node: Node, _view: View) -> Tensor | None:
    """DequantizeLinear(QuantizeLinear(x, s, int8 0), s, int8 0) -> the same two with uint8 128, and so for weights."""
    if not is_signed(node):
        return None
    codes, step, zero = operands(node)
    if codes.const is not None:
        unsigned = g.const(codes.const.view("uint8") ^ np.uint8(_UNSIGNED_ZERO))
    elif (source := made_by(codes, "QuantizeLinear")) and is_signed(source):
        x, own_step, own_zero = operands(source)
        unsigned = g.op("QuantizeLinear", x, own_step, _unsigned_like(own_zero), **source.attrs)
    else:
        unsigned = g.cast(g.cast(codes, "float32") + _UNSIGNED_ZERO, "uint8")
    return g.op("DequantizeLinear", unsigned, step, _unsigned_like(zero), **node.attrs)


def _unsigned_like(zero: Tensor) -> Tensor:
    return g.const(np.full_like(zero.const, _UNSIGNED_ZERO, "uint8"))


def keep_both_roundings(node: Node, _view: View) -> Tensor | None:
    """ONNX Runtime would merge two roundings in a row into one.

    QuantizeLinear(DequantizeLinear(codes), step) -> Cast(Clip(Round(DequantizeLinear(codes) / step)))
    """
    x, step, *_ = operands(node)
    if not made_by(x, "DequantizeLinear") or not is_signed(node):
        return None
    along = windows.along(step, node.attrs.get("axis", 1), x.rank) if step.rank else step
    return g.cast(g.op("Clip", g.op("Round", x / along), -128, 127), "int8")


def keep_bias_exact(node: Node, view: View) -> Tensor | None:
    """ONNX Runtime would round a bias that is added to a quantised product, but leaves a subtraction alone.

    a @ b + bias -> a @ b - (-bias)
    """
    for product, bias in (operands(node), operands(node)[::-1]):
        matmul = view.maker(product, "MatMul")
        if matmul and all(map(_is_dequantized, operands(matmul))):
            return product - -bias
    return None


def _is_dequantized(tensor: Tensor) -> bool:
    while view := made_by(tensor, "Transpose", "Reshape"):
        tensor = operands(view)[0]
    return made_by(tensor, "DequantizeLinear") is not None

"""The spellings that other runtimes and chip toolchains know, and fuse with the convolution before them."""

from __future__ import annotations

import math

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.rewrites.affine import chain_to
from modelio.converters.onnx.rewrites.engine import View, operands


def as_hard_swish(node: Node, view: View) -> Tensor | None:
    """x * HardSigmoid(x, 1/6, 1/2) -> HardSwish(x)"""
    for x, other in (operands(node), operands(node)[::-1]):
        gate = view.maker(other, "HardSigmoid")
        if gate and gate.inputs[0] is x:
            slope, offset = gate.attrs.get("alpha", 0.2), gate.attrs.get("beta", 0.5)
            if math.isclose(slope, 1 / 6, rel_tol=3e-7) and offset == 0.5:
                return g.op("HardSwish", x)
    return None


def as_scale_and_shift(node: Node, view: View) -> Tensor | None:
    """(x * a + b) * c -> x * s + t, with one number for s or t where all channels have the same."""
    affine = chain_to(node, view)
    if affine is None:
        return None
    has_scale, has_shift = bool((affine.scale != 1).any()), bool(affine.shift.any())
    if affine.steps <= [has_scale, has_shift].count(True):
        return None

    def operand(values: np.ndarray) -> np.ndarray:
        values = values.astype("float32")
        return values[:1] if (values == values[0]).all() else values.reshape(1, -1, *[1] * (affine.x.rank - 2))

    scaled = affine.x * operand(affine.scale) if has_scale else affine.x
    return scaled + operand(affine.shift) if has_shift else scaled


def bias_as_vector(node: Node, _view: View) -> Tensor | None:
    """MatMul(x, w) + b[1, 1, n] -> MatMul(x, w) + b[n], which is all that a Gemm takes."""
    product, bias = operands(node)
    if product.node is None or product.node.op != "MatMul" or bias.const is None or product.shape is None:
        return None
    is_row = 1 < bias.rank <= product.rank and bias.const.size == bias.dims[-1]
    return product + bias.const.reshape(-1) if is_row else None


def padding_row_as_zeros(node: Node, view: View) -> Tensor | None:
    """Where(Unsqueeze(ids == p), 0, Gather(w, ids)) -> Gather(w with zeros in row p, ids)"""
    mask, zero, rows = operands(node)
    lookup, column = view.maker(rows, "Gather"), mask.node
    is_padding = operands(column)[0].node if column and column.op == "Unsqueeze" else None
    if not (lookup and is_padding and is_padding.op == "Equal" and zero.const is not None and zero.shape == ()):
        return None
    (table, ids), (compared, padding) = operands(lookup), operands(is_padding)
    if compared is not ids or table.const is None or padding.const is None or padding.shape != ():
        return None
    is_last_axis = column is not None and ids.shape is not None and mask.shape == (*ids.shape, 1)
    if zero.const or table.rank != 2 or lookup.attrs.get("axis") or not is_last_axis or padding.const < 0:
        return None
    if padding.const >= len(table.const) or (view.uses[table] > 1 and table.const[padding.const].any()):
        return None
    if not table.const[padding.const].any():
        return rows
    values = table.const.copy()
    values[padding.const] = 0
    return g.gather(Tensor(table.dtype, table.shape, values, name=table.name), ids)

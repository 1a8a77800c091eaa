"""Per-channel scales and shifts around convolutions.

New weights are written as arithmetic on the old ones, which ONNX Runtime folds as it loads. The graph thus keeps
pointing into the weights file.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.rewrites.engine import View, operands

AFFINE_OPS = "Add Sub Mul Div"
_MAX_CHANNELS = 2**20
_MAX_CHAIN = 8


class Affine(NamedTuple):
    """`x * scale + shift`, with a value per channel; `steps` nodes computed it."""

    x: Tensor
    scale: np.ndarray
    shift: np.ndarray
    steps: int


def _per_channel(constant: Tensor, x: Tensor) -> np.ndarray | None:
    if constant.const is None or constant.rank > x.rank:
        return None
    sizes = (1,) * (x.rank - constant.rank) + constant.const.shape
    if constant.const.size != sizes[1] or sizes[1] not in (1, x.dims[1]):
        return None
    return np.broadcast_to(constant.const.reshape(-1).astype("float64"), x.dims[1] or 0)


def one_step(node: Node) -> Affine | None:
    if len(node.outputs) > 1:
        return None
    x, *others = operands(node)
    if node.op in ("Add", "Mul") and x.const is not None:
        x, others = others[0], [x]
    if x.dtype != "float32" or x.shape is None or x.rank < 3 or not 0 < (x.dims[1] or 0) <= _MAX_CHANNELS:
        return None
    ones, zeros = np.ones(x.dims[1] or 0), np.zeros(x.dims[1] or 0)
    if node.op == "BatchNormalization":
        known = [t.const.astype("float64") for t in others if t.const is not None]
        if len(known) < 4:
            return None
        scale = known[0] / np.sqrt(known[3] + node.attrs.get("epsilon", 1e-5))
        return Affine(x, scale, known[1] - known[2] * scale, 1)
    value = _per_channel(others[0], x)
    if value is None:
        return None
    scale, shift = {"Add": (ones, value), "Sub": (ones, -value), "Mul": (value, zeros), "Div": (1 / value, zeros)}[
        node.op
    ]
    return Affine(x, scale, shift, 1)


def chain_to(node: Node | None, view: View) -> Affine | None:
    """The run of per-channel steps that ends at `node`, as one."""
    found = None
    with np.errstate(all="ignore"):
        while node and (step := one_step(node)):
            if found:
                step = Affine(step.x, step.scale * found.scale, step.shift * found.scale + found.shift, found.steps + 1)
            # Far from 1, a factor could overflow or vanish when it meets the weights.
            if not (np.abs(step.scale).max() < 1e12 and np.abs(step.shift).max() < 1e12) or step.steps > _MAX_CHAIN:
                break
            found, node = step, view.maker(step.x, "BatchNormalization", *AFFINE_OPS.split())
    return found


def chain_of(tensor: Tensor, view: View) -> Affine | None:
    return chain_to(view.maker(tensor, "BatchNormalization", *AFFINE_OPS.split()), view)


def fixed_conv(node: Node | None, view: View) -> tuple[Tensor, Tensor, Tensor | None] | None:
    """The input, weights and bias of a float32 convolution whose weights are known when it loads."""
    if node is None or not all(map(view.is_fixed, node.inputs[1:])):
        return None
    x, weights, *bias = operands(node)
    known = weights.dtype == "float32" and weights.shape is not None and None not in weights.shape
    return (x, weights, bias[0] if bias else None) if known else None


def _floats(values: np.ndarray, *shape: int) -> Tensor:
    return g.const(values.astype("float32").reshape(shape or -1))


def into_conv_before(node: Node, view: View) -> Tensor | None:
    """Conv(x, w, c) * s + b -> Conv(x, w * s, c * s + b), with which an activation can then fuse."""
    affine = chain_to(node, view)
    conv = view.maker(affine.x, "Conv", "ConvTranspose") if affine else None
    if not (affine and conv and (parts := fixed_conv(conv, view))):
        return None
    x, weights, bias = parts
    if conv.op == "ConvTranspose" and conv.attrs.get("group", 1) != 1:
        return None
    if (affine.scale != 1).any():
        weights = weights * _floats(affine.scale, -1, *[1] * (weights.rank - (1 if conv.op == "Conv" else 2)))
        bias = bias and bias * _floats(affine.scale)
    shift = _floats(affine.shift)
    with view.coming_from(conv):
        return g.op(conv.op, x, weights, bias + shift if bias else shift, **conv.attrs)


def is_unpadded(conv: Node) -> bool:
    return not any(conv.attrs.get("pads", ())) and conv.attrs.get("auto_pad", "NOTSET") in ("NOTSET", "VALID")


def into_conv_after(node: Node, view: View) -> Tensor | None:
    """Conv(x * s + b, w, c) -> Conv(x, w * s, c + sum(w * b)), unless padding would have to hold b."""
    parts = fixed_conv(node, view)
    affine = chain_of(parts[0], view) if parts else None
    if not (parts and affine) or (affine.shift.any() and not is_unpadded(node)):
        return None
    # Folding a shift that dwarfs the scale would subtract large sums from each other.
    if np.abs(affine.shift).max() > 64 * np.abs(affine.scale).max():
        return None
    _, weights, bias = parts
    groups, count = node.attrs.get("group", 1), weights.dims[0] or 0

    def per_filter(values: np.ndarray) -> Tensor:
        rows = values.reshape(groups, -1)
        rows = rows if groups == 1 else np.repeat(rows, count // groups, axis=0)
        return _floats(rows, *rows.shape, *[1] * (weights.rank - 2))

    if affine.shift.any():
        moved = g.reduce("Sum", weights * per_filter(affine.shift), range(1, weights.rank))
        bias = bias + moved if bias else moved
    return g.op("Conv", affine.x, weights * per_filter(affine.scale), bias, **node.attrs)


def as_one_normalization(node: Node, view: View) -> Tensor | None:
    """x * s + b -> BatchNormalization(x, s, b, 0, 1): one pass, which ONNX Runtime keeps in its blocked layout."""
    affine = chain_to(node, view)
    if affine is None or affine.x.rank != 4 or not _follows_conv(affine.x):
        return None
    zeros, ones = np.zeros_like(affine.scale), np.ones_like(affine.scale)
    return g.op("BatchNormalization", affine.x, *map(_floats, (affine.scale, affine.shift, zeros, ones)), epsilon=0.0)


def _follows_conv(tensor: Tensor, depth: int = 3) -> bool:
    node = tensor.node
    if node is None or node.op == "Conv":
        return node is not None
    return depth > 0 and any(_follows_conv(operand, depth - 1) for operand in operands(node)[:2])

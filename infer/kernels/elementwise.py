"""Patterns for arithmetic in which a pixel depends on no other."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.rewrites.engine import View, operands
from modelio.infer.kernels.layout import CHANNELS_LAST, FEW_CHANNELS, Held, Layout, is_map
from modelio.infer.kernels.steps import Activation, Kind, Step, Window

ACTIVATIONS = "Relu Clip LeakyRelu HardSigmoid HardSwish Sigmoid Gelu"
OTHER_FUNCTIONS = "Tanh Erf Softplus Elu Selu Abs Neg LeakyRelu"
_GATED = {Activation.SIGMOID: Activation.SWISH, Activation.HARD_SIGMOID: Activation.HARD_SWISH}


def _activation_of(node: Node) -> tuple[Activation, float, float] | None:
    """With its alpha and beta."""
    attrs = node.attrs
    match node.op:
        case "Relu":
            return Activation.RELU, 0, 0
        case "Sigmoid":
            return Activation.SIGMOID, 0, 0
        case "HardSwish":
            return Activation.HARD_SWISH, 1 / 6, 0.5
        case "HardSigmoid":
            return Activation.HARD_SIGMOID, attrs.get("alpha", 0.2), attrs.get("beta", 0.5)
        case "LeakyRelu" if 1e-30 < attrs.get("alpha", 0.01) <= 1:
            return Activation.LEAKY_RELU, attrs.get("alpha", 0.01), 0
        case "Gelu":
            return Activation.GELU_TANH if attrs.get("approximate") == "tanh" else Activation.GELU, 0, 0
        case "Clip":
            bounds = [t.const.item() for t in node.inputs[1:] if t and t.const is not None and t.const.size == 1]
            if len(bounds) == 2 and bounds[0] <= bounds[1]:
                return Activation.CLIP, bounds[0], bounds[1]
    return None


def activate(layout: Layout, node: Node, _view: View) -> Tensor | None:
    x = layout.behind(node.inputs[0])
    if not x or not (found := _activation_of(node)):
        return None
    step = Step(Kind.ACTIVATE, x.channels, x.channels, activation=found[0], alpha=found[1], beta=found[2])
    return layout.plain(layout.layer(step, x))


def apply_in_place(layout: Layout, node: Node, _view: View) -> Tensor | None:
    """ONNX Runtime's own functions of each element work on a held tensor as it is."""
    x = layout.behind(node.inputs[0])
    if not x or x.channels < FEW_CHANNELS or x.data is node.inputs[0]:
        return None
    return layout.plain(x._replace(data=g.op(node.op, x.data, **node.attrs)))


def gate_by_itself(layout: Layout, node: Node, _view: View) -> Tensor | None:
    """x * sigmoid(x) is one activation, and so is its hard form."""
    pair = [layout.behind(tensor) for tensor in node.inputs]
    for x, gate in (pair, pair[::-1]):
        if not (x and gate and (step := gate.step) and step.kind == Kind.ACTIVATE):
            continue
        if gate.source is x.data and gate.axes == x.axes and step.activation in _GATED:
            return layout.plain(layout.layer(dataclasses.replace(step, activation=_GATED[step.activation]), x))
    return None


def _along_channels(layout: Layout, tensor: Tensor, axes: str, channels: int, view: View) -> np.ndarray | None:
    """A constant's value for each channel, if it varies along no other axis."""
    if tensor.shape is None or tensor.rank > len(axes):
        return None
    sizes = dict(zip(axes[::-1], tensor.dims[::-1]))
    if sizes.pop("c", 1) not in (1, channels) or set(sizes.values()) - {1}:
        return None
    value = layout.value(tensor, view)
    return None if value is None else np.broadcast_to(value.reshape(-1), channels)


def scaled(layout: Layout, x: Held, factor: np.ndarray | float, shift: np.ndarray | float) -> Tensor:
    rows = np.stack([np.broadcast_to(factor, x.channels), np.broadcast_to(shift, x.channels)])
    return layout.plain(layout.layer(Step(Kind.ACTIVATE, x.channels, x.channels, scale=layout.per_channel(rows)), x))


def scale_or_shift(layout: Layout, node: Node, view: View) -> Tensor | None:
    """Each of these rounds exactly as the op does. Adding -0 keeps the sign of a zero."""
    first, second = operands(node)
    is_reversed = layout.behind(first) is None
    x = layout.behind(second if is_reversed else first)
    value = _along_channels(layout, first if is_reversed else second, x.axes, x.channels, view) if x else None
    if x is None or value is None:
        return None
    if node.op == "Add":
        return scaled(layout, x, 1, value)
    if node.op == "Sub":
        return scaled(layout, x, -1, value) if is_reversed else scaled(layout, x, 1, -value)
    if node.op == "Mul":
        return scaled(layout, x, value, -0.0)
    fractions, exponents = np.frexp(value)
    has_exact_inverse = (np.abs(fractions) == 0.5).all() and (np.abs(exponents) < 100).all()
    return scaled(layout, x, 1 / value, -0.0) if has_exact_inverse and not is_reversed else None


def batch_normalize(layout: Layout, node: Node, view: View) -> Tensor | None:
    x = layout.behind(node.inputs[0])
    if not x or x.axes[1] != "c" or len(node.outputs) > 1 or node.attrs.get("training_mode"):
        return None
    values = [layout.value(tensor, view) for tensor in operands(node)[1:]]
    known = [value.astype("float64") for value in values if value is not None and value.shape == (x.channels,)]
    if len(known) != 4:
        return None
    gain, bias, mean, variance = known
    with np.errstate(all="ignore"):
        factor = gain / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
        shift = bias - mean * factor
    return scaled(layout, x, factor, shift) if (np.abs([factor, shift]) < 1e30).all() else None


def combine(layout: Layout, node: Node, _view: View) -> Tensor | None:
    """A sum or a product of two maps with the same channels. The kernel broadcasts the other axes as it runs."""
    pair = operands(node)
    held = max(filter(None, map(layout.behind, pair)), key=lambda one: one.age, default=None)
    if not held or not all(is_map(tensor) and tensor.rank == len(held.axes) for tensor in pair):
        return None
    if any(tensor.dims[held.axes.index("c")] != held.channels for tensor in pair):
        return None

    def claim_to_lead(tensor: Tensor) -> tuple[int, bool, int]:
        one = layout.behind(tensor)
        return -tensor.dims.count(1), not (one and _is_upsampled(one)), one.age if one else -1

    other, x = (layout.enter(tensor, held.axes) for tensor in sorted(pair, key=claim_to_lead))
    step = Step(Kind.ADD if node.op == "Add" else Kind.MULTIPLY, x.channels, x.channels)
    if other.step and _is_upsampled(other):
        return layout.plain(layout.layer(dataclasses.replace(step, window=other.step.window), x, other.source))
    return layout.plain(layout.layer(step, x, other.data))


def _is_upsampled(held: Held) -> bool:
    step = held.step
    return bool(step and step.kind == Kind.REPEAT and not step.source and step.window.pads == Window().pads)


def _with_channels_at(layout: Layout, x: Tensor, axis: int) -> Held | None:
    held = layout.behind(x)
    return held if held and held.axes[axis] == "c" else None


def normalize(layout: Layout, node: Node, view: View) -> Tensor | None:
    x, *rest = operands(node)
    if not is_map(x) or not (channels := x.dims[-1]) or len(node.outputs) > 1 or view.is_fixed(x):
        return None
    if node.attrs.get("axis", -1) not in (-1, x.rank - 1) or node.attrs.get("stash_type", 1) != 1:
        return None
    values = [_along_channels(layout, tensor, "c", channels, view) for tensor in rest]
    rows = [value for value in values if value is not None]
    epsilon = node.attrs.get("epsilon", 1e-5)
    if len(rows) < len(values) or not math.isfinite(epsilon):
        return None
    scale = layout.per_channel(np.stack([*rows, np.zeros(channels)][:2]))
    source = _with_channels_at(layout, x, -1) or layout.enter(x, CHANNELS_LAST[x.rank])
    return layout.plain(layout.layer(Step(Kind.NORMALIZE, channels, channels, alpha=epsilon, scale=scale), source))


def softmax(layout: Layout, node: Node, _view: View) -> Tensor | None:
    x = _with_channels_at(layout, operands(node)[0], node.attrs.get("axis", -1))
    return x and layout.plain(layout.layer(Step(Kind.SOFTMAX, x.channels, x.channels), x))

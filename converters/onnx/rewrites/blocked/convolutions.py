"""Blocked convolutions, and the sums and activations that their kernels can do on the way."""

from __future__ import annotations

from typing import Any

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import BLOCKED_DOMAIN, Node, Tensor
from modelio.converters.onnx.rewrites import affine
from modelio.converters.onnx.rewrites.blocked import winograd
from modelio.converters.onnx.rewrites.blocked.layout import (
    Blocked,
    Layout,
    after_windows,
    blocked_op,
    extents_of,
    is_image,
)
from modelio.converters.onnx.rewrites.engine import View, operands

ACTIVATIONS = "Relu Sigmoid Tanh LeakyRelu HardSigmoid Clip"
_SETTINGS = {"LeakyRelu": {"alpha": 0.01}, "HardSigmoid": {"alpha": 0.2, "beta": 0.5}}


def convolve(layout: Layout, node: Node, view: View) -> Tensor | None:
    parts = affine.fixed_conv(node, view)
    if not parts or not is_image(parts[0]) or not is_image(parts[1]):
        return None
    x, weights, bias = parts
    count, channels, *kernel = (size or 0 for size in weights.dims)
    attrs = {name: value for name, value in node.attrs.items() if name != "kernel_shape"}
    groups = attrs.get("group", 1)
    is_depthwise = groups > 1 and channels == 1 and count == groups
    if groups > 1 and not is_depthwise and (channels % layout.block or count % (groups * layout.block)):
        return None
    if x.dims[1] != channels * groups or (bias and bias.shape != (count,)):
        return None
    # The kernels read fewer channels than a block, such as an image's, from the plain layout.
    stays_plain = groups == 1 and channels < layout.block and not (layout.behind(x) and kernel == [1, 1])
    source = Blocked(x, channels, extents_of(x)) if stays_plain else layout.enter(x)
    if source is None:
        return None
    extents = after_windows((layout.behind(x) or source).extents, kernel, attrs)
    filters = layout.filters(weights, blocked_input=not (stays_plain or is_depthwise))
    bias, shape = bias and layout.whole_blocks(bias, 0), layout.shape_like(node.outputs[0], count)
    data = source.data
    if is_depthwise:
        attrs["group"] = layout.padded(count)
    elif not stays_plain and layout.winograd and winograd.pays(data, filters, attrs):
        return layout.plain(Blocked(winograd.convolve(layout, data, filters, bias, attrs, shape), count, extents))
    return layout.plain(Blocked(blocked_op("Conv", [data, filters, bias], shape, **attrs), count, extents))


def scale_channels(layout: Layout, node: Node, _view: View) -> Tensor | None:
    """A scale and a shift per channel are a depthwise 1x1 convolution."""
    with np.errstate(all="ignore"):
        step = affine.one_step(node)
    source = step and layout.behind(step.x)
    if not step or not source or not (np.abs([step.scale, step.shift]) < 1e30).all():
        return None
    scale, shift = (layout.whole_blocks(g.const(values, "float32"), 0) for values in (step.scale, step.shift))
    inputs = [source.data, g.reshape(scale, [-1, 1, 1, 1]), shift]
    return layout.plain(source._replace(data=blocked_op("Conv", inputs, source.data.dims, group=scale.dims[0])))


def _open_convolution(layout: Layout, tensor: Tensor, view: View, uses: int = 1) -> tuple[Blocked, Node] | None:
    """The convolution that makes a tensor, if it has no activation yet and nothing else needs its result."""
    blocked = layout.behind(tensor)
    node = blocked and blocked.data.node
    if not blocked or not node or (node.domain, node.op) != (BLOCKED_DOMAIN, "Conv") or "activation" in node.attrs:
        return None
    return (blocked, node) if view.uses[tensor] <= uses and node in view.position else None


def _again(layout: Layout, found: tuple[Blocked, Node], view: View, *added: Tensor, **attrs: Any) -> Tensor:
    blocked, conv = found
    with view.coming_from(conv):
        data = blocked_op("Conv", [*conv.inputs, *added], blocked.data.dims, **conv.attrs, **attrs)
    return layout.plain(blocked._replace(data=data))


def fuse_activation(layout: Layout, node: Node, view: View) -> Tensor | None:
    found, bounds = _open_convolution(layout, operands(node)[0], view), node.inputs[1:]
    settings = [float(node.attrs.get(name, default)) for name, default in _SETTINGS.get(node.op, {}).items()]
    settings += [float(bound.const.item()) for bound in bounds if bound and bound.const is not None]
    if not found or (node.op == "Clip" and not (len(settings) == 2 and settings[0] <= settings[1])):
        return None
    return _again(layout, found, view, activation=node.op, **({"activation_params": settings} if settings else {}))


def fuse_hardswish(layout: Layout, node: Node, view: View) -> Tensor | None:
    x, gate = operands(node)
    found, factor = _open_convolution(layout, x, view, uses=2), layout.behind(gate)
    maker = factor and factor.data.node
    if not found or not maker or maker.op != "HardSigmoid" or maker.inputs != [found[0].data] or view.uses[gate] > 1:
        return None
    is_standard = np.float32(maker.attrs.get("alpha", 0)) == np.float32(1 / 6) and maker.attrs.get("beta") == 0.5
    return _again(layout, found, view, activation="HardSwish") if is_standard else None


def fuse_sum(layout: Layout, node: Node, view: View) -> Tensor | None:
    for x, other in (operands(node), operands(node)[::-1]):
        found, term = _open_convolution(layout, x, view), layout.behind(other)
        if found and term and len(found[1].inputs) == 3 and term[1:] == found[0][1:]:
            return _again(layout, found, view, term.data)
    return None

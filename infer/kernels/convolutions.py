"""Patterns for convolutions and for matrix products with constant weights."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Hashable

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.rewrites.engine import View, operands
from modelio.infer.kernels import elementwise, moves, packing
from modelio.infer.kernels.layout import CHANNELS_LAST, Held, Layout, is_map
from modelio.infer.kernels.steps import Kind, Step, Window

_SAME_PADDING = 1
_MAX_STEM_CHANNELS = 4
_MAX_DEPTH_MULTIPLIER = 8
_WINOGRAD_WEIGHTS = range(2**7, 2**17)  # per tap. Past this, four times the weights take longer to read than to use
_MIN_WINOGRAD_PIXELS = 40


def _constants(layout: Layout, node: Node, view: View) -> tuple[np.ndarray, np.ndarray | None] | None:
    """The filters and the bias of a convolution of a map, if they are known."""
    x, *rest = operands(node)
    if not is_map(x) or x.rank != 4 or view.is_fixed(x) or not all(map(view.is_fixed, rest)):
        return None
    filters, *bias = (layout.value(tensor, view) for tensor in rest)
    if filters is None or filters.ndim != 4 or not filters.size or any(b is None or b.ndim != 1 for b in bias):
        return None
    return filters, bias[0] if bias else None


def _axes_for(layout: Layout, x: Tensor) -> str:
    """A map of one row, as 1-D convolutions have, stands upright, so that stripes and threads can divide it."""
    held = layout.behind(x)
    if held and held.axes in ("nchw", "ncwh"):
        return held.axes
    return "ncwh" if x.dims[2] == 1 and x.dims[3] != 1 else "nchw"


def _dense(layout: Layout, key: Hashable, filters: np.ndarray, step: Step, pixels: int | None) -> Step:
    lanes, window = layout.lanes, step.window
    weights = layout.packed(key, lambda: packing.dense(filters, step.groups, lanes))
    suits_winograd = (
        window._replace(pads=Window().pads) == Window((3, 3))
        and step.groups == 1
        and step.channels >= 8
        and step.channels * step.filters in _WINOGRAD_WEIGHTS
        and (pixels is None or pixels >= _MIN_WINOGRAD_PIXELS)
    )
    winograd = layout.packed((key, "winograd"), lambda: packing.winograd(filters, lanes)) if suits_winograd else None
    return dataclasses.replace(step, weights=weights, winograd=winograd)


def _pixels(tensor: Tensor) -> int | None:
    sizes = (tensor.shape or (None,) * 4)[2:]
    return None if None in sizes else math.prod(size or 0 for size in sizes)


def convolve(layout: Layout, node: Node, view: View) -> Tensor | None:
    attrs, x = dict(node.attrs), operands(node)[0]
    groups, padding = attrs.pop("group", 1), attrs.pop("auto_pad", "NOTSET")
    if padding not in ("NOTSET", "SAME_UPPER") or not (constants := _constants(layout, node, view)):
        return None
    filters, bias = constants
    count, channels = len(filters), filters.shape[1] * groups
    window = moves.window_of(attrs, filters.shape[2:])
    if window is None or x.dims[1] != channels or count % groups or (bias is not None and len(bias) != count):
        return None
    is_depthwise = groups == channels > 1 and count <= _MAX_DEPTH_MULTIPLIER * channels
    if groups > 1 and not is_depthwise and count // groups % layout.lanes:
        return None
    if padding == "SAME_UPPER" and (window.dilations != (1, 1) or any(window.pads)):
        return None

    axes = _axes_for(layout, x)
    if axes == "ncwh":
        filters, window = filters.transpose(0, 1, 3, 2), window.transposed()
    padded_bias = layout.per_channel(np.zeros(count) if bias is None else bias)
    option = _SAME_PADDING if padding == "SAME_UPPER" else 0
    step, key = (
        Step(Kind.DENSE, channels, count, window, groups, option=option, bias=padded_bias),
        (node.inputs[1], axes),
    )
    reads_planes = axes == "nchw" and not layout.behind(x) and channels <= _MAX_STEM_CHANNELS
    if is_depthwise and count == channels and window == Window():
        return elementwise.scaled(layout, layout.enter(x, axes), filters.reshape(-1), -0.0 if bias is None else bias)
    if is_depthwise:
        source = moves.repeated_channels(layout, layout.enter(x, axes), count // channels)
        weights = layout.packed((key, "depthwise"), lambda: packing.depthwise(filters, layout.lanes))
        step = dataclasses.replace(step, kind=Kind.DEPTHWISE, channels=count, weights=weights)
    elif reads_planes and groups == 1 and window.dilations == (1, 1):
        source = Held(x, channels, axes)
        weights = layout.packed((key, "stem"), lambda: packing.stem(filters, layout.lanes))
        step = dataclasses.replace(step, kind=Kind.STEM, weights=weights, in_pitch=channels)
    else:
        source = layout.enter(x, axes)
        step = _dense(layout, (key, groups), filters, step, _pixels(node.outputs[0]))
    return layout.plain(layout.layer(step, source))


def convolve_transposed(layout: Layout, node: Node, view: View) -> Tensor | None:
    """Where the stride divides the kernel: a convolution with filters for each place in a block of the result."""
    attrs, x = dict(node.attrs), operands(node)[0]
    groups, extra = attrs.pop("group", 1), attrs.pop("output_padding", (0, 0))
    if groups != 1 or not (constants := _constants(layout, node, view)):
        return None
    filters, bias = constants
    channels, count = filters.shape[:2]
    window = moves.window_of(attrs, filters.shape[2:])
    if (
        window is None
        or window.dilations != (1, 1)
        or x.dims[1] != channels
        or (bias is not None and len(bias) != count)
    ):
        return None
    window = window._replace(pads=(*window.pads[:2], window.pads[2] - extra[0], window.pads[3] - extra[1]))
    if min(window.pads) < 0 or any(size % stride for size, stride in zip(window.kernel, window.strides)):
        return None

    axes = _axes_for(layout, x)
    if axes == "ncwh":
        filters, window = filters.transpose(0, 1, 3, 2), window.transposed()
    (down, across), places = window.strides, math.prod(window.strides)
    taps = window.kernel[0] // down, window.kernel[1] // across
    by_place = filters.reshape(channels, count, taps[0], down, taps[1], across)[:, :, ::-1, :, ::-1]
    filters = by_place.transpose(3, 5, 1, 0, 2, 4).reshape(places * count, channels, *taps)
    padded_bias = layout.per_channel(np.tile(np.zeros(count) if bias is None else bias, places))
    reach = Window(taps, pads=(taps[0] - 1, taps[1] - 1) * 2)
    step = Step(Kind.DENSE, channels, places * count, reach, bias=padded_bias)
    step = _dense(layout, (node.inputs[1], axes, window.strides), filters, step, _pixels(x))
    spread = Step(Kind.REPEAT, places * count, count, Window(strides=window.strides, pads=window.pads), source=count)
    return layout.plain(layout.layer(spread, layout.layer(step, layout.enter(x, axes))))


def multiply_by_matrix(layout: Layout, node: Node, view: View) -> Tensor | None:
    x, right = operands(node)
    if not is_map(x) or view.is_fixed(x) or len(right.shape or ()) not in (1, 2):
        return None
    matrix = layout.value(right, view)
    if matrix is None or not matrix.size or x.dims[-1] not in (None, len(matrix)):
        return None
    depth, count = len(matrix), matrix.size // len(matrix)
    weights = layout.packed(right, lambda: packing.panels(matrix.reshape(1, depth, count), layout.lanes))
    step = Step(Kind.DENSE, depth, count, weights=weights, bias=layout.per_channel(np.zeros(count)))
    source = layout.behind(x)
    if source is None or not source.axes.endswith("c"):  # a product reads pixels that are any distance apart
        source, step = Held(x, depth, CHANNELS_LAST[x.rank]), dataclasses.replace(step, in_pitch=depth)
    result = layout.plain(layout.layer(step, source))
    return result if matrix.ndim == 2 else g.squeeze(result, x.rank - 1)

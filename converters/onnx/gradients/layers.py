"""Derivatives of products, convolution, pooling, normalisation, resizing and recurrent layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from modelio.converters.onnx.gradients.elementwise import to_operand, unbroadcast
from modelio.converters.onnx.gradients.movement import add_at_places
from modelio.converters.onnx.gradients.reverse import derivative, operand, optional_operand, respelled
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.library import windows
from modelio.converters.onnx.library.unrolled import as_loop

_MOST_SLICES = 16  # a longer kernel is unfolded by one Gather

respelled("LSTM GRU RNN")(as_loop)


def _flipped(x: Tensor) -> Tensor:
    return g.move_axis(x, -1, -2)


@derivative("MatMul")
def _matmul(node: Node, dy: Tensor, n: int) -> Tensor:
    a, b = node.reads()
    if b.rank == 1:
        b, dy = g.unsqueeze(b, -1), g.unsqueeze(dy, -1)
    if a.rank == 1:
        a, dy = g.unsqueeze(a, 0), g.unsqueeze(dy, -2)
    if n == 1 and b.rank == 2:  # one product over all rows, not one for each item of the batch
        dx = _flipped(g.op("Flatten", a, axis=a.rank - 1)) @ g.op("Flatten", dy, axis=dy.rank - 1)
    else:
        x, other = (b, a) if n else (a, b)
        dx = unbroadcast(_flipped(a) @ dy if n else dy @ _flipped(b), x, [(*other.dims[:-2], 1, 1)])
    return g.reshape(dx, [-1]) if operand(node, n).rank == 1 else dx


class Window(NamedTuple):
    """How a kernel slides over the larger of a node's two images."""

    kernel: list[g.Size]
    strides: list[int]
    dilations: list[int]
    pads: windows.Pads
    groups: int


def _window(node: Node, image: Tensor, kernel: Sequence[g.Size]) -> Window:
    count, attrs = len(kernel), node.attrs
    strides, pads = attrs.get("strides", [1] * count), attrs.get("pads", [0] * 2 * count)
    pairs = list(zip(pads[:count], pads[count:]))
    if attrs.get("auto_pad") == "SAME_UPPER":
        pairs = windows.paddings_of(image, kernel, strides, [], "SAME")
    return Window(list(kernel), strides, attrs.get("dilations", [1] * count), pairs, attrs.get("group", 1))


def _spread(small: Tensor, weight: Tensor, window: Window, sizes: Sequence[g.Size]) -> Tensor:
    """The transpose of a convolution of an image with these spatial sizes."""
    settings: dict[str, Any] = {"strides": window.strides, "dilations": window.dilations, "group": window.groups}
    reach = [(size - 1) * dilation for size, dilation in zip(window.kernel, window.dilations)]
    if set(window.strides) == {1}:
        pads = windows.pads_attribute([(span - pair[0], span - pair[1]) for span, pair in zip(reach, window.pads)])
        if pads:  # Conv is about twice as fast as ConvTranspose
            return g.op("Conv", small, _mirrored(weight, window.groups), pads=pads, **settings)
    pads = windows.pads_attribute(window.pads)
    axes = zip(sizes, window.pads, reach, window.strides, g.dims(small)[2:])
    rest = [size + pair[0] + pair[1] - span - 1 - (count - 1) * stride for size, pair, span, stride, count in axes]
    if pads and all(isinstance(extra, int) and extra >= 0 for extra in rest):
        return g.op("ConvTranspose", small, weight, pads=pads, output_padding=rest, **settings)
    large = g.op("ConvTranspose", small, weight, **settings)
    large = windows.with_rank(large, len(sizes) + 2)
    large = g.pad(large, {axis: (0, stride - 1) for axis, stride in enumerate(window.strides, 2)})
    starts = g.ints([pair[0] for pair in window.pads])
    return g.op("Slice", large, starts, starts + g.ints(sizes), list(range(2, large.rank)))


def _mirrored(weight: Tensor, groups: int) -> Tensor:
    filters, channels, *kernel = g.dims(weight)
    grouped = g.reshape(weight, [groups, filters // groups, channels, g.product(kernel)])
    swapped = g.transpose(grouped if g.product(kernel) == 1 else g.flip(grouped, 3), [0, 2, 1, 3])
    return g.reshape(swapped, [channels * groups, filters // groups, *kernel])


def _kernel_gradient(large: Tensor, small: Tensor, weight: Tensor, window: Window) -> Tensor:
    """Unfold the large image to [channel, *kernel, batch, *places], and multiply it with the small one."""
    count = len(window.kernel)
    columns = g.move_axis(g.pad(large, dict(enumerate(window.pads, 2))), 1, 0)
    for n, (size, stride, dilation) in enumerate(zip(window.kernel, window.strides, window.dilations)):
        axis, places = 2 + 2 * n, g.dim(small, 2 + n)
        if isinstance(size, int) and size <= _MOST_SLICES:
            starts = range(0, size * dilation, dilation)
            taps = [g.narrow(columns, axis, start, (places - 1) * stride + start + 1, stride) for start in starts]
            columns = g.stack([columns] if size == stride == 1 else taps, 1 + n)
        else:
            positions = g.unsqueeze(g.arange(size) * dilation, 1) + g.arange(places) * stride
            columns = g.move_axis(g.gather(columns, positions, axis), axis, 1 + n)
    filters, channels = g.dim(weight, 0), g.dim(weight, 1)
    length = g.product([g.dim(small, axis) for axis in (0, *range(2, 2 + count))])
    columns = g.reshape(columns, [window.groups, g.product([channels, *window.kernel]), length])
    rows = g.reshape(g.move_axis(small, 1, 0), [window.groups, filters // window.groups, length])
    return g.reshape(rows @ _flipped(columns), g.shape(weight))


def _per_channel_sum(x: Tensor) -> Tensor:
    return g.reduce("Sum", g.reduce("Sum", x, range(2, x.rank)), 0)  # ONNX Runtime is quick on outermost axes


@derivative("Conv ConvTranspose")
def _convolution(node: Node, dy: Tensor, n: int) -> Tensor:
    x, weight = operand(node), operand(node, 1)
    dy = windows.with_rank(dy, x.rank)
    large, small = (x, dy) if node.op == "Conv" else (dy, x)
    window = _window(node, large, g.dims(weight)[2:])
    if n:
        return _per_channel_sum(dy) if n == 2 else _kernel_gradient(large, small, weight, window)
    if node.op == "Conv":
        return _spread(dy, weight, window, g.dims(x)[2:])
    settings = {name: value for name, value in node.attrs.items() if name != "output_padding"}
    return g.op("Conv", dy, weight, **settings)


@derivative("MaxPool")
def _max_pool(node: Node, dy: Tensor, _: int) -> Tensor:
    x = operand(node)
    return add_at_places(x, g.ops("MaxPool", 2, x, **node.attrs)[1], dy)


@derivative("AveragePool")
def _average_pool(node: Node, dy: Tensor, _: int) -> Tensor:
    x, kernel = operand(node), node.attrs["kernel_shape"]
    batch, channels, *sizes = g.dims(x)
    if not node.attrs.get("count_include_pad"):
        dy = dy / g.op("AveragePool", g.full([1, 1, *sizes], 1, x.dtype), **node.attrs | {"count_include_pad": 1})
    weight = g.const(np.full([1, 1, *kernel], 1 / math.prod(kernel)), x.dtype)
    planes = g.reshape(dy, [batch * channels, 1, *g.dims(dy)[2:]])
    return g.reshape(_spread(planes, weight, _window(node, x, kernel), sizes), g.shape(x))


@derivative("BatchNormalization")
def _batch_normalization(node: Node, dy: Tensor, n: int) -> Tensor:
    x, scale, _, mean, variance = node.reads()
    inverse = 1 / g.op("Sqrt", variance + node.attrs.get("epsilon", 1e-5))
    if n == 0:
        return dy * windows.along(scale * inverse, 1, x.rank)
    if n in (2, 3):
        return _per_channel_sum(dy) if n == 2 else _per_channel_sum(dy) * -(scale * inverse)
    of_scale = _per_channel_sum(dy * (x - windows.along(mean, 1, x.rank))) * inverse
    return of_scale if n == 1 else of_scale * scale * inverse * inverse * -0.5


@derivative("LayerNormalization InstanceNormalization")
def _normalization(node: Node, dy: Tensor, n: int) -> Tensor:
    x, scale = operand(node), operand(node, 1)
    is_layer = node.op == "LayerNormalization"
    axes = range(node.attrs.get("axis", -1) % x.rank if is_layer else 2, x.rank)

    def mean(tensor: Tensor) -> Tensor:
        return g.reduce("Mean", tensor, axes, keepdim=True)

    centred = x - mean(x)
    inverse = 1 / g.op("Sqrt", mean(centred * centred) + node.attrs.get("epsilon", 1e-5))
    unit = centred * inverse
    if n:
        summand = dy * unit if n == 1 else dy
        return to_operand(summand, node, n) if is_layer else _per_channel_sum(summand)
    scaled = dy * (scale if is_layer else windows.along(scale, 1, x.rank))
    return (scaled - mean(scaled) - unit * mean(scaled * unit)) * inverse


@derivative("Resize")
def _resize(node: Node, dy: Tensor, _: int) -> Tensor:
    """Resizing is linear along each axis, and resizing an identity matrix gives its weights."""
    x, scales = operand(node), optional_operand(node, 2)
    for axis in range(2, x.rank):
        size = g.dim(x, axis)
        eye = g.unsqueeze(g.cast(g.equal(g.unsqueeze(g.arange(size), 1), g.arange(size)), x.dtype), 0, 1)
        if scales is None:
            weights = g.op("Resize", eye, None, None, g.ints([1, 1, g.dim(dy, axis), size]), **node.attrs)
        else:
            factors = g.where(g.const([False, False, True, False]), g.gather(scales, axis), 1)
            weights = g.op("Resize", eye, None, factors, **node.attrs)
        weights = g.reshape(weights, [g.dim(dy, axis), size])
        dy = g.move_axis(g.move_axis(dy, axis, -1) @ weights, -1, axis)
    return dy


def _sample_positions(coordinates: Tensor, size: g.Size, attrs: dict[str, Any]) -> Tensor:
    length, corners = g.scalar(size, coordinates.dtype), attrs.get("align_corners", 0)
    span, start = (length - 1, 0.0) if corners else (length, -0.5)
    distance = (coordinates + 1) * 0.5 * span
    if attrs.get("padding_mode") == "reflection":
        distance = span - abs(g.op("Mod", abs(distance), g.maximum(span * 2, 1e-6), fmod=1) - span)
    return (
        distance + start
        if attrs.get("padding_mode", "zeros") == "zeros"
        else g.op("Clip", distance + start, 0, length - 1)
    )


@respelled("GridSample")
def _grid_sample(node: Node) -> list[Tensor]:
    """A weighted sum over the corners of the cell that each point lies in."""
    x, grid = node.reads()
    batch, channels, *sizes = g.dims(x)
    points = g.reshape(grid, [batch, 1, g.product(g.dims(grid)[1:-1]), len(sizes)])
    corners = [(g.const(0), g.const(1, x.dtype))]  # a place in the flattened image, and its weight
    for axis, size in enumerate(sizes):
        position = _sample_positions(g.gather(points, len(sizes) - 1 - axis, 3), size, node.attrs)
        is_nearest = node.attrs.get("mode") == "nearest"
        low = g.op("Round" if is_nearest else "Floor", position)
        sides = [(low, g.const(1, x.dtype))] if is_nearest else [(low, low + 1 - position), (low + 1, position - low)]
        taps = []
        for whole, share in sides:
            index = g.cast(whole, "int64")
            inside = (index >= 0) & (index < size)
            taps.append((g.where(inside, index, 0), g.where(inside, share, 0)))
        corners = [(place * size + index, weight * share) for place, weight in corners for index, share in taps]
    flat, spread = g.reshape(x, [batch, channels, g.product(sizes)]), [batch, channels, g.dim(points, 2)]
    terms = [g.op("GatherElements", flat, g.expand(place, spread), axis=2) * weight for place, weight in corners]
    return [g.reshape(sum(terms[1:], terms[0]), g.shape(node.outputs[0]))]

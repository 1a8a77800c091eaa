"""Pooling over sliding, adaptive and fractional windows, and its inverse."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.emit import Size
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import windows
from modelio.converters.onnx.library.windows import Layout, PaddingAlgorithm, Pads
from modelio.converters.onnx.lowering.rules import rule

_EMPTY_MAXIMUM = float(np.finfo("float32").min)  # what Paddle gives for a window that is all padding


class Spans(NamedTuple):
    """Where each window along one axis starts and ends, within the input."""

    starts: Tensor
    ends: Tensor
    longest: Size

    def positions(self) -> Tensor:
        """A row per window, which runs past the end of a short one."""
        return g.unsqueeze(self.starts, 1) + g.arange(self.longest)

    def take(self, x: Tensor, axis: int) -> Tensor:
        """Replace an axis by two: window and place in it. A short window repeats its last element."""
        return g.gather(x, g.minimum(self.positions(), g.unsqueeze(self.ends - 1, 1)), axis)


def _adaptive_spans(size: Size, count: Size) -> Spans:
    steps = g.arange(count)
    starts, ends = steps * size / count, ((steps + 1) * size + (count - 1)) / count
    return Spans(starts, ends, _longest(starts, ends))


def _longest(starts: Tensor, ends: Tensor) -> Size:
    lengths = ends - starts
    return g.reduce("Max", lengths) if lengths.const is None else int(lengths.const.max(initial=1))


def _window_count(size: Size, kernel: Size, stride: int, pads: tuple[Size, Size]) -> Size:
    """Division truncates, so that a window somewhat larger than the input still gives one result."""
    return windows.truncated_quotient(size + pads[0] + pads[1] - kernel, stride) + 1


def _sliding_spans(size: Size, kernel: Size, stride: int, pads: tuple[Size, Size], margin: Size = 0) -> Spans:
    """`margin` is how much of the padding counts as inside."""
    starts = g.arange(_window_count(size, kernel, stride, pads)) * stride - pads[0]
    return Spans(g.maximum(starts, -margin), g.minimum(starts + kernel, size + margin), kernel)


def _ceil_pads(pads: Pads, strides: Sequence[int], ceil_mode: bool) -> Pads:
    """Ceil mode as more padding at the end, on which ONNX Runtime and ONNX's shape inference agree."""
    if not ceil_mode:
        return pads
    return [(before, after + stride - 1) for (before, after), stride in zip(pads, strides)]


def _global_pool(x: Tensor, kind: str) -> Tensor:
    return g.op("GlobalMaxPool" if kind == "max" else "GlobalAveragePool", x)


def _reduce_spans(x: Tensor, axis: int, spans: Spans, kind: str) -> Tensor:
    taken = spans.take(x, axis)
    if kind == "max":
        return g.reduce("Max", taken, axis + 1)
    inside = g.unsqueeze(spans.positions() < g.unsqueeze(spans.ends, 1), *range(2, x.rank - axis + 1))
    return g.reduce("Sum", g.where(inside, taken, 0), axis + 1)


def _lengths(spans: Spans, axis: int, like: Tensor) -> Tensor:
    return windows.along(g.cast(spans.ends - spans.starts, like.dtype), axis, like.rank)


def adaptive_pool(x: Tensor, counts: Sequence[Size], kind: str) -> Tensor:
    if all(count == 1 for count in counts):
        return _global_pool(x, kind)
    pairs = [(size, count) for size, count in zip(x.dims[2:], counts) if size and isinstance(count, int)]
    even = [size // count for size, count in pairs if size % count == 0]
    if len(even) == len(counts):
        return sliding_pool(x, even, even, [(0, 0)] * len(even), kind)
    for axis, count in enumerate(counts, 2):
        if count == 1:
            x = g.reduce("Max" if kind == "max" else "Mean", x, axis, keepdim=True)
        elif count != x.dims[axis]:
            spans = _adaptive_spans(g.dim(x, axis), count)
            x = _reduce_spans(x, axis, spans, kind)
            x = x / _lengths(spans, axis, x) if kind == "avg" else x
    return g.assume(x, [None, None, *counts])


def _node_pads(x: Tensor, kernel: Sequence[int], strides: Sequence[int], pads: Pads) -> list[int] | None:
    """The `pads` with which one ONNX node has Paddle's windows, if there are any."""
    fitted: Pads = []
    for size, window, stride, (before, after) in zip(x.dims[2:], kernel, strides, pads):
        if size is not None:
            reach = (_window_count(size, window, stride, (before, after)) - 1) * stride + window - size - before
            after = windows.larger(reach, before if isinstance(after, int) and after == before else 0)
        fitted.append((before, after))
    attribute = windows.pads_attribute(fitted)
    return attribute if attribute and all(amount < size for amount, size in zip(attribute, [*kernel] * 2)) else None


def _padded_windows(x: Tensor, kernel: Sequence[int], strides: Sequence[int], pads: Pads, kind: str) -> Tensor:
    """The maximum or the sum of each window, with the padding spelled out."""
    widths: dict[int, tuple[Size, Size]] = {}
    for axis, (window, stride, pair) in enumerate(zip(kernel, strides, pads), 2):
        size = g.dim(x, axis)
        reach = (_window_count(size, window, stride, pair) - 1) * stride + window - size - pair[0]
        widths[axis] = (pair[0], windows.larger(reach, 0))
    if kind == "max":
        return g.op("MaxPool", g.pad(x, widths, _EMPTY_MAXIMUM), kernel_shape=list(kernel), strides=list(strides))
    x = g.pad(x, widths)
    # Rather than AveragePool, into which ONNX Runtime would fold pads that it then rejects.
    for axis, (window, stride) in enumerate(zip(kernel, strides), 2):
        x = g.reduce("Sum", _sliding_spans(g.dim(x, axis), window, stride, (0, 0)).take(x, axis), axis + 1)
    return x


def sliding_pool(
    x: Tensor, kernel: Sequence[int], strides: Sequence[int], pads: Pads, kind: str, exclusive: bool = True
) -> Tensor:
    exclusive = exclusive or all(before == 0 for before, _ in pads)
    attribute = _node_pads(x, kernel, strides, pads)
    settings = {"kernel_shape": list(kernel), "strides": list(strides), "pads": attribute}
    if kind == "max":
        return g.op("MaxPool", x, **settings) if attribute else _padded_windows(x, kernel, strides, pads, kind)
    if attribute and x.dtype != "float64":
        sides = zip(x.dims[2:], kernel, strides, attribute, attribute[len(kernel) :])
        whole = all(
            after <= before and (stride == 1 or window <= (size or 1) + before + after)
            for size, window, stride, before, after in sides
        )
        if exclusive or whole:
            return g.op("AveragePool", x, count_include_pad=int(not exclusive), **settings)
    y = _padded_windows(x, kernel, strides, pads, kind)
    for axis, (window, stride, pair) in enumerate(zip(kernel, strides, pads), 2):
        y = y / _lengths(_sliding_spans(g.dim(x, axis), window, stride, pair, 0 if exclusive else pair[0]), axis, y)
    return y


def _computed_pool(
    x: Tensor, kernel: Sequence[Size], strides: Sequence[int], pads: Pads, kind: str, exclusive: bool
) -> Tensor:
    """For window sizes that only a run will tell, which no attribute can hold."""
    for axis, (window, stride, pair) in enumerate(zip(kernel, strides, pads), 2):
        size = g.dim(x, axis)
        window = g.guard(g.scalar(window, "int64"), window > 0, "its kernel_size is not positive")
        spans = _sliding_spans(size, window, stride, pair)
        x = _reduce_spans(x, axis, spans, kind)
        if kind == "max":
            x = g.where(windows.along(spans.starts < spans.ends, axis, x.rank), x, _EMPTY_MAXIMUM)
        else:
            x = x / _lengths(_sliding_spans(size, window, stride, pair, 0 if exclusive else pair[0]), axis, x)
    return x


@rule("pool2d", "pool3d", lod="keeps")
def pool(
    x: Tensor,
    kernel_size: Tensor | list[int],
    *,
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool,
    exclusive: bool,
    data_format: Layout,
    pooling_type: Literal["max", "avg"],
    global_pooling: bool,
    adaptive: bool,
    padding_algorithm: PaddingAlgorithm,
) -> Tensor:
    x = windows.to_channels_first(windows.with_rank(x, len(strides) + 2), data_format)
    sizes = g.entries(g.assume(g.ints(kernel_size), [len(strides)]))
    if global_pooling:
        y = _global_pool(x, pooling_type)
    elif adaptive:
        y = adaptive_pool(x, sizes, pooling_type)
    else:
        kernel = [size for size in sizes if isinstance(size, int)]
        if min(kernel, default=1) < 1:
            g.refuse(f"kernel_size={kernel} is not positive")
        pads = _ceil_pads(windows.paddings_of(x, sizes, strides, paddings, padding_algorithm), strides, ceil_mode)
        if len(kernel) == len(sizes):
            y = sliding_pool(x, kernel, strides, pads, pooling_type, exclusive)
        else:
            y = _computed_pool(x, sizes, strides, pads, pooling_type, exclusive)
    return windows.from_channels_first(y, data_format)


@rule("legacy.whole_window_average", lod="keeps")
def whole_window_average(
    x: Tensor,
    *,
    kernel_size: list[int],
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool,
    padding_algorithm: PaddingAlgorithm,
    data_format: Layout,
) -> Tensor:
    x = windows.to_channels_first(windows.with_rank(x, len(strides) + 2), data_format)
    pads = _ceil_pads(windows.paddings_of(x, kernel_size, strides, paddings, padding_algorithm), strides, ceil_mode)
    sums = _padded_windows(x, kernel_size, strides, pads, "sum")
    return windows.from_channels_first(sums / math.prod(kernel_size), data_format)


@rule("lp_pool2d", lod="keeps", ignore=("exclusive", "pooling_type"))
def lp_pool(
    x: Tensor,
    kernel_size: list[int],
    *,
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool,
    data_format: Layout,
    global_pooling: bool,
    padding_algorithm: PaddingAlgorithm,
    norm_type: float,
) -> Tensor:
    x = windows.to_channels_first(windows.with_rank(x, 4), data_format)
    if norm_type == 0:
        g.refuse("its norm_type is 0")
    kind = "max" if norm_type == math.inf else "sum"
    powers = x if kind == "max" else g.op("Pow", x, norm_type)
    if global_pooling:
        y = g.reduce(kind.title(), powers, [2, 3], keepdim=True)
    else:
        pads = _ceil_pads(windows.paddings_of(x, kernel_size, strides, paddings, padding_algorithm), strides, ceil_mode)
        y = _padded_windows(powers, kernel_size, strides, pads, kind)
    return windows.from_channels_first(y if kind == "max" else g.op("Pow", y, 1 / norm_type), data_format)


def _maximum_positions(x: Tensor, all_spans: Sequence[Spans]) -> Tensor:
    """Where in its flattened channel each window's first maximum lies; -1 for an empty window."""
    sizes = g.dims(x)[2:]
    places = g.expand(g.reshape(g.arange(g.product(sizes), dtype="int32"), sizes), g.shape(x))
    for axis, spans in reversed(list(enumerate(all_spans, 2))):
        taken = spans.take(x, axis)
        first = g.op("ArgMax", taken, axis=axis + 1, keepdims=1)
        places = g.squeeze(g.op("GatherElements", spans.take(places, axis), first, axis=axis + 1), axis + 1)
        filled = spans.starts < spans.ends
        if filled.const is None or not filled.const.all():
            places = g.where(windows.along(filled, axis, x.rank), places, -1)
        x = g.reduce("Max", taken, axis + 1)
    return places


@rule("max_pool2d_with_index", "max_pool3d_with_index", lod="keeps")
def max_pool_with_index(
    x: Tensor,
    *,
    kernel_size: list[int],
    strides: list[int],
    paddings: list[int],
    global_pooling: bool,
    adaptive: bool,
    ceil_mode: bool,
) -> tuple[Tensor, Tensor]:
    sizes = g.dims(windows.with_rank(x, len(kernel_size) + 2))[2:]
    lowest = float(np.finfo("float16" if x.dtype == "float16" else "float32").min)  # where Paddle's search starts
    x = g.exactly(g.where(x > lowest, x, lowest), x, "max pooling with a mask passes over NaN and -inf")

    def with_mask(y: Tensor, spans: list[Spans]) -> tuple[Tensor, Tensor]:
        return y, g.where(y > lowest, _maximum_positions(x, spans), -1)

    if global_pooling or adaptive:
        counts = [1] * len(sizes) if global_pooling else kernel_size
        return with_mask(adaptive_pool(x, counts, "max"), list(map(_adaptive_spans, sizes, counts)))
    pads = _ceil_pads(windows.paddings_of(x, kernel_size, strides, paddings, "EXPLICIT"), strides, ceil_mode)
    spans = list(map(_sliding_spans, sizes, kernel_size, strides, pads))
    return with_mask(sliding_pool(x, kernel_size, strides, pads, "max"), spans)


@rule("max_pool2d_v2", lod="keeps")
def max_pool_v2(
    x: Tensor,
    *,
    kernel_size: list[int],
    strides: list[int],
    paddings: list[int],
    data_format: Layout,
    global_pooling: bool,
) -> Tensor:
    x = windows.to_channels_first(windows.with_rank(x, 4), data_format)
    pads = windows.paddings_of(x, kernel_size, strides, paddings, "EXPLICIT")
    y = _global_pool(x, "max") if global_pooling else sliding_pool(x, kernel_size, strides, pads, "max")
    return windows.from_channels_first(y, data_format)


def _fractional_spans(size: Size, count: int, window: int, u: Tensor) -> Spans:
    ratio = g.cast(size - window, "float32") / float(count - (window > 0))
    if not window:
        base = size // count
        limits = g.cast(base + 2, "float32") / ratio - 1, g.cast(size + 1 - base, "float32") / ratio - (count - 1)
        u = u * g.minimum(*limits)
    edges = g.cast((g.arange(count + 1, dtype="float32") + u) * ratio, "int64") - g.cast(u * ratio, "int64")
    starts = g.narrow(edges, 0, 0, count) if count > 1 else g.const([0])
    ends = g.minimum(starts + window if window else g.narrow(edges, 0, 1), size)
    return Spans(starts, ends, _longest(starts, ends))


@rule("fractional_max_pool2d", "fractional_max_pool3d", lod="keeps", ignore=("return_mask",))
def fractional_max_pool(
    x: Tensor, *, output_size: list[int], kernel_size: list[int], random_u: float
) -> tuple[Tensor, Tensor]:
    sizes = g.dims(windows.with_rank(x, len(output_size) + 2))[2:]
    u = g.const(random_u) if random_u else g.scalar(g.op("RandomUniform", shape=[1]))
    all_spans = [_fractional_spans(*settings, u) for settings in zip(sizes, output_size, kernel_size)]
    y = x
    for axis, spans in enumerate(all_spans, 2):
        y = _reduce_spans(y, axis, spans, "max")
    return y, _maximum_positions(x, all_spans)


@rule("unpool3d", lod="keeps")
def unpool3d(
    x: Tensor,
    indices: Tensor,
    output_size: Tensor | list[int] | None = None,
    *,
    ksize: list[int],
    strides: list[int],
    paddings: list[int],
    data_format: Literal["NCHW", "NCDHW"],  # noqa: ARG001
) -> Tensor:
    batch, channels, *sizes = g.dims(windows.with_rank(x, len(ksize) + 2))
    wanted = [] if output_size is None else g.entries(g.assume(g.ints(output_size), [len(ksize)]))
    if all(size == 0 for size in wanted):
        wanted = [(size - 1) * s - 2 * p + k for size, k, s, p in zip(sizes, ksize, strides, paddings)]
    flat = [batch, channels, g.product(sizes)]
    zeros = g.full([batch, channels, g.product(wanted)], 0, x.dtype)
    filled = g.op("ScatterElements", zeros, g.reshape(g.cast(indices, "int64"), flat), g.reshape(x, flat), axis=2)
    return g.reshape(filled, [batch, channels, *wanted])


@rule("unpool", lod="keeps")
def unpool(
    x: Tensor,
    indices: Tensor,
    output_size: Tensor | None,
    *,
    ksize: list[int],
    strides: list[int],
    padding: list[int],
    data_format: Literal["NCHW"],
) -> Tensor:
    return unpool3d(x, indices, output_size, ksize=ksize, strides=strides, paddings=padding, data_format=data_format)


@rule("legacy.spp", lod="keeps")
def spatial_pyramid_pool(x: Tensor, *, pyramid_height: int, pooling_type: Literal["max", "avg"]) -> Tensor:
    batch, channels, *sizes = g.dims(windows.with_rank(x, 4))
    levels = []
    for bins in (2**level for level in range(pyramid_height)):
        y = x
        for axis, size in enumerate(sizes, 2):
            window = (size + bins - 1) // bins
            starts = g.arange(bins) * window - (window * bins - size + 1) // 2
            spans = Spans(g.maximum(starts, 0), g.minimum(starts + window, size), window)
            y = _reduce_spans(y, axis, spans, pooling_type)
            if pooling_type == "avg":
                y = y / _lengths(spans, axis, y)
            else:
                y = g.where(windows.along(spans.starts < spans.ends, axis, 4), y, _EMPTY_MAXIMUM)
        levels.append(g.reshape(y, [batch, channels * bins * bins]))
    return g.concat(levels, 1)

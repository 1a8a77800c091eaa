"""Nodes of neural network layers."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import lod, windows
from modelio.converters.retarget import paddle_ops as pd
from modelio.converters.retarget.primitives import primitive


@primitive("MatMul")
def matmul(x: Tensor, y: Tensor) -> Tensor:
    if product := pd.attempt("matmul", x=x, y=y):
        return product
    if x.rank == 1:
        return g.squeeze(g.unsqueeze(x, 0) @ y, max(y.rank - 2, 0))
    if y.rank == 1:
        return g.squeeze(x @ g.unsqueeze(y, 1), -1)
    batch = g.shape(g.full(g.dims(x)[:-2], 0, "int32") + g.full(g.dims(y)[:-2], 0, "int32"))
    flat = [g.reshape(g.expand(a, [*g.entries(batch), *g.dims(a)[-2:]]), [-1, *g.dims(a)[-2:]]) for a in (x, y)]
    for part in flat:
        part.shape = (None, *part.dims[1:])
    return g.reshape(pd.op("matmul", x=flat[0], y=flat[1]), [*g.entries(batch), g.dim(x, -2), g.dim(y, -1)])


@primitive("Softmax")
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return pd.op("softmax", x=x, axis=axis)


@primitive("LogSoftmax")
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    shifted = x - g.reduce("Max", x, axis, keepdim=True)
    return shifted - g.op("Log", g.reduce("Sum", g.op("Exp", shifted), axis, keepdim=True))


def _standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    centered = x - g.reduce("Mean", x, axes, keepdim=True)
    return centered / g.op("Sqrt", g.reduce("Mean", centered * centered, axes, keepdim=True) + epsilon)


@primitive("LayerNormalization")
def layer_norm(x: Tensor, scale: Tensor, bias: Tensor | None = None, axis: int = -1, epsilon: float = 1e-5) -> Tensor:
    y = _standardized(x, range(axis % x.rank, x.rank), epsilon) * scale
    return y + bias if bias else y


@primitive("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Tensor:
    return _standardized(x, range(2, x.rank), epsilon) * windows.along(scale, 1, x.rank) + windows.along(
        bias, 1, x.rank
    )


@primitive("BatchNormalization")
def batch_norm(x: Tensor, *vectors: Tensor, epsilon: float = 1e-5) -> Tensor:
    scale, bias, mean, variance = (windows.along(vector, 1, x.rank) for vector in vectors)
    return (x - mean) * (scale / g.op("Sqrt", variance + epsilon)) + bias


def _geometry(count: int, strides: Sequence[int] | None, pads: Sequence[int] | None, auto_pad: str) -> dict[str, Any]:
    """Paddle's settings for ONNX's. A window along one axis gets a second axis of length one."""
    pairs = list(zip(pads, pads[count:])) if pads else [(0, 0)] * count
    steps = list(strides or [1] * count)
    if count == 1:
        pairs, steps = [*pairs, (0, 0)], [*steps, 1]
    is_even = all(before == after for before, after in pairs)
    return {
        "strides": steps,
        "paddings": [n for pair in pairs for n in pair[: 1 if is_even else 2]],
        "padding_algorithm": {"NOTSET": "EXPLICIT", "SAME_UPPER": "SAME"}[auto_pad],
        "data_format": "NCDHW" if count == 3 else "NCHW",
    }


def _convolve(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    transposed: bool,
    strides: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,  # noqa: ARG001
) -> Tensor:
    count = x.rank - 2
    added = [3] if count == 1 else []
    settings = _geometry(count, strides, None if output_padding else pads, auto_pad)
    settings |= {"groups": group, "dilations": [*(dilations or [1] * count), *[1] * len(added)]}
    settings |= {"x" if transposed else "input": g.unsqueeze(x, *added), "filter": g.unsqueeze(weights, *added)}
    y = g.squeeze(pd.op(f"conv{max(count, 2)}d{'_transpose' * transposed}", **settings), *added)
    for n, extra in enumerate(output_padding or ()):
        before, after = (pads[n], pads[n + count]) if pads else (0, 0)
        y = g.pad(y, {2 + n: (-before, extra - after)})
    return y + windows.along(bias, 1, y.rank) if bias else y


primitive("Conv")(partial(_convolve, transposed=False))
primitive("ConvTranspose")(partial(_convolve, transposed=True))


def _pool(
    x: Tensor,
    *,
    kind: str,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    count_include_pad: int = 0,
    ceil_mode: int = 0,
) -> Tensor:
    count = x.rank - 2
    added = [3] if count == 1 else []
    if count_include_pad and pads and not ceil_mode:  # generations differ in what they count
        x, pads = g.pad(x, dict(enumerate(zip(pads, pads[count:]), 2))), None
    settings = _geometry(count, strides, pads, auto_pad) | {"ceil_mode": bool(ceil_mode), "pooling_type": kind}
    settings |= {"exclusive": not (count_include_pad and pads), "global_pooling": False, "adaptive": False}
    kernel = [*kernel_shape, *[1] * len(added)]
    return g.squeeze(pd.op(f"pool{len(kernel)}d", x=g.unsqueeze(x, *added), kernel_size=kernel, **settings), *added)


primitive("MaxPool")(partial(_pool, kind="max"))
primitive("AveragePool")(partial(_pool, kind="avg"))
primitive("GlobalMaxPool")(lambda x: g.reduce("Max", x, range(2, x.rank), keepdim=True))
primitive("GlobalAveragePool")(lambda x: g.reduce("Mean", x, range(2, x.rank), keepdim=True))


@primitive("Resize")
def resize(
    x: Tensor,
    roi: None,  # noqa: ARG001
    scales: Tensor | None,
    sizes: Tensor | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str = "floor",
) -> Tensor:
    if mode == "cubic" or nearest_mode != "floor":
        g.refuse(f"{pd.builder().target.name} does not resize in this way")
    for axis in range(2, x.rank):
        old = g.cast(g.scalar(g.dim(x, axis)), "float32")
        factor = scales and g.gather(scales, axis)
        count = g.cast(old * factor, "int64") if factor else g.scalar(g.entries(g.ints(sizes or []))[axis])
        new, steps = g.cast(count, "float32"), g.arange(count, dtype="float32")
        factor = factor or new / old
        if coordinate_transformation_mode == "align_corners":
            places = steps * ((old - 1) / g.maximum(new - 1, 1))
        elif coordinate_transformation_mode == "asymmetric":
            places = steps / factor
        else:
            places = (steps + 0.5) / factor - 0.5
            places = g.where(new > 1, places, 0) if coordinate_transformation_mode == "pytorch_half_pixel" else places
        places = g.clip(places, 0, old - 1)
        low = g.op("Floor", places)
        y = g.gather(x, g.cast(low, "int64"), axis)
        if mode == "linear":
            high = g.gather(x, g.cast(g.minimum(low + 1, old - 1), "int64"), axis)
            y += (high - y) * g.unsqueeze(g.cast(places - low, x.dtype), *range(1, x.rank - axis))
        x = y
    return x


@primitive("GridSample")
def grid_sample(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int) -> Tensor:
    settings = {"mode": mode.replace("linear", "bilinear"), "padding_mode": padding_mode}
    if sampled := pd.attempt("grid_sample", x=x, grid=grid, align_corners=bool(align_corners), **settings):
        return sampled
    (batch, channels, *sizes), count = g.dims(x), x.rank - 2
    points, taps = g.reshape(grid, [batch, 1, -1, count]), []
    for n, size in enumerate(sizes):
        length = g.cast(g.scalar(size), grid.dtype)
        places = _grid_places(g.gather(points, count - 1 - n, 3), length, padding_mode, bool(align_corners))
        low = g.op("Round" if mode == "nearest" else "Floor", places)
        pairs = (
            [(low, g.full_like(low, 1))] if mode == "nearest" else [(low, low + 1 - places), (low + 1, places - low)]
        )
        taps.append(
            [
                (g.cast(g.clip(at, 0, length - 1), "int64"), weight * g.cast((at >= 0) & (at < length), grid.dtype))
                for at, weight in pairs
            ]
        )
    flat, parts = g.reshape(x, [batch, channels, g.product(sizes)]), []
    for corner in itertools.product(*taps):
        index = functools.reduce(operator.add, (at * g.product(sizes[n + 1 :]) for n, (at, _) in enumerate(corner)))
        values = g.op("GatherElements", flat, g.expand(index, [batch, channels, g.dim(index, 2)]), axis=2)
        parts.append(functools.reduce(operator.mul, (weight for _, weight in corner), values))
    return g.reshape(functools.reduce(operator.add, parts), [batch, channels, *g.dims(grid)[1:-1]])


def _grid_places(unit: Tensor, length: Tensor, padding_mode: str, align_corners: bool) -> Tensor:
    """Positions from -1 to 1 as positions among the pixels."""
    if padding_mode == "reflection":
        unit = 1 - abs(unit + 1 - 4 * g.op("Floor", (unit + 1) / 4) - 2)
    places = (unit + 1) / 2 * (length - 1) if align_corners else ((unit + 1) * length - 1) / 2
    return places if padding_mode == "zeros" else g.clip(places, 0, length - 1)


@primitive("RoiAlign")
def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Tensor:
    """The boxes come sorted by image."""
    counts = g.reduce("Sum", g.cast(g.equal(g.unsqueeze(g.arange(g.dim(x, 0)), 1), images), "int32"), 1)
    settings = {"pooled_height": output_height, "pooled_width": output_width, "spatial_scale": spatial_scale}
    settings |= {"sampling_ratio": sampling_ratio or -1, "aligned": coordinate_transformation_mode == "half_pixel"}
    if pd.generation() > 1:
        return pd.op("roi_align", x=x, boxes=boxes, boxes_num=counts, **settings)
    if settings.pop("aligned"):
        g.refuse("Paddle 1.8 has no aligned=True")
    pooled = Tensor(x.dtype, (boxes.dims[0], x.dims[1], output_height, output_width))
    return pd.typed("roi_align", pooled, x=x, boxes=pd.with_offsets(boxes, lod.from_lengths(counts)), **settings)


@primitive("NonMaxSuppression")
def suppress(boxes: Tensor, scores: Tensor, limit: Tensor, most_overlap: Tensor, least_score: Tensor) -> Tensor:
    """Each step keeps the best box that is left in every row. Those of one row come in the order of the boxes."""
    corners = [g.unsqueeze(g.gather(boxes, n, 2), 1) for n in range(4)]
    lows, highs = ([pick(corners[n], corners[n + 2]) for n in (0, 1)] for pick in (g.minimum, g.maximum))
    area, places = (highs[0] - lows[0]) * (highs[1] - lows[1]), g.arange(g.dim(scores, 2))

    def step(_: Tensor, alive: Tensor, kept: Tensor) -> list[Tensor]:
        chosen = g.equal(places, g.op("ArgMax", g.where(alive, scores, -np.inf), axis=2)) & alive

        def of_chosen(x: Tensor) -> Tensor:
            return g.reduce("Sum", g.where(chosen, x, 0), 2, keepdim=True)

        a, b = (
            g.maximum(g.minimum(hi, of_chosen(hi)) - g.maximum(lo, of_chosen(lo)), 0) for lo, hi in zip(lows, highs)
        )
        alive = alive & ~chosen & ~((a * b > 0) & (a * b / (area + of_chosen(area) - a * b) > most_overlap))
        return [g.any_(alive), alive, kept | chosen]

    alive = scores > least_score
    kept = g.loop(g.scalar(limit), [alive, g.full_like(alive, False)], step, condition=g.any_(alive))[1]
    return g.transpose(g.op("NonZero", kept), [1, 0])


@primitive("DFT")
def fourier(signal: Tensor, length: None, axis: Tensor) -> Tensor:  # noqa: ARG001
    """As a product with a matrix, along the axis before that of the real and imaginary parts."""
    if axis.const is None or int(axis.const) % signal.rank != signal.rank - 2:
        g.refuse("its transform runs along an axis that cannot be converted")
    count = g.dim(signal, -2)
    turns = g.unsqueeze(g.arange(count), 1) * g.arange(count) % count
    angles = g.cast(turns, signal.dtype) * (2 * np.pi) / g.cast(g.scalar(count), signal.dtype)
    cos, sin, real = g.op("Cos", angles), g.op("Sin", angles), g.gather(signal, 0, -1)
    imag = g.gather(signal, 1, -1) if signal.dims[-1] == 2 else g.full_like(real, 0)
    return g.stack([real @ cos + imag @ sin, imag @ cos - real @ sin], -1)

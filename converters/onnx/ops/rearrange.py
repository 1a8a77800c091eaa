"""Moving an image's values between channels, pixels, frames and patches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import boxes as geometry
from modelio.converters.onnx.library import lod
from modelio.converters.onnx.lowering.rules import rule

Layout: TypeAlias = Literal["NCHW", "NHWC"]


def _regroup(x: Tensor, parts: Sequence[g.Size], order: Sequence[int], sizes: Sequence[g.Size]) -> Tensor:
    return g.reshape(g.transpose(g.reshape(x, parts), order), sizes)


@rule("pixel_shuffle", lod="keeps")
def pixel_shuffle(x: Tensor, *, upscale_factor: int, data_format: Layout) -> Tensor:
    g.require_positive(upscale_factor=upscale_factor)
    side = upscale_factor
    if data_format == "NCHW":
        return g.op("DepthToSpace", x, blocksize=side, mode="CRD")
    images, height, width, channels = g.dims(x, rank=4)
    channels //= side * side
    parts = [images, height, width, channels, side, side]
    return _regroup(x, parts, [0, 1, 4, 2, 5, 3], [images, height * side, width * side, channels])


@rule("pixel_unshuffle", lod="keeps")
def pixel_unshuffle(x: Tensor, *, downscale_factor: int, data_format: Layout) -> Tensor:
    g.require_positive(downscale_factor=downscale_factor)
    side = downscale_factor
    if data_format == "NCHW":
        images, channels, height, width = g.dims(x, rank=4)
        parts = [images, channels, height // side, side, width // side, side]
        return _regroup(x, parts, [0, 1, 3, 5, 2, 4], [images, channels * side**2, height // side, width // side])
    images, height, width, channels = g.dims(x, rank=4)
    parts = [images, height // side, side, width // side, side, channels]
    return _regroup(x, parts, [0, 1, 3, 5, 2, 4], [images, height // side, width // side, channels * side**2])


@rule("channel_shuffle", lod="keeps")
def channel_shuffle(x: Tensor, *, groups: int, data_format: Layout) -> Tensor:
    g.require_positive(groups=groups)
    axis, sizes = data_format.index("C"), g.dims(x, rank=4)
    order = list(range(5))
    order[axis : axis + 2] = axis + 1, axis
    return _regroup(x, [*sizes[:axis], groups, sizes[axis] // groups, *sizes[axis + 1 :]], order, sizes)


@rule("shuffle_channel", lod="keeps")
def shuffle_channel(x: Tensor, *, group: int) -> Tensor:
    return channel_shuffle(x, groups=group, data_format="NCHW")


@rule("legacy.space_to_depth", lod="keeps")
def space_to_depth(x: Tensor, *, blocksize: int) -> Tensor:
    """Darknet's reorg: the values move from depth to space, and are then read with the opposite shape."""
    g.require_positive(blocksize=blocksize)
    images, channels, height, width = g.dims(x, rank=4)
    sizes = [images, channels * blocksize**2, height // blocksize, width // blocksize]
    parts = [images, blocksize, blocksize, channels // blocksize**2, height, width]
    return _regroup(x, parts, [0, 3, 4, 1, 5, 2], sizes)


@rule("temporal_shift", lod="keeps")
def temporal_shift(x: Tensor, *, seg_num: int, shift_ratio: float, data_format: Layout) -> Tensor:
    g.require_positive(seg_num=seg_num)
    axis, sizes = data_format.index("C") + 1, g.dims(x, rank=4)
    channels = sizes[axis - 1]
    share = g.scalar(channels, "float32") * shift_ratio
    first, second = g.entries(g.ints([g.cast(share, "int64"), g.cast(share * 2, "int64")]))
    clips = g.reshape(x, [sizes[0] // seg_num, seg_num, *sizes[1:]])
    delayed, advanced, still = g.split(clips, [first, second - first, channels - second], axis)
    edge_before, edge_after = (g.full_like(g.narrow(part, 1, 0, 1), 0) for part in (delayed, advanced))
    delayed = g.concat([edge_before, g.narrow(delayed, 1, 0, -1)], 1)
    advanced = g.concat([g.narrow(advanced, 1, 1), edge_after], 1)
    return g.reshape(g.concat([delayed, advanced, still], axis), sizes)


def _margins(paddings: list[int]) -> dict[int, tuple[g.Size, g.Size]]:
    g.require_length(4, paddings=paddings)
    top, left, bottom, right = paddings
    return {2: (top, bottom), 3: (left, right)}


def _patch_places(sizes: Sequence[g.Size], kernel: list[int], strides: list[int], dilations: list[int]) -> Tensor:
    """Flat positions in a padded image, as [kernel height, kernel width, patches down, patches across]."""
    down, across = (
        g.unsqueeze(g.arange(length) * dilation, 1) + g.arange(0, size - dilation * (length - 1), stride)
        for size, length, stride, dilation in g.in_step(sizes, kernel, strides, dilations)
    )
    return g.unsqueeze(down, 1, 3) * sizes[1] + g.unsqueeze(across, 1)


def _patches(x: Tensor, kernel: list[int], strides: list[int], paddings: list[int], dilations: list[int]) -> Tensor:
    """[images, channels * kernel size, patches down, patches across]."""
    padded = g.pad(x, _margins(paddings))
    images, channels, height, width = g.dims(padded, rank=4)
    places = _patch_places([height, width], kernel, strides, dilations)
    places = g.guard(places, g.numel(places) > 0, "the kernel is larger than the padded image")
    values = g.gather(g.reshape(padded, [images, channels, height * width]), places, 2)
    return g.reshape(values, [images, channels * (kernel[0] * kernel[1]), *g.dims(places)[2:]])


@rule("unfold", lod="keeps")
def unfold(
    x: Tensor, *, kernel_sizes: list[int], strides: list[int], paddings: list[int], dilations: list[int]
) -> Tensor:
    patches = _patches(x, kernel_sizes, strides, paddings, dilations)
    images, values, down, across = g.dims(patches, rank=4)
    return g.reshape(patches, [images, values, down * across])


@rule("fold", lod="keeps")
def fold(
    x: Tensor,
    *,
    output_sizes: list[int],
    kernel_sizes: list[int],
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
) -> Tensor:
    top, left, bottom, right = paddings
    g.require_length(2, output_sizes=output_sizes)
    height, width = output_sizes[0] + top + bottom, output_sizes[1] + left + right
    places = g.reshape(_patch_places([height, width], kernel_sizes, strides, dilations), [-1])
    planes = [g.dim(x, 0), g.dim(x, 1) // (kernel_sizes[0] * kernel_sizes[1])]
    values = g.reshape(x, [*planes, g.dim(places, 0)])
    canvas = g.full([*planes, height * width], 0, x.dtype)
    canvas = g.op("ScatterElements", canvas, g.expand(places, g.dims(values)), values, axis=2, reduction="add")
    return g.op(
        "Slice", g.reshape(canvas, [*planes, height, width]), [top, left], [height - bottom, width - right], [2, 3]
    )


@rule("im2sequence", lod="drops")
def im2sequence(
    x: Tensor, y: Tensor | None, *, kernels: list[int], strides: list[int], paddings: list[int], out_stride: list[int]
) -> Tensor:
    patches = _patches(x, kernels, strides, paddings, [1, 1])
    images, values, down, across = g.dims(patches, rank=4)
    rows = g.reshape(g.transpose(patches, [0, 2, 3, 1]), [images * down * across, values])
    if y is None:
        return g.alias(rows, [g.arange(images + 1) * (down * across)])
    # y holds each image's real size, which Paddle heeds only in a batch of several.
    real = (g.cast(y, "int64") + [step - 1 for step in out_stride]) / out_stride
    wanted = (real + [paddings[n] + paddings[n + 2] - kernels[n] for n in (0, 1)]) / strides + 1
    wanted = g.where(g.scalar(images) > 1, wanted, g.ints([down, across]))
    wanted = g.guard(wanted, wanted <= g.ints([down, across]), "an image's real size exceeds the input")
    heights, widths = g.split(wanted, [1, 1], 1)
    kept = g.unsqueeze(g.arange(down) < heights, 2) & g.unsqueeze(g.arange(across) < widths, 1)
    offsets = lod.from_lengths(geometry.count_true(g.op("Flatten", kept), 1))
    return g.alias(g.gather(rows, g.true_indices(g.reshape(kept, [-1]))), [offsets])

"""Convolutions and their transposes."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.emit import Size
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import windows
from modelio.converters.onnx.library.windows import Layout, PaddingAlgorithm
from modelio.converters.onnx.lowering.rules import rule


def _fixed(sizes: list[Size]) -> list[int] | None:
    known = [size for size in sizes if isinstance(size, int)]
    return known if len(known) == len(sizes) else None


def _with_overhang(
    size: int | None, window: Size, stride: int, dilation: int, pads: tuple[Size, Size]
) -> tuple[Size, Size]:
    """Paddle's division truncates, so that a filter less than a stride too large still gives one result."""
    missing = None if size is None else dilation * (window - 1) + 1 - size - pads[0] - pads[1]
    return (pads[0], pads[1] + missing) if isinstance(missing, int) and 0 < missing < stride else pads


@rule(
    "conv2d",
    "conv3d",
    "depthwise_conv2d",
    "depthwise_conv3d",
    "depthwise_conv2d_bias",
    "depthwise_conv3d_bias",
    lod="keeps",
)
def conv(
    input: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    *,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: PaddingAlgorithm,
    dilations: list[int],
    groups: int,
    data_format: Layout,
) -> Tensor:
    rank = len(strides) + 2
    x = windows.to_channels_first(windows.with_rank(input, rank), data_format)
    kernel = g.dims(windows.with_rank(filter, rank))[2:]
    if x.dims[1] is not None and filter.dims[1] is not None and x.dims[1] != filter.dims[1] * groups:
        g.refuse(f"its input has {x.dims[1]} channels, but its filter takes {filter.dims[1] * groups}")
    pads = windows.paddings_of(x, kernel, strides, paddings, padding_algorithm)
    if padding_algorithm != "SAME":
        g.require_length(len(strides), dilations=dilations)
        pads = list(map(_with_overhang, x.dims[2:], kernel, strides, dilations, pads))
    attribute, fixed_kernel, auto_pad = windows.pads_attribute(pads), _fixed(kernel), None
    if padding_algorithm == "SAME":
        dilations = [1] * len(strides)
        # With a stride past the kernel, ONNX Runtime's own SAME would crop.
        if attribute is None and fixed_kernel and all(size >= stride for size, stride in zip(fixed_kernel, strides)):
            auto_pad = "SAME_UPPER"
    if attribute is None and auto_pad is None:
        x = g.pad(x, dict(enumerate(pads, 2)))
    settings = {"strides": strides, "dilations": dilations, "group": groups, "kernel_shape": fixed_kernel}
    y = g.op("Conv", x, filter, bias, pads=attribute, auto_pad=auto_pad, **settings)
    return windows.from_channels_first(g.assume(y, [x.dims[0], filter.dims[0], *[None] * len(kernel)]), data_format)


@rule("conv2d_transpose", "conv3d_transpose", "depthwise_conv2d_transpose", "conv2d_transpose_bias", lod="drops")
def conv_transpose(
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    output_size: Tensor | list[int] | None = None,
    *,
    strides: list[int],
    paddings: list[int],
    output_padding: list[int],
    padding_algorithm: PaddingAlgorithm,
    dilations: list[int],
    groups: int,
    data_format: Layout,
) -> Tensor:
    count = len(strides)
    x = windows.to_channels_first(windows.with_rank(x, count + 2), data_format)
    kernel = g.dims(windows.with_rank(filter, count + 2))[2:]
    pads = windows.paddings_of(x, kernel, strides, paddings, padding_algorithm)
    dilations = [1] * count if padding_algorithm == "SAME" else dilations
    wanted = [] if output_size is None else g.entries(g.assume(g.ints(output_size), [count]))
    extra: list[Size] = list(output_padding or [0] * count)
    g.require_length(count, dilations=dilations, output_padding=extra)
    for n, size in enumerate(wanted):
        natural = (g.dim(x, 2 + n) - 1) * strides[n] + dilations[n] * (kernel[n] - 1) + 1 - pads[n][0] - pads[n][1]
        extra[n] = size - natural
        x = g.guard(
            x, g.equal(g.scalar(extra[n] // strides[n]), 0), "output_size does not fit the input and the stride"
        )
    settings = {"strides": strides, "dilations": dilations, "group": groups, "kernel_shape": _fixed(kernel)}
    attribute, fixed_extra = windows.pads_attribute(pads), _fixed(extra)
    if attribute and fixed_extra and all(0 <= amount < stride for amount, stride in zip(fixed_extra, strides)):
        output_pads = fixed_extra if any(fixed_extra) else None
        y = g.op("ConvTranspose", x, filter, bias, pads=attribute, output_padding=output_pads, **settings)
    else:
        y = g.op("ConvTranspose", x, filter, **settings)
        y = g.pad(windows.with_rank(y, count + 2), {2 + n: (0, amount) for n, amount in enumerate(extra)})
        for axis, (before, after) in enumerate(pads, 2):
            y = g.narrow(y, axis, before, g.dim(y, axis) - after)
        y = y if bias is None else y + windows.along(bias, 1, y.rank)
    y = g.assume(windows.with_rank(y, count + 2), [x.dims[0], None, *wanted])
    return windows.from_channels_first(y, data_format)


@rule("legacy.conv_shift", lod="keeps")
def conv_shift(x: Tensor, y: Tensor) -> Tensor:
    """Circular correlation of each row of x with that row of y."""
    width, taps = g.dim(x, 1), g.dim(y, 1)
    positions = (g.unsqueeze(g.arange(width), 1) + g.arange(taps) - (taps - 1) // 2) % width
    return g.squeeze(g.gather(x, positions, 1) @ g.unsqueeze(y, 2), 2)

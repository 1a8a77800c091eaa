"""Recommender ops. A pair of texts makes an image, a row per word of one and a column per word of the other.

Such images differ in size, so they travel flat and back to back in a LoD tensor.
"""

from __future__ import annotations

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import lod
from modelio.converters.onnx.lowering.lod_passage import Sequences
from modelio.converters.onnx.lowering.rules import rule


def _sizes(x: Tensor) -> Tensor:
    return g.unsqueeze(lod.lengths(lod.offsets(x)), 1, 2, 3)


def _unpack(x: Tensor, channels: int, heights: Tensor, widths: Tensor, fill: float) -> Tensor:
    """The images as one padded [batch, channel, row, column] tensor."""
    fits = g.equal(_sizes(x), heights * widths * channels)
    firsts = g.unsqueeze(g.guard(lod.starts(lod.offsets(x)), fits, "an image's size does not match its texts"), 1, 2, 3)
    row, column = (g.arange(g.maximum(g.reduce("Max", sizes), 1)) for sizes in (heights, widths))
    row = g.unsqueeze(row, 1)
    index = firsts + (heights * np.arange(channels).reshape(-1, 1, 1) + row) * widths + column
    return g.gather(
        lod.with_spare_row(g.reshape(x, [-1]), fill), g.where((row < heights) & (column < widths), index, -1)
    )


def _pack(images: Tensor, heights: Tensor, widths: Tensor) -> Tensor:
    _, channels, height, width = g.dims(images, rank=4)
    inside = g.expand((g.unsqueeze(g.arange(height), 1) < heights) & (g.arange(width) < widths), g.shape(images))
    values = g.gather(g.reshape(images, [-1, 1]), g.true_indices(g.reshape(inside, [-1])))
    return g.alias(values, [lod.from_lengths(heights * widths * channels)])


@rule("match_matrix_tensor", lod="keeps", needs=Sequences("x y"))
def match_matrix_tensor(x: Tensor, y: Tensor, w: Tensor, *, dim_t: int) -> tuple[Tensor, Tensor]:
    projected = g.reshape(x @ g.op("Flatten", w), [g.dim(x, 0), dim_t, g.dim(w, 2)])
    left = g.transpose(lod.to_steps(projected, lod.checked_offsets(x)), [1, 2, 0, 3])
    right = g.unsqueeze(g.transpose(lod.to_steps(y, lod.checked_offsets(y)), [1, 2, 0]), 1)
    return _pack(left @ right, _sizes(x), _sizes(y)), g.reshape(projected, [-1, 1])


@rule("legacy.var_conv_2d", lod="keeps", needs=Sequences("x row column"))
def var_conv_2d(
    x: Tensor,
    row: Tensor,
    column: Tensor,
    w: Tensor,
    *,
    input_channel: int,
    output_channel: int,
    stride_h: int,
    stride_w: int,
    kernel_h: int,
    kernel_w: int,
) -> Tensor:
    heights, widths = _sizes(row), _sizes(column)
    out = g.op(
        "Conv",
        _unpack(x, input_channel, heights, widths, 0),
        g.reshape(w, [output_channel, input_channel, kernel_h, kernel_w]),
        strides=[stride_h, stride_w],
        pads=[kernel_h // 2, kernel_w // 2, (kernel_h - 1) // 2, (kernel_w - 1) // 2],
    )
    return _pack(out, (heights + stride_h - 1) / stride_h, (widths + stride_w - 1) / stride_w)


@rule("legacy.sequence_topk_avg_pooling", lod="own", needs=Sequences("x row column"))
def sequence_topk_avg_pooling(x: Tensor, row: Tensor, column: Tensor, *, topks: list[int], channel_num: int) -> Tensor:
    """For each image row, channel and k, the sum of the k largest values over k."""
    most = max(topks)
    images = g.pad(_unpack(x, channel_num, _sizes(row), _sizes(column), -np.inf), {3: (0, most)}, -np.inf)
    largest = g.where(g.arange(most) < _sizes(column), g.ops("TopK", 2, images, [most])[0], 0)
    means = g.gather(g.cumsum(largest, 3), [k - 1 for k in topks], 3) / topks
    return g.alias(g.op("Flatten", lod.from_steps(g.transpose(means, [2, 0, 1, 3]), lod.offsets(row))), row.lod[-1:])


@rule("legacy.filter_by_instag", lod="own", needs=Sequences("ins_tag"))
def filter_by_instag(
    ins: Tensor, ins_tag: Tensor, filter_tag: Tensor, *, is_lod: bool, out_val_if_empty: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The instances that have one of the tags, their loss weights, and (new row, old row, rows) for each."""
    level = lod.offsets(ins) if is_lod else g.arange(g.dim(ins, 0) + 1)
    hits = g.any_(g.equal(g.reshape(ins_tag, [-1, 1]), g.reshape(filter_tag, [-1])), 1)
    chosen = g.true_indices(lod.lengths(lod.keep_rows(hits, lod.checked_offsets(ins_tag), hits)[1]) > 0)

    def matches() -> list[Tensor]:
        out = lod.take(ins, [level], chosen)
        table = g.stack([lod.starts(out.lod[0]), g.gather(level, chosen), lod.lengths(out.lod[0])], 1)
        return [out, out.lod[0], g.full([g.dim(chosen, 0), 1], 1, "float32"), table]

    def one_dummy_row() -> list[Tensor]:
        out = g.full([1, *g.dims(ins)[1:]], out_val_if_empty, ins.dtype)
        return [out, g.const([0, 1]), g.const([[0.0]]), g.const([[0, 1, 1]])]

    out, kept, weights, table = g.branch(g.scalar(g.dim(chosen, 0)) > 0, matches, one_dummy_row)
    return g.alias(out, [kept]), lod.with_levels(weights, 1), lod.with_levels(table, 1)

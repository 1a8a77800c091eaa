"""Ops on LoD tensors that move or reduce rows by their sequence."""

from __future__ import annotations

from typing import Literal

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import lod
from modelio.converters.onnx.lowering.lod_passage import Own, Sequences
from modelio.converters.onnx.lowering.rules import rule

PoolType = Literal["SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST"]


@rule("sequence_mask", lod="own")
def sequence_mask(x: Tensor, max_len: Tensor, *, out_dtype: str) -> Tensor:
    limit = g.scalar(max_len, "int64")
    if limit.const is None or limit.const < 0:
        longest = g.reduce("Max", g.concat([g.ints(x), g.ints([0])], 0))
        limit = longest if limit.const is not None else g.where(limit < 0, longest, limit)
    return g.cast(g.arange(limit, dtype=x.dtype) < g.unsqueeze(x, -1), out_dtype)


@rule("sequence_pool", lod=Own(("x",), lost_levels=1), needs=Sequences("x"))
def sequence_pool(x: Tensor, *, pooltype: PoolType, pad_value: float) -> Tensor:
    level = lod.checked_offsets(x)
    sizes = lod.per_row(lod.lengths(level), x)
    if pooltype in ("FIRST", "LAST"):
        rows = lod.starts(level) if pooltype == "FIRST" else g.narrow(level, 0, 1) - 1
        out = g.gather(lod.with_spare_row(x), rows)
    else:
        out = lod.reduce_rows(x, level, "max" if pooltype == "MAX" else "add")
    if pooltype in ("AVERAGE", "SQRT"):
        divisor = g.cast(g.maximum(sizes, 1), x.dtype)
        out = out / (divisor if pooltype == "AVERAGE" else g.op("Sqrt", divisor))
    return g.alias(g.where(sizes > 0, out, g.const(pad_value, x.dtype)), x.lod[:-1])


@rule("fusion_seqpool_concat", lod="own", needs=Sequences("x"))
def fusion_seqpool_concat(x: list[Tensor], *, pooltype: PoolType, axis: Literal[1]) -> Tensor:
    out = g.concat([sequence_pool(part, pooltype=pooltype, pad_value=0.0) for part in x], axis)
    return lod.with_levels(g.alias(out), 1)


@rule("legacy.fused_embedding_seq_pool", lod="own", needs=Sequences("ids"))
def fused_embedding_seq_pool(w: Tensor, ids: Tensor, *, combiner: Literal["sum"], padding_idx: int) -> Tensor:  # noqa: ARG001
    rows = g.gather(w, g.guard(ids, ids >= 0, "an id is negative"))
    if padding_idx != -1:
        rows = g.where(g.unsqueeze(g.equal(ids, padding_idx), -1), 0, rows)
    return lod.reduce_rows(g.op("Flatten", rows), lod.checked_offsets(ids), "add")


@rule("sequence_softmax", lod="keeps", needs=Sequences("x"))
def sequence_softmax(x: Tensor) -> Tensor:
    level = lod.checked_offsets(x)
    sequence = lod.segment_ids(level)
    powers = g.op("Exp", x - g.gather(lod.reduce_rows(x, level, "max"), sequence))
    return powers / g.gather(lod.reduce_rows(powers, level, "add"), sequence)


def _neighbours(level: Tensor, first: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each row, `count` row numbers from `first` rows on, and the bounds of its sequence."""
    sequence = g.unsqueeze(lod.segment_ids(level), 1)
    rows = g.unsqueeze(g.arange(g.gather(level, -1)), 1) + np.arange(first, first + count)
    return rows, g.gather(level, sequence), g.gather(level, sequence + 1)


def _windows(x: Tensor, first: int, count: int, fill: int = 0) -> Tensor:
    """The neighbours of each row along a new second axis, with `fill` outside its sequence."""
    rows, start, end = _neighbours(lod.checked_offsets(x), first, count)
    return g.gather(lod.with_spare_row(x, fill), g.where((rows >= start) & (rows < end), rows, -1))


@rule("sequence_conv", lod="keeps", needs=Sequences("x"))
def sequence_conv(
    x: Tensor,
    padding_data: Tensor | None,
    filter: Tensor,
    *,
    context_length: int,
    padding_trainable: bool,
    context_start: int,
    context_stride: Literal[1],  # noqa: ARG001
) -> Tensor:
    if not padding_trainable or padding_data is None:
        return g.op("Flatten", _windows(x, context_start, context_length)) @ filter
    # The padding has the rows that come before each sequence, then those that follow it.
    rows, start, end = _neighbours(lod.checked_offsets(x), context_start, context_length)
    border = g.dim(x, 0) + max(0, -context_start)
    rows = g.where(rows < start, rows - start + border, g.where(rows < end, rows, rows - end + border))
    return g.op("Flatten", g.gather(g.concat([x, padding_data], 0), rows)) @ filter


@rule("fusion_seqconv_eltadd_relu", lod="keeps", needs=Sequences("x"))
def fusion_seqconv_eltadd_relu(
    x: Tensor,
    filter: Tensor,
    bias: Tensor,
    *,
    context_length: int,
    context_start: int,
    context_stride: Literal[1],  # noqa: ARG001
) -> Tensor:
    return g.op("Relu", g.op("Flatten", _windows(x, context_start, context_length)) @ filter + bias)


def _fixed(size: g.Size) -> int:
    if not isinstance(size, int):
        g.refuse("the size of its filter is not known before the run")
    return size


@rule("row_conv", lod="keeps", needs=Sequences("x", unless_rank=3))
def row_conv(x: Tensor, filter: Tensor) -> Tensor:
    """Each step is a weighted sum of itself and those that follow. A 3-D input is a padded batch."""
    context = _fixed(g.dim(filter, 0))
    if x.rank == 2:
        return g.reduce("Sum", _windows(x, 0, context) * filter, 1)
    steps = g.unsqueeze(g.arange(g.dim(x, 1)), 1) + np.arange(context)
    return g.reduce("Sum", g.gather(g.pad(x, {1: (0, context - 1)}), steps, 1) * filter, 2)


@rule(
    "legacy.sequence_enumerate", lod="keeps", needs=Sequences("x"), ignore=("@all_kernels_must_compute_runtime_shape@",)
)
def sequence_enumerate(x: Tensor, *, win_size: int, pad_value: int) -> Tensor:
    return g.op("Flatten", _windows(x, 0, win_size, pad_value))


@rule("legacy.sequence_erase", lod="keeps", needs=Sequences("x"))
def sequence_erase(x: Tensor, *, tokens: list[int]) -> Tensor:
    erased = g.any_(g.equal(g.reshape(x, [-1, 1]), g.const(tokens, x.dtype)), 1)
    out, level = lod.keep_rows(x, lod.checked_offsets(x), ~erased)
    return g.alias(out, [*x.lod[:-1], level])


@rule("legacy.sequence_concat", lod="keeps", needs=Sequences("x"))
def sequence_concat(x: list[Tensor]) -> Tensor:
    sizes = g.stack([lod.lengths(lod.checked_offsets(part)) for part in x], 1)
    bases = g.cumsum(g.ints([g.dim(part, 0) for part in x]), exclusive=True)
    firsts = g.stack([lod.starts(lod.offsets(part)) for part in x], 1) + bases
    rows, _ = lod.ranges(g.ints(firsts), g.ints(sizes))
    return g.alias(g.gather(g.concat(x, 0), rows), [lod.from_lengths(g.reduce("Sum", sizes, 1))])


def _one_each(level: Tensor, count: g.Size) -> Tensor:
    return g.guard(
        level, g.equal(lod.count(level), g.scalar(count)), "its operands differ in their number of sequences"
    )


@rule("sequence_expand", lod=Own(("x",)), needs=Sequences("y"))
def sequence_expand(x: Tensor, y: Tensor, *, ref_level: int) -> Tensor:
    """Repeat each sequence of x, or each row if it has none, as often as y's sequence is long."""
    lod.offsets(y)
    if len(x.lod) > 1 or not -1 <= ref_level < len(y.lod):
        g.refuse(f"ref_level={ref_level} does not fit operands of {len(x.lod)} and {len(y.lod)} LoD levels")
    level = _one_each(y.lod[ref_level], lod.items(x))
    return lod.take(x, x.lod, lod.segment_ids(level))


@rule("legacy.sequence_expand_as", lod="own", needs=Sequences("y"))
def sequence_expand_as(x: Tensor, y: Tensor) -> Tensor:
    return g.alias(g.gather(x, lod.segment_ids(_one_each(lod.offsets(y), g.dim(x, 0)))), y.lod)


@rule("legacy.sequence_pad", lod="own", needs=Sequences("x"))
def sequence_pad(x: Tensor, pad_value: Tensor, *, padded_length: int) -> tuple[Tensor, Tensor]:
    level = lod.checked_offsets(x)
    sizes = lod.lengths(level)
    if padded_length != -1:
        sizes = g.guard(sizes, sizes <= padded_length, f"a sequence is longer than padded_length={padded_length}")
    step = g.arange(lod.longest(level) if padded_length == -1 else padded_length)
    rows = g.where(step < g.unsqueeze(sizes, 1), g.unsqueeze(lod.starts(level), 1) + step, -1)
    return g.gather(lod.with_spare_row(x, pad_value), rows), sizes


@rule("legacy.unzip", lod="keeps")
def unzip(x: Tensor, lod: Tensor, *, len: int) -> Tensor:
    """A row of `len` values for each run of x, cut short or filled with zeros."""
    level, step = g.ints(lod), g.arange(len)
    places = g.unsqueeze(g.narrow(level, 0, 0, -1), 1) + step
    places = g.where(places < g.unsqueeze(g.narrow(level, 0, 1), 1), places, -1)
    return g.gather(g.concat([g.reshape(x, [-1]), g.const([0], x.dtype)], 0), places)


@rule("legacy.sequence_unpad", lod="own")
def sequence_unpad(x: Tensor, length: Tensor) -> Tensor:
    batch, steps, *rest = g.dims(x, least=2)
    sizes = g.ints(length)
    sizes = g.guard(sizes, (sizes >= 0) & (sizes <= steps), "a length is negative or exceeds the padded length")
    rows, level = lod.ranges(g.arange(batch) * steps, sizes)
    return g.alias(g.gather(g.reshape(x, [batch * steps, *(rest or [1])]), rows), [level])


@rule("legacy.sequence_reshape", lod="keeps", needs=Sequences("x"))
def sequence_reshape(x: Tensor, *, new_dim: int) -> Tensor:
    ends = lod.checked_offsets(x) * g.dim(x, 1)
    ends = g.guard(ends, g.equal(ends % new_dim, 0), f"a sequence's size is not a multiple of new_dim={new_dim}")
    return g.alias(g.reshape(x, [g.gather(ends, -1) / new_dim, new_dim]), [ends / new_dim])


@rule("legacy.sequence_reverse", lod="keeps", needs=Sequences("x"))
def sequence_reverse(x: Tensor) -> Tensor:
    level = lod.checked_offsets(x)
    return g.gather(x, g.gather(level, lod.segment_ids(level) + 1) - 1 - lod.positions(level))


@rule("legacy.sequence_slice", lod="keeps", needs=Sequences("x"))
def sequence_slice(x: Tensor, offset: Tensor, length: Tensor) -> Tensor:
    level, first, sizes = lod.checked_offsets(x), g.ints(offset), g.ints(length)
    inside = (first >= 0) & (sizes >= 0) & (first + sizes <= lod.lengths(level))
    rows, level = lod.ranges(lod.starts(level) + first, g.guard(sizes, inside, "a slice lies outside its sequence"))
    return g.alias(g.gather(x, rows), [level])


@rule("legacy.sequence_scatter", lod="own", needs=Sequences("ids"))
def sequence_scatter(x: Tensor, ids: Tensor, updates: Tensor) -> Tensor:
    """Sequence n of `updates` is added to row n of x, at the columns `ids`."""
    width, columns = g.product(g.dims(x)[1:]), g.ints(ids)
    columns = g.guard(columns, (columns >= 0) & (columns < width), "an id lies outside its row")
    targets = lod.segment_ids(lod.checked_offsets(ids)) * width + columns
    flat = g.op("ScatterElements", g.reshape(x, [-1]), targets, g.reshape(updates, [-1]), reduction="add")
    return g.reshape(flat, g.dims(x))


@rule("lod_reset", lod=Own(("y",), only_if_not="int32"))
def lod_reset(x: Tensor, y: Tensor | None, *, target_lod: list[int], append: bool) -> Tensor:
    """The new LoD is y's, else y's values, else `target_lod`."""
    if y is None and len(target_lod) < 2:
        g.refuse("it has neither offsets nor a tensor to take them from")
    levels = list(y.lod) if y and y.lod else [g.ints(y or target_lod)]
    level = levels[-1]
    valid = g.equal(g.gather(level, -1), g.dim(x, 0)) & g.equal(g.gather(level, 0), 0) & g.all_(lod.lengths(level) >= 0)
    levels[-1] = g.guard(level, valid, "the new offsets do not rise from 0 to the number of rows")
    return g.alias(x, [*x.lod, *levels] if append and not (y and y.lod) else levels)

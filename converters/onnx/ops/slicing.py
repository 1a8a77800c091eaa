"""Reading and writing slices, and padding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.folding import items_of
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.lowering.lod_passage import Keeps
from modelio.converters.onnx.lowering.rules import rule

_UNBOUNDED = 2**31 - 1  # how Paddle saves an open end


class Span(NamedTuple):
    """start:end:step along an axis, with ONNX's meaning."""

    axis: int
    start: g.Size
    end: g.Size
    step: g.Size

    def covers(self, x: Tensor) -> bool:
        size = g.dim(x, self.axis)
        reach = _UNBOUNDED if isinstance(size, Tensor) else size
        return self.start == 0 and self.step == 1 and isinstance(self.end, int) and self.end >= reach


def _span(x: Tensor, axis: int, start: g.Size, end: g.Size, step: g.Size) -> Span:
    """A slice with Python's meaning."""
    if step == 0:
        g.refuse("the step of a slice is 0")
    if isinstance(step, int) and (step > 0 or (start == -1 and isinstance(end, int) and end < _UNBOUNDED)):
        return Span(axis, start, end, step)
    # Backward, ONNX moves a start before the first element onto it, and ONNX Runtime reads a huge end as open.
    size, first, last = (g.scalar(value, "int64") for value in (g.dim(x, axis), start, end))
    is_empty = (g.scalar(step, "int64") < 0) & ((first < -size) | (last >= size))
    return Span(axis, start, g.entries(g.where(is_empty, size, last))[0], step)


def _spans(x: Tensor, axes: Sequence[int], starts: Tensor, ends: Tensor, steps: Tensor | None) -> list[Span]:
    def entries(vector: Tensor) -> list[g.Size]:
        return g.entries(g.assume(vector, [len(axes)]))

    if not axes:
        return []
    axes = axes if x.shape is None else [g.axis_of(x, axis) for axis in axes]
    bounds = g.in_step(axes, entries(starts), entries(ends), entries(steps) if steps else [1] * len(axes))
    return [_span(x, *each) for each in bounds]


def _cut(x: Tensor, spans: Sequence[Span]) -> Tensor:
    spans = [span for span in spans if not span.covers(x)]
    if not spans:
        return x
    axes, starts, ends, steps = (g.ints(column) for column in zip(*spans))
    return g.op("Slice", x, starts, ends, axes, steps)


@rule("slice", lod=Keeps(unless_along="axes"), ignore=("infer_flags",))
def slice_(input: Tensor, starts: Tensor, ends: Tensor, *, axes: list[int], decrease_axis: list[int]) -> Tensor:
    spans = _spans(input, axes, starts, ends, None)
    dropped = {axis if input.shape is None else g.axis_of(input, axis) for axis in decrease_axis}
    # An index that the model computes may be -1, and the end after it is then 0.
    picks = {
        s.axis: s.start
        for s in spans
        if s.axis in dropped and (isinstance(s.start, Tensor) or s.start == -1 or s.end == s.start + 1)
    }
    x = _cut(input, [span for span in spans if span.axis not in picks])
    for axis in sorted(dropped, reverse=True):
        x = g.gather(x, picks[axis], axis) if axis in picks else g.squeeze(x, axis)
    return x


@rule("strided_slice", lod=Keeps(unless_along="axes"))
def strided_slice(x: Tensor, starts: Tensor, ends: Tensor, strides: Tensor, *, axes: list[int]) -> Tensor:
    return _cut(x, _spans(x, axes, starts, ends, strides))


@rule("legacy.slice_ends", lod="keeps")
def legacy_slice_ends(
    x: Tensor,
    starts: g.Sizes,
    ends: g.Sizes,
    steps: g.Sizes,
    *,
    axes: list[int],
    is_index: list[bool],
    open_end: bool,
    stops_short: bool,
) -> Tensor:
    """The ends of a legacy slice, for Python's meaning.

    An index of -1 comes with an end of 0. In a backward slice, an end of -1 runs through index 0
    (`open_end`), and in 2.x no other end does (`stops_short`).
    """
    last, is_backward = g.ints(ends), g.ints(steps) < 0
    wraps = g.const(is_index) & g.equal(g.ints(starts), -1) & g.equal(last, 0)
    if stops_short:
        last = g.where(is_backward & (last < -1) & (last < -g.gather(g.shape(x), axes)), 0, last)
    if open_end:
        last = g.where(is_backward & g.equal(last, -1), -g.END, last)
    return g.where(wraps, g.const(g.END), last)


@rule("legacy.slice_starts", lod="keeps")
def legacy_slice_starts(x: Tensor, starts: g.Sizes, ends: g.Sizes, steps: g.Sizes, *, axes: list[int]) -> Tensor:
    """The starts of a 1.x slice, for Python's meaning. Going backward, it counts its steps from the end."""
    sizes, step = g.ints([g.dim(x, axis) for axis in axes]), g.ints(steps)
    first, last = (g.where(bound < 0, bound + sizes, bound) for bound in (g.ints(starts), g.ints(ends)))
    low, high = g.clip(last, -1, sizes) + 1, g.minimum(first, sizes - 1)
    return g.where((step < 0) & (low <= high), high - (high - low) % g.maximum(-step, 1), g.ints(starts))


def _write(x: Tensor, spans: Sequence[Span], part: Tensor) -> Tensor:
    """x with `part` in place of its slice."""
    if not spans:
        return part
    span, axis = spans[0], spans[0].axis
    part = _write(_cut(x, [span]), spans[1:], part)
    if span.step != 1:
        positions = g.narrow(g.arange(g.dim(x, axis)), 0, span.start, span.end, span.step)
        indices = g.expand(g.unsqueeze(positions, *range(1, x.rank - axis)), g.shape(part))
        return g.op("ScatterElements", x, indices, part, axis=axis)
    before = [] if span.start == 0 else [g.narrow(x, axis, 0, span.start)]
    after = g.narrow(x, axis, sum(g.dim(piece, axis) for piece in [*before, part]))
    pieces = [*before, part] if after.dims[axis] == 0 else [*before, part, after]
    return g.assume(g.concat(pieces, axis), x.dims)


@rule("set_value_with_tensor", lod="keeps")
def set_value_with_tensor(
    x: Tensor,
    values: Tensor,
    starts: Tensor,
    ends: Tensor,
    steps: Tensor,
    *,
    axes: list[int],
    decrease_axes: list[int],
    none_axes: list[int],
) -> Tensor:
    spans = _spans(x, axes, starts, ends, steps)
    sizes = g.dims(_cut(x, spans))
    seen: list[g.Size] = []  # the shape of x[...] as the user indexed it
    for axis, size in enumerate(sizes):
        seen += [1] * none_axes.count(axis)
        if axis not in decrease_axes:
            seen.append(size)
    seen += [1] * sum(axis >= x.rank for axis in none_axes)
    kept = [1 if axis in decrease_axes else size for axis, size in enumerate(sizes)]
    part = g.reshape(g.expand(g.cast(values, x.dtype), seen), kept)
    if kept != sizes:  # an index that the model computes may select nothing
        part = g.expand(part, sizes)
    return _write(x, [span for span in spans if not span.covers(x)], part)


@rule("set_value", lod="keeps")
def set_value(
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    steps: Tensor,
    *,
    axes: list[int],
    decrease_axes: list[int],
    none_axes: list[int],
    shape: list[int],
    values: list[Any],
) -> Tensor:
    if len(values) != 1:
        g.require_length(math.prod(shape), values=values)
    value = g.const(np.reshape(values, shape if len(values) != 1 else []), x.dtype)
    return set_value_with_tensor(
        x, value, starts, ends, steps, axes=axes, decrease_axes=decrease_axes, none_axes=none_axes
    )


@rule("crop", lod="drops")
def crop(x: Tensor, shape: Tensor, offsets: Tensor) -> Tensor:
    """A size of -1 reaches the end."""
    starts = g.full([x.rank], 0, "int64") if offsets.shape == (0,) else g.assume(offsets, [x.rank])
    ends = g.where(shape < 0, g.END, starts + shape)
    x = g.guard(x, (starts >= 0) & (starts + shape <= g.shape(x)), "the crop does not lie inside the tensor")
    cropped = g.op("Slice", x, starts, ends, list(range(x.rank)))
    return g.assume(cropped, [None if size == -1 else size for size in items_of(shape) or [None] * x.rank])


@rule("pad", lod=Keeps(neutral_start=("paddings", (0, 0))))
def pad(x: Tensor, pad_value: Tensor, *, paddings: list[int]) -> Tensor:
    return g.pad(x, dict(enumerate(zip(paddings[::2], paddings[1::2]))), g.cast(pad_value, x.dtype))


@rule("pad3d", lod="keeps")
def pad3d(
    x: Tensor,
    paddings: Tensor,
    *,
    mode: Literal["constant", "reflect", "replicate", "circular"],
    pad_value: float,
    data_format: Literal["NCDHW", "NDHWC"],
) -> Tensor:
    amounts = g.entries(g.assume(paddings, [6]))
    widths = dict(zip((4, 3, 2) if data_format == "NCDHW" else (3, 2, 1), zip(amounts[::2], amounts[1::2])))
    if mode == "constant":
        return g.pad(x, widths, g.const(pad_value, x.dtype))
    if mode != "circular":
        return g.pad(x, widths, mode="edge" if mode == "replicate" else mode)
    for axis, (before, after) in widths.items():  # CUDA has no Pad that wraps
        if (before, after) != (0, 0):
            x = g.gather(x, g.arange(-before, g.dim(x, axis) + after) % g.dim(x, axis), axis)
    return x


@rule("legacy.pad_constant_like", lod="keeps")
def pad_constant_like(x: Tensor, y: Tensor, *, pad_value: float) -> Tensor:
    widths: dict[int, tuple[g.Size, g.Size]] = {n: (0, g.dim(x, n) - g.dim(y, n)) for n in range(x.rank)}
    return g.assume(g.pad(y, widths, g.const(pad_value, y.dtype)), x.dims)

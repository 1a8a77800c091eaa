"""Arithmetic on LoD: a level is the int64 vector of offsets at which sequences start, then their end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Operand, Tensor


def names(tensor: str, levels: int) -> list[str]:
    """The graph's names for a tensor's offsets: `x.lod` for the innermost level, `x.0.lod` and so on before it."""
    return [f"{tensor}.lod" if level == levels - 1 else f"{tensor}.{level}.lod" for level in range(levels)]


def offsets(x: Tensor) -> Tensor:
    """The innermost level of x's LoD: where each sequence starts, then the number of rows."""
    if not x.lod:
        g.refuse("it needs a sequence (a LoD tensor), but its operand has no offsets")
    return x.lod[-1]


def lengths(level: Tensor) -> Tensor:
    return g.narrow(level, 0, 1) - starts(level)


def starts(level: Tensor) -> Tensor:
    return g.narrow(level, 0, 0, -1)


def count(level: Tensor) -> g.Size:
    """The number of sequences."""
    return g.dim(level, 0) - 1


def from_lengths(sizes: Tensor) -> Tensor:
    return g.concat([g.ints([0]), g.cumsum(g.ints(sizes))], 0)


def segment_ids(level: Tensor) -> Tensor:
    """For each row, the number of the sequence that holds it."""
    ends = g.narrow(level, 0, 1)
    zeros = g.full([g.gather(level, -1) + 1], 0, "int64")
    marks = g.op("ScatterElements", zeros, ends, g.full_like(ends, 1), reduction="add")
    return g.narrow(g.cumsum(marks), 0, 0, -1)


def positions(level: Tensor) -> Tensor:
    """For each row, its position in its sequence."""
    return g.arange(g.gather(level, -1)) - g.gather(level, segment_ids(level))


def longest(level: Tensor) -> Tensor:
    return g.reduce("Max", g.concat([lengths(level), g.ints([0])], 0))


def checked_offsets(x: Tensor) -> Tensor:
    """Like `offsets`, but the run fails if they do not cover x's rows, as after a reshape that changed those."""
    level = offsets(x)
    return g.guard(level, g.equal(g.gather(level, -1), g.dim(x, 0)), "its operand's LoD does not match its rows")


def with_levels(x: Tensor, levels: int) -> Tensor:
    """x with at least so many levels. In those added, each sequence holds one item."""
    if len(x.lod) >= levels:
        return x
    return g.alias(x, [g.arange(2 if x.shape == () else items(x) + 1)] * (levels - len(x.lod)) + list(x.lod))


def ranges(first: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """The runs first[n], first[n] + 1, ... of sizes[n] numbers, back to back, and their offsets."""
    level = from_lengths(sizes)
    return g.arange(g.gather(level, -1)) + g.gather(first - starts(level), segment_ids(level)), level


def take(x: Tensor, levels: Sequence[Tensor], chosen: Tensor) -> Tensor:
    """The chosen sequences of the first of `levels`, with all below them; with no levels, the chosen rows."""
    kept = []
    for level in levels:
        chosen, level = ranges(g.gather(level, chosen), g.gather(lengths(level), chosen))
        kept.append(level)
    return g.alias(g.gather(x, chosen), kept)


def concatenated(parts: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The LoD of tensors that are put one below the other; none unless all have the same number of levels."""
    if len({len(part.lod) for part in parts}) > 1:
        return ()
    by_level = zip(*(part.lod for part in parts))
    return tuple(from_lengths(g.concat([lengths(level) for level in levels], 0)) for levels in by_level)


def items(x: Tensor) -> g.Size:
    """The number of x's outermost sequences, or of its rows if it has no LoD."""
    return count(x.lod[0]) if x.lod else g.dim(x, 0)


def keep_rows(x: Tensor, level: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The rows at which a 1-D mask is set, and the offsets that then hold."""
    return g.gather(x, g.true_indices(mask)), g.gather(from_lengths(mask), level)


def per_row(vector: Tensor, like: Tensor) -> Tensor:
    """A vector with trailing axes, so that it meets the first axis of `like`."""
    return g.unsqueeze(vector, *range(1, like.rank))


def reduce_rows(x: Tensor, level: Tensor, reduction: Literal["add", "max"]) -> Tensor:
    """The sum or maximum of each sequence's rows."""
    start = g.full([count(level), *g.dims(x)[1:]], 0 if reduction == "add" else g.lowest(x.dtype), x.dtype)
    targets = g.expand(per_row(segment_ids(level), x), g.shape(x))
    return g.op("ScatterElements", start, targets, x, reduction=reduction)


def with_spare_row(x: Tensor, value: Operand = 0) -> Tensor:
    """x and one more row, which index -1 reaches."""
    return g.concat([x, g.expand(g.cast(value, x.dtype), [1, *g.dims(x)[1:]])], 0)


def to_steps(x: Tensor, level: Tensor, reverse: bool = False) -> Tensor:
    """The sequences side by side, as [step, sequence, ...], with zeros after each. There is at least one step."""
    step = g.unsqueeze(g.arange(g.maximum(longest(level), 1)), 1)
    rows = g.narrow(level, 0, 1) - 1 - step if reverse else starts(level) + step
    return g.gather(with_spare_row(x), g.where(step < lengths(level), rows, -1))


def from_steps(steps: Tensor, level: Tensor, reverse: bool = False) -> Tensor:
    """The inverse of `to_steps`."""
    sequence, step = segment_ids(level), positions(level)
    if reverse:
        step = g.gather(lengths(level), sequence) - 1 - step
    length, batch, *rest = g.dims(steps, least=2)
    return g.gather(g.reshape(steps, [length * batch, *rest]), step * batch + sequence)

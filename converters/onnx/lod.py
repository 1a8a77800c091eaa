"""How sequence offsets enter the graph and pass through ops that know nothing of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from modelio.canonical import Canonical, Op, Value
from modelio.converters.onnx import emit as g
from modelio.converters.onnx.graph import Tensor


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
    zeros = g.full(g.narrow(level, 0, -1) + 1, 0, "int64")
    marks = g.op("ScatterElements", zeros, ends, g.full_like(ends, 1), reduction="add")
    return g.narrow(g.cumsum(marks), 0, 0, -1)


def positions(level: Tensor) -> Tensor:
    """For each row, its position in its sequence."""
    return g.arange(g.gather(level, -1)) - g.gather(level, segment_ids(level))


def input_levels(canonical: Canonical, value: Value) -> int:
    return value.lod_level


def share(op: Op, operands: Mapping[str, Any], results: tuple[Any, ...]) -> tuple[Any, ...]:
    flat = [item for slot in operands.values() for item in (slot if isinstance(slot, list) else [slot])]
    source = next((item for item in flat if isinstance(item, Tensor) and item.lod), None)
    first = results[0] if results else None
    if (
        source is None
        or not isinstance(first, Tensor)
        or first.lod
        or op.type.startswith(("sequence_pool", "shape", "full"))
    ):
        return results
    return (g.alias(first, source.lod), *results[1:])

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

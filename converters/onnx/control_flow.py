"""Canonical `if` and `while` as ONNX If and Loop."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from modelio.canonical import Op, Value
from modelio.converters.onnx import emit as g

if TYPE_CHECKING:
    from modelio.converters.onnx.lower import Lowering


def unset(value: Value) -> Any:
    """What stands for a value that nothing has computed."""
    g.refuse(f"it reads variable {value.name!r}, which nothing has written")


def lower_op(lowering: Lowering, op: Op) -> tuple[Any, ...]:
    """The results of an op with blocks, an entry per output slot."""
    condition = lowering.read_slot(op.inputs["cond"])
    if op.type == "if":
        return (g.branch(condition, lambda: lowering.block(op.blocks[0]), lambda: lowering.block(op.blocks[1])),)

    def body(_step: Any, *state: Any) -> list[Any]:
        lowering.values.update(zip(op.blocks[0].args, state))
        return lowering.block(op.blocks[0])

    return (g.loop(None, lowering.read_slot(op.inputs["carried"]), body, condition),)

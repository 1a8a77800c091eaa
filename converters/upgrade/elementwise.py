"""Legacy binary ops, whose `axis` says where the smaller operand's axes start."""

from __future__ import annotations

from modelio.converters.upgrade import upgrade
from modelio.converters.upgrade.legacy_op import LegacyOp


@upgrade(
    "elementwise_add", "elementwise_sub", "elementwise_mul", "elementwise_div", "elementwise_max", "elementwise_min"
)
def elementwise(op: LegacyOp) -> None:
    x, y, axis = op.input("X"), op.input("Y"), op.attr("axis", -1)
    if axis != -1:
        x, y = op.emit("legacy.align", x=x, other=y, axis=axis), op.emit("legacy.align", x=y, other=x, axis=axis)
    op.become(x=x, y=y)

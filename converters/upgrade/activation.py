"""Legacy activations with settings that later versions fixed."""

from __future__ import annotations

from modelio.converters.upgrade import row, upgrade
from modelio.converters.upgrade.legacy_op import LegacyOp

row("softmax", ignore=("data_format",))


@upgrade("relu6")
def relu6(op: LegacyOp) -> None:
    top = op.attr("threshold", 6.0)
    if top == 6:
        op.become()
    else:
        op.become("hardtanh", t_min=0.0, t_max=top)


@upgrade("swish")
def swish(op: LegacyOp) -> None:
    x, beta = op.input("X"), op.attr("beta", 1.0)
    if beta == 1:
        op.become()
    else:
        op.set("Out", op.emit("multiply", x=x, y=op.emit("sigmoid", x=op.emit("scale", x=x, scale=beta))))


@upgrade("hard_swish")
def hard_swish(op: LegacyOp) -> None:
    x, top, scale, offset = op.input("X"), op.attr("threshold"), op.attr("scale"), op.attr("offset")
    if (top, scale, offset) == (6, 6, 3):
        op.become()
        return
    gate = op.emit("hardtanh", x=op.emit("scale", x=x, bias=offset), t_min=0.0, t_max=top)
    op.set("Out", op.emit("scale", x=op.emit("multiply", x=x, y=gate), scale=1 / scale))


@upgrade("leaky_relu", generations=(1,))
def leaky_relu(op: LegacyOp) -> None:
    """1.x takes the larger of x and alpha * x."""
    x, alpha = op.input("X"), op.attr("alpha")
    if alpha <= 1:
        op.become(negative_slope=alpha)
    else:
        op.set("Out", op.emit("maximum", x=x, y=op.emit("scale", x=x, scale=alpha)))

"""Legacy activations with settings that later versions fixed."""

from __future__ import annotations

from modelio.converters.canonical.ir import constant
from modelio.converters.normalize import older_kernels
from modelio.converters.normalize.upgrade import row, upgrade
from modelio.converters.normalize.upgrade.legacy_op import LegacyOp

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


@upgrade("hard_shrink")
def hard_shrink(op: LegacyOp) -> None:
    threshold = op.attr("threshold")
    op.become(threshold=older_kernels.shrinking_threshold(threshold) if op.has_older("hardshrink") else threshold)


@upgrade("mish", generations=(1,))
def mish(op: LegacyOp) -> None:
    """1.x also approximates softplus below minus the threshold, and has none unless it is positive."""
    x, threshold = op.input("X"), op.attr("threshold")
    if not 0 < threshold < 20:
        op.become(**{"lambda": threshold if threshold > 0 else 40.0})
        return
    is_low = op.emit("less_than", x=x, y=constant(-threshold, x.dtype))
    smooth = op.emit("where", condition=is_low, x=op.emit("exp", x=x), y=op.emit("softplus", x=x, threshold=threshold))
    op.set("Out", op.emit("multiply", x=x, y=op.emit("tanh", x=smooth)))


@upgrade("elu", generations=(1,))
def elu(op: LegacyOp) -> None:
    """1.x adds to relu whatever part of alpha * (exp(x) - 1) is negative."""
    x, alpha = op.input("X"), op.attr("alpha")
    if alpha >= 0:
        op.become()
        return
    rest = op.emit("scale", x=op.emit("relu", x=op.emit("expm1", x=x)), scale=alpha)
    op.set("Out", op.emit("add", x=op.emit("relu", x=x), y=rest))


@upgrade("leaky_relu", generations=(1,))
def leaky_relu(op: LegacyOp) -> None:
    """1.x takes the larger of x and alpha * x."""
    x, alpha = op.input("X"), op.attr("alpha")
    if alpha <= 1:
        op.become(negative_slope=alpha)
    else:
        op.set("Out", op.emit("maximum", x=x, y=op.emit("scale", x=x, scale=alpha)))

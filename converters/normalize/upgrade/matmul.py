"""Legacy matrix products and linear algebra."""

from __future__ import annotations

from modelio.converters.normalize import older_kernels
from modelio.converters.normalize.upgrade import upgrade
from modelio.converters.normalize.upgrade.legacy_op import LegacyOp
from modelio.converters.normalize.upgrade.optimized import float_weight


@upgrade("trace")
def trace(op: LegacyOp) -> None:
    prefix = "dim" if op.generation == 1 else "axis"
    first, second = op.attr(f"{prefix}1"), op.attr(f"{prefix}2")
    if op.has_older("trace"):
        op.become(**older_kernels.ordered_axes(op.input("Input"), first, second))
    else:
        op.become(axis1=first, axis2=second)


@upgrade("dot", generations=(1,))
def dot(op: LegacyOp) -> None:
    op.set("Out", op.emit("unsqueeze", x=op.emit("dot", x=op.input("X"), y=op.input("Y")), axis=[-1]))


@upgrade("lu")
def lu(op: LegacyOp) -> None:
    op.become()
    if op.has_older("lu"):
        op.set("Infos", *(op.emit("legacy.at_least_1d", x=infos) for infos in op.results["Infos"]))


@upgrade("matmul")
def matmul(op: LegacyOp) -> None:
    x, y, alpha = op.input("X"), float_weight(op, "Y", channel_axis=-1), op.attr("alpha")
    flags = {"transpose_x": op.attr("transpose_X"), "transpose_y": op.attr("transpose_Y")}
    if min(len(x.shape or ()), len(y.shape or ())) < 2:
        op.set("Out", op.emit("legacy_matmul", x=x, y=y, alpha=alpha, **flags))
        return
    product = op.emit("matmul", x=x, y=y, **flags)
    op.set("Out", product if alpha == 1 else op.emit("scale", x=product, scale=alpha))


@upgrade("matrix_rank")
def matrix_rank(op: LegacyOp) -> None:
    if op.optional("TolTensor"):
        op.ignore("tol")
        op.become("matrix_rank_tol", atol_tensor=op.input("TolTensor"))
    else:
        op.become("matrix_rank")
    if op.has_older("matrix_rank"):
        op.set("Out", op.emit("cast", x=op.results["Out"][0], dtype="int32"))

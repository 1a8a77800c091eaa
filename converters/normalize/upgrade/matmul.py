"""Legacy matrix products and linear algebra."""

from __future__ import annotations

from modelio.converters.normalize.upgrade import row, upgrade
from modelio.converters.normalize.upgrade.legacy_op import LegacyOp

row("fc", ignore=("@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@",))


@upgrade("trace")
def trace(op: LegacyOp) -> None:
    """The offset counts from the earlier axis, in whichever order the two are given."""
    x, prefix = op.input("Input"), "dim" if op.generation == 1 else "axis"
    first, second = sorted((op.attr(f"{prefix}{n}") for n in (1, 2)), key=lambda axis: axis % len(x.shape or (0, 0)))
    op.become(axis1=first, axis2=second)


@upgrade("dot", generations=(1,))
def dot(op: LegacyOp) -> None:
    op.set("Out", op.emit("unsqueeze", x=op.emit("dot", x=op.input("X"), y=op.input("Y")), axis=[-1]))


@upgrade("lu")
def lu(op: LegacyOp) -> None:
    op.become()
    op.set("Infos", *(op.emit("legacy.at_least_1d", x=infos) for infos in op.results["Infos"]))


@upgrade("matmul")
def matmul(op: LegacyOp) -> None:
    x, y, alpha = op.input("X"), op.input("Y"), op.attr("alpha")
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
    op.set("Out", op.emit("cast", x=op.results["Out"][0], dtype="int32"))

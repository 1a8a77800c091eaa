"""Legacy reductions, whose `reduce_all` overrides their axes."""

from __future__ import annotations

from typing import Any

from modelio.converters.normalize.upgrade import upgrade
from modelio.converters.normalize.upgrade.legacy_op import LegacyOp


def _settings(op: LegacyOp) -> dict[str, Any]:
    op.ignore("in_dtype", "out_dtype")
    axis = op.setting("dim", "AxisTensor", "AxisTensorList")
    return {"axis": [] if op.attr("reduce_all") else axis, "keepdim": op.attr("keep_dim")}


@upgrade(*(f"reduce_{name}" for name in "mean max min amax amin all any".split()))
def reduce(op: LegacyOp) -> None:
    op.become(op.type.removeprefix("reduce_"), **_settings(op))


@upgrade("reduce_prod")
def reduce_prod(op: LegacyOp) -> None:
    op.become("prod", reduce_all=op.attr("reduce_all"), **_settings(op))


@upgrade("reduce_sum")
def reduce_sum(op: LegacyOp) -> None:
    """Early versions keep int32, which later ones widen."""
    dtype = op.dtype("out_dtype")
    if dtype is None and op.input("X").dtype == op.scope.declared(op.origin.variable).dtype == "int32":
        dtype = "int32"
    op.become("sum", dtype=dtype, **_settings(op))


@upgrade("frobenius_norm")
def frobenius_norm(op: LegacyOp) -> None:
    op.ignore("in_dtype", "out_dtype")
    op.become(axis=op.attr("dim"))

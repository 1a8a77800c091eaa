"""Legacy convolution, pooling, normalisation and resizing."""

from __future__ import annotations

from modelio.converters.upgrade import row, upgrade
from modelio.converters.upgrade.legacy_op import LegacyOp
from modelio.errors import UnsupportedError

row("unpool", fixed={}, names={"padding": "paddings"}, ignore=("unpooling_type",), generations=(2,))
row(
    "unpool",
    fixed={"output_size": [], "data_format": "NCHW"},
    names={"padding": "paddings"},
    ignore=("unpooling_type",),
    generations=(1,),
)


@upgrade("batch_norm", "sync_batch_norm")
def batch_norm(op: LegacyOp) -> None:
    op.become("legacy.batch_norm" if op.optional("MomentumTensor") else "batch_norm", _BATCH_NORM_NAMES)


_BATCH_NORM_NAMES = {"data_format": "data_layout", "out": "Y"}


@upgrade("inplace_abn")
def inplace_abn(op: LegacyOp) -> None:
    op.ignore("use_sync_bn")
    batch_norm(op)
    activation, alpha, y = op.attr("activation"), op.attr("alpha"), op.results["Y"][0]
    if activation in ("leaky_relu", "leaky-relu"):
        op.set("Y", op.emit("leaky_relu", x=y, negative_slope=alpha))
    elif activation == "elu":
        op.set("Y", op.emit("elu", x=y, alpha=alpha))
    elif activation not in ("", "identity"):
        raise UnsupportedError(f"activation={activation!r} is not implemented")

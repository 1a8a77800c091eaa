"""Legacy sequence and recurrent ops that differ from PIR's."""

from __future__ import annotations

from modelio.converters.normalize.upgrade import row, upgrade
from modelio.converters.normalize.upgrade.legacy_op import LegacyOp

row("cudnn_lstm", ignore=("Cache", "max_len", "input_size"))
row("sequence_softmax", ignore=("data_format",))


@upgrade("fusion_gru")
def fusion_gru(op: LegacyOp) -> None:
    """Only the oneDNN kernel follows `origin_mode`."""
    op.ignore("origin_mode")
    if not (op.attr("origin_mode", False) and op.attr("use_mkldnn", False)):
        op.become(origin_mode=False)
        return
    op.ignore("use_seq", "force_fp32_output")
    projected = op.emit("matmul", x=op.input("X"), y=op.input("WeightX"))
    settings = {name: op.attr(name) for name in ("activation", "gate_activation", "is_reverse", "origin_mode")}
    state, bias = op.optional("H0"), op.optional("Bias")
    op.set(
        "Hidden", op.emit_all("gru", input=projected, h0=state, weight=op.input("WeightH"), bias=bias, **settings)[3]
    )

"""Legacy sequence and recurrent ops whose names differ from PIR's."""

from __future__ import annotations

from modelio.converters.upgrade import row

row("cudnn_lstm", ignore=("Cache", "max_len", "input_size"))
row("sequence_softmax", ignore=("data_format",))

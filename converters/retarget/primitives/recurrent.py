"""ONNX's recurrent layers as loops."""

from __future__ import annotations

from functools import partial
from typing import Any

from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.library.unrolled import DEFAULT_ACTIVATIONS, as_loop
from modelio.converters.retarget.primitives import primitive


def _recurrent(*inputs: Tensor | None, kind: str, **attrs: Any) -> list[Tensor]:
    return as_loop(Node(kind, list(inputs), [], attrs))


for _kind in DEFAULT_ACTIVATIONS:
    primitive(_kind)(partial(_recurrent, kind=_kind))

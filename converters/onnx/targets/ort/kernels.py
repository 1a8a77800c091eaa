"""Nodes in a dtype that ONNX allows but that ONNX Runtime has no CPU kernel for. tools/onnx_kernels.py lists those."""

from __future__ import annotations

import functools
import json
from pathlib import Path

from modelio.converters.onnx.ir.builder import active
from modelio.converters.onnx.ir.graph import Lowered, Node, Tensor
from modelio.converters.onnx.ir.op_types import loses_precision, op_types, working_dtype
from modelio.converters.onnx.rewrites.engine import View, apply_patterns


@functools.cache
def _cpu_dtypes() -> dict[str, dict[str, list[str]]]:
    """By op and type variable, the dtypes that have a kernel. It leaves out what has one for every dtype."""
    return json.loads(Path(__file__).with_name("kernels.json").read_text(encoding="utf-8"))


def wider_dtypes(node: Node) -> dict[str, tuple[str, str]]:
    """For each type variable of the node that has no kernel: its dtype, and the one to compute in."""
    have = _cpu_dtypes().get(node.op)
    if have is None or node.domain:
        return {}
    found = {}
    for position, tensor in enumerate(node.inputs):
        if tensor is None or tensor.dtype == "float32":  # there is nothing wider to turn to
            continue
        variable = op_types()[node.op].of_input(position)
        if (working := working_dtype(tensor.dtype, have.get(variable))) != tensor.dtype:
            found[variable] = tensor.dtype, working
    return found


def widen(lowered: Lowered) -> None:
    """Conv(x: float64, w: float64) -> Cast(Conv(Cast(x), Cast(w))), with a warning where that loses precision."""

    def in_wider_dtype(node: Node, _view: View) -> list[Tensor] | None:
        wider = wider_dtypes(node)
        if not wider:
            return None
        for dtype, working in wider.values():
            if loses_precision(dtype, working):
                message = f"ONNX Runtime has no {dtype} {node.op}, so that step is computed in {working}."
                lowered.warn(node.origin, message)
        return active().widened(node.op, len(node.outputs), node.inputs, node.attrs, wider)

    lacking = {node.op for node in lowered.graph.walk() if wider_dtypes(node)}
    apply_patterns(lowered.graph, [(" ".join(lacking), in_wider_dtype)], rounds=1)

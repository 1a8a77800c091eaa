"""Writes a model as standard ONNX."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from modelio.converters.onnx.ir.graph import HOST_DOMAIN, OPSET, Lowered, Tensor
from modelio.converters.onnx.ir.serialize import Location, serialize
from modelio.converters.onnx.opsets import check_opset, to_opset
from modelio.converters.onnx.pipeline import build_graph
from modelio.converters.onnx.targets import Target
from modelio.errors import ModelioWarning, UnsupportedError
from modelio.formats import as_program
from modelio.formats.atomic import atomic_files, check_destination
from modelio.formats.locate import as_path
from modelio.model import dtypes
from modelio.model.program import Program

INLINE_BYTES = 2**31 - 2**26  # protobuf stops at 2 GiB, and the nodes need room too
_SMALL_BYTES = 1024
_COMPLEX_ADVICE = "ONNX Runtime has no complex tensors: cross the boundary with real and imaginary parts (as_real)."
_ALIGNMENT = 2**16  # lets every platform map a tensor


def export_onnx(
    model: Program | str | Path,
    path: str | Path,
    opset: int = OPSET,
    *,
    overwrite: bool = False,
    fp16: bool = False,
    fetch: Sequence[str] | None = None,
    loss: str | None = None,
) -> None:
    """Write a model as standard ONNX. Weights past 2 GB go to a second file, `<path>.data`.

    `opset` is from 13 to 21; if the model does not fit it, the error names the op and the opset that it needs.
    `fetch` names the variables to output in place of the model's own outputs; "x@GRAD" needs `loss`.
    `fp16` computes in half precision, except in sensitive ops; inputs and outputs keep their dtypes.
    """
    path = as_path(path)
    check_destination(path, overwrite)
    write_onnx(export_graph(as_program(model), opset, fp16, fetch, loss), path, opset, overwrite)


def export_graph(program: Program, opset: int, fp16: bool, fetch: Sequence[str] | None, loss: str | None) -> Lowered:
    check_opset(opset)
    lowered = build_graph(program, Target("standard", fp16), fetch, loss)
    on_host = {
        node.origin.op: node.origin for node in lowered.graph.walk() if node.domain == HOST_DOMAIN and node.origin
    }
    if on_host:
        raise UnsupportedError(
            f"ONNX cannot express {', '.join(map(str, on_host.values()))}. The model runs with modelio.Predictor; "
            "to export the rest, cut it there with `modelio split`."
        )
    for port in lowered.inputs:
        if dtypes.is_complex(port.dtype):
            raise UnsupportedError(f"Input {port.name!r} (op 'feed') is complex. {_COMPLEX_ADVICE}")
    for port, tensor in zip(lowered.outputs, lowered.graph.outputs):
        if dtypes.is_complex(port.dtype):
            raise UnsupportedError(f"Output {port.name!r} of {_complex_source(tensor)} is complex. {_COMPLEX_ADVICE}")
        if tensor.shape is None:
            raise UnsupportedError(f"The rank of output {port.name!r} changes from run to run, which ONNX forbids.")
    to_opset(lowered.graph, opset)
    for message in lowered.warnings:
        warnings.warn(message, ModelioWarning, stacklevel=3)
    return lowered


def _complex_source(tensor: Tensor) -> str:
    """The last Paddle op before the nodes that pack a complex output."""
    while tensor.node and tensor.node.origin is None and tensor.node.inputs[0]:
        tensor = tensor.node.inputs[0]
    return str(tensor.node.origin) if tensor.node else "op 'fetch'"


def write_onnx(
    lowered: Lowered, path: Path, opset: int, overwrite: bool, check: Callable[[Path], None] | None = None
) -> list[Path]:
    """Return the files written. `check` sees them before they take their place, and may raise to keep them out."""
    graph = lowered.graph
    is_large = sum(t.const.nbytes for t in graph.captures() if t.const is not None) > INLINE_BYTES
    paths = [path, path.with_name(path.name + ".data")] if is_large else [path]
    with atomic_files(paths, overwrite=overwrite) as staged:
        if is_large:
            with open(staged[1], "wb") as data:
                model = serialize(graph, lowered.output_names, lambda t: _append(t, data, paths[1].name), opset).model
        else:
            model = serialize(graph, lowered.output_names, opset=opset).model
        staged[0].write_bytes(model.SerializeToString())
        del model
        if check:
            check(staged[0])
    return paths


def _append(tensor: Tensor, data: BinaryIO, name: str) -> Location | None:
    if tensor.const is None or tensor.const.nbytes <= _SMALL_BYTES:
        return None
    alignment = _ALIGNMENT if tensor.const.nbytes > 2**20 else 64
    offset = data.seek(-(-data.tell() // alignment) * alignment)
    data.write(np.ascontiguousarray(tensor.const).reshape(-1).view("uint8").data)
    return Location(name, offset, tensor.const.nbytes)

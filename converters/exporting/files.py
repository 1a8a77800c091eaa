"""The files of an export: the model, and past 2 GB its weights beside it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from modelio.converters.onnx.ir.dimensions import NamedShapes
from modelio.converters.onnx.ir.graph import Lowered, Tensor
from modelio.converters.onnx.ir.serialize import SMALL_BYTES, Location, serialize
from modelio.formats.atomic import atomic_files, check_destination
from modelio.formats.writing import refuse_source
from modelio.model.program import Program

INLINE_BYTES = 2**31 - 2**26  # protobuf stops at 2 GiB, and the nodes need room too
_ALIGNMENT = 2**16  # lets every platform map a tensor


@dataclass
class Exported:
    """A graph in its opset's words, which is only fit to be written."""

    lowered: Lowered
    opset: int
    shapes: NamedShapes
    metadata: dict[str, str]


def _with_data_file(path: Path) -> list[Path]:
    return [path, path.with_name(path.name + ".data")]


def check_files(program: Program, path: Path, overwrite: bool) -> None:
    """Refuse before any work is done. The weights file of an earlier export counts, since it would go."""
    refuse_source(program, *_with_data_file(path))
    for file in _with_data_file(path):
        check_destination(file, overwrite)


def write_onnx(
    exported: Exported, path: Path, overwrite: bool, check: Callable[[Path], None] | None = None
) -> list[Path]:
    """Return the files written. `check` sees them before they take their place, and may raise to keep them out."""
    constants = exported.lowered.graph.captures()
    is_large = sum(t.const.nbytes for t in constants if t.const is not None) > INLINE_BYTES
    paths = _with_data_file(path)
    with atomic_files(paths, overwrite=overwrite) as staged:
        if is_large:
            with open(staged[1], "wb") as data:
                model = _model(exported, lambda tensor: _append(tensor, data, paths[1].name))
        else:
            model = _model(exported, None)
        staged[0].write_bytes(model.SerializeToString())
        del model
        if check:
            check(staged[0])
    return paths if is_large else paths[:1]


def _model(exported: Exported, place: Callable[[Tensor], Location | None] | None) -> onnx.ModelProto:
    lowered = exported.lowered
    model = serialize(lowered.graph, lowered.output_names, place, exported.opset, exported.shapes).model
    onnx.helper.set_model_props(model, exported.metadata)
    return model


def _append(tensor: Tensor, data: BinaryIO, name: str) -> Location | None:
    if tensor.const is None or tensor.const.nbytes <= SMALL_BYTES:
        return None
    alignment = _ALIGNMENT if tensor.const.nbytes > 2**20 else 64
    offset = data.seek(-(-data.tell() // alignment) * alignment)
    data.write(np.ascontiguousarray(tensor.const).reshape(-1).view("uint8").data)
    return Location(name, offset, tensor.const.nbytes)

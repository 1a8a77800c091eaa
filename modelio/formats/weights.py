"""Reading a program's weights, and checking that they are its own."""

from __future__ import annotations

import math
from pathlib import Path

from modelio.errors import FormatError, UnsupportedError
from modelio.formats.detect import PROGRAMS, Kind, sniff, wrong_kind
from modelio.formats.held import HeldFile
from modelio.formats.locate import variable_file
from modelio.formats.snapshot import hold
from modelio.formats.tensors import Record, TensorReader
from modelio.model.desc import ProgramDesc, VarKind
from modelio.model.params import Params, ParamSpec
from modelio.model.program import Program, TensorSpec

CHECKPOINT_ADVICE = " To put a checkpoint into a model: modelio save MODEL DEST --weights CHECKPOINT"


class MissingWeightsError(FormatError):
    """The program is whole, but its weights are not there."""

    program: Program  # with no `params`


def selected_rows_names(program: Program) -> set[str]:
    if not isinstance(program.ir, ProgramDesc):
        return set()
    return {var.name for var in program.ir.stored_vars() if var.kind == VarKind.SELECTED_ROWS}


def mismatch(declared: TensorSpec, actual: ParamSpec, *, exact_dtype: bool = False) -> str | None:
    """Say how a tensor differs from what the program declares, if it does."""
    shape = declared.shape
    # No dims can mean "not recorded", and versions disagree on whether a scalar is [] or [1].
    # Post-training quantization declares a scale for each channel as [C], and stores it as [1, C].
    fits = (
        not shape
        or (len(shape) == 1 and actual.shape == (1, *shape))
        or (math.prod(shape) == 1 and math.prod(actual.shape) == 1)
        or (len(shape) == len(actual.shape) and all(size in (-1, found) for size, found in zip(shape, actual.shape)))
    )
    # Quantization rewrites the stored weights and zero points, and leaves their declarations as floats.
    is_narrowed = declared.dtype == "float32" and actual.dtype in ("int16", "float16")
    quantized = actual.dtype == "int8" or is_narrowed or (actual.dtype == "int32" and "zero_point" in declared.name)
    if fits and (declared.dtype in (None, actual.dtype) or (quantized and not exact_dtype)):
        return None
    return (
        f"{declared.name!r} should be {declared.dtype} {list(shape or ())}, but is {actual.dtype} {list(actual.shape)}"
    )


def hold_tensors(path: Path) -> HeldFile:
    kind = sniff(path)
    if kind is not Kind.TENSORS:
        advice = " The program comes first and the weights second." if kind in PROGRAMS else ""
        is_checkpoint = kind in (Kind.PICKLE, Kind.SAFETENSORS)
        raise wrong_kind(path, kind, "a model's weights file", CHECKPOINT_ADVICE if is_checkpoint else advice)
    return hold(path)


def read_combined(program: Program, file: HeldFile) -> Params:
    declared, sparse = program.persistables(), selected_rows_names(program)
    _refuse_vocabulary(program)
    params, reader, path = Params(), TensorReader(file), file.path
    file.require_unchanged()
    for name, spec in declared.items():
        if not reader.remaining:
            raise FormatError(
                f"{path} is cut short, or belongs to another model: it ends after {len(params)} of the "
                f"{len(declared)} tensors that {program.path} needs."
            )
        params.put(name, _read_checked(reader, program, path, spec, name in sparse))
    if reader.remaining:
        raise FormatError(
            f"{path} does not match {program.path}: {reader.remaining:,} bytes are left after the program's "
            f"{len(declared)} tensors. These may be another model's weights."
        )
    return params


def read_per_variable(program: Program, folder: Path) -> Params:
    declared, sparse = program.persistables(), selected_rows_names(program)
    files = {name: variable_file(folder, name) for name in declared}
    if missing := [name for name, file in files.items() if not file.exists()]:
        more = f", and {len(missing) - 1} more of the {len(files)} weight files" if len(missing) > 1 else ""
        raise MissingWeightsError(f"Weights of {program.path} are missing: {files[missing[0]]} does not exist{more}.")
    params = Params()
    for name, file in files.items():
        reader = TensorReader(hold_tensors(file))
        params.put(name, _read_checked(reader, program, file, declared[name], name in sparse))
        if reader.remaining:
            raise FormatError(f"{file} is damaged: {reader.remaining:,} bytes are left after its tensor.")
    return params


def _refuse_vocabulary(program: Program) -> None:
    """A vocabulary lies among the tensors in a format of its own, and would make the file look damaged."""
    vocabulary_kind = 27
    for var in program.ir.blocks[0].vars.values() if isinstance(program.ir, ProgramDesc) else ():
        if var.persistable and var.kind == vocabulary_kind:
            raise UnsupportedError(
                f"{program.path} tokenizes text itself (vocabulary {var.name!r}), which modelio cannot do. "
                "Export the model with token ids as its input."
            )


def _read_checked(reader: TensorReader, program: Program, path: Path, spec: TensorSpec, sparse: bool) -> Record:
    try:
        record = reader.read(selected_rows=sparse)
    except EOFError as error:
        raise FormatError(
            f"{path} is cut short (truncated) in tensor {spec.name!r}: {error}. Download or save it again."
        ) from None
    except ValueError as error:
        raise FormatError(f"{path} is damaged at tensor {spec.name!r}: {error}. Download or save it again.") from None
    if problem := mismatch(spec, ParamSpec(record.shape, record.dtype)):
        raise FormatError(f"{path} does not match {program.path}: {problem}. These may be another model's weights.")
    return record

"""Loading a model of any generation."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from modelio import collector
from modelio.errors import FormatError, ModelioError, UnsupportedError
from modelio.formats import locate, pir_json, program_desc, weights
from modelio.formats.detect import PROGRAMS, Kind, sniff, wrong_kind
from modelio.formats.limits import MAX_PROGRAM_BYTES
from modelio.model.program import Layout, Program

PathLike: TypeAlias = "str | os.PathLike[str]"
Model: TypeAlias = "Program | str | os.PathLike[str]"


def load(path: PathLike, params: PathLike | None = None) -> Program:
    """Load a Paddle 1.x, 2.x or 3.x model from its program file, its prefix or its folder.

    `params` names the weights where they are not beside the program. They are mapped, not read.
    """
    program = read_structure(path, weights_given=params is not None)
    attach_weights(program, params)
    return program


def as_program(model: Model) -> Program:
    if isinstance(model, Program):
        return model
    if not isinstance(model, str | os.PathLike):
        raise ModelioError(f"Expected a Program or a model's path, not {type(model).__name__}.")
    return load(model)


@contextmanager
def file_errors(path: Path) -> Iterator[None]:
    """Report what the system refuses as a ModelioError."""
    try:
        yield
    except OSError as error:
        raise FormatError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from None


def read_structure(path: PathLike, *, weights_given: bool = False) -> Program:
    """Load a model's program and leave `params` empty."""
    path = locate.as_source(path)
    with file_errors(path):
        file = locate.find_program(path)
        kind = sniff(file)
        if kind is Kind.TENSORS and not weights_given and (owners := locate.programs_for_weights(file)):
            file = owners[0]
            kind = sniff(file)
        if kind not in PROGRAMS:
            raise wrong_kind(file, kind, "a Paddle program", _advice(kind, weights_given))
        if file.stat().st_size > MAX_PROGRAM_BYTES:
            raise FormatError(f"{file} is larger than 2 GB, which no program is.")
        data = file.read_bytes()
    try:
        with collector.paused():
            ir = pir_json.decode(data) if kind is Kind.PIR else program_desc.decode(data)
    except UnsupportedError as error:
        raise UnsupportedError(f"Cannot read {file}: {error}") from None
    except ValueError as error:
        raise FormatError(f"{file} is cut short (truncated) or damaged: {error}. Download or save it again.") from None
    in_folder = (
        kind is Kind.DESC and locate.prefix_of(file) == file and not locate.with_ending(file, ".pdiparams").exists()
    )
    format = "json" if kind is Kind.PIR else "fluid" if in_folder else "pdmodel"
    return Program(ir, {}, format, path=file, layout=Layout(program_file=file.name) if in_folder else None)


def _advice(kind: Kind, weights_given: bool) -> str:
    if kind is Kind.TENSORS and weights_given:
        return " The arguments may be swapped: the program comes first and the weights second."
    if kind is Kind.TENSORS:
        return " Its program (*.json, *.pdmodel or __model__) is missing or has another name."
    if kind in (Kind.PICKLE, Kind.SAFETENSORS):
        return " A checkpoint has weights but no ops: read it with load_state, or export the model from Paddle."
    return ""


def attach_weights(program: Program, params: PathLike | None = None) -> None:
    """Give a program from `read_structure` its weights: those at `params`, or those beside it."""
    assert program.path is not None
    with file_errors(program.path):
        source = _weights_beside(program, program.path) if params is None else locate.as_source(params)
        if source is None:
            return
        if not source.exists() and not source.is_absolute() and (program.path.parent / source).exists():
            source = program.path.parent / source  # as 1.x's params_filename
        if not source.exists():
            raise weights.MissingWeightsError(f"The weights of {program.path} are missing: {source} does not exist.")
        if not program.outputs and source.is_file() and sniff(source) is Kind.PICKLE:
            from modelio.formats.checkpoints.training_state import attach_training_state

            attach_training_state(program, source)
        elif source.is_dir():
            program.params = weights.read_per_variable(program, source)
        else:
            program.params = weights.read_combined(program, source)
        if program.format == "fluid" and (source.is_dir() or source.parent == program.path.parent):
            program.layout = replace(program.layout, weights_file=None if source.is_dir() else source.name)
        info = locate.with_ending(source, ".info") if source.is_file() else None
        if info and info.is_file():
            program.layout = replace(program.layout, info=info.read_bytes())


def _weights_beside(program: Program, file: Path) -> Path | None:
    """Return the weights file or folder; None if there is nothing more to read."""
    names = list(program.persistables())
    prefix = locate.prefix_of(file)
    own = locate.with_ending(prefix, ".pdiparams")
    if not names:
        return own if own.exists() else None
    if not program.outputs and not own.exists() and locate.with_ending(prefix, ".pdparams").exists():
        return locate.with_ending(prefix, ".pdparams")
    if combined := locate.find_combined_weights(file, names):
        return combined
    has_variable_files = any(locate.is_safe_name(name) and os.path.lexists(file.parent / name) for name in names)
    if has_variable_files or (program.format == "fluid" and not all(map(locate.is_safe_name, names))):
        return file.parent
    expected = (
        f"{file.parent} has neither __params__ nor a file per variable"
        if program.format == "fluid"
        else f"{own} does not exist"
    )
    checkpoint = locate.with_ending(prefix, ".pdparams")
    advice = f" {checkpoint.name} is a checkpoint.{weights.CHECKPOINT_ADVICE}" if checkpoint.exists() else ""
    raise weights.MissingWeightsError(f"The weights of {file} are missing: {expected}.{advice}")

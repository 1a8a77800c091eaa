"""Loading a model of any generation."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from modelio import collector, forking
from modelio.errors import FormatError, ModelioError, UnsupportedError
from modelio.formats import locate
from modelio.formats.detect import PROGRAMS, Kind, sniff, wrong_kind
from modelio.formats.held import HeldFile
from modelio.formats.limits import MAX_PROGRAM_BYTES
from modelio.formats.side_files import read_side_files
from modelio.formats.snapshot import consistently, hold
from modelio.model.program import FileLayout, Program

PathLike: TypeAlias = "str | os.PathLike[str]"
Model: TypeAlias = "Program | str | os.PathLike[str]"


@dataclass
class Unparsed:
    """A model whose files are held and whose program is still bytes. A start from the cache needs no more."""

    path: Path
    format: str
    data: bytes
    layout: FileLayout
    weights_file: HeldFile | None = None

    @property
    def side_files(self) -> Mapping[str, bytes]:
        return self.layout.side_files

    @collector.paused()
    def parse(self) -> Program:
        """The model as it was when its files were opened."""
        from modelio.formats import pir_json, program_desc, weights

        try:
            ir = pir_json.decode(self.data) if self.format == "json" else program_desc.decode(self.data)
        except UnsupportedError as error:
            raise UnsupportedError(f"Cannot read {self.path}: {error}") from None
        except ValueError as error:
            raise FormatError(
                f"{self.path} is cut short (truncated) or damaged: {error}. Download or save it again."
            ) from None
        program = Program(ir, {}, self.format, path=self.path, layout=self.layout)
        if self.weights_file:
            program.params = weights.read_combined(program, self.weights_file)
        return program


def load(path: PathLike, params: PathLike | None = None) -> Program:
    """Load a Paddle 1.x, 2.x or 3.x model from its program file, its prefix, its folder or an archive.

    `params` names the weights where they are not beside the program. They are mapped, not read.
    """
    return parsed(open_model(path, params))


def parsed(model: Program | Unparsed) -> Program:
    return model if isinstance(model, Program) else model.parse()


@forking.postponed
def open_model(path: PathLike, params: PathLike | None = None) -> Program | Unparsed:
    """`load` for a Predictor: the program is parsed only if that is needed to find the weights."""
    source = locate.as_source(path)
    weights_source = None if params is None else locate.as_source(params)

    def attempt() -> Program | Unparsed:
        with file_errors(source):
            if archive := locate.archive_around(source):
                return _load_from_archive(archive, source.relative_to(archive), weights_source)
            return _open_files(source, weights_source)

    return consistently(attempt, source)


def _open_files(path: Path, params: Path | None) -> Program | Unparsed:
    model = _open_program(path, weights_given=params is not None)
    model.layout = replace(model.layout, side_files=read_side_files(model.path.parent))
    source = params or locate.with_ending(locate.prefix_of(model.path), ".pdiparams")
    if params is None and model.format == "fluid":
        source = model.path.with_name("__params__")
    if source.is_file() and sniff(source) is Kind.TENSORS and not locate.is_shared_by_methods(source):
        model.weights_file = hold(source)
        model.layout = _layout_with(model, source)
        return model
    return _with_weights(model.parse(), params)


def _with_weights(program: Program, params: Path | None) -> Program:
    from modelio.formats import finding_weights, weights

    try:
        if source := finding_weights.attach_weights(program, params, read_structure):
            program.layout = _layout_with(program, source)
    except weights.MissingWeightsError as error:
        error.program = program
        raise
    return program


def _load_from_archive(archive: Path, inner: Path, params: Path | None) -> Program:
    """The unpacked files are removed at once. What is held of them lasts as long as the program."""
    from modelio.formats import archives, weights

    with archives.unpacked(archive) as folder:
        source = folder / inner if inner.parts else archives.model_folder(folder)
        try:
            return _placed_in(archive, folder, load(source, params))
        except weights.MissingWeightsError as error:
            _placed_in(archive, folder, error.program)
            raise


def _placed_in(archive: Path, unpacked: Path, program: Program) -> Program:
    assert program.path is not None
    program.path = archive / program.path.relative_to(unpacked)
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
        return _open_program(path, weights_given).parse()


def _open_program(path: Path, weights_given: bool) -> Unparsed:
    file = locate.find_program(path)
    kind = sniff(file)
    if kind is Kind.TENSORS and not weights_given and (owners := locate.programs_for_weights(file)):
        file = owners[0]
        kind = sniff(file)
    if kind not in PROGRAMS:
        raise wrong_kind(file, kind, "a Paddle program", _advice(kind, weights_given))
    if file.stat().st_size > MAX_PROGRAM_BYTES:
        raise FormatError(f"{file} is larger than 2 GB, which no program is.")
    data = bytes(hold(file, copy=True).buffer())
    if kind is Kind.PIR:
        return Unparsed(file, "json", data, FileLayout())
    if locate.prefix_of(file) == file and not locate.with_ending(file, ".pdiparams").exists():
        return Unparsed(file, "fluid", data, FileLayout(program_file=file.name))
    return Unparsed(file, "pdmodel", data, FileLayout())


def _advice(kind: Kind, weights_given: bool) -> str:
    if kind is Kind.TENSORS and weights_given:
        return " The arguments may be swapped: the program comes first and the weights second."
    if kind is Kind.TENSORS:
        return " Its program (*.json, *.pdmodel or __model__) is missing or has another name."
    if kind in (Kind.PICKLE, Kind.SAFETENSORS):
        return " A checkpoint has weights but no ops: read it with load_state, or export the model from Paddle."
    return ""


def _layout_with(model: Program | Unparsed, source: Path) -> FileLayout:
    """The model's layout, given where its weights are."""
    layout = model.layout
    if source.is_dir():
        return replace(layout, weights_file=None) if model.format == "fluid" else layout
    if model.format == "fluid" and model.path and source.parent == model.path.parent:
        layout = replace(layout, weights_file=source.name)
    info = locate.with_ending(source, ".info")
    return replace(layout, info=bytes(hold(info, copy=True).buffer())) if info.is_file() else layout

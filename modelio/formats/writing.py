"""Saving a Program in its own format."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from modelio.errors import ModelioError
from modelio.formats import atomic, locate, pir_json, program_desc, side_files, weights
from modelio.formats.detect import PROGRAMS, sniff
from modelio.formats.reading import PathLike, read_structure
from modelio.formats.tensors import Record, write_record
from modelio.model.desc import ProgramDesc
from modelio.model.params import Params
from modelio.model.program import Program

_WEIGHTS_ENDINGS = (".pdiparams", ".pdparams", ".pdopt")


def program_bytes(program: Program) -> bytes:
    return program_desc.encode(program.ir) if isinstance(program.ir, ProgramDesc) else pir_json.encode(program.ir)


def write_program(program: Program, path: PathLike, overwrite: bool = False) -> Path:
    """Write a model and return its program file. `path` is a folder for 1.x, else the program file or its prefix."""
    path = locate.as_path(path)
    is_training = program.format != "fluid" and program.layout.optimizer_state is not None and not program.outputs
    params = _checked_params(program, complete=not is_training)
    data = program_bytes(program)
    if program.format == "fluid":
        return _write_folder(program, params, data, path, overwrite)
    suffix = f".{program.format}"
    if path.suffix.lower() != suffix:
        if path.suffix.lower() in locate.PROGRAM_SUFFIXES:
            raise ModelioError(f"Cannot write a {suffix} program as {path}: convert it first.")
        path = path.parent / (path.name + suffix)
    _write_by_prefix(program, params, data, path, overwrite, is_training)
    return path


def refuse_source(program: Program, *paths: Path) -> None:
    """Raise if writing something else to one of the paths would destroy the model that it is made from."""
    sources = [file.path for file in program.params.files()]
    if program.path:
        prefix, folder = locate.prefix_of(program.path), program.path.parent
        sources += [program.path, locate.archive_around(program.path) or program.path]
        sources += [locate.with_ending(prefix, ending) for ending in (*_WEIGHTS_ENDINGS, ".pdiparams.info")]
        sources += [folder / name for name in program.side_files]
    for path in filter(os.path.exists, paths):
        if any(os.path.exists(source) and path.samefile(source) for source in sources):
            raise ModelioError(f"Cannot write {path}: it is one of the model's own files. Choose another name.")


def _checked_params(program: Program, *, complete: bool) -> Params:
    """Return the tensors that the program declares, in file order. What is written must load again."""
    params, declared = Params(program.params), program.persistables()
    if not complete:
        declared = {name: spec for name, spec in declared.items() if name in params}
    if missing := [name for name in declared if name not in params]:
        raise ModelioError(f"Cannot save the model: it has no value for {', '.join(map(repr, missing[:5]))}.")
    for name, spec in declared.items():
        if problem := weights.mismatch(spec, params.spec(name)):
            raise ModelioError(f"Cannot save the model: {problem}.")
    return params.subset(declared)


def _write_tensors(params: Params, names: Iterable[str], sparse: set[str], path: Path) -> None:
    with open(path, "xb") as file:
        for name in names:
            write_record(file, params.entry(name), selected_rows=name in sparse)


def _write_by_prefix(
    program: Program, params: Params, data: bytes, path: Path, overwrite: bool, is_training: bool
) -> None:
    # A training program's .pdiparams would be read in place of its checkpoints, so it goes.
    endings = _WEIGHTS_ENDINGS if is_training else (".pdiparams", ".pdiparams.info")
    companions = [locate.with_ending(locate.prefix_of(path), ending) for ending in endings]
    # The other format's program, beside the very file that the weights came from.
    is_program_alone = not is_training and _is_whole_file(params, companions[0]) and not path.exists()

    def review(moves: atomic.Moves) -> None:
        if is_program_alone and not _is_whole_file(params, companions[0]):
            raise ModelioError(f"Cannot write {path}: {companions[0].name} was replaced meanwhile. Try again.")
        _spare_twin(moves, path)
        side_files.review(moves, path.parent, extras, overwrite)

    paths = [path] if is_program_alone else [path, *companions]
    with atomic.atomic_files(paths, overwrite=overwrite, review=review) as (new_program, *new):
        new_program.write_bytes(data)
        if is_training:
            from modelio.formats.checkpoints.training_state import write_training_state

            write_training_state(program, params, *new[1:])
        elif params and not is_program_alone:
            _write_tensors(params, params, weights.selected_rows_names(program), new[0])
            if program.layout.info is not None:
                new[1].write_bytes(program.layout.info)
        extras = side_files.stage(program.side_files, new_program.parent)


def _is_whole_file(params: Params, file: Path) -> bool:
    """Whether a file holds exactly these tensors, in this order."""
    end, real_path = 0, Path(os.path.realpath(file))
    for name in params:
        record, location = params.entry(name), params.location(name)
        if not (isinstance(record, Record) and location and location[0] == real_path and record.start == end):
            return False
        end = record.end
    return end > 0 and end == file.stat().st_size


def _spare_twin(moves: atomic.Moves, path: Path) -> None:
    """`x.json` and `x.pdmodel` share `x.pdiparams`: writing one must not change what the other computes."""
    prefix = locate.prefix_of(path)
    files = [prefix, *(locate.with_ending(prefix, suffix) for suffix in locate.PROGRAM_SUFFIXES)]
    twins = [file for file in files if file != path and file.is_file() and sniff(file) in PROGRAMS]
    if not twins:
        return
    for ending in _WEIGHTS_ENDINGS:
        shared = locate.with_ending(prefix, ending)
        if shared in moves and not atomic.is_same(moves.pop(shared), shared):
            raise ModelioError(
                f"Cannot write {path}: {twins[0].name} uses {shared.name} too, and would be left beside other "
                "weights. Choose another name, or remove it."
            )
    info = locate.with_ending(prefix, ".pdiparams.info")
    if info in moves and not moves[info].exists():
        del moves[info]


def _write_folder(program: Program, params: Params, data: bytes, folder: Path, overwrite: bool) -> Path:
    layout, sparse = program.layout, weights.selected_rows_names(program)
    atomic.check_destination(folder / layout.program_file, overwrite)
    if layout.weights_file is None:
        files = {locate.variable_file(folder, name).relative_to(folder): [name] for name in params}
    else:
        files = {Path(layout.weights_file): list(params)} if params else {}
    programs = [layout.program_file, *locate.PROGRAM_NAMES]

    def review(moves: atomic.Moves) -> None:
        _spare_neighbours(moves, folder)
        side_files.review(moves, folder, extras, overwrite)

    stale = _replaced_files(folder, programs)
    with atomic.atomic_folder(folder, overwrite=overwrite, programs=programs, stale=stale, review=review) as new:
        (new / layout.program_file).write_bytes(data)
        for file, names in files.items():
            (new / file).parent.mkdir(parents=True, exist_ok=True)
            _write_tensors(params, names, sparse, new / file)
        extras = side_files.stage(program.side_files, new)
    return folder / layout.program_file


def _spare_neighbours(moves: atomic.Moves, folder: Path) -> None:
    """A program with no weights file of its own name reads `__params__`, or a file for each variable."""
    for other in locate.named_programs_in(folder):
        if other not in moves and not moves.keys().isdisjoint(_files_of_model(other)):
            raise ModelioError(
                f"Cannot write {folder}: {other.name} there uses the same weights files. Choose another folder."
            )


def _replaced_files(folder: Path, programs: list[str]) -> Iterator[Path]:
    for name in programs:
        yield from _files_of_model(folder / name)
    yield from (folder / name for name in locate.WEIGHTS_NAMES if (folder / name).is_file())


def _files_of_model(program_file: Path) -> list[Path]:
    """The files of a model. Those of one that is being replaced must go, or they could be taken for the new one's."""
    if not os.path.isfile(program_file):
        return []
    try:
        names = list(read_structure(program_file).persistables())
        combined = locate.find_combined_weights(program_file, names)
    except ModelioError:
        return []
    files = (
        [combined]
        if combined
        else [program_file.parent / name for name in names if "/" not in name and locate.is_safe_name(name)]
    )
    return [file for file in (program_file, *files) if os.path.isfile(file)]

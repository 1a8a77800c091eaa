"""Saving a Program in its own format."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from modelio.errors import ModelioError
from modelio.formats import atomic, locate, pir_json, program_desc, weights
from modelio.formats.reading import PathLike, read_structure
from modelio.formats.tensors import Record, write_record
from modelio.model.desc import ProgramDesc
from modelio.model.params import Params
from modelio.model.program import Program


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
    if is_training:
        from modelio.formats.checkpoints.training_state import write_training_program

        write_training_program(program, params, data, path, overwrite)
    else:
        _write_pair(program, params, data, path, overwrite)
    return path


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


def _write_pair(program: Program, params: Params, data: bytes, path: Path, overwrite: bool) -> None:
    weights_file = locate.with_ending(locate.prefix_of(path), ".pdiparams")
    if _is_whole_file(params, weights_file) and not path.exists():
        atomic.write_bytes(path, data, overwrite=overwrite)  # the other format's program beside the same weights
        return
    paths = [path, weights_file, locate.with_ending(weights_file, ".info")]
    with atomic.atomic_files(paths, overwrite=overwrite) as (new_program, new_weights, new_info):
        _check_twin(params, path, weights_file)
        new_program.write_bytes(data)
        if params:
            _write_tensors(params, params, weights.selected_rows_names(program), new_weights)
        if params and program.layout.info is not None:
            new_info.write_bytes(program.layout.info)


def _is_whole_file(params: Params, file: Path) -> bool:
    """Whether a file holds exactly these tensors, in this order."""
    end = 0
    for name in params:
        record, location = params.entry(name), params.location(name)
        if not (isinstance(record, Record) and location and location[0] == file.resolve() and record.start == end):
            return False
        end = record.end
    return end > 0 and end == file.stat().st_size


def _check_twin(params: Params, path: Path, weights_file: Path) -> None:
    """`x.json` and `x.pdmodel` share `x.pdiparams`: writing one must not break the other."""
    for twin in locate.programs_for_weights(weights_file):
        if twin == path or _is_whole_file(params, weights_file):
            continue
        try:
            declared = read_structure(twin).persistables()
        except ModelioError:
            continue
        if list(declared) != list(params) or any(
            weights.mismatch(declared[name], params.spec(name)) for name in params
        ):
            raise ModelioError(
                f"Cannot write {path}: {twin.name} uses {weights_file.name} too, and would be left beside the wrong "
                "weights. Choose another name, or remove it."
            )


def _write_folder(program: Program, params: Params, data: bytes, folder: Path, overwrite: bool) -> Path:
    layout, sparse = program.layout, weights.selected_rows_names(program)
    atomic.check_destination(folder / layout.program_file, overwrite)
    if layout.weights_file is None:
        files = {locate.variable_file(folder, name).relative_to(folder): [name] for name in params}
    else:
        files = {Path(layout.weights_file): list(params)} if params else {}
    programs = [layout.program_file, *locate.PROGRAM_NAMES]
    stale = [file for name in programs for file in _files_of_model(folder / name)]
    stale += [folder / name for name in locate.WEIGHTS_NAMES if (folder / name).is_file()]
    with atomic.atomic_folder(folder, overwrite=overwrite, programs=programs, stale=stale) as new:
        (new / layout.program_file).write_bytes(data)
        for file, names in files.items():
            (new / file).parent.mkdir(parents=True, exist_ok=True)
            _write_tensors(params, names, sparse, new / file)
    return folder / layout.program_file


def _files_of_model(program_file: Path) -> list[Path]:
    """The files of a 1.x model that is being replaced. Left behind, they could be taken for the new one's."""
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

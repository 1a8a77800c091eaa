"""Saving a model in the format that its destination names."""

from __future__ import annotations

from pathlib import Path

from modelio import forking
from modelio.errors import ModelioError
from modelio.formats import Model, as_program, write_program
from modelio.formats.checkpoints.files import SUFFIXES, save_state
from modelio.formats.locate import as_path
from modelio.formats.reading import PathLike
from modelio.model.program import Program

_FOREIGN_SUFFIXES = (".pdiparams", ".info", ".npy", ".pt", ".pth", ".pb", ".h5", ".bin", ".nb", ".xml", ".tflite")
_ARCHIVE_SUFFIXES = (".tar", ".gz", ".tgz", ".zip")


def destination_format(path: Path) -> str:
    """Return "json", "pdmodel", "checkpoint", or "fluid" for a name with no known suffix."""
    suffix = path.suffix.lower()
    if suffix in (".json", ".pdmodel"):
        return suffix[1:]
    if suffix in SUFFIXES:
        return "checkpoint"
    if suffix == ".onnx":
        raise ModelioError(f"Cannot save {path}: ONNX is written by `modelio export` (export_onnx).")
    if suffix in (*_FOREIGN_SUFFIXES, *_ARCHIVE_SUFFIXES) and not path.is_dir():
        raise ModelioError(
            f"Cannot save {path}: name a .json or .pdmodel file (its weights go beside it), a folder for 1.x, "
            "or a checkpoint (.pdparams, .safetensors, .npz)."
        )
    return "fluid"


def own_file_or(path: Path, program: Program) -> Path:
    """The folder that a .json or .pdmodel was loaded from names that model, as it does for `load`, not a 1.x one."""
    source = program.path
    if source and program.format != "fluid" and source.is_file() and path.is_dir() and path.samefile(source.parent):
        return path / source.name if source.suffix.lower() == f".{program.format}" else path
    return path


def save(model: Model, path: PathLike, overwrite: bool = False) -> None:
    """Save a model as `.json` (3.x), `.pdmodel` (2.x) or a folder (1.x), converting it if need be.

    A checkpoint's suffix, such as `.pdparams`, saves the weights alone.
    """
    path = as_path(path)
    program = as_program(model)
    path = own_file_or(path, program)
    format = destination_format(path)
    if format == "checkpoint":
        from modelio.converters.edit.weights import as_state

        save_state(as_state(program, path), path, overwrite=overwrite)
        return
    if format != program.format:
        with forking.postponed:
            from modelio.converters.retarget.convert import convert

            program = convert(program, format)
    write_program(program, path.parent if path.name == "__model__" else path, overwrite)

"""From a path as users give it (file, prefix or folder) to a model's files."""

from __future__ import annotations

import errno
import os
import re
import warnings
from pathlib import Path

from modelio.errors import FormatError, ModelioError, ModelioWarning, suggest
from modelio.formats import hub
from modelio.formats.detect import PROGRAMS, Kind, sniff, wrong_kind

PROGRAM_SUFFIXES = (".json", ".pdmodel")
WEIGHTS_NAMES = ("__params__", "params")
PROGRAM_NAMES = ("__model__", "model", "__model__.json")
_USUAL_STEMS = ("inference", "model", "__model__")


def as_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ModelioError(f"Expected a path, not {type(path).__name__}.")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise ModelioError(f"{text!r} is not a path.")
    if hub.is_address(text):
        raise ModelioError(f"{text} is on Hugging Face, from which models and checkpoints can only be read.")
    return Path(os.path.expanduser(text))


def as_source(path: str | os.PathLike[str]) -> Path:
    """`as_path` for a model or checkpoint that is to be read, which may be an hf:// address."""
    if isinstance(path, str | os.PathLike) and hub.is_address(os.fsdecode(path)):
        return hub.download(os.fsdecode(path))
    return as_path(path)


def prefix_of(program: Path) -> Path:
    """A program file's path without its suffix. Other dots are part of the name, as in `ocr_v2.0`."""
    return program.with_suffix("") if program.suffix.lower() in PROGRAM_SUFFIXES else program


def with_ending(prefix: Path, ending: str) -> Path:
    """The path `prefix + ending`; an existing file may spell the ending in any case."""
    exact = prefix.parent / (prefix.name + ending)
    if os.path.lexists(exact) or not prefix.parent.is_dir() or not os.access(prefix.parent, os.R_OK):
        return exact
    names = (name for name in os.listdir(prefix.parent) if name.startswith(prefix.name))
    return next((prefix.parent / name for name in names if name[len(prefix.name) :].lower() == ending), exact)


def find_program(path: Path) -> Path:
    """Return the program file that a path stands for. It may yet turn out to be damaged."""
    if path.is_file() or (path.exists() and not path.is_dir()):
        return path
    candidates = _programs_in(path) if path.is_dir() else []
    if not candidates and path.name:
        candidates = [
            file for file in (with_ending(path, suffix) for suffix in PROGRAM_SUFFIXES) if _is_candidate(file)
        ]
    if not candidates:
        require_no_loop(path)
        raise FormatError(_nothing_at(path))
    if len({prefix_of(file) for file in candidates}) > 1:
        names = ", ".join(file.name for file in candidates[:8])
        raise FormatError(f"{path} holds more than one model: {names}. Name the program file that you mean.")
    if len(candidates) > 1:
        message = f"{path} has both {candidates[0].name} and {candidates[1].name}; using {candidates[0].name}."
        warnings.warn(message, ModelioWarning, stacklevel=2)
    return candidates[0]


def _is_candidate(file: Path) -> bool:
    """Whether a file is a program, or is named as only a program would be and so deserves its own error."""
    suffix = file.suffix.lower()
    if suffix not in PROGRAM_SUFFIXES and file.name not in PROGRAM_NAMES:
        return False
    if not file.is_file() or file.name.startswith("._"):  # macOS leaves such twins in archives
        return False
    if suffix == ".pdmodel" or file.name == "__model__":
        return True
    if suffix != ".json":
        return sniff(file) is not Kind.TENSORS
    kind = sniff(file)
    return kind in PROGRAMS or (kind is not Kind.JSON and with_ending(prefix_of(file), ".pdiparams").exists())


def named_programs_in(folder: Path) -> list[Path]:
    """The programs that have a program's name."""
    return [file for file in sorted(folder.iterdir()) if _is_candidate(file)]


def _programs_in(folder: Path) -> list[Path]:
    return named_programs_in(folder) or _files_of_kind(folder, *PROGRAMS)


def _files_of_kind(folder: Path, *kinds: Kind) -> list[Path]:
    return [file for file in sorted(folder.iterdir()) if file.is_file() and sniff(file) in kinds]


def archive_around(path: Path) -> Path | None:
    """The archive that a path is, or leads into, as `model.tar/det` does."""
    nearest = next((part for part in (path, *path.parents) if os.path.exists(part)), path)
    is_archive = nearest.is_file() and sniff(nearest) in (Kind.ARCHIVE, Kind.ZIP) and nearest.suffix.lower() != ".npz"
    return nearest if is_archive else None


def require_no_loop(path: Path) -> None:
    try:
        os.stat(path)
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise FormatError(f"{path} leads nowhere: its symbolic links form a loop.") from None


def _nothing_at(path: Path) -> str:
    if not path.is_dir():
        if with_ending(path, ".pdiparams").exists():
            return f"{path}.pdiparams has no program beside it: {path.name}.json or {path.name}.pdmodel is missing."
        nearby = os.listdir(path.parent) if path.parent.is_dir() else []
        return f"{path} does not exist.{suggest(path.name, nearby[:2000])}"
    if lite := _files_of_kind(path, Kind.LITE):
        return str(wrong_kind(lite[0], Kind.LITE, "a Paddle program"))
    inner = [
        str(sub)
        for sub in sorted(path.iterdir())[:50]
        if os.access(sub, os.R_OK) and sub.is_dir() and any(map(_is_candidate, sub.iterdir()))
    ]
    hint = f" There are models in {', '.join(inner[:5])}." if inner else ""
    return f"{path} has no program file: *.json, *.pdmodel or __model__ is missing.{hint}"


def programs_for_weights(weights: Path) -> list[Path]:
    """The program files that a weights file belongs to, by its name."""
    if weights.suffix.lower() == ".pdiparams":
        files = [with_ending(weights.with_suffix(""), suffix) for suffix in PROGRAM_SUFFIXES]
    else:
        files = [weights.parent / name for name in PROGRAM_NAMES if weights.name in WEIGHTS_NAMES]
    return [file for file in files if _is_candidate(file)]


def find_combined_weights(program: Path, variables: list[str]) -> Path | None:
    """Return the one file beside a program that holds all its weights, if there is one."""
    folder, prefix = program.parent, prefix_of(program)
    own = with_ending(prefix, ".pdiparams")
    if own.exists():
        return own
    misnamed = with_ending(prefix, ".pdparams")
    if misnamed.is_file() and sniff(misnamed) is Kind.TENSORS:
        return misnamed
    if prefix != program and prefix.name not in _USUAL_STEMS:
        return None
    for name in WEIGHTS_NAMES:
        if name not in variables and (folder / name).is_file():
            return folder / name
    if (
        prefix != program
        and prefix.name != "__model__"
        or any(os.path.lexists(folder / name) for name in variables[:50] if is_safe_name(name))
    ):
        return None
    # In a 1.x folder the combined file may have any name.
    others = [file for file in _files_of_kind(folder, Kind.TENSORS) if not programs_for_weights(file)]
    if len(others) > 1:
        names = ", ".join(file.name for file in others[:8])
        raise FormatError(f"{folder} has several files that could be the weights: {names}. Name one with --params.")
    return others[0] if others else None


def is_shared_by_methods(weights_file: Path) -> bool:
    """Whether `jit.save(combine_params=True)` wrote the file."""
    return weights_file.suffix.lower() == ".pdiparams" and weights_file.with_suffix(".meta").is_file()


def shared_weights_of(program_file: Path) -> Path | None:
    """`X.pdiparams`, for a method's `X.method.pdmodel` that has no weights file of its own."""
    prefix = prefix_of(program_file)
    if not prefix.suffix:
        return None
    file = prefix.with_suffix(".pdiparams")
    return file if file.is_file() and is_shared_by_methods(file) else None


def is_safe_name(name: str) -> bool:
    """Whether a variable's name, used as a path, stays inside a folder on every system."""
    escapes = re.search(r"[\\\0]|^[A-Za-z]:", name) or {"", ".", ".."} & set(name.split("/"))
    return not escapes


def variable_file(folder: Path, name: str) -> Path:
    if not is_safe_name(name):
        raise FormatError(f"The variable name {name!r} cannot name a file: it would leave the folder {folder}.")
    return folder / name


def is_program_or_weights(file: Path) -> bool:
    return sniff(file) in (*PROGRAMS, Kind.TENSORS)


def is_model_part(file: Path) -> bool:
    """Whether a file is named as only part of a model would be, whatever it holds."""
    named = file.suffix.lower() in (".pdmodel", ".pdiparams") or file.name == "__params__"
    return named or _is_candidate(file)

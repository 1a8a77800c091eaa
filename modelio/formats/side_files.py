"""The files beside a model that say how to feed it and how to read its results. They travel with it."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from modelio.errors import FormatError, ModelioWarning
from modelio.formats import locate
from modelio.formats.snapshot import hold

if TYPE_CHECKING:
    from modelio.formats.atomic import Moves

# In any letter case; the first that exists counts.
SETTINGS_NAMES = tuple(
    f"{stem}.{suffix}" for stem in ("inference", "infer_cfg", "deploy", "model") for suffix in ("yml", "yaml")
)
LABELS_NAMES = ("labels.txt", "label_list.txt")
MAX_BYTES = 2**22
_NAMED_SUFFIXES = (".txt", ".json", ".csv", ".tsv", ".dic", ".dict", ".list", ".names", ".vocab", "")


def read_side_files(folder: Path) -> dict[str, bytes]:
    """The settings file, the lists that it names, and the usual label files.

    Of a file over `MAX_BYTES` only that much and one byte is kept, so that whoever needs it can refuse it.
    """
    names = _names_in(folder)
    files = _read(folder, _settings_among(names)[:1])
    mentioned = {name for settings in files.values() for name in _last_parts_of_paths(settings)}
    lists = [
        name
        for name in names
        if name.lower() in LABELS_NAMES or (name in mentioned and Path(name).suffix.lower() in _NAMED_SUFFIXES)
    ]
    return files | _read(folder, lists)


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:  # a folder may allow reading its files but not listing them
        return [name for name in (*SETTINGS_NAMES, *LABELS_NAMES) if os.path.isfile(folder / name)]


def _settings_among(names: Collection[str]) -> list[str]:
    found = [name for name in names if name.lower() in SETTINGS_NAMES]
    return sorted(found, key=lambda name: SETTINGS_NAMES.index(name.lower()))


def _last_parts_of_paths(settings: bytes) -> set[str]:
    """Every value that could be a file's name. Parsing the YAML would slow each start. UTF-16 has the zeros."""
    pieces = re.split(rb"[\r\n/\\'\",:#{}\[\]]", settings.replace(b"\0", b""))
    return {piece.strip().removeprefix(b"- ").decode(errors="surrogateescape") for piece in set(pieces)}


def _read(folder: Path, names: list[str]) -> dict[str, bytes]:
    files = {}
    for name in names:
        path = folder / name
        try:
            if path.is_file() and not locate.is_program_or_weights(path):
                files[name] = hold(path).read(0, MAX_BYTES + 1)
        except (OSError, FormatError) as error:
            cause = getattr(error, "strerror", None) or error
            warnings.warn(f"{path} is left out, since it cannot be read: {cause}", ModelioWarning, stacklevel=2)
    return files


def stage(side_files: Mapping[str, bytes], new: Path) -> list[str]:
    """Write side files beside a model's staged files, and return the names of those written."""
    staged = []
    for name, data in side_files.items():
        if len(data) > MAX_BYTES:
            warnings.warn(f"{name} is over 4 MB, and was not copied with the model.", ModelioWarning, stacklevel=2)
            continue
        with suppress(FileExistsError), open(new / Path(name).name, "xb") as file:
            file.write(data)
            staged.append(name)
    return staged


def review(moves: Moves, folder: Path, names: Collection[str], overwrite: bool) -> None:
    """Take the named side files out of `moves` if they would replace others unasked, or reach another model."""
    from modelio.formats.atomic import ABSENT, is_same

    changes = {folder / name: moves.pop(folder / name) for name in names if folder / name in moves}
    if _settings_among(names):  # any other could be read in its place
        changes |= {folder / name: ABSENT for name in _settings_among(_names_in(folder)) if name not in names}
    changes = {path: staged for path, staged in changes.items() if not is_same(staged, path)}
    if not changes:
        return
    if others := [file for file in locate.named_programs_in(folder) if file not in moves]:
        reason = f"{others[0].name} would use them too. Save it in a folder of its own."
    elif not overwrite and (existing := [path.name for path in changes if os.path.lexists(path)]):
        reason = f"it has another {existing[0]}. Pass --force (overwrite=True) to replace that."
    else:
        moves |= changes
        return
    message = f"The model's side files ({', '.join(names)}) were not copied to {folder}: {reason}"
    warnings.warn(message, ModelioWarning, stacklevel=2)

"""Which files a job reads, in a fixed order."""

from __future__ import annotations

import glob
import hashlib
import os
import stat
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from modelio.errors import ModelioError, ModelioWarning
from modelio.infer.batch.rows import Stamp

_KINDS = {".npy": "array", ".npz": "array", ".parquet": "parquet", ".pq": "parquet"} | dict.fromkeys(
    ".png .jpg .jpeg .jpe .jfif .bmp .tif .tiff .webp .gif .ppm .pgm .pbm .pnm".split(), "image"
)


class Listing(NamedTuple):
    root: Path
    names: list[str]  # from the root, with forward slashes, sorted
    stamps: list[Stamp]

    def fingerprint(self) -> str:
        """Changes when a file comes, goes or is written to."""
        digest = hashlib.sha256()
        for name, stamp in zip(self.names, self.stamps):
            digest.update(ascii((name, *stamp) if stamp else name).encode())
        return digest.hexdigest()


def stamp_of(path: str | Path) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def kind_of(name: str) -> str | None:
    return _KINDS.get(os.path.splitext(name)[1].lower())


def is_tiff(name: str) -> bool:
    return name.lower().endswith((".tif", ".tiff"))


def list_files(inputs: Sequence[str], output: Path) -> Listing:
    """Each input is a file, a folder or a glob. Nothing inside `output` counts."""
    files: set[str] = set()
    roots, skipped = [], []
    results = os.path.realpath(output)
    for entry in map(os.path.expanduser, inputs):
        is_pattern = not os.path.lexists(entry)
        matches = sorted(glob.glob(entry, recursive=True)) if is_pattern else [entry]
        if not matches:
            raise ModelioError(f"No file matches {entry}." if glob.has_magic(entry) else f"{entry} does not exist.")
        for match in map(os.path.abspath, matches):
            is_folder = os.path.isdir(match)
            if Path(os.path.realpath(match)).is_relative_to(results):
                if is_pattern:
                    continue
                raise ModelioError(f"{entry} is in the folder for the results. Write those to another folder.")
            roots.append(match if is_folder else os.path.dirname(match))
            for path in _files_under(match, results) if is_folder else [match]:
                if (kind_of(path) or not (is_folder or is_pattern)) and not _is_special(path):
                    files.add(path)
                elif not os.path.basename(path).startswith("_"):  # such as Spark's _SUCCESS
                    skipped.append(path)
    if not files:
        raise ModelioError(f"There is no image, .npy, .npz or .parquet file in {', '.join(inputs)}.")
    if skipped:
        message = f"Skipped {len(set(skipped))} file(s) that are no image, array or Parquet, such as {skipped[0]}."
        warnings.warn(message, ModelioWarning, stacklevel=3)
    try:
        root = os.path.commonpath(roots)
    except ValueError:
        raise ModelioError("The inputs of one job must be on one drive.") from None
    start = len(os.path.join(root, ""))
    names = sorted(path[start:].replace(os.sep, "/") for path in files)
    return Listing(Path(root), names, [stamp_of(os.path.join(root, name)) for name in names])


def _is_special(path: str) -> bool:
    """A pipe or a device, which reading could hang on. A broken link is a bad row instead."""
    try:
        return not stat.S_ISREG(os.stat(path).st_mode)
    except OSError:
        return False


def _files_under(folder: str, results: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise ModelioError(f"Cannot list {error.filename}: {error.strerror}.")

    seen = {results}
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (os.path.join(parent, name) for name in names if not name.startswith("."))

"""Writes that either happen whole or leave the old files as they were.

Everything is written to a hidden folder beside its destination, synced, and then renamed into place. A program
file is taken away before its weights change and put back last, so it never stands beside the wrong ones.
"""

from __future__ import annotations

import filecmp
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from modelio.errors import ModelioError

_PROGRAM_ENDINGS = (".json", ".pdmodel", ".onnx", "__model__")


def check_destination(path: Path, overwrite: bool) -> None:
    """Refuse a file that may not be written. Call it early to fail before slow work."""
    if os.path.isdir(path):
        raise ModelioError(f"Cannot write {path}: it is a folder.")
    if os.path.exists(path) and not os.path.isfile(path):
        raise ModelioError(f"Cannot write {path}: it is not a regular file.")
    if not overwrite and os.path.lexists(path):
        raise ModelioError(f"{path} already exists. Pass --force (overwrite=True) to replace it.")


def write_bytes(path: Path, data: bytes, *, overwrite: bool = False) -> None:
    with atomic_file(path, overwrite=overwrite) as file:
        file.write(data)


@contextmanager
def atomic_file(path: Path, *, overwrite: bool = False) -> Iterator[BinaryIO]:
    """Yield an open binary file that becomes `path` if the block ends without an error."""
    with atomic_files([path], overwrite=overwrite) as (staged,), open(staged, "wb") as file:
        yield file


@contextmanager
def atomic_files(paths: Sequence[Path], *, overwrite: bool = False) -> Iterator[list[Path]]:
    """Yield a temporary path, of the same name, for each of some files in one folder. List the program first.

    A temporary file that the block does not create removes its destination, which would be stale.
    """
    paths = [Path(path) for path in paths]
    for path in paths:
        check_destination(path, overwrite)
    with _workspace(paths[0].parent, paths[0]) as work:
        staged = [work / "new" / path.name for path in paths]
        yield staged
        _commit(list(zip(staged, paths)), 1, work, overwrite)


@contextmanager
def atomic_folder(
    path: Path, *, overwrite: bool = False, programs: Iterable[str] = (), stale: Iterable[Path] = ()
) -> Iterator[Path]:
    """Yield an empty folder whose files move into `path` if the block ends without an error.

    Other files in `path` stay, except those in `stale`. `programs` names program files that have unusual names.
    """
    path = Path(path)
    if os.path.lexists(path) and not os.path.isdir(path):
        raise ModelioError(f"Cannot write the folder {path}: a file has that name.")
    with _workspace(path if os.path.isdir(path) else path.parent, path) as work:
        new = work / "new"
        yield new
        files = sorted(file for file in new.rglob("*") if file.is_file())
        if not path.exists():
            for file in files:
                _sync(file)
            os.rename(new, path)
            return
        moves = {path / file.relative_to(new): file for file in files}
        moves |= {file: work / "absent" for file in stale if file not in moves}
        unusual = set(programs)
        first = [file for file in moves if file.name in unusual or file.name.endswith(_PROGRAM_ENDINGS)]
        order = list(dict.fromkeys([*first, *moves]))
        _commit([(moves[file], file) for file in order], len(first), work, overwrite)


@contextmanager
def _workspace(folder: Path, destination: Path) -> Iterator[Path]:
    created = [parent for parent in (folder, *folder.parents) if not os.path.lexists(parent)]
    work = None
    try:
        folder.mkdir(parents=True, exist_ok=True)
        work = Path(tempfile.mkdtemp(prefix=".modelio-", dir=folder))
        (work / "new").mkdir()
        yield work
        created = []
    except OSError as error:
        raise ModelioError(f"Cannot write {destination}: {error.strerror or error}.") from error
    finally:
        # After a rollback that itself failed, the workspace holds the only copy of the old files.
        if work is not None and not (work / "old").exists():
            shutil.rmtree(work, ignore_errors=True)
        for parent in created:
            with suppress(OSError):
                parent.rmdir()


def _sync(file: Path) -> None:
    with open(file, "rb+") as handle:
        os.fsync(handle.fileno())


def _commit(moves: list[tuple[Path, Path]], programs: int, work: Path, overwrite: bool) -> None:
    """Move each staged file to its destination. The first `programs` of them leave first and arrive last."""
    for staged, path in moves:
        check_destination(path, overwrite)
        if staged.exists():
            _sync(staged)
            if path.exists():
                shutil.copymode(path, staged)
    # With an unchanged program, new weights are a single rename, which not even a power cut can split.
    changes = [move for move in moves[programs:] if not _is_unchanged(*move)]
    if len(changes) > 1 or not all(_is_unchanged(*move) for move in moves[:programs]):
        changes = moves[:programs] + changes
    if len(changes) == 1 and changes[0][0].exists():
        changes[0][1].parent.mkdir(parents=True, exist_ok=True)
        os.replace(*changes[0])
    elif changes:
        _swap(changes, work / "old")


def _is_unchanged(staged: Path, path: Path) -> bool:
    if not staged.exists():
        return not os.path.lexists(path)
    is_companion = path.name.endswith((*_PROGRAM_ENDINGS, ".info"))
    return is_companion and path.exists() and filecmp.cmp(staged, path, shallow=False)


def _swap(moves: list[tuple[Path, Path]], old: Path) -> None:
    renames = [
        (path, old / f"{index}-{path.name}"[:200]) for index, (_, path) in enumerate(moves) if os.path.lexists(path)
    ]
    renames += [(staged, path) for staged, path in reversed(moves) if staged.exists()]
    started = []
    old.mkdir()
    try:
        for source, target in renames:
            target.parent.mkdir(parents=True, exist_ok=True)
            started.append((source, target))
            os.replace(source, target)
    except BaseException:
        for source, target in reversed(started):
            if not os.path.lexists(source):
                os.replace(target, source)
        old.rmdir()
        raise
    shutil.rmtree(old, ignore_errors=True)

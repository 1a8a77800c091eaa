"""Writes that either happen whole or leave the old files as they were.

Everything is written to a hidden folder beside its destination, synced, and then renamed into place. A program
file is taken away before its weights change and put back last, so it never stands beside the wrong ones.
Writers stage their files side by side, and take turns to rename them.
"""

from __future__ import annotations

import filecmp
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from modelio.errors import ModelioError
from modelio.formats.workspace import turn_in, workspace

_PROGRAM_ENDINGS = (".json", ".pdmodel", ".onnx", "__model__")

# Destination -> its staged file. One that does not exist removes the destination.
Moves: TypeAlias = dict[Path, Path]
# Sees the moves when no other writer can interfere. It may change them, or raise to refuse them all.
Review: TypeAlias = Callable[[Moves], None]
ABSENT = Path(os.devnull, "absent")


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
def atomic_files(
    paths: Sequence[Path], *, overwrite: bool = False, review: Review | None = None
) -> Iterator[list[Path]]:
    """Yield a temporary path, of the same name, for each of some files in one folder. List the program first.

    A temporary file that the block does not create removes its destination, which would be stale. Further files
    that it puts beside them move too.
    """
    paths = [Path(path) for path in paths]
    for path in paths:
        check_destination(path, overwrite)
    folder = paths[0].parent
    with workspace(folder, paths[0]) as work:
        staged = [work / "new" / path.name for path in paths]
        yield staged
        moves = dict(zip(paths, staged)) | _synced_moves(work / "new", folder)
        with turn_in(folder):
            if review:
                review(moves)
            _commit(moves, paths[:1], work, overwrite)


@contextmanager
def atomic_folder(
    path: Path,
    *,
    overwrite: bool = False,
    programs: Iterable[str] = (),
    stale: Iterable[Path] = (),
    review: Review | None = None,
) -> Iterator[Path]:
    """Yield an empty folder whose files move into `path` if the block ends without an error.

    Other files in `path` stay, except those in `stale`, which is iterated when no other writer can interfere.
    `programs` names program files that have unusual names.
    """
    path = Path(path)
    if os.path.lexists(path) and not os.path.isdir(path):
        raise ModelioError(f"Cannot write the folder {path}: a file has that name.")
    with workspace(path if os.path.isdir(path) else path.parent, path) as work:
        yield work / "new"
        moves = _synced_moves(work / "new", path)
        if _become(work / "new", path):
            return
        with ExitStack() as turns:
            turns.enter_context(turn_in(path))
            for inner in sorted({file.parent for file in moves} - {path}):
                if inner.is_dir() and not inner.is_symlink():
                    turns.enter_context(turn_in(inner))
            moves |= {file: ABSENT for file in stale if file not in moves}
            if review:
                review(moves)
            unusual = set(programs)
            first = [file for file in moves if file.name in unusual or file.name.endswith(_PROGRAM_ENDINGS)]
            _commit(moves, first, work, overwrite)


def _become(new: Path, folder: Path) -> bool:
    """Rename `new` to `folder`, unless that exists or another writer gets there first."""
    if folder.exists():
        return False
    try:
        os.rename(new, folder)
    except OSError:
        if not folder.is_dir():
            raise
        return False
    return True


def _synced_moves(new: Path, folder: Path) -> Moves:
    files = sorted(file for file in new.rglob("*") if file.is_file())
    for file in files:
        _sync(file)
    return {folder / file.relative_to(new): file for file in files}


def _sync(file: Path) -> None:
    with open(file, "rb+") as handle:
        os.fsync(handle.fileno())


def _commit(moves: Moves, programs: Sequence[Path], work: Path, overwrite: bool) -> None:
    """Move each staged file to its destination. The programs leave first and arrive last."""
    for path, staged in moves.items():
        check_destination(path, overwrite)
        if staged.exists() and path.exists():
            shutil.copymode(path, staged)
    first = [(moves[path], path) for path in programs]
    # With an unchanged program, new weights are a single rename, which not even a power cut can split.
    changes = [(moves[path], path) for path in moves if path not in programs and not _is_unchanged(moves[path], path)]
    if len(changes) > 1 or not all(_is_unchanged(*move) for move in first):
        changes = first + changes
    if len(changes) == 1 and changes[0][0].exists():
        changes[0][1].parent.mkdir(parents=True, exist_ok=True)
        os.replace(*changes[0])
    elif changes:
        _swap(changes, work / "old")


def is_same(staged: Path, path: Path) -> bool:
    """Whether a move would leave its destination as it is."""
    if not staged.exists():
        return not os.path.lexists(path)
    return path.is_file() and filecmp.cmp(staged, path, shallow=False)


def _is_unchanged(staged: Path, path: Path) -> bool:
    """Weights are replaced sooner than they are compared."""
    is_weights = staged.exists() and not path.name.endswith((*_PROGRAM_ENDINGS, ".info"))
    return not is_weights and is_same(staged, path)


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
    os.rename(old, old.with_name("replaced"))  # from here on they may be cleared

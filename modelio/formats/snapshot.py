"""Reading several files as they were at one moment, with no lock, so that a read-only folder will do.

A writer takes the program away before it changes more than one file (see `atomic`). So if every file that was
opened is still in place at the end, they belong together. Otherwise the reading starts again.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from modelio.errors import FormatError, ModelioError
from modelio.formats.held import HeldFile, open_folder, open_for_reading, version_of

T = TypeVar("T")

WORKSPACE_PREFIX = ".modelio-"
PATIENCE_SECONDS = 3.0
_MIN_ATTEMPTS = 3


class _Snapshot:
    """Files are opened relative to the first one's folder, which a rename or a new symlink cannot then exchange."""

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._descriptor: int | None = None
        self._versions: list[tuple[Path, tuple[int, ...]]] = []

    def hold(self, path: Path, copy: bool) -> HeldFile:
        if self._folder is None:
            self._folder, self._descriptor = path.parent, open_folder(path.parent)
        try:
            descriptor = open_for_reading(*self._relative(path))
        except OSError as error:
            error.filename = path
            raise
        self._versions.append((path, version_of(os.fstat(descriptor))))
        return HeldFile(path, descriptor, copy=copy)

    def _relative(self, path: Path) -> tuple[Path, int | None]:
        if self._folder is None or self._descriptor is None or not path.is_relative_to(self._folder):
            return path, None
        return path.relative_to(self._folder), self._descriptor

    def is_current(self) -> bool:
        try:
            for path, version in self._versions:
                name, folder = self._relative(path)
                if version_of(os.stat(name, dir_fd=folder)) != version:
                    return False
            if self._folder is None or self._descriptor is None:
                return True
            return os.path.samestat(os.stat(self._folder), os.fstat(self._descriptor))
        except OSError:
            return False

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


_current: ContextVar[_Snapshot | None] = ContextVar("the snapshot that is being taken", default=None)


def hold(path: Path, *, copy: bool = False) -> HeldFile:
    """Open a file. Inside `consistently`, it becomes one of those that must belong together."""
    if snapshot := _current.get():
        return snapshot.hold(path, copy)
    return HeldFile(path, open_for_reading(path), copy=copy)


def consistently(read: Callable[[], T], path: Path) -> T:
    """Return what `read` makes of the model at `path`, from an attempt that no writer disturbed."""
    deadline, attempts = time.monotonic() + PATIENCE_SECONDS, 0
    while True:
        attempts += 1
        is_last = attempts >= _MIN_ATTEMPTS and time.monotonic() > deadline
        watched = path if os.path.exists(path) else path.parent
        before, snapshot = _version_if_any(watched), _Snapshot()
        token = _current.set(snapshot)
        try:
            result = read()
            if snapshot.is_current():
                return result
        except ModelioError as error:
            set_aside = _set_aside(path if os.path.isdir(path) else path.parent)
            is_calm = snapshot.is_current() and _version_if_any(watched) == before
            if is_last or (is_calm and not any(map(_is_recent, set_aside))):
                if kept := [old for old in set_aside if any(old.glob("*"))]:
                    error.args = (f"{error} An unfinished save has put the earlier files in {kept[0]}.",)
                raise
        finally:
            _current.reset(token)
            snapshot.close()
        if is_last:
            raise FormatError(f"{path} kept changing while it was read. Try again once it is written.")
        time.sleep(0.001 * min(attempts, 20))


def _version_if_any(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        return version_of(os.stat(path))
    return None


def _set_aside(folder: Path) -> list[Path]:
    """Where writers keep the old files while they exchange them, and for good if they are killed then."""
    with suppress(OSError):
        return list(folder.glob(f"{WORKSPACE_PREFIX}*/old"))
    return []


def _is_recent(path: Path) -> bool:
    with suppress(OSError):
        return abs(time.time() - path.stat().st_mtime) < PATIENCE_SECONDS
    return True

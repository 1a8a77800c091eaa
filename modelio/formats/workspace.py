"""The hidden folders in which writers stage their files, and the lock under which they take turns.

Each workspace is locked for as long as its writer lives, which tells the next writer that it may clear one.
"""

from __future__ import annotations

import errno
import os
import platform
import re
import shutil
import stat
import tempfile
import time
import warnings
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from modelio import forking
from modelio.errors import ModelioError, ModelioWarning
from modelio.formats.snapshot import WORKSPACE_PREFIX

MAX_WAIT_SECONDS = 120.0
_FOREIGN_IDLE_SECONDS = 3600
_NAME = re.compile(re.escape(WORKSPACE_PREFIX) + r"\w{8}(?P<host>@[0-9a-f]{8})?")
_MANY_FILES = 2000
_CROWDED_SWEEP_SECONDS = 60
_next_sweep: dict[Path, float] = {}  # of crowded folders, which would else be listed again for each file written


@contextmanager
def turn_in(folder: Path) -> Iterator[None]:
    """Keep other writers from changing the folder's files."""
    with ExitStack() as stack:
        try:
            has_locks = stack.enter_context(_locked(_lock_file(folder), MAX_WAIT_SECONDS))
        except TimeoutError:
            raise ModelioError(
                f"Cannot write to {folder}: another process has been saving there for {MAX_WAIT_SECONDS:.0f} seconds."
            ) from None
        if not has_locks:
            message = f"The file system of {folder} has no locks. Do not save there from two processes at once."
            warnings.warn(message, ModelioWarning, stacklevel=2)
        yield


def _lock_file(folder: Path) -> Path:
    """In a folder such as /tmp, users can replace neither each other's models nor each other's locks."""
    if folder.stat().st_mode & stat.S_ISVTX:
        return folder / f"{WORKSPACE_PREFIX}lock-of-{os.geteuid()}"
    return folder / f"{WORKSPACE_PREFIX}lock"


@contextmanager
def _locked(file: Path, timeout: float) -> Iterator[bool]:
    """Yield whether the file system has locks at all."""
    with forking.postponed:
        from filelock import FileLock

    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(file, timeout=timeout, mode=0o666, poll_interval=0.005))
            has_locks = True
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            has_locks = False
        stack.callback(_unlink, file)  # whoever is waiting sees that the file has gone, and locks a new one
        yield has_locks


def _unlink(file: Path) -> None:
    with suppress(OSError):
        file.unlink()


@contextmanager
def workspace(folder: Path, destination: Path) -> Iterator[Path]:
    """Yield a new workspace in `folder`, with an empty folder `new`. A failure leaves no folder behind."""
    created = [parent for parent in (folder, *folder.parents) if not os.path.lexists(parent)]
    try:
        with ExitStack() as stack:
            folder.mkdir(parents=True, exist_ok=True)
            with turn_in(folder):
                _sweep(folder)
                work = Path(tempfile.mkdtemp(_host(), WORKSPACE_PREFIX, folder))
                stack.callback(_remove, work)
                stack.enter_context(_locked(work / "lock", 0))
            (work / "new").mkdir()
            yield work
        created = []
    except OSError as error:
        raise ModelioError(f"Cannot write {destination}: {_cause(error, folder)}.") from error
    finally:
        for parent in created:
            with suppress(OSError):
                parent.rmdir()


def _cause(error: OSError, folder: Path) -> str:
    if isinstance(error, FileExistsError):  # all that mkdir says of a file or a loop of links in its way
        try:
            os.listdir(folder)
        except OSError as reason:
            error = reason
    return error.strerror or str(error)


def _host() -> str:
    return f"@{zlib.crc32(os.fsencode(platform.node())):08x}"


def _remove(work: Path) -> None:
    # After a kill, or a rollback that itself failed, the workspace may hold the only copy of the old files.
    with suppress(OSError):
        (work / "old").rmdir()
    if not (work / "old").exists():
        shutil.rmtree(work, ignore_errors=True)


def _sweep(folder: Path) -> None:
    """Clear what killed writers left, or report it."""
    if time.monotonic() < _next_sweep.get(folder, 0):
        return
    with suppress(PermissionError):  # a folder may allow writing but not listing
        names = os.listdir(folder)
        if len(names) > _MANY_FILES:
            _next_sweep[folder] = time.monotonic() + _CROWDED_SWEEP_SECONDS
        for match in filter(None, map(_NAME.fullmatch, names)):
            work = folder / match[0]
            if not work.is_symlink() and _is_abandoned(work, is_foreign=match["host"] not in (None, _host())):
                _remove(work)
                _report(work)


def _is_abandoned(work: Path, is_foreign: bool) -> bool:
    try:
        # Not every shared file system shows one machine's locks to another.
        if is_foreign and time.time() - _last_written(work) < _FOREIGN_IDLE_SECONDS:
            return False
        with _locked(work / "lock", 0) as has_locks:
            return has_locks
    except OSError:  # in use, or another user's
        return False


def _last_written(work: Path) -> float:
    return max(path.lstat().st_mtime for path in (work, *work.rglob("*")))


def _report(work: Path) -> None:
    if (work / "old").exists():
        message = f"A save was killed, and left the files that it was replacing in {work / 'old'}."
        warnings.warn(f"{message} Remove {work} once they are not needed.", ModelioWarning, stacklevel=2)

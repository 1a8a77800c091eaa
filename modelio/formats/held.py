"""Files that are opened once and then read through their descriptor, whatever becomes of their names."""

from __future__ import annotations

import mmap
import os
import stat
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from modelio.errors import FormatError

SMALL_FILE = 64 << 10  # copied, not mapped
MAX_DIGEST_BYTES = 2**29  # past this, hashing the weights takes longer than lowering again
_CHUNK = 128 << 10  # stays in the processor's cache
_SAMPLES, _SAMPLE_BYTES = 64, 4096

# Each map holds two file descriptors, and a 1.x folder can have thousands of files.
_open_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_MAX_OPEN_MAPS = max(os.sysconf("SC_OPEN_MAX") // 4, 32) if hasattr(os, "sysconf") else 2048


def version_of(status: os.stat_result) -> tuple[int, ...]:
    """Differs once a file was replaced, written or even renamed."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def open_for_reading(path: Path, folder: int | None = None) -> int:
    """A descriptor of a regular file. A pipe in its place is refused, not waited for."""
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0), dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise FormatError(f"{path} is not a regular file.")
    return descriptor


class HeldFile:
    """A file's bytes as they were when it was opened. If it is rewritten in place, reading them is an error."""

    def __init__(self, path: Path, descriptor: int, *, copy: bool = False) -> None:
        """Takes over the descriptor."""
        self.path = path
        self._descriptor, self._close = descriptor, weakref.finalize(self, os.close, descriptor)
        self._close.atexit = False  # an exit handler may still run a model
        self.real_path = Path(os.path.realpath(path))
        self.status = os.fstat(descriptor)
        self.size = self.status.st_size
        self.is_mapped = not copy and self.size > SMALL_FILE and len(_open_maps) < _MAX_OPEN_MAPS
        self._digest: bytes | None = None
        self._is_rewritten = False
        self._buffer: bytes | mmap.mmap
        if self.is_mapped:
            try:
                self._buffer = mmap.mmap(descriptor, self.size, access=mmap.ACCESS_READ)
            except ValueError:  # it has become shorter
                raise self._rewritten() from None
            _open_maps.add(self._buffer)
            self._sample_digest = self._hash_samples()
        else:
            with open(descriptor, "rb", closefd=False) as file:
                self._buffer = file.read(self.size)
            self.size = len(self._buffer)
            self._close()

    def buffer(self) -> bytes | mmap.mmap:
        self.require_unchanged()
        return self._buffer

    def read(self, offset: int, size: int) -> bytes:
        """Not through the map: its pages would stay resident, and one past a shortened end kills the process."""
        if not self.is_mapped or not hasattr(os, "pread"):
            return self._buffer[offset : offset + size]
        try:
            data = os.pread(self._descriptor, size, offset)
        except OSError as error:
            raise FormatError(f"Cannot read {self.path}: {error.strerror}.") from None
        if len(data) < min(size, self.size - offset):
            raise self._rewritten()
        return data

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        """A span's bytes. If they were not all the file's own, it raises after the last."""
        for offset in range(start, end, _CHUNK):
            yield self.read(offset, min(_CHUNK, end - offset))
        self.require_unchanged()

    def digest(self) -> bytes:
        """Of every byte. From here on, `require_unchanged` goes by it and not by samples."""
        if self._digest is None:
            self._digest = digest_of(self.chunks(0, self.size))
        return self._digest

    def require_unchanged(self) -> None:
        """A map shows later writes to its file."""
        if not self.is_mapped:
            return
        try:
            now, before = os.fstat(self._descriptor), self.status
        except OSError as error:
            raise FormatError(f"Cannot read {self.path}: {error.strerror}.") from None
        if self._is_rewritten or now.st_size != before.st_size or now.st_mtime_ns != before.st_mtime_ns:
            raise self._rewritten()
        if now.st_ctime_ns != before.st_ctime_ns:
            # That is all that `cp -p` may leave, but renaming, linking and removing the file change it too.
            if not self._has_same_content():
                raise self._rewritten()
            self.status = now

    def is_on_disk(self) -> bool:
        """Whether `real_path` still leads to these bytes."""
        try:
            self.require_unchanged()
            return version_of(os.stat(self.real_path)) == version_of(self.status)
        except (OSError, FormatError):
            return False

    def _has_same_content(self) -> bool:
        if self._digest is None:
            return self._hash_samples() == self._sample_digest
        return digest_of(self.read(offset, _CHUNK) for offset in range(0, self.size, _CHUNK)) == self._digest

    def _hash_samples(self) -> bytes:
        step = max(self.size // _SAMPLES, _SAMPLE_BYTES)
        return digest_of(self.read(offset, _SAMPLE_BYTES) for offset in range(0, self.size, step))

    def _rewritten(self) -> FormatError:
        self._is_rewritten = True
        return FormatError(
            f"{self.path} was rewritten while it was loaded. Load the model again. To update a model that is in "
            "use, write a new file and rename it over the old one, as `modelio save` does."
        )


def digest_of(chunks: Iterable[bytes | memoryview]) -> bytes:
    digest = xxhash.xxh3_128()
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()


def open_folder(folder: Path) -> int | None:
    """A descriptor that stays with the folder if it is renamed; None where the system gives none."""
    with suppress(OSError, AttributeError):
        return os.open(folder, os.O_DIRECTORY | getattr(os, "O_PATH", os.O_RDONLY))
    return None


@contextmanager
def utf8_folder(folder: Path) -> Iterator[str]:
    """A name for a folder that native libraries take. On Linux it is ASCII, and stays with the folder if that moves."""
    descriptor = open_folder(folder)
    alias = f"/proc/self/fd/{descriptor}"
    try:
        yield alias if descriptor is not None and os.path.isdir(alias) else str(folder)
    finally:
        if descriptor is not None:
            os.close(descriptor)

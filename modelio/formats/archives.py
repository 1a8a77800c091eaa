"""Models in `.tar`, `.tar.gz` and `.zip` files, as Paddle's model zoos ship them."""

from __future__ import annotations

import gzip
import os
import posixpath
import shutil
import stat
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from modelio.errors import FormatError, ModelioError
from modelio.formats import locate
from modelio.formats.detect import Kind, sniff
from modelio.formats.numpy_files import DAMAGE

MAX_EXPANSION = 100
ALWAYS_ALLOWED_BYTES = 2**28
MAX_MEMBERS = 50_000
_MAX_DEPTH = 32


@contextmanager
def unpacked(archive: Path) -> Iterator[Path]:
    """Yield a temporary folder with the archive's files. Errors name `archive/member` in place of its paths."""
    with tempfile.TemporaryDirectory(prefix="modelio-", ignore_cleanup_errors=True) as temporary:
        folder = Path(temporary)
        try:
            _Unpacker(archive, folder).unpack()
        except (*DAMAGE, OSError, tarfile.TarError) as error:
            if isinstance(error, OSError) and error.errno:
                raise FormatError(f"Cannot unpack {archive} in {folder.parent}: {error.strerror}.") from None
            raise FormatError(f"{archive} is cut short or damaged: {error!s:.200}. Download it again.") from None
        try:
            yield folder
        except ModelioError as error:
            error.args = (str(error).replace(temporary, str(archive)),)
            raise


def model_folder(root: Path) -> Path:
    """The one folder of an unpacked archive that holds a program; if none does, the outermost with anything else."""
    folders = [Path(parent) for parent, _, _ in os.walk(root) if locate.named_programs_in(Path(parent))]
    if len(folders) > 1:
        names = ", ".join(map(str, sorted(folders)[:8]))
        raise FormatError(f"{root} holds more than one model. Name the one that you mean: {names}")
    if folders:
        return folders[0]
    while len(entries := list(root.iterdir())) == 1 and entries[0].is_dir():
        root = entries[0]
    return root


class _Limited:
    """A stream that raises once too much has come from it."""

    def __init__(self, stream: IO[bytes] | gzip.GzipFile, unpacker: _Unpacker) -> None:
        self._stream, self._unpacker, self._count = stream, unpacker, 0

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._count += len(data)
        self._unpacker.require_room(self._count)
        return data


class _Unpacker:
    """Makes only regular files and folders, so that no member can lead a later one outside."""

    def __init__(self, archive: Path, folder: Path) -> None:
        self._archive, self._folder = archive, folder
        self._limit = max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * archive.stat().st_size)
        self._bytes = self._members = 0
        self._links: dict[Path, Path] = {}

    def unpack(self) -> None:
        with open(self._archive, "rb") as file:
            if sniff(self._archive) is Kind.ZIP:
                self._unpack_zip(file)
            else:
                self._unpack_tar(gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file)
        for link, target in self._links.items():
            if target.is_file() and not link.exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                os.link(target, link)

    def require_room(self, size: int) -> None:
        if size > self._limit:
            raise self._refusal(
                f"it unpacks to over {MAX_EXPANSION} times its size and {ALWAYS_ALLOWED_BYTES >> 20} MB"
            )

    def _refusal(self, reason: str) -> FormatError:
        return FormatError(f"Cannot read {self._archive}: {reason}. If you trust it, unpack it yourself.")

    def _unpack_zip(self, file: IO[bytes]) -> None:
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                path = self._admit(member.filename, member.file_size)
                if stat.S_ISLNK(member.external_attr >> 16):
                    self._add_symlink(path, member.filename, os.fsdecode(archive.read(member)))
                elif not member.filename.endswith(("/", "\\")):
                    self._write(path, archive.open(member))

    def _unpack_tar(self, file: IO[bytes] | gzip.GzipFile) -> None:
        stream = _Limited(file, self)
        with tarfile.open(fileobj=stream, mode="r|", bufsize=2**16) as archive:  # type: ignore[call-overload]
            for member in archive:
                path = self._admit(member.name, member.size)
                if member.issym():
                    self._add_symlink(path, member.name, member.linkname)
                elif member.islnk():
                    self._links[path] = self._inside(member.linkname)
                elif member.isfile():
                    self._write(path, archive.extractfile(member))
        while stream.read(2**16):  # gzip's checksum comes last
            pass

    def _admit(self, name: str, size: int) -> Path:
        self._members += 1
        self._bytes += max(size, 0)
        self.require_room(self._bytes)
        if self._members > MAX_MEMBERS:
            raise self._refusal(f"it has over {MAX_MEMBERS:,} members")
        return self._inside(name)

    def _inside(self, name: str) -> Path:
        plain = posixpath.normpath(name.replace("\\", "/"))
        if plain != "." and not locate.is_safe_name(plain):
            raise self._refusal(f"its member {name!r:.200} would lie outside its folder")
        if plain.count("/") > _MAX_DEPTH:
            raise self._refusal(f"its folders are nested over {_MAX_DEPTH} deep")
        return self._folder / plain

    def _add_symlink(self, path: Path, name: str, target: str) -> None:
        self._links[path] = self._inside(posixpath.join(posixpath.dirname(name), target))

    def _write(self, path: Path, content: IO[bytes]) -> None:
        if "__MACOSX" in path.parts or path.name.startswith("._"):
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with content, open(path, "wb") as file:
            shutil.copyfileobj(content, file)

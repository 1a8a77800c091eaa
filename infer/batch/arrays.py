"""Rows of .npy and .npz files, read a few at a time, so that a file may be larger than memory."""

from __future__ import annotations

import math
import os
import struct
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from modelio.converters.onnx.library.lod import names as lod_names
from modelio.errors import FormatError, ModelioError
from modelio.formats.numpy_files import DAMAGE
from modelio.infer.batch.rows import Failure, Rows, as_feed, power_of_two
from modelio.infer.data.input_files import read_arrays
from modelio.model.lod import LoDTensor
from modelio.model.program import TensorSpec

READ_ERRORS = (ModelioError, OSError, *DAMAGE)
CHUNK_BYTES = 2**22


def read_row(path: Path, specs: Sequence[TensorSpec]) -> dict[str, Any]:
    """The feeds in a file that is one row."""
    content = read_arrays(path)
    if content is None:
        raise FormatError(f"{path} is not a .npy or .npz file.")
    arrays = content if isinstance(content, dict) else {"": content}
    feeds = {}
    for spec, key in _keys(list(arrays), specs).items():
        levels = [arrays[name] for name in lod_names(key, spec.lod_level) if name in arrays]
        feeds[spec.name] = LoDTensor(arrays[key], levels) if levels else as_feed(np.asarray(arrays[key]), spec)  # type: ignore[arg-type]
    return feeds


def _keys(keys: Sequence[str], specs: Sequence[TensorSpec]) -> dict[TensorSpec, str]:
    """The array that feeds each input: the one of its name, or the only one. Labels and the like are left out."""
    if len(keys) == len(specs) == 1:
        return {specs[0]: keys[0]}
    if found := {spec: spec.name for spec in specs if spec.name in keys}:
        return found
    raise ModelioError(f"The file must be a .npz with arrays named as the inputs: {[spec.name for spec in specs]}.")


class _Column:
    """One stored array, read along its first axis."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        begin = stream.tell()
        is_old = np.lib.format.read_magic(stream) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0
        self.shape, self.is_fortran, self.dtype = read_header(stream)
        self.stream, self.start = stream, stream.tell()
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if self.dtype.hasobject or self.start - begin + math.prod(self.shape) * self.dtype.itemsize > size:
            raise FormatError("The array is cut short, or holds objects rather than numbers.")
        self._whole: np.ndarray | None = None

    def read(self, first: int, count: int) -> np.ndarray:
        if not self.is_fortran:
            return self._values(first, count).reshape(count, *self.shape[1:])
        if self._whole is None:  # no row of it is in one place
            self._whole = self._values(0, self.shape[0]).reshape(self.shape, order="F")
        return self._whole[first : first + count]

    def _values(self, first: int, count: int) -> np.ndarray:
        self.stream.seek(self.start + first * self.row_bytes)
        return np.frombuffer(self.stream.read(count * self.row_bytes), self.dtype)


class ArrayTable:
    """An array file whose first axis counts rows. `count` is None if the file is a single row instead."""

    def __init__(self, path: Path, specs: Sequence[TensorSpec]) -> None:
        self._archive: zipfile.ZipFile | None = None
        self._members: dict[TensorSpec, zipfile.ZipInfo] = {}
        with ExitStack() as files:
            file = files.enter_context(open(path, "rb"))
            is_archive = file.read(2) == b"PK"
            file.seek(0)
            if is_archive:
                self._archive = archive = files.enter_context(zipfile.ZipFile(file))
                members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
                self._members = {spec: members[key] for spec, key in _keys(list(members), specs).items()}
                self._columns = {
                    spec: _Column(files.enter_context(_open(path, archive, member)), member.file_size)
                    for spec, member in self._members.items()
                }
            else:
                self._columns = {spec: _Column(file, os.fstat(file.fileno()).st_size) for spec in _keys([""], specs)}
            self.close = files.pop_all().close
        lengths = {
            column.shape[0] if column.shape and len(column.shape) == len(spec.shape) and not spec.lod_level else None
            for spec, column in self._columns.items()
        }
        self.count: int | None = lengths.pop() if len(lengths) == 1 else None

    def verify(self) -> None:
        """Raise unless the checksums of a .npz hold. Each covers a whole array, so it cannot tell which row is bad."""
        if self._archive is None:
            return
        for member in self._members.values():
            with self._archive.open(member) as stream:
                while stream.read(CHUNK_BYTES):
                    pass

    def read(self, rows: range, position: int, ids: list[str]) -> Iterator[Rows | Failure]:  # noqa: ARG002
        if self.count == 1 and any(map(_is_read_in_place, self._members.values())):
            self.verify()  # zipfile does so for the others, on reaching their end
        step = power_of_two(CHUNK_BYTES // (sum(column.row_bytes for column in self._columns.values()) or 1), 4096)
        for done in range(0, len(rows), step):
            count = min(step, len(rows) - done)
            values = {spec.name: column.read(rows[done], count) for spec, column in self._columns.items()}
            yield Rows(np.arange(count) + position + done, values)


def _is_read_in_place(member: zipfile.ZipInfo) -> bool:
    """zipfile seeks by reading all that lies between, which every worker of a cluster would then do."""
    return member.compress_type == zipfile.ZIP_STORED and member.file_size > 16 * CHUNK_BYTES


def _open(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if not _is_read_in_place(member):
        return archive.open(member)
    file = open(path, "rb")  # noqa: SIM115
    file.seek(member.header_offset + 26)
    file.seek(sum(struct.unpack("<HH", file.read(4))), os.SEEK_CUR)  # the lengths of the name and the extra field
    return file

"""Tensor stream records: what `.pdiparams`, `__params__` and a 1.x variable's file are made of."""

from __future__ import annotations

import io
import math
import mmap
import os
import struct
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from modelio.errors import FormatError, UnsupportedError
from modelio.formats import framework_proto
from modelio.formats.limits import MAX_RANK
from modelio.model import dtypes
from modelio.model.params import StoredTensor

_CHUNK = 16 << 20
_SMALL_FILE = 64 << 10
_MAX_DESCRIPTION = 1024
_MAX_DENSE_ROWS_BYTES = 4 << 30

# Each map holds a file descriptor, and a 1.x folder can have thousands of files.
_open_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_MAX_OPEN_MAPS = max(os.sysconf("SC_OPEN_MAX") // 2, 64) if hasattr(os, "sysconf") else 4096


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


class _Content:
    """A file's bytes as they were when it was opened, even after another file has taken its name."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        status = os.fstat(file.fileno())
        self.path = path.resolve()
        self.identity = _identity(status)
        self.size = status.st_size
        self._buffer: bytes | mmap.mmap
        self.is_mapped = self.size > _SMALL_FILE and len(_open_maps) < _MAX_OPEN_MAPS
        if self.is_mapped:
            self._buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            _open_maps.add(self._buffer)
        else:
            self._buffer = file.read()

    def buffer(self) -> bytes | mmap.mmap:
        self.require_unchanged()
        return self._buffer

    def require_unchanged(self) -> None:
        """A map shows later writes to its file, and touching a page past a shortened end kills the process."""
        if not isinstance(self._buffer, mmap.mmap):
            return
        now = self._identity_now()
        if (now[:2] == self.identity[:2] and now != self.identity) or self._buffer.size() != self.size:
            raise FormatError(
                f"{self.path} was rewritten while it was loaded. Load the model again. To update a model that is in "
                "use, write a new file and rename it over the old one, as `modelio save` does."
            )

    def is_on_disk(self) -> bool:
        return self._identity_now() == self.identity

    def _identity_now(self) -> tuple[int, ...]:
        try:
            return _identity(os.stat(self.path))
        except OSError:
            return ()

    def copy_to(self, file: BinaryIO, start: int, end: int) -> None:
        for offset in range(start, end, _CHUNK):
            buffer, stop = self.buffer(), min(offset + _CHUNK, end)
            file.write(memoryview(buffer)[offset:stop])
            if isinstance(buffer, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
                page = offset - offset % mmap.PAGESIZE
                buffer.madvise(mmap.MADV_DONTNEED, page, stop - page)  # or the whole file ends up resident


@dataclass(eq=False)
class Record(StoredTensor):
    """One tensor of a stream. Selected rows read as the dense tensor that they stand for."""

    content: _Content
    start: int
    data_start: int
    end: int
    shape: tuple[int, ...]
    dtype: str
    lod: tuple[np.ndarray, ...] = ()
    rows: np.ndarray | None = None

    def array(self) -> np.ndarray:
        dtype = dtypes.to_numpy(self.dtype)
        data = np.frombuffer(
            self.content.buffer(), dtype, (self.end - self.data_start) // dtype.itemsize, self.data_start
        )
        if self.rows is None:
            return data.reshape(self.shape)
        if math.prod(self.shape) * dtype.itemsize > max(_MAX_DENSE_ROWS_BYTES, data.nbytes):
            raise UnsupportedError(f"{self.content.path} holds a few rows of a {list(self.shape)} table: too large.")
        dense = np.zeros(self.shape, dtype)
        np.add.at(dense, self.rows, data.reshape(len(self.rows), *self.shape[1:]))
        dense.flags.writeable = False
        return dense

    def location(self) -> tuple[Path, int, int] | None:
        if self.rows is not None or not self.content.is_on_disk():
            return None
        return self.content.path, self.data_start, self.end - self.data_start

    def guard(self) -> Callable[[], None] | None:
        return self.content.require_unchanged if self.content.is_mapped else None


class TensorReader:
    """Reads the records of a file in turn. Only their headers are read, and each length is checked first."""

    def __init__(self, path: Path) -> None:
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115 - closed by __exit__
        try:
            self._content = _Content(path, self._file)
        except BaseException:
            self._file.close()
            raise
        self.offset = 0

    def __enter__(self) -> TensorReader:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @property
    def remaining(self) -> int:
        return self._content.size - self.offset

    def _skip(self, size: int) -> int:
        if size > self.remaining:
            raise EOFError(f"it ends at byte {self._content.size:,}, {size - self.remaining:,} or more bytes early")
        self.offset += size
        return self.offset - size

    def _take(self, size: int) -> bytes:
        self._file.seek(self._skip(size))
        data = self._file.read(size)
        if len(data) != size:
            raise EOFError("it became shorter while it was read")
        return data

    def _number(self, code: str) -> int:
        return struct.unpack(code, self._take(struct.calcsize(code)))[0]

    def _version(self) -> None:
        if self._number("<I"):
            raise ValueError(f"no tensor starts at byte {self.offset - 4:,}")

    def read(self, *, selected_rows: bool = False) -> Record:
        """Read the next record; raises EOFError if it is cut short, and ValueError if it is not one."""
        start = self.offset
        self._version()
        count = self._number("<Q")
        rows, height, lod = None, 0, []
        if selected_rows:
            rows, height = np.frombuffer(self._take(8 * count), "<i8"), self._number("<q")
        elif count > MAX_RANK:
            raise ValueError(f"the tensor at byte {start:,} claims {count:,} sequence levels")
        else:
            lod = [np.frombuffer(self._take(self._number("<Q")), "<i8") for _ in range(count)]
        self._version()
        shape, dtype = self._description(start)
        data_start = self._skip(math.prod(shape) * dtypes.to_numpy(dtype).itemsize)
        if rows is not None:
            if shape[:1] != rows.shape or height < 0 or ((rows < 0) | (rows >= height)).any():
                raise ValueError(f"the rows of the tensor at byte {start:,} do not fit its height")
            shape = (height, *shape[1:])
        return Record(self._content, start, data_start, self.offset, shape, dtype, tuple(lod), rows)

    def _description(self, start: int) -> tuple[tuple[int, ...], str]:
        size = self._number("<i")
        if 0 < size <= _MAX_DESCRIPTION:
            message = framework_proto.parse("Tensor", self._take(size))
            shape = tuple(message.dims)
            # NumPy refuses even an empty array whose other sizes overflow.
            possible = len(shape) <= MAX_RANK and min(shape, default=0) >= 0 and math.prod(filter(None, shape)) < 2**58
            if possible and message.HasField("dtype") and message.dtype in dtypes.FROM_DESC:
                return shape, dtypes.FROM_DESC[message.dtype]
        raise ValueError(f"the tensor at byte {start:,} has an impossible shape or dtype")


def read_records(path: Path) -> list[Record]:
    """Read a stream that no program describes: dense records, or one of selected rows."""
    with TensorReader(path) as reader:
        try:
            records = []
            while reader.remaining:
                records.append(reader.read())
            return records
        except (EOFError, ValueError) as error:
            problem = f"{path} is {'cut short' if isinstance(error, EOFError) else 'damaged'}: {error}."
        reader.offset = 0
        try:
            record = reader.read(selected_rows=True)
        except (EOFError, ValueError):
            raise FormatError(problem) from None
        if reader.remaining:
            raise FormatError(problem)
        return [record]


def write_record(file: BinaryIO, tensor: np.ndarray | StoredTensor, *, selected_rows: bool = False) -> None:
    """Append a tensor to a stream. One that came from a stream is copied through without being loaded."""
    if isinstance(tensor, Record) and (tensor.rows is not None) == selected_rows:
        tensor.content.copy_to(file, tensor.start, tensor.end)
        return
    array = tensor.array() if isinstance(tensor, StoredTensor) else tensor
    if array.dtype.name not in dtypes.TO_DESC:
        raise UnsupportedError(f"Paddle's files cannot hold a tensor of dtype {array.dtype}.")
    header = io.BytesIO()
    header.write(struct.pack("<IQ", 0, len(array) if selected_rows else 0))
    if selected_rows:
        header.write(np.arange(len(array) + 1, dtype="<i8").tobytes())  # every row, and then the height
    message = framework_proto.message_class("Tensor")(dtype=dtypes.TO_DESC[array.dtype.name], dims=array.shape)
    header.write(struct.pack("<Ii", 0, message.ByteSize()) + message.SerializeToString())
    file.write(header.getvalue())
    for chunk in array_chunks(array):
        file.write(chunk)


def array_chunks(array: np.ndarray) -> Iterator[memoryview]:
    """An array's bytes in row-major order, with no copy of the whole even if it is strided or broadcast."""
    if array.nbytes <= _CHUNK:
        yield np.ascontiguousarray(array, dtypes.to_numpy(array.dtype.name)).reshape(-1).view(np.uint8).data
    elif len(array) == 1:
        yield from array_chunks(array[0])
    else:
        step = max(_CHUNK * len(array) // array.nbytes, 1)
        for start in range(0, len(array), step):
            yield from array_chunks(array[start : start + step])

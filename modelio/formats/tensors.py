"""Tensor stream records: what `.pdiparams`, `__params__` and a 1.x variable's file are made of."""

from __future__ import annotations

import io
import math
import struct
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from modelio.errors import FormatError, UnsupportedError
from modelio.formats import framework_proto
from modelio.formats.held import HeldFile
from modelio.formats.limits import MAX_RANK
from modelio.model import dtypes
from modelio.model.params import Span, StoredTensor, array_chunks

_MAX_DESCRIPTION = 1024
_MAX_DENSE_ROWS_BYTES = 4 << 30


@dataclass(eq=False)
class Record(StoredTensor):
    """One tensor of a stream. Selected rows read as the dense tensor that they stand for."""

    file: HeldFile
    start: int
    data_start: int
    end: int
    shape: tuple[int, ...]
    dtype: str
    lod: tuple[np.ndarray, ...] = ()
    rows: np.ndarray | None = None

    def array(self) -> np.ndarray:
        dtype = dtypes.to_numpy(self.dtype)
        data = np.frombuffer(self.file.buffer(), dtype, (self.end - self.data_start) // dtype.itemsize, self.data_start)
        if self.rows is None:
            return data.reshape(self.shape)
        if math.prod(self.shape) * dtype.itemsize > max(_MAX_DENSE_ROWS_BYTES, data.nbytes):
            raise UnsupportedError(f"{self.file.path} holds a few rows of a {list(self.shape)} table: too large.")
        dense = np.zeros(self.shape, dtype)
        np.add.at(dense, self.rows, data.reshape(len(self.rows), *self.shape[1:]))
        dense.flags.writeable = False
        return dense

    def span(self) -> Span | None:
        return Span(self.file, self.data_start, self.end - self.data_start) if self.rows is None else None


class TensorReader:
    """Reads the records of a file in turn. Only their headers are read, and each length is checked first."""

    def __init__(self, file: HeldFile) -> None:
        self._file = file
        self.offset = 0

    @property
    def remaining(self) -> int:
        return self._file.size - self.offset

    def _skip(self, size: int) -> int:
        if size > self.remaining:
            raise EOFError(f"it ends at byte {self._file.size:,}, {size - self.remaining:,} or more bytes early")
        self.offset += size
        return self.offset - size

    def _take(self, size: int) -> bytes:
        return self._file.read(self._skip(size), size)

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
        return Record(self._file, start, data_start, self.offset, shape, dtype, tuple(lod), rows)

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


def read_records(file: HeldFile) -> list[Record]:
    """Read a stream that no program describes: dense records, or one of selected rows."""
    reader = TensorReader(file)
    try:
        records = []
        while reader.remaining:
            records.append(reader.read())
        return records
    except (EOFError, ValueError) as error:
        problem = f"{file.path} is {'cut short' if isinstance(error, EOFError) else 'damaged'}: {error}."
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
        file.writelines(tensor.file.chunks(tensor.start, tensor.end))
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

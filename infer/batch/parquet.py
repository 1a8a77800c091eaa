"""Rows of Parquet files as feeds, and results as Parquet."""

from __future__ import annotations

import bisect
import itertools
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from modelio.errors import ModelioError, suggest
from modelio.extras import needed
from modelio.infer.batch.arrays import CHUNK_BYTES, READ_ERRORS
from modelio.infer.batch.faults import JobStopped, require_own_fault
from modelio.infer.batch.rows import Failure, Rows, as_feed, one_row, power_of_two
from modelio.infer.images.geometry import Geometry
from modelio.model.program import TensorSpec

pa = needed("pyarrow", "parquet")
pq = needed("pyarrow.parquet", "parquet")


class ParquetTable:
    def __init__(
        self,
        path: Path,
        specs: Sequence[TensorSpec],
        columns: Mapping[str, str],
        id_column: str | None,
        read_image: Callable[[Path], tuple[dict[str, Any], Geometry]],
    ) -> None:
        with ExitStack() as files:
            file = files.enter_context(_opened(path))
            try:
                self._file = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True)
            except pa.ArrowException as error:
                raise ValueError(str(error)) from None
            self._columns = _columns_for(specs, self._file.schema_arrow, columns, id_column, path)
            self.close = files.pop_all().close
        self._name, self._id_column, self._read_image = path.name, id_column, read_image
        groups = [self._file.metadata.row_group(number) for number in range(self._file.num_row_groups)]
        self._starts = [0, *itertools.accumulate(group.num_rows for group in groups)]
        self.count: int | None = self._starts[-1]
        # A dictionary can make a column far smaller than its values, so those are counted too.
        leaves = [group.column(number) for group in groups[:1] for number in range(group.num_columns)]
        size = sum(max(leaf.total_uncompressed_size, 4 * leaf.num_values) for leaf in leaves)
        self._step = power_of_two(CHUNK_BYTES * self._starts[len(groups[:1])] // (size or 1), 4096)
        self._batches: Iterator[Any] = iter(())
        self._batch: Any = None
        self._held = range(0)  # the rows in `_batch`

    def read(self, rows: range, position: int, ids: list[str]) -> Iterator[Rows | Failure]:
        """Also puts the values of the id column into `ids`."""
        row = rows.start
        while row < rows.stop:
            here = position + row - rows.start
            group = bisect.bisect_right(self._starts, row) - 1
            try:
                batch = self._from(row, group)[: rows.stop - row]
            except (pa.ArrowException, StopIteration, OSError) as error:
                require_own_fault(error, self._name)
                count, self._held = min(self._starts[group + 1], rows.stop) - row, range(0)
                yield from (Failure(here + n, f"Row group {group} is damaged: {error}") for n in range(count))
                row += count
                continue
            if self._id_column:
                for number, value in enumerate(batch.column(self._id_column).to_pylist(), here):
                    ids[number] = ids[number] if value is None else str(value)
            yield from self._feeds(batch, here)
            row += len(batch)

    def _from(self, row: int, group: int) -> Any:
        """Some rows from `row` on. A row group can only be read forwards, so reading goes on where it stopped."""
        start = self._starts[group]
        if not self._held or not start <= self._held.start <= row:
            names = list(dict.fromkeys([*self._columns.values(), *filter(None, [self._id_column])]))
            self._batches = self._file.iter_batches(self._step, row_groups=[group], columns=names, use_threads=False)
            self._held = range(start, start)
        while row >= self._held.stop:
            self._batch = next(self._batches)
            self._held = range(self._held.stop, self._held.stop + len(self._batch))
        return self._batch[row - self._held.start :]

    def _feeds(self, batch: Any, position: int) -> Iterator[Rows | Failure]:
        columns = {spec: batch.column(name) for spec, name in self._columns.items()}
        if all(spec.shape and not spec.lod_level for spec in columns):
            try:
                values = {spec.name: _fitted(_dense(column), spec) for spec, column in columns.items()}
            except ValueError:  # rows of several shapes, a null, or images
                pass
            else:
                yield Rows(np.arange(len(batch)) + position, values)
                return
        for row in range(len(batch)):
            try:
                yield self._row(position + row, {spec: cells[row : row + 1] for spec, cells in columns.items()})
            except READ_ERRORS as error:
                require_own_fault(error, self._name)
                yield Failure(position + row, str(error))

    def _row(self, position: int, cells: Mapping[TensorSpec, Any]) -> Rows:
        feeds: dict[str, Any] = {}
        geometry = None
        for spec, cell in cells.items():
            if _is_image(cell.type):
                of_image, geometry = self._image(cell[0].as_py(), self._columns[spec])
                feeds = of_image | feeds
                continue
            try:
                array = _dense(cell)
            except ValueError as error:
                raise ModelioError(f"Column {self._columns[spec]!r} {error}.") from None
            feeds[spec.name] = _fitted(array, spec) if spec.shape and not spec.lod_level else as_feed(array[0], spec)
        return one_row(position, feeds, geometry)

    def _image(self, cell: Any, column: str) -> tuple[dict[str, Any], Geometry]:
        data = cell["bytes"] if isinstance(cell, dict) else cell
        if data is None:
            raise ModelioError(f"Column {column!r} holds a null.")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "image")
            path.write_bytes(data)
            try:
                return self._read_image(path)
            except ModelioError as error:
                raise ModelioError(str(error).replace(str(path), f"The value in column {column!r}")) from None


def _opened(path: Path) -> Any:
    """By its bytes, since Arrow takes a path as text only if it is UTF-8."""
    return pa.OSFile(os.fsencode(path))


def _columns_for(
    specs: Sequence[TensorSpec], schema: Any, columns: Mapping[str, str], id_column: str | None, path: Path
) -> dict[TensorSpec, str]:
    names = schema.names
    for name in [*columns.values(), *filter(None, [id_column])]:
        if name not in names:
            raise JobStopped(f"{path} has no column {name!r}, only {names}.{suggest(name, names)}")
    found = {spec: name for spec in specs if (name := columns.get(spec.name, spec.name)) in names}
    others = [name for name in names if name != id_column]
    if not found and len(specs) == len(others) == 1:
        return {specs[0]: others[0]}
    if not found:
        raise JobStopped(
            f"{path} has no column {specs[0].name!r}, only {names}. "
            f"Say which one feeds that input with --column {specs[0].name}=COLUMN."
        )
    return found


def _is_image(kind: Any) -> bool:
    """Encoded images: plain bytes, or the struct that Hugging Face data sets use."""
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _dense(column: Any) -> np.ndarray:
    """A column as one array. The ValueError completes the sentence "Column x ..."."""
    if column.null_count:
        raise ValueError("holds a null")
    kind = column.type
    if isinstance(kind, pa.FixedShapeTensorType):
        _dense(column.storage)
        return np.asarray(column.to_numpy_ndarray())
    if isinstance(kind, pa.BaseExtensionType):
        raise ValueError(f"has the type {kind}, which modelio cannot read; store it as lists")
    if pa.types.is_dictionary(kind):
        return _dense(column.dictionary_decode())
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        lengths = column.value_lengths().to_numpy()
        if (lengths != lengths[:1]).any():
            raise ValueError("holds lists of unequal length")
        items = _dense(column.flatten())
        return items.reshape(len(column), lengths[0] if len(lengths) else 0, *items.shape[1:])
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        raise ValueError(f"holds {kind}, not numbers")
    return np.asarray(column.to_numpy(zero_copy_only=False))


def _fitted(rows: np.ndarray, spec: TensorSpec) -> np.ndarray:
    """A flat list stands for a row of the input's fixed shape, in row-major order."""
    wanted = spec.shape[1:]
    if rows.ndim <= 2 and min(wanted, default=0) >= 0 and math.prod(rows.shape[1:]) == math.prod(wanted):
        return rows.reshape(len(rows), *wanted)
    return rows


def encode(ids: Sequence[str], outputs: Mapping[str, np.ndarray | list[np.ndarray]]) -> bytes:
    """An array becomes nested lists, so that all parts have one schema whatever their shapes."""
    columns = {"id": pa.array(ids, pa.string())}
    for name, rows in outputs.items():
        groups = [rows] if isinstance(rows, np.ndarray) else [row[None] for row in rows]
        if groups[0].dtype.kind == "c" or len({group.ndim for group in groups}) > 1:
            raise ModelioError(f"Parquet cannot hold {name!r}, which is complex or varies in rank. Use --format npz.")
        columns[name] = pa.chunked_array([_nested(group) for group in groups])
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, use_dictionary=False, write_page_checksum=True)
    return bytes(sink.getvalue())


def _nested(rows: np.ndarray) -> Any:
    column = pa.array(rows.ravel())
    for axis in range(rows.ndim - 1, 0, -1):
        column = pa.LargeListArray.from_arrays(np.arange(math.prod(rows.shape[:axis]) + 1) * rows.shape[axis], column)
    return column


def _whole_table(path: Path) -> Any:
    with _opened(path) as file:
        try:
            return pq.ParquetFile(file, page_checksum_verification=True).read()
        except pa.ArrowException as error:
            raise ValueError(str(error)) from None


def count_rows(path: Path) -> int:
    return len(_whole_table(path))


def read_rows(path: Path) -> tuple[list[str], dict[str, Any]]:
    table = _whole_table(path)
    columns = {name: table.column(name).combine_chunks() for name in table.column_names if name != "id"}
    rows = {name: [_dense(cells[n : n + 1])[0] for n in range(len(cells))] for name, cells in columns.items()}
    return table.column("id").to_pylist(), rows

"""Files of any kind as rows."""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from modelio.errors import ModelioError
from modelio.infer.batch.arrays import READ_ERRORS, ArrayTable, read_row
from modelio.infer.batch.faults import JobStopped, require_own_fault, stopped
from modelio.infer.batch.listing import Listing, is_tiff, kind_of, stamp_of
from modelio.infer.batch.rows import Failure, Part, Piece, Rows, one_row
from modelio.infer.images.decode import page_count
from modelio.infer.images.geometry import Geometry
from modelio.infer.images.preprocess import ImageFeeder, image_feeder, image_input
from modelio.model.program import Program

if TYPE_CHECKING:
    from modelio.infer.batch.parquet import ParquetTable

_SAMPLE_ROWS = 256
_DECODERS = min(os.cpu_count() or 1, 8)


@dataclass(frozen=True)
class Source:
    """Where the rows are, and how they become feeds."""

    root: Path
    columns: Mapping[str, str]
    id_column: str | None
    per_file: bool
    read_image: ImageFeeder | str  # or why no image can feed the model

    def recipe_digest(self) -> str | None:
        """Of the yml file that says how to prepare images, if one is followed."""
        return None if isinstance(self.read_image, str) else self.read_image.digest


def image_reader(program: Program, options: Mapping[str, Any]) -> ImageFeeder | str:
    try:
        image_input(program.inputs)
        return image_feeder(program, **options)
    except ModelioError as error:
        return str(error)


class Reader:
    """Reads for one thread at a time. The last table stays open, since the next part mostly goes on in it."""

    def __init__(self, source: Source, program: Program) -> None:
        self._source, self._specs = source, program.inputs
        self._table: tuple[str, ArrayTable | ParquetTable] | None = None

    def close(self) -> None:
        if self._table:
            self._table[1].close()
        self._table = None

    def pieces(self, listing: Listing, *, by_page: bool = True) -> list[Piece]:
        """Each file with its rows. One that cannot be opened is a single row, which fails when it is read."""
        pieces = []
        for name, stamp in zip(listing.names, listing.stamps):
            kind, count = kind_of(name), None
            if kind == "image" and isinstance(self._source.read_image, str):
                raise ModelioError(self._source.read_image)
            if kind == "parquet" or (kind == "array" and not self._source.per_file):
                count = self._count(name)
            elif by_page and is_tiff(name):
                count = self._page_count(name)
            pieces.append(Piece(name, None if count is None else range(count), stamp))
        self.close()
        return pieces

    def _count(self, name: str) -> int | None:
        try:
            return self._open(name).count
        except READ_ERRORS as error:
            require_own_fault(error, name)
            return None

    def _page_count(self, name: str) -> int | None:
        try:
            count = page_count(self._source.root / name)
        except READ_ERRORS as error:
            require_own_fault(error, name)
            return None
        return count if count > 1 else None

    def verify(self, pieces: Iterable[Piece]) -> None:
        """Check each .npz of several rows before any is run, since its checksum comes only after the last."""
        for name in (piece.name for piece in pieces if piece.size > 1 and kind_of(piece.name) == "array"):
            try:
                cast(ArrayTable, self._open(name)).verify()
            except READ_ERRORS as error:
                require_own_fault(error, name)
                path = self._source.root / name
                raise JobStopped(f"{path} is damaged ({error}). Restore it, or take it out of the inputs.") from None
        self.close()

    def _open(self, name: str) -> ArrayTable | ParquetTable:
        if self._table is None or self._table[0] != name:
            self.close()
            source = self._source
            if kind_of(name) == "parquet":
                from modelio.infer.batch.parquet import ParquetTable

                table = ParquetTable(source.root / name, self._specs, source.columns, source.id_column, self._image)
                self._table = name, table
            else:
                self._table = name, ArrayTable(source.root / name, self._specs)
        return self._table[1]

    def _image(self, path: Path, page: int | None = None) -> tuple[dict[str, Any], Geometry]:
        if isinstance(self._source.read_image, str):
            raise ModelioError(self._source.read_image)
        return self._source.read_image.prepare(path, page=page)

    def rows(self, part: Part, ids: list[str]) -> Iterator[Rows | Failure]:
        """Every row of a part once, in order. `ids` is filled with their ids."""
        with ThreadPoolExecutor(_DECODERS, "modelio-decode") as pool:
            decoding: deque[Future[Rows | Failure]] = deque()
            for piece in part.pieces:
                position, label = len(ids), piece.name.encode(errors="backslashreplace").decode()
                ids += [label] if piece.rows is None else [f"{label}#{row}" for row in piece.rows]
                if kind_of(piece.name) == "image":
                    for offset, page in enumerate(piece.rows or [None]):
                        if len(decoding) > 2 * _DECODERS:
                            yield decoding.popleft().result()
                        decoding.append(pool.submit(self._file_row, piece, position + offset, page))
                    continue
                while decoding:
                    yield decoding.popleft().result()
                if piece.rows is None:
                    yield self._file_row(piece, position)
                else:
                    yield from self._table_rows(piece.name, piece.rows, position, ids)
                    self._require_unchanged(piece)
            yield from (future.result() for future in decoding)

    def _require_unchanged(self, piece: Piece) -> None:
        path = self._source.root / piece.name
        if (stamp := stamp_of(path)) != piece.stamp:
            raise stopped(f"{path} {'changed' if stamp else 'went missing'} after the job began")

    def _table_rows(self, name: str, rows: range, position: int, ids: list[str]) -> Iterator[Rows | Failure]:
        is_only_row = False
        try:
            table = self._open(name)
            is_only_row = table.count == 1
            yield from table.read(rows, position, ids)
        except READ_ERRORS as error:
            self.close()
            require_own_fault(error, name)
            if not is_only_row:
                raise stopped(f"Cannot read {self._source.root / name}: {error}") from None
            yield Failure(position, f"Cannot read {name}: {error}")

    def _file_row(self, piece: Piece, position: int, page: int | None = None) -> Rows | Failure:
        path, kind = self._source.root / piece.name, kind_of(piece.name)
        row: Rows | Failure
        try:
            if kind == "parquet":
                self._open(piece.name)  # to learn why it could not be opened
                raise stopped(f"{path} could not be opened when the job began")
            if kind == "array":
                row = one_row(position, read_row(path, self._specs))
            else:
                row = one_row(position, *self._image(path, page))
        except READ_ERRORS as error:
            require_own_fault(error, piece.name)
            is_named = isinstance(error, ModelioError) and kind != "parquet"
            row = Failure(position, str(error) if is_named else f"Cannot read {path}: {error}")
        self._require_unchanged(piece)
        return row


def sample_of(pieces: Sequence[Piece]) -> Iterator[Part]:
    """The first rows, and then single ones from all over, for a data set that starts with bad ones."""
    total = sum(piece.size for piece in pieces)
    yield from itertools.islice(parts_of(pieces, _SAMPLE_ROWS), 1)
    for number, (piece, *_) in parts_of(pieces, total // (4 * _SAMPLE_ROWS) + 1):
        yield Part(number, [piece._replace(rows=piece.rows and piece.rows[:1])])


def parts_of(pieces: Sequence[Piece], size: int) -> Iterator[Part]:
    """The rows in runs of `size`, whatever the files' own lengths."""
    part, room = Part(0, []), size
    for piece in pieces:
        done = 0
        while done < piece.size:
            taken = piece if piece.rows is None else piece._replace(rows=piece.rows[done : done + room])
            part.pieces.append(taken)
            done, room = done + taken.size, room - taken.size
            if not room:
                yield part
                part, room = Part(part.number + 1, []), size
    if part.pieces:
        yield part

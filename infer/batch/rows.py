"""What moves through a batch job: pieces of files, the rows read from them, and the rows that failed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from modelio.infer.images.geometry import Geometry
from modelio.model.lod import LoDTensor
from modelio.model.program import TensorSpec

Stamp: TypeAlias = tuple[int, int] | None  # a file's size and modification time; None if it is not there


class Piece(NamedTuple):
    """Some rows, or pages, of one file. `rows` is None where the whole file is a single row."""

    name: str  # the path from the job's root
    rows: range | None
    stamp: Stamp  # when the job began

    @property
    def size(self) -> int:
        return 1 if self.rows is None else len(self.rows)


class Part(NamedTuple):
    """The rows whose results share a file. A part is written whole or not at all."""

    number: int
    pieces: list[Piece]

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)


@dataclass(slots=True)
class Rows:
    """Feeds for rows of one shape, or the outputs for them."""

    positions: np.ndarray  # of each row in its part
    values: dict[str, Any]
    geometries: dict[int, Geometry] = field(default_factory=dict)  # by position, for the feeds made of images

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, span: slice) -> Rows:
        return Rows(self.positions[span], {name: value[span] for name, value in self.values.items()}, self.geometries)

    @property
    def nbytes(self) -> int:
        return sum(np.asarray(value).nbytes for value in self.values.values())

    def shape_key(self) -> tuple[Any, ...] | None:
        """Equal for rows that can be stacked; None unless the first axis of every value counts the rows."""
        if any(type(value) is not np.ndarray or value.shape[:1] != (len(self),) for value in self.values.values()):
            return None
        return tuple(sorted((name, value.shape[1:], value.dtype.str) for name, value in self.values.items()))


class Failure(NamedTuple):
    position: int
    cause: str


class Decoded(NamedTuple):
    position: int
    result: str  # a JSON object


def stacked(groups: Sequence[Rows]) -> Rows:
    if len(groups) == 1:
        return groups[0]
    values = {name: np.concatenate([rows.values[name] for rows in groups]) for name in groups[0].values}
    geometries = {position: geometry for rows in groups for position, geometry in rows.geometries.items()}
    return Rows(np.concatenate([rows.positions for rows in groups]), values, geometries)


def power_of_two(limit: int, most: int) -> int:
    """Reads, batches and parts of such sizes divide one another, so rows are seldom copied to fill a batch."""
    return min(1 << max(limit, 1).bit_length() - 1, most)


def one_row(position: int, values: dict[str, Any], geometry: Geometry | None = None) -> Rows:
    return Rows(np.array([position]), values, {position: geometry} if geometry else {})


def as_feed(array: np.ndarray, spec: TensorSpec) -> Any:
    """One row's value for an input: a batch of one, or a single sequence."""
    if spec.lod_level:
        array = array[..., None] if array.ndim == len(spec.shape) - 1 and spec.shape[-1] == 1 else array
        return LoDTensor(array, [[0, 1]] * (spec.lod_level - 1) + [[0, *array.shape[:1]]])
    return array[None] if array.ndim == len(spec.shape) - 1 else array

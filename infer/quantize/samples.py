"""The samples, one at a time: from the files that `batch` takes, or from arrays."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from modelio.errors import ModelioError
from modelio.infer.batch.listing import list_files
from modelio.infer.batch.reader import Reader, Source, image_reader, parts_of
from modelio.infer.batch.rows import Failure, as_feed
from modelio.model.lod import LoDTensor
from modelio.model.program import Program

Feeds: TypeAlias = dict[str, Any]
_ROWS_AT_A_TIME = 64


@dataclass(frozen=True)
class Reading:
    """How files become samples: the options that `batch` has for it."""

    per_file: bool = False
    columns: Mapping[str, str] = field(default_factory=dict)
    image_options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Samples:
    each: Iterator[Feeds | ModelioError]  # an error for one that cannot be read
    count: int | None


def read_samples(samples: Any, program: Program, reading: Reading) -> Samples:
    """`samples` is paths, or feeds whose first axis counts the samples, or an iterable of such feeds."""
    if isinstance(samples, str | os.PathLike):
        samples = [samples]
    if isinstance(samples, list | tuple) and samples and all(isinstance(item, str | os.PathLike) for item in samples):
        return _from_files(list(map(os.fspath, samples)), program, reading)
    if isinstance(samples, Mapping | np.ndarray):
        rows = list(_rows_of(samples, program, reading))
        return Samples(iter(rows), len(rows))
    if not isinstance(samples, Iterable):
        raise ModelioError(f"The samples must be paths, arrays or dicts of feeds, but are {samples!r:.80}.")
    return Samples((row for feeds in samples for row in _rows_of(feeds, program, reading)), None)


def _from_files(entries: list[str], program: Program, reading: Reading) -> Samples:
    listing = list_files(entries, Path(os.devnull))  # there is no folder of results to pass over
    source = Source(listing.root, reading.columns, None, reading.per_file, image_reader(program, reading.image_options))
    reader = Reader(source, program)
    pieces = reader.pieces(listing)

    def each() -> Iterator[Feeds | ModelioError]:
        with closing(reader):
            for part in parts_of(pieces, _ROWS_AT_A_TIME):
                for rows in reader.rows(part, []):
                    if isinstance(rows, Failure):
                        yield ModelioError(rows.cause)
                    elif len(rows) == 1:
                        yield rows.values
                    else:
                        yield from (rows[n : n + 1].values for n in range(len(rows)))

    return Samples(each(), sum(piece.size for piece in pieces))


def _rows_of(given: Any, program: Program, reading: Reading) -> Iterator[Feeds]:
    specs = {spec.name: spec for spec in program.inputs}
    if isinstance(given, np.ndarray) and len(specs) == 1:
        (spec,) = specs.values()
        given = {spec.name: as_feed(given, spec) if given.ndim < len(spec.shape or ()) else given}
    if not isinstance(given, Mapping):
        raise ModelioError(f"Each sample must be a dict from input name to array; the inputs are {list(specs)}.")
    feeds = {name: value if isinstance(value, LoDTensor) else np.asarray(value) for name, value in given.items()}
    counts = {value.shape[:1] if isinstance(value, np.ndarray) else () for value in feeds.values()}
    takes_one_row = all(spec.shape and spec.shape[0] in (-1, 1) for spec in specs.values())
    if reading.per_file or not takes_one_row or len(counts) != 1 or counts == {()}:
        yield feeds
        return
    for row in range(counts.pop()[0]):
        yield {name: np.asarray(value)[row : row + 1] for name, value in feeds.items()}

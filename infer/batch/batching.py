"""Rows gathered into batches of one shape, and a batch's outputs given back to its rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from modelio.errors import FormatError, ModelioError
from modelio.infer.batch.faults import stopped
from modelio.infer.batch.rows import Failure, Rows, stacked
from modelio.infer.data.output_files import as_arrays
from modelio.infer.predictor import Predictor
from modelio.model.program import TensorSpec

_MAX_WAITING_BYTES = 2**27  # of rows that wait for others of their shape


def fixed_batch(inputs: Sequence[TensorSpec]) -> int | None:
    """The only batch size that the model takes, if it has one."""
    sizes = {spec.shape[0] for spec in inputs if spec.shape and spec.shape[0] > 0}
    if len(sizes) == 1 and all(spec.shape and not spec.lod_level for spec in inputs):
        return sizes.pop()
    return None


def batches(items: Iterable[Rows | Failure], size: int) -> Iterator[Rows | Failure]:
    """Nothing is padded to another shape, so each shape ends in a short batch of its own."""
    waiting: dict[Any, list[Rows]] = {}
    counts: dict[Any, int] = {}
    held = 0
    for item in items:
        if isinstance(item, Failure) or (key := item.shape_key()) is None:
            yield item
            continue
        waiting.setdefault(key, []).append(item)
        counts[key] = counts.get(key, 0) + len(item)
        held += item.nbytes
        if counts[key] >= size:
            rows = stacked(waiting.pop(key))
            full = counts.pop(key) // size * size
            yield from (rows[start : start + size] for start in range(0, full, size))
            held -= rows[:full].nbytes
            if full < len(rows):
                waiting[key], counts[key] = [rows[full:]], len(rows) - full
        while held > _MAX_WAITING_BYTES:
            oldest = next(iter(waiting))
            rows = stacked(waiting.pop(oldest))
            del counts[oldest]
            held -= rows.nbytes
            yield rows
    yield from map(stacked, waiting.values())


@dataclass(frozen=True)
class RowRunner:
    """With `by_row`, an output's first axis counts the rows. Without, a row runs alone and keeps whole outputs."""

    predictor: Predictor
    names: Sequence[str]
    fixed: int | None
    by_row: bool
    good_row: Rows | None  # one that is known to run

    @classmethod
    def of(cls, predictor: Predictor, by_row: bool, good_row: Rows | None = None) -> RowRunner:
        names = [spec.name for spec in predictor.outputs]
        return cls(predictor, names, fixed_batch(predictor.inputs), by_row, good_row)

    def run(self, rows: Rows) -> list[Rows | Failure]:
        """When a batch fails, its halves are tried, down to the rows that are at fault."""
        try:
            return [self.outputs(rows)]
        except FormatError as error:  # the weights' file was rewritten
            raise stopped(error) from None
        except ModelioError as error:
            if len(rows) == 1:
                self._require_working_model()
                return [Failure(int(rows.positions[0]), str(error))]
        return self.run(rows[: len(rows) // 2]) + self.run(rows[len(rows) // 2 :])

    def _require_working_model(self) -> None:
        """A row is at fault only if the model still runs another: a lost GPU, for one, fails them all."""
        if self.good_row is None:
            return
        try:
            self.outputs(self.good_row)
        except ModelioError as error:
            raise stopped(f"The model fails on a row that it ran before: {error}") from None

    def outputs(self, rows: Rows) -> Rows:
        feeds, count = rows.values, len(rows)
        if not self.by_row:
            outputs = as_arrays(dict(zip(self.names, self.predictor.run(feeds))))
            return Rows(rows.positions, {name: array[None] for name, array in outputs.items()})
        fed = self.fixed or count
        if count < fed and rows.shape_key():
            filled = np.minimum(np.arange(fed), count - 1)  # a real row: zeros might not be a valid one
            feeds = {name: value[filled] for name, value in feeds.items()}
        outputs = dict(zip(self.names, self.predictor.run(feeds)))
        for name, value in outputs.items():
            is_short = count < fed and feeds is rows.values
            if type(value) is not np.ndarray or value.shape[:1] != (fed,) or is_short:
                raise ModelioError(f"Output {name!r} has shape {list(value.shape)}: not one row for each row fed.")
        return Rows(rows.positions, outputs if count == fed else {name: v[:count] for name, v in outputs.items()})

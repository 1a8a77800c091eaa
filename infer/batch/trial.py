"""A trial on the first rows: whether the outputs have a row for each row fed, and how many rows share a file."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from modelio.converters.describe.summary import op_counts
from modelio.errors import FormatError, ModelioError
from modelio.infer.batch.batching import RowRunner, batches
from modelio.infer.batch.rows import Failure, Rows, power_of_two, stacked
from modelio.infer.predictor import Predictor

# With these, the size of an output can depend on the values, so its first axis may count rows only by chance.
_DEPENDS_ON_VALUES = re.compile(
    r"\w*nms\d*|\w*proposals\w*|retinanet_detection_output|nonzero|where_index|masked_select|unique\w*|bincount"
    r"|repeat_interleave_with_tensor_index|beam_search\w*|ctc_align|viterbi_decode|sequence_(mask|unpad)"
    r"|while|if|conditional_block\w*"
)
_ROWS_TO_COMPARE = 64
_PART_INPUT_BYTES, _PART_OUTPUT_BYTES, _BATCH_BYTES = 2**28, 2**25, 2**25


class Trial(NamedTuple):
    alone_because: str  # why each row runs alone and keeps whole outputs; empty if their first axis counts the rows
    good_row: Rows
    output_bytes: int  # of that row

    def batch_size(self) -> int:
        return power_of_two(_BATCH_BYTES // max(self.good_row.nbytes, self.output_bytes, 1), 32)

    def part_rows(self, total: int, stored_bytes: int) -> int:
        """Few enough to fit in memory, to share among workers, and to lose little when a run is killed.

        `stored_bytes` is the size of one row's result.
        """
        fitting = min(_PART_INPUT_BYTES // (self.good_row.nbytes or 1), _PART_OUTPUT_BYTES // (stored_bytes or 1))
        return power_of_two(min(fitting, max(total // 16, 256)), 4096)


def try_rows(predictor: Predictor, items: Iterable[Rows | Failure], *, per_file: bool) -> Trial:
    """Raises if not one of the rows runs."""
    together = RowRunner.of(predictor, True)
    singles = batches(items, 1)
    cause = ""
    for first in singles:
        if isinstance(first, Failure):
            cause = cause or first.cause
            continue
        is_padded = (together.fixed or 1) > 1 and not per_file and first.shape_key() is not None
        try:
            fed = stacked([first] * (together.fixed or 1)) if is_padded else first
            output_bytes = sum(np.asarray(value).nbytes for value in predictor.run(fed.values)) // len(fed)
            break
        except FormatError:
            raise
        except ModelioError as error:
            cause = cause or str(error)
    else:
        raise ModelioError(
            f"Not one of the rows that were tried can run. The first fails: {cause}" if cause else "There are no rows."
        )
    others = (rows for rows in itertools.islice(singles, _ROWS_TO_COMPARE) if isinstance(rows, Rows))
    reason = "each file is one feed" if per_file else _why_alone(together, first, others)
    if reason and is_padded:
        raise ModelioError(
            f"The model takes exactly {together.fixed} rows, and its outputs cannot be shared out among them: "
            f"{reason}. Pass --per-file to feed each file whole, or set a batch of 1 with `modelio save --shape`."
        )
    return Trial(reason, first, output_bytes)


def _why_alone(runner: RowRunner, first: Rows, others: Iterable[Rows]) -> str:
    predictor = runner.predictor
    if first.shape_key() is None:
        return "the inputs are sequences, or do not all have a batch axis"
    if runner.fixed == 1:  # nothing shares a batch; the question is only whether the outputs' first axis can go
        is_single = all(spec.shape[:1] == (1,) and not spec.lod_level for spec in predictor.outputs)
        return "" if is_single and _agree(runner, [first]) else "an output has no row for each input"
    if ops := [op for op in op_counts(predictor.program) if _DEPENDS_ON_VALUES.fullmatch(op)]:
        return f"with op {ops[0]!r}, the size of an output can depend on the values"
    alike = (rows for rows in others if rows.shape_key() == first.shape_key() and _differ(rows, first))
    second = next((rows for rows in alike if isinstance(runner.run(rows)[0], Rows)), None) or _altered(first)
    if not _agree(runner, [first, second, second, first, second][: runner.fixed]):
        return "an output has no row for each input, or a row's result depends on the rest of its batch"
    return ""


def _differ(one: Rows, other: Rows) -> bool:
    return any(not np.array_equal(value, other.values[name]) for name, value in one.values.items())


def _altered(row: Rows) -> Rows:
    """Another row that is valid wherever `row` is, as far as that can be told: integers may be indices."""
    values = {
        name: np.flip(value) / 2 if value.dtype.kind == "f" else np.flip(value) for name, value in row.values.items()
    }
    return Rows(row.positions, values)


def _agree(runner: RowRunner, rows: list[Rows]) -> bool:
    """Whether each row gives in one batch with the others what it gives by itself."""
    try:
        batch = runner.outputs(stacked(rows)).values
        alone = {key: runner.outputs(row).values for key, row in {id(row): row for row in rows}.items()}
    except ModelioError:
        return False
    tolerance = 1e-3 if runner.predictor.device == "cpu" else 1e-2
    for number, row in enumerate(rows):
        for name, value in alone[id(row)].items():
            if not _is_close(batch[name][number], value[0], tolerance):
                return False
    return True


def _is_close(found: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    """Integers must be equal; for other numbers the tolerance is a share of the largest."""
    if found.shape != expected.shape or expected.dtype.kind in "iub":
        return np.array_equal(found, expected)
    found, expected = np.asarray(found, "complex128"), np.asarray(expected, "complex128")
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(found, expected, rtol=0, atol=tolerance * scale, equal_nan=True)

"""How far a model's outputs are from the float model's.

A sample's error is its worst change in any output, so that one changed character or box counts in full, however much
else stays. The model's error is the root mean square of those.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

_PATCH = 16  # pixels on a side; within a map, the edge of a region may move, but no region may come or go
_UNSURE = 0.1  # a probability this far from both 0 and 1 is a close call
_FEWEST_CHARACTERS = 32  # with fewer classes it may be a tagger, for which a place matters
_BOX_COLUMNS = 6  # Paddle's detectors give rows of class, score and two corners

Outputs = Sequence[np.ndarray]
Measure = Callable[[np.ndarray, np.ndarray], float]


class ErrorMeasure:
    def __init__(self, expected: Sequence[Outputs]) -> None:
        """`expected` holds the float model's outputs for each sample."""
        self.expected = expected
        columns = list(zip(*expected))
        self._are_probabilities = all(map(_are_probabilities, columns))
        # A detector's other outputs, such as counts and masks, follow the order of its rows.
        self._measures: dict[int, Measure] = {n: _box_error for n, arrays in enumerate(columns) if _are_boxes(arrays)}
        self._measures = self._measures or {n: _measure_for(arrays) for n, arrays in enumerate(columns)}

    def of_sample(self, number: int, outputs: Outputs) -> float:
        return max(measure(self.expected[number][n], np.asarray(outputs[n])) for n, measure in self._measures.items())

    def why_too_easy(self) -> str | None:
        """Why rounding could do harm that these samples would not show."""
        first, *others = self.expected
        if others and all(all(map(np.array_equal, first, outputs)) for outputs in others):
            return "the model gives the same outputs for all of them"
        if not self._are_probabilities:
            return None
        close_calls = [any((np.abs(x - 0.5) < 0.5 - _UNSURE).any() for x in outputs) for outputs in self.expected]
        if np.mean(close_calls) < _UNSURE:
            return f"the float model is over {1 - _UNSURE:.0%} sure of every answer in nearly all of them"
        return None


def overall(errors: Sequence[float]) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def _measure_for(arrays: Outputs) -> Measure:
    if not _are_probabilities(arrays):
        return functools.partial(_array_error, unit=_spread(arrays))
    blank = _blank_class(arrays)
    return _array_error if blank is None else functools.partial(_text_error, blank=blank)


def _blank_class(arrays: Outputs) -> int | None:
    """For frames of CTC, the first or the last class, which stands between the characters."""
    if any(x.ndim != 3 or not x.size or x.shape[2] != arrays[0].shape[2] for x in arrays):
        return None
    classes, chosen = arrays[0].shape[2], np.concatenate([x.argmax(2).reshape(-1) for x in arrays])
    if classes < _FEWEST_CHARACTERS or not all(np.allclose(x.sum(2), 1, atol=0.01) for x in arrays):
        return None
    return next((blank for blank in (0, classes - 1) if (chosen == blank).mean() > 1 / 3), None)


def _text_error(want: np.ndarray, got: np.ndarray, blank: int) -> float:
    """A character may move by a frame, or last one longer, and the text is still the same."""
    if want.shape != got.shape or not np.isfinite(got).all():
        return 1.0
    worst = 0.0
    for mine, theirs in ((want, got), (got, want)):
        padded = np.pad(theirs, [(0, 0), (1, 1), (0, 0)])
        lost = mine - np.maximum(np.maximum(padded[:, :-2], padded[:, 2:]), theirs)
        lost[..., blank] = 0
        worst = max(worst, float(lost.max()))
    return worst


def _are_probabilities(arrays: Outputs) -> bool:
    return all(x.dtype.kind == "f" and (not x.size or 0 <= x.min() <= x.max() <= 1.0001) for x in arrays)


def _are_boxes(arrays: Outputs) -> bool:
    if not all(x.dtype.kind == "f" and x.ndim == 2 and x.shape[1] == _BOX_COLUMNS for x in arrays):
        return False
    rows = np.concatenate(arrays)
    return len(rows) > 0 and np.array_equal(rows[:, 0], np.rint(rows[:, 0])) and _are_probabilities([rows[:, 1]])


def _spread(arrays: Outputs) -> float:
    """Twice the standard deviation of an output's finite values over all samples."""
    if arrays[0].dtype.kind not in "fc":
        return 1.0
    finite = [x[np.isfinite(x)] for x in arrays]
    count = max(sum(x.size for x in finite), 1)
    mean = sum(x.sum(dtype=np.result_type(x, "float64")) for x in finite) / count
    deviation = np.sqrt(sum(np.square(np.abs(x - mean), dtype="float64").sum() for x in finite) / count)
    return float(2 * deviation or abs(mean) or 1)


def _array_error(want: np.ndarray, got: np.ndarray, unit: float = 1.0) -> float:
    if want.shape != got.shape:
        return 1.0
    if want.dtype.kind in "biu":  # labels, which are right or wrong
        change, map_rank = (want != got).astype("float32"), 3
    else:
        with np.errstate(invalid="ignore"):
            change, map_rank = np.where(want == got, 0, np.abs(got - want) / unit), 4
    if change.ndim >= map_rank and min(change.shape[-2:]) >= 2 * _PATCH:
        change = _patch_means(_patch_means(change, -1), -2)
    return float(np.nan_to_num(change, nan=1).max(initial=0).clip(0, 1))


def _patch_means(x: np.ndarray, axis: int) -> np.ndarray:
    """The last patch takes what is left over."""
    starts = np.arange(x.shape[axis] // _PATCH) * _PATCH
    lengths = np.diff(starts, append=x.shape[axis])
    return np.add.reduceat(x, starts, axis) / lengths.reshape(-1, *[1] * (-1 - axis))


def _box_error(want: np.ndarray, got: np.ndarray) -> float:
    """A box that comes or goes counts by its score; one that stays, by the change of its score and its overlap."""
    if got.shape[1:] != want.shape[1:] or not np.isfinite(got).all():
        return 1.0
    worst = 0.0
    for mine, theirs in ((want, got), (got, want)):
        for label, score, *corners in mine[mine[:, 0] >= 0]:
            like = theirs[theirs[:, 0] == label]
            changes = np.maximum(np.abs(like[:, 1] - score), score * (1 - _overlaps(np.array(corners), like[:, 2:])))
            worst = max(worst, float(changes.min(initial=score)))
    return worst


def _overlaps(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Intersection over union."""
    common = (np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])).clip(0).prod(1)
    either = (box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(1) - common
    return np.where((boxes == box).all(1), 1, common / np.maximum(either, 1e-12))

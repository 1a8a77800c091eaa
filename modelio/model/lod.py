"""Batches of sequences of unequal length."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from modelio.errors import ModelioError


class LoDTensor:
    """The rows of several sequences, back to back, with the offsets at which each starts.

    `LoDTensor(values, [[0, 3, 7]])` holds two sequences, of three and four rows. With more levels, each
    level's offsets index the next level's sequences. `np.asarray` gives the values.
    """

    def __init__(self, values: npt.ArrayLike, lod: Sequence[Sequence[int]]) -> None:
        self.values = np.asarray(values)
        self.lod = [_offsets(level) for level in (lod if isinstance(lod, Iterable) else [lod])]
        rows = len(self.values) if self.values.ndim else 0
        ends = [len(level) - 1 for level in self.lod[1:]] + [rows]
        for level, end in zip(self.lod, ends):
            if level[-1] != end:
                raise ModelioError(f"LoD offsets end at {level[-1]}, but there are {end} rows or sequences to cover.")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"LoDTensor({self.values!r}, lod={self.lod})"


def from_model(values: np.ndarray, lod: Sequence[np.ndarray]) -> LoDTensor:
    """A model's result, unchecked: some of Paddle's ops give offsets that do not cover their placeholder row."""
    tensor = LoDTensor(values, [])
    tensor.lod = [level.tolist() for level in lod]
    return tensor


def _offsets(level: Sequence[int]) -> list[int]:
    offsets = np.asarray(level)
    if offsets.ndim != 1 or not offsets.size or offsets.dtype.kind not in "iu":
        raise ModelioError("A LoD is a list of lists of integer offsets, such as [[0, 3, 7]].")
    if offsets[0] != 0 or (offsets[1:] < offsets[:-1]).any():
        raise ModelioError(
            f"LoD offsets must start at 0 and never decrease, but got {offsets[:8].tolist()}. "
            "For lengths [3, 4], pass [[0, 3, 7]]."
        )
    return list(offsets.tolist())

"""Whether a converted model's outputs are those of eager mode."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from modelio.model import dtypes

# How far an element may be off: this share of the output's largest value, plus as much of its own.
_TOLERANCE = {"float64": 1e-6, "complex128": 1e-6, "float16": 1e-2, "bfloat16": 5e-2}
_DEFAULT_TOLERANCE = 1e-4
_FLOOR = 1e-6  # for outputs that are zero but for rounding


@dataclass(frozen=True)
class Difference:
    message: str
    output: int = -1
    size: float = float("inf")  # the largest gap between values, where only values differ


def scales(all_outputs: Sequence[Sequence[Any]]) -> dict[int, float]:
    """The largest finite magnitude of each output over all probes."""
    found: dict[int, float] = {}
    for outputs in all_outputs:
        for index, value in enumerate(outputs):
            if value is not None:
                found[index] = max(found.get(index, 0.0), _largest(np.asarray(value)))
    return found


def compare(
    expected: Sequence[Any],
    actual: Sequence[np.ndarray],
    scale: dict[int, float],
    *,
    noisy: Collection[int] = (),
    skip_nan: bool = False,
) -> Difference | None:
    """The first difference. Of `noisy` outputs only the types count; with `skip_nan`, eager NaNs match anything."""
    indices = [index for index, value in enumerate(expected) if value is not None]
    if len(indices) != len(actual):
        return Difference(f"the converted model has {len(actual)} output(s) where eager mode has {len(indices)}")
    for index, got in zip(indices, actual):
        want, is_tensor = np.asarray(expected[index]), isinstance(expected[index], np.ndarray)
        label = f"output {index}" if len(expected) > 1 else "the output"
        if not is_tensor and got.size == 1:
            got = got.reshape(())
        if is_tensor and got.dtype != want.dtype and want.size:
            return Difference(f"{label} is {got.dtype} in the converted model and {want.dtype} in eager mode", index)
        if got.ndim != want.ndim or (got.shape != want.shape and index not in noisy):
            shapes = f"{list(got.shape)} in the converted model and {list(want.shape)} in eager mode"
            return Difference(f"{label} has shape {shapes}", index)
        if index in noisy:
            continue
        gaps = gap(want, got)
        wrong = gaps > _allowance(want, got.dtype.name if is_tensor else "float32", scale.get(index, 0.0))
        if skip_nan:
            wrong &= want == want
        if wrong.any():
            at = np.unravel_index(np.argmax(np.where(wrong, gaps, -1)), want.shape)
            label += f" at {list(map(int, at))}" if at else ""
            values = f"{_number(got[at])} in the converted model and {_number(want[at])} in eager mode"
            return Difference(f"{label} is {values}", index, float(gaps[at]))
    return None


def is_close(expected: Any, actual: Any, tolerance: float) -> bool:
    """Whether the shapes are equal, and the values are within a share of the largest, whatever the dtypes."""
    want, got = np.asarray(expected), np.asarray(actual)
    if actual is None or want.shape != got.shape:
        return False
    allowed = 0.0
    if dtypes.is_float(want.dtype.name) or want.dtype.kind == "c":
        allowed = max(tolerance, _TOLERANCE.get(want.dtype.name, 0.0)) * _largest(want) + _FLOOR
    return bool((gap(want, got) <= allowed).all())


def gap(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Elementwise distance: 0 between equal values and between NaNs, infinite between a NaN and a number."""
    wide = "complex128" if "c" in (one.dtype.kind, other.dtype.kind) else "float64"
    with np.errstate(all="ignore"):
        distance = np.nan_to_num(np.abs(one.astype(wide) - other.astype(wide)), nan=np.inf, posinf=np.inf)
        if one.dtype.kind in "iu" and other.dtype.kind in "iu":
            distance = np.maximum(distance, 1)  # float64 cannot tell large integers apart
        return np.where((one == other) | ((one != one) & (other != other)), 0.0, distance)


def _allowance(want: np.ndarray, dtype: str, scale: float) -> np.ndarray | float:
    if not (dtypes.is_float(want.dtype.name) or want.dtype.kind == "c"):
        return 0.0
    tolerance = _TOLERANCE.get(dtype, _DEFAULT_TOLERANCE)
    own = np.nan_to_num(np.abs(want).astype("float64"), posinf=0.0)
    return tolerance * (own + _largest(want)) + min(_FLOOR, scale * 1e-3 if scale else _FLOOR)


def _largest(array: np.ndarray) -> float:
    sizes = np.abs(array.astype("complex128" if array.dtype.kind == "c" else "float64"))
    return float(sizes[np.isfinite(sizes)].max(initial=0.0))


def _number(value: Any) -> str:
    return f"{float(value):.6g}" if dtypes.is_float(value.dtype.name) else str(value)

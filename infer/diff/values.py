"""How two tensors, or the contents of two checkpoints, differ."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from modelio.state.tree import leaves, tensor_leaves

_CHUNK = 1 << 20  # elements compared at a time, so that a large tensor needs little memory


class Tolerance(NamedTuple):
    rtol: float = 0.0
    atol: float = 0.0


class Difference(NamedTuple):
    name: str
    detail: str


def tensor_difference(a: np.ndarray, b: np.ndarray, tolerance: Tolerance) -> str | None:
    """Describe how two arrays differ. NaN equals NaN, and integers must be equal whatever the tolerance."""
    if a.shape != b.shape:
        return f"shape {list(a.shape)} -> {list(b.shape)}"
    notes = [f"dtype {a.dtype.name} -> {b.dtype.name}"] if a.dtype != b.dtype else []
    is_exact = a.dtype.kind in "biuSU" and b.dtype.kind in "biuSU"
    if not is_exact and {a.dtype.kind, b.dtype.kind} & {"S", "U"}:
        return notes[0]
    wide = np.complex128 if "c" in (a.dtype.kind, b.dtype.kind) else np.float64
    count, largest = 0, np.float64(0)
    flat_a, flat_b = np.asarray(a).reshape(-1), np.asarray(b).reshape(-1)
    for start in range(0, a.size, _CHUNK):
        x, y = flat_a[start : start + _CHUNK], flat_b[start : start + _CHUNK]
        if x.dtype == y.dtype and x.tobytes() == y.tobytes():
            continue
        with np.errstate(all="ignore"):
            apart = x != y if is_exact else ~np.isclose(x.astype(wide), y.astype(wide), *tolerance, equal_nan=True)
            count += int(np.count_nonzero(apart))
            if a.dtype.kind not in "SU" and b.dtype.kind not in "SU":
                largest = np.maximum(largest, np.abs(x[apart].astype(wide) - y[apart].astype(wide)).max(initial=0))
    if count and a.size == 1:
        notes.append(f"{flat_a[0]!s} -> {flat_b[0]!s}")
    elif count:
        notes.append(f"{count:,} of {a.size:,} values differ, by up to {largest:.3g}")
    return "; ".join(notes) or None


def compare_states(a: Any, b: Any, tolerance: Tolerance) -> tuple[list[Difference], int]:
    """The differences between two states, and how many entries are the same in both.

    Entries pair up by key, and then by variable name: that is how a checkpoint's tensors meet a model's weights.
    """
    first, second = _entries(a), _entries(b)
    partners = {key: key for key in first if key in second}
    unpaired = {name or key: key for key, (name, _) in second.items() if key not in partners}
    for key, (name, _) in first.items():
        if key not in partners and (name or key) in unpaired:
            partners[key] = unpaired.pop(name or key)
    found, same = [], 0
    for key, (name, value) in first.items():
        if key not in partners:
            found.append(Difference(key, "only in A"))
            continue
        other_name, other = second[partners[key]]
        detail = _entry_difference(value, other, tolerance)
        if name and other_name and partners[key] != key:  # both have keys of their own, so one was renamed
            detail = "; ".join(filter(None, [f"renamed to {partners[key]}", detail]))
        if detail:
            found.append(Difference(key if partners[key] == key or name else f"{key} ({partners[key]})", detail))
        same += not detail
    paired = set(partners.values())
    return found + [Difference(key, "only in B") for key in second if key not in paired], same


def _entries(state: Any) -> Mapping[str, tuple[str | None, Any]]:
    """Key -> the variable name, where it is another, and the value."""
    plain = {leaf.key: (None, leaf.value) for leaf in leaves(state) if not isinstance(leaf.value, np.ndarray)}
    tensors = tensor_leaves(state).items()
    return {key: (leaf.name if leaf.name != key else None, leaf.value) for key, leaf in tensors} | plain


def _entry_difference(a: Any, b: Any, tolerance: Tolerance) -> str | None:
    if all(isinstance(value, np.ndarray | np.generic | float) for value in (a, b)):
        layouts = [[getattr(value, field, None) for field in ("lod", "rows", "height")] for value in (a, b)]
        detail = tensor_difference(np.asarray(a), np.asarray(b), tolerance)
        return detail or ("LoD or row numbers differ" if layouts[0] != layouts[1] else None)
    if not isinstance(a, np.ndarray) and not isinstance(b, np.ndarray) and a == b:
        return None
    return " -> ".join("a tensor" if isinstance(value, np.ndarray) else f"{value!r:.80}" for value in (a, b))

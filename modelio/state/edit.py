"""Edits of a checkpoint's state. Each returns the edited state and a line for each thing that it changed.

The given state is left as it was. An entry is named by its flat key ("model.fc.weight", "epoch") or, for a tensor,
by its variable name ("linear_0.w_0").
"""

from __future__ import annotations

import fnmatch
import math
import re
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np

from modelio.errors import ModelioError, ModelioWarning, suggest
from modelio.model import dtypes
from modelio.model.casting import cast_exactly
from modelio.state.tree import Leaf, StateDict, children, leaves, map_leaves, named, tensor_leaves

Edited = tuple[Any, list[str]]

_SCHEDULER = "LR_Scheduler"
_RATE_FIELDS = ("last_lr", "base_lr", "learning_rate")
_RATE_VARIABLE = re.compile(r"learning_rate(_\d+)?")


def find(state: Any, name: str) -> Leaf:
    """The entry called `name`."""
    entries = _entries(state)
    if name in entries:
        return entries[name]
    tensors = tensor_leaves(state)
    if matches := [key for key, leaf in tensors.items() if leaf.name == name]:
        if len(matches) > 1:
            raise ModelioError(f"{name!r} is saved under several keys; name one of {', '.join(map(repr, matches))}.")
        return tensors[matches[0]]
    known = [*entries, *(leaf.name for leaf in tensors.values() if leaf.name)]
    raise ModelioError(f"The checkpoint has no {name!r}.{suggest(name, dict.fromkeys(known))}")


def set_value(state: Any, name: str, value: Any) -> Edited:
    """Replace one entry. A tensor keeps its shape and dtype, and a single number fills it."""
    target = find(state, name)
    old = target.value
    if isinstance(old, np.ndarray | np.generic):
        new = _fitted(target.key, np.asarray(value), np.asarray(old))
        new = new[()] if isinstance(old, np.generic) else new
    elif np.size(value) != 1:
        raise ModelioError(f"{target.key!r} is a plain value ({old!r}), so it takes one value, not an array.")
    elif isinstance(old, int | float):
        new = _fitted(target.key, np.asarray(value).reshape(()), np.asarray(old)).item()
    else:
        new = np.asarray(value).item()
    edited = map_leaves(state, lambda leaf: new if leaf.path == target.path else leaf.value)
    return edited, [f"set {target.key}: {_shown(old)} -> {_shown(new)}"]


def rename(state: Any, old: str, new: str) -> Edited:
    """Change a key, or the variable name if `old` is one. A key may also be a dotted prefix, such as a layer's."""
    state = map_leaves(state, lambda leaf: leaf.value)
    entries = _entries(state)
    moved = {key: leaf for key, leaf in entries.items() if key == old or key.startswith(f"{old}.")}
    if old in entries:
        moved = {old: entries[old]}
    if not moved:
        target = find(state, old)
        if any(leaf.name == new for leaf in entries.values()):
            raise ModelioError(f"Cannot rename {old!r}: the checkpoint already has a variable {new!r}.")
        edited = map_leaves(state, lambda leaf: named(leaf.value, new) if leaf.path == target.path else leaf.value)
        return edited, [f"renamed the variable of {target.key}: {old} -> {new}"]

    renames: dict[int, tuple[StateDict, dict[Any, str]]] = {}
    for leaf in moved.values():
        holder, prefix, step = _dict_that_spells(state, leaf.path, old)
        key = new.removeprefix(prefix) + f"{prefix}{step}"[len(old) :]
        renames.setdefault(id(holder), (holder, {}))[1][step] = key
    for holder, keys in renames.values():
        if clashes := [key for key in keys.values() if key in holder and key not in keys]:
            raise ModelioError(f"Cannot rename {old!r}: the checkpoint already has {clashes[0]!r}.")
        items = [(keys.get(key, key), value) for key, value in holder.items()]
        # Optimizer state is keyed by variable name, so there the two change together.
        holder.names = {keys.get(k, k): keys.get(k, k) if name == k else name for k, name in holder.names.items()}
        holder.clear()
        holder.update(items)
    return state, [f"renamed {before} -> {after}" for before, after in zip(entries, _entries(state)) if before != after]


def drop(state: Any, name: str) -> Edited:
    """Remove one entry, everything under a dotted prefix, or the keys that match a pattern such as "head.*"."""
    entries = _entries(state)
    keys = [name] if name in entries else []
    keys = keys or [key for key in entries if key.startswith(f"{name}.") or fnmatch.fnmatchcase(key, name)]
    dropped = [entries[key] for key in keys] or [find(state, name)]
    if not dropped[0].path:
        raise ModelioError(f"Cannot drop {name!r}: it is all that the checkpoint holds.")
    edited = _without(map_leaves(state, lambda leaf: leaf.value), {leaf.path for leaf in dropped}, ())
    return edited, [f"dropped {leaf.key}" for leaf in dropped]


def set_dtype(state: Any, dtype: str, name: str | None = None) -> Edited:
    """Convert the tensor `name`, or else every floating-point tensor, to `dtype`."""
    if dtype not in dtypes.TO_DESC:
        raise ModelioError(f"{dtype!r} is not a dtype.{suggest(dtype, dtypes.TO_DESC)}")
    if name is not None:
        targets = [find(state, name)]
        if not isinstance(targets[0].value, np.ndarray):
            raise ModelioError(f"{name!r} is a plain value, not a tensor, so it has no dtype.")
    elif dtypes.is_float(dtype):
        targets = [leaf for leaf in tensor_leaves(state).values() if dtypes.is_float(leaf.value.dtype.name)]
    else:
        raise ModelioError(f"Converting every weight to {dtype} would destroy them. Name the tensor to convert.")
    changed = {leaf.path: leaf for leaf in targets if leaf.value.dtype.name != dtype}
    edited = map_leaves(
        state, lambda leaf: cast_exactly(leaf.value, dtype, leaf.key) if leaf.path in changed else leaf.value
    )
    return edited, [f"converted {leaf.key}: {leaf.value.dtype.name} -> {dtype}" for leaf in changed.values()]


def set_learning_rate(state: Any, rate: float, *, variables: Collection[str] = ()) -> Edited:
    """Set the rate in `learning_rate_N` variables, in the other `variables`, and in the scheduler's state.

    The list of changes is empty where the state holds no rate.
    """
    if not (math.isfinite(rate) and rate >= 0):
        raise ModelioError(f"A learning rate must be a finite number, zero or more, not {rate}.")
    changes = []

    def change(leaf: Leaf) -> Any:
        key = str(leaf.path[-1]) if leaf.path else leaf.key
        is_rate = key in variables or _RATE_VARIABLE.fullmatch(key) or (_SCHEDULER in leaf.path and key in _RATE_FIELDS)
        if not is_rate or np.size(leaf.value) != 1 or np.asarray(leaf.value).dtype.kind not in "fV":
            return leaf.value
        changes.append(f"set {leaf.key}: {_shown(leaf.value)} -> {rate:g}")
        return np.full_like(leaf.value, rate) if isinstance(leaf.value, np.ndarray) else type(leaf.value)(rate)

    edited = map_leaves(state, change)
    if any(_SCHEDULER in leaf.path for leaf in leaves(state)):
        warnings.warn(
            "A checkpoint does not hold its scheduler's base rate. Most schedulers compute the rate again at their "
            "next step(), so also change `learning_rate` where the training script creates the scheduler.",
            ModelioWarning,
            stacklevel=2,
        )
    return edited, changes


def _entries(state: Any) -> dict[str, Leaf]:
    tensor_keys = {leaf.path: key for key, leaf in tensor_leaves(state).items()}
    return {tensor_keys.get(leaf.path, leaf.key): leaf for leaf in leaves(state)}


def _dict_that_spells(state: Any, path: tuple[Any, ...], name: str) -> tuple[StateDict, str, Any]:
    """The dict on `path` in whose key `name` ends, the flat prefix of that dict, and the key."""
    holder, prefix = state, ""
    for step in path:
        if len(f"{prefix}{step}") >= len(name):
            if isinstance(holder, StateDict):
                return holder, prefix, step
            break
        holder, prefix = holder[step], f"{prefix}{step}."
    raise ModelioError(f"Cannot rename {name!r}: it is not a key of a dict.")


def _without(node: Any, paths: set[tuple[Any, ...]], path: tuple[Any, ...]) -> Any:
    if not (items := children(node, len(path))):
        return node
    kept = [(key, old, _without(old, paths, (*path, key))) for key, old in items if (*path, key) not in paths]
    # A container that this emptied goes too.
    items = [(key, new) for key, old, new in kept if not children(old, 0) or children(new, 0)]
    return StateDict(items) if isinstance(node, dict) else type(node)(value for _, value in items)


def _fitted(key: str, value: np.ndarray, old: np.ndarray) -> np.ndarray:
    if value.shape != old.shape and value.ndim:
        raise ModelioError(f"{key!r} has shape {list(old.shape)}, but the new value has {list(value.shape)}.")
    new = np.empty_like(old)
    new[...] = cast_exactly(value, old.dtype.name, key)
    return new


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        if value.size != 1:
            return f"{value.dtype.name} {list(value.shape)}"
        value = value.item()
    return f"{value:g}" if isinstance(value, float) else repr(value)

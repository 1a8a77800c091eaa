"""A checkpoint's state: nested dicts, lists and plain values with NumPy arrays as tensors.

Paddle saves a variable name with each tensor. To keep the state ordinary Python data, the name is kept twice on
the side: by the dict, for when the array is replaced, and by array identity, for when the container is.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from modelio.errors import ModelioError
from modelio.model.lod import LoDTensor

MAX_DEPTH = 100

_ARRAY_NAMES: dict[int, str] = {}


class StateDict(dict[Any, Any]):
    """A dict that remembers the variable name of the tensor under each key."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.names = {key: name for key, value in self.items() if (name := _ARRAY_NAMES.get(id(value)))}

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # Pickled by paddle.save, it must load where modelio is not installed.
        return dict, (dict(self),)

    def __deepcopy__(self, memo: dict[int, Any]) -> StateDict:
        clone = StateDict({key: copy.deepcopy(value, memo) for key, value in self.items()})
        clone.names = dict(self.names)
        return clone


class StreamArray(np.ndarray):
    """An array with what a tensor stream stores beside the values: `lod`, or a SelectedRows' `rows` and `height`."""

    lod: list[list[int]] | None = None
    rows: list[int] | None = None
    height: int | None = None


class Leaf(NamedTuple):
    """Something in a state that is not a container. `holder[path[-1]]` is the value, unless it is the whole state."""

    path: tuple[Any, ...]
    value: Any
    holder: Any

    @property
    def key(self) -> str:
        return ".".join(map(str, self.path)) if self.path else self.name or "tensor"

    @property
    def name(self) -> str | None:
        return variable_name(self.value, self.holder, self.path[-1] if self.path else None)


def named(array: np.ndarray, name: str | None) -> np.ndarray:
    """Return a view of `array` that is saved under the variable name `name`."""
    if not name:
        return array
    view = array.view()
    _ARRAY_NAMES[id(view)] = name
    weakref.finalize(view, _ARRAY_NAMES.pop, id(view), None)
    return view


def variable_name(value: Any, holder: Any = None, key: Any = None) -> str | None:
    """The variable name of the tensor `holder[key]`, if it has one."""
    if isinstance(holder, StateDict) and key in holder.names:
        return holder.names[key]
    return _ARRAY_NAMES.get(id(value))


def children(node: Any, depth: int) -> list[tuple[Any, Any]] | None:
    """The (key, value) pairs of a dict, list or tuple, and None for anything else."""
    if depth > MAX_DEPTH:
        raise ModelioError(f"The state contains itself, or is nested more than {MAX_DEPTH} deep.")
    if isinstance(node, Mapping):
        return list(node.items())
    return list(enumerate(node)) if isinstance(node, list | tuple) else None


def leaves(state: Any, path: tuple[Any, ...] = (), holder: Any = None) -> Iterator[Leaf]:
    items = children(state, len(path))
    if items is None:
        yield Leaf(path, state, holder)
    for key, value in items or ():
        yield from leaves(value, (*path, key), state)


def map_leaves(state: Any, change: Callable[[Leaf], Any], path: tuple[Any, ...] = (), holder: Any = None) -> Any:
    """Rebuild a state with each leaf replaced by `change(leaf)`. Tensors keep their variable names."""
    items = children(state, len(path))
    if items is None:
        leaf = Leaf(path, state, holder)
        value = change(leaf)
        return named(value, leaf.name) if type(value) is np.ndarray and id(value) not in _ARRAY_NAMES else value
    items = [(key, map_leaves(value, change, (*path, key), state)) for key, value in items]
    if isinstance(state, Mapping):
        return StateDict(items)
    values = [value for _, value in items]
    return tuple(values) if isinstance(state, tuple) else values


def tensor_leaves(state: Any) -> dict[str, Leaf]:
    """Every tensor by its flat key: the keys and indices on the way to it, joined by dots."""
    found: dict[str, Leaf] = {}
    for leaf in leaves(state):
        if isinstance(leaf.value, np.ndarray):
            key, repeat = leaf.key, 1
            while key in found:
                repeat += 1
                key = f"{leaf.key}#{repeat}"
            found[key] = leaf
    return found


def flat_tensors(state: Any) -> dict[str, np.ndarray]:
    """A flat view of a nested state: {"model.fc.weight": array}."""
    return {key: leaf.value for key, leaf in tensor_leaves(state).items()}


def variable_names(state: Any) -> dict[str, str]:
    """Flat key -> variable name, for the tensors that have one."""
    return {key: name for key, leaf in tensor_leaves(state).items() if (name := leaf.name)}


def as_saveable(leaf: Leaf) -> Any:
    """A leaf as an array or a plain value; a framework's tensor becomes an array."""
    value = leaf.value
    if isinstance(value, LoDTensor):
        array = value.values.view(StreamArray)
        array.lod = value.lod
        return array
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.hasobject or value.dtype.names or value.dtype.kind in "Mm":
            raise ModelioError(f"{leaf.key!r} has dtype {value.dtype}, which a checkpoint cannot hold.")
        if isinstance(value, np.generic | StreamArray):
            return value
        return named(np.asarray(value, value.dtype.newbyteorder("<") if not value.dtype.isnative else None), leaf.name)
    if is_plain(value) or (isinstance(value, set | frozenset) and all(map(is_plain, value))):
        return value
    if hasattr(value, "__array__"):
        name = getattr(value, "name", None)
        return named(np.asarray(value), leaf.name or (name if isinstance(name, str) else None))
    raise ModelioError(
        f"{leaf.key!r} is a {type(value).__name__}. A checkpoint holds only arrays, numbers, strings, and dicts, "
        "lists, tuples and sets of those."
    )


def is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(is_plain, value))
    return value is None or isinstance(value, int | float | complex | str | bytes | np.number | np.bool_)

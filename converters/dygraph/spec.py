"""The inputs of a layer or function: their specs, and the user's examples."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from modelio.converters.dygraph import binding, nesting
from modelio.errors import ModelioError, suggest
from modelio.model import dtypes


@dataclass(frozen=True, init=False)
class InputSpec:
    """One input's shape, dtype and name.

    A dimension of None or -1 is dynamic. So is a string such as "N", and dimensions with the same string are equal.
    """

    shape: tuple[int | str | None, ...]
    dtype: str
    name: str | None

    def __init__(self, shape: Sequence[int | str | None], dtype: Any = "float32", name: str | None = None) -> None:
        if isinstance(shape, str) or not isinstance(shape, Sequence | np.ndarray):
            raise ModelioError(f"the shape of an input is a list such as [None, 4], not {shape!r}")
        object.__setattr__(self, "shape", tuple(map(_dimension, shape)))
        object.__setattr__(self, "dtype", _dtype_name(dtype))
        object.__setattr__(self, "name", name)

    @property
    def dims(self) -> tuple[int, ...]:
        """The shape with -1 for each dynamic dimension."""
        return tuple(size if isinstance(size, int) else -1 for size in self.shape)


def _dimension(size: Any) -> int | str | None:
    if size is None or isinstance(size, str):
        return size
    if isinstance(size, int | np.integer) and size >= -1:
        return None if size == -1 else int(size)
    raise ModelioError(f"a dimension is a size, None or a name such as 'N', not {size!r}")


def _dtype_name(dtype: Any) -> str:
    name = str(dtype).rpartition(".")[2].lower().replace("fp", "float").replace("bf16", "bfloat16")  # Paddle's enums
    if name not in dtypes.TO_PIR:
        try:
            name = np.dtype(dtype).name
        except TypeError:
            name = str(dtype)
    if name not in dtypes.TO_PIR:
        raise ModelioError(f"{name!r} is not a tensor dtype.{suggest(name, dtypes.TO_PIR)}")
    return name


def map_leaves(tree: Any, change: Callable[[Any], Any]) -> Any:
    """Rebuild nested lists, tuples and dicts with each leaf changed."""
    if isinstance(tree, Mapping):
        return {key: map_leaves(item, change) for key, item in tree.items()}
    if isinstance(tree, list):
        return [map_leaves(item, change) for item in tree]
    if isinstance(tree, tuple):
        rebuild = getattr(tree, "_make", tuple)  # a named tuple stays one
        return rebuild(map_leaves(item, change) for item in tree)
    return change(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(tree, found.append)
    return found


def _is_shaped(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def _given_name(value: Any) -> str | None:
    """The name of our spec or Paddle's. That of a tensor which stands for a spec is made up."""
    return value.name if type(value).__name__ == "InputSpec" else None


def _as_spec(leaf: Any) -> Any:
    return InputSpec(leaf.shape, leaf.dtype, _given_name(leaf)) if _is_shaped(leaf) else leaf


class Signature:
    """The arguments of a call: named specs, perhaps nested in lists and dicts, among constants.

    `aliases` maps a numbered name such as "inputs_0" to the name that a dict's key gives to the same input.
    """

    def __init__(self, input_spec: Any, function: Callable[..., Any]) -> None:
        if _is_shaped(input_spec):
            input_spec = [input_spec]
        if not isinstance(input_spec, list | tuple | Mapping) or not any(map(_is_shaped, leaves(input_spec))):
            raise ModelioError("input_spec must be a list such as [modelio.InputSpec([None, 4], 'float32', 'x')]")
        if isinstance(input_spec, Mapping):
            items = list(input_spec.values())
            self.binding = binding.by_keyword(function, list(map(str, input_spec)))
        else:
            items = list(input_spec)
            self.binding = binding.by_name_or_position(function, list(map(_given_name, items)))
        # A template of the arguments, in which our specs stand for the tensors.
        self._items = map_leaves(items, _as_spec)
        found = [(route, leaf) for route, leaf in nesting.flatten(self._items) if isinstance(leaf, InputSpec)]
        self._routes = [route for route, _ in found]
        self.names, self.aliases = self._names([spec.name for _, spec in found])
        self.specs = [InputSpec(spec.shape, spec.dtype, name) for (_, spec), name in zip(found, self.names)]
        if len(set(self.names)) < len(self.names):
            raise ModelioError(f"two inputs have the same name among {self.names}; give each its own")

    def _names(self, given: list[str | None]) -> tuple[list[str], dict[str, str]]:
        seen: Counter[int] = Counter()
        plain, keyed = [], []
        for route, name in zip(self._routes, given):
            item = int(route[0])
            default = self.binding.parameters[item]
            if len(route) > 1:
                default += f"_{seen[item]}"
            seen[item] += 1
            plain.append(name or default)
            keyed.append(name or nesting.key_name(route) or default)
        names: list[str] = []
        for route, old, new in zip(self._routes, plain, keyed):
            if new != old and (keyed.count(new) > 1 or new in plain):
                new = f"{self.binding.parameters[int(route[0])]}_{new}"
                if new in (*plain, *keyed, *names):
                    new = old
            names.append(new)
        return names, {old: new for old, new in zip(plain, names) if old != new}

    def sorted_by_key(self) -> list[int]:
        """The indices of the specs in the order in which Paddle lists inputs."""
        routes = [route for route, leaf in nesting.flatten(self._items, sort_keys=True) if isinstance(leaf, InputSpec)]
        return list(map(self._routes.index, routes))

    def call(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        """Call a function with one value in place of each spec."""
        supply = iter(values)
        items = map_leaves(self._items, lambda leaf: next(supply) if isinstance(leaf, InputSpec) else leaf)
        keywords = {keyword: items[index] for keyword, index in self.binding.keywords.items()}
        return function(*(items[index] for index in self.binding.positional), **keywords)

    def examples(self, examples: Any) -> list[list[np.ndarray]]:
        """Check the user's examples: a list of them or just one, each an array, a tuple or a dict by name."""
        if examples is None:
            return []
        if isinstance(examples, Mapping) or _is_shaped(examples):
            examples = [examples]
        elif isinstance(examples, str) or not hasattr(examples, "__iter__"):
            raise ModelioError("examples must be a list, each item an array, a tuple of arrays or a dict by name")
        examples = list(examples)
        if len(self.specs) > 1 and examples and not any(isinstance(item, Mapping | list | tuple) for item in examples):
            examples = [examples]
        return [self._example(example, f"example {number}") for number, example in enumerate(examples, 1)]

    def _example(self, example: Any, label: str) -> list[np.ndarray]:
        if isinstance(example, Mapping):
            example = {self.aliases.get(name, name): value for name, value in example.items()}
            if set(example) != set(self.names):
                raise ModelioError(f"{label} holds {list(example)}, but the inputs are {self.names}")
            values = [example[name] for name in self.names]
        elif not isinstance(example, list | tuple):
            values = [example]
        elif (nested := self._nested_values(example)) is not None:
            values = nested
        elif len(example) == len(self.specs):
            values = list(example)
        else:
            values = [leaf for leaf in leaves(example) if _is_shaped(leaf)] or [example]
        if len(values) != len(self.specs):
            raise ModelioError(f"{label} holds {len(values)} arrays, but the inputs are {self.names}")
        return [_fit(value, spec, label) for value, spec in zip(values, self.specs)]

    def _nested_values(self, example: Sequence[Any]) -> list[Any] | None:
        """The arrays of an example that is nested as the specs are, whatever the order of its keys."""
        arrays = {route: leaf for route, leaf in nesting.flatten(example) if _is_shaped(leaf)}
        if set(arrays) == set(self._routes):
            return [arrays[route] for route in self._routes]
        return None


def _fit(value: Any, spec: InputSpec, label: str) -> np.ndarray:
    try:
        array = np.asarray(value).astype(dtypes.to_numpy(spec.dtype), casting="same_kind")
    except (TypeError, ValueError):
        raise ModelioError(f"{label}: {spec.name!r} must be an array of {spec.dtype}") from None
    if array.ndim != len(spec.dims) or any(want not in (-1, size) for want, size in zip(spec.dims, array.shape)):
        raise ModelioError(f"{label}: {spec.name!r} has shape {list(array.shape)}, but its spec is {list(spec.shape)}")
    return array

"""The inputs of a layer or function: their specs, and the user's examples."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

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
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(map_leaves(item, change) for item in tree)
    return change(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(tree, found.append)
    return found


def _is_shaped(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


class Signature:
    """The arguments of a call: named specs, perhaps nested in lists and dicts, among constants."""

    def __init__(self, input_spec: Any, function: Callable[..., Any]) -> None:
        arguments = [input_spec] if _is_shaped(input_spec) else input_spec
        if not isinstance(arguments, list | tuple) or not any(map(_is_shaped, leaves(arguments))):
            raise ModelioError("input_spec must be a list such as [modelio.InputSpec([None, 4], 'float32', 'x')]")
        self.specs: list[InputSpec] = []
        names = _parameter_names(function, len(arguments))
        self._arguments = [self._name(argument, name) for argument, name in zip(arguments, names)]
        self.names = [str(spec.name) for spec in self.specs]
        if len(set(self.names)) < len(self.names):
            raise ModelioError(f"two inputs have the same name among {self.names}; give each its own")

    def _name(self, argument: Any, parameter: str) -> Any:
        first = len(self.specs)

        def named(leaf: Any) -> Any:
            if not _is_shaped(leaf):
                return leaf
            default = parameter if leaf is argument else f"{parameter}_{len(self.specs) - first}"
            given = leaf.name if type(leaf).__name__ == "InputSpec" else None
            self.specs.append(InputSpec(leaf.shape, leaf.dtype, given or default))
            return self.specs[-1]

        return map_leaves(argument, named)

    def arguments(self, values: Sequence[Any]) -> list[Any]:
        """The call's arguments, with one value in place of each spec."""
        supply = iter(values)
        return map_leaves(self._arguments, lambda leaf: next(supply) if isinstance(leaf, InputSpec) else leaf)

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
            if set(example) != set(self.names):
                raise ModelioError(f"{label} holds {list(example)}, but the inputs are {self.names}")
            values = [example[name] for name in self.names]
        elif not isinstance(example, list | tuple):
            values = [example]
        elif len(example) == len(self.specs):
            values = list(example)
        else:
            values = [leaf for leaf in leaves(example) if _is_shaped(leaf)] or [example]
        if len(values) != len(self.specs):
            raise ModelioError(f"{label} holds {len(values)} arrays, but the inputs are {self.names}")
        return [_fit(value, spec, label) for value, spec in zip(values, self.specs)]


def _fit(value: Any, spec: InputSpec, label: str) -> np.ndarray:
    try:
        array = np.asarray(value).astype(dtypes.to_numpy(spec.dtype), casting="same_kind")
    except (TypeError, ValueError):
        raise ModelioError(f"{label}: {spec.name!r} must be an array of {spec.dtype}") from None
    if array.ndim != len(spec.dims) or any(want not in (-1, size) for want, size in zip(spec.dims, array.shape)):
        raise ModelioError(f"{label}: {spec.name!r} has shape {list(array.shape)}, but its spec is {list(spec.shape)}")
    return array


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return [f"x{index}" for index in range(count)]
    try:
        signature.bind(*range(count))
    except TypeError as error:
        name = getattr(function, "__qualname__", type(function).__name__)
        raise ModelioError(f"the input spec has {count} item(s), which {name} cannot take: {error}") from None
    names = [item.name for item in signature.parameters.values() if item.kind < item.VAR_POSITIONAL]
    return [names[index] if index < len(names) else f"x{index}" for index in range(count)]

"""Fingerprints of what a call must leave alone: the model's attributes, its globals and Python's generators."""

from __future__ import annotations

import collections
import itertools
import numbers
import operator
import random
import types
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np

_MAX_DEPTH = 40
_MAX_ITEMS = 256  # looked into, for each container; its length always counts
_MAX_BYTES = 1 << 16  # hashed, for each array
GENERATORS = "a random generator"


class Snapshots:
    """`tensor_version` fingerprints a framework's tensor, or returns None; `members` opens a framework's object."""

    def __init__(
        self,
        tensor_version: Callable[[Any], Hashable | None],
        members: Callable[[Any], Mapping[str, Any] | None],
    ) -> None:
        self._tensor_version, self._members = tensor_version, members

    def take(self, roots: Mapping[str, Any]) -> dict[str, Hashable]:
        """A fingerprint for each path below the roots, such as "self.history"."""
        prints: dict[str, Hashable] = {GENERATORS: hash((random.getstate(), _generator_state(np.random)))}
        seen: set[int] = set()
        pending = collections.deque((name, value, 0) for name, value in roots.items())
        while pending:
            path, value, depth = pending.popleft()
            if isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
                prints[GENERATORS] = hash((prints[GENERATORS], _generator_state(value)))
                continue
            prints[path] = self._fingerprint(value)
            if id(value) not in seen and depth < _MAX_DEPTH:
                seen.add(id(value))
                pending.extend((path + step, item, depth + 1) for step, item in self._children(value))
        return prints

    def attributes_on(self, path: str, roots: Mapping[str, Any]) -> list[tuple[object, str]]:
        """The attributes that a path goes through, each with its owner."""
        attributes: list[tuple[object, str]] = []
        choices, owner = list(roots.items()), None
        while step := next((choice for choice in choices if _starts_with(path, choice[0])), None):
            text, value = step
            if text.startswith("."):
                attributes.append((owner, text[1:]))
            path, owner, choices = path.removeprefix(text), value, self._children(value)
        return attributes

    def _fingerprint(self, value: Any) -> Hashable:
        if value is None or isinstance(value, numbers.Number | str | bytes | itertools.count):
            return repr(value)
        if isinstance(value, np.ndarray):
            return value.shape, hash(value.flat[: _MAX_BYTES // max(value.itemsize, 1)].tobytes())
        if isinstance(value, list | tuple | set | dict | collections.deque):
            return type(value).__name__, len(value)
        if isinstance(value, Iterator):
            return operator.length_hint(value)
        version = self._tensor_version(value)
        return type(value).__name__ if version is None else version

    def _children(self, value: Any) -> list[tuple[str, Any]]:
        if isinstance(value, dict):
            return [(f"[{key!r}]", item) for _, (key, item) in zip(range(_MAX_ITEMS), value.items())]
        if isinstance(value, list | tuple | collections.deque):
            return [(f"[{index}]", item) for index, item in zip(range(_MAX_ITEMS), value)]
        members = self._members(value)
        if members is None:
            module = (value if isinstance(value, type) else type(value)).__module__ or ""
            opaque = module.partition(".")[0] in ("builtins", "modelio", "numpy", "paddle", "logging")
            members = {} if opaque or isinstance(value, types.ModuleType) else getattr(value, "__dict__", {})
        return [(f".{name}", item) for name, item in members.items() if not name.startswith("__")]


def _starts_with(path: str, step: str) -> bool:
    return path == step or path.startswith((f"{step}.", f"{step}["))


def _generator_state(generator: Any) -> Hashable:
    if isinstance(generator, random.SystemRandom):
        return None
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    _, keys, *rest = generator.get_state()
    return keys.tobytes(), *rest


def changed(before: Mapping[str, Hashable], after: Mapping[str, Hashable]) -> list[str]:
    """The paths that differ, shortest first."""
    return sorted((path for path in before.keys() | after.keys() if before.get(path) != after.get(path)), key=len)

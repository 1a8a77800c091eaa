"""The variables of the functions being traced: saved and restored around a block, and merged where paths meet."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from modelio.converters.canonical.ir import Block
from modelio.converters.dygraph.numpy_tracing.graph import refuse
from modelio.converters.dygraph.numpy_tracing.rows import Rows
from modelio.converters.dygraph.numpy_tracing.tracer import Tracer, Unusable, is_arraylike, lift

EXIT, RESULT = "<exit>", "<result>"  # kept among the variables, under names that no code can use
DEAD: Any = object()  # the value on a path that never reads it


class Jump(enum.IntEnum):
    NONE = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3


@dataclass(frozen=True, eq=False)
class Exit:
    """How the statements so far have ended: `code` is one of `possible`, and a tracer if there are several."""

    possible: frozenset[Jump]
    code: Any

    @staticmethod
    def of(jump: Jump) -> Exit:
        return Exit(frozenset([jump]), int(jump))


@dataclass
class Frame:
    """One call. `namespace` holds its globals, its closure and its local variables, which `names` lists."""

    file: str
    namespace: dict[str, Any]
    names: set[str] = field(default_factory=set)


class ListGrows(Exception):
    """A list has two lengths where paths meet, so the block must be traced again with `Rows` in its place."""

    def __init__(self, items: list[Any], sample: Any) -> None:
        self.items, self.sample = items, sample


def containers(frames: Iterable[Frame]) -> list[Any]:
    """The namespaces, and every list, dict and set that their local variables reach."""
    found: dict[int, Any] = {id(frame.namespace): frame.namespace for frame in frames}
    pending = [frame.namespace.get(name) for frame in frames for name in frame.names]
    while pending:
        value = pending.pop()
        if isinstance(value, Rows) or _is_plain_object(value):
            value = vars(value)
        if isinstance(value, tuple):
            pending += value
        elif isinstance(value, list | dict | set) and id(value) not in found:
            found[id(value)] = value
            pending += value.values() if isinstance(value, dict) else value
    return list(found.values())


def _is_plain_object(value: Any) -> bool:
    home = type(value).__module__.partition(".")[0]
    return home not in ("builtins", "numpy", "modelio", "logging") and isinstance(
        getattr(value, "__dict__", None), dict
    )


def contents(holders: list[Any]) -> list[Any]:
    return [
        (dict if isinstance(holder, dict) else list if isinstance(holder, list) else set)(holder) for holder in holders
    ]


def restore(holders: list[Any], saved: list[Any]) -> None:
    for holder, content in zip(holders, saved):
        holder.clear()
        (holder.extend if isinstance(holder, list) else holder.update)(content)


def substitute(frames: list[Frame], change: Callable[[Any], Any]) -> None:
    """Pass every variable and every item of a reachable container through `change`."""

    def changed(value: Any) -> Any:
        if type(value) is tuple:
            items = tuple(map(changed, value))
            return value if all(new is old for new, old in zip(items, value)) else items
        return change(value)

    for holder in containers(frames):
        for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
            if not isinstance(holder, set) and (new := changed(value)) is not value:
                holder[key] = new


def overwrite(frames: list[Frame], old: Any, new: Tracer, parents: Iterable[Any] = ()) -> None:
    """An array was changed in place: its names get the new value, and other views of its memory become unusable."""
    stale = Unusable("aliased-write", "shares memory with the array that is changed here, and is used afterwards")
    root, spared = _root(old), {id(parent) for parent in parents}

    def change(value: Any) -> Any:
        if value is old:
            return new
        shares = isinstance(value, Tracer | np.ndarray) and _root(value) is root and id(value) not in spared
        return stale if shares else value

    substitute(frames, change)


def _root(array: Tracer | np.ndarray) -> object:
    return array if array.base is None else array.base


class Merger:
    """Merges the variables of two paths. `join` makes one tracer of two arrays that differ, either of them `DEAD`."""

    def __init__(self, join: Callable[[Any, Any], Any], open_blocks: list[Block], *, loop: bool = False) -> None:
        self._join, self._open_blocks, self._loop = join, open_blocks, loop
        self.spoiled = False  # whether a value has become unusable
        self._joined: dict[tuple[int, int], tuple[Any, Any, Any]] = {}

    def states(self, holders: list[Any], ones: list[Any], others: list[Any]) -> list[Any]:
        merged = []
        for holder, one, other in zip(holders, ones, others):
            if isinstance(holder, set):
                if one != other:
                    refuse("a set is changed under the input's control", "container-mutation")
                merged.append(one)
            elif isinstance(holder, list):
                if len(one) != len(other):
                    raise ListGrows(holder, max(one, other, key=len)[-1])
                merged.append(list(map(self.values, one, other)))
            else:
                merged.append(self._variables(one, other))
        return merged

    def _variables(self, one: dict[Any, Any], other: dict[Any, Any]) -> dict[Any, Any]:
        # A path that has returned never reads its variables again.
        returned = [EXIT in side and side[EXIT].possible == {Jump.RETURN} for side in (one, other)]
        merged = {}
        for name in one | other:
            pair = [
                DEAD if gone and not self._loop and name not in (EXIT, RESULT) else side.get(name, DEAD)
                for side, gone in zip((one, other), returned)
            ]
            missing = any(name not in side and not gone for side, gone in zip((one, other), returned))
            if missing and EXIT not in one:
                refuse(f"the key {name!r} is added or removed under the input's control", "container-mutation")
            if missing and not self._loop:
                merged[name] = Unusable("one-branch-variable", "is assigned in one arm only, and used afterwards")
            else:
                merged[name] = self.values(*pair)
        return merged

    def values(self, one: Any, other: Any) -> Any:
        if one is other or (type(one) is type(other) and isinstance(one, numbers.Number | str) and one == other):
            return one
        key = (id(one), id(other))
        if key not in self._joined:  # two names for one array stay that
            self._joined[key] = (self._merge(one, other), one, other)
        return self._joined[key][0]

    def _merge(self, one: Any, other: Any) -> Any:
        live = [side for side in (one, other) if side is not DEAD]
        first = live[0]
        if unusable := [side for side in live if isinstance(side, Unusable)]:
            self.spoiled |= not isinstance(one, Unusable)
            return unusable[0]
        if isinstance(first, Exit):
            possible = one.possible | other.possible
            return Exit(possible, self.values(one.code, other.code))
        if all(map(is_arraylike, live)):
            if len(live) == 1 and (not isinstance(first, Tracer) or first.block in self._open_blocks):
                return first
            ranks = {lift(side).ndim for side in live}
            if len(ranks - {0}) < 2:
                return self._join(one, other)
        elif isinstance(one, list) and isinstance(other, Rows):
            raise ListGrows(one, other.sample())
        elif isinstance(other, list) and isinstance(one, Rows):
            raise ListGrows(other, one.sample())
        elif len({type(side) for side in live}) == 1 and (merged := self._structures(one, other, first)) is not None:
            return merged
        elif len(live) == 1:
            return first
        self.spoiled = True
        return Unusable("branch-mismatch", f"is {_describe(one)} on one path and {_describe(other)} on the other")

    def _structures(self, one: Any, other: Any, first: Any) -> Any:
        """Tuples, lists and dicts of the same layout, merged item by item; None if they are not."""
        if isinstance(first, Rows):
            merged = object.__new__(Rows)
            vars(merged).update(self._merge(*(side if side is DEAD else vars(side) for side in (one, other))))
            return merged
        if not isinstance(first, tuple | list | dict):
            return None
        keys = list(first) if isinstance(first, dict) else range(len(first))
        if any(side is not DEAD and (len(side) != len(keys) or _lacks(side, keys)) for side in (one, other)):
            return None
        items = [self.values(*(side if side is DEAD else side[key] for side in (one, other))) for key in keys]
        if (one is DEAD or other is DEAD) and all(item is first[key] for item, key in zip(items, keys)):
            return first
        if isinstance(first, dict):
            return dict(zip(keys, items))
        return first._make(items) if hasattr(first, "_make") else type(first)(items)


def _lacks(container: Any, keys: Iterable[Any]) -> bool:
    return isinstance(container, dict) and any(key not in container for key in keys)


def _describe(value: Any) -> str:
    if is_arraylike(value):
        return f"an array of rank {lift(value).ndim}"
    if isinstance(value, list | tuple | dict):
        return f"a {type(value).__name__} of {len(value)}"
    return repr(value) if value is None or isinstance(value, str) else f"a {type(value).__name__} object"

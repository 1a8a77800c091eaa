"""The objects that a callable can get at: what it is bound to, and what its code names."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType

from modelio.converters.dygraph import source

_MOST_ITEMS = 256  # looked at in one container
_MOST_OBJECTS = 20_000


def reachable(model: object) -> Iterator[object]:
    """The callable first. The insides of Paddle's, NumPy's and our own objects are left out."""
    seen: set[int] = set()
    attributes: set[str] = set()  # those that the code found so far mentions
    found = [model]
    for thing in found:
        if id(thing) not in seen and len(seen) < _MOST_OBJECTS:
            seen.add(id(thing))
            yield thing
            found += _parts(thing, attributes)


def _parts(thing: object, attributes: set[str]) -> list[object]:
    if isinstance(thing, functools.partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if inspect.ismethod(thing):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, FunctionType):
        return _named_by(thing, attributes)
    if isinstance(thing, Mapping):
        thing = list(thing.values())
    if isinstance(thing, list | tuple):
        return list(thing[:_MOST_ITEMS])
    if isinstance(thing, ModuleType | type) or source.is_framework_object(thing):
        return []
    methods = {name: item for kind in reversed(type(thing).__mro__) for name, item in vars(kind).items()}
    if isinstance(call := methods.get("__call__"), FunctionType):
        attributes |= _names(call.__code__)
    members = methods | getattr(thing, "__dict__", {})
    return [members[name] for name in sorted(members.keys() & {"__call__", *attributes})]


def _named_by(function: FunctionType, attributes: set[str]) -> list[object]:
    if not source.is_user_code(function.__code__, function.__globals__):
        return list(filter(None, [getattr(function, "__wrapped__", None)]))
    names = _names(function.__code__)
    attributes |= names
    parts = [function.__globals__[name] for name in sorted(names) if name in function.__globals__]
    return [*parts, *closure_of(function).values(), *(function.__defaults__ or ())]


def closure_of(function: FunctionType) -> dict[str, object]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # not assigned yet
            variables[name] = cell.cell_contents
    return variables


def _names(code: CodeType) -> set[str]:
    return {name for inner in source.nested_code(code) for name in inner.co_names}


def without_partial(function: object) -> object:
    while isinstance(function, functools.partial):
        function = function.func
    return function

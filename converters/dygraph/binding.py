"""Which parameter of a function each item of an input spec goes to."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from modelio.errors import ModelioError, suggest


@dataclass
class Binding:
    """Items are known by their index in the spec."""

    parameters: list[str]  # of each item; one that `*args` takes is x0, x1, ...
    positional: list[int]
    keywords: dict[str, int] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)  # where an item may not go where the user meant it to


def by_keyword(function: Callable[..., object], keys: Sequence[str]) -> Binding:
    """For a dict of specs."""
    binding = Binding(list(keys), [], {key: index for index, key in enumerate(keys)})
    signature = _signature_of(function)
    if signature is not None and (reason := _refusal(signature, binding)):
        unknown = [key for key in keys if key not in signature.parameters]
        hint = ""
        if unknown:
            hint = suggest(unknown[0], signature.parameters) or " For a parameter that is a dict, write [{...}]."
        raise ModelioError(f"a dict of specs gives keywords, which {_label(function)} cannot take: {reason}.{hint}")
    return binding


def by_name_or_position(function: Callable[..., object], names: Sequence[str | None]) -> Binding:
    """For a list of specs. One that is named after a parameter goes to it, and the rest fill the others in order."""
    signature = _signature_of(function)
    if signature is None:
        return _in_order([], len(names))
    binding = _by_name(signature, names)
    reason = _refusal(signature, binding)
    if not reason:
        binding.doubts = _doubts(signature, binding, names)
        return binding
    binding = _in_order(_slots(signature), len(names))
    if _refusal(signature, binding):
        raise ModelioError(f"the input spec has {len(names)} item(s), which {_label(function)} cannot take: {reason}")
    binding.doubts = [
        f"the input {name!r} is passed as `{parameter}`, since binding it to `{name}` fails ({reason})"
        for name, parameter in zip(names, binding.parameters)
        if name in signature.parameters and name != parameter
    ]
    return binding


def _in_order(slots: list[str], count: int) -> Binding:
    parameters = [*slots[:count], *(f"x{index}" for index in range(len(slots), count))]
    return Binding(parameters, list(range(count)))


def _by_name(signature: inspect.Signature, names: Sequence[str | None]) -> Binding:
    slots = _slots(signature)
    known = {*slots, *(name for name, item in signature.parameters.items() if item.kind is item.KEYWORD_ONLY)}
    items: dict[str, int] = {}
    for index, name in enumerate(names):
        if name is not None and name in known:
            items.setdefault(name, index)
    rest = [index for index in range(len(names)) if index not in items.values()]
    free = [slot for slot in slots if slot not in items]
    items.update(zip(free, rest))
    surplus = []
    for index in rest[len(free) :]:
        name = names[index]
        if name and name not in items and not _has(signature, inspect.Parameter.VAR_POSITIONAL):
            items[name] = index  # for `**kwargs`
        else:
            surplus.append(index)
    parameter_of = {index: parameter for parameter, index in items.items()}
    positional = []
    for slot in slots:
        if slot not in items:
            break
        positional.append(items.pop(slot))
    parameters = [parameter_of.get(index, f"x{index}") for index in range(len(names))]
    return Binding(parameters, [*positional, *surplus], items)


def _doubts(signature: inspect.Signature, binding: Binding, names: Sequence[str | None]) -> list[str]:
    """A name that is no parameter's is routine, unless it lands on an optional one while another may be meant."""
    unfilled = [name for name in signature.parameters if name not in binding.parameters]
    doubts = []
    for name, parameter in list(zip(names, binding.parameters))[1:]:
        declared = signature.parameters.get(parameter)
        if not name or name == parameter or declared is None or declared.default is declared.empty:
            continue
        closest = difflib.get_close_matches(name, [parameter, *unfilled], n=1)
        if closest and closest != [parameter]:
            doubts.append(f"the input {name!r} is passed as `{parameter}`, though its name is like `{closest[0]}`")
        elif not closest and _has(signature, inspect.Parameter.VAR_KEYWORD):
            doubts.append(f"the input {name!r} is passed as `{parameter}`, and not as a keyword")
    return doubts


def _signature_of(function: Callable[..., object]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def _slots(signature: inspect.Signature) -> list[str]:
    """The parameters that can be filled by position."""
    return [name for name, item in signature.parameters.items() if item.kind < item.VAR_POSITIONAL]


def _has(signature: inspect.Signature, kind: object) -> bool:
    return any(item.kind is kind for item in signature.parameters.values())


def _refusal(signature: inspect.Signature, binding: Binding) -> str:
    """Why such a call would fail; empty if it would not."""
    try:
        signature.bind(*binding.positional, **binding.keywords)
    except TypeError as error:
        return str(error)
    return ""


def _label(function: Callable[..., object]) -> str:
    return getattr(function, "__qualname__", type(function).__name__)

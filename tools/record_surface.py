"""Print the public functions, classes and flags of the modelio on the path, as JSON: python -m tools.record_surface

tests/data/released/ holds what this printed for each release, and tests/test_released_surface.py keeps to it.
"""

import enum
import inspect
import json
from types import ModuleType
from typing import Any

import click

import modelio
from modelio.cli import main


def parameters(function: Any) -> list[list[str]]:
    """The name, kind and default of each parameter."""
    try:
        listed = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in, such as an exception's constructor
        return []
    return [[p.name, p.kind.name, "required" if p.default is p.empty else repr(p.default)] for p in listed]


def names(module: ModuleType) -> dict[str, list[list[str]]]:
    """Each public name, and each member that a class of ours defines, with its parameters."""
    found: dict[str, list[list[str]]] = {}
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if isinstance(value, ModuleType):
            found |= names(value)
            continue
        found[path] = [] if isinstance(value, enum.EnumType) else parameters(value)
        owners = value.__mro__ if inspect.isclass(value) else ()
        for member in (key for owner in owners if owner.__module__.startswith("modelio") for key in vars(owner)):
            if not member.startswith("_") or member == "__call__":
                held = getattr(value, member)
                found[f"{path}.{member}"] = parameters(held) if inspect.isroutine(held) else []
    return found


def verbs() -> dict[str, dict[str, Any]]:
    """Each verb's arguments in order, and what each spelling of an option takes."""
    context, found = click.Context(main), {}
    for verb in main.list_commands(context):
        command = main.get_command(context, verb)
        assert command is not None
        options = {}
        for option in command.params:
            if isinstance(option, click.Option):
                takes = {"flag": option.is_flag, "repeats": option.multiple, "required": option.required}
                choices = [str(choice) for choice in getattr(option.type, "choices", ())]
                options |= dict.fromkeys(option.opts + option.secondary_opts, takes | {"choices": choices})
        arguments = [[p.nargs, p.required] for p in command.params if isinstance(p, click.Argument)]
        found[verb] = {"arguments": arguments, "options": options}
    return found


def _one_entry_a_line(entries: dict[str, Any]) -> str:
    return "{\n" + ",\n".join(f"{json.dumps(key)}: {json.dumps(entries[key])}" for key in sorted(entries)) + "\n}"


if __name__ == "__main__":
    print(f'{{"names": {_one_entry_a_line(names(modelio))},\n"verbs": {_one_entry_a_line(verbs())}}}')

"""Options that the verbs share."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

# No existence check: a model may be given by its prefix, and a missing file is a failure, not wrong usage.
PATH = click.Path(path_type=Path, readable=False)

force_option = click.option("--force", "-f", is_flag=True, help="Replace files that exist.")
params_option = click.option("--params", type=PATH, help="The weights file, if it is not beside the program.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _shapes(_context: click.Context, _option: click.Parameter, entries: tuple[str, ...]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for entry in entries:
        name, _, dims = entry.rpartition("=")
        if not name or not dims:
            raise click.BadParameter(f"{entry!r} is not of the form NAME=DIMS, such as x=1,3,224,224.")
        sizes = re.findall(r"[^,x×\s]+", dims.strip("[]() ").lower())
        if not all(re.fullmatch(r"\d{1,18}|-1|\?|none", size) for size in sizes):
            raise click.BadParameter(f"{dims!r} is not a shape. Write sizes with commas and -1 for any: -1,3,224,224")
        shapes[name] = tuple(int(size) if size.isdecimal() else -1 for size in sizes)
    return shapes


def shape_option(purpose: str) -> Callable[[Command], Command]:
    """`--shape`, as the parameter `shapes`: a dict from name to sizes, in which -1 is a free size."""
    return click.option("--shape", "shapes", multiple=True, callback=_shapes, metavar="NAME=DIMS...", help=purpose)


fetch_option = click.option(
    "--fetch", multiple=True, metavar="VAR...", help="Variables to give in place of the outputs."
)

"""Options that take several words: `--at a b` is `--at a --at b`, for each option whose metavar ends in "..."."""

from __future__ import annotations

import glob
import os

import click


def expand_lists(context: click.Context, words: list[str]) -> list[str]:
    """Repeat the option before each further word of a list. Arguments may follow a list."""
    params = context.command.params
    lists = {name for param in params if (param.metavar or "").endswith("...") for name in param.opts}
    arguments = [param for param in params if isinstance(param, click.Argument)]
    takes_many_paths = any(argument.nargs == -1 for argument in arguments)
    expanded: list[str] = []
    added: list[int] = []
    option = None
    for word in words:
        if word == "--" or option == "--":
            option = "--"
        elif word.startswith("-"):
            option = word.partition("=")[0]
        elif option in lists and expanded[-1] != option:
            if takes_many_paths and _names_files(word):  # counting cannot tell where such a list ends
                option = None
            else:
                added.append(len(expanded))
                expanded.append(option)
        expanded.append(word)
    while added and arguments and not _is_given(arguments[-1], context, expanded):
        del expanded[added.pop()]
    return expanded


def _names_files(word: str) -> bool:
    """Whether a word is a path, a model's prefix or address, or a pattern that matches something."""
    if "://" in word or any(os.path.lexists(os.path.expanduser(word) + end) for end in ("", ".json", ".pdmodel")):
        return True
    return next(glob.iglob(os.path.expanduser(word), recursive=True), None) is not None


def _is_given(argument: click.Argument, context: click.Context, words: list[str]) -> bool:
    values, _, _ = context.command.make_parser(context).parse_args(list(words))
    value = values.get(argument.name or "")
    return isinstance(value, str | tuple) and bool(value)

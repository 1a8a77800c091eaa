"""Nested arguments and results: their leaves, and the names that dict keys give to them."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

Route = tuple[str | int, ...]  # from the root to a leaf: a key or field as text, a position as a number


def flatten(tree: object, *, sort_keys: bool = False) -> list[tuple[Route, object]]:
    """The leaves of lists, tuples, dicts and dataclasses. Paddle's order is that of sorted keys."""
    return list(_leaves(tree, (), sort_keys))


def _leaves(tree: object, route: Route, sort_keys: bool) -> Iterator[tuple[Route, object]]:
    parts: list[tuple[str | int, object]]
    if isinstance(tree, Mapping):
        keys = list(tree)
        if sort_keys:
            keys.sort(key=lambda key: (isinstance(key, str), key))
        parts = [(str(key), tree[key]) for key in keys]
    elif isinstance(tree, Sequence) and not isinstance(tree, str | bytes) and not _is_ours(tree):
        parts = list(enumerate(tree))
    elif dataclasses.is_dataclass(tree) and not isinstance(tree, type) and not _is_ours(tree):
        parts = [(field.name, getattr(tree, field.name, None)) for field in dataclasses.fields(tree)]
    else:
        yield route, tree
        return
    for step, part in parts:
        yield from _leaves(part, (*route, step), sort_keys)


def _is_ours(value: object) -> bool:
    return type(value).__module__.startswith("modelio.")


def key_name(route: Route) -> str:
    """A leaf's name, from its first key on: "past_0" for `[{"past": [x]}]`. Empty where no key leads to it."""
    first = next((index for index, step in enumerate(route) if isinstance(step, str)), len(route))
    return "_".join(map(str, route[first:]))


def output_names(routes: Sequence[Route], taken: Collection[str]) -> list[str]:
    """A name for each output that a key leads to, distinct from the rest and from `taken`; else an empty one."""
    wanted = list(map(key_name, routes))
    counts, used, names = Counter(wanted), set(taken), []
    for index, name in enumerate(wanted):
        if name and counts[name] > 1:
            name = f"{name}_{index}"
        while name and name in used:
            name += "_out"
        used.add(name)
        names.append(name)
    return names

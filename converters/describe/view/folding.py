"""Ops folded into layers. A layer is a run of consecutive ops, so the folded graph has no cycle."""

from __future__ import annotations

import itertools
import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

# The page lays out each group by itself, so this bound keeps it quick on any model.
MAX_CHILDREN = 32
_MAX_DEPTH = 12
_WEIGHT_ENDING = re.compile(r"(\.[wb]_\d+.*|[._](weights?|bias|scale|offset|mean|variance))$")

LayerPath = tuple[str, ...]


class _Item(NamedTuple):
    tree: Any  # an op's number, or {"name": ..., "children": [...]}
    last: int  # the place of its last op
    first_name: str
    last_name: str


def layer_paths(scopes: Sequence[str], weights: Sequence[Sequence[str]], keys: Mapping[str, str]) -> list[LayerPath]:
    """Each op's layer: from the scopes that Paddle recorded, or else from the names of the weights that it uses."""
    paths = [tuple(name for name in scope.split("/") if name and not name.startswith("__")) for scope in scopes]
    if len(set(paths) - {()}) > 1:
        return [path[:_MAX_DEPTH] for path in _between_neighbours(paths)]
    paths = []
    path: LayerPath = ()
    for names in weights:
        if names:  # an op without weights, such as an activation, goes with the layer before it
            key = keys.get(names[0], "")
            path = tuple(key.split(".")[:-1])[:_MAX_DEPTH] or (_WEIGHT_ENDING.sub("", names[0]),)
        paths.append(path)
    return paths


def _between_neighbours(paths: list[LayerPath]) -> list[LayerPath]:
    """An op with no scope belongs to the layer that holds the ops on both its sides."""

    def latest(last: LayerPath, path: LayerPath) -> LayerPath:
        return path or last

    before, after = itertools.accumulate(paths, latest), list(itertools.accumulate(paths[::-1], latest))[::-1]
    return [tuple(os.path.commonprefix([one, other])) for one, other in zip(before, after)]


def fold(paths: Sequence[LayerPath], widths: Sequence[int], first_number: int) -> list[Any]:
    """The top level of the tree. `widths` counts the tensors alive after each op."""

    def level(places: Sequence[int], depth: int) -> list[_Item]:
        items = []
        for names, grouped in itertools.groupby(places, lambda place: paths[place][depth : depth + 1]):
            run, name = list(grouped), "".join(names)
            if not names or len(run) == 1:
                items += [_Item(first_number + place, place, name, name) for place in run]
                continue
            inner = level(run, depth + 1)
            tree = {"name": name, "children": [item.tree for item in inner]}
            if len(inner) == 1:
                tree = inner[0].tree | {"name": f"{name}/{inner[0].tree['name']}"}
            items.append(_Item(tree, run[-1], name, name))
        while len(items) > MAX_CHILDREN:
            items = _stretches(items, widths)
        return items

    return [item.tree for item in level(range(len(paths)), 0)]


def _stretches(items: list[_Item], widths: Sequence[int]) -> list[_Item]:
    """Too many items in a row, gathered into stretches that end where few tensors cross."""
    aim = min(max(math.ceil(len(items) / 16), 8), MAX_CHILDREN * 2 // 3)
    stretches, start = [], 0
    while start < len(items):
        ends = range(start + aim // 2, start + aim * 3 // 2 + 1)
        if ends[-1] >= len(items):
            end = len(items)
        else:
            end = min(ends, key=lambda end: (widths[items[end - 1].last], abs(end - start - aim)))
        run, start = items[start:end], end
        names = [name for item in run for name in (item.first_name, item.last_name) if name] or [""]
        label = f"{names[0]} … {names[-1]}" if names[0] != names[-1] else names[0] and f"{names[0]} …"
        tree = {"name": label, "children": [item.tree for item in run]}
        stretches.append(run[0] if len(run) == 1 else _Item(tree, run[-1].last, names[0], names[-1]))
    return stretches

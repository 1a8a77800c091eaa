"""Variables and results whose type depends on the way that a condition or loop went."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from modelio.converters.dygraph import source
from modelio.converters.dygraph.eager import Run, Runner
from modelio.converters.dygraph.instrument import Site
from modelio.converters.dygraph.kinds import Suspect
from modelio.converters.dygraph.source import Place
from modelio.converters.dygraph.taint import Flow

_SIDES = {"if": ("true", "false"), "loop": ("before", "after")}


def variable_suspects(runner: Runner, steered: set[Site], flows: list[tuple[str, Flow]]) -> Iterator[Suspect]:
    held: dict[tuple[Site, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for record in runner.records:
        for site, outcome, name, kind in record.joins:
            held[site, name][outcome].add(kind)
    statements = {
        (file, node.lineno, node.col_offset): (node, flow)
        for file, flow in flows
        for node in flow.nodes
        if isinstance(node, ast.If | ast.IfExp | ast.For | ast.While)
    }
    for (site, name), by_outcome in sorted(held.items()):
        position = site.file, site.line, site.column
        if site not in steered or position not in statements:
            continue
        node, flow = statements[position]
        first, second = (by_outcome[side] for side in _SIDES[site.kind])
        if not first or not second or first == second:
            continue
        if isinstance(node, ast.IfExp) or flow.read_after(node, name):
            yield from _disagreement(site, node, name, min(first - second or first), min(second - first or second))


def _disagreement(site: Site, node: ast.AST, name: str, one: str, other: str) -> Iterator[Suspect]:
    if site.kind == "loop":
        if "unset" not in (one, other):
            names = [item for item in source.own_nodes(node) if isinstance(item, ast.Name) and item.id == name]
            line = min(item.lineno for item in names if isinstance(item.ctx, ast.Store))
            message = f"`{name}` is {one} before the loop and {other} after it"
            yield Suspect("branch-mismatch", Place(site.file, line), message, quiet=True)
    elif "unset" in (one, other):
        yield Suspect("one-branch-variable", site.place, f"`{name}` is assigned in one arm only, and used afterwards")
    else:
        what = f"`{name}`" if name else "the value"
        message = f"{what} is {one} when this holds, and {other} when it does not"
        yield Suspect("branch-mismatch", site.place, message, quiet=True)


def result_suspects(steered: set[Site], runs: list[Run]) -> Iterator[Suspect]:
    for site in sorted(steered):
        results: dict[str, set[str]] = defaultdict(set)
        for run in runs:
            if run.accepted and len(outcomes := run.record.outcomes.get(site, set())) == 1:
                results[min(outcomes)].add(", ".join(map(_output_kind, run.outputs)))
        if results["true"] and results["false"] and results["true"].isdisjoint(results["false"]):
            one, other = min(results["true"]), min(results["false"])
            message = f"the result is {one} when this holds, and {other} when it does not"
            yield Suspect("branch-mismatch", site.place, message)


def _output_kind(output: object) -> str:
    return f"{output.dtype} of rank {output.ndim}" if isinstance(output, np.ndarray) else type(output).__name__

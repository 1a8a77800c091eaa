"""Expands the nodes that stand for Paddle's corner cases: `emit.exactly`, `emit.guard` and `emit.check`."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import Builder
from modelio.converters.onnx.ir.graph import OWN_DOMAIN, Graph, Lowered, Node, Tensor
from modelio.converters.onnx.ir.stages import after_stage


def _holds(graph: Graph, *ops: str) -> bool:
    return any(node.domain == OWN_DOMAIN and node.op in ops for node in graph.walk())


def choose_exact(graph: Graph) -> None:
    """Exact(exact, plain) -> exact"""
    if _holds(graph, "Exact"):
        graph.bypass(lambda node: node.inputs[0] if node.op == "Exact" else None)
        graph.prune()
        after_stage("choosing the exact expansions", graph)


def choose_plain(lowered: Lowered) -> None:
    """Exact(exact, plain) -> plain, Guard(x, ok) -> x, and Check(ok) -> nothing. It notes what is given up."""
    graph = lowered.graph

    def plain_form(node: Node) -> Tensor | None:
        if node.op != "Exact":
            return None
        lowered.give_up(node.origin, node.attrs["keeps"])
        return node.inputs[1]

    graph.bypass(plain_form)
    graph.prune()
    for node in graph.walk():
        if node.domain == OWN_DOMAIN:
            lowered.give_up(node.origin, f"the run fails if {node.failure}")
        node.is_assertion = False
    graph.bypass(lambda node: node.inputs[0] if node.op == "Guard" else None)
    graph.prune()
    after_stage("choosing the plain expansions", graph)


def expand_checks(graph: Graph) -> None:
    """Guard and Check -> a Reshape that fails unless the condition holds."""
    if _holds(graph, "Guard", "Check"):
        _expand_checks(graph)
        after_stage("expanding the checks", graph)


def _expand_checks(graph: Graph) -> None:
    nodes, graph.nodes = graph.nodes, []
    with Builder(graph) as builder:
        for node in nodes:
            for inner in node.subgraphs():
                _expand_checks(inner)
            if node.domain == OWN_DOMAIN and node.op in ("Guard", "Check"):
                builder.origin = node.origin
                g.expand_check(node)
            else:
                graph.nodes.append(node)

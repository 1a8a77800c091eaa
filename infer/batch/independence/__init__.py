"""Proves from the lowered graph that a batch gives each row what the row gives alone.

Each tensor gets one of the facts in `facts.py`, from those of its node's inputs. An op without a rule mixes rows.
The proof is about batches that run without an error; the rows of one that fails are tried apart.
"""

from __future__ import annotations

from modelio.converters.onnx.ir.graph import OWN_DOMAIN, Graph, Node
from modelio.infer.batch.independence import layers, movement, sizes
from modelio.infer.batch.independence.facts import SHARED, Fact, Facts, Mixed, NotProved, Sizes, Stacked

_RULES = layers.RULES | movement.RULES


def why_rows_may_mix(graph: Graph, fixed_batch: int | None = None) -> str:
    """Empty if every output is proved to be the rows' own outputs, joined along its first axis.

    The graph is used up.
    """
    # A guard hands its input on or fails the run, and an Exact is its first input wherever modelio runs it.
    graph.bypass(lambda node: node.inputs[0] if node.domain == OWN_DOMAIN and node.outputs else None)
    graph.prune()
    facts = Facts(fixed_batch)
    for tensor in graph.inputs:
        if not tensor.shape:
            return f"input {tensor.name!r} has no axis for the rows"
        facts[tensor] = Stacked(0, 1)
    for node in graph.nodes:
        results = _results(node, facts)
        for tensor, fact in zip(node.outputs, results):
            facts[tensor] = fact
    for tensor in graph.outputs:
        fact = facts[tensor]
        if isinstance(fact, Mixed):
            return f"{fact.node.origin or fact.node.op} may let a row's result depend on the rest of its batch"
        if not isinstance(fact, Stacked) or fact.axis != 0:
            return "the first axis of an output is not proved to count the rows"
    return ""


def _results(node: Node, facts: Facts) -> list[Fact]:
    count = len(node.outputs)
    read = [facts[tensor] for tensor in node.reads()]
    if mixed := next((fact for fact in read if isinstance(fact, Mixed)), None):
        return [mixed] * count
    try:
        if not _is_repeatable(node):
            raise NotProved
        if not any(isinstance(fact, Stacked | Sizes) for fact in read):
            sizes.fold(node, facts)
            return [SHARED] * count
        has_rows = any(isinstance(fact, Stacked) for fact in read)
        if node.op == "Shape" or (not has_rows and sizes.is_arithmetic(node)):
            return [sizes.result(node, facts)]
        if node.op not in _RULES:
            raise NotProved
        found = _RULES[node.op](node, facts)
    except NotProved:
        return [Mixed(node)] * count
    return found if isinstance(found, list) else [found] * count


def _is_repeatable(node: Node) -> bool:
    """Rows would share one draw of random numbers, and a NumPy kernel may do anything."""
    nodes = [node, *(inner for graph in node.subgraphs() for inner in graph.walk())]
    return not any(each.domain or each.is_random for each in nodes)

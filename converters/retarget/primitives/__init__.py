"""ONNX nodes expanded into Paddle's ops, a file per family.

An entry takes a node's inputs and attributes. It may append Paddle's ops (`pd`) and simpler ONNX nodes (`g`),
which are expanded in their turn.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import HOST_DOMAIN, Graph, Node
from modelio.converters.retarget import paddle_ops as pd
from modelio.converters.retarget.empty_results import padded_branches
from modelio.errors import InternalError, UnsupportedError
from modelio.registry import Registry

_EXPANSIONS = Registry[Callable[..., Any]]("expansion into Paddle's ops", __name__)
primitive = _EXPANSIONS.register


def expand(graph: Graph) -> None:
    """Leave only Paddle's ops, Identity, If and While in the graph."""
    pending, graph.nodes = graph.nodes[::-1], []
    while pending:
        node = pending.pop()
        if node.op == "If" and pd.generation() == 3:
            pending += padded_branches(node)[::-1]
        if node.domain == pd.DOMAIN or node.op in ("Identity", "If", "While"):
            for inner in node.subgraphs():
                expand(inner)
            graph.nodes.append(node)
        else:
            pending += _expansion(node)[::-1]


def _can_expand(node: Node) -> bool:
    """Whether there is an expansion, and it names each input and attribute that the node has."""
    if node.op not in _EXPANSIONS:
        return False
    try:
        _parameters(node.op).bind(*node.inputs, **node.attrs)
    except TypeError:
        return False
    return True


@functools.cache
def _parameters(op: str) -> inspect.Signature:
    return inspect.signature(_EXPANSIONS[op])


def _expansion(node: Node) -> list[Node]:
    builder = pd.builder()
    builder.origin = node.origin
    try:
        if node.domain == HOST_DOMAIN or not _can_expand(node):
            g.refuse(f"{builder.target.name} lacks it in this form, and its {node.op} step has no substitute there")
        with builder.subgraph() as part:
            made = _EXPANSIONS[node.op](*node.inputs, **node.attrs)
    except UnsupportedError as error:
        raise UnsupportedError(f"Cannot convert {node.origin or 'an input'}: {error}.") from error
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise InternalError(f"The expansion of {node.op} failed on {node.origin or 'an input'}: {error!r}") from error
    results = made if isinstance(made, list | tuple) else [made]
    part.nodes += [Node("Identity", [result], [out], {}) for result, out in zip(results, node.outputs)]
    part.outputs = node.outputs
    part.prune()
    return part.nodes

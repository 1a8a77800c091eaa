"""ONNX nodes spelled with Paddle's ops, a file per family.

An entry takes a node's inputs and attributes. It may append Paddle's ops (`pd`) and simpler ONNX nodes (`g`),
which are spelled in their turn.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, TypeVar

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import HOST_DOMAIN, Graph, Node
from modelio.converters.retarget import paddle_ops as pd
from modelio.errors import UnsupportedError

Function = TypeVar("Function", bound=Callable[..., Any])
_ENTRIES: dict[str, Callable[..., Any]] = {}


def primitive(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        _ENTRIES.update(dict.fromkeys(names, function))
        return function

    return register


@functools.cache
def _entries() -> dict[str, Callable[..., Any]]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return _ENTRIES


def expand(graph: Graph) -> None:
    """Leave only Paddle's ops, Identity, If and While in the graph."""
    pending, graph.nodes = graph.nodes[::-1], []
    while pending:
        node = pending.pop()
        if node.domain == pd.DOMAIN or node.op in ("Identity", "If", "While"):
            for inner in node.subgraphs():
                expand(inner)
            graph.nodes.append(node)
        else:
            pending += _spelled(node)[::-1]


def _spelled(node: Node) -> list[Node]:
    builder = pd.builder()
    builder.origin = node.origin
    try:
        if node.domain == HOST_DOMAIN or node.op not in _entries():
            g.refuse(f"{builder.target.name} lacks it in this form, and its {node.op} step has no substitute there")
        with builder.subgraph() as part:
            made = _entries()[node.op](*node.inputs, **node.attrs)
    except UnsupportedError as error:
        raise UnsupportedError(f"Cannot convert {node.origin or 'an input'}: {error}.") from error
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        reason = f"its {node.op} step cannot be spelled for {builder.target.name} ({error!r})"
        raise UnsupportedError(f"Cannot convert {node.origin or 'an input'}: {reason}.") from error
    results = made if isinstance(made, list | tuple) else [made]
    part.nodes += [Node("Identity", [result], [out], {}) for result, out in zip(results, node.outputs)]
    part.outputs = node.outputs
    part.prune()
    return part.nodes

"""Applies patterns to a graph.

A pattern looks at a node and back at what feeds it, and builds a replacement for its result with `emit`, or
returns None. Nodes are never changed, only replaced, so a wrong use count costs time but never a wrong result.
"""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import Builder, active
from modelio.converters.onnx.ir.graph import Graph, Node, Tensor
from modelio.converters.onnx.ir.stages import after_stage

Pattern: TypeAlias = "Callable[[Node, View], Tensor | list[Tensor] | None]"
Patterns: TypeAlias = Sequence[tuple[str, Pattern]]  # the ops at which a pattern starts, spaced, and the pattern
FOLDED_OPS = "Add Sub Mul Div Sqrt MatMul Expand Reshape Transpose Slice Concat Unsqueeze Squeeze ReduceSum Cast"
_FOLDED = frozenset(FOLDED_OPS.split())


class View:
    """What patterns may ask about the graph that is being rewritten."""

    def __init__(self, graph: Graph) -> None:
        self.uses = collections.Counter([t for node in graph.nodes for t in node.reads()] + graph.outputs)
        self.position: dict[Node, int] = {}  # of the nodes so far in this graph
        self._fixed: dict[Tensor, bool] = {}

    def maker(self, tensor: Tensor | None, *ops: str, uses: int = 1) -> Node | None:
        """The node that makes a tensor, if it is one of `ops` (or any) and nothing else needs that tensor."""
        node = tensor.node if tensor else None
        if node is None or node not in self.position or node.domain or len(node.outputs) > 1 or node.failure:
            return None
        return node if (not ops or node.op in ops) and self.uses[node.outputs[0]] <= uses else None

    @contextlib.contextmanager
    def coming_from(self, node: Node) -> Iterator[None]:
        """Credit what is built inside to the Paddle op of `node`, and not of the node being replaced."""
        builder = active()
        outer, builder.origin = builder.origin, node.origin
        yield
        builder.origin = outer

    def is_fixed(self, tensor: Tensor | None, depth: int = 24) -> bool:
        """Whether a tensor is computed from constants alone, so that ONNX Runtime folds it when it loads."""
        if tensor is None or tensor.const is not None:
            return True
        if tensor not in self._fixed:
            node = tensor.node
            plain = node is not None and node.op in _FOLDED and depth > 0
            self._fixed[tensor] = bool(node and plain and all(self.is_fixed(t, depth - 1) for t in node.inputs))
        return self._fixed[tensor]


def operands(node: Node) -> list[Tensor]:
    return [tensor for tensor in node.inputs if tensor is not None]


def apply_patterns(graph: Graph, patterns: Patterns, rounds: int = 4) -> None:
    by_op = collections.defaultdict(list)
    for ops, pattern in patterns:
        for op in ops.split():
            by_op[op].append(pattern)
    if not by_op or not any(node.op in by_op for node in graph.walk()):
        return
    is_changed = False
    for _ in range(rounds):
        replaced: dict[Tensor, Tensor] = {}
        _round(graph, by_op, replaced)
        if not replaced:
            break
        graph.prune()
        is_changed = True
    if is_changed:
        after_stage(", ".join(dict.fromkeys(_name(pattern) for _, pattern in patterns)), graph)


def _name(pattern: Pattern) -> str:
    return getattr(getattr(pattern, "func", pattern), "__name__", "a pattern")


def _round(graph: Graph, by_op: Mapping[str, list[Pattern]], replaced: dict[Tensor, Tensor]) -> None:
    view, nodes, graph.nodes = View(graph), graph.nodes, []
    with Builder(graph) as builder:
        for node in nodes:
            if replaced:
                node.inputs = [tensor and replaced.get(tensor, tensor) for tensor in node.inputs]
            for inner in node.subgraphs():
                _round(inner, by_op, replaced)
            builder.origin, count = node.origin, len(graph.nodes)
            if node.op not in by_op or node.domain or node.failure:
                view.position[node] = count
                graph.nodes.append(node)
                continue
            results = next((made for pattern in by_op[node.op] if (made := pattern(node, view))), [])
            if not results:
                graph.nodes.append(node)
            for old, new in zip(node.outputs, results if isinstance(results, list) else [results]):
                replaced[old] = new
                view.uses[new] += view.uses[old]
                if old.shape is not None:
                    g.assume(new, old.shape)
            view.position.update((made, n) for n, made in enumerate(graph.nodes[count:], count))
    graph.outputs = [replaced.get(tensor, tensor) for tensor in graph.outputs]

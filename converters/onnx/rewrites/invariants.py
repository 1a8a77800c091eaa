"""Moves work that is the same at every step out of a loop.

Before:  Loop { keys = MatMul(memory, W); state = f(keys, state) }
After:   keys = MatMul(memory, W); Loop { state = f(keys, state) }

A loop that takes no step must neither fail on that work nor pay for it. Unless a first step is certain, the work goes
into an If, whose other branch gives empty stand-ins that nothing reads.
"""

from __future__ import annotations

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import Builder
from modelio.converters.onnx.ir.folding import static_size
from modelio.converters.onnx.ir.graph import HOST_DOMAIN, Graph, Node, Tensor
from modelio.model import dtypes

_TRIFLE = 64  # elements; work on no more than this saves less than an If costs


def hoist(graph: Graph) -> None:
    """Inner loops come first, so that work can leave several loops."""
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        for inner in node.subgraphs():
            hoist(inner)
        if node.op == "Loop" and not node.domain:
            _hoist_from(node, graph)
        graph.nodes.append(node)


def _hoist_from(loop: Node, outer: Graph) -> None:
    body = loop.attrs["body"]
    _read_unchanged_variables_outside(loop, body)
    constant, invariant = _classify(body)
    limit, condition = loop.inputs[:2]
    is_certain = all(gate is None or (gate.const is not None and np.all(gate.const > 0)) for gate in (limit, condition))
    if not (invariant and (is_certain or any(map(_is_real_work, invariant)))):
        return
    moving = set(invariant)
    body.nodes = [node for node in body.nodes if node not in moving]
    made = {tensor for node in invariant for tensor in node.outputs}
    body.prune()
    wanted = [tensor for tensor in body.captures() if tensor in made]
    if not wanted:
        return
    # Each side keeps its own constants, which the runtime folds and packs; a result of an If would be neither.
    copies, copy_of = _copied(constant)
    work = Graph([], copies + invariant, wanted)
    work.drop_identities(copy_of)
    work.prune()
    if is_certain:
        outer.nodes += work.nodes
        results = work.outputs
    else:
        results = _only_if_it_steps(loop, work, outer)
    body.drop_identities(dict(zip(wanted, results, strict=True)))


def _read_unchanged_variables_outside(loop: Node, body: Graph) -> None:
    """A variable that each step hands on as it came is its first value throughout."""
    variables = zip(body.inputs[2:], body.outputs[1:], loop.inputs[2:])
    unchanged = {given: first for given, result, first in variables if result is given and first is not None}
    if plain := {given: first for given, first in unchanged.items() if not given.is_sequence}:
        outputs = body.outputs
        body.drop_identities(dict(plain))
        body.outputs = [old if old in plain else new for old, new in zip(outputs, body.outputs)]


def _classify(body: Graph) -> tuple[list[Node], list[Node]]:
    """The nodes that read constants alone, and the others that give the same at every step."""
    varying, from_constants = set(body.inputs), set[Tensor]()
    constant, invariant = [], []
    for node in body.nodes:
        reads = node.reads()
        if not varying.isdisjoint(reads) or not _may_move(node):
            varying.update(node.outputs)
        elif not node.subgraphs() and all(tensor.const is not None or tensor in from_constants for tensor in reads):
            from_constants.update(node.outputs)
            constant.append(node)
        else:
            invariant.append(node)
    return constant, invariant


def _may_move(node: Node) -> bool:
    """A user's NumPy kernel may keep state, and an assertion has no result to move it by."""
    if node.is_assertion or any(tensor.is_sequence for tensor in node.outputs):
        return False
    return not any(inner.is_random or inner.domain == HOST_DOMAIN for inner in Graph(nodes=[node]).walk())


def _is_real_work(node: Node) -> bool:
    sizes = [static_size(tensor.shape) for tensor in node.reads() + node.outputs]
    return node.op != "Shape" and any(size is None or size > _TRIFLE for size in sizes)


def _copied(nodes: list[Node]) -> tuple[list[Node], dict[Tensor, Tensor]]:
    """New nodes that still read the old tensors, and the new tensor for each old one."""
    copies: list[Node] = []
    copy_of: dict[Tensor, Tensor] = {}
    for node in nodes:
        copy = Node(node.op, list(node.inputs), [], node.attrs, node.origin, node.domain, node.failure)
        copy.outputs = [Tensor(old.dtype, old.shape, old.const, copy, items=old.items) for old in node.outputs]
        copy_of.update(zip(node.outputs, copy.outputs))
        copies.append(copy)
    return copies, copy_of


def _only_if_it_steps(loop: Node, work: Graph, outer: Graph) -> list[Tensor]:
    limit, condition = loop.inputs[:2]
    stand_ins = [np.zeros([0] * len(t.shape or ()), dtypes.to_numpy(t.dtype)) for t in work.outputs]
    with Builder(outer) as builder:
        builder.origin = loop.origin
        steps = g.const(True) if condition is None else condition
        if limit is not None:
            steps = steps & (limit > 0)
        results = g.if_node(steps, work, Graph(outputs=[g.const(array) for array in stand_ins]))
    for result, tensor in zip(results, work.outputs):
        result.shape = tensor.shape  # true wherever it is read
    return results

"""Derivatives of If and Loop. A body's inner values are out of reach afterwards, so the backward pass redoes it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from modelio.converters.onnx.gradients.movement import gather_gradient
from modelio.converters.onnx.gradients.reverse import joint_derivative, operand, or_zeros, vjp, watch
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import active
from modelio.converters.onnx.ir.graph import Graph, Node, Tensor
from modelio.model import dtypes


def _replay(graph: Graph, given: dict[Tensor, Tensor], watched: Sequence[Tensor] = ()) -> list[Tensor]:
    """Append a copy of the graph's nodes, except those whose results are `given`, and return its outputs."""
    for node in graph.nodes:
        if all(tensor in given for tensor in node.outputs):
            continue
        if node.is_random:
            g.refuse("it draws random numbers in a nested branch or loop")
        attrs = {
            name: _copied(value, given) if isinstance(value, Graph) else value for name, value in node.attrs.items()
        }
        inputs = [tensor and given.get(tensor, tensor) for tensor in node.inputs]
        outputs = [replace(tensor) for tensor in node.outputs]
        active().append(Node(node.op, inputs, outputs, attrs, node.origin, node.domain, node.failure))
        given.update((old, watch(new) if old in watched else new) for old, new in zip(node.outputs, outputs))
    return [given.get(tensor, tensor) for tensor in graph.outputs]


def _copied(graph: Graph, given: dict[Tensor, Tensor]) -> Graph:
    with active().subgraph() as copy:
        copy.inputs = [replace(tensor) for tensor in graph.inputs]
        copy.outputs = _replay(graph, given | dict(zip(graph.inputs, copy.inputs)))
    return copy


def _draws(graph: Graph) -> list[Tensor]:
    return [node.outputs[0] for node in graph.nodes if node.is_random]


def _add_result(node: Node, result: Tensor, *yielded: Tensor) -> Tensor:
    for graph, tensor in zip(node.subgraphs(), yielded, strict=True):
        graph.outputs.append(tensor)
    result.node = node
    node.outputs.append(result)
    return result


@joint_derivative("If")
def _if(node: Node, dys: list[Tensor | None], xs: list[Tensor]) -> list[Tensor]:
    def backward(graph: Graph) -> list[Tensor]:
        given = {x: watch(x) for x in xs}
        for draw in _draws(graph):
            yielded = [draw if arm is graph else g.const(0, draw.dtype) for arm in node.subgraphs()]
            given[draw] = g.assume(watch(_add_result(node, Tensor(draw.dtype), *yielded)), draw.dims)
        ys = _replay(graph, given)[: len(dys)]
        found = vjp(ys, [dy and watch(dy) for dy in dys], [given[x] for x in xs])
        return list(map(or_zeros, found, xs))

    return g.branch(
        operand(node), lambda: backward(node.attrs["then_branch"]), lambda: backward(node.attrs["else_branch"])
    )


def _row_readers(body: Graph, x: Tensor) -> list[Node]:
    """The Gathers by which a body takes one row of x at each step, if it reads x in no other way."""
    readers = [node for node in body.nodes if x in node.reads() and node.op not in ("Shape", "Size")]
    takes_rows = all(n.op == "Gather" and operand(n, 1).shape == () and not n.attrs.get("axis") for n in readers)
    return readers if takes_rows and x not in body.outputs else []


@joint_derivative("Loop")
def _loop(node: Node, dys: list[Tensor | None], xs: list[Tensor]) -> list[Tensor | None]:
    """Keep the state before each step, and take the steps again from the last to the first.

    The gradients of rows are stacked and scattered once, as adding up whole tensors would take quadratic time.
    """
    body: Graph = node.attrs["body"]
    step, _, *state = body.inputs
    if any(tensor.is_sequence for tensor in state):
        g.refuse("there is no rule for the gradient of a loop that carries a tensor array")
    history = {
        kept: _add_result(node, Tensor(kept.dtype, None if kept.shape is None else (None, *kept.dims)), kept)
        for kept in (step, *state, *_draws(body))
    }
    count = g.dim(history[step], 0)
    floats = [n for n, tensor in enumerate(state) if dtypes.is_float(tensor.dtype)]
    captured = set(body.captures())
    readers = {x: _row_readers(body, x) for x in xs if x in captured}
    whole = [x for x, found in readers.items() if not found]
    rows = [reader for found in readers.values() for reader in found]

    def backward(done: Tensor, *carried: Tensor) -> list[Tensor]:
        now = count - 1 - done
        given = {kept: watch(g.gather(stack, now)) for kept, stack in history.items()}
        given |= {x: watch(x) for x in whole} | {body.inputs[1]: g.const(True)}
        row_values = [reader.outputs[0] for reader in rows]
        _, *results = _replay(body, given, row_values)
        ys = [results[n] for n in floats] + results[len(state) : len(dys)]
        seeds = [*carried[: len(floats)], *(dy and g.gather(dy, now) for dy in dys[len(state) :])]
        targets = [given[x] for x in (*(state[n] for n in floats), *whole, *row_values)]
        found = list(map(or_zeros, vjp(ys, seeds, targets), targets))
        for n in range(len(floats), len(carried)):
            found[n] = found[n] + carried[n]
        return found + [given.get(operand(reader, 1), operand(reader, 1)) for reader in rows]

    start = [or_zeros(dys[n], node.outputs[n]) for n in floats] + [g.full_like(x, 0) for x in whole]
    made = g.loop(count, start, backward)
    parts = list(zip([*(operand(node, 2 + n) for n in floats), *whole], made))
    for reader, stack, places in zip(rows, made[len(start) :], made[len(start) + len(rows) :]):
        parts.append((operand(reader), gather_gradient(operand(reader), places, stack, 0)))
    totals: dict[Tensor, Tensor] = {}
    for x, dx in parts:
        totals[x] = totals[x] + dx if x in totals else dx
    return [totals.get(x) for x in xs]

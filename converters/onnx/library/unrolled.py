"""An ONNX LSTM, GRU or RNN node as a Loop of primitives: for gradients, conversion, and forms that cuDNN lacks."""

from __future__ import annotations

from collections.abc import Sequence

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.library.cells import gates, scan

DEFAULT_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_UNDERSTOOD = {"hidden_size", "direction", "activations", "linear_before_reset"}


def as_loop(node: Node) -> list[Tensor]:
    """Build all results of the node's op in the active builder, whether or not the node has them."""
    if unknown := sorted(node.attrs.keys() - _UNDERSTOOD):
        g.refuse(f"a recurrence with {unknown[0]} cannot be unrolled")
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[
        node.attrs.get("direction", "forward")
    ]
    directions = [_direction(node, index, backward) for index, backward in enumerate(backwards)]
    steps, *last = zip(*directions)
    return [g.stack(steps, 1), *(g.stack(parts, 0) for parts in last)]


def _direction(node: Node, index: int, backward: bool) -> list[Tensor]:
    """Every step's hidden state, then the last states."""
    x, rest = node.inputs[0], (node.inputs[1:] + [None] * 5)[:7]
    lengths, size = rest.pop(3), node.attrs["hidden_size"]
    w, r, bias, h0, c0, peepholes = (tensor and g.gather(tensor, index) for tensor in rest)
    assert x and w and r
    count = len(DEFAULT_ACTIVATIONS[node.op])
    activations = node.attrs.get("activations", DEFAULT_ACTIVATIONS[node.op] * 2)[index * count :][:count]
    input_bias, state_bias = gates(bias, 2) if bias else (None, None)
    projected, recurrent = x @ g.transpose(w, [1, 0]), g.transpose(r, [1, 0])
    projected = projected + input_bias if input_bias else projected
    zeros = g.full([g.dim(x, 1), size], 0, x.dtype)
    state = [h0 or zeros, c0 or zeros] if node.op == "LSTM" else [h0 or zeros]
    positions = g.arange(g.dim(x, 0))
    live = lengths and g.unsqueeze(g.unsqueeze(positions, 1) < g.cast(lengths, "int64"), 2)
    # Going backwards, a short sequence just holds its first state until its own last step comes.
    order = g.flip(positions, 0) if backward else positions

    def cell(_step: Tensor, at: Tensor, *previous: Tensor) -> Sequence[Tensor]:
        row = g.gather(projected, at)
        if node.op == "GRU":
            new = [_gru(row, previous[0], recurrent, state_bias, activations, node.attrs.get("linear_before_reset", 0))]
        else:
            total = row + _dense(previous[0], recurrent, state_bias)
            new = _lstm(total, previous[1], peepholes, activations) if count == 3 else [g.op(activations[0], total)]
        return [g.where(g.gather(live, at), a, b) for a, b in zip(new, previous)] if live else new

    results = scan(order, state, cell)
    last, hidden = results[: len(state)], results[len(state)]
    hidden = g.flip(hidden, 0) if backward else hidden
    if lengths and live:  # as ONNX Runtime: zeros past a sequence's end, and for the states of an empty one
        hidden, last = g.where(live, hidden, 0), [g.where(g.unsqueeze(lengths, 1) > 0, part, 0) for part in last]
    return [hidden, *last]


def _dense(x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    return x @ weights + bias if bias else x @ weights


def _lstm(total: Tensor, cell: Tensor, peepholes: Tensor | None, activations: Sequence[str]) -> list[Tensor]:
    gate, candidate, squash = activations
    enter, leave, forget, new = gates(total, 4)
    if peepholes:
        to_enter, to_leave, to_forget = gates(peepholes, 3)
        enter, forget = enter + cell * to_enter, forget + cell * to_forget
    cell = g.op(gate, forget) * cell + g.op(gate, enter) * g.op(candidate, new)
    return [g.op(gate, leave + cell * to_leave if peepholes else leave) * g.op(squash, cell), cell]


def _gru(
    row: Tensor, hidden: Tensor, weights: Tensor, bias: Tensor | None, activations: Sequence[str], linear_first: int
) -> Tensor:
    sizes = [g.dim(weights, 0) * 2, g.dim(weights, 0)]
    (row_gates, row_new), (gate_weights, new_weights) = g.split(row, sizes, -1), g.split(weights, sizes, -1)
    gate_bias, new_bias = g.split(bias, sizes, -1) if bias else (None, None)
    keep, reset = gates(g.op(activations[0], row_gates + _dense(hidden, gate_weights, gate_bias)), 2)
    carried = (
        reset * _dense(hidden, new_weights, new_bias) if linear_first else _dense(reset * hidden, new_weights, new_bias)
    )
    return keep * hidden + (1 - keep) * g.op(activations[1], row_new + carried)

"""The LSTM and GRU ops of 1.x, over LoD tensors or for one step. Their input is already projected to the gates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.library import cells, lod
from modelio.converters.onnx.library.cells import Activation
from modelio.converters.onnx.lowering.lod_passage import Sequences
from modelio.converters.onnx.lowering.rules import rule

_LSTM_ORDER = (1, 3, 2, 0)  # Paddle has candidate, input, forget, output; ONNX input, output, forget, candidate
_QUANTIZED = ("use_seq", "force_fp32_output", "scale_data", "shift_data", "scale_weights")  # read by oneDNN only


def _maker(x: Tensor) -> Node | None:
    while x.node and x.node.op == "Identity" and not x.node.attrs and x.node.inputs[0]:
        x = x.node.inputs[0]
    return x.node


def _as_projection(x: Tensor, bias: Tensor, width: int) -> tuple[Tensor, Tensor, Tensor]:
    """Rows, a matrix and a bias that give x + bias.

    ONNX's kernels always project their input, so they take over the `fc` that made x, if one did.
    """
    node, extra = _maker(x), None
    if node and node.op == "Add" and (term := node.inputs[1]) and term.shape in ((width,), (1, width)):
        node, extra = _maker(node.inputs[0] or x), g.reshape(term, [width])
    if node and node.op == "MatMul":
        rows, matrix = node.inputs
        if rows and matrix and rows.shape and matrix.shape and rows.rank == 2 and matrix.shape[1:] == (width,):
            return rows, matrix, bias if extra is None else bias + extra
    return x, g.const(np.eye(width), x.dtype), bias


def _offsets(x: Tensor, width: int) -> Tensor:
    """Checked against the rows before the `fc`, or the check alone would keep that in the graph."""
    rows, _, _ = _as_projection(x, g.const(0, x.dtype), width)
    return lod.checked_offsets(g.alias(rows, x.lod))


def _first_state(given: Tensor | None, level: Tensor, size: g.Size, dtype: str) -> Tensor:
    return given or g.full([lod.count(level), size], 0, dtype)


def _size(weight: Tensor, axis: int) -> int:
    size = g.dim(weight, axis)
    if not isinstance(size, int):
        g.refuse("its hidden size is not known before the run")
    return size


def _run_kernel(
    kind: str,
    x: Tensor,
    level: Tensor,
    reverse: bool,
    weights: list[Tensor],
    rest: list[Tensor | None],
    acts: list[str],
) -> Tensor:
    """`weights` are those of the input, of the state, and the bias, in ONNX's gate order along the last axis."""
    w, r, bias = weights
    w, r = (g.unsqueeze(g.transpose(matrix, [1, 0]), 0) for matrix in (w, r))
    bias = g.unsqueeze(g.concat([bias, g.full_like(bias, 0)], 0), 0)
    others = [part and g.unsqueeze(part, 0) for part in rest]
    steps, lengths = lod.to_steps(x, level, reverse), g.cast(lod.lengths(level), "int32")
    y = cells.kernel(kind, steps, w, r, bias, lengths, *others, activations=[name.title() for name in acts])[0]
    return lod.from_steps(g.squeeze(y, 1), level, reverse)


@dataclass(frozen=True)
class _Lstm:
    weight: Tensor
    bias: Tensor
    peepholes: list[Tensor]  # of the input, forget and output gates
    gate: str
    cell: str
    candidate: str
    clip: float = 0.0

    def step(self, row: Tensor, hidden: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        candidate, i, f, o = cells.gates(row + hidden @ self.weight, 4)
        if self.peepholes:
            i, f = i + memory * self.peepholes[0], f + memory * self.peepholes[1]
        i, f = cells.activate(self.gate, i), cells.activate(self.gate, f)
        memory = cells.activate(self.candidate, candidate) * i + memory * f
        if self.clip > 0:
            memory = g.clip(memory, -self.clip, self.clip)
        o = o + memory * self.peepholes[2] if self.peepholes else o
        return cells.activate(self.gate, o) * cells.activate(self.cell, memory), memory


def _split_bias(bias: Tensor, size: int, use_peepholes: bool) -> tuple[Tensor, list[Tensor]]:
    flat = g.reshape(bias, [-1])
    peepholes = [g.narrow(flat, 0, n * size, (n + 1) * size) for n in (4, 5, 6) if use_peepholes]
    return g.narrow(flat, 0, 0, 4 * size), peepholes


@rule("lstm", lod="keeps", needs=Sequences("input"))
def lstm(
    input: Tensor,
    h0: Tensor | None,
    c0: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    *,
    use_peepholes: bool,
    is_reverse: bool,
    gate_activation: Activation,
    cell_activation: Activation,
    candidate_activation: Activation,
) -> tuple[Tensor, Tensor]:
    size = _size(weight, 0)
    level = _offsets(input, 4 * size)
    unit = _Lstm(
        weight, *_split_bias(bias, size, use_peepholes), gate_activation, cell_activation, candidate_activation
    )
    state = [_first_state(part, level, size, input.dtype) for part in (h0, c0)]
    steps = lod.to_steps(input + unit.bias, level, is_reverse)
    made = cells.scan(steps, state, lambda _, *arguments: unit.step(*arguments))
    hidden, memory = (lod.from_steps(part, level, is_reverse) for part in made[2:])
    activations: list[str] = [gate_activation, candidate_activation, cell_activation]
    if cells.has_kernel(input, *activations):  # it gives no cell states, so the loop stays if those are used
        rows, matrix, offset = _as_projection(input, unit.bias, 4 * size)
        weights = [cells.reordered(part, _LSTM_ORDER, -1) for part in (matrix, weight, offset)]
        peepholes = g.concat([unit.peepholes[n] for n in (0, 2, 1)], 0) if use_peepholes else None
        hidden = _run_kernel("LSTM", rows, level, is_reverse, weights, [h0, c0, peepholes], activations)
    return g.alias(hidden, input.lod), g.alias(memory, input.lod)


@rule("legacy.lstmp", lod="keeps", needs=Sequences("input"))
def lstmp(
    input: Tensor,
    h0: Tensor | None,
    c0: Tensor | None,
    weight: Tensor,
    proj_weight: Tensor,
    bias: Tensor,
    *,
    use_peepholes: bool,
    is_reverse: bool,
    cell_clip: float,
    proj_clip: float,
    gate_activation: Activation,
    cell_activation: Activation,
    candidate_activation: Activation,
    proj_activation: Activation,
) -> tuple[Tensor, Tensor]:
    level, size = lod.checked_offsets(input), _size(proj_weight, 0)
    activations = (gate_activation, cell_activation, candidate_activation)
    unit = _Lstm(weight, *_split_bias(bias, size, use_peepholes), *activations, cell_clip)

    def step(_: Tensor, row: Tensor, projection: Tensor, memory: Tensor) -> list[Tensor]:
        hidden, memory = unit.step(row, projection, memory)
        projection = hidden @ proj_weight
        if proj_activation not in ("identity", ""):  # Paddle then applies the cell's activation, not this one
            projection = cells.activate(cell_activation, projection)
        return [g.clip(projection, -proj_clip, proj_clip) if proj_clip > 0 else projection, memory]

    state = [_first_state(h0, level, g.dim(weight, 0), input.dtype), _first_state(c0, level, size, input.dtype)]
    made = cells.scan(lod.to_steps(input + unit.bias, level, is_reverse), state, step)
    projection, memory = (g.alias(lod.from_steps(part, level, is_reverse), input.lod) for part in made[2:])
    return projection, memory


@rule("fusion_lstm", lod="keeps", needs=Sequences("x"), ignore=_QUANTIZED)
def fusion_lstm(
    x: Tensor,
    weight_x: Tensor,
    weight_h: Tensor,
    bias: Tensor,
    h0: Tensor | None,
    c0: Tensor | None,
    *,
    use_peepholes: bool,
    is_reverse: bool,
    gate_activation: Activation,
    cell_activation: Activation,
    candidate_activation: Activation,
) -> tuple[Tensor, Tensor]:
    return lstm(
        g.alias(x @ weight_x, x.lod),
        h0,
        c0,
        weight_h,
        bias,
        use_peepholes=use_peepholes,
        is_reverse=is_reverse,
        gate_activation=gate_activation,
        cell_activation=cell_activation,
        candidate_activation=candidate_activation,
    )


@rule("legacy.lstm_unit", lod="keeps")
def lstm_unit(x: Tensor, c_prev: Tensor, *, forget_bias: float) -> tuple[Tensor, Tensor]:
    i, f, o, candidate = cells.gates(x, 4)
    c = g.op("Sigmoid", f + forget_bias if forget_bias else f) * c_prev + g.op("Sigmoid", i) * g.op("Tanh", candidate)
    return c, g.op("Sigmoid", o) * g.op("Tanh", c)


@dataclass(frozen=True)
class _Gru:
    gate_weight: Tensor  # of the update and reset gates
    candidate_weight: Tensor
    gate: str
    candidate: str
    origin_mode: bool

    def step(self, row: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The activated gates, the old state after the reset gate, and the new state."""
        size = _size(self.candidate_weight, 0)
        gates, candidate = g.split(row, [2 * size, size], 1)
        gates = cells.activate(self.gate, gates + hidden @ self.gate_weight)
        update, reset = cells.gates(gates, 2)
        candidate = cells.activate(self.candidate, candidate + (reset * hidden) @ self.candidate_weight)
        start, end = (candidate, hidden) if self.origin_mode else (hidden, candidate)
        return g.concat([gates, candidate], 1), reset * hidden, start + update * (end - start)


def _split_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Whatever its shape says, the weight holds two matrices back to back."""
    size, flat = _size(weight, 0), g.reshape(weight, [-1])
    border = 2 * size * size
    return g.reshape(g.narrow(flat, 0, 0, border), [size, 2 * size]), g.reshape(g.narrow(flat, 0, border), [size, size])


@rule("gru", lod="keeps", needs=Sequences("input"))
def gru(
    input: Tensor,
    h0: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    *,
    activation: Activation,
    gate_activation: Activation,
    is_reverse: bool,
    origin_mode: bool,
) -> tuple[None, None, None, Tensor]:
    size = _size(weight, 0)
    level = _offsets(input, 3 * size)
    unit = _Gru(*_split_weight(weight), gate_activation, activation, origin_mode)
    bias = g.reshape(bias, [-1]) if bias else g.full([3 * size], 0, input.dtype)
    if cells.has_kernel(input, activation, gate_activation) and (origin_mode or gate_activation == "sigmoid"):
        rows, matrix, bias = _as_projection(input, bias, 3 * size)
        weights = [matrix, g.concat([unit.gate_weight, unit.candidate_weight], 1), bias]
        if not origin_mode:  # the update gate is one minus ONNX's, and 1 - sigmoid(x) is sigmoid(-x)
            weights = [part * np.repeat([-1.0, 1.0, 1.0], size) for part in weights]
        hidden = _run_kernel("GRU", rows, level, is_reverse, weights, [h0], [gate_activation, activation])
    else:
        steps, state = lod.to_steps(input + bias, level, is_reverse), _first_state(h0, level, size, input.dtype)
        states = cells.scan(steps, [state], lambda _, row, old: unit.step(row, old)[2:])[1]
        hidden = lod.from_steps(states, level, is_reverse)
    return None, None, None, g.alias(hidden, input.lod)


@rule("fusion_gru", lod="keeps", needs=Sequences("x"), ignore=_QUANTIZED)
def fusion_gru(
    x: Tensor,
    h0: Tensor | None,
    weight_x: Tensor,
    weight_h: Tensor,
    bias: Tensor | None,
    *,
    activation: Activation,
    gate_activation: Activation,
    is_reverse: bool,
    origin_mode: bool,
) -> tuple[Tensor | None, ...]:
    if origin_mode:
        g.warn("origin_mode has no effect, as in Paddle's own kernel; only its oneDNN kernel follows it.")
    return None, *gru(
        g.alias(x @ weight_x, x.lod),
        h0,
        weight_h,
        bias,
        activation=activation,
        gate_activation=gate_activation,
        is_reverse=is_reverse,
        origin_mode=False,
    )


@rule("gru_unit", lod="keeps")
def gru_unit(
    input: Tensor,
    hidden_prev: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *,
    activation: Literal[0, 1, 2, 3],
    gate_activation: Literal[0, 1, 2, 3],
    origin_mode: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    names = ("identity", "sigmoid", "tanh", "relu")
    unit = _Gru(*_split_weight(weight), names[gate_activation], names[activation], origin_mode)
    return unit.step(input + bias if bias else input, hidden_prev)

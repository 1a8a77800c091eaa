"""ONNX's recurrent layers as loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from modelio.converters.onnx import cells
from modelio.converters.onnx import emit as g
from modelio.converters.onnx.graph import Tensor
from modelio.converters.retarget.primitives import primitive

_DEFAULT_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
Cell = Callable[..., list[Tensor]]


def _lstm(r: Tensor, bias: Tensor, peepholes: Tensor | None, acts: Sequence[str]) -> Cell:
    def cell(row: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        i, o, f, new = cells.gates(row + h @ r + bias, 4)
        if peepholes:
            to_i, to_o, to_f = cells.gates(peepholes, 3)
            i, f = i + to_i * c, f + to_f * c
        c = g.op(acts[0], f) * c + g.op(acts[0], i) * g.op(acts[1], new)
        return [g.op(acts[0], o + to_o * c if peepholes else o) * g.op(acts[2], c), c]

    return cell


def _gru(r: Tensor, bias: Tensor, linear_before_reset: int, acts: Sequence[str]) -> Cell:
    weights, biases = cells.gates(r, 3), cells.gates(bias, 3)

    def cell(row: Tensor, h: Tensor) -> list[Tensor]:
        *parts, new = cells.gates(row, 3)
        keep, reset = (g.op(acts[0], part + h @ weights[n] + biases[n]) for n, part in enumerate(parts))
        new += reset * (h @ weights[2] + biases[2]) if linear_before_reset else (reset * h) @ weights[2] + biases[2]
        return [(1 - keep) * g.op(acts[1], new) + keep * h]

    return cell


def _run(cell: Cell, rows: Tensor, state: list[Tensor], lengths: Tensor | None, is_backward: bool) -> list[Tensor]:
    """All hidden states, then the last states. Steps past a sequence's end change nothing and give zero."""
    count = g.dim(rows, 0)

    def body(step: Tensor, *before: Tensor) -> list[Tensor]:
        time = count - 1 - step if is_backward else step
        after = [g.assume(new, old.dims) for new, old in zip(cell(g.gather(rows, time), *before), before)]
        if lengths is None:
            return [*after, after[0]]
        is_inside = g.unsqueeze(time < g.cast(lengths, "int64"), 1)
        return [*(g.where(is_inside, new, old) for new, old in zip(after, before)), g.where(is_inside, after[0], 0)]

    *last, hidden = g.loop(count, state, body)
    return [g.flip(hidden, 0) if is_backward else hidden, *last]


def _recurrent(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    kind: str,
    hidden_size: int,
    direction: str = "forward",
    activations: Sequence[str] | None = None,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    sides, width = [], len(_DEFAULT_ACTIVATIONS[kind])
    for side in range(2 if direction == "bidirectional" else 1):
        acts = activations[side * width : (side + 1) * width] if activations else _DEFAULT_ACTIVATIONS[kind]
        forward, recurrent = (g.transpose(g.gather(weights, side), [1, 0]) for weights in (w, r))
        first, second = cells.gates(g.gather(b, side), 2) if b else [g.full([g.dim(r, 1)], 0, x.dtype)] * 2
        zeros = g.full([g.dim(x, 1), hidden_size], 0, x.dtype)
        state = [g.gather(given, side) if given else zeros for given in ((h, c) if kind == "LSTM" else (h,))]
        if kind == "LSTM":
            cell = _lstm(recurrent, second, peepholes and g.gather(peepholes, side), acts)
        elif kind == "GRU":
            cell = _gru(recurrent, second, linear_before_reset, acts)
        else:
            cell = partial(_simple, r=recurrent, bias=second, activation=acts[0])
        sides.append(_run(cell, x @ forward + first, state, lengths, side == 1 or direction == "reverse"))
    return [g.stack(parts, 0 if n else 1) for n, parts in enumerate(zip(*sides))]


def _simple(row: Tensor, h: Tensor, *, r: Tensor, bias: Tensor, activation: str) -> list[Tensor]:
    return [g.op(activation, row + h @ r + bias)]


for _kind in _DEFAULT_ACTIVATIONS:
    primitive(_kind)(partial(_recurrent, kind=_kind))

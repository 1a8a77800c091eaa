"""Stacked recurrent layers over padded batches: paddle.nn's LSTM, GRU and SimpleRNN."""

from __future__ import annotations

from typing import Literal

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import cells
from modelio.converters.onnx.lowering.rules import rule
from modelio.converters.onnx.ops.normalization import drop

# Where Paddle has each of ONNX's gates.
_GATE_ORDER = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2), "RNN_TANH": (0,), "RNN_RELU": (0,)}


@rule("rnn", lod="keeps", ignore=("dropout_state_in", "input_size", "hidden_size", "seed"))
def rnn(
    x: Tensor,
    pre_state: list[Tensor],
    weight_list: list[Tensor],
    sequence_length: Tensor | None = None,
    *,
    dropout_prob: float,
    is_bidirec: bool,
    num_layers: int,
    mode: Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"],
    is_test: bool,
) -> tuple[Tensor, None, list[Tensor]]:
    """`weight_list` has the input and hidden weights of each layer and direction in turn, then their biases."""
    directions = 2 if is_bidirec else 1
    first_bias = 2 * directions * num_layers
    if len(weight_list) not in (first_bias, 2 * first_bias):
        g.refuse(f"it has {len(weight_list)} weights, where its layers need {2 * first_bias}")
    biases = weight_list[first_bias:] or [g.full([g.dim(w, 0)], 0, w.dtype) for w in weight_list]
    lengths = sequence_length and g.minimum(g.ints(sequence_length), g.dim(x, 0))
    finals = []
    for layer in range(num_layers):
        x = drop(x, dropout_prob, is_test, "upscale_in_train")[0] if layer else x
        begin, end = layer * directions, (layer + 1) * directions
        weights = [[*weight_list[2 * n : 2 * n + 2], *biases[2 * n : 2 * n + 2]] for n in range(begin, end)]
        state = [part if num_layers == 1 else g.narrow(part, 0, begin, end) for part in pre_state]
        x, *final = (_layer if cells.has_kernel(x) else _layer_by_steps)(mode, x, state, weights, lengths)
        finals.append(final)
    return x, None, [g.concat(parts, 0) for parts in zip(*finals)]


def _layer(
    mode: str, x: Tensor, state: list[Tensor], weights: list[list[Tensor]], lengths: Tensor | None
) -> list[Tensor]:
    w, r, w_bias, r_bias = (
        g.stack([cells.reordered(part, _GATE_ORDER[mode]) for part in parts], 0) for parts in zip(*weights)
    )
    y, *final = cells.kernel(
        mode.partition("_")[0],
        x,
        w,
        r,
        g.concat([w_bias, r_bias], 1),
        lengths and g.cast(lengths, "int32"),
        *state,
        direction="bidirectional" if len(weights) == 2 else None,
        linear_before_reset=1 if mode == "GRU" else None,
        activations=["Relu"] * len(weights) if mode == "RNN_RELU" else None,
    )
    if lengths is not None:
        final = [
            g.exactly(g.where(g.unsqueeze(lengths > 0, 1), new, old), new, "an empty sequence keeps its first state")
            for new, old in zip(final, state)
        ]
    if len(weights) == 1:
        return [g.squeeze(y, 1), *final]
    return [g.op("Reshape", g.transpose(y, [0, 2, 1, 3]), g.ints([0, 0, 2 * g.dim(r, 2)])), *final]


def _layer_by_steps(
    mode: str, x: Tensor, state: list[Tensor], weights: list[list[Tensor]], lengths: Tensor | None
) -> list[Tensor]:
    live = g.unsqueeze(g.arange(g.dim(x, 0)), 1, 2) < (g.END if lengths is None else g.unsqueeze(lengths, 1))

    def direction(n: int) -> list[Tensor]:
        w, r, w_bias, r_bias = weights[n]
        steps, mask = (g.flip(part, 0) if n else part for part in (x @ g.transpose(w, [1, 0]) + w_bias, live))
        r = g.transpose(r, [1, 0])

        def cell(step: Tensor, row: Tensor, *old: Tensor) -> list[Tensor]:
            new = _cell(mode, row, old[0] @ r + r_bias, old[-1])
            return [g.where(g.gather(mask, step), a, b) for a, b in zip(new, old)]

        made = cells.scan(steps, [g.gather(part, n) for part in state], cell)
        y = g.where(mask, made[len(state)], 0)
        return [g.flip(y, 0) if n else y, *made[: len(state)]]

    outputs, *finals = zip(*map(direction, range(len(weights))))
    return [g.concat(outputs, 2), *(g.stack(parts, 0) for parts in finals)]


def _cell(mode: str, from_input: Tensor, from_hidden: Tensor, memory: Tensor) -> list[Tensor]:
    if mode == "LSTM":
        i, f, candidate, o = cells.gates(from_input + from_hidden, 4)
        c = g.op("Sigmoid", f) * memory + g.op("Sigmoid", i) * g.op("Tanh", candidate)
        return [g.op("Sigmoid", o) * g.op("Tanh", c), c]
    if mode == "GRU":
        (xr, xz, xc), (hr, hz, hc) = cells.gates(from_input, 3), cells.gates(from_hidden, 3)
        candidate = g.op("Tanh", xc + g.op("Sigmoid", xr + hr) * hc)
        return [(memory - candidate) * g.op("Sigmoid", xz + hz) + candidate]
    return [cells.activate(mode.removeprefix("RNN_").lower(), from_input + from_hidden)]


@rule("cudnn_lstm", lod="keeps", ignore=("seed",))
def cudnn_lstm(
    x: Tensor,
    init_h: Tensor,
    init_c: Tensor,
    w: Tensor | None = None,
    weight_list: list[Tensor] | None = None,
    sequence_length: Tensor | None = None,
    *,
    dropout_prob: float,
    is_bidirec: bool,
    hidden_size: int,
    num_layers: int,
    is_test: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """`w` is cuDNN's packing: the members of `weight_list`, flat and back to back."""
    if not weight_list:
        if w is None:
            g.refuse("it has no weights")
        directions, rows = 1 + is_bidirec, 4 * hidden_size
        widths = [g.dim(x, 2)] * directions + [directions * hidden_size] * directions * (num_layers - 1)
        shapes: list[list[g.Size]] = [[rows, size] for width in widths for size in (width, hidden_size)]
        weight_list, flat, start = [], g.reshape(w, [-1]), g.scalar(0)
        for shape in shapes + [[rows]] * len(shapes):
            weight_list.append(g.reshape(g.narrow(flat, 0, start, start + g.product(shape)), shape))
            start = start + g.product(shape)
    out, _, (last_h, last_c) = rnn(
        x,
        [init_h, init_c],
        weight_list,
        sequence_length,
        dropout_prob=dropout_prob,
        is_bidirec=is_bidirec,
        num_layers=num_layers,
        mode="LSTM",
        is_test=is_test,
    )
    return out, last_h, last_c

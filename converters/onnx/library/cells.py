"""Recurrences over [step, batch, feature] tensors: on ONNX's LSTM, GRU and RNN where those fit, else as a Loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor

Activation: TypeAlias = Literal["sigmoid", "tanh", "relu", "identity", ""]


def activate(name: str, x: Tensor) -> Tensor:
    return x if name in ("identity", "") else g.op(name.title(), x)


def has_kernel(x: Tensor, *activations: str) -> bool:
    """Whether ONNX Runtime's recurrent kernels can do it."""
    return x.dtype == "float32" and set(activations) <= {"sigmoid", "tanh", "relu"}


def gates(x: Tensor, count: int, axis: int = -1) -> list[Tensor]:
    return g.ops("Split", count, x, axis=axis, num_outputs=count) if count > 1 else [x]


def reordered(x: Tensor, order: Sequence[int], axis: int = 0) -> Tensor:
    """x with its equal blocks along an axis in another order."""
    size = g.dim(x, axis) // len(order)
    return g.concat([g.narrow(x, axis, n * size, (n + 1) * size) for n in order], axis)


def scan(steps: Tensor, state: Sequence[Tensor], cell: Callable[..., Sequence[Tensor]]) -> list[Tensor]:
    """Apply `cell(step number, row, *state)`, which gives the new state. Returns the last state, then all states."""

    def body(step: Tensor, *previous: Tensor) -> list[Tensor]:
        return [*cell(step, g.gather(steps, step), *previous)] * 2

    return g.loop(g.dim(steps, 0), state, body)


def kernel(kind: str, x: Tensor, w: Tensor, r: Tensor, *others: Tensor | None, **attrs: object) -> list[Tensor]:
    """An ONNX LSTM, GRU or RNN node."""
    hidden = g.dim(r, 2)
    if not isinstance(hidden, int):
        g.refuse("its hidden size is not known before the run")
    return g.ops(kind, 3 if kind == "LSTM" else 2, x, w, r, *others, hidden_size=hidden, **attrs)

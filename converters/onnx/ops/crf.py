"""Linear-chain conditional random fields."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import lod
from modelio.converters.onnx.lowering.lod_passage import Sequences
from modelio.converters.onnx.lowering.rules import rule


def _forward(steps: Tensor, sizes: Tensor, first: Tensor, transition: Tensor) -> tuple[Tensor, Tensor]:
    """Viterbi's scores after each sequence's last step, and for each step the best previous tags.

    `steps` is [step, batch, tag]. Past a sequence's end, and at step 0, a tag's predecessor is itself.
    """
    same, incoming = g.arange(g.dim(steps, 2)), g.transpose(transition, [1, 0])
    sizes = g.unsqueeze(sizes, 1)

    def body(step: Tensor, alpha: Tensor) -> list[Tensor]:
        totals, live = g.unsqueeze(alpha, 1) + incoming, (step < sizes) & (step > 0)
        best = g.op("ArgMax", totals, axis=2, keepdims=0)
        return [g.where(live, g.reduce("Max", totals, 2) + g.gather(steps, step), alpha), g.where(live, best, same)]

    alpha, history = g.loop(g.dim(steps, 0), [g.gather(steps, 0) + first], body)
    return alpha, history


def _backtrack(alpha: Tensor, history: Tensor) -> Tensor:
    """The best path, as [step, batch]."""
    history = g.flip(history, 0)

    def body(step: Tensor, tag: Tensor) -> list[Tensor]:
        return [g.op("GatherElements", g.gather(history, step), tag, axis=1), tag]

    path = g.loop(g.dim(history, 0), [g.op("ArgMax", alpha, axis=1, keepdims=1)], body)[1]
    return g.flip(g.squeeze(path, 2), 0)


def _checked_lengths(length: Tensor, padded: Tensor) -> Tensor:
    sizes = g.ints(length)
    return g.guard(sizes, sizes <= g.dim(padded, 1), "a length exceeds the padded length")


def _rows(transition: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """1.x keeps the scores of starting and of ending with each tag above the transitions."""
    return g.gather(transition, 0), g.gather(transition, 1), g.narrow(transition, 0, 2)


@rule("crf_decoding", lod="keeps", needs=Sequences("emission", unless_given="length"))
def crf_decoding(emission: Tensor, transition: Tensor, label: Tensor | None, length: Tensor | None) -> Tensor:
    """With a label, the result says where the path agrees with it."""
    first, last, between = _rows(transition)
    if length is None:
        level = lod.checked_offsets(emission)
        steps, sizes = lod.to_steps(emission, level), lod.lengths(level)
    else:
        steps, sizes = g.transpose(emission, [1, 0, 2]), _checked_lengths(length, emission)
    alpha, history = _forward(steps, sizes, first, between)
    path = _backtrack(alpha + last, history)
    path = g.unsqueeze(lod.from_steps(path, level), 1) if length is None else g.transpose(path, [1, 0])
    if label is not None:
        path = g.cast(g.equal(path, g.reshape(g.cast(label, "int64"), g.dims(path))), "int64")
    return path if length is None else g.where(g.arange(g.dim(path, 1)) < g.unsqueeze(sizes, 1), path, 0)


@rule("viterbi_decode", lod="keeps")
def viterbi_decode(
    potentials: Tensor, transition_params: Tensor, lengths: Tensor, *, include_bos_eos_tag: bool
) -> tuple[Tensor, Tensor]:
    sizes = _checked_lengths(lengths, potentials)
    longest = g.reduce("Max", sizes)
    steps = g.narrow(g.transpose(potentials, [1, 0, 2]), 0, 0, g.maximum(longest, 1))
    first = g.gather(transition_params, -1) if include_bos_eos_tag else g.const(0, potentials.dtype)
    alpha, history = _forward(steps, sizes, first, transition_params)
    if include_bos_eos_tag:
        alpha = g.where(g.unsqueeze(sizes, 1) > 0, alpha + g.gather(transition_params, -2), alpha)
    path = g.transpose(g.narrow(_backtrack(alpha, history), 0, 0, longest), [1, 0])
    return g.reduce("Max", alpha, 1), g.where(g.arange(longest) < g.unsqueeze(sizes, 1), path, 0)


@rule("legacy.linear_chain_crf", lod="own", needs=Sequences("emission", unless_given="length"))
def linear_chain_crf(
    emission: Tensor, transition: Tensor, label: Tensor, length: Tensor | None
) -> tuple[None, None, Tensor, Tensor]:
    """The last result is each sequence's negative log-likelihood."""
    first, last, between = _rows(transition)
    label = g.cast(label, "int64")
    if length is None:
        level = lod.checked_offsets(emission)
        steps, tags, sizes = lod.to_steps(emission, level), lod.to_steps(g.ints(label), level), lod.lengths(level)
    else:
        steps, sizes = g.transpose(emission, [1, 0, 2]), _checked_lengths(length, emission)
        tags = g.transpose(g.reshape(label, g.dims(emission)[:2]), [1, 0])
    live = g.unsqueeze(g.arange(g.dim(steps, 0)), 1) < sizes
    tags = g.where(live, tags, 0)

    def body(step: Tensor, alpha: Tensor) -> list[Tensor]:
        totals = g.reduce("LogSumExp", g.unsqueeze(alpha, 2) + between, 1) + g.gather(steps, step + 1)
        return [g.where(g.unsqueeze(g.gather(live, step + 1), 1), totals, alpha)]

    alpha = g.loop(g.dim(steps, 0) - 1, [g.gather(steps, 0) + first], body)[0]
    emitted = g.squeeze(g.op("GatherElements", steps, g.unsqueeze(tags, 2), axis=2), 2)
    moves = g.op("GatherND", between, g.stack([g.narrow(tags, 0, 0, -1), g.narrow(tags, 0, 1)], 2))
    scores = emitted + g.concat([g.gather(first, g.narrow(tags, 0, 0, 1)), moves], 0)
    final = g.squeeze(g.op("GatherElements", tags, g.unsqueeze(g.maximum(sizes - 1, 0), 0)), 0)
    score = g.reduce("Sum", g.where(live, scores, 0), 0) + g.gather(last, final)
    loss = g.where(sizes > 0, g.reduce("LogSumExp", alpha + last, 1) - score, 0)
    return None, None, g.op("Exp", transition), g.unsqueeze(loss, 1)

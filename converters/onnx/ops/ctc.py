"""Alignment of two sequences: CTC and transducer losses, CTC decoding and edit distance."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import lod
from modelio.converters.onnx.lowering.lod_passage import Sequences
from modelio.converters.onnx.lowering.rules import rule

_NEVER = -1e30  # the logarithm of zero; finite, so that differences of it are not NaN


def _padded(x: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
    """Tokens as [batch, step], and their numbers as [batch, 1], from a LoD tensor or a padded one."""
    if lengths is None:
        level = lod.checked_offsets(x)
        return g.transpose(lod.to_steps(g.ints(x), level), [1, 0]), g.unsqueeze(lod.lengths(level), 1)
    x, sizes = g.cast(g.op("Flatten", x), "int64"), g.unsqueeze(g.ints(lengths), 1)
    return x, g.guard(sizes, (sizes >= 0) & (sizes <= g.dim(x, 1)), "a length is negative or exceeds the padded length")


def _shifted(x: Tensor, fill: float, by: int = 1) -> Tensor:
    """Each row moved to the right."""
    return g.narrow(g.concat([g.full([g.dim(x, 0), by], fill, x.dtype), x], 1), 1, 0, -by)


def _log_sum(*terms: Tensor) -> Tensor:
    return g.reduce("LogSumExp", g.stack(terms, 0), 0)


def _pick(x: Tensor, columns: Tensor) -> Tensor:
    return g.op("GatherElements", x, columns, axis=x.rank - 1)


def _first_column(like: Tensor, others: float, dtype: str) -> Tensor:
    """A table of zeros in the first column and `others` in the rest."""
    return _shifted(g.full_like(like, others, dtype), 0)


@rule("ctc_align", lod="own", needs=Sequences("input", unless_given="input_length"))
def ctc_align(
    input: Tensor, input_length: Tensor | None, *, blank: int, merge_repeated: bool, padding_value: int
) -> tuple[Tensor, Tensor | None]:
    tokens, sizes = _padded(input, None if input.lod else input_length)
    batch, width = g.dims(tokens, rank=2)
    wanted = (g.arange(width) < sizes) & ~g.equal(tokens, blank)
    if merge_repeated:
        wanted = wanted & ~g.equal(tokens, _shifted(tokens, -1))
    counts = g.reduce("Sum", g.cast(wanted, "int64"), 1, keepdim=True)
    if input.lod:  # with nothing left, Paddle gives [[-1]]
        kept = g.gather(g.ints(tokens), g.true_indices(g.reshape(wanted, [-1])))
        kept = g.narrow(lod.with_spare_row(kept, -1), 0, 0, g.maximum(g.shape(kept), 1))
        return g.alias(g.cast(g.unsqueeze(kept, 1), input.dtype), [lod.from_lengths(counts)]), None
    targets = g.where(wanted, g.cumsum(g.cast(wanted, "int64"), 1, exclusive=True), g.scalar(width))
    out = g.op("ScatterElements", g.full([batch, width + 1], padding_value, "int64"), targets, tokens, axis=1)
    return g.cast(g.reshape(g.narrow(out, 1, 0, -1), g.dims(input)), input.dtype), g.cast(counts, input.dtype)


@rule("edit_distance", lod="own", needs=Sequences("hyps refs", unless_given="hypslength"))
def edit_distance(
    hyps: Tensor, refs: Tensor, hypslength: Tensor | None, refslength: Tensor | None, *, normalized: bool
) -> tuple[Tensor, Tensor]:
    """Fills the table by anti-diagonals, whose cells do not depend on each other."""
    (hyps, hyp_sizes), (refs, ref_sizes) = _padded(hyps, hypslength), _padded(refs, refslength)
    hyps, refs = (g.pad(x, {1: (1, 0)}) for x in (hyps, refs))
    used = g.arange(g.dim(hyps, 1))

    def body(step: Tensor, older: Tensor, old: Tensor, found: Tensor) -> list[Tensor]:
        differ = ~g.equal(hyps, g.gather(refs, g.clip(step + 1 - used, 0, g.dim(refs, 1) - 1), 1))
        replaced = _shifted(older, -_NEVER) + g.cast(differ, "float32")
        new = g.minimum(g.minimum(old, _shifted(old, -_NEVER)) + 1, replaced)
        return [old, new, g.where(g.equal(hyp_sizes + ref_sizes, step + 1), _pick(new, hyp_sizes), found)]

    start = [g.full_like(hyps, -_NEVER, "float32"), _first_column(hyps, -_NEVER, "float32")]
    found = g.loop(g.reduce("Max", hyp_sizes + ref_sizes), [*start, g.full_like(hyp_sizes, 0, "float32")], body)[2]
    if normalized:
        found = found / g.cast(g.guard(ref_sizes, ref_sizes > 0, "it normalizes by an empty reference"), "float32")
    return g.shape(hyps, 0, 1), found


def _checked_labels(labels: Tensor, sizes: Tensor, classes: g.Size) -> Tensor:
    labels = g.where(g.arange(g.dim(labels, 1)) < sizes, labels, 0)
    return g.guard(labels, (labels >= 0) & (labels < classes), "a label is not one of the classes")


@rule("warpctc", lod="own", needs=Sequences("logits label", unless_given="logits_length"), ignore=("norm_by_times",))
def warpctc(
    logits: Tensor, label: Tensor, logits_length: Tensor | None, labels_length: Tensor | None, *, blank: int
) -> Tensor:
    if logits_length is None:
        level = lod.checked_offsets(logits)
        logits, steps = lod.to_steps(g.op("Flatten", logits), level), g.unsqueeze(lod.lengths(level), 1)
    else:
        steps = g.unsqueeze(g.ints(logits_length), 1)
        steps = g.guard(steps, steps <= g.dim(logits, 0), "a length exceeds the padded length")
    labels, sizes = _padded(label, labels_length)
    labels = _checked_labels(labels, sizes, g.dim(logits, 2))
    # The states are the labels, with a blank before, between and after them.
    states = g.pad(g.op("Flatten", g.stack([g.full_like(labels, blank), labels], 2)), {1: (0, 1)}, blank)
    may_skip = ~g.equal(states, blank) & ~g.equal(states, _shifted(states, -1, 2))
    scores = g.op("LogSoftmax", logits, axis=2)

    def body(step: Tensor, alpha: Tensor) -> list[Tensor]:
        total = _log_sum(alpha, _shifted(alpha, _NEVER), g.where(may_skip, _shifted(alpha, _NEVER, 2), _NEVER))
        return [g.where(step < steps, total + _pick(g.gather(scores, step), states), alpha)]

    alpha = g.loop(g.dim(scores, 0), [_first_column(states, _NEVER, scores.dtype)], body)[0]
    total = _pick(_log_sum(alpha, _shifted(alpha, _NEVER)), 2 * sizes)
    return g.where(total < _NEVER / 2, 0, -total)  # Paddle gives 0 for labels that cannot fit


@rule("warprnnt", lod="keeps", ignore=("fastemit_lambda",))  # that changes the gradient only
def warprnnt(input: Tensor, label: Tensor, input_lengths: Tensor, label_lengths: Tensor, *, blank: int) -> Tensor:
    """As Paddle's CPU kernel does, it takes `input` for log-probabilities. It goes by anti-diagonals."""
    batch, frames, width, classes = g.dims(input, rank=4)
    labels, sizes = _padded(label, label_lengths)
    labels = g.pad(_checked_labels(labels, sizes, classes), {1: (0, 1)})
    emit = g.squeeze(_pick(input, g.expand(g.unsqueeze(labels, 1, 3), [batch, frames, width, 1])), 3)
    emit, wait = (g.op("Flatten", x) for x in (emit, g.gather(input, blank, 3)))
    ends = g.unsqueeze(g.ints(input_lengths), 1)
    ends = g.guard(ends, (ends > 0) & (ends <= frames), "a length is not positive or exceeds the padded length") + sizes
    emitted = g.arange(width)

    def body(step: Tensor, alpha: Tensor, found: Tensor) -> list[Tensor]:
        cells = g.clip(step - emitted, 0, frames - 1) * width + emitted
        waited = alpha + g.gather(wait, cells, 1)
        alpha = _log_sum(waited, _shifted(alpha + g.gather(emit, cells, 1), _NEVER))
        return [alpha, g.where(g.equal(ends, step + 1), _pick(waited, sizes), found)]

    start = [_first_column(labels, _NEVER, input.dtype), g.full_like(sizes, 0, input.dtype)]
    return -g.squeeze(g.loop(g.reduce("Max", ends), start, body)[1], 1)

"""Beam search. In its two LoD levels, a source holds prefixes and a prefix the candidates that continue it."""

from __future__ import annotations

import functools

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import arrays, lod
from modelio.converters.onnx.library.arrays import Array
from modelio.converters.onnx.lowering.lod_passage import Sequences
from modelio.converters.onnx.lowering.rules import rule


@rule("gather_tree", lod="keeps")
def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    steps, batch, width = g.dims(ids, rank=3)
    parents = g.guard(parents, (parents >= 0) & (parents < g.cast(width, parents.dtype)), "a parent is not a beam")

    def body(step: Tensor, beams: Tensor) -> list[Tensor]:
        return [g.op("GatherElements", g.gather(part, -1 - step), beams, axis=1) for part in (parents, ids)]

    path = g.loop(steps, [g.expand(g.arange(width, dtype=parents.dtype), [batch, width])], body)[1]
    return g.flip(path, 0)


def _flat(x: Tensor) -> Tensor:
    return g.reshape(x, [-1])


@rule("beam_search", lod="own", needs=Sequences("scores", levels=2))
def beam_search(
    pre_ids: Tensor,
    pre_scores: Tensor,
    ids: Tensor | None,
    scores: Tensor,
    *,
    level: int,
    beam_size: int,
    end_id: int,
    is_accumulated: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    if not 0 <= level < len(scores.lod):
        g.refuse(f"it works on LoD level {level}, but its scores have {len(scores.lod)} levels")
    sources = functools.reduce(lambda outer, inner: g.gather(inner, outer), scores.lod[level:])
    rows, width = g.dim(scores, 0), g.product(g.dims(scores)[1:])
    scores, pre_scores = g.reshape(scores, [rows, width]), g.reshape(pre_scores, [rows, 1])
    # A finished prefix has one candidate: the end token, at its old score.
    ended = g.equal(g.reshape(pre_ids, [rows, 1]), end_id)
    tokens = g.where(ended, end_id, g.reshape(ids, [rows, width]) if ids else g.expand(g.arange(width), [rows, width]))
    scores = g.where(ended, pre_scores, scores if is_accumulated else pre_scores + g.op("Log", scores))
    numbers = g.reshape(g.arange(rows * width), [rows, width])
    best = _best(g.where(ended & (g.arange(width) > 0), -1, numbers), scores, sources, beam_size)
    # A source is dropped one step after all its beams have ended.
    open_beams = ~g.gather(lod.with_spare_row(_flat(g.expand(ended, [rows, width])), 1), best)
    best = g.gather(_flat(best), g.true_indices(_flat((best >= 0) & g.any_(open_beams, 1, keepdim=True))))
    parents, order = g.ops("TopK", 2, best / width, g.shape(best), largest=0)
    best = g.unsqueeze(g.gather(best, order), 1)
    counts = g.op("ScatterElements", g.full([rows], 0, "int64"), parents, g.full_like(parents, 1), reduction="add")
    tokens, scores = (g.alias(g.gather(_flat(x), best), [sources, lod.from_lengths(counts)]) for x in (tokens, scores))
    return tokens, scores, g.cast(parents, "int32")


def _best(numbers: Tensor, scores: Tensor, sources: Tensor, beam_size: int) -> Tensor:
    """The numbers of each source's best candidates, or -1. Of equal scores, that of the later prefix wins."""
    numbers = g.op("Flatten", g.transpose(lod.to_steps(numbers + 1, sources, reverse=True), [1, 0, 2])) - 1
    keys = lod.with_spare_row(g.maximum(_flat(scores), float(np.finfo(scores.dtype).min)), -np.inf)
    count = g.minimum(g.shape(numbers, 1), beam_size)
    return g.op("GatherElements", numbers, g.ops("TopK", 2, g.gather(keys, numbers), count)[1], axis=1)


@rule("beam_search_decode", lod="own")
def beam_search_decode(ids: Array, scores: Array, *, beam_size: int, end_id: int) -> tuple[Tensor, Tensor]:
    """Follow each source's last candidates back to the start. Its sentences come out best first."""
    ids, scores = arrays.sequenced(ids), arrays.sequenced(scores)
    if len(ids.levels) != 2:
        g.refuse(f"its ids have {len(ids.levels)} LoD levels, where beam search makes 2")
    count = lod.items(arrays.read(ids, g.const(0)))

    def body(step: Tensor, at: Tensor, last_score: Tensor) -> list[Tensor]:
        step_ids, step_scores = arrays.read(ids, -1 - step), arrays.read(scores, -1 - step)
        sources, prefixes = step_ids.lod
        bounds = g.unsqueeze(g.gather(prefixes, sources), 1)
        fresh = lod.starts(bounds) + np.arange(beam_size)
        begun = g.narrow(at, 1, 0, 1) >= 0
        at = g.where(begun, at, g.where(fresh < g.narrow(bounds, 0, 1), fresh, -1))
        token, score = (g.gather(lod.with_spare_row(_flat(x)), at) for x in (step_ids, step_scores))
        wanted = (at >= 0) & ~(begun & g.equal(token, end_id))
        before = g.gather(lod.with_spare_row(lod.segment_ids(prefixes), -1), at)
        return [before, g.where(wanted & ~begun, score, last_score), token, score, wanted]

    start = [g.full([count, beam_size], -1, "int64"), g.full([count, beam_size], -np.inf, scores.values.dtype)]
    _, last_score, *steps = g.loop(arrays.length(ids), start, body)
    order = _flat(g.ops("TopK", 2, last_score, [beam_size])[1] + g.unsqueeze(g.arange(count) * beam_size, 1))
    tokens, values, wanted = (g.gather(g.transpose(g.op("Flatten", g.flip(x, 0)), [1, 0]), order) for x in steps)
    levels = [g.arange(count + 1) * beam_size, lod.from_lengths(g.reduce("Sum", g.cast(wanted, "int64"), 1))]
    tokens, values = (g.alias(g.gather(_flat(x), g.true_indices(_flat(wanted))), levels) for x in (tokens, values))
    return tokens, values

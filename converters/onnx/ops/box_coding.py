"""Boxes to and from deltas, and boxes compared with one another."""

from __future__ import annotations

from typing import Literal

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import boxes as geometry
from modelio.converters.onnx.library import lod
from modelio.converters.onnx.library.suppression import NOTHING, greedy_pairs
from modelio.converters.onnx.lowering.lod_passage import Keeps, Sequences
from modelio.converters.onnx.lowering.rules import rule


@rule("box_coder", lod=Keeps(source="target_box"))
def box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | None,
    target_box: Tensor,
    *,
    code_type: Literal["encode_center_size", "decode_center_size"],
    box_normalized: bool,
    axis: Literal[0, 1],
    variance: list[float],
) -> Tensor:
    extra = 0 if box_normalized else 1
    spread = prior_box_var or (g.const([variance], target_box.dtype) if variance else None)
    if code_type == "encode_center_size":
        low, high = geometry.halves(g.unsqueeze(target_box, 1))
        deltas = geometry.encode((low + high) * 0.5, geometry.plus(high - low, extra), prior_box, extra)
        return g.alias(deltas / spread if spread else deltas, target_box.lod)
    deltas = g.unsqueeze(spread, axis) * target_box if spread else target_box
    return geometry.decode(g.unsqueeze(prior_box, axis), deltas, extra)


@rule("box_clip", lod="keeps", needs=Sequences("input"))
def box_clip(input: Tensor, im_info: Tensor) -> Tensor:
    sizes = g.gather(geometry.unscaled_size(im_info), lod.segment_ids(lod.offsets(input)))
    return g.alias(geometry.clip_to_image(input, g.unsqueeze(sizes, *range(1, input.rank - 1)), 1), input.lod)


@rule("legacy.box_decoder_and_assign", lod="keeps")
def box_decoder_and_assign(
    prior_box: Tensor, prior_box_var: Tensor, target_box: Tensor, box_score: Tensor, *, box_clip: float
) -> tuple[Tensor, Tensor]:
    regions, classes = g.dims(box_score, rank=2)
    deltas = g.reshape(target_box, [regions, classes, 4]) * g.narrow(g.reshape(prior_box_var, [-1]), 0, 0, 4)
    priors = g.unsqueeze(prior_box, 1)
    decoded = geometry.decode(priors, deltas, 1, box_clip)
    # The prior takes the background's place, and wins only if no class scores above -1.
    best = g.op("ArgMax", g.pad(g.narrow(box_score, 1, 1), {1: (1, 0)}, -1), axis=1, keepdims=1)
    assigned = g.op("GatherND", g.concat([priors, g.narrow(decoded, 1, 1)], 1), best, batch_dims=1)
    return g.alias(g.reshape(decoded, [regions, classes * 4]), prior_box.lod), g.alias(assigned, prior_box.lod)


@rule("legacy.iou_similarity", lod="keeps")
def iou_similarity(x: Tensor, y: Tensor, *, box_normalized: bool) -> Tensor:
    common, union = geometry.intersection_and_union(g.unsqueeze(x, 1), y, 0 if box_normalized else 1)
    return g.alias(common / (union + 1e-10), x.lod)


@rule("bipartite_match", lod="drops")
def bipartite_match(
    dist_mat: Tensor, *, match_type: Literal["bipartite", "per_prediction"], dist_threshold: float
) -> tuple[Tensor, Tensor]:
    rows, real = geometry.padded_rows(dist_mat.lod[-1] if dist_mat.lod else g.ints([0, g.dim(dist_mat, 0)]))
    merit = g.gather(dist_mat, rows)
    merit = g.transpose(g.where(g.unsqueeze(real, 2) & (merit >= 1e-6), merit, NOTHING), [0, 2, 1])
    allowed = greedy_pairs(merit)
    if match_type == "per_prediction":
        allowed = allowed | (~g.any_(allowed, 2, keepdim=True) & (merit >= dist_threshold))
    merit = g.pad(g.where(allowed, merit, NOTHING), {2: (1, 0)}, 0)  # place 0 stands for no match
    return g.cast(g.op("ArgMax", merit, axis=2, keepdims=0) - 1, "int32"), g.reduce("Max", merit, 2)


@rule("legacy.polygon_box_transform", lod="keeps")
def polygon_box_transform(input: Tensor) -> Tensor:
    _, channels, height, width = g.dims(input, rank=4)
    holds_x = g.unsqueeze(g.equal(g.arange(channels) % 2, 0), 1, 2)
    places = g.where(holds_x, g.arange(width), g.unsqueeze(g.arange(height), 1))
    return g.cast(places * 4, input.dtype) - input

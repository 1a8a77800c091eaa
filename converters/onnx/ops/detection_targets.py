"""The samplers that pick a detector's training examples, one image at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import boxes as geometry
from modelio.converters.onnx.library import lod
from modelio.converters.onnx.library.suppression import flat, mask_at, top
from modelio.converters.onnx.lowering.rules import rule

_TIE = 1e-5  # overlaps this close count as equal


def _each_image(
    count: g.Size, kinds: Sequence[tuple[str, Sequence[int]]], sample: Callable[[Tensor], Sequence[Tensor]]
) -> list[Tensor]:
    """Join the images' results into LoD tensors. `kinds` has each result's dtype and the shape of its rows."""

    def step(image: Tensor, *so_far: Tensor) -> list[Tensor]:
        parts = [g.cast(part, dtype) for part, (dtype, _) in g.in_step(sample(image), kinds)]
        joined = [g.concat([old, new], 0) for old, new in zip(so_far, parts)]
        return [*joined, g.ints([g.dim(part, 0) for part in parts])]

    *results, lengths = g.loop(count, [g.const(np.zeros((0, *row)), dtype) for dtype, row in kinds], step)
    return [g.alias(result, [lod.from_lengths(g.gather(lengths, n, 1))]) for n, result in enumerate(results)]


def _rows_of(image: Tensor, x: Tensor, like: Tensor | None = None) -> Tensor:
    offsets = lod.offsets(like or x)
    return g.narrow(x, 0, g.gather(offsets, image), g.gather(offsets, image + 1))


def _overlaps(boxes: Tensor, truths: Tensor) -> Tensor:
    common, union = geometry.intersection_and_union(g.unsqueeze(boxes, 1), truths, 1)
    return g.where(common > 0, common / union, 0)


def _choose(eligible: Tensor, count: g.Size, at_random: bool) -> Tensor:
    """The positions of at most `count` eligible entries: the first ones, or any. -1 takes all."""
    places = g.true_indices(eligible)
    keys = g.op("RandomUniformLike", g.cast(places, "float32")) if at_random else -places
    return g.true_indices(mask_at(g.gather(places, top(keys, count)[1]), eligible))


def _deltas(sources: Tensor, truths: Tensor) -> Tensor:
    return geometry.encode(*geometry.centers_and_sizes(truths, 1), sources, 1)


@rule("legacy.rpn_target_assign", lod="keeps")
def rpn_target_assign(
    anchor: Tensor,
    gt_boxes: Tensor,
    is_crowd: Tensor,
    im_info: Tensor,
    *,
    rpn_batch_size_per_im: int,
    rpn_straddle_thresh: float,
    rpn_positive_overlap: float,
    rpn_negative_overlap: float,
    rpn_fg_fraction: float,
    use_random: bool,
) -> tuple[Tensor, ...]:
    limited = rpn_fg_fraction > 0 and rpn_batch_size_per_im > 0
    most_objects = int(np.float32(rpn_fg_fraction) * np.float32(rpn_batch_size_per_im)) if limited else -1
    margin = rpn_straddle_thresh if rpn_straddle_thresh >= 0 else math.inf

    def sample(image: Tensor) -> list[Tensor]:
        info, (low, high) = g.gather(im_info, image), geometry.halves(anchor)
        inside = g.true_indices(g.all_((low >= -margin) & (high < g.gather(info, [1, 0]) + margin), 1))
        single = g.true_indices(~g.cast(flat(_rows_of(image, is_crowd)), "bool"))
        anchors, truths = g.gather(anchor, inside), g.gather(_rows_of(image, gt_boxes), single) * g.gather(info, 2)
        overlaps = _overlaps(anchors, truths)
        best = g.reduce("Max", overlaps, 1)
        closest = g.any_(abs(overlaps - g.reduce("Max", overlaps, 0)) < _TIE, 1)
        picked = _choose(closest | (best >= rpn_positive_overlap), most_objects, use_random)
        room = rpn_batch_size_per_im - g.dim(picked, 0) if limited else -1
        background = _choose(best < rpn_negative_overlap, room, use_random)

        # An anchor picked as both is background; the first object stands in for it, with no weight.
        objects = g.true_indices(mask_at(picked, best) & ~mask_at(background, best))
        lost = g.dim(picked, 0) - g.dim(objects, 0)
        located = g.concat([g.gather(picked, g.full([lost], 0, "int64")), objects], 0)
        scored = g.concat([objects, background], 0)
        owners = g.op("ArgMax", g.pad(g.gather(overlaps, located), {1: (0, 1)}, -1), axis=1, keepdims=0)
        numbers = inside + image * g.dim(anchor, 0)
        return [
            g.gather(numbers, located),
            g.gather(numbers, scored),
            _deltas(g.gather(anchors, located), g.gather(truths, owners)),
            g.unsqueeze(g.arange(g.dim(scored, 0)) < g.dim(objects, 0), 1),
            g.unsqueeze(g.arange(g.dim(located, 0)), 1) >= g.full([4], lost, "int64"),
        ]

    kinds = [("int32", []), ("int32", []), (anchor.dtype, [4]), ("int32", [1]), (anchor.dtype, [4])]
    return tuple(_each_image(lod.count(lod.offsets(gt_boxes)), kinds, sample))


@rule("legacy.generate_proposal_labels", lod="keeps")
def generate_proposal_labels(
    rpn_rois: Tensor,
    gt_classes: Tensor,
    is_crowd: Tensor,
    gt_boxes: Tensor,
    im_info: Tensor,
    max_overlap: Tensor | None,
    *,
    batch_size_per_im: int,
    fg_fraction: float,
    fg_thresh: float,
    bg_thresh_hi: float,
    bg_thresh_lo: float,
    bbox_reg_weights: list[float],
    class_nums: int,
    use_random: bool,
    is_cascade_rcnn: bool,
    is_cls_agnostic: bool,
) -> tuple[Tensor, ...]:
    most_objects = -1 if is_cascade_rcnn else int(np.float32(fg_fraction) * np.float32(batch_size_per_im))

    def sample(image: Tensor) -> list[Tensor]:
        scale, truths = g.gather(g.gather(im_info, image), 2), _rows_of(image, gt_boxes)
        given = _rows_of(image, rpn_rois)
        if is_cascade_rcnn:
            earlier = max_overlap and flat(_rows_of(image, max_overlap, rpn_rois))
            boxes, usable = _later_stage_boxes(given, scale, truths, earlier)
        else:
            boxes, usable = g.concat([truths, given / scale], 0), g.const(True)
        usable = usable & (g.scalar(g.dim(given, 0)) > 0)
        overlaps = _overlaps(boxes, truths)
        highest = g.reduce("Max", overlaps, 1)
        crowds = g.true_indices(g.cast(flat(_rows_of(image, is_crowd)), "bool"))
        best = g.where(mask_at(crowds, highest), -1, highest)
        objects = _choose(usable & (best >= fg_thresh), most_objects, use_random)
        room = -1 if is_cascade_rcnn else batch_size_per_im - g.dim(objects, 0)
        background = _choose(usable & (best >= bg_thresh_lo) & (best < min(bg_thresh_hi, fg_thresh)), room, use_random)

        nearest = g.cast(g.gather(g.unsqueeze(highest, 1) - overlaps < _TIE, objects), "float32")
        owners = g.op("ArgMax", g.pad(nearest, {1: (0, 1)}), axis=1, keepdims=0)
        rest: dict[int, tuple[g.Size, g.Size]] = {0: (0, g.dim(background, 0))}
        labels = g.pad(g.gather(g.cast(flat(_rows_of(image, gt_classes)), "int64"), owners), rest)
        deltas = g.pad(_deltas(g.gather(boxes, objects), g.gather(truths, owners)) / bbox_reg_weights, rest)
        labels, column = g.unsqueeze(labels, 1), np.arange(4 * class_nums)
        used = (labels > 0) & g.equal(g.minimum(labels, 1) if is_cls_agnostic else labels, column // 4)
        chosen = g.concat([objects, background], 0)
        targets = g.where(used, g.gather(deltas, column % 4, 1), 0)
        return [g.gather(boxes, chosen) * scale, labels, targets, used, used, g.gather(highest, chosen)]

    dtype = rpn_rois.dtype
    kinds = [(dtype, [4]), ("int32", [1]), *[(dtype, [4 * class_nums])] * 3, (dtype, [])]
    return tuple(_each_image(lod.count(lod.offsets(rpn_rois)), kinds, sample))


def _later_stage_boxes(given: Tensor, scale: Tensor, truths: Tensor, earlier: Tensor | None) -> tuple[Tensor, Tensor]:
    """A cascade's candidates, and which count. `earlier` marks the last stage's true boxes, or they come first."""
    if earlier is None:
        boxes = g.concat([g.narrow(given, 0, 0, g.dim(truths, 0)), g.narrow(given, 0, g.dim(truths, 0)) / scale], 0)
        return boxes, g.all_(geometry.centers_and_sizes(boxes, 1)[1] > 0, 1)
    kept = g.all_(geometry.centers_and_sizes(given / scale, 1)[1] > 0, 1) & (earlier < 1)
    kept = g.concat([kept, ~g.any_(kept, 0, keepdim=True)], 0)  # one box of zeros stands for none
    return g.concat([truths, g.gather(g.pad(given / scale, {0: (0, 1)}), g.true_indices(kept))], 0), g.const(True)

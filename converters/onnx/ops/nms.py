"""Non-maximum suppression of detections. A result row is (class, score, *box)."""

from __future__ import annotations

import math

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import boxes as geometry
from modelio.converters.onnx.library import lod
from modelio.converters.onnx.library.suppression import (
    NOTHING,
    ODD_BOXES,
    best_of_image,
    candidates,
    flat,
    mask_at,
    suits_onnx,
    survivors,
    top,
)
from modelio.converters.onnx.lowering.rules import rule

_BLOCK = 128  # rows of an overlap matrix that are held at once


@rule("nms", lod="keeps")
def nms(x: Tensor, *, threshold: float) -> Tensor:
    if threshold < 0:
        g.refuse(f"threshold={threshold} is not implemented, only values from 0")
    x1, y1, x2, y2 = geometry.columns(x)
    solid = (x2 > x1) & (y2 > y1)
    return g.true_indices(survivors(x, solid, threshold, eta=1, extra=0, limit=-1) | ~solid)


def _foreground(scores: Tensor, background_label: int) -> Tensor:
    if background_label < 0:
        return scores
    return g.where(g.unsqueeze(g.equal(g.arange(g.dim(scores, 1)), background_label), 1), NOTHING, scores)


def _box_table(bboxes: Tensor) -> Tensor:
    return g.reshape(bboxes, [g.product(g.dims(bboxes)[:-1]), g.dim(bboxes, -1)])


def _image_starts(scores: Tensor) -> Tensor:
    return g.unsqueeze(g.arange(g.dim(scores, 0)) * g.dim(scores, 2), 1, 2)


def _detections(scores: Tensor, sources: Tensor, table: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """Result rows and box numbers, for flat positions in scores and sources of [images, classes, count]."""
    labels = positions / g.maximum(g.dim(scores, 2), 1) % g.dim(scores, 1)
    index = g.gather(flat(sources), positions)
    head = g.stack([g.cast(labels, scores.dtype), g.gather(flat(scores), positions)], 1)
    return g.concat([head, g.gather(table, index)], 1), g.unsqueeze(g.cast(index, "int32"), 1)


@rule("multiclass_nms3", lod="drops")
def multiclass_nms3(
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
) -> tuple[Tensor, Tensor, Tensor]:
    own_boxes = scores.rank == 2  # each class has boxes of its own, and images follow one another
    if own_boxes:
        offsets = geometry.image_offsets(bboxes, rois_num)
        rows, real = geometry.padded_rows(offsets)
        scores = g.transpose(g.where(g.unsqueeze(real, 2), g.gather(scores, rows), NOTHING), [0, 2, 1])
    images, classes, _ = g.dims(scores, rank=3)
    best, numbers = candidates(_foreground(scores, background_label), score_threshold, nms_top_k)
    if own_boxes:
        sources = (numbers + g.unsqueeze(lod.starts(offsets), 1, 2)) * classes + g.unsqueeze(g.arange(classes), 1)
        sources = g.where(best > NOTHING, sources, 0)
    else:
        sources = numbers + _image_starts(scores)
    table, extra = _box_table(bboxes), 0 if normalized else 1
    kept = survivors(
        g.gather(table, sources), best > NOTHING, nms_threshold, eta=nms_eta, extra=extra, limit=keep_top_k
    )
    if keep_top_k >= 0:
        kept = mask_at(best_of_image(g.where(kept, best, NOTHING), keep_top_k)[1], kept)
    positions = g.true_indices(flat(kept))
    if own_boxes:  # a class's rows then come in the order of their boxes
        keys = positions / g.maximum(g.dim(best, 2), 1) * g.dim(scores, 2) + g.gather(flat(numbers), positions)
        positions = g.gather(positions, top(-keys, -1)[1])
    counts = geometry.count_true(g.reshape(kept, [images, classes * g.dim(kept, 2)]), 1)
    exact = *_detections(best, sources, table, positions), g.cast(counts, "int32")
    if own_boxes or not suits_onnx(bboxes, nms_threshold, nms_eta) or scores.dtype != bboxes.dtype:
        return exact
    merit = _foreground(scores, background_label)
    if nms_top_k > 0 and nms_top_k < (scores.dims[2] or math.inf):
        merit = g.where(merit < g.narrow(top(merit, nms_top_k)[0], 2, -1), NOTHING, merit)
    limit = min((limit for limit in (nms_top_k, keep_top_k) if limit >= 0), default=g.dim(scores, 2))
    corners = bboxes + g.const([0.0, 0.0, extra, extra]) if extra else bboxes
    found = g.op("NonMaxSuppression", corners, merit, g.ints([limit]), [nms_threshold], [score_threshold])
    keeps = f"{ODD_BOXES}, and tied scores keep its order"
    rows, index, counts = map(g.exactly, exact, _selected(found, bboxes, scores, keep_top_k), [keeps] * 3)
    return rows, index, counts


def _selected(found: Tensor, bboxes: Tensor, scores: Tensor, keep_top_k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The results of `multiclass_nms3`, from the (image, class, box) rows that NonMaxSuppression gives."""
    images = g.unsqueeze(g.arange(g.dim(scores, 0)), 1)
    if keep_top_k >= 0:
        merit = g.op("GatherND", scores, found)
        if g.dim(scores, 0) == 1:
            chosen = top(merit, keep_top_k)[1]
        else:
            best, order = top(g.where(g.equal(g.gather(found, 0, 1), images), merit, NOTHING), keep_top_k)
            chosen = g.gather(flat(order), g.true_indices(flat(best > NOTHING)))
        found = g.gather(found, g.ops("TopK", 2, chosen, g.shape(chosen), largest=0)[0])
    image, label, box = g.split(found, [1, 1, 1], 1)
    index = box if g.dim(scores, 0) == 1 else image * g.dim(scores, 2) + box
    merit = g.unsqueeze(g.op("GatherND", scores, found), 1)
    rows = g.concat([g.cast(label, scores.dtype), merit, g.op("GatherND", _box_table(bboxes), index)], 1)
    counts = g.shape(found, 0, 1) if g.dim(scores, 0) == 1 else geometry.count_true(g.equal(flat(image), images), 1)
    return rows, g.cast(index, "int32"), g.cast(counts, "int32")


@rule("legacy.split_by_counts", lod="keeps")
def split_by_counts(x: Tensor, counts: Tensor) -> Tensor:
    """x as a LoD tensor whose sequences have these lengths."""
    return g.alias(x, [lod.from_lengths(counts)])


@rule("legacy.detections_or_marker", lod="keeps")
def detections_or_marker(x: Tensor, counts: Tensor) -> Tensor:
    """The oldest ops give [[-1]], as one sequence, where no image has a detection."""
    rows, offsets = g.branch(
        g.reduce("Sum", counts) > 0,
        lambda: [x, lod.from_lengths(counts)],
        lambda: [g.const([[-1]], x.dtype), g.ints([0, 1])],
    )
    return g.alias(rows, [offsets])


@rule("matrix_nms", lod="drops")
def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float,
    use_gaussian: bool,
    gaussian_sigma: float,
    background_label: int,
    normalized: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    if bboxes.dims[-1] not in (4, None):
        g.refuse(f"a box has {bboxes.dims[-1]} coordinates, not 4")
    floor = max(score_threshold, post_threshold) if post_threshold >= 0 else score_threshold
    best, numbers = candidates(_foreground(scores, background_label), floor, nms_top_k)
    sources, table = numbers + _image_starts(scores), _box_table(bboxes)
    sizes = flat(geometry.count_true(best > NOTHING, 2))
    crowded = g.true_indices(sizes > 1)
    real = g.true_indices(flat((best > NOTHING) & g.reshape(sizes > 1, [*g.dims(best)[:2], 1])))

    def one_class(step: Tensor, factors: Tensor) -> list[Tensor]:
        row = g.gather(crowded, step)
        start = row * g.dim(best, 2)
        boxes = g.gather(table, g.narrow(flat(sources), 0, start, start + g.gather(sizes, row)))
        return [g.concat([factors, _decay(boxes, 0 if normalized else 1, gaussian_sigma if use_gaussian else None)], 0)]

    (factors,) = g.loop(g.dim(crowded, 0), [g.const([], best.dtype)], one_class)
    decayed = g.op("ScatterElements", flat(best), real, g.gather(flat(best), real) * factors)
    decayed = g.reshape(g.where(decayed > post_threshold, decayed, NOTHING), g.dims(best))
    _, positions, counts = best_of_image(decayed, keep_top_k)
    return *_detections(decayed, sources, table, positions), g.cast(counts, "int32")


def _decay(boxes: Tensor, extra: float, sigma: float | None) -> Tensor:
    """What each ranked box's score is multiplied by, for its overlaps with better boxes."""

    def block(step: Tensor, worst: Tensor, factors: Tensor) -> list[Tensor]:
        start = step * _BLOCK
        seen = g.narrow(boxes, 0, 0, start + _BLOCK)
        overlap = geometry.suppression_overlap(g.unsqueeze(g.narrow(seen, 0, start), 1), seen, extra)
        overlap = g.op("Trilu", g.where(overlap > 0, overlap, 0), start - 1, upper=0)
        worst = g.concat([worst, g.reduce("Max", overlap, 1)], 0)
        if sigma is None:
            decay = (1 - overlap) / (1 - worst)
        else:
            decay = g.op("Exp", (worst * worst - overlap * overlap) * sigma)
        return [worst, g.concat([factors, g.reduce("Min", g.where(decay < 1, decay, 1), 1)], 0)]

    empty = g.const([], boxes.dtype)
    return g.loop((g.dim(boxes, 0) + (_BLOCK - 1)) // _BLOCK, [empty, empty], block)[1]


@rule("legacy.locality_aware_nms", lod="drops")
def locality_aware_nms(
    b_boxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
) -> Tensor:
    if scores.dims[1] not in (1, None):
        g.refuse("it is implemented for one class only")
    images, _, count = g.dims(scores, rank=3)
    weights = g.reshape(scores, [images, count, 1])

    def merge_next(step: Tensor, box: Tensor, weight: Tensor) -> list[Tensor]:
        """Neighbours that overlap become their weighted mean, which is given out where their run ends."""
        new_box, new_weight = (g.gather(x, g.minimum(step + 1, count - 1), 1) for x in (b_boxes, weights))
        overlap = g.unsqueeze(geometry.suppression_overlap(new_box, box, 0 if normalized else 1), 1)
        joins = (overlap > nms_threshold) & (step + 1 < count)
        total = new_weight + weight
        mean = (new_box * new_weight + box * weight) / total
        return [g.where(joins, mean, new_box), g.where(joins, total, new_weight), box, g.where(joins, NOTHING, weight)]

    _, _, merged, totals = g.loop(count, [g.gather(b_boxes, 0, 1), g.gather(weights, 0, 1)], merge_next)
    rows, _, counts = multiclass_nms3(
        g.transpose(merged, [1, 0, 2]),
        g.transpose(totals, [1, 2, 0]),
        None,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        nms_threshold=nms_threshold,
        normalized=normalized,
        nms_eta=nms_eta,
        background_label=background_label,
    )
    return detections_or_marker(rows, counts)


@rule("legacy.retinanet_detection_output", lod="drops")
def retinanet_detection_output(
    b_boxes: list[Tensor],
    scores: list[Tensor],
    anchors: list[Tensor],
    im_info: Tensor,
    *,
    score_threshold: float,
    nms_top_k: int,
    nms_threshold: float,
    nms_eta: float,
    keep_top_k: int,
) -> Tensor:
    images, _, classes = g.dims(scores[0], rank=3)
    found = []
    for level, (deltas, level_scores, level_anchors) in enumerate(g.in_step(b_boxes, scores, anchors)):
        count = g.dim(deltas, 1)
        threshold = score_threshold if level < len(scores) - 1 else 0.0
        ranked = candidates(g.reshape(level_scores, [images, 1, count * classes]), threshold, nms_top_k)
        best, numbers = (g.squeeze(x, 1) for x in ranked)
        places = numbers / classes
        chosen = g.gather(_box_table(deltas), places + g.unsqueeze(g.arange(images) * count, 1))
        found.append((best, numbers % classes, geometry.decode(g.gather(_box_table(level_anchors), places), chosen, 1)))
    best, labels, boxes = (g.concat(parts, 1) for parts in zip(*found))
    info = g.unsqueeze(im_info, 1)
    table = _box_table(geometry.clip_to_image(boxes / g.narrow(info, 2, 2, 3), geometry.unscaled_size(info), 1))
    of_class = g.equal(g.unsqueeze(labels, 1), g.unsqueeze(g.arange(classes), 1))
    by_class = g.where(of_class, g.unsqueeze(best, 1), NOTHING)
    best, numbers = candidates(by_class, NOTHING, -1)
    sources = numbers + _image_starts(by_class)
    kept = survivors(g.gather(table, sources), best > NOTHING, nms_threshold, eta=nms_eta, extra=1, limit=keep_top_k)
    _, positions, counts = best_of_image(g.where(kept, best, NOTHING), keep_top_k)
    return split_by_counts(_detections(best, sources, table, positions)[0] + [1, 0, 0, 0, 0, 0], counts)

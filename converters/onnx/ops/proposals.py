"""Region proposals, and their way to and from the levels of a feature pyramid."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import boxes as geometry
from modelio.converters.onnx.library import lod
from modelio.converters.onnx.library.suppression import flat, survivors, top
from modelio.converters.onnx.lowering.rules import rule


@rule("generate_proposals", lod="drops")
def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    im_shape: Tensor,
    anchors: Tensor,
    variances: Tensor,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool,
    im_scale: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """With `im_scale`, `min_size` is measured in the image as it was before scaling."""
    images, count = g.dim(scores, 0), g.product(g.dims(scores)[1:])
    best, order = top(g.reshape(g.transpose(scores, [0, 2, 3, 1]), [images, count]), pre_nms_top_n or -1)
    deltas = g.reshape(g.transpose(bbox_deltas, [0, 2, 3, 1]), [-1, 4])
    deltas = g.gather(deltas, order + g.unsqueeze(g.arange(images) * count, 1))
    anchors, variances = (g.gather(g.reshape(table, [-1, 4]), order) for table in (anchors, variances))
    extra, height_width = int(pixel_offset), g.unsqueeze(g.narrow(im_shape, 1, 0, 2), 1)
    boxes = geometry.decode(anchors, variances * deltas, extra, geometry.MAX_LOG_GROWTH)
    boxes = geometry.clip_to_image(boxes, height_width, extra)

    center, size = geometry.centers_and_sizes(boxes, extra)
    if im_scale is not None:
        low, high = geometry.halves(boxes)
        size = (high - low) / g.unsqueeze(im_scale, 1, 2) + 1
    fits = size >= max(min_size, 1.0)
    kept = g.all_(fits & (center <= g.flip(height_width, 2)) if pixel_offset else fits, 2)
    if nms_thresh > 0:
        kept = survivors(boxes, kept, nms_thresh, eta=eta, extra=extra, limit=post_nms_top_n or -1)

    # An image without a proposal gets one of zeros.
    kept = g.concat([kept, ~g.any_(kept, 1, keepdim=True)], 1)
    chosen, counts = g.true_indices(flat(kept)), geometry.count_true(kept, 1)
    rois = g.gather(g.reshape(g.pad(boxes, {1: (0, 1)}), [-1, 4]), chosen)
    return rois, g.gather(g.reshape(g.pad(best, {1: (0, 1)}), [-1, 1]), chosen), g.cast(counts, "int32")


@rule("legacy.generate_proposals", lod="drops")
def generate_proposals_v1(
    scores: Tensor,
    bbox_deltas: Tensor,
    im_info: Tensor,
    anchors: Tensor,
    variances: Tensor,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    rois, probs, counts = generate_proposals(
        scores,
        bbox_deltas,
        im_info,
        anchors,
        variances,
        pre_nms_top_n=pre_nms_top_n,
        post_nms_top_n=post_nms_top_n,
        nms_thresh=nms_thresh,
        min_size=min_size,
        eta=eta,
        pixel_offset=True,
        im_scale=g.gather(im_info, 2, 1),
    )
    offsets = [lod.from_lengths(counts)]
    return g.alias(rois, offsets), g.alias(probs, offsets), g.narrow(offsets[0], 0, 1), counts


@rule("distribute_fpn_proposals", lod="drops")
def distribute_fpn_proposals(
    fpn_rois: Tensor,
    rois_num: Tensor | None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool,
) -> tuple[list[Tensor], list[Tensor], Tensor]:
    offsets = geometry.image_offsets(fpn_rois, rois_num)
    fpn_rois = g.narrow(fpn_rois, 0, 0, g.gather(offsets, -1))
    ratio = g.op("Sqrt", geometry.area(fpn_rois, int(pixel_offset))) / refer_scale + 1e-6
    bounds = g.const([2.0 ** (level + 1 - refer_level) for level in range(min_level, max_level)], ratio.dtype)
    levels = geometry.count_true(g.unsqueeze(ratio, 1) >= bounds, 1)
    rois, counts, taken = [], [], []
    for level in range(max_level - min_level + 1):
        here = g.equal(levels, level)
        taken.append(g.true_indices(here))
        level_offsets = g.gather(lod.from_lengths(here), offsets)
        rois.append(g.alias(g.gather(fpn_rois, taken[-1]), [level_offsets]))
        counts.append(g.cast(lod.lengths(level_offsets), "int32"))
    order = g.concat(taken, 0)
    restore = g.op("ScatterElements", order, order, g.arange(g.dim(order, 0)))
    return rois, counts, g.unsqueeze(g.cast(restore, "int32"), 1)


@rule("collect_fpn_proposals", lod="drops")
def collect_fpn_proposals(
    multi_level_rois: list[Tensor],
    multi_level_scores: list[Tensor],
    multi_level_rois_num: list[Tensor] | None,
    *,
    post_nms_topn: int,
) -> tuple[Tensor, Tensor]:
    given: list[Tensor | None] = [*multi_level_rois_num] if multi_level_rois_num else [None] * len(multi_level_rois)
    offsets = [geometry.image_offsets(scores, counts) for scores, counts in zip(multi_level_scores, given)]
    order = top(g.concat([flat(scores) for scores in multi_level_scores], 0), post_nms_topn)[1]
    negated, by_image = top(-g.gather(g.concat([lod.segment_ids(level) for level in offsets], 0), order), -1)
    rois = g.gather(g.concat(multi_level_rois, 0), g.gather(order, by_image))
    # Paddle starts a sequence where the image changes, so that only the first image can have an empty one.
    changes = g.true_indices(negated < g.narrow(g.concat([g.ints([0]), negated], 0), 0, 0, -1))
    level = g.ints([0, changes, g.dim(order, 0)])
    return g.alias(rois, [level]), g.cast(lod.lengths(level), "int32")

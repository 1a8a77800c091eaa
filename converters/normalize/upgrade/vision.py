"""Legacy detection and image ops. The older ones tell images apart by LoD, where PIR passes counts."""

from __future__ import annotations

from modelio.converters.normalize.upgrade import keep, row, upgrade
from modelio.converters.normalize.upgrade.legacy_op import LegacyOp

keep("generate_proposals")
row("deformable_conv_v1", to="deformable_conv", names={"x": "Input", "out": "Output"})

_NMS_SETTINGS = ("score_threshold", "nms_top_k", "keep_top_k", "normalized", "background_label")


@upgrade("multiclass_nms", "multiclass_nms2")
def multiclass_nms(op: LegacyOp) -> None:
    settings = {name: op.attr(name) for name in (*_NMS_SETTINGS, "nms_threshold", "nms_eta")}
    out, index, counts = op.emit_all(
        "multiclass_nms3", bboxes=op.input("BBoxes"), scores=op.input("Scores"), **settings
    )
    if op.desc.outputs.get("Index"):
        op.set("Out", op.emit("legacy.split_by_counts", x=out, counts=counts))
        op.set("Index", op.emit("legacy.split_by_counts", x=index, counts=counts))
    else:
        op.set("Out", op.emit("legacy.detections_or_marker", x=out, counts=counts))


@upgrade("matrix_nms", generations=(1,))
def matrix_nms(op: LegacyOp) -> None:
    settings = {name: op.attr(name) for name in (*_NMS_SETTINGS, "post_threshold", "use_gaussian", "gaussian_sigma")}
    out, index, counts = op.emit_all("matrix_nms", bboxes=op.input("BBoxes"), scores=op.input("Scores"), **settings)
    op.set("Out", op.emit("legacy.split_by_counts", x=out, counts=counts))
    op.set("Index", op.emit("legacy.split_by_counts", x=index, counts=counts))


@upgrade("distribute_fpn_proposals", generations=(1,))
def distribute_fpn_proposals(op: LegacyOp) -> None:
    op.become(pixel_offset=True)


@upgrade("grid_sampler", generations=(2,))
def grid_sampler(op: LegacyOp) -> None:
    is_older = op.attr("mode") == "nearest" and op.has_older("nearest grid_sample")
    op.become("legacy.grid_sampler" if is_older else None)


@upgrade("yolo_box", generations=(1,))
def yolo_box(op: LegacyOp) -> None:
    """1.x measures both axes of the grid by its height, which only a square grid hides."""
    height, width = (op.input("X").shape or (-1, -1))[-2:]
    op.become("yolo_box" if height == width > 0 else "legacy.yolo_box")


@upgrade("roi_align", "roi_pool", generations=(1,))
def pool_regions(op: LegacyOp) -> None:
    offsets = op.optional("RoisLod")
    op.become(boxes_num=offsets and op.emit("legacy.counts_from_offsets", x=offsets))

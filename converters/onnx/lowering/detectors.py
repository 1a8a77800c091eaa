"""Ends a detector before its non-maximum suppression, which many chips leave to the application."""

from __future__ import annotations

from modelio.converters.canonical.ir import Canonical, Op, Value
from modelio.converters.canonical.pruning import prune
from modelio.errors import UnsupportedError


def _boxes_and_scores(op: Op) -> list[Value]:
    """The operands of an op that picks among decoded boxes by their scores, and else nothing."""
    boxes, scores = op.inputs.get("bboxes") or op.inputs.get("b_boxes"), op.inputs.get("scores")
    return [boxes, scores] if isinstance(boxes, Value) and isinstance(scores, Value) else []


def cut_before_nms(canonical: Canonical) -> bool:
    """Make the boxes and scores of each NMS the first outputs, and drop those that came of it. False if it has none."""
    block = canonical.block
    kept: list[Value] = []
    suppressed: set[Value] = set()
    for op in block.ops:
        if not suppressed.isdisjoint(op.reads()):
            suppressed.update(op.results())
        elif operands := _boxes_and_scores(op):
            kept += operands
            suppressed.update(op.results())
        elif hidden := [inner for body in op.blocks for inner in body.walk() if _boxes_and_scores(inner)]:
            raise UnsupportedError(f"Cannot end the model before {hidden[0].origin}: it lies in a branch or loop.")
    if not kept:
        return False
    outputs = {value: name for value, name in zip(block.results, canonical.output_names) if value not in suppressed}
    names = {value: outputs.get(value) or value.name or ("boxes", "scores")[n % 2] for n, value in enumerate(kept)}
    names |= outputs
    block.results, canonical.output_names = list(names), list(names.values())
    prune(block)
    return True

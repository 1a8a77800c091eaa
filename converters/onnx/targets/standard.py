"""Standard ONNX, for any runtime."""

from __future__ import annotations

from modelio.converters.onnx.ir.graph import Lowered
from modelio.converters.onnx.rewrites import (
    affine,
    constants,
    half,
)
from modelio.converters.onnx.rewrites.engine import FOLDED_OPS, apply_patterns
from modelio.converters.onnx.targets import Target


def finish(lowered: Lowered, target: Target) -> None:
    apply_patterns(lowered.graph, [(affine.AFFINE_OPS, affine.as_one_normalization)])
    apply_patterns(lowered.graph, [(FOLDED_OPS, constants.precompute)])
    if target.fp16:
        half.to_half(lowered.graph)

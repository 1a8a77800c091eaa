"""ONNX Runtime on CUDA."""

from __future__ import annotations

from modelio.converters.onnx.ir.graph import Lowered
from modelio.converters.onnx.rewrites import (
    affine,
    attention,
    constants,
    half,
)
from modelio.converters.onnx.rewrites.engine import FOLDED_OPS, Patterns, apply_patterns
from modelio.converters.onnx.targets import Target
from modelio.converters.onnx.targets.cuda import missing_kernels

_PATTERNS: Patterns = [
    (affine.AFFINE_OPS, affine.as_one_normalization),
    ("MatMul", attention.fuse_attention),
    ("LSTM GRU RNN", missing_kernels.recurrence_as_loop),
    ("DequantizeLinear", missing_kernels.dequantize_as_arithmetic),
]


def finish(lowered: Lowered, target: Target) -> None:
    apply_patterns(lowered.graph, _PATTERNS)
    if target.fp16:
        apply_patterns(lowered.graph, [(FOLDED_OPS, constants.precompute)])
        half.to_half(lowered.graph)

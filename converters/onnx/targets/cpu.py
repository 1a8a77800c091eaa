"""ONNX Runtime on the CPU."""

from __future__ import annotations

from modelio.converters.onnx.ir.graph import Lowered
from modelio.converters.onnx.rewrites import (
    affine,
    blocked,
    convnets,
    sizes,
    upsampling,
)
from modelio.converters.onnx.rewrites.engine import Patterns, apply_patterns
from modelio.converters.onnx.targets import Target

_PATTERNS: Patterns = [
    (affine.AFFINE_OPS, affine.as_one_normalization),
    ("ConvTranspose", convnets.transposed_as_pointwise),
    ("ReduceMean", convnets.mean_as_pooling),
    ("Softmax", convnets.softmax_without_transposes),
    ("Cast Unsqueeze", sizes.read_size_directly),
]


def finish(lowered: Lowered, target: Target) -> None:
    apply_patterns(lowered.graph, _PATTERNS)
    if not target.lanes:  # our kernels' Winograd saves more on the larger map
        apply_patterns(lowered.graph, [("Conv", upsampling.convolve_before_upsampling)])
    if target.block:
        apply_patterns(lowered.graph, blocked.patterns(target.block, target.winograd), rounds=1)

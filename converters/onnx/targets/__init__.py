"""Changes to a lowered graph that keep its results and make it faster."""

from __future__ import annotations

from dataclasses import dataclass

from modelio.converters.onnx.ir.graph import Lowered
from modelio.converters.onnx.rewrites import (
    affine,
    attention,
    blocked,
    constants,
    convnets,
    half,
    one_row,
    quantized,
    upsampling,
)
from modelio.converters.onnx.rewrites.engine import FOLDED_OPS, Patterns, apply_patterns
from modelio.converters.onnx.targets import cuda


@dataclass(frozen=True)
class Target:
    """What the graph is for: "cpu" and "cuda" may use ONNX Runtime's own ops, "standard" may not."""

    device: str = "standard"
    fp16: bool = False
    block: int = 0  # how many channels the CPU's convolution kernels keep together, if they do
    winograd: bool = False  # whether blocked convolutions may trade multiplications for more, smaller steps


# Less work on any engine.
_LESS_WORK: Patterns = [
    (f"{affine.AFFINE_OPS} BatchNormalization", affine.into_conv_before),
    ("Conv", affine.into_conv_after),
    ("Add", convnets.gate_with_shortcut),
    ("Gather Slice", one_row.only_the_used_row),
]
# Spellings that suit one engine's kernels.
_SPELLINGS: dict[str, Patterns] = {
    "standard": [],
    "cpu": [
        ("ConvTranspose", convnets.transposed_as_pointwise),
        ("Conv", upsampling.convolve_before_upsampling),
        ("ReduceMean", convnets.mean_as_pooling),
        ("Softmax", convnets.softmax_without_transposes),
    ],
    "cuda": [
        ("MatMul", attention.fuse_attention),
        ("LSTM GRU RNN", cuda.recurrence_as_loop),
        ("DequantizeLinear", cuda.dequantize_as_arithmetic),
    ],
}


def rewrite(lowered: Lowered, target: Target) -> None:
    graph = lowered.graph
    apply_patterns(graph, [("MatMul", quantized.keep_activations_exact), ("Add", quantized.keep_bias_exact)])
    apply_patterns(graph, _LESS_WORK)
    apply_patterns(graph, [(affine.AFFINE_OPS, affine.as_one_normalization), *_SPELLINGS[target.device]])
    if target.block:
        apply_patterns(graph, blocked.patterns(target.block, target.winograd), rounds=1)
    if target.device == "standard" or target.fp16:
        apply_patterns(graph, [(FOLDED_OPS, constants.precompute)])
    if target.fp16:
        half.to_half(graph)

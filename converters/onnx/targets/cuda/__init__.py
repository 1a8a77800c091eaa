"""ONNX Runtime on CUDA. docs/cuda.md lists how its kernels differ from the CPU's, and what is done about each."""

from __future__ import annotations

import functools

from modelio.converters.onnx.ir.graph import Lowered
from modelio.converters.onnx.ir.stages import after_stage
from modelio.converters.onnx.rewrites import affine, attention, constants, half
from modelio.converters.onnx.rewrites.engine import FOLDED_OPS, Patterns, apply_patterns
from modelio.converters.onnx.targets import Target
from modelio.converters.onnx.targets.cuda import arithmetic, capture, checks, limits, missing_kernels, ranks, ties
from modelio.converters.onnx.targets.cuda.residence import REDUCTIONS, Residence
from modelio.converters.onnx.targets.ort import formulas

_MISSING_KERNELS: Patterns = [
    (formulas.TRIGONOMETRY, formulas.spell_out),
    ("LSTM GRU RNN", missing_kernels.recurrence_as_loop),
    ("DequantizeLinear", missing_kernels.dequantize_as_arithmetic),
]
_FUSIONS: Patterns = [
    (affine.AFFINE_OPS, affine.as_one_normalization),
    ("MatMul", attention.fuse_attention),
]
# Most of these hold the op that they replace, so they get one round.
_HAZARDS: Patterns = [
    ("TopK", ties.stable_top_k),
    ("ArgMax ArgMin", ties.extreme_along_last_axis),
    ("ScatterElements", ties.last_write_wins),
    (REDUCTIONS, limits.reduce_keeping_axes),
    ("BatchNormalization", limits.normalization_as_arithmetic),
    ("Trilu", limits.triangle_by_mask),
    ("MaxPool AveragePool", limits.pool_with_even_pads),
    ("MatMul", limits.product_with_one_side_whole),
    ("RoiAlign", limits.regions_without_area),
    ("Softmax LogSoftmax", arithmetic.softmax_with_all_digits),
    ("LayerNormalization InstanceNormalization", arithmetic.normalization_by_moments),
    ("Abs", arithmetic.magnitude_with_positive_zero),
    ("Pow", arithmetic.exact_integer_power),
]


def finish(lowered: Lowered, target: Target) -> None:
    graph = lowered.graph
    apply_patterns(graph, _MISSING_KERNELS)
    if not target.tensorrt:  # which fuses, and chooses precisions, by itself
        apply_patterns(graph, _FUSIONS)
    if target.cuda_graph:
        capture.refuse_what_a_replay_would_freeze(graph)
    checks.defer_checks(lowered)
    after_stage("deferring the checks", graph)
    apply_patterns(graph, _HAZARDS, rounds=1)
    apply_patterns(graph, ranks.PATTERNS, rounds=1)
    if target.fp16 and not target.tensorrt:
        apply_patterns(graph, [(FOLDED_OPS, constants.precompute)])
        half.to_half(graph)
    if target.cuda_graph:
        capture.pass_sizes_as_arguments(graph)
        apply_patterns(graph, [("Concat", capture.concat_in_groups)])
    else:
        attention.plain_where_refused(graph)
    apply_patterns(graph, [("Mod", functools.partial(arithmetic.remainder_by_division, Residence(graph)))], rounds=1)
    graph.prune()
    if target.cuda_graph:
        capture.mark_size_arithmetic(graph)

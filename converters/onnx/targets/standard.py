"""Standard ONNX, for any runtime."""

from __future__ import annotations

from modelio.converters.onnx.ir.graph import Lowered
from modelio.converters.onnx.rewrites import affine, constants, half, portable, views
from modelio.converters.onnx.rewrites.engine import FOLDED_OPS, Patterns, apply_patterns
from modelio.converters.onnx.targets import Target

_SPELLINGS: Patterns = [
    ("Mul", portable.as_hard_swish),
    (affine.AFFINE_OPS, portable.as_scale_and_shift),
]
_FEWER_VIEWS: Patterns = [
    ("Transpose", views.one_transpose),
    (views.RESHAPES, views.one_reshape),
    ("Expand Slice Tile", views.nothing_to_do),
]


def finish(lowered: Lowered, target: Target) -> None:
    graph = lowered.graph
    apply_patterns(graph, _SPELLINGS)
    apply_patterns(graph, [(FOLDED_OPS, constants.precompute)])
    if target.plain:
        apply_patterns(graph, [(constants.TABLE_OPS, constants.precompute_tables)])
        apply_patterns(graph, [("Where", portable.padding_row_as_zeros), ("Add", portable.bias_as_vector)])
    apply_patterns(graph, _FEWER_VIEWS)
    if target.fp16:
        half.to_half(graph)

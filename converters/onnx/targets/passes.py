"""The passes that take a lowered graph to a target: those that all share, then the target's own."""

from __future__ import annotations

from modelio.converters.onnx.ir.graph import Lowered
from modelio.converters.onnx.ir.stages import after_stage
from modelio.converters.onnx.rewrites import (
    affine,
    convnets,
    invariants,
    one_row,
)
from modelio.converters.onnx.rewrites.engine import Patterns, apply_patterns
from modelio.converters.onnx.targets import Target, corner_cases, cpu, cuda, int8, standard
from modelio.converters.onnx.targets.ort import kernels
from modelio.converters.onnx.targets.ort.legal import make_legal

# Less work on any engine.
_LESS_WORK: Patterns = [
    (f"{affine.AFFINE_OPS} BatchNormalization", affine.into_conv_before),
    ("Conv", affine.into_conv_after),
    ("Add", convnets.gate_with_shortcut),
    ("Gather Slice", one_row.only_the_used_row),
]
_OWN_PASSES = {"standard": standard.finish, "cpu": cpu.finish, "cuda": cuda.finish}


def rewrite(lowered: Lowered, target: Target) -> None:
    """A target's own passes get a graph that is legal on ONNX Runtime's CPU, but for its Guard and Check nodes."""
    graph = lowered.graph
    if target.plain:
        corner_cases.choose_plain(lowered)
    else:
        corner_cases.choose_exact(graph)
    make_legal(lowered, target.plain)
    int8.prepare(graph, target)
    invariants.hoist(graph)
    apply_patterns(graph, _LESS_WORK)
    _OWN_PASSES[target.device](lowered, target)
    corner_cases.expand_checks(graph)
    kernels.widen(lowered)
    after_stage(f"the passes for target {target.device!r}", graph)


def legalize(lowered: Lowered) -> None:
    """Only what ONNX Runtime needs to run the graph rightly on the CPU, with no rewrite for speed."""
    corner_cases.choose_exact(lowered.graph)
    make_legal(lowered)
    corner_cases.expand_checks(lowered.graph)

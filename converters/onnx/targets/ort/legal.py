"""The pass that makes a graph of plain ONNX ops run, and run rightly, in ONNX Runtime."""

from __future__ import annotations

from modelio.converters.onnx.ir.graph import Lowered, Node, Tensor
from modelio.converters.onnx.rewrites.engine import Pattern, View, apply_patterns
from modelio.converters.onnx.targets.ort import faults, formulas, integers, kernels

_CORNER_CASES: dict[Pattern, str] = {
    integers.without_the_faulty_kernel: "int64 values past 2**31 are exact in ONNX Runtime",
    formulas.spell_out: "float64 keeps all its digits",
    faults.with_checked_input: "an empty input fails the run, and does not crash ONNX Runtime",
}


def make_legal(lowered: Lowered, plain: bool = False) -> None:
    """One round only, since several replacements hold the op that they replace.

    A `plain` graph does without the repairs that matter only in corner cases, and notes what it gives up.
    """
    repairs: dict[Node, Pattern] = dict.fromkeys(integers.at_risk(lowered), integers.without_the_faulty_kernel)
    for node in lowered.graph.walk():
        if formulas.is_needed(node):
            repairs[node] = formulas.spell_out
        elif faults.crashes_if_empty(node):
            repairs[node] = faults.with_checked_input
        elif faults.may_count_below_zero(node):
            repairs[node] = faults.range_apart_from_gather
        elif faults.scales_without_bound(node):
            repairs[node] = faults.scaling_apart_from_matmul
        elif faults.rounds_float_weights(node):
            repairs[node] = faults.with_float_input
    for node, repair in list(repairs.items()):
        if plain and repair in _CORNER_CASES:
            lowered.give_up(node.origin, _CORNER_CASES[repair])
            del repairs[node]

    def repair_for_onnx_runtime(node: Node, view: View) -> Tensor | list[Tensor] | None:
        return repairs[node](node, view) if node in repairs else None

    ops = " ".join({node.op for node in repairs})
    apply_patterns(lowered.graph, [(ops, repair_for_onnx_runtime)], rounds=1)
    kernels.widen(lowered)

"""Runs one model on the CPU and on another device, to find the first variable at which they part."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from modelio.converters.canonical.ir import Op, Value
from modelio.converters.normalize import normalize
from modelio.infer.diff.divergence import Divergence, difference, variables_between
from modelio.infer.diff.values import Difference, Tolerance
from modelio.infer.predictor import Predictor
from modelio.model import dtypes
from modelio.model.program import Program
from modelio.signatures import traits

# Devices add in different orders, so an error is relative to the terms of a sum, and not to its result.
# Here `atol` is a share of the variable's largest value.
_TOLERANCES = {"fp32": Tolerance(rtol=1e-3, atol=2e-4), "fp16": Tolerance(rtol=2e-2, atol=2e-2)}


@dataclass(frozen=True, slots=True)
class DeviceComparison:
    variables: int  # how many were compared
    random: int  # how many were not, as they depend on random draws
    first: Divergence | None
    outputs: list[Difference]


def compare_devices(
    cpu: Predictor, other: Predictor, feeds: Mapping[str, Any], precision: str = "fp32"
) -> DeviceComparison:
    """The outputs come from a run of their own, since fetching every variable keeps ops from being fused."""
    program = cpu.program
    random = _random_variables(program)
    ops = {variable.name: variable.op for variable in variables_between(program)}
    output_names = [spec.name for spec in cpu.outputs]
    ops |= {name: "fetch" for name in output_names if name not in ops}
    names = [name for name in ops if name not in random]

    def differences(fetch: list[str] | None) -> list[Difference]:
        found = []
        for name, want, got in zip(fetch or output_names, cpu.run(feeds, fetch), other.run(feeds, fetch)):
            if name not in random and (detail := difference(want, got, _scaled(_TOLERANCES[precision], want))):
                found.append(Difference(name, detail))
        return found

    outputs = differences(None)
    apart = (differences(names) if names else []) or outputs
    first = Divergence(apart[0].name, apart[0].name, ops[apart[0].name], apart[0].detail) if apart else None
    return DeviceComparison(len(names), len(ops) - len(names), first, outputs)


def _scaled(tolerance: Tolerance, expected: Any) -> Tolerance:
    values = np.asarray(expected)
    if not dtypes.is_float(values.dtype.name) and not dtypes.is_complex(values.dtype.name):
        return Tolerance()
    sizes = np.abs(values)
    return Tolerance(tolerance.rtol, tolerance.atol * float(sizes[np.isfinite(sizes)].max(initial=0)))


def _random_variables(program: Program) -> set[str]:
    canonical = normalize(program)
    drawn: set[Value] = set()
    for op in canonical.block.ops:
        if _draws(op) or not drawn.isdisjoint(op.reads()):
            drawn.update(op.results())
    named = canonical.variables | dict(zip(canonical.output_names, canonical.block.results))
    return {name for name, value in named.items() if value in drawn}


def _draws(op: Op) -> bool:
    inside = [inner for block in op.blocks for inner in block.walk()]
    return any(traits.is_random(each.type, each.settings()) for each in (op, *inside))

"""What is in a model, from its program alone: no weight is read."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

from modelio.formats.layer_names import layer_names
from modelio.model import dtypes, ops, pir
from modelio.model.pir import PirProgram
from modelio.model.program import Program


@dataclass(frozen=True, slots=True)
class Variable:
    name: str
    shape: tuple[int, ...] | None
    dtype: str | None
    op: str  # that makes it, or "input" or "parameter"
    layer: str = ""


def op_counts(program: Program) -> dict[str, int]:
    """Ops by type, the commonest first."""
    counts = Counter(_shown_type(op) for op in program.ir.walk())
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _shown_type(op: ops.NativeOp) -> str:
    """PIR's structural ops keep their dialect, which sets them apart from those that compute."""
    return op.name.removeprefix("pd_op.") if isinstance(op, pir.PirOp) else op.type


def parameter_totals(program: Program) -> dict[str, int]:
    specs = [
        program.params.spec(name) if name in program.params else (spec.shape, spec.dtype)
        for name, spec in program.persistables().items()
    ]
    sizes = [(math.prod(max(size, 0) for size in shape or ()), dtype) for shape, dtype in specs]
    return {
        "tensors": len(sizes),
        "values": sum(count for count, _ in sizes),
        "bytes": sum(count * dtypes.to_numpy(dtype).itemsize for count, dtype in sizes if dtype),
    }


def written_by(program: Program) -> str:
    """The format and its version, in words."""
    if isinstance(program.ir, PirProgram):
        return f"Paddle 3.x (PIR version {program.ir.version})"
    version = program.ir.version
    saved = f", saved by {version // 10**6}.{version // 1000 % 1000}.{version % 1000}" if version else ""
    return f"Paddle {program.generation}.x (ProgramDesc{saved})"


def variables(program: Program) -> list[Variable]:
    """Every tensor by the name that `--fetch` and `split` take: inputs, parameters, then results in running order."""
    layers = layer_names(program)
    found = {spec.name: Variable(spec.name, spec.shape, spec.dtype, "input") for spec in program.inputs}
    for name, spec in program.persistables().items():
        found[name] = Variable(name, spec.shape, spec.dtype, "parameter", layers.get(name, ""))
    outputs = {spec.name for spec in program.outputs}
    results = {}
    for op, _, writes, types in ops.views(program.ir):
        for name, recorded in types.items():
            is_internal = name in writes.get("XShape", ()) or (op.type == "fetch" and name not in outputs)
            if name not in found and not is_internal:  # of several writes, the last counts
                results[name] = Variable(name, recorded.shape, recorded.dtype, _shown_type(op), ops.layer_of(op))
    return [*found.values(), *results.values()]

"""What is in a model, from its program alone: no weight is read."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

from modelio.formats.layer_names import layer_names
from modelio.model import dtypes, pir
from modelio.model.desc import ProgramDesc, VarKind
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
    if isinstance(program.ir, PirProgram):
        counts = Counter(op.name.removeprefix("pd_op.") for op in program.ir.block.walk())
    else:
        counts = Counter(op.type for block in program.ir.blocks for op in block.ops)
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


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
    ir = program.ir
    results = _pir_results(ir) if isinstance(ir, PirProgram) else _desc_results(ir)
    return [*found.values(), *(variable for variable in results if variable.name not in found)]


def layer_of(attrs: dict[str, Any]) -> str:
    scopes = (attrs[key].value for key in ("struct_name", "op_namescope") if key in attrs)
    return next((scope for scope in scopes if isinstance(scope, str) and scope != "/"), "")


def _pir_results(ir: PirProgram) -> list[Variable]:
    names = pir.value_names(ir)
    outputs = {op.attrs["name"].value for op in pir.fetch_ops(ir)}
    return [
        Variable(names[value], value.type.shape, value.type.dtype, op.name.removeprefix("pd_op."), layer_of(op.attrs))
        for op in ir.block.walk()
        for value in op.results
        if value.type.kind not in ("null", "vector") and (op.name != "pd_op.fetch" or names[value] in outputs)
    ]


def _desc_results(ir: ProgramDesc) -> list[Variable]:
    found = {}
    for block in ir.blocks:
        for op in block.ops:
            for name in (name for slot, names in op.outputs.items() if slot != "XShape" for name in names):
                var = ir.find_var(name, block)
                if var and var.kind in (VarKind.DENSE, VarKind.SELECTED_ROWS, VarKind.TENSOR_ARRAY):
                    found[name] = Variable(name, var.shape, var.dtype, op.type, layer_of(op.attrs))  # the last write
    return list(found.values())

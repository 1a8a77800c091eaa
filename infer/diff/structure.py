"""How the ops of two models differ. Inner names do not matter: only what is computed from what."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from modelio.converters.canonical.attributes import INERT, is_default
from modelio.converters.canonical.ir import Block, Op, Value
from modelio.converters.normalize import translate
from modelio.infer.diff.alignment import aligned
from modelio.infer.diff.values import Difference
from modelio.model import pir
from modelio.model.desc import ProgramDesc
from modelio.model.program import Program, TensorSpec
from modelio.signatures.traits import main_result

_IGNORED = INERT - {"is_test"}


@dataclass(slots=True)
class OpView:
    """An op of any form of program. An operand is the (index, result) of its producer, or else its own description."""

    type: str
    variable: str
    attrs: dict[str, Any]
    operands: dict[str, tuple[int, str] | str]


def compare_structure(a: Program, b: Program) -> list[Difference]:
    found = [*_compare_ports("input", a.inputs, b.inputs), *_compare_ports("output", a.outputs, b.outputs)]
    same_form = a.generation == b.generation
    first, second = (_views(program) if same_form else _canonical_views(translate(program).block) for program in (a, b))
    if not same_form:
        found.insert(0, Difference("generation", f"{a.generation}.x -> {b.generation}.x"))
    partners = dict(aligned([op.type for op in first], [op.type for op in second]))
    changes = []
    for index, op in enumerate(first):
        details = _op_differences(op, second[partners[index]], partners) if index in partners else ["only in A"]
        changes += [(index, Difference(_label(op), detail)) for detail in details]
    paired = set(partners.values())
    changes += [(index, Difference(_label(op), "only in B")) for index, op in enumerate(second) if index not in paired]
    return found + [difference for _, difference in sorted(changes, key=lambda change: change[0])]


def _label(op: OpView) -> str:
    return f"op {op.type} ({op.variable})" if op.variable else f"op {op.type}"


def _compare_ports(side: str, a: list[TensorSpec], b: list[TensorSpec]) -> Iterator[Difference]:
    def shown(spec: TensorSpec) -> str:
        text = f"{spec.name} {spec.dtype} {list(spec.shape or ())}"
        return f"{text} LoD {spec.lod_level}" if spec.lod_level else text

    for number in range(max(len(a), len(b))):
        before, after = (shown(specs[number]) if number < len(specs) else "none" for specs in (a, b))
        if before != after:
            yield Difference(f"{side} {number}", f"{before} -> {after}")


def _op_differences(a: OpView, b: OpView, partners: dict[int, int]) -> list[str]:
    details = []
    for name in dict.fromkeys([*a.attrs, *b.attrs]):
        before, after = (op.attrs.get(name, "unset") for op in (a, b))
        if name not in _IGNORED and repr(before) != repr(after) and not _is_close(before, after):
            details.append(f"{name}: {before!s:.80} -> {after!s:.80}")
    for slot in dict.fromkeys([*a.operands, *b.operands]):
        before, after = (op.operands.get(slot, "nothing") for op in (a, b))
        if ((partners.get(before[0]), before[1]) if isinstance(before, tuple) else before) != after:
            sources = [source if isinstance(source, str) else "an op's result" for source in (before, after)]
            change = "comes from another op" if sources[0] == sources[1] else f"is {' -> '.join(sources)}"
            details.append(f"operand {slot} {change}")
    return details


def _is_close(a: Any, b: Any) -> bool:
    """Generations store the same number as float32 or float64."""
    return isinstance(a, int | float | list) and isinstance(b, int | float | list) and is_default(a, b)


def _views(program: Program) -> list[OpView]:
    return _desc_views(program.ir) if isinstance(program.ir, ProgramDesc) else _pir_views(program.ir)


def _desc_views(ir: ProgramDesc) -> list[OpView]:
    views: list[OpView] = []
    sources: dict[str, tuple[int, str] | str] = {}
    for op in (op for block in ir.blocks for op in block.ops if op.type != "feed"):
        slots = op.inputs | op.variable_attrs()
        operands = {f"{s}[{n}]": sources.get(name, name) for s, names in slots.items() for n, name in enumerate(names)}
        written = {name: f"{slot}[{n}]" for slot, names in op.outputs.items() for n, name in enumerate(names)}
        sources |= {name: (len(views), slot) for name, slot in written.items()}
        main = main_result([slot for slot, names in op.outputs.items() if names])
        attrs = {name: attr.value for name, attr in op.attrs.items() if name not in slots}
        views.append(OpView(op.type, op.outputs[main][0] if main else "", attrs, operands))
    return views


def _pir_views(ir: pir.PirProgram) -> list[OpView]:
    views: list[OpView] = []
    names = pir.value_names(ir)
    sources: dict[pir.PirValue, tuple[int, str] | str] = {}
    for op in ir.block.walk():
        if op.name in (*pir.SOURCE_OPS, "builtin.shadow_output"):
            continue
        operands = {str(n): sources.get(value) or names[value] for n, value in enumerate(op.operands) if value}
        made = [*op.results, *(arg for block in op.blocks for arg in block.args)]
        sources |= {value: (len(views), str(n)) for n, value in enumerate(made)}
        attrs = {name: attr.value for name, attr in op.attrs.items()}
        views.append(OpView(op.type, names[op.results[0]] if op.results else "", attrs, operands))
    return views


def _only_lines_up(op: Op) -> bool:
    """Generations differ in how they give a bias or a scalar the rank that it needs."""
    if not op.operands() or not op.results():
        return False
    is_weight = op.operands()[0].param is not None
    return op.type in ("legacy.align", "legacy.at_least_1d") or (op.type == "reshape" and is_weight)


def _canonical_views(block: Block) -> list[OpView]:
    views: list[OpView] = []
    sources: dict[Value, tuple[int, str] | str] = {}

    def source(value: Value) -> tuple[int, str] | str:
        return f"{value.const.reshape(-1).tolist()}" if value.const is not None else sources.get(value, value.name)

    for op in block.walk():
        if _only_lines_up(op):
            sources[op.results()[0]] = source(op.operands()[0])
            continue
        operands = {str(n): source(value) for n, value in enumerate(op.operands())}
        made = [*op.results(), *(arg for inner in op.blocks for arg in inner.args)]
        sources |= {value: (len(views), str(n)) for n, value in enumerate(made)}
        views.append(
            OpView(op.origin.op if op.type == "unsupported" else op.type, op.origin.variable, op.attrs, operands)
        )
    return views

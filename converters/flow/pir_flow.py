"""The flow of a 3.x program. An in-place op's result shares its operand's memory, so the two are one variable."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from modelio.converters.flow.graph import Flow, FlowValue, Output, Step
from modelio.converters.normalize.from_pir import overwrites
from modelio.errors import FormatError
from modelio.model import build, pir
from modelio.model.pir import PirBlock, PirOp, PirProgram, PirType, PirValue, value_names
from modelio.model.program import Program

_KINDS = {"array": "it is a tensor array", "vector": "it is a list of tensors"}


def _within(op: PirOp) -> Iterator[PirOp]:
    yield op
    for block in op.blocks:
        yield from block.walk()


class PirFlow(Flow):
    def __init__(self, program: Program, ir: PirProgram, skip: Callable[[PirOp], bool]) -> None:
        super().__init__(program)
        self.ir, self.names = ir, value_names(ir)
        self.storage: dict[PirValue, PirValue] = {}  # a value -> the first value with the same memory
        self.members: dict[PirValue, list[PirValue]] = {}  # of each list of tensors
        self.values: dict[FlowValue, PirValue] = {}
        self.sources: dict[FlowValue, PirOp] = {}
        self.pins: dict[PirValue, list[PirOp]] = {}
        ports: dict[PirOp, FlowValue] = {}
        for index, op in enumerate(ir.block.ops):
            if op.name in pir.SOURCE_OPS:
                ports[op] = self._add_source(op)
            elif op.name == "pd_op.fetch":
                ports[op] = self._read(op.operands[0], op)
            elif op.name == "builtin.shadow_output" and op.operands[0]:
                if self._variable(op.operands[0]) in self.current:
                    self.by_name[op.attrs["output_name"].value] = self._read(op.operands[0], op)
                    self.pins.setdefault(op.operands[0], []).append(op)
            elif not skip(op):
                self._add_step(index, op)
        self.inputs = [ports[op] for op in pir.input_ops(ir)]
        self.outputs = [Output(op.given_name(), ports[op]) for op in pir.fetch_ops(ir)]

    def _variable(self, value: PirValue) -> PirValue:
        return self.storage.get(value, value)

    def _read(self, value: PirValue | None, op: PirOp) -> FlowValue:
        if value is None or self._variable(value) not in self.current:
            raise FormatError(f"The program is damaged: op {op.name!r} uses a value that no earlier op gives.")
        return self.current[self._variable(value)]

    def _write(self, value: PirValue, producer: Step | None, name: str | None = None) -> FlowValue:
        name = name or self.names.get(value) or f"value_{value.id}"
        tensor = self.define(FlowValue(name, self._variable(value), value.type.dtype, value.type.shape, 0, producer))
        self.values[tensor] = value
        if value.type.kind != "dense":
            tensor.fixed_because = _KINDS.get(value.type.kind, "it is not a tensor")
        elif (previous := tensor.previous) and (previous.is_param or previous.fixed_because):
            tensor.fixed_because = "it is a weight that the model updates"
        return tensor

    def _add_source(self, op: PirOp) -> FlowValue:
        tensor = self._write(op.results[0], None, op.given_name())
        self.sources[tensor] = op
        tensor.is_param = op.name == "builtin.parameter" or pir.is_stored(op)
        return tensor

    def _add_step(self, index: int, op: PirOp) -> None:
        ops = list(_within(op))
        inner = {value for each in ops for value in each.results} | {v for e in ops for b in e.blocks for v in b.args}
        used = [value for each in ops for value in each.operands if value and value not in inner]
        used = [value for value in used if value.type.kind != "null"]
        used += [member for value in used for member in self.members.get(value, ())]
        step = Step(index, op, list(dict.fromkeys(self._read(v, op) for v in used)))
        step.has_blocks, step.inner_ops = bool(op.blocks), ops[1:]
        step.inner_params = [each.given_name() for each in ops if each.name == "builtin.parameter"]
        self.steps.append(step)
        if op.name == "builtin.combine":
            self.members[op.results[0]] = used
        written = []
        for each in ops:
            for result, operand in overwrites(each):
                self.storage[result] = self._variable(operand)
                if each is not op and self._variable(operand) in self.current:
                    written.append(self._variable(operand))
        for variable in dict.fromkeys(written):
            self._write(self.values[self.current[variable]], step)
        for result in op.results:
            if result.type.kind != "null":
                self._write(result, step)

    def build(self, steps: Sequence[Step], inputs: Sequence[FlowValue], outputs: Sequence[Output]) -> PirProgram:
        copier = _Copier(self._variable)
        ids = itertools.count(1 + max((value.id for op in self.ir.block.walk() for value in op.results), default=0))
        ops = []
        for tensor in inputs:
            value, source = self.values[tensor], self.sources.get(tensor)
            typed = copier.fresh([value])[0]
            typed.type = _type_of(tensor, value)
            ops.append(build.pir_data(tensor.name, typed, source.attrs.get("place") if source else None))
            copier.given[self._variable(value)] = typed
        used = [tensor for step in steps for tensor in step.reads] + [tensor for _, tensor in outputs]
        ops += [copier.op(self.sources[t]) for t in dict.fromkeys(used) if t.is_param and t not in inputs]
        fetched = {name for name, _ in outputs}  # a fetch op names these, and Paddle refuses a name given twice
        for step in steps:
            op = self.ir.block.ops[step.index]
            ops.append(copier.op(op))
            pins = [pin for result in op.results for pin in self.pins.get(result, ())]
            ops += [copier.op(pin) for pin in pins if pin.attrs["output_name"].value not in fetched]
        for column, (name, tensor) in enumerate(outputs):
            value = copier.value(self.values[tensor])
            ops.append(build.pir_fetch(name, column, value, PirValue(next(ids), _type_of(tensor, value))))
        return replace(self.ir, block=PirBlock(ops=ops)).copy()


def _type_of(tensor: FlowValue, value: PirValue) -> PirType:
    return replace(value.type, dtype=tensor.dtype, shape=tensor.shape)


class _Copier:
    """Copies ops with new values of the same ids, which keeps their default names."""

    def __init__(self, variable: Callable[[PirValue], PirValue]) -> None:
        self.variable = variable
        self.copies: dict[PirValue, PirValue] = {}
        self.given: dict[PirValue, PirValue] = {}  # a variable -> the input that stands for its earlier values

    def value(self, value: PirValue) -> PirValue:
        return self.copies.get(value) or self.given[self.variable(value)]

    def fresh(self, values: list[PirValue]) -> list[PirValue]:
        self.copies.update((value, PirValue(value.id, value.type)) for value in values)
        return [self.copies[value] for value in values]

    def op(self, op: PirOp) -> PirOp:
        return replace(
            op,
            operands=[self.value(v) if v and v.type.kind != "null" else None for v in op.operands],
            blocks=[replace(b, args=self.fresh(b.args), ops=[self.op(inner) for inner in b.ops]) for b in op.blocks],
            results=self.fresh(op.results),
        )

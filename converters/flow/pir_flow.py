"""The flow of a 3.x program. An in-place op's result shares its operand's memory, so the two are one variable."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from modelio.converters.flow.graph import Flow, Output, Step, Tensor
from modelio.converters.normalize.from_pir import overwrites
from modelio.errors import FormatError
from modelio.model.pir import PirAttr, PirBlock, PirOp, PirProgram, PirType, PirValue, is_persistable, value_names
from modelio.model.program import Program

_SOURCES = ("pd_op.data", "pd_op.feed", "builtin.parameter")
_KINDS = {"array": "it is a tensor array", "vector": "it is a list of tensors"}


def _within(op: PirOp) -> Iterator[PirOp]:
    yield op
    for block in op.blocks:
        yield from block.walk()


def _source_name(op: PirOp) -> str:
    return str(op.attrs["parameter_name" if op.name == "builtin.parameter" else "name"].value)


class PirFlow(Flow):
    def __init__(self, program: Program, ir: PirProgram, skip: Callable[[PirOp], bool]) -> None:
        super().__init__(program)
        self.ir, self.names = ir, value_names(ir)
        self.storage: dict[PirValue, PirValue] = {}  # a value -> the first value with the same memory
        self.members: dict[PirValue, list[PirValue]] = {}  # of each list of tensors
        self.values: dict[Tensor, PirValue] = {}
        self.sources: dict[Tensor, PirOp] = {}
        self.pins: dict[PirValue, list[PirOp]] = {}
        fetched = []
        for index, op in enumerate(ir.block.ops):
            if op.name in _SOURCES:
                self._add_source(op)
            elif op.name == "pd_op.fetch":
                tensor = self._read(op.operands[0], op)
                fetched.append((op.attrs["col"].value, Output(op.attrs["name"].value, tensor)))
            elif op.name == "builtin.shadow_output" and op.operands[0]:
                if self._variable(op.operands[0]) in self.current:
                    self.by_name[op.attrs["output_name"].value] = self._read(op.operands[0], op)
                    self.pins.setdefault(op.operands[0], []).append(op)
            elif not skip(op):
                self._add_step(index, op)
        self.inputs.sort(key=lambda t: self.sources[t].attrs["col"].value if "col" in self.sources[t].attrs else 0)
        self.outputs = [output for _, output in sorted(fetched, key=lambda entry: entry[0])]

    def _variable(self, value: PirValue) -> PirValue:
        return self.storage.get(value, value)

    def _read(self, value: PirValue | None, op: PirOp) -> Tensor:
        if value is None or self._variable(value) not in self.current:
            raise FormatError(f"The program is damaged: op {op.name!r} uses a value that no earlier op gives.")
        return self.current[self._variable(value)]

    def _write(self, value: PirValue, producer: Step | None, name: str | None = None) -> Tensor:
        name = name or self.names.get(value) or f"value_{value.id}"
        tensor = self.define(Tensor(name, self._variable(value), value.type.dtype, value.type.shape, 0, producer))
        self.values[tensor] = value
        if value.type.kind != "dense":
            tensor.fixed_because = _KINDS.get(value.type.kind, "it is not a tensor")
        elif (previous := tensor.previous) and (previous.is_param or previous.fixed_because):
            tensor.fixed_because = "it is a weight that the model updates"
        return tensor

    def _add_source(self, op: PirOp) -> None:
        tensor = self._write(op.results[0], None, _source_name(op))
        self.sources[tensor] = op
        tensor.is_param = op.name == "builtin.parameter" or (op.name == "pd_op.data" and is_persistable(op))
        if not tensor.is_param:
            self.inputs.append(tensor)

    def _add_step(self, index: int, op: PirOp) -> None:
        ops = list(_within(op))
        inner = {value for each in ops for value in each.results} | {v for e in ops for b in e.blocks for v in b.args}
        used = [value for each in ops for value in each.operands if value and value not in inner]
        used = [value for value in used if value.type.kind != "null"]
        used += [member for value in used for member in self.members.get(value, ())]
        step = Step(index, op.name.partition(".")[2], op, list(dict.fromkeys(self._read(v, op) for v in used)))
        step.has_blocks = bool(op.blocks)
        step.inner_params = [_source_name(each) for each in ops if each.name == "builtin.parameter"]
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

    def build(self, steps: Sequence[Step], inputs: Sequence[Tensor], outputs: Sequence[Output]) -> PirProgram:
        copier = _Copier(self._variable)
        ids = itertools.count(1 + max((value.id for op in self.ir.block.walk() for value in op.results), default=0))
        ops = []
        for tensor in inputs:
            ops.append(copier.op(_data(tensor, self.values[tensor], self.sources.get(tensor))))
            ops[-1].results[0].type = _type_of(tensor, self.values[tensor])
            copier.given[self._variable(self.values[tensor])] = ops[-1].results[0]
        used = [tensor for step in steps for tensor in step.reads] + [tensor for _, tensor in outputs]
        ops += [copier.op(self.sources[t]) for t in dict.fromkeys(used) if t.is_param and t not in inputs]
        fetched = {name for name, _ in outputs}  # a fetch op names these, and Paddle refuses a name given twice
        for step in steps:
            ops.append(copier.op(step.op))
            pins = [pin for result in step.op.results for pin in self.pins.get(result, ())]
            ops += [copier.op(pin) for pin in pins if pin.attrs["output_name"].value not in fetched]
        for column, (name, tensor) in enumerate(outputs):
            value = copier.value(self.values[tensor])
            attrs = {"col": PirAttr("i32", column), "name": PirAttr("str", name)}
            result = PirValue(next(ids), _type_of(tensor, value))
            ops.append(PirOp("pd_op.fetch", [value], [result], attrs, _result_attrs(persistable=True)))
        return replace(self.ir, block=PirBlock(ops=ops)).copy()


def _type_of(tensor: Tensor, value: PirValue) -> PirType:
    return replace(value.type, dtype=tensor.dtype, shape=tensor.shape)


def _result_attrs(*, persistable: bool) -> dict[str, PirAttr]:
    return {"persistable": PirAttr("array:bool", [persistable]), "stop_gradient": PirAttr("array:bool", [True])}


def _data(tensor: Tensor, value: PirValue, source: PirOp | None) -> PirOp:
    attrs = {
        "name": PirAttr("str", tensor.name),
        "shape": PirAttr("intarray", list(tensor.shape or ())),
        "dtype": PirAttr("dtype", tensor.dtype),
        "place": source.attrs["place"] if source and "place" in source.attrs else PirAttr("place", [0, 0, ""]),
    }
    return PirOp("pd_op.data", [], [value], attrs, _result_attrs(persistable=False))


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

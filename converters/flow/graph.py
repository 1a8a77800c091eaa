"""Top-level ops as steps that read and write tensors. A branch or loop is one step; each write is a new tensor."""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from modelio.errors import ModelioError, suggest
from modelio.model.desc import OpRole, ProgramDesc
from modelio.model.ops import NativeOp
from modelio.model.pir import PirProgram
from modelio.model.program import Program
from modelio.signatures import traits


@dataclass(slots=True, eq=False)
class FlowValue:
    """What a variable holds between two writes."""

    name: str
    variable: Hashable
    dtype: str | None = None
    shape: tuple[int, ...] | None = None  # -1 is unknown
    lod_level: int = 0
    producer: Step | None = field(default=None, repr=False)
    is_param: bool = False
    fixed_because: str = ""  # why it can be no model's input or output, if so
    previous: FlowValue | None = field(default=None, repr=False)  # what this write replaced
    overwritten: bool = False


@dataclass(slots=True, eq=False)
class Step:
    index: int  # of the op in the top block
    op: NativeOp
    reads: list[FlowValue]
    writes: list[FlowValue] = field(default_factory=list)
    inner_params: list[str] = field(default_factory=list)  # declared inside its blocks
    inner_ops: Sequence[NativeOp] = ()  # at any depth
    has_blocks: bool = False

    @property
    def type(self) -> str:
        return self.op.type

    def params(self) -> list[str]:
        return [tensor.name for tensor in self.reads if tensor.is_param] + self.inner_params


class Output(NamedTuple):
    name: str
    tensor: FlowValue


class Flow(abc.ABC):
    def __init__(self, program: Program) -> None:
        self.program = program
        self.steps: list[Step] = []
        self.inputs: list[FlowValue] = []
        self.outputs: list[Output] = []
        self.by_name: dict[str, FlowValue] = {}
        self.current: dict[Hashable, FlowValue] = {}

    def define(self, tensor: FlowValue) -> FlowValue:
        tensor.previous = self.current.get(tensor.variable)
        if tensor.previous:
            tensor.previous.overwritten = True
        if tensor.producer:
            tensor.producer.writes.append(tensor)
        self.current[tensor.variable] = self.by_name[tensor.name] = tensor
        return tensor

    def find(self, name: str) -> FlowValue:
        """The tensor that `fetch` gives for a name, which must be able to enter or leave a model."""
        known = self.by_name | dict(self.outputs)
        if name not in known:
            name = self.program.aliases.get(name, name)
        if name not in known:
            hint = suggest(name, known) or " `modelio load MODEL --vars` lists the names."
            raise ModelioError(f"The model has no variable {name!r} outside its branches and loops.{hint}")
        if reason := known[name].fixed_because:
            raise ModelioError(f"{name!r} cannot be a model's input or output: {reason}.")
        return known[name]

    def output(self, name: str) -> Output:
        """An output for a variable, under its own name where it is asked for by an alias."""
        return Output(self.program.aliases.get(name, name), self.find(name))

    def program_of(self, steps: Iterable[Step], inputs: Sequence[FlowValue], outputs: Sequence[Output]) -> Program:
        """A program of copies of `steps`, in the source's format, that holds only the weights that they use."""
        ordered = sorted(steps, key=lambda step: step.index)
        replaced = {tensor.previous for step in ordered for tensor in step.writes}
        for name, tensor in outputs:
            if tensor in replaced:
                raise ModelioError(f"{name!r} cannot be an output: an op that the other outputs need overwrites it.")
        source = self.program
        layout = replace(source.layout, optimizer_state=None)
        part = Program(self.build(ordered, inputs, outputs), {}, source.format, layout=layout)
        part.params = source.params.subset(name for name in part.persistables() if name in source.params)
        return part

    @abc.abstractmethod
    def build(
        self, steps: Sequence[Step], inputs: Sequence[FlowValue], outputs: Sequence[Output]
    ) -> ProgramDesc | PirProgram:
        """The generation's own form of that program."""


def reachable(roots: Iterable[Step], before: Callable[[Step], Iterable[Step]], seen: set[Step]) -> list[Step]:
    """Every step that `before` leads to from `roots` and that is not yet in `seen`, in program order."""
    found, pending = [], list(roots)
    while pending:
        if (step := pending.pop()) not in seen:
            seen.add(step)
            found.append(step)
            pending.extend(before(step))
    return sorted(found, key=lambda step: step.index)


def producers(tensors: Iterable[FlowValue], given: Collection[FlowValue] = ()) -> list[Step]:
    return [tensor.producer for tensor in tensors if tensor.producer and tensor not in given]


def ancestors(tensors: Iterable[FlowValue], given: Collection[FlowValue] = ()) -> list[Step]:
    """The steps that compute `tensors` from `given`, the inputs and the weights."""
    return reachable(producers(tensors, given), lambda step: producers(step.reads, given), set())


def dependents(steps: Iterable[Step], sources: Iterable[FlowValue]) -> set[FlowValue]:
    """`sources`, and all that `steps` compute from them."""
    found = set(sources)
    for step in steps:
        if not found.isdisjoint(step.reads):
            found.update(step.writes)
    return found


def used_by(steps: Iterable[Step], outputs: Iterable[Output]) -> set[FlowValue]:
    return {tensor for step in steps for tensor in step.reads} | {tensor for _, tensor in outputs}


def is_random(step: Step) -> bool:
    return any(traits.is_random(op.type, op.settings()) for op in (step.op, *step.inner_ops))


def has_effect(step: Step) -> bool:
    return any(traits.has_effect(op.type) for op in (step.op, *step.inner_ops))


def is_backward(step: Step) -> bool:
    return traits.is_gradient(step.type) or bool(step.op.attr("op_role", 0) & OpRole.BACKWARD)


def needed_steps(flow: Flow, outputs: Sequence[Output], given: Collection[FlowValue] = ()) -> list[Step]:
    """The steps that compute `outputs` from `given`, and the assertions that belong with them.

    An assertion stays if it needs no further input. A piece that ends early does not take on more weights for one.
    """
    wanted = {tensor for _, tensor in outputs}
    steps = set(ancestors(wanted, given))
    ends_early = not flow.outputs or any(tensor not in wanted for _, tensor in flow.outputs)
    if given:
        unavailable = set(flow.inputs).difference(given)
    elif ends_early:
        unavailable = set(flow.inputs) - used_by(steps, outputs)
    else:
        unavailable = set()

    def new_producers(step: Step) -> list[Step]:
        return [producer for producer in producers(step.reads, given) if producer not in steps]

    def can_join(step: Step) -> bool:
        overwrites_output = any(tensor.previous in wanted or tensor in given for tensor in step.writes)
        is_costly = ends_early and (bool(step.params()) or is_backward(step))
        return unavailable.isdisjoint(step.reads) and not overwrites_output and not is_costly

    for check in filter(has_effect, flow.steps):
        extra = reachable([check], new_producers, set())
        if all(map(can_join, extra)):
            steps.update(extra)
    return sorted(steps, key=lambda step: step.index)

"""The flow of a 1.x or 2.x program."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from modelio.converters.flow.graph import Flow, FlowValue, Output, Step
from modelio.errors import FormatError
from modelio.model import build
from modelio.model.desc import PORT_OPS, AttrType, BlockDesc, OpDesc, ProgramDesc, VarDesc, VarKind
from modelio.model.program import Program
from modelio.signatures import traits


class DescFlow(Flow):
    def __init__(self, program: Program, ir: ProgramDesc, skip: Callable[[OpDesc], bool]) -> None:
        super().__init__(program)
        self.ir, self.top = ir, ir.blocks[0]
        self.inputs = [self.define(self._tensor(name)) for name in ir.input_names()]
        for name, var in self.top.vars.items():
            if var.is_stored and name not in self.current:
                self.define(self._tensor(name)).is_param = True
        for index, op in enumerate(self.top.ops):
            if op.type not in (*PORT_OPS, "read") and not skip(op):
                self._add_step(index, op)
        self.outputs = [Output(name, self._read(name)) for name in ir.fetch_names()]

    def _tensor(self, name: str, producer: Step | None = None) -> FlowValue:
        var = self.top.vars.get(name) or VarDesc(name)
        tensor = FlowValue(name, name, var.dtype, var.shape, var.lod_level, producer)
        if var.kind != VarKind.DENSE:
            tensor.fixed_because = "it is a tensor array" if var.kind == VarKind.TENSOR_ARRAY else "it is not a tensor"
        return tensor

    def _read(self, name: str) -> FlowValue:
        if name not in self.current:
            self.define(self._tensor(name)).fixed_because = "nothing sets it"
        return self.current[name]

    def blocks_under(self, ops: Iterable[OpDesc]) -> list[BlockDesc]:
        found: dict[int, BlockDesc] = {}
        pending = list(ops)
        while pending:
            op = pending.pop()
            for index in op.block_indices():
                if not 0 < index < len(self.ir.blocks):
                    raise FormatError(f"The program is damaged: op {op.type!r} runs block {index}, which it lacks.")
                if index not in found:
                    found[index] = self.ir.blocks[index]
                    pending += found[index].ops
        return [found[index] for index in sorted(found)]

    def _outer_names(self, blocks: list[BlockDesc], names_of: Callable[[OpDesc], list[str]]) -> Iterator[str]:
        for block in blocks:
            for name in (name for op in block.ops for name in names_of(op)):
                if name in self.top.vars and self.ir.find_var(name, block) is self.top.vars[name]:
                    yield name

    def _add_step(self, index: int, op: OpDesc) -> None:
        blocks = self.blocks_under([op])
        written = list(dict.fromkeys([*op.written_names(), *self._outer_names(blocks, OpDesc.written_names)]))
        if op.attr("is_test") or op.attr("use_global_stats"):
            # Running statistics are listed as outputs even where they stay as they are.
            written = [name for name in written if blocks or not (name in self.current and self.current[name].is_param)]
        # What an op may leave unwritten, or writes only part of, keeps what it held.
        is_partial = (bool(blocks) and op.type != "recurrent") or traits.writes_in_part(op.type)
        read = [*op.read_names(), *self._outer_names(blocks, OpDesc.read_names), *(written if is_partial else ())]
        step = Step(index, op, [self._read(name) for name in dict.fromkeys(read)])
        step.has_blocks = bool(blocks)
        step.inner_ops = [inner for block in blocks for inner in block.ops]
        step.inner_params = [name for block in blocks for name, var in block.vars.items() if var.is_stored]
        self.steps.append(step)
        for name in written:
            tensor = self.define(self._tensor(name, step))
            if is_partial and not tensor.fixed_because and tensor.previous and tensor.previous.fixed_because:
                tensor.fixed_because = "only a branch or a loop sets it, and that may not run"
            if name in self.top.vars and self.top.vars[name].persistable:
                tensor.fixed_because = "it is a weight that the model updates"

    def build(self, steps: Sequence[Step], inputs: Sequence[FlowValue], outputs: Sequence[Output]) -> ProgramDesc:
        ops = [self.top.ops[step.index] for step in steps]
        blocks = self.blocks_under(ops)
        numbers = {-1: -1, 0: 0} | {block.index: number for number, block in enumerate(blocks, 1)}
        names = {tensor.name for tensor in inputs} | {name for name, _ in outputs}
        names.update(tensor.name for step in steps for tensor in step.reads + step.writes)
        variables = build.port_variables()
        variables |= {name: replace(var) for name, var in self.top.vars.items() if name in names}
        for tensor in inputs:
            is_own = tensor.producer is None and not tensor.is_param
            if not is_own:
                variables[tensor.name] = VarDesc(tensor.name, stop_gradient=True)
        for tensor in [*(tensor for _, tensor in outputs), *inputs]:
            var = variables.setdefault(tensor.name, VarDesc(tensor.name))
            var.dtype, var.shape, var.lod_level = tensor.dtype, tensor.shape, tensor.lod_level
        feeds = [build.feed(tensor.name, column) for column, tensor in enumerate(inputs)]
        fetches = [build.fetch(name, column) for column, (name, _) in enumerate(outputs)]
        top = BlockDesc(0, -1, variables, feeds + [_copied(op, numbers) for op in ops] + fetches)
        nested = [
            BlockDesc(
                numbers[block.index],
                numbers.get(block.parent, 0),
                {name: replace(var) for name, var in block.vars.items()},
                [_copied(op, numbers) for op in block.ops],
            )
            for block in blocks
        ]
        # Without a version, the generation is told by the ops, and a piece may lack the telling ones.
        version = self.ir.version or (2_000_000 if self.program.generation == 2 else 0)
        return replace(self.ir, blocks=[top, *nested], version=version)


def _copied(op: OpDesc, block_numbers: dict[int, int]) -> OpDesc:
    op = op.copy()
    for attr in op.attrs.values():
        if attr.type == AttrType.BLOCK:
            attr.value = block_numbers[attr.value]
        elif attr.type == AttrType.BLOCKS:
            attr.value = [block_numbers[index] for index in attr.value]
    return op

"""The flow of a 1.x or 2.x program."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from modelio.converters.flow.graph import Flow, Output, Step, Tensor
from modelio.errors import FormatError
from modelio.model.desc import Attr, AttrType, BlockDesc, OpDesc, ProgramDesc, VarDesc, VarKind
from modelio.model.program import Program


def attribute(op: OpDesc, name: str, default: Any = None) -> Any:
    return op.attrs[name].value if name in op.attrs else default


def _listed(op: OpDesc, one: AttrType, many: AttrType) -> list[Any]:
    return [a.value for a in op.attrs.values() if a.type == one] + [
        item for a in op.attrs.values() if a.type == many for item in a.value
    ]


def _read_names(op: OpDesc) -> list[str]:
    return [name for names in op.inputs.values() for name in names] + _listed(op, AttrType.VAR, AttrType.VARS)


def _written_names(op: OpDesc) -> list[str]:
    return [name for names in op.outputs.values() for name in names]


class DescFlow(Flow):
    def __init__(self, program: Program, ir: ProgramDesc, skip: Callable[[OpDesc], bool]) -> None:
        super().__init__(program)
        self.ir, self.top = ir, ir.blocks[0]
        feeds = ir.feed_names()
        from_readers = [name for op in self.top.ops if op.type == "read" for name in _written_names(op)]
        for name in dict.fromkeys(feeds + from_readers):
            self.inputs.append(self.define(self._tensor(name)))
        self.has_feeds = bool(feeds)
        for name, var in self.top.vars.items():
            if self._is_weight(var) and name not in self.current:
                self.define(self._tensor(name)).is_param = True
        for index, op in enumerate(self.top.ops):
            if op.type not in ("feed", "fetch", "fetch_v2", "read") and not skip(op):
                self._add_step(index, op)
        self.outputs = [Output(name, self._read(name)) for name in ir.fetch_names()]
        if not feeds and not from_readers:
            declared = {name: number for number, name in enumerate(self.top.vars)}
            self.inputs.sort(key=lambda tensor: declared[tensor.name])

    @staticmethod
    def _is_weight(var: VarDesc) -> bool:
        return var.persistable and var.kind in (VarKind.DENSE, VarKind.SELECTED_ROWS)

    def _tensor(self, name: str, producer: Step | None = None) -> Tensor:
        var = self.top.vars.get(name) or VarDesc(name)
        tensor = Tensor(name, name, var.dtype, var.shape, var.lod_level, producer)
        if var.kind != VarKind.DENSE:
            tensor.fixed_because = "it is a tensor array" if var.kind == VarKind.TENSOR_ARRAY else "it is not a tensor"
        return tensor

    def _read(self, name: str, *, surely: bool = True) -> Tensor:
        if name not in self.current:
            tensor = self.define(self._tensor(name))
            # A program saved for training has no feed ops: its inputs are what it reads before writing.
            is_fed = not self.has_feeds and name in self.top.vars and not tensor.fixed_because
            if is_fed and (surely or self.top.vars[name].need_check_feed):
                self.inputs.append(tensor)
            else:
                tensor.fixed_because = "nothing sets it"
        return self.current[name]

    def blocks_under(self, ops: Iterable[OpDesc]) -> list[BlockDesc]:
        found: dict[int, BlockDesc] = {}
        pending = list(ops)
        while pending:
            op = pending.pop()
            for index in _listed(op, AttrType.BLOCK, AttrType.BLOCKS):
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
        written = list(dict.fromkeys([*_written_names(op), *self._outer_names(blocks, _written_names)]))
        if attribute(op, "is_test") or attribute(op, "use_global_stats"):
            # Running statistics are listed as outputs even where they stay as they are.
            written = [name for name in written if blocks or not (name in self.current and self.current[name].is_param)]
        # What an op may leave unwritten, or writes only part of, keeps what it held.
        is_partial = bool(blocks) and op.type != "recurrent" or op.type in ("write_to_array", "select_output")
        read = [*_read_names(op), *self._outer_names(blocks, _read_names), *(written if is_partial else ())]
        step = Step(index, op.type, op, [self._read(name, surely=not is_partial) for name in dict.fromkeys(read)])
        step.has_blocks = bool(blocks)
        step.inner_params = [name for block in blocks for name, var in block.vars.items() if self._is_weight(var)]
        self.steps.append(step)
        for name in written:
            tensor = self.define(self._tensor(name, step))
            if is_partial and not tensor.fixed_because and tensor.previous and tensor.previous.fixed_because:
                tensor.fixed_because = "only a branch or a loop sets it, and that may not run"
            if name in self.top.vars and self.top.vars[name].persistable:
                tensor.fixed_because = "it is a weight that the model updates"

    def build(self, steps: Sequence[Step], inputs: Sequence[Tensor], outputs: Sequence[Output]) -> ProgramDesc:
        ops = [step.op for step in steps]
        blocks = self.blocks_under(ops)
        numbers = {-1: -1, 0: 0} | {block.index: number for number, block in enumerate(blocks, 1)}
        names = {tensor.name for tensor in inputs} | {name for name, _ in outputs}
        names.update(tensor.name for step in steps for tensor in step.reads + step.writes)
        variables = {name: VarDesc(name, VarKind[name.upper()], persistable=True) for name in ("feed", "fetch")}
        variables |= {name: replace(var) for name, var in self.top.vars.items() if name in names}
        for tensor in inputs:
            is_own = tensor.producer is None and not tensor.is_param
            if not is_own:
                variables[tensor.name] = VarDesc(tensor.name, stop_gradient=True)
        for tensor in [*(tensor for _, tensor in outputs), *inputs]:
            var = variables.setdefault(tensor.name, VarDesc(tensor.name))
            var.dtype, var.shape, var.lod_level = tensor.dtype, tensor.shape, tensor.lod_level
        feeds = [_port("feed", "feed", tensor.name, column) for column, tensor in enumerate(inputs)]
        fetches = [_port("fetch", name, "fetch", column) for column, (name, _) in enumerate(outputs)]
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


def _port(op_type: str, source: str, target: str, column: int) -> OpDesc:
    return OpDesc(op_type, {"X": [source]}, {"Out": [target]}, {"col": Attr(AttrType.INT, column)})


def _copied(op: OpDesc, block_numbers: dict[int, int]) -> OpDesc:
    op = op.copy()
    for attr in op.attrs.values():
        if attr.type == AttrType.BLOCK:
            attr.value = block_numbers[attr.value]
        elif attr.type == AttrType.BLOCKS:
            attr.value = [block_numbers[index] for index in attr.value]
    return op

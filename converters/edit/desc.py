"""The structural half of each edit, for a ProgramDesc."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from modelio.model import build, dtypes
from modelio.model.desc import FETCH_OPS, Attr, AttrType, OpDesc, OpRole, ProgramDesc, VarDesc
from modelio.signatures import traits

# String attributes that hold variable names.
_NAME_LISTS = frozenset(
    {"op_role_var", "ex_states", "states", "skip_eager_deletion_vars", "original_output_grad", "shape_data_vars"}
)


def _name_attrs(op: OpDesc) -> Iterator[Attr]:
    for key, attr in op.attrs.items():
        if attr.type in (AttrType.VAR, AttrType.VARS) or (attr.type == AttrType.STRINGS and key in _NAME_LISTS):
            yield attr


def _mentioned(op: OpDesc) -> list[str]:
    lists = [[attr.value] if attr.type == AttrType.VAR else attr.value for attr in _name_attrs(op)]
    return [name for names in (*op.inputs.values(), *op.outputs.values(), *lists) for name in names]


class DescEditor:
    def __init__(self, program: ProgramDesc) -> None:
        self._program = program
        self._root = program.blocks[0]

    def names(self) -> set[str]:
        return {name for block in self._program.blocks for name in block.vars}

    def rename(self, old: str, new: str) -> None:
        self._redirect({old: new})
        for block in self._program.blocks:
            if old in block.vars:
                block.vars[old].name = new
                block.vars = {var.name: var for var in block.vars.values()}

    def _redirect(self, names: Mapping[str, str]) -> None:
        for op in self._program.walk():
            for slots in (op.inputs, op.outputs):
                for slot, arguments in slots.items():
                    slots[slot] = [names.get(name, name) for name in arguments]
            for attr in _name_attrs(op):
                if attr.type == AttrType.VAR:
                    attr.value = names.get(attr.value, attr.value)
                else:
                    attr.value = [names.get(name, name) for name in attr.value]

    def user_of(self, name: str) -> str | None:
        return next((op.type for op in self._program.walk() if op.type != "feed" and name in _mentioned(op)), None)

    def drop_output(self, name: str) -> None:
        self._drop_port(FETCH_OPS, name)

    def drop_unused(self, name: str) -> None:
        self._drop_port(("feed",), name)
        for block in self._program.blocks:
            block.vars.pop(name, None)

    def _drop_port(self, types: tuple[str, ...], name: str) -> None:
        self._root.ops = [op for op in self._root.ops if op.type not in types or name not in _mentioned(op)]
        for column, op in enumerate(self._program.by_column(*types)):
            op.attrs["col"] = Attr(AttrType.INT, column)

    def updated_parameters(self) -> set[str]:
        writers = (op for op in self._program.walk() if not traits.is_batch_norm(op.type))
        return {name for op in writers for name in op.written_names()}

    def store_as(self, computed_as: Mapping[str, str], dtype: str) -> None:
        """Declare parameters as `dtype`, and let every op read a cast back to the type that each had."""
        taken, casts, restored = self.names(), [], {}
        for var in self._program.stored_vars():
            if var.name in computed_as and var.name not in restored:
                name = f"{var.name}.{computed_as[var.name]}"
                while name in taken:
                    name += "_"
                restored[var.name] = name
                self._root.vars[name] = VarDesc(name, dtype=computed_as[var.name], shape=var.shape)
                self._root.vars.setdefault(var.name, replace(var, dtype=dtype))
                codes = {"in_dtype": dtypes.TO_DESC[dtype], "out_dtype": dtypes.TO_DESC[computed_as[var.name]]}
                attrs = {key: Attr(AttrType.INT, code) for key, code in codes.items()}
                casts.append(OpDesc("cast", {"X": [var.name]}, {"Out": [name]}, attrs))
            if var.name in computed_as:
                var.dtype = dtype
        self._redirect(restored)
        start = next((index for index, op in enumerate(self._root.ops) if op.type != "feed"), 0)
        self._root.ops[start:start] = casts

    def learning_rates(self) -> tuple[list[str], list[str]]:
        """The variables that hold a base rate: those that are only stored, and those that ops compute."""
        writers = {name: op for op in self._program.walk() for name in op.written_names()}
        stored = {var.name for var in self._program.stored_vars()}
        rates: dict[str, None] = {}
        for op in self._program.walk():
            for name in op.inputs.get("LearningRate", []):
                # A parameter's own multiplier is a scale op on the base rate.
                writer = writers.get(name)
                if name not in stored and writer and writer.type == "scale" and self._is_multiplier(writer, writers):
                    name = writer.inputs["X"][0]
                rates[name] = None
        return [name for name in rates if name not in writers], [name for name in rates if name in writers]

    @staticmethod
    def _is_multiplier(scale: OpDesc, writers: Mapping[str, OpDesc]) -> bool:
        return bool(scale.attr("op_role", 0) & OpRole.OPTIMIZE) or scale.inputs["X"][0] not in writers

    def override(self, name: str, value: float) -> None:
        """Overwrite a variable with a constant after the last op that computes it."""
        block = next(block for block in self._program.blocks if any(name in op.written_names() for op in block.ops))
        var = self._program.find_var(name, block) or VarDesc(name)
        fill = build.fill_constant(name, [1] * len(var.shape or ()), var.dtype or "float32", value)
        last = max(index for index, op in enumerate(block.ops) if name in op.written_names())
        fill.attrs |= {key: replace(attr) for key, attr in block.ops[last].attrs.items() if key == "op_role"}
        block.ops.insert(last + 1, fill)

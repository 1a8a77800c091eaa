"""A canonical program as a ProgramDesc of 1.x or 2.x."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from modelio.converters.canonical.ir import Block, Canonical, Op, Value
from modelio.converters.retarget.paddle_ops import ON_ARRAYS
from modelio.converters.retarget.storage import Storage, is_uniform, is_written_out
from modelio.converters.retarget.to_desc import specials
from modelio.converters.retarget.to_desc.downgrade import attribute, downgrade
from modelio.errors import UnsupportedError
from modelio.model import build, dtypes
from modelio.model.desc import Attr, AttrType, BlockDesc, OpDesc, ProgramDesc, VarDesc, VarKind
from modelio.model.params import Params
from modelio.signatures import NO_DEFAULT, legacy_signature

_VERSIONS = {1: 1_008_005, 2: 2_006_002}


def write_desc(canonical: Canonical) -> tuple[ProgramDesc, Params]:
    """`canonical` comes from `retarget`."""
    writer = _Writer(canonical)
    writer.write()
    return writer.program, writer.storage.params


class _Writer:
    def __init__(self, canonical: Canonical) -> None:
        self.canonical, self.generation, self.storage = canonical, canonical.generation, Storage(canonical)
        self.block = self.root = BlockDesc()
        self.program = ProgramDesc([self.root], _VERSIONS[self.generation])
        self.names: dict[Value, str] = {}
        top = canonical.block
        self.own: set[Value] = set()  # what the block being written defines
        self.empty = {op.results()[0] for op in top.walk() if op.type == "create_array"}
        self.reads = Counter([*top.results, *(value for op in top.walk() for value in op.operands())])
        self.reads.update(value for op in top.walk() for block in op.blocks for value in block.results)
        self.taken = {
            *build.port_variables(),
            *canonical.params,
            *canonical.output_names,
            *(value.name for value in top.args),
        }
        self.counts: dict[str, int] = {}
        sources = {*canonical.params, *(value.name for value in top.args)}
        fetched = reversed(list(zip(top.results, canonical.output_names)))
        self.output_names = {value: name for value, name in fetched if name not in sources}

    def write(self) -> None:
        top = self.canonical.block
        self.root.vars |= build.port_variables()
        for column, value in enumerate(top.args):
            self.names[value] = self.declare(value, value.name).name
            self.root.vars[value.name].need_check_feed = True
            self.add(build.feed(value.name, column))
        self.ops(top)
        held = [self.read(value) for value in top.results]
        # An output may bear the name of an input, which other outputs must be copied from first.
        held = [
            self.copy(v) if name != wanted and name in self.canonical.output_names else name
            for v, name, wanted in zip(top.results, held, self.canonical.output_names)
        ]
        for value, name, wanted in zip(top.results, held, self.canonical.output_names):
            if name != wanted:
                self.assign(name, wanted if wanted in self.root.vars else self.declare(value, wanted).name)
        for column, name in enumerate(self.canonical.output_names):
            self.add(build.fetch(name, column))

    def free_name(self, wanted: str, stem: str) -> str:
        name = wanted
        while not name or name in self.taken or name.startswith("constant_"):
            self.counts[stem] = self.counts.get(stem, -1) + 1
            name = f"{stem}.tmp_{self.counts[stem]}"
        self.taken.add(name)
        return name

    def declare(self, value: Value, name: str) -> VarDesc:
        kind = VarKind.TENSOR_ARRAY if value.kind == "array" else VarKind.DENSE
        shape = specials.stored_shape(value, self.generation)
        var = VarDesc(name, kind, value.dtype, (-1,) if shape is None else shape, value.lod_level)
        self.block.vars[name] = var
        return var

    def temporary(self, like: Value, stem: str) -> str:
        return self.declare(like, self.free_name("", stem)).name

    def define(self, value: Value, stem: str) -> str:
        name = self.output_names.get(value) or self.free_name(value.name, stem)
        self.names[value] = self.declare(value, name).name
        return name

    def append(self, type: str, inputs: dict[str, list[str]], outputs: dict[str, list[str]], **attrs: Any) -> None:
        signature = legacy_signature(type, self.generation)
        assert signature
        given = {name: attrs.get(name, argument.default) for name, argument in signature.attrs.items()}
        kinds = {name: AttrType(argument.kind) for name, argument in signature.attrs.items()}
        written = {name: attribute(kinds[name], value) for name, value in given.items() if value is not NO_DEFAULT}
        self.add(OpDesc(type, inputs, outputs, written))

    def add(self, desc: OpDesc) -> None:
        desc.attrs["op_role"] = Attr(AttrType.INT, 0)
        self.block.ops.append(desc)

    def assign(self, source: str, target: str) -> None:
        if source != target:
            self.append("assign", {"X": [source]}, {"Out": [target]})

    def cast(self, source: str, of: str, target: str, to: str) -> None:
        self.append(
            "cast", {"X": [source]}, {"Out": [target]}, in_dtype=dtypes.TO_DESC[of], out_dtype=dtypes.TO_DESC[to]
        )

    def copy(self, value: Value) -> str:
        name = self.temporary(value, "assign")
        self.assign(self.read(value), name)
        return name

    def read(self, value: Value) -> str:
        if value in self.names:
            return self.names[value]
        if value.const is not None and is_written_out(value.const):
            return self.constant(value, value.const)
        name = self.names[value] = self.storage.name_of(value)
        if self.generation == 1 and value.shape == ():
            self.storage.params.put(name, self.storage.params[name].reshape(1))
        outer, self.block = self.block, self.root
        var = self.declare(value, name)
        var.persistable, var.is_parameter, self.block = True, self.generation == 2, outer
        return name

    def constant(self, value: Value, array: np.ndarray) -> str:
        dtype, numbers = array.dtype.name, array.reshape(-1).tolist()
        shape = specials.stored_shape(value, self.generation) or ()
        # fill_constant passes its number through a float64.
        if is_uniform(array) and not (dtype == "int64" and numbers and abs(numbers[0]) > 2**53):
            name = self.temporary(value, "fill_constant")
            self.add(build.fill_constant(name, shape, dtype, numbers[0] if numbers else 0))
        elif dtype == "bool":
            # 2.6 gives listed booleans four times their room, and a logical op then broadcasts over its own operand.
            listed = self.constant(Value(dtype="int32", shape=value.shape), array.astype("int32"))
            name = self.temporary(value, "cast")
            self.cast(listed, "int32", name, "bool")
        else:
            name = self.temporary(value, "assign_value")
            attrs = {"dtype": dtypes.TO_DESC[dtype], "shape": shape, specials.values_attribute(dtype): numbers}
            self.append("assign_value", {}, {"Out": [name]}, **attrs)
        return name

    def ops(self, block: Block) -> None:
        special: dict[str, Callable[[Op], None]] = {"if": self.if_, "while": self.while_}
        own = {*block.args, *(value for op in block.ops for value in op.results())}
        for op in block.ops:
            self.own = own
            if op.type in ON_ARRAYS or op.type in ("assign_array", "assert"):
                self.array_op(op)
            else:
                special.get(op.type, self.plain)(op)

    def plain(self, op: Op) -> None:
        candidate = downgrade(op, self.reads, self.generation)
        if candidate is None:
            raise UnsupportedError(
                f"Cannot convert {op.origin}: Paddle {self.generation} has no {op.type} of this form."
            )
        desc = candidate.desc
        desc.inputs = {slot: [self.read(candidate.values[n]) for n in names] for slot, names in desc.inputs.items()}
        desc.outputs = {
            slot: [self.define(candidate.values[n], desc.type) for n in names] for slot, names in desc.outputs.items()
        }
        if desc.type == "batch_norm" and op.attrs["is_test"] and self.reads.keys().isdisjoint(op.results()[1:]):
            desc.outputs |= {"MeanOut": desc.inputs["Mean"], "VarianceOut": desc.inputs["Variance"]}
        self.add(desc)

    def array_op(self, op: Op) -> None:
        """An array needs no op to make it, and is written in place."""
        operands = [self.read(value) for value in op.operands()]
        if op.type == "assert":
            self.append("assert", {"Cond": operands, "Data": []}, {})
            return
        if op.type == "array_write":
            self.names[op.results()[0]] = operands[0]
            self.append("write_to_array", {"X": operands[1:2], "I": operands[2:]}, {"Out": operands[:1]})
            return
        out = {"Out": [self.define(op.results()[0], op.type)]}
        if op.type == "assign_array" and op.operands()[0] not in self.empty:
            self.append("assign", {"X": operands}, out)
        elif op.type == "array_read":
            self.append("read_from_array", {"X": operands[:1], "I": operands[1:]}, out)
        elif op.type == "array_length":
            self.append("lod_array_length", {"X": operands}, out)
        elif op.type == "array_to_tensor":
            out["OutIndex"] = [self.temporary(Value(dtype="int32"), op.type)]
            self.append("tensor_array_to_tensor", {"X": operands}, out, **op.attrs)

    def nested(self, block: Block, results: Sequence[str]) -> tuple[int, list[str]]:
        """Write a block that leaves its results in these outer variables. Returns its index and what it reads."""
        outer, inner = self.block, BlockDesc(len(self.program.blocks), self.block.index)
        self.program.blocks.append(inner)
        self.block = inner
        self.ops(block)
        sources = [self.read(value) for value in block.results]
        # The variables change all at once, so one that another takes its value from is copied first.
        sources = [self.copy(v) if s != r and s in results else s for v, s, r in zip(block.results, sources, results)]
        for value, source, result in zip(block.results, sources, results):
            if value not in self.empty or block.args:  # a branch's variable starts out empty
                self.assign(source, result)
        self.block = outer
        read = (name for desc in inner.ops for names in desc.inputs.values() for name in names)
        return inner.index, [name for name in dict.fromkeys(read) if name not in inner.vars]

    def scopes(self) -> list[str]:
        name = self.free_name("", "scope")
        self.block.vars[name] = VarDesc(name, VarKind.STEP_SCOPES)
        return [name]

    def if_(self, op: Op) -> None:
        """As Paddle writes it: a block on the condition, one on its negation, and a choice between their results."""
        cond = op.operands()[0]
        conditions = [self.read(cond), self.temporary(cond, "logical_not")]
        self.append("logical_not", {"X": conditions[:1]}, {"Out": conditions[1:]})
        sides = [[self.temporary(value, "branch") for value in op.results()] for _ in op.blocks]
        for condition, block, side in zip(conditions, op.blocks, sides):
            index, read = self.nested(block, side)
            slots = {"Cond": [condition], "Input": read}, {"Out": side, "Scope": self.scopes()}
            self.append("conditional_block", *slots, sub_block=index, is_scalar_condition=True)
        mask = self.temporary(Value(dtype="int32", shape=cond.shape), "cast")
        self.cast(conditions[0], "bool", mask, "int32")
        for value, if_true, if_false in zip(op.results(), *sides):
            slots = {"X": [if_false, if_true], "Mask": [mask]}, {"Out": [self.define(value, "select_input")]}
            self.append("select_input", *slots)

    def while_(self, op: Op) -> None:
        body, (cond, *initial) = op.blocks[0], op.operands()
        variables = [self.copy(cond)]
        for value, result in zip(initial, op.results()):
            if value.kind == "array" and value in self.own and self.reads[value] == 1:
                self.names[result] = self.read(value)  # 1.x cannot copy an array that is still empty
            else:
                self.assign(self.read(value), self.define(result, "while"))
            variables.append(self.names[result])
        self.names.update(zip(body.args, variables[1:]))
        index, read = self.nested(body, variables)
        inputs = {"X": list(dict.fromkeys(read + variables[1:])), "Condition": variables[:1]}
        self.append("while", inputs, {"Out": variables, "StepScopes": self.scopes()}, sub_block=index, is_test=True)

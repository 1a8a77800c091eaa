"""A PIR program as a canonical program: lists unpacked, small constants folded, mutation removed."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import numpy as np

from modelio.converters.canonical.attributes import INERT
from modelio.converters.canonical.emit import Emitter
from modelio.converters.canonical.ir import Block, Canonical, Op, Origin, Slot, Value, constant
from modelio.converters.normalize import older_pir, onednn
from modelio.converters.normalize.branches import join_branches
from modelio.converters.normalize.malformed import blame
from modelio.errors import UnsupportedError
from modelio.model import dtypes, pir
from modelio.model.pir import PirBlock, PirOp, PirProgram, PirType, PirValue, value_names
from modelio.signatures import NO_DEFAULT, pir_signature

# A list is held as its members, since it refers to them and so sees later writes.
_Bindings = ChainMap[PirValue, "Value | list[PirValue]"]

_ONEDNN = "onednn_op."


def translate(program: PirProgram, params: Mapping[str, np.ndarray]) -> Canonical:
    return Translator(program, params).run()


def overwrites(op: PirOp) -> list[tuple[PirValue, PirValue]]:
    """Pairs of a result and the operand that it is written into."""
    signature = older_pir.form_of(op) if op.name.endswith(("_", ".array_pop")) else None
    if signature is None:
        return []
    operands, results = dict(zip(signature.inputs, op.operands)), dict(zip(signature.outputs, op.results))
    pairs = [(results.get(result), operands.get(operand)) for result, operand in signature.inplace.items()]
    return [(result, operand) for result, operand in pairs if result and operand and operand.type.kind != "vector"]


def _hinted(name: str, recorded: PirType) -> Value:
    kind = "array" if recorded.kind == "array" else "tensor"
    return Value(name, recorded.dtype, recorded.shape, kind, recorded.lod_level)


class Translator:
    def __init__(self, program: PirProgram, params: Mapping[str, np.ndarray]) -> None:
        self.program, self.params = program, params
        self.release = older_pir.release_of(program)
        self.names = value_names(program)
        self.index = {op: index for index, op in enumerate(program.block.walk())}
        self.storage: dict[PirValue, PirValue] = {}  # an in-place result -> the value whose memory it is
        for op in self.index:
            for result, operand in overwrites(op):
                self.storage[result] = self.storage.get(operand, operand)
        self.bindings: _Bindings = ChainMap()
        self.block = Block()
        self.ports: dict[PirOp, Value] = {}  # the value of each input and fetch op
        self.input_names: set[str] = set()
        self.variables: dict[str, Value] = {}

    def run(self) -> Canonical:
        self.translate_ops(self.program.block)
        fetches = [op for op in pir.fetch_ops(self.program) if op in self.ports]
        self.block.args = [self.ports[op] for op in pir.input_ops(self.program) if op in self.ports]
        self.block.results = [self.ports[op] for op in fetches]
        if any(op.name == "pd_op.select_input" for op in self.index):  # left by Paddle's translation of a 2.x model
            join_branches(self.block)
        return Canonical(self.block, [op.given_name() for op in fetches], self.params, 3, self.variables)

    def read(self, value: PirValue | None) -> Slot:
        if value is None or value.type.kind == "null":
            return None
        bound = self.bindings.get(self.storage.get(value, value))
        if isinstance(bound, list):
            return [self.tensor(member) for member in bound]
        return bound or Value(self.names.get(value, ""), kind="undefined")

    def tensor(self, value: PirValue | None) -> Value:
        found = self.read(value)
        if isinstance(found, list):
            raise UnsupportedError("it takes a list of tensors where one tensor is expected")
        return found or Value(kind="undefined")

    def bind(self, target: PirValue, value: Value) -> Value:
        self.bindings[self.storage.get(target, target)] = value
        if len(self.bindings.maps) == 1 and target in self.names:
            self.variables[self.names[target]] = value
        return value

    def define(self, target: PirValue) -> Value:
        return self.bind(target, _hinted(self.names.get(target, ""), target.type))

    def define_slot(self, target: PirValue) -> Slot:
        if target.type.kind == "null":
            return None
        if target.type.kind != "vector":
            return self.define(target)
        members = self.bindings[target] = [PirValue(0, item) for item in target.type.items]
        return [self.define(member) for member in members]

    def origin(self, op: PirOp) -> Origin:
        variable = self.names.get(op.results[0], "") if op.results else ""
        return Origin(op.type, variable, op.attr("struct_name", ""), 0, self.index[op])

    def translate_ops(self, source: PirBlock) -> None:
        for op in source.ops:
            try:
                self.translate_op(op)
            except UnsupportedError as error:
                self.leave_unsupported(op, str(error))
            except (TypeError, ValueError, IndexError, KeyError, OverflowError) as error:
                self.leave_unsupported(op, blame(error, op, self.origin(op)))

    def leave_unsupported(self, op: PirOp, reason: str) -> None:
        inputs = {f"x{n}": self.read(operand) for n, operand in enumerate(op.operands)}
        outputs = {f"out{n}": self.define_slot(result) for n, result in enumerate(op.results)}
        self.block.ops.append(Op("unsupported", inputs, outputs, {"reason": reason}, self.origin(op)))

    def translate_op(self, op: PirOp) -> None:
        attrs = op.settings()
        match op.name:
            case "builtin.parameter":
                self.define(op.results[0]).param = attrs["parameter_name"]
            case "pd_op.data" | "pd_op.feed":
                self.translate_input(op)
            case "pd_op.fetch":
                self.ports[op] = self.bind(op.results[0], self.tensor(op.operands[0]))
            case "builtin.combine":
                self.bindings[op.results[0]] = [operand for operand in op.operands if operand]
            case "builtin.split" | "builtin.slice":
                members = self.read(op.operands[0])
                if not isinstance(members, list):
                    raise UnsupportedError("its operand is not a list of tensors")
                for result, member in zip(op.results, members[attrs.get("index", 0) :]):
                    self.bind(result, member).name = member.name or self.names.get(result, "")
            case "builtin.shadow_output":
                self.variables[attrs["output_name"]] = self.tensor(op.operands[0])
            case "cf.yield":
                self.block.results = [self.tensor(operand) for operand in op.operands]
            case "pd_op.if":
                self.translate_if(op)
            case "pd_op.pylayer":
                self.translate_inline(op)
            case "pd_op.select_output":  # only the chosen result is read afterwards
                for result in op.results:
                    self.bind(result, self.tensor(op.operands[1]))
            case "pd_op.while":
                self.translate_while(op)
            case _ if op.name.startswith(_ONEDNN):
                self.translate_onednn(op, attrs)
            case "pd_op.full_int_array":
                self.bind(op.results[0], constant(attrs["value"], attrs["dtype"] or "int64", self.origin(op).variable))
            case "pd_op.full" if (folded := _small_constant(attrs)) is not None:
                self.bind(op.results[0], constant(folded, name=self.origin(op).variable))
            case _:
                self.translate_plain(op, attrs)

    def translate_input(self, op: PirOp) -> None:
        value = self.define(op.results[0])
        value.name = op.given_name()
        if pir.is_stored(op):
            value.param = value.name
        elif value.name in self.input_names:
            raise UnsupportedError(f"two inputs are called {value.name!r}")
        else:
            self.input_names.add(value.name)
            self.ports[op] = value

    def translate_onednn(self, op: PirOp, attrs: dict[str, Any]) -> None:
        emitter = Emitter(self.block.ops, self.origin(op))
        if op.type in onednn.FUSED:
            operands = dict(zip(onednn.FUSED[op.type][0], map(self.read, op.operands)))
            arguments = {name.lower(): value for name, value in attrs.items()} | operands
            result = onednn.expand_fused(emitter, op.type, arguments)
            for name, value in arguments.items():
                if name not in INERT and not onednn.is_neutral(name, value):
                    raise UnsupportedError(f"its attribute {name}={value!r:.60} is not implemented")
        else:
            folded = {name: attrs.pop(name) for name in onednn.EPILOGUE if name in attrs}
            signature = pir_signature(op.type)
            for name in attrs.keys() - (signature.attrs if signature else ()):
                if onednn.is_neutral(name, attrs[name]) or (name, attrs[name]) in onednn.LEGACY_DEFAULTS.items():
                    del attrs[name]
            self.translate_plain(op, attrs)
            result = onednn.epilogue(emitter, self.tensor(op.results[0]), folded)
        if result is not self.read(op.results[0]):
            self.block.ops.append(Op("assign", {"x": result}, {"out": self.define(op.results[0])}, {}, emitter.origin))

    def translate_plain(self, op: PirOp, attrs: dict[str, Any]) -> None:
        name = op.type
        is_paddles = op.name.startswith(("pd_op.", _ONEDNN))
        signature = older_pir.form_of(op) if is_paddles and pir_signature(name) else None
        if signature is None:
            if op.blocks:
                raise UnsupportedError("this kind of control flow is not implemented")
            name = name if is_paddles else f"custom.{name}"
            operand_names = [f"x{n}" for n in range(len(op.operands))]
            result_names = [f"out{n}" for n in range(len(op.results))]
        else:
            operand_names, result_names = list(signature.inputs), list(signature.outputs)
            if len(op.operands) != len(operand_names) or len(op.results) > len(result_names):
                raise UnsupportedError(
                    f"it has {len(op.operands)} operands and {len(op.results)} results, where Paddle 3.3 has "
                    f"{len(operand_names)} and {len(result_names)}"
                )
        inputs = {key: self.read(operand) for key, operand in zip(operand_names, op.operands)}
        if name == "rnn":  # scratch memory, saved as a parameter that has no value
            inputs["dropout_state_in"] = None
        outputs = {key: self.define_slot(result) for key, result in zip(result_names, op.results)}
        kept = {
            key: value for key, value in attrs.items() if key not in INERT or (signature and key in signature.attrs)
        }
        made = Op(name.rstrip("_"), inputs, outputs, kept, self.origin(op))
        if signature:
            if signature is not pir_signature(name):
                older_pir.to_latest_form(made, signature)
            made.attrs = _with_defaults(made.attrs, made.type)
            made = older_pir.with_older_meaning(
                Emitter(self.block.ops, made.origin), made, self.release, self.program.version
            )
        self.block.ops.append(made)

    def overwritten(self, op: PirOp) -> list[PirValue]:
        """The outer values that the op's blocks write into."""
        inner = (inner for block in op.blocks for inner in block.walk())
        targets = (self.storage[result] for each in inner for result, _ in overwrites(each))
        return [target for target in dict.fromkeys(targets) if target in self.bindings]

    def nested(self, source: PirBlock, args: list[PirValue], also_yield: list[PirValue]) -> Block:
        outer = self.block, self.bindings
        self.block, self.bindings = Block(), self.bindings.new_child()
        try:
            self.block.args = [self.define(arg) for arg in args]
            self.translate_ops(source)
            self.block.results += [self.tensor(value) for value in also_yield]
            return self.block
        finally:
            self.block, self.bindings = outer

    def translate_if(self, op: PirOp) -> None:
        written = self.overwritten(op)
        inputs: dict[str, Slot] = {"cond": self.tensor(op.operands[0])}
        blocks = [self.nested(block, [], written) for block in op.blocks]
        outputs = [self.define(value) for value in (*op.results, *written)]
        self.block.ops.append(Op("if", inputs, {"out": outputs}, {}, self.origin(op), blocks))

    def translate_inline(self, op: PirOp) -> None:
        """A static PyLayer holds its forward computation as a block."""
        *ops, last = op.blocks[0].ops
        self.translate_ops(PirBlock(ops=ops))
        for result, operand in zip(op.results, last.operands):
            self.bind(result, self.tensor(operand))

    def translate_while(self, op: PirOp) -> None:
        written = self.overwritten(op)
        carried = [self.tensor(value) for value in (*op.operands[1:], *written)]
        inputs: dict[str, Slot] = {"cond": self.tensor(op.operands[0]), "carried": carried}
        body = self.nested(op.blocks[0], [*op.blocks[0].args, *written], written)
        outputs = [self.define(value) for value in (*op.results, *written)]
        self.block.ops.append(Op("while", inputs, {"out": outputs}, {}, self.origin(op), [body]))


def _with_defaults(attrs: dict[str, Any], op_type: str) -> dict[str, Any]:
    """Files of older versions lack the attributes that were added since."""
    signature = pir_signature(op_type)
    assert signature
    return {name: a.default for name, a in signature.attrs.items() if a.default is not NO_DEFAULT} | attrs


def _small_constant(attrs: dict[str, Any]) -> np.ndarray | None:
    """The result of a `full` op with one element, if its dtype holds the value without wrapping."""
    dtype, value = attrs["dtype"], attrs["value"]
    if list(attrs["shape"]) not in ([], [1]) or dtype not in ("bool", "int32", "int64", "float32", "float64"):
        return None
    if dtypes.is_integer(dtype) and not abs(value) <= np.iinfo(dtype).max:
        return None
    with np.errstate(over="ignore"):
        return np.full(attrs["shape"], value).astype(dtype)

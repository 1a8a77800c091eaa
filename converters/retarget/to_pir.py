"""A canonical program as PIR."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from modelio.converters.canonical.attributes import INERT
from modelio.converters.canonical.ir import Block, Canonical, Op, Slot, Value
from modelio.converters.retarget import faults
from modelio.converters.retarget.paddle_ops import ON_ARRAYS, key_dtype
from modelio.converters.retarget.storage import Storage, is_uniform, is_written_out
from modelio.model import build
from modelio.model.params import Params
from modelio.model.pir import PirAttr, PirBlock, PirProgram, PirType, PirValue
from modelio.model.releases import LATEST, Release
from modelio.signatures import (
    NO_DEFAULT,
    Argument,
    Signature,
    first_pir_kernel_dtypes,
    first_pir_signature,
    kernel_dtypes,
    pir_has,
    pir_signature,
)

_KERNEL_NAMES = {"arange": "arange_tensor", "shape64": "shape"}


class PirTarget:
    """3.3, or else 3.0. For 3.0 an op must also mean the same in every later release."""

    generation = 3

    def __init__(self, release: Release) -> None:
        self.release, self.name = release, f"Paddle {release[0]}.{release[1]}"

    def accepts(self, op: Op, needed: Collection[Value]) -> bool:  # noqa: ARG002
        if op.type in ON_ARRAYS or op.type == "assert":
            return True
        signature = pir_signature(op.type)
        if signature is None or faults.in_pir(op):
            return False
        if any(slot and name not in signature.inputs for name, slot in op.inputs.items()):
            return False
        if any(name not in signature.attrs and name not in INERT and name != "is_exact" for name in op.attrs):
            return False
        for name, argument in signature.inputs.items():
            if not (op.inputs.get(name) or argument.optional or name == "dropout_state_in"):
                return False
        if any(_attribute_value(op, argument) is NO_DEFAULT for argument in signature.attrs.values()):
            return False
        kernel = _KERNEL_NAMES.get(op.type, op.type)
        if self.release >= LATEST:
            return key_dtype(op) in (kernel_dtypes(kernel, 3) or ())
        if not _fits_version_1(op, signature) or faults.in_first_pir(op):
            return False
        return key_dtype(op) in (first_pir_kernel_dtypes(kernel) or ())


def _fits_version_1(op: Op, latest: Signature) -> bool:
    """Whether 3.0 has the op with the same operands, and can hold its attributes."""
    first = first_pir_signature(op.type)
    if first is None or list(first.inputs) != list(latest.inputs) or first.attrs.keys() - latest.attrs.keys():
        return False
    added = (argument for name, argument in latest.attrs.items() if name not in first.attrs)
    return all(_attribute_value(op, argument) == argument.default for argument in added) and not _needs_float64(op)


def _attribute_value(op: Op, argument: Argument) -> Any:
    return build.place().value if argument.kind == "place" else op.attrs.get(argument.name, argument.default)


def _needs_float64(op: Op) -> bool:
    """Whether the op holds a number that float32, all that version 1 has for it, would change to some effect."""
    first, latest = first_pir_signature(op.type), pir_signature(op.type)
    if first is None or latest is None:
        return False
    narrower = [name for name, a in first.attrs.items() if "f32" in a.kind and latest.attrs.get(name, a).kind != a.kind]
    numbers = [op.attrs[name] for name in narrower if name in op.attrs]
    matters = op.type.endswith("_interp") or (bool(numbers) and key_dtype(op) in ("float64", "int64"))
    with np.errstate(over="ignore"):
        return matters and any((np.float32(value) != np.float64(value)).any() for value in numbers)


def _scalar(value: Any, *, prefers_single: bool = False) -> PirAttr:
    if isinstance(value, complex):
        return PirAttr("c128", value)
    if isinstance(value, int | np.integer) and abs(int(value)) > 2**53:
        return PirAttr("i64", int(value))
    with np.errstate(over="ignore"):
        return PirAttr("f32" if prefers_single and float(np.float32(value)) == value else "f64", float(value))


def _type(value: Value) -> PirType:
    return PirType("array" if value.kind == "array" else "dense", value.dtype, value.shape)


def _version(canonical: Canonical, target: PirTarget) -> int:
    """Version 1 where it will do, since every release reads it."""
    if target.release < LATEST:
        return 1
    for op in canonical.block.walk():
        if op.type.startswith("fused_") or op.type == "rms_norm" or _needs_float64(op):
            return 4
    return 1


def write_pir(canonical: Canonical, target: PirTarget) -> tuple[PirProgram, Params]:
    """`canonical` comes from `retarget`."""
    writer = _Writer(canonical, _version(canonical, target))
    return writer.program(), writer.storage.params


class _Writer:
    def __init__(self, canonical: Canonical, version: int) -> None:
        self.canonical, self.storage = canonical, Storage(canonical)
        self.version = version
        self.values: dict[Value, PirValue] = {}
        self.parameters = PirBlock()
        self.block = PirBlock()

    def program(self) -> PirProgram:
        for value in self.canonical.block.args:
            self.values[value] = PirValue(0, _type(value))
            self.block.ops.append(build.pir_data(value.name, self.values[value]))
            self.values[value].type.lod = ((),) * value.lod_level
        self.ops(self.canonical.block)
        for column, (name, value) in enumerate(zip(self.canonical.output_names, self.canonical.block.results)):
            fetched = self.read(value)
            self.block.ops.append(build.pir_fetch(name, column, fetched, PirValue(0, _type(value))))
        self.block.ops[:0] = self.parameters.ops
        results, arguments = itertools.count(1), itertools.count(-1, -1)
        for op in self.block.walk():
            for result in op.results:
                result.id = next(results)
            for argument in (argument for block in op.blocks for argument in block.args):
                argument.id = next(arguments)
        return PirProgram(self.block, self.version)

    def append(
        self, name: str, operands: Sequence[PirValue | None], types: Sequence[PirType], attrs: dict[str, PirAttr]
    ) -> list[PirValue]:
        op = build.pir_op(name, operands, [PirValue(0, type) for type in types])
        op.attrs = attrs
        self.block.ops.append(op)
        return op.results

    def read(self, value: Value) -> PirValue:
        if value in self.values:
            return self.values[value]
        if value.const is not None and is_written_out(value.const):
            return self.constant(value.const)  # once per use, as Paddle does: it may reuse the memory
        outer, self.block = self.block, self.parameters
        attrs = {"parameter_name": PirAttr("str", self.storage.name_of(value))}
        self.values[value] = self.append("builtin.parameter", [], [_type(value)], attrs)[0]
        for flag in ("persistable", "trainable"):
            self.block.ops[-1].result_attrs[flag] = PirAttr("array:bool", [True])
        self.block = outer
        return self.values[value]

    def constant(self, array: np.ndarray) -> PirValue:
        shape, numbers = list(array.shape), array.reshape(-1).tolist()
        result, on_cpu = PirValue(0, PirType("dense", array.dtype.name, array.shape)), array.size == 1
        if array.dtype == np.int64 and array.ndim == 1 and (array.size <= 8 or not is_uniform(array)):
            op = build.pir_int_array(numbers)
        elif is_uniform(array):
            op = build.pir_full(result, _scalar(numbers[0] if numbers else 0), on_cpu=on_cpu)
        else:
            values = PirAttr("array:i64" if array.dtype == np.int64 else "array:f64", numbers)
            attrs = {
                "shape": PirAttr("array:i32", shape),
                "values": values,
                "dtype": PirAttr("dtype", array.dtype.name),
            }
            op = build.pir_op("pd_op.assign_value", [], [result], **attrs, place=build.place())
        self.block.ops.append(op)
        return op.results[0]

    def operand(self, slot: Slot) -> PirValue | None:
        if not isinstance(slot, list):
            return self.read(slot) if slot else None
        members = [self.read(value) for value in slot]
        return self.append("builtin.combine", members, [PirType("vector", items=tuple(m.type for m in members))], {})[0]

    def copy(self, value: PirValue) -> PirValue:
        return self.append(
            "pd_op.assign_array" if value.type.kind == "array" else "pd_op.assign", [value], [value.type], {}
        )[0]

    def ops(self, block: Block) -> None:
        for op in block.ops:
            if op.blocks:
                self.control_flow(op)
            elif op.type == "assert":
                self.append(
                    "pd_op.assert",
                    [self.read(op.operands()[0]), self.operand([])],
                    [],
                    {"summarize": PirAttr("i64", -1)},
                )
            else:
                self.plain(op)

    def control_flow(self, op: Op) -> None:
        operands = [self.read(value) for value in op.operands()]
        # A loop's variables share memory with its operands, and its body may write to them.
        operands[1:] = [self.copy(x) if v in self.values else x for v, x in zip(op.operands()[1:], operands[1:])]
        for x, value in zip(operands[1:], op.results()):
            x.type = _type(value)
        results = self.append(f"pd_op.{op.type}", operands, [_type(value) for value in op.results()], {})
        self.values.update(zip(op.results(), results))
        outer = self.block
        for block in op.blocks:
            self.block = PirBlock([PirValue(0, _type(value)) for value in op.results()[: len(block.args)]])
            outer.ops[-1].blocks.append(self.block)
            self.values.update(zip(block.args, self.block.args))
            self.ops(block)
            # Paddle hands a yielded value over, so each must be the block's own, and be yielded once.
            own, yielded = {value for inner in block.ops for value in inner.results()}, []
            for value in block.results:
                yielded.append(self.read(value) if value in own else self.copy(self.read(value)))
                own.discard(value)
            self.append("cf.yield", yielded, [], {})
        self.block = outer

    def plain(self, op: Op) -> None:
        signature = pir_signature(op.type)
        assert signature
        operands = {name: self.operand(op.inputs.get(name) or None) for name in signature.inputs}
        if op.type == "rnn":
            operands["dropout_state_in"] = self.constant(np.zeros(1, "uint8"))
        name = op.type if pir_has(op.type) else f"{op.type}_"
        for overwritten in signature.inplace.values() if name.endswith("_") and op.type != "array_write" else ():
            operands[overwritten] = (operand := operands[overwritten]) and self.copy(operand)
        written = (first_pir_signature(op.type) if self.version == 1 else None) or signature
        attrs = {
            name: self.attribute(op, argument, written.attrs[name].kind)
            for name, argument in signature.attrs.items()
            if name in written.attrs
        }
        types = [self.result_type(op, result) for result in signature.outputs.values()]
        for key, result in zip(signature.outputs, self.append(f"pd_op.{name}", list(operands.values()), types, attrs)):
            slot = op.outputs.get(key)
            if isinstance(slot, list):
                self.values.update(zip(slot, self.append("builtin.split", [result], result.type.items, {})))
            elif slot:
                self.values[slot] = result

    def attribute(self, op: Op, argument: Argument, tag: str) -> PirAttr:
        value = _attribute_value(op, argument)
        if argument.kind == "scalar":
            return _scalar(value, prefers_single=op.type == "scale")
        if argument.kind == "array:scalar":
            return PirAttr("array:any", [_scalar(item) for item in value])
        return PirAttr(tag, value)

    def result_type(self, op: Op, result: Argument) -> PirType:
        slot = op.outputs.get(result.name)
        if isinstance(slot, list):
            return PirType("vector", items=tuple(map(_type, slot)))
        if slot:
            return _type(slot)
        # Nothing reads the result, but the kernel may write it.
        unread = PirType("dense", op.results()[0].dtype, (-1,))
        if result.kind != "list":
            return unread
        count = next((len(slot) for slot in op.inputs.values() if isinstance(slot, list)), 0)
        return PirType("vector", items=(unread,) * count)

"""The canonical program: one pure SSA form for all three generations.

Ops carry PIR's names (version 4 attributes), or `legacy.<name>` for a meaning that PIR lacks, or
`custom.<name>`. Nothing mutates, lists are Python lists, and constants are values with `const` set.

Control flow:
  if     inputs {"cond"}; two blocks without arguments; outputs {"out": [...]}
  while  inputs {"cond", "carried": [...]}; one block whose args are the carried values and whose
         results are [cond, *carried]; outputs {"out": [...]}
Blocks use outer values freely.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np


@dataclass(slots=True, eq=False)
class Value:
    """`dtype` and `shape` are what the file recorded: exact for inputs and parameters, hints elsewhere."""

    name: str = ""
    dtype: str | None = None
    shape: tuple[int, ...] | None = None  # -1 is unknown
    kind: str = "tensor"  # "tensor", "array", or "undefined" for what a branch not taken leaves unset
    lod_level: int = 0
    const: np.ndarray | None = None
    param: str | None = None  # the parameter that it holds


Slot: TypeAlias = "Value | list[Value] | None"


@dataclass(frozen=True, slots=True)
class Origin:
    """The saved op that something came from, for errors, profiles and gradients."""

    op: str
    variable: str = ""
    layer: str = ""
    block: int = 0  # of a ProgramDesc
    index: int = -1  # in that block; for PIR, in PirBlock.walk() order

    def __str__(self) -> str:
        where = [f"variable {self.variable!r}"] if self.variable else []
        where += [f"layer {self.layer!r}"] if self.layer else []
        return f"op {self.op!r}" + (f" ({', '.join(where)})" if where else "")


@dataclass(slots=True, eq=False)
class Op:
    type: str
    inputs: dict[str, Slot]
    outputs: dict[str, Slot]  # in signature order; None where the file has no such result
    attrs: dict[str, Any]
    origin: Origin
    blocks: list[Block] = field(default_factory=list)

    def operands(self) -> list[Value]:
        return flatten(self.inputs)

    def results(self) -> list[Value]:
        return flatten(self.outputs)

    def settings(self) -> dict[str, Any]:
        """The attributes, and the operands that are one constant number: what `signatures.traits` asks for."""
        constants = {name: slot.const for name, slot in self.inputs.items() if isinstance(slot, Value)}
        numbers = {name: const.item() for name, const in constants.items() if const is not None and const.size == 1}
        return self.attrs | numbers

    def reads(self) -> list[Value]:
        """Operands, and the outer values that nested blocks use."""
        return self.operands() + [value for block in self.blocks for value in block.captures()]


@dataclass(slots=True, eq=False)
class Block:
    args: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()

    def captures(self) -> list[Value]:
        """The values that the block uses but does not define, constants and parameters included."""
        defined = {*self.args, *(value for op in self.ops for value in op.results())}
        used = [value for op in self.ops for value in op.reads()] + self.results
        return [value for value in dict.fromkeys(used) if value not in defined]


@dataclass(slots=True, eq=False)
class Canonical:
    """`block.args` are the model's inputs, and `block.results` its outputs, called `output_names`."""

    block: Block
    output_names: list[str]
    params: Mapping[str, np.ndarray]
    generation: int
    variables: dict[str, Value] = field(default_factory=dict)  # the last value of each top-level name


def values_in(slot: Slot) -> list[Value]:
    return flatten({"": slot})


def flatten(slots: Mapping[str, Slot]) -> list[Value]:
    values: list[Value] = []
    for slot in slots.values():
        if isinstance(slot, list):
            values += slot
        elif slot is not None:
            values.append(slot)
    return values


def constant(value: Any, dtype: Any = None, name: str = "") -> Value:
    array = np.asarray(value, dtype)
    return Value(name, array.dtype.name, array.shape, const=array)

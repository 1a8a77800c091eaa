"""A 3.x program (PIR) as plain objects: unnamed values, and ops with positional operands.

`wire` fields belong to the file layer, which keeps there whatever a byte-exact rewrite needs.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

INPUT_OPS = ("pd_op.data", "pd_op.feed")
SOURCE_OPS = (*INPUT_OPS, "builtin.parameter")  # their results come from outside the program
# The attribute through which each of these ops gives a value its name.
NAME_ATTRS = {
    "pd_op.data": "name",
    "pd_op.feed": "name",
    "pd_op.fetch": "name",
    "builtin.parameter": "parameter_name",
    "builtin.set_parameter": "parameter_name",
    "builtin.shadow_output": "output_name",
}


@dataclass(slots=True)
class PirType:
    kind: str  # "dense", "array", "vector", "selected_rows", "null" (an absent result), or the file's own tag
    dtype: str | None = None
    shape: tuple[int, ...] | None = None  # -1 is unknown
    lod: tuple[tuple[int, ...], ...] = ()
    items: tuple[PirType, ...] = ()  # of a vector
    wire: Any = field(default=None, compare=False, repr=False)

    @property
    def lod_level(self) -> int:
        return len(self.lod)


@dataclass(slots=True, eq=False)
class PirValue:
    id: int  # as in the file: results count up from 1, block arguments down from -1
    type: PirType


@dataclass(slots=True)
class PirAttr:
    """A plain Python value and its tag, without the dialect prefix: "i32", "f64", "str", "dtype", "intarray"...

    An array is "array:i64" and so on, with a list as value; an empty one read from a file is just "array".
    One of mixed or nested items is "array:any", a list of PirAttr.
    A dtype is its NumPy name, or None where it is undefined.
    """

    tag: str
    value: Any
    wire: Any = field(default=None, compare=False, repr=False)


@dataclass(slots=True, eq=False)
class PirBlock:
    args: list[PirValue] = field(default_factory=list)
    ops: list[PirOp] = field(default_factory=list)
    wire: Any = field(default=None, repr=False)

    def walk(self) -> Iterator[PirOp]:
        """Yield every op, those of nested blocks included, in file order."""
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()


@dataclass(slots=True, eq=False)
class PirOp:
    """`name` has its dialect: "pd_op.matmul", "cf.yield". A "builtin.parameter" has attribute "parameter_name"."""

    name: str
    operands: list[PirValue | None] = field(default_factory=list)  # None is an absent optional input
    results: list[PirValue] = field(default_factory=list)
    attrs: dict[str, PirAttr] = field(default_factory=dict)
    result_attrs: dict[str, PirAttr] = field(default_factory=dict)  # persistable, stop_gradient: a bool per result
    blocks: list[PirBlock] = field(default_factory=list)  # one per region
    wire: Any = field(default=None, repr=False)

    @property
    def type(self) -> str:
        """The name without its dialect."""
        return self.name.partition(".")[2]

    def attr(self, name: str, default: Any = None) -> Any:
        return self.attrs[name].value if name in self.attrs else default

    def settings(self) -> dict[str, Any]:
        """The attributes as plain values."""
        return {name: attr.value for name, attr in self.attrs.items()}

    def set_flag(self, name: str, value: bool) -> None:
        self.attrs[name] = PirAttr("bool", value)

    def given_name(self) -> str:
        """The name that an input, output or parameter op gives its value, or else an empty string."""
        return str(self.attr(NAME_ATTRS.get(self.name, ""), ""))


@dataclass(slots=True, eq=False)
class PirProgram:
    block: PirBlock = field(default_factory=PirBlock)
    version: int = 1
    wire: Any = field(default=None, repr=False)

    def walk(self) -> Iterator[PirOp]:
        return self.block.walk()

    def blocks(self) -> list[PirBlock]:
        return [self.block, *(block for op in self.walk() for block in op.blocks)]

    def top_ops(self) -> list[PirOp]:
        return self.block.ops

    def inputs(self) -> list[tuple[str, PirType]]:
        return [(op.given_name(), op.results[0].type) for op in input_ops(self)]

    def outputs(self) -> list[tuple[str, PirType]]:
        return [(op.given_name(), value.type) for op in fetch_ops(self) if (value := op.operands[0])]

    def stored(self) -> list[tuple[str, PirType]]:
        return [(name, op.results[0].type) for name, op in stored_ops(self)]

    def trainable_names(self) -> list[str]:
        flags = {name: op.result_attrs.get("stop_gradient") for name, op in stored_ops(self)}
        return [name for name, flag in flags.items() if not (flag and all(flag.value))]

    def copy(self) -> PirProgram:
        return replace(self, block=_copy_block(self.block, {}))


def _copy_block(block: PirBlock, copies: dict[PirValue, PirValue]) -> PirBlock:
    def copy_value(value: PirValue) -> PirValue:
        if value not in copies:
            copies[value] = PirValue(value.id, _copy_type(value.type))
        return copies[value]

    ops = [
        PirOp(
            op.name,
            [value and copy_value(value) for value in op.operands],
            [copy_value(value) for value in op.results],
            {name: _copy_attr(attr) for name, attr in op.attrs.items()},
            {name: _copy_attr(attr) for name, attr in op.result_attrs.items()},
            [_copy_block(inner, copies) for inner in op.blocks],
            op.wire,
        )
        for op in block.ops
    ]
    return PirBlock([copy_value(value) for value in block.args], ops, block.wire)


def _copy_type(type: PirType) -> PirType:
    return PirType(type.kind, type.dtype, type.shape, type.lod, tuple(map(_copy_type, type.items)), type.wire)


def _copy_attr(attr: PirAttr) -> PirAttr:
    value = copy.deepcopy(attr.value) if attr.tag == "array:any" else copy.copy(attr.value)
    return PirAttr(attr.tag, value, attr.wire)


def is_persistable(op: PirOp) -> bool:
    """Whether the first result is kept with the weights. A parameter is, unless the file says otherwise."""
    flags = op.result_attrs.get("persistable") or op.attrs.get("persistable")
    if flags is None or not isinstance(flags.value, list) or not flags.value:
        return op.name == "builtin.parameter"
    return bool(flags.value[0])


def stored_ops(program: PirProgram) -> list[tuple[str, PirOp]]:
    """The ops whose result is read from the weights, each with its name there."""
    return [(op.given_name(), op) for op in program.walk() if is_stored(op)]


def is_stored(op: PirOp) -> bool:
    return op.name in ("builtin.parameter", "pd_op.data") and is_persistable(op)


def input_ops(program: PirProgram) -> list[PirOp]:
    """The `data` and `feed` ops, in feed order."""
    return _by_column([op for op in program.block.ops if op.name in INPUT_OPS and not is_stored(op)])


def fetch_ops(program: PirProgram) -> list[PirOp]:
    """The `fetch` ops, in output order."""
    return _by_column([op for op in program.block.ops if op.name == "pd_op.fetch"])


def _by_column(ops: list[PirOp]) -> list[PirOp]:
    return sorted(ops, key=lambda op: op.attrs["col"].value) if all("col" in op.attrs for op in ops) else ops


def value_name(op: PirOp, result: PirValue) -> str:
    """The readable name of a result that the file does not name."""
    return f"{op.type.rstrip('_')}_{result.id}"


def value_names(program: PirProgram) -> dict[PirValue, str]:
    """Give every result and block argument a name of its own.

    A value takes the first that it has of: an input's or parameter's name, a `shadow_output` name, a fetch name,
    `value_name`. When a fetched value is already named, the fetch name goes to the fetch op's own result.
    """
    names: dict[PirValue, str] = {}
    taken: set[str] = set()

    def claim(value: PirValue | None, name: str) -> None:
        if value is not None and value not in names and name not in taken:
            names[value] = name
            taken.add(name)

    ops = list(program.block.walk())
    for op in ops:
        if op.name in SOURCE_OPS:
            claim(op.results[0], op.given_name())
    fetches = fetch_ops(program)
    fetched = {op.attrs["name"].value: op.operands[0] for op in fetches}
    for op in ops:
        if op.name == "builtin.shadow_output":
            name = op.attrs["output_name"].value
            if fetched.get(name, op.operands[0]) is op.operands[0]:  # an output keeps its name
                claim(op.operands[0], name)
    for op in fetches:
        for value in (op.operands[0], *op.results):
            claim(value, op.attrs["name"].value)
    for op in ops:
        defaults = [(result, value_name(op, result)) for result in op.results]
        defaults += [(arg, f"{op.type}_arg_{abs(arg.id)}") for block in op.blocks for arg in block.args]
        for value, name in defaults:
            claim(value, name)
            while value not in names:
                name = f"{name}_{len(names)}"
                claim(value, name)
    return names

"""A 3.x program (PIR) as plain objects: unnamed values, and ops with positional operands.

`wire` fields belong to the file layer, which keeps there whatever a byte-exact rewrite needs.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True)
class PirType:
    kind: str  # "dense", "array", "vector", "selected_rows", "null" (an absent result), or the file's own tag
    dtype: str | None = None
    shape: tuple[int, ...] | None = None  # -1 is unknown
    lod: tuple[tuple[int, ...], ...] = ()
    items: tuple[PirType, ...] = ()  # of a vector
    wire: Any = field(default=None, compare=False, repr=False)


@dataclass(slots=True, eq=False)
class PirValue:
    id: int  # as in the file: results count up from 1, block arguments down from -1
    type: PirType


@dataclass(slots=True)
class PirAttr:
    """A plain Python value and its tag, without the dialect prefix: "i32", "f64", "str", "dtype", "intarray"...

    An array is "array:i64" and so on, with a list as value; an empty one read from a file is just "array".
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


@dataclass(slots=True, eq=False)
class PirProgram:
    block: PirBlock = field(default_factory=PirBlock)
    version: int = 1
    wire: Any = field(default=None, repr=False)


def value_name(op: PirOp, result: PirValue) -> str:
    """The readable name of a result that the file does not name."""
    return f"{op.name.partition('.')[2].rstrip('_')}_{result.id}"

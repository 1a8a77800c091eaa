"""A 1.x or 2.x program (ProgramDesc) as plain objects: named, mutable variables and ops with named slots.

`wire` fields belong to the file layer, which keeps there whatever a byte-exact rewrite needs.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass, field, replace
from typing import Any


class AttrType(enum.IntEnum):
    INT = 0
    FLOAT = 1
    STRING = 2
    INTS = 3
    FLOATS = 4
    STRINGS = 5
    BOOLEAN = 6
    BOOLEANS = 7
    BLOCK = 8
    LONG = 9
    BLOCKS = 10
    LONGS = 11
    FLOAT64S = 12
    VAR = 13
    VARS = 14
    FLOAT64 = 15
    SCALAR = 16
    SCALARS = 17


class VarKind(enum.IntEnum):
    DENSE = 7
    SELECTED_ROWS = 8
    FEED = 9
    FETCH = 10
    STEP_SCOPES = 11
    RANK_TABLE = 12
    TENSOR_ARRAY = 13
    PLACE_LIST = 14
    READER = 15
    RAW = 17


@dataclass(slots=True)
class Attr:
    """A plain Python value: a block index for BLOCK, a name for VAR, a number for SCALAR, a list for plurals."""

    type: AttrType
    value: Any
    wire: Any = field(default=None, compare=False, repr=False)


@dataclass(slots=True, eq=False)
class VarDesc:
    name: str
    kind: int = VarKind.DENSE
    dtype: str | None = None
    shape: tuple[int, ...] | None = None  # -1 is unknown; only a hint, except for feeds and parameters
    lod_level: int = 0
    persistable: bool = False
    is_parameter: bool = False
    stop_gradient: bool = False
    need_check_feed: bool = False
    wire: Any = field(default=None, repr=False)


@dataclass(slots=True, eq=False)
class OpDesc:
    type: str
    inputs: dict[str, list[str]] = field(default_factory=dict)
    outputs: dict[str, list[str]] = field(default_factory=dict)
    attrs: dict[str, Attr] = field(default_factory=dict)
    wire: Any = field(default=None, repr=False)

    def copy(self) -> OpDesc:
        attrs = {
            name: Attr(attr.type, list(attr.value) if isinstance(attr.value, list) else attr.value, attr.wire)
            for name, attr in self.attrs.items()
        }
        inputs = {slot: list(names) for slot, names in self.inputs.items()}
        outputs = {slot: list(names) for slot, names in self.outputs.items()}
        return OpDesc(self.type, inputs, outputs, attrs, self.wire)


@dataclass(slots=True, eq=False)
class BlockDesc:
    index: int = 0
    parent: int = -1
    vars: dict[str, VarDesc] = field(default_factory=dict)
    ops: list[OpDesc] = field(default_factory=list)
    wire: Any = field(default=None, repr=False)


@dataclass(slots=True, eq=False)
class ProgramDesc:
    blocks: list[BlockDesc] = field(default_factory=list)
    version: int | None = None  # major * 10**6 + minor * 10**3 + patch
    op_versions: dict[str, int] | None = None
    wire: Any = field(default=None, repr=False)

    def find_var(self, name: str, block: BlockDesc) -> VarDesc | None:
        """Resolve a name from `block` outwards."""
        while name not in block.vars and block.parent >= 0:
            block = self.blocks[block.parent]
        return block.vars.get(name)

    def feed_names(self) -> list[str]:
        return [op.outputs["Out"][0] for op in self.by_column("feed")]

    def fetch_names(self) -> list[str]:
        return [op.inputs["X"][0] for op in self.by_column("fetch", "fetch_v2")]

    def by_column(self, *types: str) -> list[OpDesc]:
        ops = [op for op in self.blocks[0].ops if op.type in types]
        return sorted(ops, key=lambda op: op.attrs["col"].value if "col" in op.attrs else 0)

    def stored_vars(self) -> list[VarDesc]:
        """The persistable tensors of every block."""
        kinds = (VarKind.DENSE, VarKind.SELECTED_ROWS)
        return [var for block in self.blocks for var in block.vars.values() if var.persistable and var.kind in kinds]

    def copy(self) -> ProgramDesc:
        blocks = [
            replace(
                block,
                vars={name: replace(var) for name, var in block.vars.items()},
                ops=[op.copy() for op in block.ops],
            )
            for block in self.blocks
        ]
        return replace(self, blocks=blocks, op_versions=None if self.op_versions is None else dict(self.op_versions))

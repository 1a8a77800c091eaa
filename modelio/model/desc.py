"""A 1.x or 2.x program (ProgramDesc) as plain objects: named, mutable variables and ops with named slots.

`wire` fields belong to the file layer, which keeps there whatever a byte-exact rewrite needs.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

GRAD = "@GRAD"  # ends the name of a gradient
FETCH_OPS = ("fetch", "fetch_v2")
PORT_OPS = ("feed", *FETCH_OPS)


class OpRole(enum.IntFlag):
    """The bits of an op's `op_role`, which says what part of training added it."""

    BACKWARD = 0x1
    OPTIMIZE = 0x2
    RATE_SCHEDULE = 0x10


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

    @property
    def is_stored(self) -> bool:
        """Whether it is a tensor that is kept with the weights."""
        return self.persistable and self.kind in (VarKind.DENSE, VarKind.SELECTED_ROWS)


@dataclass(slots=True, eq=False)
class OpDesc:
    type: str
    inputs: dict[str, list[str]] = field(default_factory=dict)
    outputs: dict[str, list[str]] = field(default_factory=dict)
    attrs: dict[str, Attr] = field(default_factory=dict)
    wire: Any = field(default=None, repr=False)

    def attr(self, name: str, default: Any = None) -> Any:
        return self.attrs[name].value if name in self.attrs else default

    def settings(self) -> dict[str, Any]:
        """The attributes as plain values, without those that the model computes."""
        computed = (AttrType.VAR, AttrType.VARS)
        return {name: attr.value for name, attr in self.attrs.items() if attr.type not in computed}

    def set_flag(self, name: str, value: bool) -> None:
        self.attrs[name] = Attr(AttrType.BOOLEAN, value)

    def variable_attrs(self) -> dict[str, list[str]]:
        """The attributes that name variables in place of a value."""
        return self._lists(AttrType.VAR, AttrType.VARS)

    def block_indices(self) -> list[int]:
        return [index for indices in self._lists(AttrType.BLOCK, AttrType.BLOCKS).values() for index in indices]

    def _lists(self, one: AttrType, many: AttrType) -> dict[str, list[Any]]:
        found = {}
        for name, attr in self.attrs.items():
            if attr.type == one:
                found[name] = [attr.value]
            elif attr.type == many:
                found[name] = attr.value
        return found

    def read_names(self) -> list[str]:
        return [name for names in (*self.inputs.values(), *self.variable_attrs().values()) for name in names]

    def written_names(self) -> list[str]:
        return [name for names in self.outputs.values() for name in names]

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

    def walk(self) -> Iterator[OpDesc]:
        """Yield every op, block by block."""
        for block in self.blocks:
            yield from block.ops

    def top_ops(self) -> list[OpDesc]:
        return self.blocks[0].ops

    def feed_names(self) -> list[str]:
        return [op.outputs["Out"][0] for op in self.by_column("feed")]

    def fetch_names(self) -> list[str]:
        return [op.inputs["X"][0] for op in self.by_column(*FETCH_OPS)]

    def by_column(self, *types: str) -> list[OpDesc]:
        return sorted((op for op in self.top_ops() if op.type in types), key=lambda op: op.attr("col", 0))

    def input_names(self) -> list[str]:
        """What a run of the whole program must be given.

        A program saved for training has no feed ops: its inputs come from a reader, or nothing writes them.
        """
        fed = self.feed_names()
        from_readers = [name for op in self.top_ops() if op.type == "read" for name in op.written_names()]
        if fed:
            return list(dict.fromkeys(fed + from_readers))
        unwritten = {name for op in self.walk() for name in op.read_names()}
        unwritten -= {name for op in self.walk() for name in op.written_names()}
        data = []
        for name, var in self.blocks[0].vars.items():
            is_data = var.need_check_feed or (name in unwritten and GRAD not in name and ".tmp_" not in name)
            if is_data and var.kind == VarKind.DENSE and not var.persistable:
                data.append(name)
        return list(dict.fromkeys(from_readers + data))

    def unsupplied_data_names(self) -> set[str]:
        """Data variables that no op supplies: 1.x's save_inference_model can prune a reader's op."""
        variables = self.blocks[0].vars
        data = {name for name, var in variables.items() if var.need_check_feed or name.startswith("read_file_")}
        return data - {name for op in self.top_ops() for name in op.written_names()}

    def inputs(self) -> list[tuple[str, VarDesc]]:
        has_ports = any(op.type in PORT_OPS for op in self.top_ops())
        return self._declared(self.feed_names() if has_ports else self.input_names())

    def outputs(self) -> list[tuple[str, VarDesc]]:
        return self._declared(self.fetch_names())

    def _declared(self, names: list[str]) -> list[tuple[str, VarDesc]]:
        return [(name, self.blocks[0].vars.get(name) or VarDesc(name)) for name in names]

    def stored(self) -> list[tuple[str, VarDesc]]:
        return [(var.name, var) for var in self.stored_vars()]

    def stored_vars(self) -> list[VarDesc]:
        """The persistable tensors of every block."""
        return [var for block in self.blocks for var in block.vars.values() if var.is_stored]

    def trainable_names(self) -> list[str]:
        return [var.name for var in self.stored_vars() if not var.stop_gradient]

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

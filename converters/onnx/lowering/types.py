"""The type of each value of a canonical program, as its rules work it out. What a file records may be stale."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from modelio.converters.canonical.ir import Canonical, Op, Value
from modelio.converters.onnx.ir.folding import items_of
from modelio.converters.onnx.ir.graph import Complex, Shape, Tensor
from modelio.converters.onnx.lowering.carried import Partial
from modelio.converters.onnx.lowering.lower import Lowering
from modelio.model import dtypes

_MAX_ITEMS = 32


class ValueType(NamedTuple):
    dtype: str
    shape: Shape | None  # None for a size, or for the whole shape, that only a run will tell
    lod_level: int = 0
    items: Shape | None = None  # the known entries of a short integer vector, such as a reshape's target


Types: TypeAlias = dict[Value, ValueType]


def infer_types(
    canonical: Canonical,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    before_op: Callable[[Op, Types], None] | None = None,
) -> Types:
    """The types of all dense tensors, with `shapes` in place of those that the named inputs have (-1 is free).

    Tensor arrays, and values in a branch that cannot run, are left out. `before_op` sees each op with the types so
    far, its operands' among them, and may change it; in a loop it may see an op several times. Raises
    UnsupportedError for an op that has no rule or whose operands do not fit.
    """
    lowering = _Typing(canonical, shapes, before_op)
    with lowering.builder:
        lowering.note(canonical.block.args)
        lowering.block(canonical.block)
        lowering.note(canonical.block.results)
    return lowering.types


class _Typing(Lowering):
    def __init__(
        self,
        canonical: Canonical,
        shapes: Mapping[str, Sequence[int | None]] | None,
        before_op: Callable[[Op, Types], None] | None,
    ) -> None:
        super().__init__(canonical, shapes=shapes)
        self.before_op = before_op
        self.types: Types = {}

    def op(self, op: Op) -> None:
        self.note(op.operands())
        if self.before_op:
            self.before_op(op, self.types)
        super().op(op)
        self.note(op.results())

    def note(self, values: Sequence[Value]) -> None:
        for value in values:
            is_given = value.const is not None or value.param in self.canonical.params
            if found := _type_of(self.read(value) if is_given else self.values.get(value)):
                self.types[value] = found


def _type_of(lowered: object) -> ValueType | None:
    if isinstance(lowered, Partial):
        return _type_of(lowered.value)
    if isinstance(lowered, Complex):
        return ValueType(lowered.dtype, lowered.real.shape)
    if not isinstance(lowered, Tensor) or lowered.is_sequence:
        return None
    is_short_vector = lowered.shape is not None and lowered.rank <= 1 and sum(filter(None, lowered.shape)) <= _MAX_ITEMS
    items = items_of(lowered) if is_short_vector and dtypes.is_integer(lowered.dtype) else None
    return ValueType(lowered.dtype, lowered.shape, len(lowered.lod), items)

"""Finds the operands and attributes that a damaged file has left in a form which no rule is written for."""

from __future__ import annotations

import types
import typing
from collections.abc import Iterable
from numbers import Integral, Number, Real
from typing import Any, Literal

from modelio.converters.canonical.ir import Op
from modelio.model.desc import AttrType
from modelio.signatures import Signature

# The Python type of each kind of attribute: PIR's tags, then ProgramDesc's.
_TYPES: dict[object, Any] = {
    **dict.fromkeys(("bool", AttrType.BOOLEAN), bool),
    **dict.fromkeys(("i32", "i64", AttrType.INT, AttrType.LONG), int),
    **dict.fromkeys(("f32", "f64", AttrType.FLOAT, AttrType.FLOAT64), float),
    **dict.fromkeys(("scalar", AttrType.SCALAR), complex),
    **dict.fromkeys(("str", AttrType.STRING), str),
    **dict.fromkeys(("array:i32", "array:i64", "intarray", AttrType.INTS, AttrType.LONGS), list[int]),
    **dict.fromkeys(("array:f32", "array:f64", AttrType.FLOATS, AttrType.FLOAT64S), list[float]),
    **dict.fromkeys(("array:scalar", AttrType.SCALARS), list[complex]),
    **dict.fromkeys(("array:str", AttrType.STRINGS), list[str]),
    "dtype": str,
}
_NUMBERS: dict[object, type] = {bool: Integral, int: Integral, float: Real, complex: Number}


def options_of(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or the one type."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def _fits(value: object, expected: Any) -> bool:
    if type(value) is expected:
        return True
    origin = getattr(expected, "__origin__", None)
    if origin is list:
        (element,) = expected.__args__
        return isinstance(value, (list, tuple)) and all(type(x) is element or _fits(x, element) for x in value)
    if origin is Literal:
        return value in expected.__args__
    return expected is Any or isinstance(value, _NUMBERS.get(expected, ()))


def malformed_attribute(name: str, value: object, signature: Signature, also_taken: Iterable[Any]) -> str | None:
    """`also_taken` are the types that the rule is annotated with, since an upgrade may give one of those."""
    expected = _TYPES.get(signature.attrs[name].kind) if name in signature.attrs else None
    if expected is None or _fits(value, expected) or any(_fits(value, option) for option in also_taken):
        return None
    shown = expected.__name__ if isinstance(expected, type) else expected
    return f"its attribute {name}={value!r:.60} is malformed: it must be of type {shown}"


def malformed_operand(op: Op, name: str, signature: Signature, may_be_absent: bool) -> str | None:
    """`may_be_absent` is whether the rule can do without it."""
    slot, declared = op.inputs.get(name), signature.inputs[name]
    if slot is None or (slot == [] and declared.kind == "list"):
        return None if may_be_absent or declared.optional else f"its operand {name!r} is missing"
    if declared.kind == "list" and not isinstance(slot, list):
        return f"its operand {name!r} is malformed: it must be a list of tensors"
    if declared.kind in ("tensor", "scalar") and isinstance(slot, list):
        return f"its operand {name!r} is malformed: it must be one tensor"
    return None

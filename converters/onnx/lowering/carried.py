"""How values cross the border of an If or a Loop, where ONNX wants plain tensors of one type.

Paddle is looser: a variable may be unset on one path, hold a stand-in of another type, or change from [] to [1].
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Complex, Shape, Tensor
from modelio.converters.onnx.ir.type_inference import common_shape
from modelio.converters.onnx.library import arrays, lod

_NO_VALUE = 1.77113e27  # what dygraph-to-static puts in a variable that Python has not yet assigned


@dataclass(frozen=True, slots=True)
class Unset:
    """A variable that nothing has written."""

    name: str


@dataclass(frozen=True, slots=True, eq=False)
class Partial:
    """A variable that only some paths write."""

    value: Any
    is_set: Tensor


@dataclass(frozen=True, slots=True)
class Crossing:
    """The type of a crossing value. The first three forms have none of their own, and take the other side's."""

    form: Literal["unset", "stand-in", "empty array", "tensor", "complex", "array"]
    dtype: str = ""
    shape: Shape | None = None
    levels: int = 0
    partial: bool = False

    @property
    def is_typed(self) -> bool:
        return bool(self.dtype)


def crossing_of(value: Any) -> Crossing:
    if isinstance(value, Unset):
        return Crossing("unset")
    if isinstance(value, Partial):
        return replace(crossing_of(value.value), partial=True)
    if isinstance(value, Complex):
        return Crossing("complex", value.real.dtype, value.real.shape)
    if isinstance(value, arrays.FORMS):
        element = arrays.element_type(value)
        return Crossing("array", *element) if element else Crossing("empty array")
    if not isinstance(value, Tensor):
        g.refuse("a variable that is neither a tensor nor a tensor array changes in it")
    if _is_stand_in(value):
        return Crossing("stand-in")
    return Crossing("tensor", value.dtype, value.shape, len(value.lod))


def join(other: Crossing, main: Crossing) -> Crossing:
    """A crossing that holds both. Where they disagree on dtype, or on the rank of one element, `main` decides."""
    if not other.is_typed or not main.is_typed:
        order = ("unset", "stand-in", "empty array")
        weak, strong = sorted((other, main), key=lambda each: 3 if each.is_typed else order.index(each.form))
        if weak.form == "empty array" and strong.is_typed and strong.form != "array":
            g.refuse("a variable is a tensor array on one path and a tensor on another")
        return replace(strong, partial=True) if weak.form == "unset" and strong.form == "tensor" else strong
    if other.form != main.form:
        g.refuse(f"a variable is of kind {other.form} on one path and {main.form} on another")
    if other.dtype != main.dtype and main.form == "array":
        g.refuse(f"a tensor array holds {other.dtype} on one path and {main.dtype} on another")
    a, b = other.shape, main.shape
    if main.form != "array" and a is not None and b is not None and len(a) != len(b):
        if set(a) <= {1}:
            a = (1,) * len(b)
        elif set(b) <= {1}:
            b = (1,) * len(a)
    levels, partial = max(other.levels, main.levels), other.partial or main.partial
    return Crossing(main.form, main.dtype, common_shape(a, b), levels, partial)


def blanks(crossing: Crossing) -> list[Tensor]:
    """New tensors for the parts of such a value."""
    if not crossing.is_typed:
        return []
    is_array = crossing.form == "array"
    parts = [Tensor(crossing.dtype, crossing.shape, is_sequence=is_array)]
    if crossing.form == "complex":
        parts.append(Tensor(crossing.dtype, crossing.shape))
    parts += [Tensor("int64", (None,), is_sequence=is_array) for _ in range(crossing.levels)]
    if crossing.partial:
        parts.append(Tensor("bool", ()))
    return parts


def take_apart(value: Any, crossing: Crossing) -> list[Tensor]:
    """The parts of a value, made to fit a crossing that was joined with its own."""
    if not crossing.is_typed:
        return []
    is_set = value.is_set if isinstance(value, Partial) else g.const(not isinstance(value, Unset))
    value = value.value if isinstance(value, Partial) else value
    if crossing.form == "array":
        array = value if isinstance(value, arrays.FORMS) else arrays.Listed()
        return list(arrays.sequenced(array, (crossing.dtype, crossing.shape, crossing.levels)).parts)
    if crossing.form == "complex":
        pair = (value.real, value.imag) if isinstance(value, Complex) else (value, value)
        return [_fit(part, crossing) for part in pair]
    fitted = _fit(value, crossing)
    offsets = lod.with_levels(value if isinstance(value, Tensor) and value.lod else fitted, crossing.levels).lod
    return [fitted, *offsets, is_set] if crossing.partial else [fitted, *offsets]


def _fit(value: Tensor | Unset, crossing: Crossing) -> Tensor:
    if isinstance(value, Unset):
        return g.full([size or 0 for size in crossing.shape or ()], 0, crossing.dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        fitted = g.cast(value, crossing.dtype)
    if value.dtype != crossing.dtype and not _is_stand_in(value) and not _same_numbers(value, fitted):
        g.warn(
            f"a variable is {value.dtype} on one path and {crossing.dtype} on another; it is kept as {crossing.dtype}."
        )
    if crossing.shape is None or value.shape is None or not set(value.shape) <= {1}:
        return fitted
    if value.const is None and value.rank != len(crossing.shape) and not set(crossing.shape) <= {1}:
        rank = len(crossing.shape)
        g.warn(f"a variable has rank {value.rank} on one path and {rank} on another; it is kept at rank {rank}.")
    sizes = [1 if size is None else size for size in crossing.shape]
    return fitted if list(value.shape) == sizes else g.full(sizes, fitted, crossing.dtype)


def _is_stand_in(x: Tensor) -> bool:
    return x.const is not None and x.const.size == 1 and math.isclose(x.const.item(), _NO_VALUE, rel_tol=1e-6)


def _same_numbers(before: Tensor, after: Tensor) -> bool:
    if before.const is not None and after.const is not None:
        return np.array_equal(before.const, after.const)
    return (before.dtype, after.dtype) == ("int32", "int64")


def put_together(parts: Iterator[Tensor], crossing: Crossing, untyped: Any) -> Any:
    """The inverse of `take_apart`. A value without a type does not cross, and stays `untyped`."""
    if not crossing.is_typed:
        return untyped
    if crossing.form == "complex":
        return Complex(next(parts), next(parts))
    first, levels = next(parts), tuple(next(parts) for _ in range(crossing.levels))
    if crossing.form == "array":
        return arrays.Sequenced(first, levels)
    value = g.alias(first, levels) if levels else first
    return Partial(value, next(parts)) if crossing.partial else value

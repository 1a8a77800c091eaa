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
class Layout:
    """The type of a crossing value. The first three forms have none of their own, and take the other side's."""

    form: Literal["unset", "stand-in", "empty array", "tensor", "complex", "array"]
    dtype: str = ""
    shape: Shape | None = None
    levels: int = 0
    partial: bool = False

    @property
    def is_typed(self) -> bool:
        return bool(self.dtype)


def layout_of(value: Any) -> Layout:
    if isinstance(value, Unset):
        return Layout("unset")
    if isinstance(value, Partial):
        return replace(layout_of(value.value), partial=True)
    if isinstance(value, Complex):
        return Layout("complex", value.real.dtype, value.real.shape)
    if isinstance(value, arrays.FORMS):
        element = arrays.element_type(value)
        return Layout("array", *element) if element else Layout("empty array")
    if not isinstance(value, Tensor):
        g.refuse("a variable that is neither a tensor nor a tensor array changes in it")
    if _is_stand_in(value):
        return Layout("stand-in")
    return Layout("tensor", value.dtype, value.shape, len(value.lod))


def join(other: Layout, main: Layout) -> Layout:
    """A layout that holds both. Where they disagree on dtype, or on the rank of one element, `main` decides."""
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
    return Layout(main.form, main.dtype, common_shape(a, b), levels, partial)


def blanks(layout: Layout) -> list[Tensor]:
    """New tensors for the parts of such a value."""
    if not layout.is_typed:
        return []
    is_array = layout.form == "array"
    parts = [Tensor(layout.dtype, layout.shape, is_sequence=is_array) for _ in range(1 + (layout.form == "complex"))]
    parts += [Tensor("int64", (None,), is_sequence=is_array) for _ in range(layout.levels)]
    return parts + [Tensor("bool", ())] * layout.partial


def take_apart(value: Any, layout: Layout) -> list[Tensor]:
    """The parts of a value, made to fit a layout that was joined with its own."""
    if not layout.is_typed:
        return []
    is_set = value.is_set if isinstance(value, Partial) else g.const(not isinstance(value, Unset))
    value = value.value if isinstance(value, Partial) else value
    if layout.form == "array":
        array = value if isinstance(value, arrays.FORMS) else arrays.Listed()
        return list(arrays.sequenced(array, (layout.dtype, layout.shape, layout.levels)).parts)
    if layout.form == "complex":
        pair = (value.real, value.imag) if isinstance(value, Complex) else (value, value)
        return [_fit(part, layout) for part in pair]
    fitted = _fit(value, layout)
    offsets = lod.with_levels(value if isinstance(value, Tensor) and value.lod else fitted, layout.levels).lod
    return [fitted, *offsets] + [is_set] * layout.partial


def _fit(value: Tensor | Unset, layout: Layout) -> Tensor:
    if isinstance(value, Unset):
        return g.full([size or 0 for size in layout.shape or ()], 0, layout.dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        fitted = g.cast(value, layout.dtype)
    if value.dtype != layout.dtype and not _is_stand_in(value) and not _same_numbers(value, fitted):
        g.warn(f"a variable is {value.dtype} on one path and {layout.dtype} on another; it is kept as {layout.dtype}.")
    if layout.shape is None or value.shape is None or not set(value.shape) <= {1}:
        return fitted
    if value.const is None and value.rank != len(layout.shape) and not set(layout.shape) <= {1}:
        rank = len(layout.shape)
        g.warn(f"a variable has rank {value.rank} on one path and {rank} on another; it is kept at rank {rank}.")
    sizes = [1 if size is None else size for size in layout.shape]
    return fitted if list(value.shape) == sizes else g.full(sizes, fitted, layout.dtype)


def _is_stand_in(x: Tensor) -> bool:
    return x.const is not None and x.const.size == 1 and math.isclose(x.const.item(), _NO_VALUE, rel_tol=1e-6)


def _same_numbers(before: Tensor, after: Tensor) -> bool:
    if before.const is not None and after.const is not None:
        return np.array_equal(before.const, after.const)
    return (before.dtype, after.dtype) == ("int32", "int64")


def put_together(parts: Iterator[Tensor], layout: Layout, untyped: Any) -> Any:
    """The inverse of `take_apart`. A value without a type does not cross, and stays `untyped`."""
    if not layout.is_typed:
        return untyped
    if layout.form == "complex":
        return Complex(next(parts), next(parts))
    first, levels = next(parts), tuple(next(parts) for _ in range(layout.levels))
    if layout.form == "array":
        return arrays.Sequenced(first, levels)
    value = g.alias(first, levels) if levels else first
    return Partial(value, next(parts)) if layout.partial else value

"""Distinct values, and how often they occur."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.lowering.rules import rule
from modelio.converters.onnx.ops.scattering import count_of, scatter_elements
from modelio.model import dtypes

_OPTIONAL_RESULTS = ("return_index", "return_inverse", "return_counts")


@rule("unique", lod="drops", ignore=_OPTIONAL_RESULTS)
def unique(x: Tensor, *, axis: list[int], dtype: str, is_sorted: bool) -> tuple[Tensor, ...]:
    """Unless sorted, the values are in the order of their first occurrence."""
    n = g.axis_of(x, axis[0]) if axis and is_sorted and x.rank > 1 else None
    source = g.reshape(x, [-1]) if n is None else x
    values, *positions = g.ops("Unique", 4, source, axis=n, sorted=int(is_sorted))
    g.assume(values, [None if each == (n or 0) else size for each, size in enumerate(source.dims)])
    return values, *(g.cast(g.assume(part, [None]), dtype) for part in positions)


@rule("legacy.unique_with_counts", lod="drops")
def unique_with_counts(x: Tensor, *, dtype: int) -> tuple[Tensor, ...]:
    values, _, inverse, counts = unique(x, axis=[], dtype=dtypes.FROM_DESC[dtype], is_sorted=False)
    return values, inverse, counts


@rule("unique_consecutive", lod="keeps", ignore=_OPTIONAL_RESULTS)
def unique_consecutive(x: Tensor, *, axis: list[int], dtype: str) -> tuple[Tensor, ...]:
    x, n = (x, g.axis_of(x, axis[0])) if axis and x.rank else (g.reshape(x, [-1]), 0)
    differs = ~g.equal(g.narrow(x, n, 1), g.narrow(x, n, 0, -1))
    changes = g.any_(differs, [other for other in range(x.rank) if other != n])
    is_first = g.narrow(g.concat([g.const([True]), changes], 0), 0, 0, g.dim(x, n))
    firsts, runs = g.true_indices(is_first), g.cumsum(g.cast(is_first, "int64")) - 1
    dtype = dtype if dtypes.is_integer(dtype) else "int64"
    return g.gather(x, firsts, n), g.cast(runs, dtype), g.cast(count_of(runs, g.dim(firsts, 0)), dtype)


def length_for(index: Tensor) -> Tensor:
    """The length of the shortest vector that has all these positions."""
    return g.reduce("Max", g.ints([0, g.cast(index, "int64") + 1]))


@rule("bincount", lod="keeps")
def bincount(x: Tensor, weights: Tensor | None, minlength: Tensor) -> Tensor:
    x = g.guard(x, x >= 0, "a value to count is negative")
    size = g.maximum(length_for(x), g.cast(minlength, "int64"))
    if weights is None:
        return count_of(x, size)
    return scatter_elements(
        g.full([size], 0, "float32" if weights.dtype == "float32" else "float64"), x, weights, 0, "add"
    )


@rule("histogram", lod="keeps")
def histogram(input: Tensor, weight: Tensor | None, *, bins: int, min: float, max: float, density: bool) -> Tensor:
    """Equal bounds stand for the range of the data."""
    x = g.reshape(input, [-1])
    low, high = g.const(min, x.dtype), g.const(max, x.dtype)
    if low.const == high.const:
        low, high = g.reduce("Min", x), g.reduce("Max", x)
        margin = g.cast(g.equal(low, high), x.dtype)
        low, high = low - margin, high + margin
        if dtypes.is_float(x.dtype):
            x = g.guard(x, abs(x) < float("inf"), "the range of the data is not finite")
    inside = (x >= low) & (x <= high)
    scaled = (g.where(inside, x, low) - low) * bins / (high - low)
    amounts = (
        g.cast(inside, "int64") if weight is None else g.where(inside, g.cast(g.reshape(weight, [-1]), "float32"), 0)
    )
    totals = scatter_elements(
        g.full([bins], 0, amounts.dtype), g.minimum(g.cast(scaled, "int64"), bins - 1), amounts, 0, "add"
    )
    if not density:
        return totals
    totals = g.cast(totals, "float32")
    return totals / g.reduce("Sum", totals) * (bins / g.cast(high - low, "float32"))

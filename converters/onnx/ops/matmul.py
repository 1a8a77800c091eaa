"""Matrix products and their kin."""

from __future__ import annotations

import functools
import operator
from typing import Literal

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import numerics
from modelio.converters.onnx.library.matrices import transposed
from modelio.converters.onnx.lowering.rules import rule

_FIRST_AXIS_OF_THREE = 9  # how `cross` saves an axis that was not given


def _times(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * g.const(factor, x.dtype)


@rule("matmul", lod="keeps")
def matmul(x: Tensor, y: Tensor, *, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    x, y = numerics.promote(x, y)
    return (transposed(x) if transpose_x else x) @ (transposed(y) if transpose_y else y)


@rule("legacy_matmul", lod="keeps")
def legacy_matmul(x: Tensor, y: Tensor, *, transpose_x: bool, transpose_y: bool, alpha: float) -> Tensor:
    """A vector becomes a row (x) or a column (y) before it is transposed."""
    left, right = g.unsqueeze(x, 0) if x.rank == 1 else x, g.unsqueeze(y, 1) if y.rank == 1 else y
    product = _times(matmul(left, right, transpose_x=transpose_x, transpose_y=transpose_y), alpha)
    added = [(product.rank - 2, x.rank == 1), (product.rank - 1, y.rank == 1)]
    return g.squeeze(product, *(axis for axis, is_vector in added if is_vector and product.dims[axis] == 1))


@rule("bmm", lod="drops")
def bmm(x: Tensor, y: Tensor) -> Tensor:
    return x @ y


@rule("mv", lod="keeps")
def mv(x: Tensor, vec: Tensor) -> Tensor:
    return x @ vec


@rule("dot", lod="drops")
def dot(x: Tensor, y: Tensor) -> Tensor:
    return g.reduce("Sum", x * y, [-1])


@rule("multi_dot", lod="keeps")
def multi_dot(x: list[Tensor]) -> Tensor:
    return functools.reduce(operator.matmul, x)


def _merged(x: Tensor, start: int, end: int) -> Tensor:
    """x with its axes from `start` to `end` made one."""
    if end - start == 1:
        return x
    sizes = g.dims(x)
    return g.reshape(x, [*sizes[:start], g.product(sizes[start:end]), *sizes[end:]])


@rule("matmul_with_flatten", lod="keeps")
def matmul_with_flatten(x: Tensor, y: Tensor, *, x_num_col_dims: int, y_num_col_dims: int) -> Tensor:
    weights = _merged(_merged(y, y_num_col_dims, y.rank), 0, y_num_col_dims)
    product = _merged(x, x_num_col_dims, x.rank) @ weights
    if y.rank - y_num_col_dims == 1:
        return product
    return g.reshape(product, g.dims(x)[:x_num_col_dims] + g.dims(y)[y_num_col_dims:])


@rule("fc", lod="keeps")
def fc(
    input: Tensor,
    w: Tensor,
    bias: Tensor | None,
    *,
    in_num_col_dims: int,
    activation_type: Literal["", "relu"],
    padding_weights: bool,
) -> Tensor:
    if padding_weights:
        w = g.narrow(g.narrow(w, 0, 0, -4), 1, 0, -4)
    out = _merged(input, in_num_col_dims, input.rank) @ w
    if bias is not None:
        out = out + g.reshape(bias, [-1])
    return g.op("Relu", out) if activation_type else out


@rule("linear_v2", lod="keeps")
def linear_v2(input: Tensor, weight: Tensor, bias: Tensor, *, transpose_weight: bool) -> Tensor:
    return matmul(input, weight, transpose_y=transpose_weight) + bias


@rule("addmm", "baddbmm", lod="keeps")
def addmm(input: Tensor, x: Tensor, y: Tensor, *, beta: float, alpha: float) -> Tensor:
    product = _times(x @ y, alpha)
    return product + _times(input, beta) if beta else product


@rule("bilinear", lod="keeps")
def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    out = transposed(g.reduce("Sum", (x @ weight) * y, -1))
    return out if bias is None else out + bias


@rule("kron", lod="drops")
def kron(x: Tensor, y: Tensor) -> Tensor:
    rank = max(x.rank, y.rank)
    x, y = (g.unsqueeze(t, *range(rank - t.rank)) for t in (x, y))
    pairs = g.unsqueeze(x, *range(1, 2 * rank, 2)) * g.unsqueeze(y, *range(0, 2 * rank, 2))
    return g.reshape(pairs, [g.product(sizes) for sizes in zip(g.dims(x), g.dims(y))])


@rule("cross", lod="keeps")
def cross(x: Tensor, y: Tensor, *, axis: int) -> Tensor:
    def along(axis: int) -> Tensor:
        after, before = g.const([1, 2, 0]), g.const([2, 0, 1])
        x_after, y_after, x_before, y_before = (g.gather(t, order, axis) for order in (after, before) for t in (x, y))
        return x_after * y_before - x_before * y_after

    def first_of(axes: list[int]) -> Tensor:
        if len(axes) == 1:
            return along(axes[0])
        is_three = g.equal(g.scalar(g.dim(x, axes[0])), 3)
        return g.branch(is_three, lambda: [along(axes[0])], lambda: [first_of(axes[1:])])[0]

    if axis != _FIRST_AXIS_OF_THREE:
        return along(g.axis_of(x, axis))
    return first_of([n for n, size in enumerate(x.dims) if size in (3, None)] or g.refuse("no axis has size 3"))


def main_diagonal(x: Tensor) -> Tensor:
    """The diagonal of the last two axes, as the last axis."""
    rows, columns = g.dim(x, -2), g.dim(x, -1)
    length = g.minimum(g.scalar(rows), g.scalar(columns))
    return g.gather(_merged(x, x.rank - 2, x.rank), g.arange(length) * (columns + 1), x.rank - 2)


@rule("trace", lod="keeps")
def trace(x: Tensor, *, offset: int, axis1: int, axis2: int) -> Tensor:
    pair = [g.axis_of(x, axis1), g.axis_of(x, axis2)]
    x = g.transpose(x, [axis for axis in range(x.rank) if axis not in pair] + pair)
    if offset:
        x = g.narrow(x, x.rank - (1 if offset > 0 else 2), abs(offset))
    return g.reduce("Sum", main_diagonal(x), [-1])

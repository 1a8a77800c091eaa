"""Diagonals and triangles of matrices."""

from __future__ import annotations

from functools import partial

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Operand, Tensor
from modelio.converters.onnx.lowering.rules import rule
from modelio.converters.onnx.ops.indexing import where
from modelio.converters.onnx.ops.reshaping import merge_axes
from modelio.converters.onnx.ops.scattering import scatter_slices


def _offsets(rows: g.Size, columns: g.Size) -> Tensor:
    """Which diagonal each element of a matrix lies on."""
    return g.arange(columns) - g.unsqueeze(g.arange(rows), 1)


@rule("eye", lod="drops")
def eye(num_rows: Tensor, num_columns: Tensor, *, dtype: str) -> Tensor:
    rows, columns = g.cast(num_rows, "int64"), g.cast(num_columns, "int64")
    return g.cast(g.equal(_offsets(rows, g.where(columns < 0, rows, columns)), 0), dtype)


def triangle(x: Tensor, *, diagonal: int, upper: bool) -> Tensor:
    return g.op("Trilu", x, g.const(diagonal) if diagonal else None, upper=int(upper))


rule("tril", lod="keeps")(partial(triangle, upper=False))
rule("triu", lod="keeps")(partial(triangle, upper=True))


@rule("tril_indices", lod="keeps")
def tril_indices(*, rows: int, cols: int, offset: int, dtype: str) -> Tensor:
    return g.cast(g.op("NonZero", _offsets(rows, cols) <= offset), dtype)


@rule("triu_indices", lod="keeps")
def triu_indices(*, row: int, col: int, offset: int, dtype: str) -> Tensor:
    return g.cast(g.op("NonZero", _offsets(row, col) >= offset), dtype)


def _matrix_last(x: Tensor, first: int, second: int) -> list[int]:
    """The order of axes that puts two of them last."""
    pair = [g.axis_of(x, first), g.axis_of(x, second)]
    if pair[0] == pair[1]:
        g.refuse(f"the two axes of its matrices are both {pair[0]}")
    return [axis for axis in range(x.rank) if axis not in pair] + pair


def _undo(x: Tensor, order: list[int]) -> Tensor:
    return g.transpose(x, [order.index(axis) for axis in range(len(order))])


def _diagonal_positions(matrices: Tensor, offset: int) -> Tensor:
    """Where a diagonal lies in the flattened matrix."""
    rows, columns = g.dim(matrices, -2), g.dim(matrices, -1)
    down, right = max(-offset, 0), max(offset, 0)
    return g.arange(g.minimum(rows - down, columns - right)) * (columns + 1) + (columns * down + right)


@rule("diagonal", lod="keeps")
def diagonal(x: Tensor, *, offset: int, axis1: int, axis2: int) -> Tensor:
    matrices = g.transpose(x, _matrix_last(x, axis1, axis2))
    return g.gather(merge_axes(matrices, x.rank - 2, x.rank), _diagonal_positions(matrices, offset), -1)


@rule("fill_diagonal_tensor", lod="keeps")
def fill_diagonal_tensor(x: Tensor, y: Tensor, *, offset: int, dim1: int, dim2: int) -> Tensor:
    order = _matrix_last(x, dim1, dim2)
    matrices = g.transpose(x, order)
    positions = _diagonal_positions(matrices, offset)
    values = g.reshape(y, [*g.dims(matrices)[:-2], g.dim(positions, 0)])
    written = scatter_slices(merge_axes(matrices, x.rank - 2, x.rank), positions, values, x.rank - 2)
    return _undo(g.reshape(written, g.dims(matrices)), order)


def _embed(x: Tensor, offset: int, padding: Operand) -> Tensor:
    """Square matrices with the last axis of x as a diagonal."""
    columns = g.pad(x, {-1: (max(offset, 0), max(-offset, 0))})
    size = g.dim(columns, -1)
    return where(g.equal(_offsets(size, size), offset), g.unsqueeze(columns, -2), g.cast(padding, x.dtype))


@rule("diag", lod="drops")
def diag(x: Tensor, *, offset: int, padding_value: float) -> Tensor:
    if x.rank == 2:
        return diagonal(x, offset=offset, axis1=0, axis2=1)
    return _embed(g.reshape(x, [-1]), offset, padding_value)


@rule("diag_embed", lod="keeps")
def diag_embed(input: Tensor, *, offset: int, dim1: int, dim2: int) -> Tensor:
    matrices = _embed(input, offset, 0)
    return _undo(matrices, _matrix_last(matrices, dim1, dim2))


@rule("fill_diagonal", lod="keeps")
def fill_diagonal(x: Tensor, *, value: float, offset: int, wrap: bool) -> Tensor:
    """With `wrap`, the diagonal of a tall matrix starts again after a blank row."""
    sizes = g.dims(x, least=2)
    columns, stride = sizes[1], sum(g.product(sizes[axis:]) for axis in range(1, x.rank + 1))
    target = g.reshape(g.arange(g.numel(x)), sizes)
    source = target - offset
    chosen = g.equal(source % stride, 0) & g.equal(source // columns, target // columns)
    return where(chosen if wrap else chosen & (source < columns * columns), g.const(value, x.dtype), x)

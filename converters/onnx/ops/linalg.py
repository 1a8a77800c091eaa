"""Linear algebra that ONNX loops can express. It is computed in float64 and rounded once."""

from __future__ import annotations

import operator
from typing import Literal

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import matrices, numerics
from modelio.converters.onnx.library.matrices import transposed
from modelio.converters.onnx.lowering.rules import rule
from modelio.converters.onnx.ops.matmul import main_diagonal


def _wide(x: Tensor) -> Tensor:
    return g.cast(x, "float64")


def spread_nan(x: Tensor) -> Tensor:
    """A matrix that holds a NaN as all NaN. Elimination could pass it by, where Paddle's result is NaN."""
    return g.where(g.any_(numerics.is_nan(x), [-2, -1], True), np.nan, x)


def _lu_solve(packed: Tensor, pivots: Tensor, b: Tensor) -> Tensor:
    b = matrices.permute_rows(matrices.with_batch_of(b, packed), pivots)
    return matrices.substitute(packed, matrices.substitute(packed, b, upper=False, unit_diagonal=True), upper=True)


@rule("solve", lod="keeps")
def solve(x: Tensor, y: Tensor) -> Tensor:
    if y.rank == 1 or y.dims == x.dims[:-1]:  # y holds vectors
        found = solve_matrices(x, g.unsqueeze(y, y.rank))
        return g.squeeze(found, found.rank - 1)
    return solve_matrices(x, y)


def solve_matrices(x: Tensor, y: Tensor) -> Tensor:
    packed, pivots = matrices.lu(_wide(x))
    packed = g.guard(packed, ~g.equal(main_diagonal(packed), 0), "the matrix is singular")
    return g.cast(_lu_solve(packed, pivots, _wide(y)), x.dtype)


@rule("inverse", lod="keeps")
def inverse(x: Tensor) -> Tensor:
    return solve(spread_nan(x), matrices.identity(x, g.dim(x, -1), g.dim(x, -1)))


@rule("matrix_power", lod="keeps")
def matrix_power(x: Tensor, *, n: int) -> Tensor:
    if n == 0:
        return matrices.identity(x, g.dim(x, -1), g.dim(x, -1))
    return numerics.power_by_squaring(x if n > 0 else inverse(x), abs(n), operator.matmul)


def _determinant_factors(x: Tensor) -> Tensor:
    packed, pivots = matrices.lu(spread_nan(_wide(x)))
    return main_diagonal(packed) * numerics.select(g.equal(pivots, matrices.column_numbers(x)), 1, -1, "float64")


@rule("det", lod="keeps")
def det(x: Tensor) -> Tensor:
    return g.cast(g.reduce("Prod", _determinant_factors(x), -1), x.dtype)


@rule("slogdet_v2", lod="keeps")
def sign_and_log_determinant(x: Tensor) -> tuple[Tensor, Tensor]:
    factors = _determinant_factors(x)
    sign, size = g.reduce("Prod", g.op("Sign", factors), -1), g.reduce("Sum", g.op("Log", abs(factors)), -1)
    return g.cast(sign, x.dtype), g.cast(size, x.dtype)


@rule("slogdet", lod="keeps")
def slogdet(x: Tensor) -> Tensor:
    return g.stack(sign_and_log_determinant(x), 0)


@rule("triangular_solve", lod="keeps")
def triangular_solve(x: Tensor, y: Tensor, *, upper: bool, transpose: bool, unitriangular: bool) -> Tensor:
    a = _wide(transposed(x) if transpose else x)
    return g.cast(matrices.substitute(a, _wide(y), upper=upper != transpose, unit_diagonal=unitriangular), x.dtype)


@rule("cholesky", lod="keeps")
def cholesky(x: Tensor, *, upper: bool) -> Tensor:
    factor = g.cast(matrices.cholesky(_wide(transposed(x) if upper else x)), x.dtype)
    factor = g.guard(factor, main_diagonal(factor) > 0, "the matrix is not positive definite")
    return transposed(factor) if upper else factor


@rule("cholesky_solve", lod="keeps")
def cholesky_solve(x: Tensor, y: Tensor, *, upper: bool) -> Tensor:
    factor = _wide(transposed(y) if upper else y)
    halfway = matrices.substitute(factor, _wide(x), upper=False)
    return g.cast(matrices.substitute(transposed(factor), halfway, upper=True), x.dtype)


@rule("lu", lod="keeps")
def lu(x: Tensor, *, pivot: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The last result is the position, from 1, of the first zero pivot, or 0."""
    if not pivot:
        g.refuse("pivot=False is not implemented, as in Paddle on a CPU")
    packed, pivots = matrices.lu(_wide(x))
    nonzero_so_far = g.equal(g.cumsum(g.cast(g.equal(main_diagonal(packed), 0), "int32"), -1), 0)
    leading = g.reduce("Sum", g.cast(nonzero_so_far, "int32"), -1)
    infos = g.where(g.all_(nonzero_so_far, -1), 0, leading + 1)
    return g.cast(packed, x.dtype), g.cast(pivots + 1, "int32"), infos


@rule("lu_unpack", lod="keeps", ignore=("unpack_ludata", "unpack_pivots"))
def lu_unpack(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    rows, columns, count = matrices.row_numbers(x), matrices.column_numbers(x), matrices.shorter_side(x)
    order = matrices.permute_rows(matrices.identity(x, g.dim(x, -2), g.dim(x, -2)), g.cast(y, "int64") - 1)
    lower = g.where(rows > columns, x, g.cast(g.equal(rows, columns), x.dtype))
    upper = g.where(rows <= columns, x, 0)
    return transposed(order), g.narrow(lower, x.rank - 1, 0, count), g.narrow(upper, x.rank - 2, 0, count)


@rule("lu_solve", lod="keeps")
def lu_solve(b: Tensor, lu: Tensor, pivots: Tensor, *, trans: Literal["N", "T", "C"]) -> Tensor:
    packed, pivots = _wide(lu), g.cast(pivots, "int64") - 1
    if trans == "N":
        return g.cast(_lu_solve(packed, pivots, _wide(b)), b.dtype)
    packed = transposed(packed)
    found = matrices.substitute(
        packed, matrices.substitute(packed, _wide(b), upper=False), upper=True, unit_diagonal=True
    )
    return g.cast(matrices.permute_rows(found, pivots, backward=True), b.dtype)


@rule("qr", lod="keeps")
def qr(x: Tensor, *, mode: Literal["reduced", "complete", "r"]) -> tuple[Tensor, Tensor]:
    kept = g.dim(x, -2) if mode == "complete" else matrices.shorter_side(x)
    q, r = matrices.qr(_wide(x), kept)
    r = g.cast(g.narrow(r, x.rank - 2, 0, kept), x.dtype)
    return g.const([], x.dtype) if mode == "r" else g.cast(q, x.dtype), r


@rule("svdvals", lod="keeps")
def svdvals(x: Tensor) -> Tensor:
    return g.cast(matrices.singular_values(_wide(x)), x.dtype)


def _symmetric(x: Tensor, from_lower: bool) -> Tensor:
    rows, columns = matrices.row_numbers(x), matrices.column_numbers(x)
    return g.where(rows >= columns if from_lower else rows <= columns, x, transposed(x))


def symmetric_eigenvalues(x: Tensor, from_lower: bool) -> Tensor:
    """Smallest first. Shifted so that none is negative, they are the singular values."""
    a = _symmetric(_wide(x), from_lower)
    shift = g.op("Sqrt", g.reduce("Sum", a * a, [-2, -1], True))
    values = matrices.singular_values(shift * matrices.identity(a, g.dim(a, -1), g.dim(a, -1)) - a)
    return g.cast(g.squeeze(shift, a.rank - 1) - values, x.dtype)


@rule("eigvalsh", lod="keeps")
def eigvalsh(x: Tensor, *, uplo: Literal["L", "U"]) -> Tensor:
    return symmetric_eigenvalues(x, uplo == "L")


def _rank(x: Tensor, hermitian: bool, absolute: Tensor | float, relative: Tensor | float) -> Tensor:
    values = matrices.singular_values(_symmetric(_wide(x), True) if hermitian else _wide(x))
    absolute, relative = (g.cast(tolerance, "float64") for tolerance in (absolute, relative))
    limit = g.maximum(absolute, relative * g.reduce("Max", values, -1))
    return g.reduce("Sum", g.cast(values > g.unsqueeze(limit, limit.rank), "int64"), -1)


def _default_tolerance(x: Tensor) -> Tensor:
    longer = g.maximum(g.scalar(g.dim(x, -2)), g.scalar(g.dim(x, -1)))
    return g.cast(longer, "float64") * float(np.finfo(x.dtype).eps)


@rule("matrix_rank_tol", lod="keeps")
def matrix_rank_tol(x: Tensor, atol_tensor: Tensor, *, use_default_tol: bool, hermitian: bool) -> Tensor:
    if use_default_tol:
        return _rank(x, hermitian, atol_tensor, _default_tolerance(x))
    return _rank(x, hermitian, atol_tensor, 0)


@rule("matrix_rank", lod="keeps")
def matrix_rank(x: Tensor, *, tol: float, use_default_tol: bool, hermitian: bool) -> Tensor:
    return _rank(x, hermitian, *((0, _default_tolerance(x)) if use_default_tol else (tol, 0)))


@rule("matrix_rank_atol_rtol", lod="keeps")
def matrix_rank_atol_rtol(x: Tensor, atol: Tensor, rtol: Tensor | None, *, hermitian: bool) -> Tensor:
    return _rank(x, hermitian, atol, g.where(atol > 0, 0, _default_tolerance(x)) if rtol is None else rtol)

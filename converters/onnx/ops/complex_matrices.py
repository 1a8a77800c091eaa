"""Linear algebra on complex matrices that their real form, of twice the size, cannot give."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Complex, Tensor
from modelio.converters.onnx.library import matrices, numerics
from modelio.converters.onnx.lowering.rules import complex_rule
from modelio.converters.onnx.ops import complex_numbers as cx
from modelio.converters.onnx.ops import linalg
from modelio.converters.onnx.ops.matmul import main_diagonal


def _determinant_factors(x: Complex) -> Complex:
    """The pivots of an elimination in float64, each with the sign of its row swap."""
    a = cx.cast(x, dtype="complex128")
    assert isinstance(a, Complex)
    rank, rows, count = a.real.rank, matrices.row_numbers(a.real), g.dim(a.real, -1)

    def line(a: Complex, k: Tensor, axis: int) -> Complex:
        return Complex(*(g.gather(part, g.unsqueeze(k, 0), axis) for part in (a.real, a.imag)))

    def step(k: Tensor, real: Tensor, imag: Tensor) -> list[Tensor]:
        sizes = cx.modulus(line(Complex(real, imag), k, rank - 1))
        best = g.op("ArgMax", g.where(rows >= k, sizes, -1), axis=rank - 2)
        sign = numerics.select(g.equal(rows, k) & (best > k), -1, 1, "float64")
        a = Complex(*(matrices.swap_rows(part, k, best) * sign for part in (real, imag)))
        column = line(a, k, rank - 1)
        pivot = line(column, k, rank - 2)
        factors = cx.divide(column, Complex(g.where(cx.logical_not(pivot), 1, pivot.real), pivot.imag))
        reduced = cx.subtract(a, cx.multiply(factors, line(a, k, rank - 2)))
        return [g.where(rows > k, reduced.real, a.real), g.where(rows > k, reduced.imag, a.imag)]

    parts = matrices.repeat(count, [linalg.spread_nan(a.real), linalg.spread_nan(a.imag)], step)
    return Complex(*map(main_diagonal, parts))


def _product(factors: Complex, like: Complex) -> Complex:
    product = cx.prod(factors, [-1], keepdim=False, reduce_all=False)
    return Complex(g.cast(product.real, like.real.dtype), g.cast(product.imag, like.real.dtype))


@complex_rule("det")
def det(x: Complex) -> Complex:
    return _product(_determinant_factors(x), x)


@complex_rule("slogdet_v2")
def sign_and_log_determinant(x: Complex) -> tuple[Complex, Tensor]:
    factors = _determinant_factors(x)
    sizes = cx.modulus(factors)
    logarithm = g.cast(g.reduce("Sum", g.op("Log", sizes), -1), x.real.dtype)
    return _product(cx.divide(factors, g.where(g.equal(sizes, 0), 1, sizes)), x), logarithm


@complex_rule("slogdet")
def slogdet(x: Complex) -> Complex:
    sign, logarithm = sign_and_log_determinant(x)
    return Complex(g.stack([sign.real, logarithm], 0), g.stack([sign.imag, g.full_like(logarithm, 0)], 0))


@complex_rule("triangular_solve")
def triangular_solve(x: Complex, y: Complex, *, upper: bool, transpose: bool, unitriangular: bool) -> Complex:
    rows, columns = matrices.row_numbers(x.real), matrices.column_numbers(x.real)
    read = rows <= columns if upper else rows >= columns
    real, imag = g.where(read, x.real, 0), g.where(read, x.imag, 0)
    if unitriangular:
        real, imag = g.where(g.equal(rows, columns), 1, real), g.where(g.equal(rows, columns), 0, imag)
    if transpose:
        real, imag = matrices.transposed(real), matrices.transposed(imag)
    blocks = g.concat([g.concat([real, -imag], -1), g.concat([imag, real], -1)], -2)
    found, size = linalg.solve_matrices(blocks, g.concat([y.real, y.imag], -2)), g.dim(real, -1)
    return Complex(*g.split(found, [size, size], found.rank - 2))

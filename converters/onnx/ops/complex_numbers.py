"""Ops on complex tensors, which are pairs of real ones."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Complex, Tensor
from modelio.converters.onnx.library import numerics
from modelio.converters.onnx.lowering.rules import complex_rule, lift_to_complex, rule
from modelio.converters.onnx.ops import comparison, einsum, elementwise, indexing, linalg, matmul, reduction
from modelio.model import dtypes

Number: TypeAlias = Tensor | Complex

lift_to_complex(
    """
    add_n assign assign_out as_strided broadcast_tensors concat crop cumsum diag_embed diagonal expand expand_as
    fill_diagonal_tensor flatten flip frame gather gather_nd index_add index_put index_sample index_select
    legacy.align legacy.at_least_1d legacy_reshape masked_fill masked_select mean mean_all meshgrid multiplex
    overlap_add reduce_as repeat_interleave repeat_interleave_with_tensor_index reshape reverse roll round scatter
    scatter_nd_add set_value_with_tensor share_data slice split split_with_num squeeze stack strided_slice
    take_along_axis tile trace transpose tril triu unbind unsqueeze unstack where
    diag fill_diagonal pad pad3d set_value fold embedding partial_concat index_select_strided tensor_unfold view_shape
    view_slice index_elementwise_get index_elementwise_put_with_tensor depend memcpy memcpy_d2h memcpy_h2d shadow_feed
    """.split(),
)
lift_to_complex(["assign_value", "full", "is_empty", "numel", "shape", "shape64"], shape_only=True)


def _pair(x: Number) -> Complex:
    return x if isinstance(x, Complex) else Complex(x, g.full_like(x, 0))


def _constant(value: complex, part_dtype: str) -> Complex:
    return Complex(g.const(value.real, part_dtype), g.const(value.imag, part_dtype))


def _each(function: Callable[[Tensor], Tensor], x: Complex) -> Complex:
    return Complex(function(x.real), function(x.imag))


@rule("complex", lod="keeps")
def from_parts(real: Tensor, imag: Tensor) -> Complex:
    if real.shape == imag.shape and None not in real.dims:
        return Complex(real, imag)
    return Complex(g.op("Expand", real, g.shape(imag)), g.op("Expand", imag, g.shape(real)))


@rule("as_complex", lod="keeps")
def as_complex(x: Tensor) -> Complex:
    return Complex(g.gather(x, 0, x.rank - 1), g.gather(x, 1, x.rank - 1))


@complex_rule("as_real")
def as_real(x: Complex) -> Tensor:
    return g.stack([x.real, x.imag], -1)


@rule("real", lod="keeps")
@complex_rule("real")
def real_part(x: Number) -> Tensor:
    return _pair(x).real


@rule("imag", lod="keeps")
@complex_rule("imag")
def imaginary_part(x: Number) -> Tensor:
    return _pair(x).imag


@rule("conj", lod="keeps")
@complex_rule("conj")
def conj(x: Number) -> Number:
    return Complex(x.real, -x.imag) if isinstance(x, Complex) else x


@complex_rule("cast")
def cast(x: Complex, *, dtype: str) -> Number:
    if dtypes.is_complex(dtype):
        return _each(lambda part: g.cast(part, "float64" if dtype == "complex128" else "float32"), x)
    return g.cast(x.real, dtype) | g.cast(x.imag, dtype) if dtype == "bool" else elementwise.cast(x.real, dtype=dtype)


@complex_rule("abs")
def modulus(x: Complex) -> Tensor:
    return numerics.hypot(x.real, x.imag)


@complex_rule("angle")
def angle(x: Complex) -> Tensor:
    return numerics.atan2(x.imag, x.real)


@complex_rule("add")
def add(x: Number, y: Number) -> Complex:
    x, y = _pair(x), _pair(y)
    return Complex(elementwise.add(x.real, y.real), elementwise.add(x.imag, y.imag))


@complex_rule("subtract")
def subtract(x: Number, y: Number) -> Complex:
    x, y = _pair(x), _pair(y)
    return Complex(elementwise.subtract(x.real, y.real), elementwise.subtract(x.imag, y.imag))


def _bilinear(product: Callable[[Tensor, Tensor], Tensor], x: Number, y: Number) -> Complex:
    if isinstance(x, Tensor):
        return _each(partial(product, x), _pair(y))
    if isinstance(y, Tensor):
        return _each(lambda part: product(part, y), x)
    return Complex(product(x.real, y.real) - product(x.imag, y.imag), product(x.real, y.imag) + product(x.imag, y.real))


@complex_rule("multiply")
def multiply(x: Number, y: Number) -> Complex:
    return _bilinear(elementwise.multiply, x, y)


@complex_rule("divide")
def divide(x: Number, y: Number) -> Complex:
    if isinstance(y, Tensor):
        return _each(lambda part: elementwise.divide(part, y), _pair(x))
    size = modulus(y)
    return divide(multiply(x, Complex(y.real / size, -y.imag / size)), size)


@complex_rule("scale")
def scale(x: Number, scale: Number, *, bias: complex, bias_after_scale: bool) -> Complex:
    x = _pair(x)
    offset = _constant(bias, x.real.dtype)
    factor = _each(g.scalar, scale) if isinstance(scale, Complex) else g.cast(scale, x.real.dtype)
    return add(multiply(x, factor), offset) if bias_after_scale else multiply(add(x, offset), factor)


@complex_rule("matmul")
def matrix_product(x: Number, y: Number, *, transpose_x: bool = False, transpose_y: bool = False) -> Complex:
    return _bilinear(partial(matmul.matmul, transpose_x=transpose_x, transpose_y=transpose_y), x, y)


def bilinear(x: Number, y: Number, *, product: Callable[[Tensor, Tensor], Tensor]) -> Complex:
    return _bilinear(product, x, y)


for _name in ("bmm", "dot", "kron"):
    complex_rule(_name)(partial(bilinear, product=getattr(matmul, _name)))


@complex_rule("addmm")
def addmm(input: Complex, x: Complex, y: Complex, *, beta: float, alpha: float) -> Complex:
    return add(_each(lambda part: part * beta, input), _each(lambda part: part * alpha, matrix_product(x, y)))


@complex_rule("cross")
def cross(x: Complex, y: Complex, *, axis: int) -> Complex:
    return _bilinear(partial(matmul.cross, axis=axis), x, y)


@complex_rule("einsum")
def complex_einsum(x: list[Number], *, equation: str) -> Complex:
    terms: list[list[Tensor]] = [[], []]
    for choice in itertools.product(*(enumerate((n.real, n.imag) if isinstance(n, Complex) else (n,)) for n in x)):
        power = sum(is_imaginary for is_imaginary, _ in choice)
        term = einsum.einsum([part for _, part in choice], equation=equation)
        terms[power % 2].append(-term if power % 4 > 1 else term)
    return Complex(*map(elementwise.add_n, terms))


@complex_rule("sum")
def total(x: Complex, axis: Tensor, *, dtype: str | None, keepdim: bool) -> Number:
    summed = _each(lambda part: reduction.total(part, axis, dtype=None, keepdim=keepdim), x)
    return cast(summed, dtype=dtype) if dtype else summed


def _running_product(x: Complex, axis: int) -> Complex:
    def combine(*parts: Tensor) -> list[Tensor]:
        product = multiply(Complex(*parts[:2]), Complex(*parts[2:]))
        return [product.real, product.imag]

    return Complex(*numerics.scan([x.real, x.imag], axis, combine))


@complex_rule("cumprod")
def cumprod(x: Complex, *, dim: int) -> Complex:
    return _running_product(x, g.axis_of(x.real, dim)) if x.real.rank else x


@complex_rule("prod")
def prod(x: Complex, axis: list[int], *, keepdim: bool, reduce_all: bool) -> Complex:
    x = _each(lambda part: reduction.as_columns(part, g.axes_of(part, axis, reduce_all), keepdim), x)
    factors = Complex(g.pad(x.real, {0: (1, 0)}, 1), g.pad(x.imag, {0: (1, 0)}))
    return _each(lambda part: g.gather(part, -1), _running_product(factors, 0))


@complex_rule("full_like", "fill")
def full_like(x: Number, value: Number, *, dtype: str | None = None) -> Number:
    like, value = real_part(x), _pair(value)
    filled = _each(lambda part: g.full_like(like, part), value)
    return cast(filled, dtype=dtype) if dtype else filled


@complex_rule("equal")
def equal(x: Number, y: Number) -> Tensor:
    x, y = _pair(x), _pair(y)
    return g.equal(*numerics.promote(x.real, y.real)) & g.equal(*numerics.promote(x.imag, y.imag))


@complex_rule("not_equal")
def not_equal(x: Number, y: Number) -> Tensor:
    return ~equal(x, y)


def either_part(x: Complex, *, test: Callable[[Tensor], Tensor]) -> Tensor:
    return test(x.real) | test(x.imag)


complex_rule("isnan")(partial(either_part, test=numerics.is_nan))
complex_rule("isinf")(partial(either_part, test=numerics.is_inf))


def logical(x: Number, y: Number, *, onnx_op: str) -> Tensor:
    return g.op(onnx_op, *(real_part(cast(_pair(operand), dtype="bool")) for operand in (x, y)))


for _name in ("And", "Or", "Xor"):
    complex_rule(f"logical_{_name.lower()}")(partial(logical, onnx_op=_name))


@complex_rule("logical_not")
def logical_not(x: Complex) -> Tensor:
    return g.equal(x.real, 0) & g.equal(x.imag, 0)


@complex_rule("p_norm", ignore=("epsilon",))
def p_norm(x: Complex, *, porder: float, axis: int, keepdim: bool, asvector: bool) -> Tensor:
    return reduction.p_norm(modulus(x), porder=porder, axis=axis, keepdim=keepdim, asvector=asvector)


@complex_rule("all")
def all_true(x: Complex, *, axis: list[int], keepdim: bool) -> Tensor:
    return reduction.all_true(~logical_not(x), axis=axis, keepdim=keepdim)


@complex_rule("any")
def any_true(x: Complex, *, axis: list[int], keepdim: bool) -> Tensor:
    return reduction.any_true(~logical_not(x), axis=axis, keepdim=keepdim)


@complex_rule("nonzero")
def nonzero(condition: Complex) -> Tensor:
    return indexing.nonzero(~logical_not(condition))


@complex_rule("isfinite")
def isfinite(x: Complex) -> Tensor:
    return comparison.isfinite(x.real) & comparison.isfinite(x.imag)


def _polar(size: Tensor, turn: Tensor) -> Complex:
    return Complex(size * g.op("Cos", turn), size * g.op("Sin", turn))


def _exp(x: Complex) -> Complex:
    return _polar(g.op("Exp", x.real), x.imag)


def _log(x: Complex) -> Complex:
    return Complex(g.op("Log", modulus(x)), angle(x))


def _sinh(x: Complex) -> Complex:
    return Complex(g.op("Sinh", x.real) * g.op("Cos", x.imag), g.op("Cosh", x.real) * g.op("Sin", x.imag))


def _cosh(x: Complex) -> Complex:
    return Complex(g.op("Cosh", x.real) * g.op("Cos", x.imag), g.op("Sinh", x.real) * g.op("Sin", x.imag))


def _tanh(x: Complex) -> Complex:
    x = Complex(g.clip(x.real, -40, 40), x.imag)
    return divide(_sinh(x), _cosh(x))


def _times_i(x: Complex) -> Complex:
    return Complex(-x.imag, x.real)


def _over_i(x: Complex) -> Complex:
    return Complex(x.imag, -x.real)


def _reciprocal(x: Complex) -> Complex:
    return divide(g.const(1, x.real.dtype), x)


def _sign(x: Complex) -> Complex:
    size = modulus(x)
    return divide(x, g.where(size > 0, size, 1))


def _sigmoid(x: Complex) -> Complex:
    half = _tanh(_each(lambda part: part * 0.5, x))
    return Complex(half.real * 0.5 + 0.5, half.imag * 0.5)


def _sqrt(x: Complex) -> Complex:
    return _polar(g.op("Sqrt", modulus(x)), angle(x) * 0.5)


def _shifted(x: Complex, amount: float) -> Complex:
    return Complex(x.real + amount, x.imag)


def _asinh(x: Complex) -> Complex:
    sign = numerics.select(numerics.is_negative(x.real), -1, 1, x.real.dtype)
    x = multiply(x, sign)
    return multiply(_log(add(x, _sqrt(_shifted(multiply(x, x), 1)))), sign)


def _asin(x: Complex) -> Complex:
    return _over_i(_asinh(_times_i(x)))


def _atanh(x: Complex) -> Complex:
    return _each(lambda part: part * 0.5, subtract(_log(_shifted(x, 1)), _log(Complex(1 - x.real, -x.imag))))


def by_formula(x: Complex, *, formula: Callable[[Complex], Complex]) -> Complex:
    return formula(x)


_FORMULAS: dict[str, Callable[[Complex], Complex]] = {
    "exp": _exp,
    "expm1": lambda x: _shifted(_exp(x), -1),
    "log": _log,
    "log1p": lambda x: _log(_shifted(x, 1)),
    "log2": lambda x: _each(lambda part: part / math.log(2), _log(x)),
    "log10": lambda x: _each(lambda part: part / math.log(10), _log(x)),
    "sqrt": _sqrt,
    "asinh": _asinh,
    "asin": _asin,
    "acos": lambda x: subtract(g.const(math.pi / 2, x.real.dtype), _asin(x)),
    "acosh": lambda x: _log(add(x, multiply(_sqrt(_shifted(x, 1)), _sqrt(_shifted(x, -1))))),
    "atanh": _atanh,
    "atan": lambda x: _over_i(_atanh(_times_i(x))),
    "silu": lambda x: multiply(x, _sigmoid(x)),
    "softsign": lambda x: divide(x, modulus(x) + 1),
    "square": lambda x: multiply(x, x),
    "reciprocal": _reciprocal,
    "sign": _sign,
    "sigmoid": _sigmoid,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": lambda x: _over_i(_sinh(_times_i(x))),
    "cos": lambda x: _cosh(_times_i(x)),
    "tan": lambda x: _over_i(_tanh(_times_i(x))),
}
for _name, _formula in _FORMULAS.items():
    complex_rule(_name)(partial(by_formula, formula=_formula))


@complex_rule("stanh")
def stanh(x: Complex, *, scale_a: float, scale_b: float) -> Complex:
    return _each(lambda part: part * scale_b, _tanh(_each(lambda part: part * scale_a, x)))


@complex_rule("elementwise_pow")
def elementwise_pow(x: Number, y: Number) -> Complex:
    x, y = _pair(x), _pair(y)
    size, turn = modulus(x), angle(x)
    spin = g.where(g.equal(y.imag, 0), 0, y.imag * g.op("Log", size))
    return _polar(g.op("Pow", size, y.real) * g.op("Exp", -y.imag * turn), y.real * turn + spin)


@complex_rule("pow")
def power(x: Complex, *, y: complex) -> Complex:
    return elementwise_pow(x, _constant(y, x.real.dtype))


def _as_real_matrix(x: Complex) -> Tensor:
    return g.concat([g.concat([x.real, -x.imag], -1), g.concat([x.imag, x.real], -1)], -2)


@complex_rule("inverse")
def inverse(x: Complex) -> Complex:
    return matrix_power(x, n=-1)


@complex_rule("matrix_power")
def matrix_power(x: Complex, *, n: int) -> Complex:
    size, axis = g.dim(x.real, -1), x.real.rank - 2
    left = g.narrow(linalg.matrix_power(_as_real_matrix(x), n=n), axis + 1, 0, size)
    return Complex(*g.split(left, [size, size], axis))

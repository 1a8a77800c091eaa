"""Decompositions left to LAPACK on the host, because their signs and order are whatever LAPACK makes them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Complex, Shape, Tensor
from modelio.converters.onnx.library.matrices import transposed
from modelio.converters.onnx.lowering.rules import complex_rule, rule

Function = TypeVar("Function", bound=Callable[..., Any])


def _real_and_complex_rule(name: str) -> Callable[[Function], Function]:
    return lambda function: rule(name, lod="keeps", on_host=True)(complex_rule(name, on_host=True)(function))


def _part(x: Tensor | Complex) -> Tensor:
    return x.real if isinstance(x, Complex) else x


def _decompose(kernel: str, x: Tensor | Complex, results: list[tuple[bool, Shape]], **attrs: Any) -> tuple[Any, ...]:
    """`results` says of each whether it is complex, and its shape after the batch axes. Parts cross one by one."""
    like = _part(x)
    parts = [(like.dtype, like.dims[:-2] + tail) for is_complex, tail in results for _ in range(1 + is_complex)]
    made = iter(g.host(kernel, [x.real, x.imag] if isinstance(x, Complex) else [x], parts, **attrs))
    return tuple(Complex(next(made), next(made)) if is_complex else next(made) for is_complex, _ in results)


def _sides(x: Tensor | Complex) -> tuple[int | None, int | None, int | None]:
    g.dims(_part(x), least=2)
    rows, columns = _part(x).dims[-2:]
    return rows, columns, None if rows is None or columns is None else min(rows, columns)


@_real_and_complex_rule("svd")
def svd(x: Tensor | Complex, *, full_matrices: bool) -> tuple[Any, ...]:
    rows, columns, count = _sides(x)
    u, vh = (rows, rows if full_matrices else count), (columns if full_matrices else count, columns)
    is_complex = isinstance(x, Complex)
    return _decompose("svd", x, [(is_complex, u), (False, (count,)), (is_complex, vh)], full_matrices=full_matrices)


@_real_and_complex_rule("eigh")
def eigh(x: Tensor | Complex, *, UPLO: Literal["L", "U"]) -> tuple[Any, ...]:
    size = _sides(x)[2]
    return _decompose("eigh", x, [(False, (size,)), (isinstance(x, Complex), (size, size))], triangle=UPLO)


@_real_and_complex_rule("eig")
def eig(x: Tensor | Complex) -> tuple[Any, ...]:
    size = _sides(x)[2]
    return _decompose("eig", x, [(True, (size,)), (True, (size, size))])


@_real_and_complex_rule("eigvals")
def eigvals(x: Tensor | Complex) -> tuple[Any, ...]:
    """Paddle hands LAPACK the transpose here, which changes the order."""
    return eig(Complex(transposed(x.real), transposed(x.imag)) if isinstance(x, Complex) else transposed(x))[:1]


@complex_rule("eigvalsh", on_host=True)
def eigvalsh(x: Complex, *, uplo: Literal["L", "U"]) -> tuple[Any, ...]:
    return eigh(x, UPLO=uplo)


@rule("lstsq", lod="keeps", on_host=True)
def lstsq(
    x: Tensor, y: Tensor, rcond: float, *, driver: Literal["gels", "gelsy", "gelsd", "gelss"]
) -> tuple[Tensor, ...]:
    batch = x.dims[:-2]
    results: list[tuple[str, Shape | None]] = [
        (x.dtype, (*batch, x.dims[-1], y.dims[-1])),
        (x.dtype, None),  # empty unless the system is overdetermined and of full rank
        ("int32", batch),
        (x.dtype, (*batch, _sides(x)[2])),
    ]
    return tuple(g.host("lstsq", [x, y], results, rcond=rcond, driver=driver))

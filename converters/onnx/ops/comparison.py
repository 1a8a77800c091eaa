"""Comparisons, and logical and bitwise ops."""

from __future__ import annotations

from functools import partial

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import numerics
from modelio.converters.onnx.lowering.rules import rule
from modelio.model import dtypes


def compare(x: Tensor, y: Tensor, *, onnx_op: str) -> Tensor:
    return g.op(onnx_op, *numerics.promote(x, y))


def logical(x: Tensor, y: Tensor, *, onnx_op: str) -> Tensor:
    return g.op(onnx_op, g.cast(x, "bool"), g.cast(y, "bool"))


def bitwise(x: Tensor, y: Tensor, *, onnx_op: str) -> Tensor:
    x, y = numerics.promote(x, y)
    return g.op(onnx_op if x.dtype == "bool" else f"Bitwise{onnx_op}", x, y)


for _name, _onnx_op in {
    "equal": "Equal",
    "less_than": "Less",
    "less_equal": "LessOrEqual",
    "greater_than": "Greater",
    "greater_equal": "GreaterOrEqual",
}.items():
    rule(_name, lod="keeps")(partial(compare, onnx_op=_onnx_op))

for _onnx_op in ("And", "Or", "Xor"):
    rule(f"logical_{_onnx_op.lower()}", lod="keeps")(partial(logical, onnx_op=_onnx_op))
    rule(f"bitwise_{_onnx_op.lower()}", lod="keeps")(partial(bitwise, onnx_op=_onnx_op))


@rule("not_equal", lod="keeps")
def not_equal(x: Tensor, y: Tensor) -> Tensor:
    return ~compare(x, y, onnx_op="Equal")


@rule("logical_not", lod="keeps")
def logical_not(x: Tensor) -> Tensor:
    return ~g.cast(x, "bool")


@rule("bitwise_not", lod="keeps")
def bitwise_not(x: Tensor) -> Tensor:
    return ~x if x.dtype == "bool" else g.op("BitwiseNot", x)


def _bits(x: Tensor) -> int:
    return np.iinfo(x.dtype).bits


def _shifted(x: Tensor, count: Tensor, direction: str) -> Tensor:
    """Shift in zeros. A count below zero or past the width leaves nothing."""
    unsigned = f"uint{_bits(x)}"
    valid = (count >= 0) & (count < _bits(x))
    moved = g.op("BitShift", g.cast(x, unsigned), g.cast(g.where(valid, count, 0), unsigned), direction=direction)
    return g.where(valid, g.cast(moved, x.dtype), 0)


@rule("bitwise_left_shift", lod="keeps", ignore=("is_arithmetic",))
def bitwise_left_shift(x: Tensor, y: Tensor) -> Tensor:
    return _shifted(x, y, "LEFT")


@rule("bitwise_right_shift", lod="keeps")
def bitwise_right_shift(x: Tensor, y: Tensor, *, is_arithmetic: bool) -> Tensor:
    if not is_arithmetic or x.dtype.startswith("u"):
        return _shifted(x, y, "RIGHT")
    sign = -g.cast(x < 0, x.dtype)
    return g.op("BitwiseXor", _shifted(g.op("BitwiseXor", x, sign), y, "RIGHT"), sign)


rule("isnan", lod="keeps")(numerics.is_nan)
rule("isinf", lod="keeps")(numerics.is_inf)


@rule("isfinite", lod="keeps")
def isfinite(x: Tensor) -> Tensor:
    return abs(x) < np.inf if dtypes.is_float(x.dtype) else g.full_like(x, True, "bool")


@rule("isclose", lod="keeps")
def isclose(x: Tensor, y: Tensor, rtol: Tensor, atol: Tensor, *, equal_nan: bool) -> Tensor:
    x, y = (numerics.working(t) if dtypes.is_float(t.dtype) else g.cast(t, "float64") for t in numerics.promote(x, y))
    allowed = g.cast(g.cast(atol, "float64") + g.cast(rtol, "float64") * g.cast(abs(y), "float64"), x.dtype)
    close = g.equal(x, y) | (abs(x - y) <= allowed + 1e-15)
    return close | (numerics.is_nan(x) & numerics.is_nan(y)) if equal_nan else close


@rule("allclose", lod="keeps")
def allclose(x: Tensor, y: Tensor, rtol: Tensor, atol: Tensor, *, equal_nan: bool) -> Tensor:
    return g.all_(isclose(x, y, rtol, atol, equal_nan=equal_nan))


def equal_all(x: Tensor, y: Tensor, *, within: float) -> Tensor:
    if x.rank != y.rank or x.dtype != y.dtype:
        return g.const(False)
    same_shape = g.all_(g.equal(g.shape(x), g.shape(y)))
    if same_shape.const is not None and not same_shape.const:
        return same_shape
    count = g.minimum(g.scalar(g.numel(x)), g.scalar(g.numel(y)))
    x, y = (g.narrow(g.reshape(t, [-1]), 0, 0, count) for t in (x, y))
    same = g.equal(x, y)
    return same_shape & g.all_(same | (abs(x - y) < within) if within and dtypes.is_float(x.dtype) else same)


rule("equal_all", lod="keeps")(partial(equal_all, within=0))
rule("legacy.equal_all", lod="keeps")(partial(equal_all, within=1e-8))

"""Ufuncs and other elementwise functions, with NumPy's own type promotion."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from modelio.converters.dygraph.numpy_tracing.graph import refuse
from modelio.converters.dygraph.numpy_tracing.tracer import (
    RULES,
    Tracer,
    broadcast_dims,
    cast,
    computed,
    emit,
    fixed,
    implements,
    lift,
    result_type,
)

_SAME_NAME = """add subtract multiply divide maximum minimum fmax fmin remainder exp expm1 log log2 log10 log1p sqrt sin
    cos tan sinh cosh tanh floor ceil trunc equal not_equal less_equal greater_equal isnan isinf isfinite bitwise_and
    bitwise_or bitwise_xor"""
_OPS = {getattr(np, name): name for name in _SAME_NAME.split()} | {
    np.less: "less_than",
    np.greater: "greater_than",
    np.absolute: "abs",
    np.fabs: "abs",
    np.rint: "round",
    np.arcsin: "asin",
    np.arccos: "acos",
    np.arctan: "atan",
    np.arcsinh: "asinh",
    np.arccosh: "acosh",
    np.arctanh: "atanh",
    np.invert: "bitwise_not",
    np.logical_and: "logical_and",
    np.logical_or: "logical_or",
    np.logical_xor: "logical_xor",
    np.logical_not: "logical_not",
}
_ON_BOOLS = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "bitwise_xor": "logical_xor"}
_ON_BOOLS |= {"bitwise_not": "logical_not"}
_TESTS = {
    "equal",
    "not_equal",
    "less_than",
    "less_equal",
    "greater_than",
    "greater_equal",
    "isnan",
    "isinf",
    "isfinite",
}


def _op(name: str, *operands: Tracer) -> Tracer:
    """A PIR op on operands of one dtype."""
    dtype = operands[0].dtype
    if dtype.kind != "f" and name in ("floor", "ceil", "trunc", "round"):
        return operands[0]
    if dtype.kind != "f" and name in ("isnan", "isinf", "isfinite"):
        return _op("equal" if name == "isfinite" else "not_equal", operands[0], operands[0])
    name = _ON_BOOLS.get(name, name) if dtype.kind == "b" else name
    work = "bool" if name.startswith("logical") else computed(dtype)
    dims = broadcast_dims(*(x.dims for x in operands))
    return emit(name, [cast(x, work) for x in operands], "bool" if name in _TESTS else work, dims)


def _floor_divide(x: Tracer, y: Tracer) -> Tracer:
    return _op("floor_divide", x, y) if x.dtype.kind != "f" else np.rint((x - x % y) / y)


def _power(x: Tracer, y: Tracer) -> Any:
    if y.value.const is not None and y.ndim == 0 and (exponent := float(y.value.const)) in (0.5, 1, 2, 3):
        return np.sqrt(x) if exponent == 0.5 else math.prod([x] * (int(exponent) - 1), start=x)
    return _op("elementwise_pow", x, y)


def _arctan2(y: Tracer, x: Tracer) -> Tracer:
    y, x = RULES[np.broadcast_arrays](y, x)
    return _op("atan2", y, x)


# Written in terms of other rules. Their operands arrive with the dtype that NumPy would compute in.
_COMPOSED: dict[np.ufunc, Callable[..., Any]] = {
    np.floor_divide: _floor_divide,
    np.power: _power,
    np.float_power: _power,
    np.arctan2: _arctan2,
    np.positive: lambda x: x,
    np.conjugate: lambda x: x,
    np.negative: lambda x: cast(x, computed(x.dtype)) * -1,
    np.sign: lambda x: where(x > 0, 1, where(x < 0, -1, cast(x, computed(x.dtype)))),
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.exp2: lambda x: np.exp(x * math.log(2)),
    np.cbrt: lambda x: np.sign(x) * abs(x) ** (1 / 3),
    np.hypot: lambda x, y: np.sqrt(x * x + y * y),
    np.deg2rad: lambda x: x * (math.pi / 180),
    np.radians: lambda x: x * (math.pi / 180),
    np.rad2deg: lambda x: x * (180 / math.pi),
    np.degrees: lambda x: x * (180 / math.pi),
    np.logaddexp: lambda x, y: np.maximum(x, y) + np.log1p(np.exp(where(x == y, 0, -abs(x - y)))),
    np.heaviside: lambda x, y: where(x == 0, y, where(x > 0, 1, where(x < 0, 0, x))),
    np.copysign: lambda x, y: where((y < 0) | (1 / y < 0), -abs(x), abs(x)),
    np.fmod: lambda x, y: np.sign(x) * (abs(x) % abs(y)),
    np.left_shift: lambda x, y: x * 2**y,
    np.right_shift: lambda x, y: x // 2**y,
}


def _ufunc_rule(ufunc: np.ufunc, compute: Callable[..., Any]) -> Callable[..., Tracer]:
    def rule(*values: Any, dtype: Any = None) -> Tracer:
        operands = [lift(value) if dtype is None else cast(value, dtype) for value in values]
        alone = all(x.weak for x in operands)
        kinds = [
            {"i": int, "f": float}.get(x.dtype.kind, x.dtype) if x.weak and not alone else x.dtype for x in operands
        ]
        *wanted, result = ufunc.resolve_dtypes((*kinds, None))
        if result.kind == "b" and all(kind.kind in "iu" for kind in wanted) and any(x.weak for x in operands):
            wanted = [np.dtype("int64")] * len(wanted)  # a Python integer is compared by its value
        return RULES[np.copy](cast(compute(*map(cast, operands, wanted)), result))

    return rule


RULES.update({ufunc: _ufunc_rule(ufunc, functools.partial(_op, name)) for ufunc, name in _OPS.items()})
RULES.update({ufunc: _ufunc_rule(ufunc, compute) for ufunc, compute in _COMPOSED.items()})
RULES[np.divmod] = lambda x, y: (np.floor_divide(x, y), np.remainder(x, y))


@implements(np.copy)
def copy(a: Any) -> Tracer:
    x = lift(a)
    result = Tracer(x.value, x.dtype)
    result.block = x.block
    return result


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return RULES[np.nonzero](condition)
    dtype = result_type(lift(x), lift(y))
    operands = [cast(condition, bool), cast(x, computed(dtype)), cast(y, computed(dtype))]
    operands = RULES[np.broadcast_arrays](*operands)  # Paddle's kernel does not broadcast
    return cast(emit("where", operands, computed(dtype), broadcast_dims(*(item.dims for item in operands))), dtype)


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tracer:
    for condition, choice in zip(reversed(condlist), reversed(choicelist), strict=True):
        default = where(condition, choice, default)
    return default


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tracer:
    x = copy(a)
    for bound, limit in ((a_min, np.maximum), (min, np.maximum), (a_max, np.minimum), (max, np.minimum)):
        x = x if bound is None else limit(x, bound)
    return x


@implements(np.round, np.around)
def round_(a: Any, decimals: int = 0) -> Any:
    x, factor = lift(a), 10.0 ** abs(fixed(decimals, "`decimals`"))
    if decimals < 0:
        return cast(np.rint(x / factor) * factor, x.dtype)
    return copy(x) if x.dtype.kind != "f" else np.rint(x * factor) / factor if decimals else np.rint(x)


@implements(np.nan_to_num)
def nan_to_num(x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Tracer:
    x = lift(x)
    if x.dtype.kind != "f":
        return copy(x)
    limits = np.finfo(x.dtype)
    x = where(x == math.inf, limits.max if posinf is None else posinf, where(np.isnan(x), nan, x))
    return where(x == -math.inf, limits.min if neginf is None else neginf, x)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Tracer:
    a, b = lift(a), lift(b)
    return ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)


@implements(np.isin)
def isin(element: Any, test_elements: Any, *, invert: bool = False) -> Tracer:
    found = (lift(element)[..., None] == lift(test_elements).ravel()).any(axis=-1)
    return ~found if invert else found


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any) -> Tracer:
    x, xp, fp = (cast(item, "float64") for item in (x, xp, fp))
    if xp.dims[0] == 1:
        refuse("`np.interp` needs at least two points")
    x = clip(x, xp[0], xp[-1])
    right = clip(RULES[np.searchsorted](xp, x, "right"), 1, xp.dim(0) - 1)
    return fp[right - 1] + (x - xp[right - 1]) * (fp[right] - fp[right - 1]) / (xp[right] - xp[right - 1])


RULES[np.allclose] = lambda *args, **options: isclose(*args, **options).all().item()
RULES[np.array_equal] = lambda a, b: (lift(a) == b).all().item()
RULES[np.astype] = lambda x, dtype: lift(x).astype(dtype)
RULES[np.fix] = RULES[np.trunc]
RULES[np.real] = lift

"""Legacy arithmetic and comparisons. A binary op's `axis` says where the smaller operand's axes start."""

from __future__ import annotations

from modelio.converters.canonical.ir import Value, constant
from modelio.converters.normalize.upgrade import row, upgrade
from modelio.converters.normalize.upgrade.legacy_op import LegacyOp
from modelio.model import dtypes

_EQUAL_WITHIN = 1e-8
_HALF_UNITS = {"float16": 2**-11, "bfloat16": 2**-8}


def _aligned(op: LegacyOp) -> tuple[Value, Value]:
    x, y, axis = op.input("X"), op.input("Y"), op.attr("axis", -1)
    if axis == -1:
        return x, y
    return op.emit("legacy.align", x=x, other=y, axis=axis), op.emit("legacy.align", x=y, other=x, axis=axis)


@upgrade(
    *(f"elementwise_{name}" for name in "add sub mul div max min pow fmax fmin heaviside".split()),
    *"less_than less_equal greater_than greater_equal".split(),
)
@upgrade("elementwise_mod", generations=(2,))
def elementwise(op: LegacyOp) -> None:
    x, y = _aligned(op)
    op.become(x=x, y=y)


@upgrade("elementwise_floordiv")
def floor_divide(op: LegacyOp) -> None:
    x, y = _aligned(op)
    op.become("trunc_divide" if op.generation == 1 else "floor_divide", x=x, y=y)


@upgrade("grad_add")
def grad_add(op: LegacyOp) -> None:
    x, y = _aligned(op)
    op.become("add", x=x, y=y)


row("minus", to="subtract")
row("increment", names={"value": "step"})


@upgrade("elementwise_mod", generations=(1,))
def truncated_remainder(op: LegacyOp) -> None:
    """In 1.x an integer remainder has the sign of the dividend."""
    x, y = _aligned(op)
    if dtypes.is_float(op.input("X").dtype or ""):
        op.become(x=x, y=y)
    else:
        op.set("Out", op.emit("subtract", x=x, y=op.emit("multiply", x=op.emit("trunc_divide", x=x, y=y), y=y)))


@upgrade("cast")
def cast(op: LegacyOp) -> None:
    """Before 3.0 a cast to a 16-bit float drops the low bits: step back where rounding went away from zero."""
    op.ignore("in_dtype")
    x, dtype = op.input("X"), op.dtype("out_dtype")
    if dtype not in _HALF_UNITS or x.dtype not in ("float32", "float64"):
        op.become(dtype=dtype)
        return
    nearest = op.emit("cast", x=op.emit("cast", x=x, dtype=dtype), dtype=x.dtype)
    went_up = op.emit("greater_than", x=op.emit("abs", x=nearest), y=op.emit("abs", x=x))
    lower = op.emit("scale", x=nearest, scale=1 - _HALF_UNITS[dtype])
    op.become(x=op.emit("where", condition=went_up, x=lower, y=nearest), dtype=dtype)


def _nearly_equal(op: LegacyOp) -> Value:
    """Before 3.0, floats that are close count as equal."""
    x, y = _aligned(op)
    dtype = op.input("X").dtype or ""
    if not dtypes.is_float(dtype):
        return op.emit("equal", x=x, y=y)
    gap = op.emit("abs", x=op.emit("subtract", x=x, y=y))
    close = op.emit("less_than", x=gap, y=constant(_EQUAL_WITHIN, dtypes.to_numpy(dtype)))
    if op.generation == 1:  # where not even infinities are equal
        return close
    return op.emit("logical_or", x=op.emit("equal", x=x, y=y), y=close)


@upgrade("equal")
def equal(op: LegacyOp) -> None:
    op.set("Out", _nearly_equal(op))


@upgrade("not_equal")
def not_equal(op: LegacyOp) -> None:
    if dtypes.is_float(op.input("X").dtype or ""):
        op.set("Out", op.emit("logical_not", x=_nearly_equal(op)))
    else:
        elementwise(op)


@upgrade("equal_all")
def equal_all(op: LegacyOp) -> None:
    op.become("legacy.equal_all" if dtypes.is_float(op.input("X").dtype or "") else None)


@upgrade("equal_reduce")
def equal_reduce(op: LegacyOp) -> None:
    op.set("Out", op.emit("all", x=_nearly_equal(op)))


@upgrade("isnan", "isinf", "isfinite")
def whole_tensor_test(op: LegacyOp) -> None:
    """Unlike their `_v2` successors, these give one answer."""
    answer = op.emit("all" if op.type == "isfinite" else "any", x=op.emit(op.type, x=op.input("X")))
    op.set("Out", op.emit("reshape", x=answer, shape=[1]))


@upgrade("isclose", "allclose")
def closeness(op: LegacyOp) -> None:
    settings = {name: op.setting(name, name.title()) for name in ("rtol", "atol")}
    op.become(**{name: float(value) if isinstance(value, str) else value for name, value in settings.items()})


def _after_last_full_register(op: LegacyOp, x: Value, lanes: int) -> Value:
    count = op.emit("numel", x=x)
    order = op.emit("arange", start=constant(0), end=count, step=constant(1), dtype="int64")
    first = op.emit("subtract", x=count, y=op.emit("remainder", x=count, y=constant(lanes)))
    return op.emit("reshape", x=op.emit("greater_equal", x=order, y=first), shape=op.emit("shape", input=x))


@upgrade("round")
def round_half_away(op: LegacyOp) -> None:
    """2.x rounds halves away from zero. 1.x does so only for the elements that do not fill an AVX register."""
    x = op.input("X")
    if not dtypes.is_float(x.dtype or "float32"):
        op.become()
        return
    nearest = op.emit("round", x=x)
    half = op.emit("scale", x=op.emit("sign", x=x), scale=0.5)
    fell_short = op.emit("equal", x=op.emit("subtract", x=x, y=nearest), y=half)
    if op.generation == 1:
        in_tail = _after_last_full_register(op, x, 4 if x.dtype == "float64" else 8)
        fell_short = op.emit("logical_and", x=fell_short, y=in_tail)
    op.set("Out", op.emit("where", condition=fell_short, x=op.emit("add", x=x, y=half), y=nearest))

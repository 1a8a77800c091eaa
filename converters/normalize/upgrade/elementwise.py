"""Legacy arithmetic and comparisons. A binary op's `axis` says where the smaller operand's axes start."""

from __future__ import annotations

from modelio.converters.canonical.ir import Value, constant
from modelio.converters.normalize import older_kernels
from modelio.converters.normalize.upgrade import row, upgrade
from modelio.converters.normalize.upgrade.legacy_op import LegacyOp
from modelio.model import dtypes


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
    op.ignore("in_dtype")
    x, dtype = op.input("X"), op.dtype("out_dtype")
    if dtype and op.has_older(f"cast to {dtype}"):
        x = older_kernels.truncated(op, x, dtype)
    op.become(x=x, dtype=dtype)


def _is_inexact(op: LegacyOp) -> bool:
    return dtypes.is_float(op.input("X").dtype or "") and op.has_older("equal")


def _nearly_equal(op: LegacyOp) -> Value:
    x, y = _aligned(op)
    if not _is_inexact(op):
        return op.emit("equal", x=x, y=y)
    return older_kernels.nearly_equal(op, x, y, op.input("X").dtype or "", infinities=op.generation > 1)


@upgrade("equal")
def equal(op: LegacyOp) -> None:
    op.set("Out", _nearly_equal(op))


@upgrade("not_equal")
def not_equal(op: LegacyOp) -> None:
    if _is_inexact(op):
        op.set("Out", op.emit("logical_not", x=_nearly_equal(op)))
    else:
        elementwise(op)


@upgrade("equal_all")
def equal_all(op: LegacyOp) -> None:
    op.become("legacy.equal_all" if _is_inexact(op) else None)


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
    if not dtypes.is_float(x.dtype or "float32") or op.attr("decimals", 0) or not op.has_older("round"):
        op.become()
        return
    only = None
    if op.generation == 1:
        only = _after_last_full_register(op, x, 4 if x.dtype == "float64" else 8)
    op.set("Out", older_kernels.round_half_away(op, x, only))

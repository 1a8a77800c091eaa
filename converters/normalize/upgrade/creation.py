"""Legacy ops that make tensors."""

from __future__ import annotations

from typing import Any

from modelio.converters.canonical.ir import Value
from modelio.converters.normalize.upgrade import keep, row, upgrade
from modelio.converters.normalize.upgrade.legacy_op import LegacyOp
from modelio.model import dtypes

row("fill_zeros_like", "fill_zeros_like2", to="full_like", fixed={"value": 0.0, "dtype": None}, ignore=("dtype",))
row("fill_any", ignore=("value_float", "value_int"))
row("diag", generations=(1,), names={"x": "Diagonal"})
row("print", names={"in": "In"})
keep("linspace", generations=(1,))


def _fill_value(op: LegacyOp) -> Any:
    """`str_value` holds the number in full, where `value` is only a float32."""
    text, value = op.attr("str_value", ""), op.attr("value")
    if not text:
        return value
    is_exact = op.generation == 1 and op.dtype("dtype") == "int64" and text.lstrip("-").isdigit()
    return int(text) if is_exact else float({"True": 1, "False": 0}.get(text, text))


@upgrade("fill_constant")
def fill_constant(op: LegacyOp) -> None:
    shape, dtype = op.setting("shape", "ShapeTensor", "ShapeTensorList"), op.dtype("dtype")
    value = _fill_value(op)
    if tensor := op.optional("ValueTensor"):
        op.set("Out", op.emit("full_with_tensor", value=tensor, shape=shape, dtype=dtype))
    elif isinstance(shape, Value) or any(isinstance(size, Value) for size in shape):
        tensor = op.emit("full", shape=[1], value=value, dtype=dtype)
        op.set("Out", op.emit("full_with_tensor", value=tensor, shape=shape, dtype=dtype))
    else:
        op.set("Out", op.emit("full", shape=shape, value=value, dtype=dtype))


@upgrade("fill_constant_batch_size_like")
def fill_constant_batch_size_like(op: LegacyOp) -> None:
    op.become(value=_fill_value(op))


def saved_values(op: LegacyOp) -> list[Any]:
    """The elements in an op's attributes, where each dtype has an attribute of its own."""
    names = ("values", *(f"{kind}_values" for kind in ("bool", "fp16", "fp32", "fp64", "int32", "int64")))
    return max((op.attr(name, []) for name in names), key=len)


@upgrade("assign_value")
def assign_value(op: LegacyOp) -> None:
    op.become(values=saved_values(op))


@upgrade("fill")
def fill(op: LegacyOp) -> None:
    op.become("assign_value", values=op.attr("value"))


@upgrade("range")
def arange(op: LegacyOp) -> None:
    dtype = op.input("Start").dtype
    if dtype is None:
        op.become("legacy.range")
    else:
        op.become(dtype=dtype)


@upgrade("assert")
def assert_(op: LegacyOp) -> None:
    op.ignore("Data", "summarize")
    op.emit("assert", x0=op.input("Cond"))


@upgrade("tril_triu")
def tril_triu(op: LegacyOp) -> None:
    op.become("tril" if op.attr("lower") else "triu")


@upgrade("one_hot", "one_hot_v2")
def one_hot(op: LegacyOp) -> None:
    x = op.input("X")
    if op.type == "one_hot":  # the classes replace a last axis of size 1
        x = op.emit("squeeze", x=x, axis=[-1])
    if op.attr("allow_out_of_range") or op.attr("dtype") != dtypes.TO_DESC["float32"]:
        op.become("legacy.one_hot_v2", x=x)
    else:
        op.become("one_hot", x=x, num_classes=op.setting("depth", "depth_tensor"))

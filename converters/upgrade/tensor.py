"""Legacy ops that reshape, slice, index and sort."""

from __future__ import annotations

from typing import Any

from modelio.canonical import Value
from modelio.converters.upgrade import keep, row, upgrade
from modelio.converters.upgrade.creation import saved_values
from modelio.converters.upgrade.legacy_op import LegacyOp

_OPEN_START = -(2**31) + 1  # an end before the first element

row("transpose", "transpose2", to="transpose", names={"perm": "axis"}, ignore=("data_format",))
row("squeeze", names={"axis": "axes"})
row("flatten", to="legacy.flatten2")
row("flip", generations=(1,), names={"axis": "dims"})
row("roll", generations=(1,), names={"axis": "dims"})
row("gather", ignore=("overwrite",))  # it only affects the gradient
row("lookup_table", to="lookup_table")
row("lookup_table_v2", ignore=("entry_config", "entry", "table_class", "slot"))
keep("expand_as", "crop")


@upgrade("reshape", "reshape2")
def reshape(op: LegacyOp) -> None:
    op.become("reshape", shape=op.setting("shape", "ShapeTensor", "Shape"))


@upgrade("unsqueeze")
def unsqueeze(op: LegacyOp) -> None:
    op.become(axis=op.setting("axes", "AxesTensorList", "AxesTensor"))


@upgrade("split")
def split(op: LegacyOp) -> None:
    axis, sections = op.setting("axis", "AxisTensor"), op.setting("sections", "SectionsTensorList")
    if op.attr("num") > 0:
        op.become("split_with_num", axis=axis)
    else:
        op.become(axis=axis, sections=sections)


@upgrade("expand")
def expand(op: LegacyOp) -> None:
    op.become("tile", repeat_times=op.setting("expand_times", "ExpandTimes", "expand_times_tensor"))


@upgrade("repeat_interleave")
def repeat_interleave(op: LegacyOp) -> None:
    if counts := op.optional("RepeatsTensor"):
        op.ignore("Repeats")
        op.become("repeat_interleave_with_tensor_index", repeats=counts)
    else:
        op.become()


@upgrade("top_k")
def top_k(op: LegacyOp) -> None:
    op.become("topk", k=op.setting("k", "K"))


def _is_fixed(setting: Any) -> bool:
    return isinstance(setting, list) and not any(isinstance(item, Value) for item in setting)


def _ends(op: LegacyOp, starts: Any, ends: Any, steps: Any, dropped: list[int]) -> Any:
    """Ends with Python's meaning. In 2.x, an end of -1 lets a backward slice run through index 0."""
    open_end = op.generation == 2 and not (_is_fixed(steps) and all(step > 0 for step in steps))
    if not open_end and not dropped:
        return ends
    is_index = [axis in dropped for axis in op.attr("axes")]
    if not all(map(_is_fixed, (starts, ends, steps))):
        return op.emit("legacy.slice_ends", starts=starts, ends=ends, steps=steps, is_index=is_index, open_end=open_end)
    return [
        _OPEN_START
        if open_end and step < 0 and end == -1
        else -_OPEN_START
        if index and (start, end) == (-1, 0)
        else end
        for start, end, step, index in zip(starts, ends, steps, is_index, strict=True)
    ]


@upgrade("strided_slice")
def strided_slice(op: LegacyOp) -> None:
    starts, ends, steps = (
        op.setting(name, f"{name.title()}Tensor", f"{name.title()}TensorList") for name in ("starts", "ends", "strides")
    )
    dropped = op.attr("decrease_axis")
    op.ignore("infer_flags")
    ends = _ends(op, starts, ends, steps, dropped)
    part = op.emit("strided_slice", x=op.input("Input"), starts=starts, ends=ends, strides=steps, axes=op.attr("axes"))
    op.set("Out", op.emit("squeeze", x=part, axis=dropped) if dropped else part)


@upgrade("set_value")
def set_value(op: LegacyOp) -> None:
    starts, ends, steps = (op.setting(name, f"{name.title()}TensorList") for name in ("starts", "ends", "steps"))
    steps = steps or [1] * len(op.attr("axes"))
    bounds = {"starts": starts, "ends": _ends(op, starts, ends, steps, []), "steps": steps}
    values = saved_values(op)
    op.ignore("dtype", "shape")
    if tensor := op.optional("ValueTensor"):
        op.become("set_value_with_tensor", values=tensor, **bounds)
    else:
        op.become(values=values, **bounds)

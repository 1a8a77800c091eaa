"""Legacy ops that reshape, slice, index and sort."""

from __future__ import annotations

from typing import Any

from modelio.converters.canonical.ir import Value
from modelio.converters.normalize.older_kernels import OPEN_START, is_fixed, slice_ends
from modelio.converters.normalize.upgrade import keep, row, upgrade
from modelio.converters.normalize.upgrade.creation import saved_values
from modelio.converters.normalize.upgrade.legacy_op import LegacyOp

row("transpose", "transpose2", to="transpose", names={"perm": "axis"}, ignore=("data_format",))
row("squeeze", names={"axis": "axes"})
row("flatten", to="legacy.flatten2")
row("flip", generations=(1,), names={"axis": "dims"})
row("roll", generations=(1,), names={"axis": "dims"})
row("gather", ignore=("overwrite",))  # it only affects the gradient
row("lookup_table", to="lookup_table")
row("lookup_table_v2", ignore=("entry_config", "entry", "table_class", "slot"))
keep("expand_as")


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


@upgrade("put_along_axis")
def put_along_axis(op: LegacyOp) -> None:
    truncates = op.attr("Reduce") == "mean" and op.input("Input").dtype not in ("float32", "float64")
    op.become("legacy.put_along_axis" if truncates and op.has_older("integer mean") else None)


@upgrade("crop")
def crop(op: LegacyOp) -> None:
    shape, like = op.attr("shape"), op.optional("Y")
    op.become("crop", shape=op.emit("shape", input=like) if like else shape, offsets=op.setting("offsets", "Offsets"))


@upgrade("pad2d")
def pad2d(op: LegacyOp) -> None:
    """As pad3d with a depth of 1. The amounts are top, bottom, left and right; pad3d starts with the last axis."""
    amounts, mode = op.setting("paddings", "Paddings"), op.attr("mode")
    if isinstance(amounts, Value):
        swapped = op.emit("roll", x=amounts, shifts=[2], axis=[0])
        amounts = op.emit("pad", x=swapped, paddings=[0, 2], pad_value=0.0)
    else:
        amounts = [*amounts[2:], *amounts[:2], 0, 0]
    layout, depth = {"NCHW": ("NCDHW", [2]), "NHWC": ("NDHWC", [1])}[op.attr("data_format")]
    padded = op.emit(
        "pad3d",
        x=op.emit("unsqueeze", x=op.input("X"), axis=depth),
        paddings=amounts,
        mode="replicate" if mode == "edge" else mode,
        pad_value=op.attr("pad_value"),
        data_format=layout,
    )
    op.set("Out", op.emit("squeeze", x=padded, axis=depth))


def _ends(op: LegacyOp, starts: Any, ends: Any, steps: Any, dropped: list[int], stops_short: bool) -> Any:
    if not op.has_older("backward slice") and not dropped:
        return ends
    return slice_ends(op, op.input("Input"), op.attr("axes"), (starts, ends, steps), dropped, stops_short=stops_short)


@upgrade("strided_slice")
def strided_slice(op: LegacyOp) -> None:
    starts, ends, steps = (
        op.setting(name, f"{name.title()}Tensor", f"{name.title()}TensorList") for name in ("starts", "ends", "strides")
    )
    x, axes, dropped = op.input("Input"), op.attr("axes"), op.attr("decrease_axis")
    op.ignore("infer_flags")
    stops_short = op.generation == 2 and op.has_older("backward slice")
    if all(map(is_fixed, (starts, ends, steps))):
        starts, ends = list(starts), list(ends)
        for n, axis in enumerate(axes):
            if axis in dropped and (starts[n], ends[n]) == (-1, 0):
                ends[n] = -OPEN_START
            elif stops_short and steps[n] < 0 and ends[n] < -1:  # such a slice never reaches index 0
                x = op.emit("strided_slice", x=x, starts=[1], ends=[-OPEN_START], strides=[1], axes=[axis])
                starts[n] = starts[n] - 1 if starts[n] > 0 else starts[n] or OPEN_START
        ends = _ends(op, starts, ends, steps, [], stops_short=False)
    else:
        ends = _ends(op, starts, ends, steps, dropped, stops_short=stops_short)
    if op.generation == 1 and not (is_fixed(steps) and min(steps, default=1) >= -1):
        starts = op.emit("legacy.slice_starts", x=x, starts=starts, ends=ends, steps=steps, axes=axes)
    part = op.emit("strided_slice", x=x, starts=starts, ends=ends, strides=steps, axes=axes)
    op.set("Out", op.emit("squeeze", x=part, axis=dropped) if dropped else part)


@upgrade("set_value")
def set_value(op: LegacyOp) -> None:
    starts, ends, steps = (op.setting(name, f"{name.title()}TensorList") for name in ("starts", "ends", "steps"))
    steps = steps or [1] * len(op.attr("axes"))
    bounds = {"starts": starts, "ends": _ends(op, starts, ends, steps, [], stops_short=False), "steps": steps}
    values = saved_values(op)
    op.ignore("dtype", "shape")
    if tensor := op.optional("ValueTensor"):
        op.become("set_value_with_tensor", values=tensor, **bounds)
    else:
        op.become(values=values, **bounds)

"""What an op computed before a release of Paddle changed it, in terms of the canonical ops, which mean what 3.3 does.

The releases in `CHANGED_IN` were found by running the same files in 2.6.2, 3.0.0, 3.1.0, 3.2.0 and 3.3.1.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from modelio.converters.canonical.emit import Emitter
from modelio.converters.canonical.ir import Value, constant
from modelio.model import dtypes
from modelio.model.releases import BETA_3, Release

CHANGED_IN: dict[str, Release] = {
    "backward slice": (3, 0),
    "cast to bfloat16": BETA_3,
    "lu": (3, 0),
    "pos_weight": (3, 0),
    "equal": (3, 1),
    "matrix_rank": (3, 1),
    "round": (3, 1),
    "trace": (3, 1),
    "cast to float16": (3, 2),
    "hardshrink": (3, 2),
    "nearest grid_sample": (3, 2),
    "integer mean": (3, 3),
    "resize": (3, 3),
}
OPEN_START = -(2**31) + 1  # an end before the first element
SPATIAL_AXES = {"linear": 1, "bilinear": 2, "bicubic": 2, "nearest": 2, "trilinear": 3}
_EQUAL_WITHIN = 1e-8
_HALF_UNITS = {"float16": 2**-11, "bfloat16": 2**-8}


def has_older(what: str, release: Release) -> bool:
    return what in CHANGED_IN and release < CHANGED_IN[what]


def truncated(e: Emitter, x: Value, dtype: str) -> Value:
    """What a cast to a 16-bit float must be given to drop the low bits: a step back where rounding goes outwards."""
    if x.dtype not in ("float32", "float64"):
        return x
    nearest = e.emit("cast", x=e.emit("cast", x=x, dtype=dtype), dtype=x.dtype)
    went_up = e.emit("greater_than", x=e.emit("abs", x=nearest), y=e.emit("abs", x=x))
    lower = e.emit("scale", x=nearest, scale=1 - _HALF_UNITS[dtype])
    return e.emit("where", condition=went_up, x=lower, y=nearest)


def nearly_equal(e: Emitter, x: Value, y: Value, dtype: str, *, infinities: bool = True) -> Value:
    """Floats that are close count as equal."""
    gap = e.emit("abs", x=e.emit("subtract", x=x, y=y))
    close = e.emit("less_than", x=gap, y=constant(_EQUAL_WITHIN, dtypes.to_numpy(dtype)))
    if not infinities:
        return close
    return e.emit("logical_or", x=e.emit("equal", x=x, y=y), y=close)


def round_half_away(e: Emitter, x: Value, only: Value | None = None) -> Value:
    """Halves go away from zero: everywhere, or `only` where that is true."""
    nearest = e.emit("round", x=x)
    half = e.emit("scale", x=e.emit("sign", x=x), scale=0.5)
    fell_short = e.emit("equal", x=e.emit("subtract", x=x, y=nearest), y=half)
    if only:
        fell_short = e.emit("logical_and", x=fell_short, y=only)
    return e.emit("where", condition=fell_short, x=e.emit("add", x=x, y=half), y=nearest)


def shrinking_threshold(threshold: float) -> float:
    """A value at hardshrink's threshold becomes zero."""
    return float(np.nextafter(np.float32(threshold), np.float32(np.inf)))


def ordered_axes(x: Value, first: int, second: int) -> dict[str, int]:
    """The offset of a trace counts from the earlier axis, in whichever order the two are given."""
    low, high = sorted((first, second), key=lambda axis: axis % len(x.shape or (0, 0)))
    return {"axis1": low, "axis2": high}


def is_fixed(setting: Any) -> bool:
    return isinstance(setting, list) and not any(isinstance(item, Value) for item in setting)


def slice_ends(
    e: Emitter, x: Value, axes: list[int], bounds: Sequence[Any], dropped: list[int], *, stops_short: bool
) -> Any:
    """Ends with Python's meaning, for `bounds` of starts, ends and steps: see the rule of `legacy.slice_ends`."""
    starts, ends, steps = bounds
    is_odd = not (is_fixed(steps) and all(step > 0 for step in steps))
    if not is_odd and not dropped:
        return ends
    if not dropped and is_fixed(ends) and is_fixed(steps):
        backward = [end for end, step in zip(ends, steps, strict=True) if step < 0]
        if not stops_short or min(backward) >= -1:
            return [OPEN_START if step < 0 and end == -1 else end for end, step in zip(ends, steps)]
    return e.emit(
        "legacy.slice_ends",
        x=x,
        starts=starts,
        ends=ends,
        steps=steps,
        axes=axes,
        is_index=[axis in dropped for axis in axes],
        open_end=is_odd,
        stops_short=is_odd and stops_short,
    )


def resize(e: Emitter, kind: str, arguments: dict[str, Any], *, scale_sets_step: bool = True) -> str:
    """Change the `arguments` of a resize to those with its older meaning, and return the op that takes them.

    It multiplied sizes by scales in float32. Before the `_v2` ops, a scale only set the size, and not the step.
    """
    x, scale, scale_tensor = arguments["x"], arguments["scale"], arguments.get("scale_tensor")
    count = len(x.shape) - 2 if x.shape else SPATIAL_AXES[kind]
    has_size = bool(arguments.get("out_size") or arguments.get("size_tensor"))
    precision = 256 if scale_sets_step else 1
    is_exact = not scale_tensor and all((factor * precision).is_integer() for factor in scale)
    if (scale_tensor or scale) and not has_size and not is_exact:
        factors = scale_tensor or constant(scale, "float32")
        arguments["out_size"], has_size = _scaled_sizes(e, x, factors, arguments["data_format"], count), True
    if has_size and not scale_sets_step:
        scale_tensor, scale = None, []
        arguments.update(scale_tensor=None, scale=[])
    if not kind.endswith("linear") or arguments["align_mode"] != 0 or arguments["align_corners"]:
        return f"{kind}_interp"
    fixed_sizes = [arguments[name] for name in ("out_d", "out_h", "out_w")[-count:]]
    may_give_one = scale_tensor or (min(scale) < 1 if scale else has_size or 1 in fixed_sizes)
    if x.dtype == "uint8" or (kind != "bilinear" and may_give_one):
        return "legacy.linear_interp_from_start"  # for an output of length one, 3.3 samples the middle
    return f"{kind}_interp"


def _scaled_sizes(e: Emitter, x: Value, factors: Value, layout: str, count: int) -> Value:
    start = 1 if layout in ("NHWC", "NDHWC") else 2
    bounds = {"axes": [0], "starts": [start], "ends": [start + count], "infer_flags": [1], "decrease_axis": []}
    sizes = e.emit("cast", x=e.emit("slice", input=e.emit("shape64", input=x), **bounds), dtype="float32")
    return e.emit("cast", x=e.emit("multiply", x=sizes, y=factors), dtype="int32")

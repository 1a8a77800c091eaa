"""Legacy resizing. It multiplies sizes by scales in float32, where 3.x uses float64."""

from __future__ import annotations

from typing import Any

from modelio.converters.canonical.ir import Value, constant
from modelio.converters.normalize.upgrade import upgrade
from modelio.converters.normalize.upgrade.legacy_op import LegacyOp

_SPATIAL_AXES = {"linear": 1, "bilinear": 2, "bicubic": 2, "nearest": 2, "trilinear": 3}


def _scaled_sizes(op: LegacyOp, x: Value, factors: Value, count: int) -> Value:
    start = 1 if op.attr("data_layout") in ("NHWC", "NDHWC") else 2
    shape = op.emit("shape64", input=x)
    sizes = op.emit(
        "slice", input=shape, axes=[0], starts=[start], ends=[start + count], infer_flags=[1], decrease_axis=[]
    )
    return op.emit("cast", x=op.emit("multiply", x=op.emit("cast", x=sizes, dtype="float32"), y=factors), dtype="int32")


@upgrade(*(f"{method}_interp{suffix}" for method in _SPATIAL_AXES for suffix in ("", "_v2")))
def interpolate(op: LegacyOp) -> None:
    kind, is_v2 = op.type.partition("_")[0], op.type.endswith("_v2")
    x, out_size, size_list = op.input("X"), op.optional("OutSize"), op.inputs("SizeTensor")
    scale_tensor, scale = op.optional("Scale"), op.attr("scale")
    count = len(x.shape) - 2 if x.shape else _SPATIAL_AXES[kind]
    scale = [factor for factor in (scale if is_v2 else [scale] * count) if factor > 0]
    settings: dict[str, Any] = {name: op.attr(name) for name in ("out_d", "out_h", "out_w", "align_corners")}
    settings |= {name: op.attr(name) for name in ("interp_method", "align_mode")}

    from_scale = (scale_tensor or scale) and not (out_size or size_list)
    # Before _v2, a scale only set the size, and the step between samples followed from the two sizes.
    same_in_3x = not scale_tensor and all((factor * (256 if is_v2 else 1)).is_integer() for factor in scale)
    if from_scale and not same_in_3x:
        out_size = _scaled_sizes(op, x, scale_tensor or constant(scale, "float32"), count)
    if not is_v2 and (out_size or size_list):
        scale_tensor, scale = None, []

    to = f"{kind}_interp"
    if kind in ("linear", "trilinear") and settings["align_mode"] == 0 and not settings["align_corners"]:
        fixed_sizes = [settings[name] for name in ("out_d", "out_h", "out_w")[-count:]]
        if scale_tensor or (min(scale) < 1 if scale else out_size or size_list or 1 in fixed_sizes):
            to = "legacy.linear_interp_from_start"  # for an output of length one, 3.x samples the middle
    if x.dtype == "uint8" and kind.endswith("linear") and settings["align_mode"] == 0 and not settings["align_corners"]:
        to = "legacy.linear_interp_rounding_once" if op.generation == 1 else "legacy.linear_interp_from_start"
    operands = {"x": x, "out_size": out_size, "size_tensor": size_list or None, "scale_tensor": scale_tensor}
    given = {name: value for name, value in operands.items() if value}
    op.set("Out", op.emit(to, **given, data_format=op.attr("data_layout"), scale=scale, **settings))

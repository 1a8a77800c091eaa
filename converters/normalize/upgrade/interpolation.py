"""Legacy resizing."""

from __future__ import annotations

from typing import Any

from modelio.converters.normalize import older_kernels
from modelio.converters.normalize.older_kernels import SPATIAL_AXES
from modelio.converters.normalize.upgrade import upgrade
from modelio.converters.normalize.upgrade.legacy_op import LegacyOp

_SETTINGS = ("out_d", "out_h", "out_w", "align_corners", "interp_method", "align_mode")


@upgrade(*(f"{method}_interp{suffix}" for method in SPATIAL_AXES for suffix in ("", "_v2")))
def interpolate(op: LegacyOp) -> None:
    kind, is_v2 = op.type.partition("_")[0], op.type.endswith("_v2")
    x, scale = op.input("X"), op.attr("scale")
    if not is_v2:
        scale = [scale] * (len(x.shape) - 2 if x.shape else SPATIAL_AXES[kind])
    arguments: dict[str, Any] = {name: op.attr(name) for name in _SETTINGS}
    arguments |= {
        "x": x,
        "out_size": op.optional("OutSize"),
        "size_tensor": op.inputs("SizeTensor") or None,
        "scale_tensor": op.optional("Scale"),
        "scale": [factor for factor in scale if factor > 0],
        "data_format": op.attr("data_layout"),
    }
    to = f"{kind}_interp"
    if op.has_older("resize") or not is_v2:
        to = older_kernels.resize(op, kind, arguments, scale_sets_step=is_v2)
    if op.generation == 1 and x.dtype == "uint8" and to == "legacy.linear_interp_from_start":
        to = "legacy.linear_interp_rounding_once"
    op.set("Out", op.emit(to, **{name: value for name, value in arguments.items() if value is not None}))

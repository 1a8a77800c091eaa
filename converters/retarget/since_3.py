"""What ops of 3.x do beyond their namesakes in earlier generations, added around the op so that it can stay."""

from __future__ import annotations

import math
from typing import Any

from modelio.converters.canonical.ir import Op
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.retarget.paddle_ops import Slots
from modelio.converters.retarget.primitives.indexing import from_front
from modelio.model import dtypes


def with_indices_from_front(op: Op, operands: Slots) -> Slots:
    """Before 3.0 a negative index raises an error, or reaches into another row."""
    x = next(iter(operands.values()), None)
    if not isinstance(x, Tensor):
        return operands
    match op.type:
        case "take_along_axis" | "put_along_axis":
            return {**operands, "indices": from_front(operands["indices"], g.dim(x, op.attrs["axis"]))}
        case "index_select":
            return {**operands, "index": from_front(operands["index"], g.dim(x, op.attrs["axis"]))}
        case "gather" if (axis := operands["axis"].const) is not None:
            return {**operands, "index": from_front(operands["index"], g.dim(x, int(axis.item())))}
        case "gather_nd" | "scatter_nd_add" if depth := operands["index"].dims[-1]:
            return {**operands, "index": from_front(operands["index"], g.ints(g.dims(x)[:depth]))}
    return operands


def with_nan_kept(op: Op, operands: Slots, results: dict[str, Any]) -> dict[str, Any]:
    """Before 3.0 the larger or smaller of a number and NaN may be the number."""
    out = results.get("out")
    if not isinstance(out, Tensor) or not dtypes.is_float(out.dtype) or out.const is not None:
        return results
    if op.type in ("maximum", "minimum"):
        x, y = (g.op("IsNaN", g.cast(operands[name], out.dtype)) for name in ("x", "y"))
        return {"out": g.where(x | y, math.nan, out)}
    if op.type in ("max", "min", "amax", "amin"):
        axes = g.ints(operands.get("axis") or op.attrs["axis"]).const
        if axes is None:
            return results
        x = operands["x"]
        has_nan = g.any_(g.op("IsNaN", x), g.axes_of(x, axes.tolist()), op.attrs["keepdim"])
        return {"out": g.where(has_nan, math.nan, out)}
    return results

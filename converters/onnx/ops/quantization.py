"""Quantisation. Paddle's scale is the largest magnitude, and its quantised values are whole numbers held as floats."""

from __future__ import annotations

import math
from functools import partial
from typing import Literal

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import windows
from modelio.converters.onnx.lowering.rules import rule

RoundType = Literal[0, 1]  # halves to even, or away from zero
_TINY_SCALE = 1e-30


def _levels(bits: int) -> int:
    return int(2 ** (bits - 1) - 1)


def _broadcastable(scale: Tensor, x: Tensor, axis: int | None) -> Tensor:
    scale = g.cast(scale, x.dtype)
    return g.scalar(scale) if axis is None else windows.along(scale, axis, x.rank)


def _abs_max(x: Tensor, axis: int | None) -> Tensor:
    return g.reshape(g.reduce("Max", abs(x), [n for n in range(x.rank) if n != axis]), [-1])


def round_half_away(x: Tensor) -> Tensor:
    floor = g.op("Floor", abs(x))
    return g.op("Sign", x) * (floor + g.cast(abs(x) - floor >= 0.5, x.dtype))


def _quantize(x: Tensor, scale: Tensor, levels: int, round_type: int, axis: int | None) -> Tensor:
    scale = _broadcastable(scale, x, axis)
    factor = levels * (1 / g.where(scale <= _TINY_SCALE, scale + 1e-6, scale))
    if round_type == 0:
        return g.clip(g.op("Round", x * factor), -levels - 1, levels)
    return round_half_away(g.clip(x, -scale, scale) * factor)


def _dequantize(x: Tensor, scale: Tensor, levels: float, axis: int | None) -> Tensor:
    x = g.cast(x, scale.dtype)
    return x * _broadcastable(scale, x, axis) / levels


def _moving_scale(x: Tensor, accum: Tensor | None, state: Tensor | None, rate: float) -> tuple[Tensor, Tensor, Tensor]:
    if accum is None or state is None:
        g.refuse("with is_test=False it needs its operands 'in_accum' and 'in_state'")
    accum, state = accum * rate + _abs_max(x, None), state * rate + 1
    return accum / state, state, accum


def _linear_settings(scale: Tensor, levels: int, axis: int | None) -> tuple[Tensor, Tensor] | None:
    """The step and zero point of ONNX's 8-bit ops, where those mean the same."""
    if levels != 127 or scale.dtype != "float32" or scale.const is None or not (scale.const > _TINY_SCALE).all():
        return None
    step = scale.const.reshape(() if axis is None else -1) / np.float32(levels)
    return g.const(step), g.const(np.zeros(step.shape, "int8"))


def _source(x: Tensor | None, op: str) -> Tensor | None:
    return x.node.inputs[0] if x and x.node and x.node.op == op else None


def _as_bytes(x: Tensor) -> Tensor | None:
    """x as int8, if it is known to hold 8-bit levels."""
    if x.dtype == "int8":
        return x
    if x.const is not None:
        whole = np.nan_to_num(x.const).clip(-128, 127).astype("int8")
        return g.const(whole) if np.array_equal(whole, x.const) else None
    codes = _source(x, "Cast")
    return codes if codes and codes.dtype == "int8" else None


def _linear_levels(qmin: int, qmax: int) -> int:
    if qmax in (448, 57344) and qmin == -qmax:
        g.refuse(f"qmax={qmax} (float8) is not implemented")
    return qmax


@rule("quantize_linear", lod="keeps", ignore=("zero_point", "bit_length"))  # Paddle's kernels read neither
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    in_accum: Tensor | None,
    in_state: Tensor | None,
    *,
    quant_axis: int,
    qmin: int,
    qmax: int,
    round_type: RoundType,
    is_test: bool,
    only_observer: bool,
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor]:
    axis, levels = None if quant_axis < 0 else quant_axis, _linear_levels(qmin, qmax)
    if not is_test and axis is None:
        scale, in_state, in_accum = _moving_scale(x, in_accum, in_state, 0.9)
    elif not is_test:
        scale = _abs_max(x, axis)
    if only_observer:
        y = x
    elif round_type == 0 and x.dtype == "float32" and (settings := _linear_settings(scale, levels, axis)):
        y = g.cast(g.op("QuantizeLinear", x, *settings, axis=axis), x.dtype)
    else:
        y = _quantize(x, scale, levels, round_type, axis)
    return y, in_state, in_accum, scale


@rule("dequantize_linear", lod="keeps", ignore=("zero_point", "bit_length", "round_type", "in_accum", "in_state"))
def dequantize_linear(
    x: Tensor, scale: Tensor, *, quant_axis: int, qmin: int, qmax: int, only_observer: bool
) -> Tensor:
    axis, levels = None if quant_axis < 0 else quant_axis, _linear_levels(qmin, qmax)
    if only_observer:
        return g.cast(x, scale.dtype)
    if (settings := _linear_settings(scale, levels, axis)) and (whole := _as_bytes(x)):
        return g.op("DequantizeLinear", whole, *settings, axis=axis)
    return _dequantize(x, scale, levels, axis)


def _fake_quantize(x: Tensor, scale: Tensor, bits: int, round_type: int, axis: int | None, restore: bool) -> Tensor:
    y = _quantize(x, scale, _levels(bits), round_type, axis)
    return _dequantize(y, g.cast(scale, x.dtype), _levels(bits), axis) if restore else y


def fake_quantize_abs_max(
    x: Tensor, *, bit_length: int, round_type: RoundType, restore: bool, quant_axis: int | None = None
) -> tuple[Tensor, Tensor]:
    axis = None if quant_axis is None else g.axis_of(x, quant_axis)
    scale = _abs_max(x, axis)
    return _fake_quantize(x, scale, bit_length, round_type, axis, restore), scale


def fake_quantize_moving_average(
    x: Tensor,
    in_scale: Tensor,
    in_accum: Tensor | None,
    in_state: Tensor | None,
    *,
    moving_rate: float,
    bit_length: int,
    is_test: bool,
    round_type: RoundType,
    restore: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    if not is_test:
        in_scale, in_state, in_accum = _moving_scale(x, in_accum, in_state, moving_rate)
    return _fake_quantize(x, in_scale, bit_length, round_type, None, restore), in_scale, in_state, in_accum


for _verb, _restore in (("quantize", False), ("quantize_dequantize", True)):
    rule(f"fake_{_verb}_abs_max", f"fake_channel_wise_{_verb}_abs_max", lod="keeps")(
        partial(fake_quantize_abs_max, restore=_restore)
    )
    rule(f"fake_{_verb}_moving_average_abs_max", lod="keeps")(partial(fake_quantize_moving_average, restore=_restore))


@rule("fake_quantize_range_abs_max", lod="keeps", ignore=("iter", "window_size"))
def fake_quantize_range(
    x: Tensor, in_scale: Tensor, *, bit_length: int, is_test: bool, round_type: RoundType
) -> tuple[Tensor, Tensor]:
    if not is_test:
        g.refuse("is_test=False is not implemented")
    return _fake_quantize(x, in_scale, bit_length, round_type, None, False), in_scale


@rule("moving_average_abs_max_scale", lod="keeps")
def observe_scale(
    x: Tensor, in_accum: Tensor | None, in_state: Tensor | None, *, moving_rate: float, is_test: bool
) -> tuple[Tensor, ...]:
    if not is_test:
        return x, *_moving_scale(x, in_accum, in_state, moving_rate)
    return (x, in_accum / in_state, in_state, in_accum) if in_accum and in_state else (x,)


@rule("fake_dequantize_max_abs", "dequantize_abs_max", lod="keeps")
def dequantize_abs_max(x: Tensor, scale: Tensor, *, max_range: float) -> Tensor:
    return _dequantize(x, scale, max_range, None)


@rule("fake_channel_wise_dequantize_max_abs", lod="keeps")
def dequantize_channels(
    x: Tensor, scales: list[Tensor], *, quant_bits: list[int], quant_axis: int, x_num_col_dims: int
) -> Tensor:
    """A second scale is that of the activations, and x is then a layer's result, not its weights."""
    levels = math.prod(map(_levels, quant_bits[: len(scales)]))
    if len(scales) == 1:
        return _dequantize(x, scales[0], levels, quant_axis)
    return _dequantize(x, scales[0] * g.scalar(scales[1]), levels, x_num_col_dims)


@rule("dequantize_log", lod="keeps")
def dequantize_log(x: Tensor, dict: Tensor) -> Tensor:
    magnitudes = g.gather(dict, g.cast(x, "int64") % 128)
    return g.where(g.cast(x, "int64") < 0, -magnitudes, magnitudes)


@rule("apply_per_channel_scale", lod="keeps")
def apply_per_channel_scale(x: Tensor, scales: Tensor) -> Tensor:
    return x * scales

"""Patterns for quantised models: rounding, and convolutions and matrix products on int8 weights.

The weights of such a step are a factor for each filter, the value that each filter's sum starts at, and then panels
as for floats, in which each element is a word that holds the weights of neighbouring input channels.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.library.int8 import PAIR_LIMIT, pair_sums
from modelio.converters.onnx.rewrites.engine import View, operands
from modelio.converters.onnx.rewrites.quantized import made_by, scaled_codes
from modelio.infer.kernels import moves, packing
from modelio.infer.kernels.layout import CHANNELS_LAST, Held, Layout, is_map
from modelio.infer.kernels.steps import Format, Kind, Step, Window

_ZERO_POINT = 128  # of the unsigned codes that the target's pass leaves, and of ours
_LONGEST_SUM = 2**16  # products; so many of 255 times 128 still fit in 32 bits
_WORDS = {Format.BYTE_QUADS: ("int8", 4), Format.SHORT_PAIRS: ("int16", 2), Format.BYTES: ("int8", 1)}
_FEWEST_CHANNELS = 8  # with fewer, most of each word and of the rounded map is padding


class _Rounding(NamedTuple):
    """The value `step * clip(round(x / divisor), -128, 127)`."""

    x: Tensor
    divisor: float
    step: float


class _Filters(NamedTuple):
    codes: np.ndarray  # [filter, channel, height, width]
    factors: np.ndarray
    key: tuple[Tensor, ...]


def _step_of(node: Node) -> float | None:
    _, step, *zero = operands(node)
    if step.const is None or step.const.size != 1 or step.dtype != "float32" or not 0 < step.const.item() < np.inf:
        return None
    is_centred = zero and zero[0].dtype == "uint8" and zero[0].const is not None and zero[0].const.item() == _ZERO_POINT
    return step.const.item() if is_centred else None


def _rounding_of(node: Node | None) -> _Rounding | None:
    """Of a DequantizeLinear."""
    source = made_by(node.inputs[0], "QuantizeLinear") if node else None
    if not (node and source and (divisor := _step_of(source)) and (step := _step_of(node))):
        return None
    x = operands(source)[0]
    return _Rounding(x, divisor, step) if is_map(x) else None


def _round_layer(layout: Layout, x: Held, divisor: float, step: float) -> Held:
    """It takes over the scales and shifts that come just before it."""
    rows = None
    while (before := x.step) and before.kind == Kind.ACTIVATE and before.scale and not before.activation:
        factors, shifts = np.asarray(before.scale.const, "float64")
        with np.errstate(all="ignore"):
            joined = (factors, shifts) if rows is None else (factors * rows[0], shifts * rows[0] + rows[1])
        if not (np.abs(joined) < 1e30).all():
            break
        rows, x = joined, x._replace(data=x.source)
    gain, shift = (None, None) if rows is None else map(layout.per_channel, rows)
    rounding = Step(Kind.ROUND, x.channels, x.channels, alpha=divisor, beta=step, weights=gain, bias=shift)
    return layout.layer(rounding, x)


def round_map(layout: Layout, node: Node, _view: View) -> Tensor | None:
    rounding = _rounding_of(node)
    x = layout.behind(rounding.x) if rounding else None
    return layout.plain(_round_layer(layout, x, rounding.divisor, rounding.step)) if rounding and x else None


def _rounded_input(layout: Layout, x: Tensor, axes: str) -> Held | None:
    """The ROUND layer that makes x, if it is rounded."""
    if held := layout.behind(x):
        return held if held.step and held.step.kind == Kind.ROUND and held.axes == axes else None
    rounding = _rounding_of(made_by(x, "DequantizeLinear"))
    if rounding is None or not rounding.x.dims[axes.index("c")]:
        return None
    return _round_layer(layout, layout.enter(rounding.x, axes), rounding.divisor, rounding.step)


def _filters(weights: Tensor, is_matrix: bool) -> _Filters | None:
    """Weights that are int8 codes times a factor for each filter."""
    found = scaled_codes(weights)
    if found is None or found.codes.rank != (2 if is_matrix else 4) or 0 in found.codes.dims:
        return None
    codes, factors = np.asarray(found.codes.const), found.factors
    if is_matrix:
        codes, factors = (array if found.is_transposed else array.T for array in (codes, factors))
        codes = codes[:, :, None, None]
    if factors.size != len(factors) or codes[0].size > _LONGEST_SUM or not np.isfinite(factors).all():
        return None
    return _Filters(codes, np.broadcast_to(factors.reshape(-1), len(codes)), (weights,))


def pack(codes: np.ndarray, factors: np.ndarray, format: Format, lanes: int) -> np.ndarray:
    """`codes` are [filter, channel, height, width]. The result is floats only in name."""
    dtype, per_word = _WORDS[format]
    count, channels = codes.shape[:2]
    pitch, depth = count + -count % lanes, channels + -channels % per_word
    by_tap = np.zeros((pitch, codes[0, 0].size, depth), dtype)
    by_tap[:count, :, :channels] = codes.reshape(count, channels, -1).transpose(0, 2, 1)
    words = by_tap.reshape(pitch, -1).view("int8" if format == Format.BYTES else "int32")
    starts = -_ZERO_POINT * by_tap.sum((1, 2), "int32") * (format == Format.BYTE_QUADS)

    packed = packing.aligned(2 * pitch + words.nbytes // 4)
    packed[:pitch] = packing.padded(factors, lanes)
    packed[pitch : 2 * pitch].view("int32")[...] = starts
    panels, first = packed[2 * pitch :].view(words.dtype), 0
    for number, width in packing.panel_widths(pitch, lanes):
        end = first + number * width
        part = words[first:end].reshape(number, width, words.shape[1]).transpose(0, 2, 1)
        panels[first * words.shape[1] : end * words.shape[1]].reshape(part.shape)[...] = part
        first = end
    return packed


def _product(layout: Layout, rounded: Held, filters: _Filters, step: Step) -> Tensor:
    """A step on integers, after a ROUND that leaves its codes in the form that the weights allow."""
    assert rounded.step
    format = Format.BYTE_QUADS if pair_sums(filters.codes).max() <= PAIR_LIMIT else Format.SHORT_PAIRS
    words = layout.pitch(rounded.channels) // _WORDS[format][1]
    rounding = dataclasses.replace(rounded.step, source=format, out_pitch=words)
    source = layout.layer(rounding, rounded._replace(data=rounded.source))
    factors, key = filters.factors * np.float32(rounding.beta), (filters.key, rounding.beta, rounded.axes)
    weights = layout.packed(key, lambda: pack(filters.codes, factors, format, layout.lanes))
    return layout.plain(layout.layer(dataclasses.replace(step, source=format, weights=weights, in_pitch=words), source))


def convolve(layout: Layout, node: Node, view: View) -> Tensor | None:
    attrs, (x, weights, *rest) = dict(node.attrs), operands(node)
    is_plain = attrs.pop("group", 1) == 1 and attrs.pop("auto_pad", "NOTSET") == "NOTSET"
    if not (is_plain and is_map(x) and x.rank == 4 and (filters := _filters(weights, is_matrix=False))):
        return None
    count, channels = filters.codes.shape[:2]
    window = moves.window_of(attrs, filters.codes.shape[2:])
    bias = layout.value(rest[0], view) if rest else np.zeros(count)
    if window is None or x.dims[1] != channels or channels < _FEWEST_CHANNELS or bias is None or bias.shape != (count,):
        return None
    held = layout.behind(x)
    axes = held.axes if held and held.axes == "ncwh" else "nchw"
    if not (rounded := _rounded_input(layout, x, axes)):
        return None
    if axes == "ncwh":
        filters, window = filters._replace(codes=filters.codes.transpose(0, 1, 3, 2)), window.transposed()
    return _product(layout, rounded, filters, Step(Kind.DENSE, channels, count, window, bias=layout.per_channel(bias)))


def multiply_by_matrix(layout: Layout, node: Node, view: View) -> Tensor | None:
    """With a float input, the weights still stay bytes, which a product of few rows reads four times as fast."""
    x, right = operands(node)
    if not is_map(x) or view.is_fixed(x) or not (filters := _filters(right, is_matrix=True)):
        return None
    count, depth = filters.codes.shape[:2]
    if x.dims[-1] not in (None, depth):
        return None
    step, held = Step(Kind.DENSE, depth, count, Window(), bias=layout.per_channel(np.zeros(count))), layout.behind(x)
    axes = held.axes if held and held.axes.endswith("c") else CHANNELS_LAST[x.rank]
    if (rounded := _rounded_input(layout, x, axes)) and rounded.channels == depth:
        return _product(layout, rounded, filters, step)
    weights = layout.packed(filters.key, lambda: pack(filters.codes, filters.factors, Format.BYTES, layout.lanes))
    step = dataclasses.replace(step, source=Format.BYTES, weights=weights)
    if held is None or held.axes != axes:  # a product reads pixels that are any distance apart
        held, step = Held(x, depth, axes), dataclasses.replace(step, in_pitch=depth)
    return layout.plain(layout.layer(step, held))

"""Linear layers with integer weights, which Paddle stores in the order that a GPU generation reads them."""

from __future__ import annotations

from typing import Literal

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.lowering.rules import rule
from modelio.converters.onnx.ops.fused import add_bias
from modelio.converters.onnx.ops.quantization import RoundType, round_half_away

Arch = Literal[70, 75, 80, 86, 89, 90]
GroupSize = Literal[-1, 64, 128]
_BITS = {"int8": 8, "int4": 4, "weight_only_int8": 8, "weight_only_int4": 4}


def _storage_order(rows: g.Size, columns: g.Size, bits: int, arch: int) -> tuple[list[g.Size], list[int]]:
    """How to split the stored values into axes, and the order of those axes in a [rows, columns] matrix."""
    run = 16 // bits
    if arch == 70:
        return [rows, columns // (2 * run), 2, run], [0, 1, 3, 2]
    return [columns // run, rows // 64, run, 8 // run, 8, run], [1, 3, 5, 4, 0, 2]


def _per_row(scale: Tensor, rows: g.Size, group_size: int) -> Tensor:
    scale = g.cast(scale, "float32")
    return scale if group_size == -1 else g.gather(scale, g.arange(rows) / group_size)


def _unpacked(weight: Tensor, scale: Tensor, bits: int, arch: int, group_size: int) -> Tensor:
    rows, columns = g.dim(weight, 1), g.dim(scale, -1)
    codes = g.cast(weight, "int32") % 256
    codes = codes if bits == 8 else g.stack([codes % 16, codes / 16], -1)
    sizes, order = _storage_order(rows, columns, bits, arch)
    matrix = g.reshape(g.transpose(g.reshape(codes, sizes), order), [rows, columns]) - 2 ** (bits - 1)
    return g.cast(matrix, "float32") * _per_row(scale, rows, group_size)


@rule("weight_quantize", lod="keeps")
def weight_quantize(
    x: Tensor, *, algo: Literal["weight_only_int8", "weight_only_int4", "llm.int8"], arch: Arch, group_size: GroupSize
) -> tuple[Tensor, Tensor]:
    bits, (rows, columns), wide = _BITS.get(algo, 8), g.dims(x, rank=2), g.cast(x, "float32")
    largest = 2 ** (bits - 1) - 1
    groups = abs(wide) if group_size == -1 else g.reshape(abs(wide), [-1, group_size, columns])
    scale = g.cast(g.reduce("Max", groups, -2) / largest, "float32" if algo == "llm.int8" else x.dtype)
    codes = g.cast(g.clip(round_half_away(wide / _per_row(scale, rows, group_size)), -largest, largest), "int32")
    if algo == "llm.int8":
        return g.cast(g.transpose(codes, [1, 0]), "int8"), scale
    sizes, order = _storage_order(rows, columns, bits, arch)
    stored = g.transpose(g.reshape(codes, [sizes[n] for n in order]), [order.index(n) for n in range(len(order))])
    stored = g.reshape(stored + (largest + 1), [-1, 8 // bits])
    packed = g.reduce("Sum", stored * g.const([1, 16][: 8 // bits], "int32"), 1)
    return g.cast(g.reshape((packed + 128) % 256 - 128, [-1, rows]), "int8"), scale


@rule("weight_dequantize", lod="keeps")
def weight_dequantize(
    x: Tensor, scale: Tensor, *, algo: Literal["weight_only_int8", "weight_only_int4"], group_size: GroupSize
) -> Tensor:
    return g.cast(_unpacked(x, scale, _BITS[algo], 80, group_size), scale.dtype)


@rule("weight_only_linear", lod="keeps")
def weight_only_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    weight_scale: Tensor,
    *,
    weight_dtype: Literal["int8", "int4"],
    arch: Arch,
    group_size: GroupSize,
) -> Tensor:
    matrix = _unpacked(weight, weight_scale, _BITS[weight_dtype], arch, group_size)
    return g.cast(add_bias(g.cast(x, "float32") @ matrix, bias), x.dtype)


@rule("legacy.quant_linear", lod="keeps")
def quant_linear(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    *,
    in_num_col_dims: int,
    activation_type: Literal["", "relu"],
    scale_in: float,
    scale_weights: list[float],
    quant_round_type: RoundType,
    quant_max_bound: float,
    quant_min_bound: float,
) -> Tensor:
    """Its scales are reciprocals of the largest magnitudes."""
    rows = g.cast(g.reshape(x, [*g.dims(x)[:in_num_col_dims], g.dim(w, 0)]), "float32") * (quant_max_bound * scale_in)
    codes = g.clip(round_half_away(rows) if quant_round_type else g.op("Round", rows), quant_min_bound, quant_max_bound)
    divisors = g.const([quant_max_bound**2 * scale_in * scale for scale in scale_weights])
    y = add_bias(g.cast(codes @ g.cast(w, "float32") / divisors, x.dtype), bias)
    return g.op("Relu", y) if activation_type else y

"""The weights of a model that are worth rounding, and the layers for which integer arithmetic pays."""

from __future__ import annotations

import collections
import enum
import math
from dataclasses import dataclass

import numpy as np

from modelio.converters.canonical.ir import Canonical, Op, values_in

SMALLEST_WEIGHT = 2048  # elements; below that, the scales and the further ops outweigh the saving
_SHORTEST_SUM = 64  # products in one result; with fewer, rounding the input costs more than integers save
_FEWEST_FILTERS, _FEWEST_CHANNELS = 48, 32
_FEWEST_IN_A_FILTER = 32  # a depthwise filter has too few weights to average their errors out


class Precision(enum.IntEnum):
    FLOAT = 0
    STORED = 1  # int8 weights, computed in float
    INTEGER = 2  # int8 weights and inputs


@dataclass(frozen=True)
class Product:
    """An op that sums its input's channels, each times a weight."""

    op: Op
    input: str  # the operand's name
    channel_axis: int  # of the input and of the result
    is_padded: bool


@dataclass(frozen=True)
class Layer:
    name: str  # of the weight
    axis: int  # of the weight, along which each index has a scale of its own
    product: Product | None  # if one op alone reads the weight, outside branches and loops
    best: Precision


def find_layers(canonical: Canonical) -> list[Layer]:
    """In running order."""
    readers: dict[str, list[tuple[Op, str]]] = collections.defaultdict(list)
    for op in canonical.block.walk():
        for operand, slot in op.inputs.items():
            for value in values_in(slot):
                if value.param:
                    readers[value.param].append((op, operand))
    top_level, layers = set(canonical.block.ops), []
    for name, uses in readers.items():
        weight = canonical.params[name]
        if weight.dtype != "float32" or weight.ndim < 2 or weight.size < SMALLEST_WEIGHT:
            continue
        axes = [_scale_axis(op, operand, weight) for op, operand in uses]
        if None in axes or axes[0] is None or weight.size // weight.shape[axes[0]] < _FEWEST_IN_A_FILTER:
            continue
        if not np.isfinite(weight).all():
            continue
        op = uses[0][0]
        product = _product(op, weight) if len(uses) == 1 and op in top_level else None
        pays = product is not None and _integers_pay(op, weight, axes[0])
        layers.append(Layer(name, axes[0], product, Precision.INTEGER if pays else Precision.STORED))
    return layers


def _scale_axis(op: Op, operand: str, weight: np.ndarray) -> int | None:
    """The axis of a weight's filters or rows; None if the op does not use it as a layer's weight."""
    match op.type, operand:
        case ("conv2d" | "conv3d" | "depthwise_conv2d", "filter") | ("rnn", "weight_list"):
            return 0
        case ("conv2d_transpose" | "conv3d_transpose", "filter"):
            return 1
        case ("embedding", "weight") | ("lookup_table", "w"):
            return 0
        case ("unsqueeze" | "transpose", "x"):  # as in a 1-D convolution, or a product with a stored transpose
            return 0
        case ("matmul" | "matmul_with_flatten", "y") | ("fc", "w") | ("linear_v2", "weight") if weight.ndim == 2:
            return 0 if op.attrs.get("transpose_y") or op.attrs.get("transpose_weight") else 1
    return None


def _product(op: Op, weight: np.ndarray) -> Product | None:
    attrs = op.attrs
    if op.type == "conv2d" and attrs["groups"] == 1 and attrs["data_format"] != "NHWC":
        pads = attrs["padding_algorithm"] == "SAME" and weight.shape[2:] != (1, 1)
        return Product(op, "input", 1, pads or (attrs["padding_algorithm"] == "EXPLICIT" and any(attrs["paddings"])))
    if op.type == "matmul" and not attrs["transpose_x"]:
        return Product(op, "x", -1, False)
    if op.type == "linear_v2":
        return Product(op, "input", -1, False)
    if op.type == "matmul_with_flatten" and len(op.operands()[0].shape or ()) == attrs["x_num_col_dims"] + 1:
        return Product(op, "x", -1, False)
    return None


def _integers_pay(op: Op, weight: np.ndarray, axis: int) -> bool:
    filters = weight.shape[axis]
    if weight.size // filters < _SHORTEST_SUM or filters < _FEWEST_FILTERS:
        return False
    if op.type != "conv2d":
        return True
    # Winograd's transform saves more multiplications than integers would, and the first layer has three channels.
    suits_winograd = weight.shape[2:] == (3, 3) and math.prod(op.attrs["strides"] + op.attrs["dilations"]) == 1
    return not suits_winograd and weight.shape[1] >= _FEWEST_CHANNELS

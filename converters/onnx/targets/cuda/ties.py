"""Spellings under which CUDA's kernels choose among equals as the CPU's do."""

from __future__ import annotations

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.folding import static_size
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.rewrites.engine import View, operands
from modelio.converters.onnx.targets.cuda.residence import on_device
from modelio.model import dtypes

_STABLE_AXIS = 256  # up to this length, the kernel puts the earlier of equal elements first
_PAST_FLOAT32 = 1e39
_ULP, _TINY = 2.0**-51, 2.0**-149  # twice float64's relative spacing; the least float32
_PLACES = 2**26  # this many steps of _ULP fit between two float32 values
_PAST_ANY_PLACE = 2**31


def stable_top_k(node: Node, _view: View) -> list[Tensor] | None:
    """CUDA pads each row with the dtype's finite limit, which beats an infinity and has no valid index. On a long
    axis it also takes equal elements in any order. So it gets finite keys that all differ.

    values, places = TopK(x)      places = TopK(keys(x))
                                  values = GatherElements(x, places)
    """
    x, k = operands(node)
    axis, largest = node.attrs.get("axis", -1), node.attrs.get("largest", 1)
    if x.shape is None:
        return None
    axis %= x.rank
    keys = _finite_keys(x)
    if (x.dims[axis] or _STABLE_AXIS + 1) > _STABLE_AXIS:
        places = g.unsqueeze(g.arange(g.dim(x, axis)), *range(1, x.rank - axis))
        if x.dtype in ("float32", "float16", "bfloat16"):
            nudge = (abs(keys) + _TINY) * (g.minimum(g.cast(places, "float64"), float(_PLACES)) * _ULP)
            keys = keys - nudge if largest else keys + nudge
        else:
            keys, largest = _ranks(keys, k, axis, largest) * _PAST_ANY_PLACE + places, 0
    chosen = g.ops("TopK", 2, keys, k, axis=axis, largest=largest)[1]
    return [g.op("GatherElements", x, chosen, axis=axis), chosen]


def _finite_keys(x: Tensor) -> Tensor:
    """Keys in the order of x, strictly inside their dtype's limits. NaN comes after infinity."""
    if not dtypes.is_float(x.dtype):
        wide = g.cast(x, "int64")
        if x.dtype == "int64":
            limits = np.iinfo("int64")
            wide = wide + g.cast(g.equal(wide, limits.min), "int64") - g.cast(g.equal(wide, limits.max), "int64")
        return wide
    wide, bound = g.cast(x, "float64"), _PAST_FLOAT32
    if x.dtype == "float64":
        wide, bound = wide / 4, float(np.finfo("float64").max) / 3
    return g.where(g.op("IsNaN", wide), 2 * bound, g.op("Clip", wide, -bound, bound))


def _ranks(keys: Tensor, k: Tensor, axis: int, largest: int) -> Tensor:
    """For keys with no bits to spare: small numbers that rise from the best key to the k-th, equal where those are."""
    best, places = g.ops("TopK", 2, keys, k, axis=axis, largest=largest)
    led = g.concat([g.narrow(keys, axis, 0, 1), best], axis)
    rising = g.cumsum(g.cast(~g.equal(best, g.narrow(led, axis, 0, -1)), "int64"), axis)
    ranks = g.op("ScatterElements", g.full_like(keys, _PAST_ANY_PLACE, "int64"), places, rising, axis=axis)
    # Which of those that equal the k-th key were taken is arbitrary, so all of them get one rank.
    return g.where(g.equal(keys, g.narrow(led, axis, -1)), _PAST_ANY_PLACE - 1, ranks)


def extreme_along_last_axis(node: Node, _view: View) -> Tensor | None:
    """Along any other axis, cuDNN chooses, and does not say how. And only the first of equals has a kernel.

    ArgMax(x, axis=a) -> Transpose back(ArgMax(Transpose(x, a last), axis=-1))
    """
    x = operands(node)[0]
    if not x.shape or not dtypes.is_float(x.dtype):  # integers have no CUDA kernel
        return None
    axis, from_end = node.attrs.get("axis", 0) % x.rank, node.attrs.get("select_last_index", 0)
    if axis == x.rank - 1 and not from_end:
        return None
    rows = g.move_axis(x, axis, -1)
    if from_end:
        rows = g.flip(rows, x.rank - 1)
    # As a matrix, or ONNX Runtime would move the transpose past the node and so undo it.
    *leading, size = g.dims(rows)
    found = g.op(node.op, g.reshape(rows, [g.product(leading), size]), axis=1, keepdims=0)
    found = g.reshape(found, leading)
    if from_end:
        found = on_device(size - 1) - found
    return g.unsqueeze(found, axis) if node.attrs.get("keepdims", 1) else found


def last_write_wins(node: Node, _view: View) -> Tensor | None:
    """Threads that assign to one place race, so all of them get the value of the last.

    ScatterElements(x, i, v)      last = GatherElements(ScatterElements(zeros, i, positions, "max"), i)
                                  ScatterElements(x, i, GatherElements(v, last))
    """
    x, index, updates = operands(node)
    if node.attrs.get("reduction", "none") != "none" or not x.shape or _is_uniform(updates):
        return None
    axis = node.attrs.get("axis", 0) % x.rank
    if index.shape is None or index.dims[axis] in (0, 1) or _has_no_repeats(index):
        return None
    positions = g.unsqueeze(g.arange(g.dim(index, axis), dtype="int32"), *range(1, x.rank - axis))
    positions, zeros = g.expand(positions, g.shape(index)), g.full_like(x, 0, "int32")
    last = g.op("ScatterElements", zeros, index, positions, axis=axis, reduction="max")
    agreed = g.op("GatherElements", updates, g.op("GatherElements", last, index, axis=axis), axis=axis)
    return g.op("ScatterElements", x, index, agreed, axis=axis)


def _is_uniform(x: Tensor) -> bool:
    source = operands(x.node)[0] if x.node and x.node.op == "Expand" else x
    return static_size(source.shape) == 1


def _has_no_repeats(index: Tensor) -> bool:
    known = index.const
    return known is not None and bool((known >= 0).all()) and np.unique(known).size == known.size

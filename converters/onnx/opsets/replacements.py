"""What stands in for an op in the opsets that lack it, or lack it for a dtype."""

from __future__ import annotations

import functools
import itertools
import math

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.folding import items_of
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.rewrites.engine import Pattern, Patterns, View, operands
from modelio.model import dtypes


def _gelu(node: Node, _: View) -> Tensor:
    """Gelu(x) -> x * (Erf(x / sqrt(2)) + 1) / 2"""
    (x,) = operands(node)
    if node.attrs.get("approximate") == "tanh":
        return x * (g.op("Tanh", (x + g.op("Pow", x, 3.0) * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5
    return x * (g.op("Erf", x / math.sqrt(2)) + 1) * 0.5


def _hard_swish(node: Node, _: View) -> Tensor:
    """HardSwish(x) -> x * HardSigmoid(x)"""
    (x,) = operands(node)
    return x * g.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)


def _layer_norm(node: Node, _: View) -> Tensor | None:
    """LayerNormalization(x, s, b) -> (x - mean) / Sqrt(variance + epsilon) * s + b"""
    x, scale, *bias = operands(node)
    if len(node.outputs) > 1 or x.shape is None:
        return None
    axes = range(node.attrs.get("axis", -1) % x.rank, x.rank)
    wide = x if x.dtype == "float64" else g.cast(x, "float32")
    centered = wide - g.reduce("Mean", wide, axes, keepdim=True)
    variance = g.reduce("Mean", g.op("Pow", centered, 2.0), axes, keepdim=True)
    y = g.cast(centered / g.op("Sqrt", variance + node.attrs.get("epsilon", 1e-5)), x.dtype) * scale
    return y + bias[0] if bias else y


def _part_of_shape(node: Node, _: View) -> Tensor | None:
    """Shape(x, start, end) -> Shape(x)[start:end]"""
    if not node.attrs:
        return None
    return g.narrow(g.shape(operands(node)[0]), 0, node.attrs.get("start", 0), node.attrs.get("end", g.END))


def _reshape(node: Node, _: View) -> Tensor | None:
    """Without `allowzero`, a 0 copies a size. So the first 0 is inferred, and any others are expanded from 1."""
    if not node.attrs.get("allowzero"):
        return None
    x, target = operands(node)
    known = items_of(target)
    if (x.shape is not None and all(x.shape)) or (known and -1 in known):  # no size can be 0
        return g.op("Reshape", x, target)
    zero = g.cast(g.equal(target, 0), "int64")
    if known is not None and sum(not size for size in known) <= 1:
        return g.op("Reshape", x, target - zero)
    first = zero * g.cast(g.equal(g.cumsum(zero), 1), "int64")
    return g.op("Expand", g.op("Reshape", x, target + zero - first * 2), 1 - zero)


def _triangle(node: Node, _: View) -> Tensor:
    """Trilu(x, k) -> Where(column - row >= k, x, 0)"""
    x, *shift = operands(node)
    diagonal = g.arange(g.dim(x, -1)) - g.unsqueeze(g.arange(g.dim(x, -2)), 1)
    edge = g.scalar(shift[0] if shift else 0, "int64")
    return g.where(diagonal >= edge if node.attrs.get("upper", 1) else diagonal <= edge, x, g.const(0, x.dtype))


def _counting_scatter(node: Node, _: View) -> Tensor | None:
    """Sorted by place, each place's total is a difference of running sums, which is exact for integers only."""
    data, places, amounts = operands(node)
    if node.attrs.get("reduction") != "add" or not dtypes.is_integer(data.dtype) or len(data.shape or ()) != 1:
        return None
    size, places = g.dim(data, 0), g.cast(places, "int64")
    places = g.ints([g.where(places < 0, places + size, places), size])  # one spare place, so that none is empty
    places, order = g.ops("TopK", 2, places, g.shape(places), largest=0)
    sums = g.cumsum(g.gather(g.ints([amounts, 0]), order))
    ends = g.true_indices(g.narrow(places, 0, 0, -1) < g.narrow(places, 0, 1))
    reached = g.ints([0, g.gather(sums, ends)])
    totals = g.cast(g.narrow(reached, 0, 1) - g.narrow(reached, 0, 0, -1), data.dtype)
    distinct = g.gather(places, ends)
    return g.op("ScatterElements", data, distinct, g.gather(data, distinct) + totals)


def _integer_relu(node: Node, _: View) -> Tensor | None:
    (x,) = operands(node)
    return g.maximum(x, 0) if dtypes.is_integer(x.dtype) else None


def _along_the_last_axis(node: Node, _: View) -> Tensor | None:
    """Softmax(x, axis) -> Transpose(Softmax(Transpose(x), -1))"""
    (x,), axis = operands(node), node.attrs.get("axis", -1)
    if x.shape is None or axis % x.rank == x.rank - 1:
        return None
    return g.move_axis(g.op(node.op, g.move_axis(x, axis, -1), axis=-1), -1, axis)


def _split_by_slices(node: Node, _: View) -> list[Tensor] | None:
    """Split(x, computed sizes) -> x[:a], x[a:a + b], ..."""
    x, *sizes = operands(node)
    if not sizes or sizes[0].const is not None:
        return None
    ends = list(itertools.accumulate(g.entries(g.assume(sizes[0], [len(node.outputs)]))))
    return [g.narrow(x, node.attrs.get("axis", 0), start, end) for start, end in zip([0, *ends], ends)]


def _or_equal(node: Node, _: View) -> Tensor:
    """a >= b -> (a > b) | (a == b), or for integers, which cannot be NaN, ~(a < b)"""
    a, b = operands(node)
    if node.op == "LessOrEqual":
        a, b = b, a
    return (a > b) | g.equal(a, b) if dtypes.is_float(a.dtype) else ~(a < b)


def _extreme_of_integers(node: Node, _: View) -> Tensor | None:
    """Max(a, b) -> Where(a < b, b, a)"""
    if dtypes.is_float(node.outputs[0].dtype):
        return None
    loses = "Less" if node.op == "Max" else "Greater"
    return functools.reduce(lambda a, b: g.where(g.op(loses, a, b), b, a), operands(node))


def _clip_by_extremes(node: Node, _: View) -> Tensor | None:
    """Clip(x, low, high) -> Min(Max(x, low), high). ONNX Runtime has no older kernel for float64."""
    x = operands(node)[0]
    if x.dtype in ("float32", "float16"):
        return None
    for bound, keep in zip(node.inputs[1:], (g.maximum, g.minimum)):
        x = keep(x, bound) if bound else x
    return x


def _power_of_one_dtype(node: Node, _: View) -> Tensor | None:
    """Pow(x: int64, y: float32) -> Cast(Pow(Cast(x), Cast(y)))"""
    x, y = operands(node)
    working = x.dtype if dtypes.is_float(x.dtype) else "float64"
    if x.dtype == y.dtype == working:
        return None
    return g.cast(g.op("Pow", g.cast(x, working), g.cast(y, working)), x.dtype)


def _computed_in(wider: str, narrow: str) -> Pattern:
    """Op(x) -> Cast(Op(Cast(x))), for x of one of the `narrow` dtypes."""

    def widen(node: Node, _: View) -> Tensor | None:
        inputs, result = operands(node), node.outputs[0]
        if inputs[0].dtype not in narrow.split() or len(node.outputs) > 1:
            return None
        inputs = [g.cast(tensor, wider) if tensor.dtype == inputs[0].dtype else tensor for tensor in inputs]
        return g.cast(g.op(node.op, *inputs, **node.attrs), result.dtype)

    return widen


# Ops, the first opset in which they need no help, and what stands in for them before it.
_REPLACEMENTS: list[tuple[str, int, Pattern]] = [
    ("Pad", 21, _computed_in("float32", "bfloat16")),
    ("Gelu", 20, _gelu),
    ("IsInf IsNaN", 20, _computed_in("float32", "float16 bfloat16")),
    ("ReduceMax ReduceMin", 20, _computed_in("int32", "bool")),
    ("LayerNormalization", 17, _layer_norm),
    ("ScatterElements", 16, _counting_scatter),
    ("Shape", 15, _part_of_shape),
    ("BatchNormalization", 15, _computed_in("float32", "float16")),
    ("HardSwish", 14, _hard_swish),
    ("Reshape", 14, _reshape),
    ("Trilu", 14, _triangle),
    ("Relu", 14, _integer_relu),
    ("Add Sub Mul Div", 14, _computed_in("int32", "int8 uint8 int16 uint16")),
    ("CumSum", 14, _computed_in("float32", "float16 bfloat16")),
    ("Softmax LogSoftmax", 13, _along_the_last_axis),
    ("Split", 13, _split_by_slices),
    ("Pad", 13, _computed_in("int32", "bool")),
    ("GreaterOrEqual LessOrEqual", 12, _or_equal),
    ("Max Min", 12, _extreme_of_integers),
    ("Clip", 12, _clip_by_extremes),
    ("Pow", 12, _power_of_one_dtype),
    ("ReduceMax ReduceMin", 12, _computed_in("int32", "int8 uint8")),
]


def replacements(opset: int) -> Patterns:
    return [(ops, pattern) for ops, since, pattern in _REPLACEMENTS if opset < since]

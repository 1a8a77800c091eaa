"""Derivatives of arithmetic, elementary functions, activations and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from modelio.converters.onnx.gradients.reverse import derivative, operand, optional_operand
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Shape, Tensor
from modelio.converters.onnx.library import numerics


def unbroadcast(dy: Tensor, x: Tensor, others: Sequence[Shape | None]) -> Tensor:
    """Sum dy over the axes along which x was broadcast against operands of the `others` shapes."""
    if all(shape == () for shape in others):
        return dy
    dy = g.reduce("Sum", dy, range(dy.rank - x.rank))

    def may_stretch(axis: int) -> bool:
        return any(shape is None or (len(shape) >= x.rank - axis and shape[axis - x.rank] != 1) for shape in others)

    axes = [axis for axis in range(x.rank) if may_stretch(axis)]
    dy = g.reduce("Sum", dy, [axis for axis in axes if x.dims[axis] == 1], keepdim=True)
    if all(x.dims[axis] is not None for axis in axes):
        return dy
    stretched = g.true_indices(~g.equal(g.shape(x), g.shape(dy)))
    summed = g.op("ReduceSum", dy, stretched, keepdims=1, noop_with_empty_axes=1)
    summed.shape = x.shape
    return summed


def to_operand(dy: Tensor, node: Node, n: int) -> Tensor:
    """The gradient of operand n of a broadcasting node, from one that has the shape of the result."""
    x = operand(node, n)
    return unbroadcast(dy, x, [other.shape for other in node.inputs if other is not None and other is not x])


def unless_zero(dy: Tensor, dx: Tensor) -> Tensor:
    """Zero where dy is. Rules compute both sides of a Where, and the unused one may have an infinite slope."""
    return g.where(g.equal(dy, 0), 0, dx)


def masked(dy: Tensor, mask: Tensor) -> Tensor:
    return dy * g.cast(mask, dy.dtype)  # several times quicker than Where


def _gelu_slope(x: Tensor, _: Tensor, attrs: dict[str, Any]) -> Tensor:
    if attrs.get("approximate") != "tanh":
        return (g.op("Erf", x * math.sqrt(0.5)) + 1) * 0.5 + x * g.op("Exp", x * x * -0.5) * (2 * math.pi) ** -0.5
    factor = math.sqrt(2 / math.pi)
    t = g.op("Tanh", (x + x * x * x * 0.044715) * factor)
    return (t + 1) * 0.5 + x * (1 - t * t) * (x * x * (3 * 0.044715) + 1) * (0.5 * factor)


# The slope, of the operand, the result and the attributes.
_SLOPES: dict[str, Callable[[Tensor, Tensor, dict[str, Any]], Tensor]] = {
    "Abs": lambda x, *_: g.op("Sign", x),
    "Acos": lambda x, *_: -1 / g.op("Sqrt", 1 - x * x),
    "Acosh": lambda x, *_: 1 / g.op("Sqrt", x * x - 1),
    "Asin": lambda x, *_: 1 / g.op("Sqrt", 1 - x * x),
    "Asinh": lambda x, *_: 1 / g.op("Sqrt", x * x + 1),
    "Atan": lambda x, *_: 1 / (x * x + 1),
    "Atanh": lambda x, *_: 1 / (1 - x * x),
    "Cosh": lambda x, *_: g.op("Sinh", x),
    "Sinh": lambda x, *_: g.op("Cosh", x),
    "Tan": lambda _, y, __: 1 + y * y,
    "Cos": lambda x, *_: -g.op("Sin", x),
    "Elu": lambda x, y, attrs: g.where(x > 0, 1, y + attrs["alpha"]),
    "Erf": lambda x, *_: g.op("Exp", -(x * x)) * (2 / math.sqrt(math.pi)),
    "Gelu": _gelu_slope,
    "HardSigmoid": lambda _, y, attrs: g.cast((y > 0) & (y < 1), y.dtype) * attrs["alpha"],
    "LeakyRelu": lambda x, _, attrs: numerics.select(x < 0, attrs["alpha"], 1, x.dtype),
    "Relu": lambda _, y, __: g.cast(y > 0, y.dtype),
    "Selu": lambda x, y, attrs: g.where(x > 0, attrs["gamma"], y + attrs["alpha"] * attrs["gamma"]),
    "Sigmoid": lambda _, y, __: y * (1 - y),
    "Sin": lambda x, *_: g.op("Cos", x),
    "Softplus": lambda x, *_: g.op("Sigmoid", x),
    "Tanh": lambda _, y, __: 1 - y * y,
}


@derivative(" ".join(_SLOPES))
def _by_slope(node: Node, dy: Tensor, _: int) -> Tensor:
    return dy * _SLOPES[node.op](operand(node), node.outputs[0], node.attrs)


@derivative("Exp Log Sqrt Reciprocal")
def _unbounded(node: Node, dy: Tensor, _: int) -> Tensor:
    x, y = operand(node), node.outputs[0]
    match node.op:
        case "Exp":
            return unless_zero(dy, dy * y)
        case "Log":
            return unless_zero(dy, dy / x)
        case "Sqrt":
            return unless_zero(dy, dy * 0.5 / y)
    return unless_zero(dy, -dy * y * y)


@derivative("Neg")
def _neg(_: Node, dy: Tensor, __: int) -> Tensor:
    return -dy


@derivative("Cast")
def _cast(node: Node, dy: Tensor, _: int) -> Tensor:
    return g.cast(dy, operand(node).dtype)


@derivative("Add Sub")
def _add(node: Node, dy: Tensor, n: int) -> Tensor:
    dx = to_operand(dy, node, n)
    return -dx if node.op == "Sub" and n else dx


@derivative("Mul")
def _mul(node: Node, dy: Tensor, n: int) -> Tensor:
    return to_operand(dy * operand(node, 1 - n), node, n)


@derivative("Div")
def _div(node: Node, dy: Tensor, n: int) -> Tensor:
    divisor = operand(node, 1)
    if divisor.const is not None and divisor.const.all():
        return to_operand(dy / divisor, node, n)
    return to_operand(unless_zero(dy, -(dy / divisor) * node.outputs[0] if n else dy / divisor), node, n)


@derivative("Mod")
def _mod(node: Node, dy: Tensor, n: int) -> Tensor:
    return to_operand(dy * g.op("Round", (node.outputs[0] - operand(node)) / operand(node, 1)) if n else dy, node, n)


@derivative("Pow")
def _pow(node: Node, dy: Tensor, n: int) -> Tensor:
    base, power = operand(node), g.cast(operand(node, 1), dy.dtype)
    if n:
        slope = g.where(g.equal(base, 0) & (power >= 0), 0, node.outputs[0] * g.op("Log", base))
    else:
        slope = g.where(g.equal(power, 0), 0, power * g.op("Pow", base, power - 1))
    return g.cast(to_operand(unless_zero(dy, dy * slope), node, n), operand(node, n).dtype)


@derivative("Max Min")
def _extreme(node: Node, dy: Tensor, n: int) -> Tensor:
    """Ties share evenly, which keeps a smooth formula right at the point where its pieces meet."""
    hits = [g.cast(g.equal(x, node.outputs[0]), dy.dtype) for x in node.reads()]
    return to_operand(unless_zero(hits[n], dy / sum(hits[1:], hits[0])), node, n)


@derivative("Clip")
def _clip(node: Node, dy: Tensor, n: int) -> Tensor:
    x = operand(node)
    if n:
        return g.reduce("Sum", masked(dy, x < operand(node, 1) if n == 1 else x > operand(node, 2)))
    low, high = optional_operand(node, 1) or -math.inf, optional_operand(node, 2) or math.inf
    return masked(dy, (x > low) & (x < high))


@derivative("Where")
def _where(node: Node, dy: Tensor, n: int) -> Tensor:
    return to_operand(g.where(operand(node), dy, 0) if n == 1 else g.where(operand(node), 0, dy), node, n)


@derivative("PRelu")
def _prelu(node: Node, dy: Tensor, n: int) -> Tensor:
    x = operand(node)
    return to_operand(dy * g.minimum(x, 0), node, n) if n else g.where(x > 0, dy, dy * operand(node, 1))


@derivative("Softmax")
def _softmax(node: Node, dy: Tensor, _: int) -> Tensor:
    y = node.outputs[0]
    return (dy - g.reduce("Sum", dy * y, node.attrs.get("axis", -1), keepdim=True)) * y


@derivative("LogSoftmax")
def log_softmax(node: Node, dy: Tensor, _: int) -> Tensor:
    return dy - g.op("Exp", node.outputs[0]) * g.reduce("Sum", dy, node.attrs.get("axis", -1), keepdim=True)


@derivative("CumSum")
def _cumsum(node: Node, dy: Tensor, _: int) -> Tensor:
    reverse = 1 - node.attrs.get("reverse", 0)
    return g.op("CumSum", dy, operand(node, 1), exclusive=node.attrs.get("exclusive"), reverse=reverse)


def _first_extreme(x: Tensor, axes: list[int], kind: str) -> Tensor:
    """A mask of the first greatest or least element along `axes`."""
    sizes = [g.dim(x, axis) if axis in axes else 1 for axis in range(x.rank)]
    places = g.reshape(g.arange(g.product(sizes), dtype="int32"), sizes)
    hits = g.where(g.equal(x, g.reduce(kind, x, axes, keepdim=True)), places, 2**31 - 1)
    return g.equal(places, g.reduce("Min", hits, axes, keepdim=True))


def _product_of_others(x: Tensor, axes: list[int]) -> Tensor:
    is_zero = g.cast(g.equal(x, 0), x.dtype)
    other_zeros = g.reduce("Sum", is_zero, axes, keepdim=True) - is_zero
    return g.where(other_zeros > 0, 0, g.reduce("Prod", x + is_zero, axes, keepdim=True) / (x + is_zero))


@derivative("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd GlobalAveragePool GlobalMaxPool")
def _reduction(node: Node, dy: Tensor, _: int) -> Tensor:
    x, listed = operand(node), optional_operand(node, 1)
    if node.op == "ReduceSum" and node.attrs.get("keepdims", 1):
        return g.expand(dy, g.shape(x))
    if listed is not None and listed.const is None:
        g.refuse("its axes are computed by the model")
    axes = list(range(2 if node.op.startswith("Global") else 0, x.rank))
    axes = axes if listed is None or listed.const is None else sorted(int(axis) % x.rank for axis in listed.const)
    dy = dy if node.attrs.get("keepdims", 1) else g.unsqueeze(dy, *axes)
    match node.op:
        case "ReduceMean" | "GlobalAveragePool":
            dy = dy / g.cast(g.product([g.dim(x, axis) for axis in axes]), dy.dtype)
        case "ReduceProd":
            return dy * _product_of_others(x, axes)
        case "ReduceMax" | "ReduceMin" | "GlobalMaxPool":
            return g.where(_first_extreme(x, axes, "Min" if node.op == "ReduceMin" else "Max"), dy, 0)
    return g.expand(dy, g.shape(x))

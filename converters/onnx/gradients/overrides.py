"""Canonical ops whose gradient in Paddle is not the derivative of the primitives that they lower to."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from modelio.converters.canonical.ir import Op
from modelio.converters.onnx.gradients.elementwise import log_softmax, masked, to_operand
from modelio.converters.onnx.gradients.reverse import detach, operand, with_gradient
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.registry import Registry

# (op, its operands by name, its first result) -> that result with Paddle's gradient
Override: TypeAlias = Callable[[Op, Mapping[str, Any], Tensor], Tensor]
_OVERRIDES: Registry[Override] = Registry("gradient override")
# Paddle 3 changed the gradient at ties and bounds. No forward op records that, so these go by the file's generation.
_BEFORE_3: Registry[Override] = Registry("gradient override")


def _override(ops: str) -> Callable[[Override], Override]:
    return _OVERRIDES.register(*ops.split())


def override_of(op: Op, generation: int) -> Override | None:
    if op.origin.op == "round":  # a legacy one becomes several ops, whose slopes would not cancel
        return _detached
    if generation < 3 and op.type in _BEFORE_3:
        return _BEFORE_3[op.type]
    return _OVERRIDES.get(op.type)


# These are lowered to series and iterations, whose own derivatives are less exact.
_SLOPES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "erfinv": lambda _, y: g.op("Exp", y * y) * (math.sqrt(math.pi) / 2),
    "expm1": lambda _, y: y + 1,
    "log10": lambda x, _: 1 / (x * math.log(10)),
    "log1p": lambda x, _: 1 / (x + 1),
    "log2": lambda x, _: 1 / (x * math.log(2)),
}


@_override(" ".join(_SLOPES))
def _closed_form(op: Op, operands: Mapping[str, Any], y: Tensor) -> Tensor:
    return with_gradient(y, [operands["x"]], lambda node, dy, _: dy * _SLOPES[op.type](operand(node), node.outputs[0]))


@_override("share_data")
def _detached(_: Op, __: Mapping[str, Any], y: Tensor) -> Tensor:
    return detach(y)


@_override(
    "fake_quantize_dequantize_abs_max fake_quantize_dequantize_moving_average_abs_max "
    "fake_channel_wise_quantize_dequantize_abs_max"
)
def _straight_through(_: Op, operands: Mapping[str, Any], y: Tensor) -> Tensor:
    return with_gradient(y, [operands["x"]], lambda _, dy, __: dy)


@_override(
    "quantize_linear fake_quantize_abs_max fake_channel_wise_quantize_abs_max fake_quantize_range_abs_max "
    "fake_quantize_moving_average_abs_max spectral_norm cholesky eigvalsh"
)
def _refused(_: Op, operands: Mapping[str, Any], y: Tensor) -> Tensor:
    """Their primitives would give a number, but not the one that Paddle means."""
    tensors = [value for value in operands.values() if isinstance(value, Tensor)]
    return with_gradient(y, tensors, lambda *_: g.refuse("there is no rule for it"))


@_override("log_softmax")
def _log_softmax(op: Op, operands: Mapping[str, Any], y: Tensor) -> Tensor:
    def rule(node: Node, dy: Tensor, n: int) -> Tensor | None:
        return log_softmax(Node(node.op, node.inputs, node.outputs, {"axis": op.attrs["axis"]}), dy, n)

    return with_gradient(y, [operands["x"]], rule)


@_BEFORE_3.register("maximum", "minimum")
def _ties_go_to_y(op: Op, operands: Mapping[str, Any], y: Tensor) -> Tensor:
    """In 3.x they share the gradient, as those of the primitive do."""

    def rule(node: Node, dy: Tensor, n: int) -> Tensor:
        a, b = node.reads()
        first = a > b if op.type == "maximum" else a < b
        return to_operand(masked(dy, ~first if n else first), node, n)

    return with_gradient(y, [g.cast(operands[name], y.dtype) for name in "xy"], rule)


def _every_extreme(op: Op, operands: Mapping[str, Any], y: Tensor, shares: bool = True) -> Tensor:
    """Tied elements get equal shares of the gradient, or else each gets all of it."""
    listed = g.ints(operands["axis"] if "axis" in operands else op.attrs["axis"]).const

    def rule(node: Node, dy: Tensor, _: int) -> Tensor:
        if listed is None:
            g.refuse("its axes are computed by the model")
        x = operand(node)
        axes = g.axes_of(x, listed.tolist())
        kept = [1 if axis in axes else g.dim(x, axis) for axis in range(x.rank)]
        hits = g.cast(g.equal(x, g.reshape(node.outputs[0], kept)), dy.dtype)
        return g.reshape(dy, kept) * (hits / g.reduce("Sum", hits, axes, True) if shares else hits)

    return with_gradient(y, [operands["x"]], rule)


_override("max min amax amin")(_every_extreme)
_BEFORE_3.register("max", "min")(functools.partial(_every_extreme, shares=False))


@_BEFORE_3.register("clip")
def _as_its_primitives(_: Op, __: Mapping[str, Any], y: Tensor) -> Tensor:
    return y


@_override("clip")
def _bounds_included(_: Op, operands: Mapping[str, Any], y: Tensor) -> Tensor:
    """An element that lies on a bound counts as inside."""
    return with_gradient(y, [operands["x"]], lambda node, dy, _: masked(dy, g.equal(operand(node), node.outputs[0])))


@_override("p_norm frobenius_norm dist")
def _flat_at_zero(_: Op, __: Mapping[str, Any], y: Tensor) -> Tensor:
    """The norm of zeros has no slope; Paddle gives zeros."""
    return with_gradient(y, [y], lambda node, dy, _: masked(dy, ~g.equal(node.outputs[0], 0)))

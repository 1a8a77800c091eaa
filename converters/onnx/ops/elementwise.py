"""Arithmetic between tensors."""

from __future__ import annotations

from functools import partial

from modelio.converters.onnx import emit as g
from modelio.converters.onnx.graph import Tensor
from modelio.converters.onnx.rules import rule


def binary(x: Tensor, y: Tensor, *, onnx_op: str) -> Tensor:
    return g.op(onnx_op, x, y)


for _name, _onnx_op in {"add": "Add", "subtract": "Sub", "multiply": "Mul"}.items():
    rule(_name)(partial(binary, onnx_op=_onnx_op))


@rule("legacy.align")
def align(x: Tensor, other: Tensor, *, axis: int) -> Tensor:
    """Add trailing axes to x, if it has fewer than `other`, so that its first axis meets `other`'s `axis`."""
    return g.unsqueeze(x, *range(x.rank, other.rank - axis))


@rule("legacy.at_least_1d")
def at_least_1d(x: Tensor) -> Tensor:
    return g.reshape(x, [1]) if x.shape == () else x


@rule("scale")
def scale(x: Tensor, scale: Tensor, *, bias: float, bias_after_scale: bool) -> Tensor:
    factor, offset = g.cast(scale, x.dtype), g.const(bias, x.dtype)
    if bias and not bias_after_scale:
        x = x + offset
    if factor.const is None or factor.const != 1:
        x = x * factor
    return x + offset if bias and bias_after_scale else x

"""What convolution, pooling, normalisation and resizing share: layouts, paddings and arithmetic on sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.emit import Size
from modelio.converters.onnx.ir.graph import Tensor

Layout: TypeAlias = Literal["NCHW", "NCDHW", "NCL", "NCW", "NC", "AnyLayout", "NHWC", "NDHWC", "NLC", "NWC"]
PaddingAlgorithm: TypeAlias = Literal["EXPLICIT", "SAME", "VALID"]
Pads: TypeAlias = list[tuple[Size, Size]]


def channels_last(layout: str) -> bool:
    return layout in ("NHWC", "NDHWC", "NLC", "NWC")


def to_channels_first(x: Tensor, layout: str) -> Tensor:
    return g.move_axis(x, -1, 1) if channels_last(layout) else x


def from_channels_first(x: Tensor, layout: str) -> Tensor:
    return g.move_axis(x, 1, -1) if channels_last(layout) else x


def with_rank(x: Tensor, rank: int) -> Tensor:
    if g.assume(x, [None] * rank).rank != rank:
        g.refuse(f"its input has {x.rank} axes, not {rank}")
    return x


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector shaped to broadcast along one axis of a tensor of that rank."""
    return g.reshape(vector, [-1] + [1] * (rank - 1 - axis % rank))


def larger(a: Size, b: Size) -> Size:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else g.maximum(a, b)


def truncated_quotient(a: Size, b: int) -> Size:
    return a / b if isinstance(a, Tensor) else abs(a) // b * (1 if a >= 0 else -1)


def paddings_of(
    x: Tensor, kernel: Sequence[Size], strides: Sequence[int], paddings: Sequence[int], algorithm: str
) -> Pads:
    """The amounts before and after each spatial axis of a channels-first tensor."""
    count = len(kernel)
    if len(strides) != count or min(strides) < 1:
        g.refuse(f"strides={list(strides)} are not {count} positive numbers")
    if algorithm == "VALID":
        return [(0, 0)] * count
    if algorithm == "SAME":
        spans = [1 if stride == 1 else (g.dim(x, 2 + n) - 1) % stride + 1 for n, stride in enumerate(strides)]
        totals = [larger(size - span, 0) for size, span in zip(kernel, spans)]
        return [(total // 2, total - total // 2) for total in totals]
    if len(paddings) not in (count, 2 * count):
        g.refuse(f"paddings={list(paddings)} do not fit {count} spatial axes")
    return list(zip(paddings, paddings) if len(paddings) == count else zip(paddings[::2], paddings[1::2]))


def pads_attribute(pads: Pads) -> list[int] | None:
    """The pads in ONNX's order, if an attribute can hold them."""
    amounts = [pair[side] for side in (0, 1) for pair in pads]
    fixed = [amount for amount in amounts if isinstance(amount, int) and amount >= 0]
    return fixed if len(fixed) == len(amounts) else None

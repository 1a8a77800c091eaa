"""Searching and sorting."""

from __future__ import annotations

from functools import partial

from modelio import dtypes
from modelio.converters.onnx import emit as g
from modelio.converters.onnx.graph import Tensor
from modelio.converters.onnx.ops.reshaping import along
from modelio.converters.onnx.rules import rule


def arg_extreme(x: Tensor, axis: Tensor, *, keepdims: bool, flatten: bool, dtype: str | None, onnx_op: str) -> Tensor:
    if flatten or not x.rank:
        found = g.reshape(g.op(onnx_op, g.reshape(x, [-1]), axis=0, keepdims=0), [1] * (x.rank * keepdims))
    else:
        (found,) = along(axis, x.rank, lambda n: [g.op(onnx_op, x, axis=g.axis_of(x, n), keepdims=int(keepdims))])
    return g.cast(found, dtype or "int64")


rule("argmax")(partial(arg_extreme, onnx_op="ArgMax"))
rule("argmin")(partial(arg_extreme, onnx_op="ArgMin"))


@rule("topk", ignore=("sorted",))
def topk(x: Tensor, k: g.Size, *, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    if not x.rank:
        return x, g.const(0)
    values, indices = g.ops("TopK", 2, x, g.ints([k]), axis=g.axis_of(x, axis), largest=int(largest))
    return values, indices

"""Ops that address a tensor's memory by strides."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.lowering.rules import rule
from modelio.converters.onnx.ops.scattering import scatter_elements
from modelio.model import dtypes


def _positions(x: Tensor, sizes: Sequence[int], strides: Sequence[int], byte_offset: int) -> Tensor:
    """Where each element of a view lies in the flattened x."""
    positions = g.const(byte_offset // dtypes.to_numpy(x.dtype).itemsize)
    for size, stride in g.in_step(sizes, strides):
        positions = g.unsqueeze(positions, -1) + g.arange(size) * stride
    return positions


def _indexed_positions(
    x: Tensor, view: Tensor, index: Sequence[Tensor], index_dims: list[int], byte_strides: list[int]
) -> Tensor:
    """`index_dims` holds the sizes of the indexed axes, then after a -1 the shape that the indices take."""
    sizes, *rest = (list(run) for is_gap, run in itertools.groupby(index_dims, lambda n: n == -1) if not is_gap)
    for indices, size, stride in zip(index, sizes, byte_strides):
        at = g.cast(g.reshape(indices, rest[0]) if rest else indices, "int64")
        at = g.guard(at, (at >= -size) & (at < size), "an index is out of range")
        view = view + at % size * (stride // dtypes.to_numpy(x.dtype).itemsize)
    return view


@rule("as_strided", lod="keeps")
def as_strided(input: Tensor, *, dims: list[int], stride: list[int], offset: int) -> Tensor:
    return g.gather(g.reshape(input, [-1]), _positions(input, dims, stride, offset))


@rule("view_slice", lod="keeps")
def view_slice(input: Tensor, *, begin_idx: int, end_idx: int) -> Tensor:
    return g.narrow(input, 0, begin_idx, end_idx)


@rule("tensor_unfold", "legacy.tensor_unfold", lod="keeps")
def tensor_unfold(input: Tensor, *, axis: int, size: int, step: int) -> Tensor:
    n = g.axis_of(input, axis)
    windows = g.unsqueeze(g.arange(0, g.dim(input, n) - size + 1, step), 1) + g.arange(size)
    return g.move_axis(g.gather(input, windows, n), n + 1, -1)


@rule("index_elementwise_get", lod="keeps", ignore=("accumulate", "is_combined"))  # they steer the gradient
def index_elementwise_get(
    x: Tensor,
    index: list[Tensor],
    *,
    input_dims: list[int],
    input_strides: list[int],
    index_dims: list[int],
    index_stride: list[int],
    slice_offset: int,
) -> Tensor:
    view = _positions(x, input_dims, input_strides, slice_offset)
    return g.gather(g.reshape(x, [-1]), _indexed_positions(x, view, index, index_dims, index_stride))


@rule("index_elementwise_put", "index_elementwise_put_with_tensor", lod="keeps")
def index_elementwise_put(
    x: Tensor,
    index: list[Tensor],
    value: Any,
    *,
    input_dims: list[int],
    input_strides: list[int],
    index_dims: list[int],
    index_strides: list[int],
    slice_offset: int,
) -> Tensor:
    view = _positions(x, input_dims, input_strides, slice_offset)
    positions = _indexed_positions(x, view, index, index_dims, index_strides)
    values = g.expand(g.cast(value, x.dtype), g.shape(positions))
    flat, at, written = (g.reshape(tensor, [-1]) for tensor in (x, positions, values))
    return g.reshape(scatter_elements(flat, at, written, 0), g.shape(x))

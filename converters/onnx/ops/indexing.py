"""Reading elements chosen by index or mask."""

from __future__ import annotations

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.lowering.lod_passage import Keeps
from modelio.converters.onnx.lowering.rules import rule
from modelio.converters.onnx.ops.reshaping import along, broadcast_sizes


def as_index(index: Tensor) -> Tensor:
    return index if index.dtype in ("int32", "int64") else g.cast(index, "int64")


def checked_index(index: Tensor, size: g.Size) -> Tensor:
    """For ops whose index may not be negative, where ONNX would count from the end."""
    index = g.cast(index, "int64")
    return g.guard(index, (index >= 0) & (index < size), "an index is negative or too large")


@rule("gather", lod="drops")
def gather(x: Tensor, index: Tensor, axis: Tensor) -> Tensor:
    index = as_index(g.reshape(index, [-1]) if index.rank > 1 else index)
    return along(axis, len(x.shape or ()), lambda n: [g.gather(x, index, n)])[0]


@rule("index_select", lod="keeps")
def index_select(x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    return g.gather(x, g.reshape(index, [-1]), axis)


@rule("index_select_strided", lod="keeps")
def index_select_strided(x: Tensor, *, index: int, axis: int) -> Tensor:
    return g.gather(x, index, axis)


@rule("gather_nd", lod="keeps")
def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    if index.dims[-1] == 0:
        return g.expand(x, [*g.dims(index)[:-1], *g.dims(x)])
    return g.op("GatherND", x, g.cast(index, "int64"))


@rule("take_along_axis", lod="keeps")
def take_along_axis(arr: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return g.op("GatherElements", arr, as_index(indices), axis=axis)


@rule("index_sample", lod="keeps")
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    return g.op("GatherElements", x, checked_index(index, g.dim(x, 1)), axis=1)


@rule("multiplex", lod="drops")
def multiplex(inputs: list[Tensor], index: Tensor) -> Tensor:
    choices = checked_index(g.reshape(index, [-1]), len(inputs))
    return g.op("GatherND", g.stack(inputs, 0), g.stack([choices, g.arange(g.dim(choices, 0))], 1))


@rule("embedding", "embedding_with_scaled_gradient", lod="keeps")
def embedding(x: Tensor, weight: Tensor, *, padding_idx: int) -> Tensor:
    ids = g.cast(x, "int64")
    if padding_idx == -1:
        return g.gather(weight, checked_index(ids, g.dim(weight, 0)))
    is_padding = g.equal(ids, padding_idx)
    count = g.dim(weight, 0)
    is_a_row = isinstance(count, int) and 0 <= padding_idx < count
    rows = g.gather(weight, checked_index(ids if is_a_row else g.where(is_padding, 0, ids), count))
    return g.where(g.unsqueeze(is_padding, -1), 0, rows)


# These only say how a parameter server admits and stores rows while training.
@rule("lookup_table", lod=Keeps(source="ids"), ignore=("entry_config", "entry", "table_class", "slot"))
def lookup_table(w: Tensor, ids: Tensor, *, padding_idx: int) -> Tensor:
    return embedding(g.squeeze(ids, -1), w, padding_idx=padding_idx)


@rule("lookup_table_dequant", lod="keeps")
def lookup_table_dequant(w: Tensor, ids: Tensor, *, padding_idx: int) -> Tensor:
    """A row holds its least and greatest value, and then four 8-bit codes in each float."""
    if w.const is None:
        g.refuse("its table must be constant")
    codes = g.const(np.ascontiguousarray(w.const[:, 2:]).view(np.uint8))
    bounds = lookup_table(g.const(w.const[:, :2]), ids, padding_idx=padding_idx)
    low, high = g.split(bounds, [1, 1], -1)
    return g.cast(lookup_table(codes, ids, padding_idx=padding_idx), w.dtype) * ((high - low) / 256) + low


@rule("where", lod="keeps")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g.where(g.cast(condition, "bool"), x, y)


@rule("masked_fill", lod="keeps")
def masked_fill(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    return where(mask, g.cast(value, x.dtype), x)


@rule("masked_select", lod="drops")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    sizes = broadcast_sizes([x, mask])
    values, chosen = (g.reshape(g.expand(tensor, sizes), [-1]) for tensor in (x, g.cast(mask, "bool")))
    return g.gather(values, g.true_indices(chosen))


@rule("nonzero", lod="drops")
def nonzero(condition: Tensor) -> Tensor:
    return g.transpose(g.op("NonZero", g.cast(condition, "bool")), [1, 0])


@rule("shard_index", lod="keeps")
def shard_index(input: Tensor, *, index_num: int, nshards: int, shard_id: int, ignore_value: int) -> Tensor:
    size = -(-index_num // nshards)
    index = checked_index(input, index_num)
    return g.cast(g.where(g.equal(index / size, shard_id), index % size, ignore_value), input.dtype)

"""Graph learning: pooling over segments, and messages along edges."""

from __future__ import annotations

from typing import Literal

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.lowering.rules import rule
from modelio.converters.onnx.ops.counting import length_for, unique
from modelio.converters.onnx.ops.indexing import checked_index
from modelio.converters.onnx.ops.reshaping import repeated_positions
from modelio.converters.onnx.ops.scattering import count_of, neutral, scatter_slices

Pool = Literal["SUM", "MEAN", "MAX", "MIN"]
Message = Literal["ADD", "MUL"]


def _pool(rows: Tensor, groups: Tensor, size: g.Size, pool: Pool) -> tuple[Tensor, Tensor]:
    """Combine the rows of each group, and count them. An empty group gives zeros."""
    groups = checked_index(g.reshape(groups, [-1]), size)
    reduction = "add" if pool in ("SUM", "MEAN") else pool.lower()
    start = g.full([size, *g.dims(rows)[1:]], neutral(reduction, rows.dtype), rows.dtype)
    pooled, counts = scatter_slices(start, groups, rows, 0, reduction), count_of(groups, size)
    per_row = g.unsqueeze(counts, *range(1, rows.rank))
    if pool == "MEAN":
        return pooled / g.cast(g.maximum(per_row, 1), rows.dtype), counts
    return (pooled if pool == "SUM" else g.where(per_row > 0, pooled, 0)), counts


@rule("segment_pool", lod="keeps")
def segment_pool(x: Tensor, segment_ids: Tensor, *, pooltype: Pool) -> tuple[Tensor, Tensor]:
    ids = g.ints(segment_ids)
    ids = g.guard(ids, g.narrow(ids, 0, 1) >= g.narrow(ids, 0, 0, -1), "the segment ids are not sorted")
    pooled, counts = _pool(x, ids, length_for(ids), pooltype)
    return pooled, g.cast(g.unsqueeze(counts, 1), x.dtype)


def _at_nodes(x: Tensor, nodes: Tensor) -> Tensor:
    return g.gather(x, checked_index(g.reshape(nodes, [-1]), g.dim(x, 0)))


def _message(a: Tensor, b: Tensor, message_op: Message) -> Tensor:
    """The features broadcast; the first axis counts edges."""
    a, b = g.unsqueeze(a, *range(1, 1 + b.rank - a.rank)), g.unsqueeze(b, *range(1, 1 + a.rank - b.rank))
    return a + b if message_op == "ADD" else a * b


def _receive(x: Tensor, messages: Tensor, dst_index: Tensor, out_size: Tensor, pool: Pool) -> tuple[Tensor, Tensor]:
    size = g.gather(out_size, 0)
    pooled, counts = _pool(messages, dst_index, g.where(size > 0, size, g.dim(x, 0)), pool)
    return pooled, g.cast(counts, "int32")


@rule("send_u_recv", lod="keeps")
def send_u_recv(
    x: Tensor, src_index: Tensor, dst_index: Tensor, out_size: Tensor, *, reduce_op: Pool
) -> tuple[Tensor, Tensor]:
    return _receive(x, _at_nodes(x, src_index), dst_index, out_size, reduce_op)


@rule("send_ue_recv", lod="keeps")
def send_ue_recv(
    x: Tensor,
    y: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    out_size: Tensor,
    *,
    message_op: Message,
    reduce_op: Pool,
) -> tuple[Tensor, Tensor]:
    return _receive(x, _message(_at_nodes(x, src_index), y, message_op), dst_index, out_size, reduce_op)


@rule("send_uv", lod="keeps")
def send_uv(x: Tensor, y: Tensor, src_index: Tensor, dst_index: Tensor, *, message_op: Message) -> Tensor:
    return _message(_at_nodes(x, src_index), _at_nodes(y, dst_index), message_op)


@rule("reindex_graph", lod="keeps", ignore=("hashtable_value", "hashtable_index"))  # scratch space of the GPU kernel
def reindex_graph(x: Tensor, neighbors: Tensor, count: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Number the nodes by first occurrence. `count` repeats over x for each type of edge."""
    x, neighbors = g.reshape(x, [-1]), g.reshape(neighbors, [-1])
    nodes, _, numbers, _ = unique(g.concat([x, neighbors], 0), axis=[], dtype=x.dtype, is_sorted=False)
    centres = g.gather(numbers, repeated_positions(g.ints(count)) % g.maximum(g.dim(x, 0), 1))
    return g.narrow(numbers, 0, g.dim(x, 0)), centres, nodes

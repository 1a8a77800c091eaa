"""The plumbing of 1.x's DynamicRNN and IfElse, which regroup the sequences of a batch."""

from __future__ import annotations

from dataclasses import dataclass

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import arrays, lod
from modelio.converters.onnx.library.arrays import Array
from modelio.converters.onnx.lowering.lod_passage import Sequences
from modelio.converters.onnx.lowering.rules import rule


@dataclass(frozen=True, slots=True, eq=False)
class RankTable:
    """The sequences of one LoD level, longest first. Step t of a DynamicRNN sees those that are longer than t."""

    levels: tuple[Tensor, ...]  # down to the ranked one
    order: Tensor
    lengths: Tensor  # in that order

    def running(self, step: Tensor) -> Tensor:
        """How many sequences reach a step."""
        return g.reduce("Sum", g.cast(self.lengths > step, "int64"))

    def step_offsets(self) -> Tensor:
        """Where each step starts among the items of all steps."""
        steps = g.unsqueeze(g.arange(lod.longest(self.levels[-1])), 1)
        return lod.from_lengths(g.reduce("Sum", g.cast(self.lengths > steps, "int64"), 1))


@rule("legacy.lod_rank_table", lod="own", needs=Sequences("x"))
def lod_rank_table(x: Tensor, *, level: int) -> RankTable:
    if not 0 <= level < len(x.lod):
        g.refuse(f"it ranks LoD level {level}, but its operand has {len(x.lod)} levels")
    sizes = lod.lengths(x.lod[level])
    lengths, order = g.ops("TopK", 2, sizes, g.shape(sizes))
    return RankTable(x.lod[: level + 1], order, lengths)


@rule("legacy.max_sequence_len", lod="own")
def max_sequence_len(rank_table: RankTable) -> Tensor:
    return g.ints(lod.longest(rank_table.levels[-1]))


@rule("legacy.lod_tensor_to_array", lod="keeps", needs=Sequences("x"))
def lod_tensor_to_array(x: Tensor, rank_table: RankTable) -> Array:
    depth = len(rank_table.levels)
    if len(x.lod) < depth:
        g.refuse(f"its operand has {len(x.lod)} LoD levels, but the rank table is of level {depth - 1}")
    firsts = g.gather(x.lod[depth - 1], rank_table.order)

    def element(step: Tensor) -> Tensor:
        return lod.take(x, x.lod[depth:], g.narrow(firsts, 0, 0, rank_table.running(step)) + step)

    return arrays.collect(lod.longest(rank_table.levels[-1]), element)


@rule("legacy.array_to_lod_tensor", lod="own")
def array_to_lod_tensor(x: Array, rank_table: RankTable) -> Tensor:
    rows, *sizes = map(arrays.joined, arrays.sequenced(x).parts)
    level, order = rank_table.levels[-1], rank_table.order
    rank = g.op("ScatterElements", order, order, g.arange(g.dim(order, 0)))
    chosen = g.gather(rank_table.step_offsets(), lod.positions(level)) + g.gather(rank, lod.segment_ids(level))
    out = lod.take(rows, [lod.from_lengths(each) for each in sizes], chosen)
    return g.alias(out, [*rank_table.levels, *out.lod])


@rule("legacy.shrink_rnn_memory", lod="own")
def shrink_rnn_memory(x: Tensor, rank_table: RankTable, i: Tensor) -> Tensor:
    return lod.take(x, x.lod, g.arange(rank_table.running(g.scalar(i, "int64"))))


@rule("legacy.reorder_lod_tensor_by_rank", lod="own")
def reorder_lod_tensor_by_rank(x: Tensor, rank_table: RankTable) -> Tensor:
    return lod.take(x, x.lod, rank_table.order)


def _flags(mask: Tensor) -> Tensor:
    return g.cast(g.reshape(mask, [-1]), "bool")


@rule("legacy.split_lod_tensor", lod="own")
def split_lod_tensor(x: Tensor, mask: Tensor, *, level: int) -> tuple[Tensor, Tensor]:
    chosen, others = (lod.take(x, x.lod[level:], g.true_indices(side)) for side in (_flags(mask), ~_flags(mask)))
    return chosen, others


@rule("legacy.merge_lod_tensor", lod="own")
def merge_lod_tensor(x: Tensor, mask: Tensor, in_true: Tensor, in_false: Tensor, *, level: int) -> Tensor:
    flags, sides = _flags(mask), [in_true, in_false]
    in_first, in_second = (g.cumsum(g.ints(side), exclusive=True) for side in (flags, ~flags))
    out = lod.take(
        g.concat(sides, 0), lod.concatenated(sides), g.where(flags, in_first, in_second + lod.items(in_true))
    )
    return g.alias(out, [*x.lod[:level], *out.lod])

"""The target that a reshape needs once some sizes of its operand change."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Collection, Sequence
from fractions import Fraction

from modelio.converters.onnx.ir.graph import Shape
from modelio.converters.onnx.ir.type_inference import show_shape
from modelio.errors import UnsupportedError

# A size that only a run will tell is taken as this prime times the target's sizes, so that they divide it.
_UNKNOWN_PRIME = 1_000_003


def new_target(old: Shape, new: Shape, target: Shape, batch: Collection[Fraction]) -> list[int] | None:
    """A target that does to shape `new` what `target` does to `old`, and follows the sizes that differ.

    Returns None if `target` will do. `batch` has the ratios by which the batch size changed.
    """
    refusal = UnsupportedError(f"the target {show_shape(target)} is fixed for shape {show_shape(old)}")
    if None in target:
        if old[0] != new[0] and target[0] == old[0]:
            raise refusal
        return None
    entries = [size or 0 for size in target]
    unknown = _UNKNOWN_PRIME * math.prod(size for size in entries if size > 0)
    before, after = ([unknown if size is None else size for size in shape] for shape in (old, new))
    gave = _resolved(entries, before)
    if gave is None:
        raise refusal
    wanted = [Fraction(size) for size in gave]
    for axis, (first, second) in enumerate(zip(before, after)):
        if first != second:
            ratio = Fraction(second, first)
            receiver = _receiving_axis(before, axis, gave, entries, is_batch=ratio in batch)
            if receiver is None:
                raise refusal
            wanted[receiver] *= ratio
    if _resolved(entries, after) == wanted:
        return None
    varying = [axis for axis, size in enumerate(gave) if size != wanted[axis] or size % _UNKNOWN_PRIME == 0]
    sizes = list(gave)
    for axis in varying:
        is_copy = axis < len(before) and (before[axis], after[axis]) == (gave[axis], wanted[axis])
        sizes[axis] = 0 if is_copy and len(varying) > 1 else -1
    if sizes.count(-1) > 1 or _resolved(sizes, after) != wanted:
        raise refusal
    return sizes


def _resolved(target: Sequence[int], shape: Sequence[int]) -> list[int] | None:
    """The shape that a reshape gives: a 0 copies the size of the same axis, and -1 takes the rest."""
    sizes = [shape[axis] if size == 0 and axis < len(shape) else size for axis, size in enumerate(target)]
    if 0 in sizes or 0 in shape:
        return None
    rest = math.prod(shape) // abs(math.prod(sizes))
    sizes = [rest if size == -1 else size for size in sizes]
    return sizes if math.prod(sizes) == math.prod(shape) else None


def _receiving_axis(before: list[int], axis: int, gave: list[int], target: list[int], *, is_batch: bool) -> int | None:
    """The axis of the result that an axis of the operand goes into, or None if that cannot be told."""
    low, high = math.prod(before[:axis]), math.prod(before[: axis + 1])
    edges = list(itertools.accumulate(gave, operator.mul, initial=1))
    spans = list(enumerate(itertools.pairwise(edges)))
    ones = [number for number, (start, end) in spans if start == end == low]
    if ones and (is_batch or low == high):
        # Among several axes of size 1, keep the operand's order.
        earlier = sum(1 for n in range(axis) if math.prod(before[:n]) == low)
        return ones[min(earlier, len(ones) - 1)]
    if low == high:
        touching = [number for number, (start, end) in spans if start <= low <= end]
    else:
        touching = [number for number, (start, end) in spans if start < high and low < end and start < end]
    if len(touching) == 1:
        return touching[0]
    if free := [number for number in touching if target[number] == -1]:
        return free[0]
    return touching[0] if is_batch and low < high and touching else None

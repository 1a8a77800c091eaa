"""Ops that change a tensor's shape, or join, split and repeat tensors."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Sequence

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import active
from modelio.converters.onnx.ir.folding import SizeOf, items_of, size_sources
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.ir.type_inference import broadcast
from modelio.converters.onnx.lowering.lod_passage import Keeps
from modelio.converters.onnx.lowering.rules import rule
from modelio.errors import UnsupportedError


@rule("reshape", "legacy_reshape", lod=Keeps(same_width=True))
def reshape(x: Tensor, shape: Tensor) -> Tensor:
    """As in ONNX, a 0 copies the size of the same axis, unless there is none or the tensor is known to be empty."""
    known = items_of(shape)
    if x.shape is not None and known and -1 not in known and (0 in x.shape or 0 in known[x.rank :]):
        return g.reshape(x, shape)
    if known is not None and known == x.shape and None not in known:
        return x
    if known is None:
        return g.op("Reshape", x, shape)
    sizes = [0 if source == SizeOf(x, n) else size for n, (size, source) in enumerate(zip(known, size_sources(shape)))]
    if None in sizes:
        return g.op("Reshape", x, shape)
    # A spelled-out -1 also suits an empty batch.
    inferred = g.op("Reshape", x, g.const(sizes, "int64")).dims
    return g.op(
        "Reshape", x, g.const([(inferred[n] or -1) if size == -1 else size for n, size in enumerate(sizes)], "int64")
    )


@rule("view_shape", lod="keeps")
def view_shape(input: Tensor, *, dims: list[int]) -> Tensor:
    return reshape(input, g.ints(dims))


@rule("transpose", lod="drops")
def transpose(x: Tensor, *, perm: list[int]) -> Tensor:
    return g.transpose(x, [axis % len(perm) for axis in perm])


@rule("squeeze", lod="keeps")
def squeeze(x: Tensor, axis: list[int]) -> Tensor:
    """Axes longer than 1 stay. As when Paddle builds a program, a dynamic axis counts as 1 only if it is named."""
    if x.shape is None:
        return g.op("Squeeze", x, axis or None)
    if not x.shape:
        return x
    if axis:
        return g.squeeze(x, *sorted({n for a in axis if x.shape[n := g.axis_of(x, a)] in (1, None)}))
    if None in x.shape:
        return g.assume(g.op("Squeeze", x), [size for size in x.shape if size != 1])
    return g.squeeze(x, *(n for n, size in enumerate(x.shape) if size == 1))


@rule("unsqueeze", lod=Keeps(unless_along="axis"))
def unsqueeze(x: Tensor, axis: Tensor) -> Tensor:
    """The axes are inserted one after another, each counted in the result so far."""
    axes = g.entries(axis)
    if axis.const is None or x.shape is None:
        for each in axes:
            rank = None if x.shape is None else x.rank
            x = g.op("Unsqueeze", x, g.ints([each]))
            x = x if rank is None else g.assume(x, [None] * (rank + 1))
        return x
    is_new = [False] * x.rank
    for position in axis.const.tolist():
        is_new.insert(g.axis_of(x, position, len(is_new) - x.rank + 1), True)
    return g.unsqueeze(x, *(n for n, new in enumerate(is_new) if new))


def merge_axes(x: Tensor, start: int, stop: int) -> Tensor:
    """Make one axis of those from `start` up to, but without, `stop`."""
    if stop == start + 1:
        return x
    sizes = g.dims(x)
    before, merged, after = sizes[:start], g.product(sizes[start:stop]), sizes[stop:]
    if 0 not in x.dims and None not in x.dims[stop:]:
        if not isinstance(merged, Tensor):
            return g.op("Reshape", x, g.ints([0] * start + [merged, *after]))
        if None not in x.dims[:start]:  # else -1 would be ambiguous for an empty batch
            return g.reshape(x, [*before, -1, *after])
    return g.reshape(x, [*before, merged, *after])


@rule("flatten", lod=Keeps(same_width=True))
def flatten(x: Tensor, *, start_axis: int, stop_axis: int) -> Tensor:
    if not x.rank:
        return g.reshape(x, [1])
    return merge_axes(x, g.axis_of(x, start_axis), g.axis_of(x, stop_axis) + 1)


@rule("legacy.flatten2", lod=Keeps(same_width=True))
def flatten_to_matrix(x: Tensor, *, axis: int) -> Tensor:
    flat = g.op("Flatten", x, axis=axis)
    return g.assume(flat, [g.product(g.dims(x)[:axis]), g.product(g.dims(x)[axis:])])


def along(axis: Tensor, rank: int, build: Callable[[int], list[Tensor]]) -> list[Tensor]:
    """`build(axis)`, with a branch for each possible axis where only the run tells which it is."""
    if axis.const is not None:
        return build(int(axis.const.reshape(())))
    chosen = g.scalar(axis, "int64")
    chosen = g.guard(chosen, (chosen >= -rank) & (chosen < rank), "the axis is out of range") % rank
    arms = {}
    for n in range(rank):
        with contextlib.suppress(UnsupportedError), active().subgraph():  # known sizes may rule an axis out
            build(n)
            arms[n] = functools.partial(build, n)

    def choose(first: int, *others: int) -> list[Tensor]:
        return g.branch(g.equal(chosen, first), arms[first], lambda: choose(*others)) if others else arms[first]()

    if not arms:
        g.refuse("its operands fit together along no axis")
    allowed = g.const([n in arms for n in range(rank)])
    return [g.guard(t, g.gather(allowed, chosen), "the shapes do not suit the axis") for t in choose(*arms)]


@rule("concat", lod=Keeps(unless_along="axis", joins=True))
def concat(x: list[Tensor], axis: Tensor) -> Tensor:
    """Paddle skips empty operands, whatever their other sizes."""
    parts = [part for part in x if 0 not in (part.shape or ())] or x
    rank = max(len(part.shape or ()) for part in parts)
    return along(axis, rank, lambda n: [g.concat(parts, n)])[0]


@rule("stack", lod=Keeps(unless_along="axis"))
def stack(x: list[Tensor], *, axis: int) -> Tensor:
    return g.stack(x, axis)


def _split_sections(x: Tensor, sections: Tensor, axis: int) -> list[Tensor]:
    sizes = g.entries(sections)
    if sections.const is None:
        rest = g.dim(x, axis) - g.reduce("Sum", sections) - 1
        sizes = [g.where(g.equal(size, -1), rest, size) if isinstance(size, Tensor) else size for size in sizes]
    if -1 in sizes:
        position = sizes.index(-1)
        sizes[position] = g.dim(x, axis) - sum(size for n, size in enumerate(sizes) if n != position)
    parts = g.split(x, sizes, axis)
    n = g.axis_of(x, axis)
    return [g.assume(part, [*x.dims[:n], size, *x.dims[n + 1 :]]) for part, size in zip(parts, sizes)]


@rule("split", lod=Keeps(every_result=True, unless_along="axis"))
def split(x: Tensor, sections: Tensor, axis: Tensor) -> list[Tensor]:
    return along(axis, x.rank, lambda n: _split_sections(x, sections, n))


@rule("split_with_num", lod=Keeps(every_result=True, unless_along="axis"))
def split_with_num(x: Tensor, axis: Tensor, *, num: int) -> list[Tensor]:
    g.require_positive(num=num)

    def equal_parts(n: int) -> list[Tensor]:
        size = g.dim(x, n)
        if isinstance(size, int) and size % num:
            g.refuse(f"an axis of size {size} does not split into {num} equal parts")
        return g.split(x, [size // num] * num, n)

    return along(axis, x.rank, equal_parts)


@rule("unstack", lod="drops")
def unstack(x: Tensor, *, axis: int, num: int) -> list[Tensor]:
    count = num or x.dims[g.axis_of(x, axis)]
    if count is None:
        g.refuse("the size of the axis to take apart is not known before the run")
    return [g.squeeze(part, axis) for part in g.split(x, [1] * count, axis)] if count else []


@rule("unbind", lod="drops")
def unbind(input: Tensor, *, axis: int) -> list[Tensor]:
    return unstack(input, axis=axis, num=0)


def _columns(x: Sequence[Tensor], start: int, length: int) -> list[Tensor]:
    return [g.narrow(part, 1, start, g.END if length < 0 or start + length == 0 else start + length) for part in x]


@rule("partial_concat", lod="keeps")
def partial_concat(x: list[Tensor], *, start_index: int, length: int) -> Tensor:
    return g.concat(_columns(x, start_index, length), 1)


@rule("partial_sum", lod="keeps")
def partial_sum(x: list[Tensor], *, start_index: int, length: int) -> Tensor:
    return functools.reduce(operator.add, _columns(x, start_index, length))


@rule("tile", lod=Keeps(neutral_start=("repeat_times", (1,))))
def tile(x: Tensor, repeat_times: Tensor) -> Tensor:
    times = g.entries(repeat_times)
    x = g.unsqueeze(x, *range(len(times) - x.rank))
    if all(count == 1 for count in times):
        return x
    return g.op("Tile", x, g.ints([1] * (x.rank - len(times)) + times) if len(times) < x.rank else repeat_times)


@rule("expand", lod="keeps")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    """-1 keeps a size, as 1 does in ONNX."""
    sizes, known = abs(shape), items_of(shape)
    if sizes.const is None and known is not None:
        sizes.items = tuple(size and abs(size) for size in known)
    return g.expand(x, sizes)


@rule("expand_as", lod="keeps")
def expand_as(x: Tensor, y: Tensor | None, *, target_shape: list[int]) -> Tensor:
    return expand(x, g.ints(target_shape)) if y is None else g.expand(x, g.shape(y))


@rule("legacy.expand_as", lod="keeps")
def tile_as(x: Tensor, target_tensor: Tensor) -> Tensor:
    times = g.ints([g.scalar(wanted) / size for wanted, size in g.in_step(g.dims(target_tensor), g.dims(x))])
    return g.assume(tile(x, times), target_tensor.dims)


def broadcast_sizes(tensors: Sequence[Tensor]) -> list[g.Size]:
    """The shape that the tensors broadcast to."""
    sizes: list[g.Size] = []
    for axis, known in zip(itertools.count(-1, -1), reversed(broadcast(*(t.dims for t in tensors)) or ())):
        if known is not None:
            sizes.insert(0, known)
            continue
        dynamic = dict.fromkeys(g.dim(t, axis) for t in tensors if t.rank >= -axis and t.dims[axis] is None)
        sizes.insert(0, functools.reduce(lambda a, b: g.where(g.equal(a, 1), b, a), dynamic))
    return sizes


@rule("broadcast_tensors", lod="keeps")
def broadcast_tensors(input: list[Tensor]) -> list[Tensor]:
    sizes = broadcast_sizes(input)
    return [g.expand(x, sizes) for x in input]


@rule("flip", lod="drops")
def flip(x: Tensor, *, axis: list[int]) -> Tensor:
    axes = sorted({g.axis_of(x, n) for n in axis}) if x.rank else []
    if not axes:
        return x
    return g.assume(g.op("Slice", x, [-1] * len(axes), [-g.END] * len(axes), axes, [-1] * len(axes)), x.dims)


@rule("reverse", lod="drops")
def reverse(x: Tensor, axis: Tensor) -> Tensor:
    if axis.const is not None:
        return flip(x, axis=axis.const.tolist())
    backward = g.full_like(axis, -1)
    return g.assume(g.op("Slice", x, backward, g.full_like(axis, -g.END), axis, backward), x.dims)


@rule("roll", lod="keeps")
def roll(x: Tensor, shifts: Tensor, *, axis: list[int]) -> Tensor:
    if not axis:
        return g.reshape(roll(g.reshape(x, [-1]), shifts, axis=[0]), g.shape(x))
    for n, shift in g.in_step(axis, g.entries(shifts)):
        cut = -g.scalar(shift, "int64") % g.maximum(g.dim(x, n), 1)
        x = g.assume(g.concat([g.narrow(x, n, cut), g.narrow(x, n, 0, cut)], n), x.dims)
    return x


@rule("repeat_interleave", lod="keeps", ignore=("output_size",))
def repeat_interleave(x: Tensor, *, repeats: int, axis: int) -> Tensor:
    n = g.axis_of(x, axis)
    return merge_axes(g.expand(g.unsqueeze(x, n + 1), [repeats] + [1] * (x.rank - n - 1)), n, n + 2)


def repeated_positions(counts: Tensor) -> Tensor:
    """Each position of the vector `counts`, as many times as it says."""
    total = g.reduce("Sum", counts)
    begins = g.op(
        "ScatterElements", g.full([total + 1], 0, "int64"), g.cumsum(counts), g.full_like(counts, 1), reduction="add"
    )
    return g.cumsum(g.narrow(begins, 0, 0, -1))


@rule("repeat_interleave_with_tensor_index", lod="keeps", ignore=("output_size",))
def repeat_interleave_by_counts(x: Tensor, repeats: Tensor, *, axis: int) -> Tensor:
    counts = g.expand(g.ints(repeats), [g.dim(x, axis)])
    return g.gather(x, repeated_positions(g.guard(counts, counts >= 0, "a number of repeats is negative")), axis)

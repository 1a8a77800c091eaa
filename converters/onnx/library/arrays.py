"""The forms that a tensor array takes in the graph. The cheapest one that fits is used."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import active
from modelio.converters.onnx.ir.graph import Node, Shape, Tensor
from modelio.converters.onnx.ir.type_inference import common_shape
from modelio.converters.onnx.library import lod
from modelio.model import dtypes


@dataclass(frozen=True, slots=True, eq=False)
class Listed:
    """Elements that are all known now, so that the array leaves no trace in the graph."""

    items: tuple[Tensor, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Stacked:
    """Elements of one shape along the first axis of a tensor: a loop's scan output."""

    tensor: Tensor


@dataclass(frozen=True, slots=True, eq=False)
class Sequenced:
    """An ONNX sequence, and for each LoD level one more that holds the elements' sequence lengths."""

    values: Tensor
    levels: tuple[Tensor, ...] = ()

    @property
    def parts(self) -> tuple[Tensor, ...]:
        return (self.values, *self.levels)


@dataclass(frozen=True, slots=True, eq=False)
class Growing:
    """Inside a loop, an array that may become a scan output, with what this step wrote and where."""

    length: Tensor
    item: Tensor | None = None
    index: Tensor | None = None


Array: TypeAlias = Listed | Stacked | Sequenced | Growing
FORMS = (Listed, Stacked, Sequenced, Growing)


def sequence_node(op: str, inputs: list[Tensor], dtype: str, shape: Shape | None, **attrs: int) -> Tensor:
    """Append a node that gives a sequence. ONNX's inference forgets the elements' shape, so it is stated."""
    result = Tensor(dtype, shape, is_sequence=True)
    return active().append(Node(op, list(inputs), [result], attrs))[0]


def empty(dtype: str, shape: Shape | None, levels: int) -> Sequenced:
    def make(dtype: str, shape: Shape | None) -> Tensor:
        result = Tensor(dtype, shape, is_sequence=True)
        return active().append(Node("SequenceEmpty", [], [result], {"dtype": dtypes.TO_ONNX[dtype]}))[0]

    return Sequenced(make(dtype, shape), tuple(make("int64", (None,)) for _ in range(levels)))


def from_parts(parts: list[Tensor]) -> Sequenced:
    return Sequenced(parts[0], tuple(parts[1:]))


def element_type(array: Array) -> tuple[str, Shape | None, int] | None:
    """The dtype, shape and number of LoD levels that hold for all elements; None if there are none."""
    if isinstance(array, Sequenced):
        return array.values.dtype, array.values.shape, len(array.levels)
    if isinstance(array, Stacked):
        return array.tensor.dtype, array.tensor.dims[1:], 0
    assert isinstance(array, Listed)
    if not array.items:
        return None
    shape = array.items[0].shape
    for item in array.items:
        shape = common_shape(shape, item.shape)
    return array.items[0].dtype, shape, max(len(item.lod) for item in array.items)


def sequenced(array: Array, like: tuple[str, Shape | None, int] | None = None) -> Sequenced:
    """The array as a sequence. `like` gives the type of an empty one, and the least number of LoD levels."""
    own = element_type(array) or like
    if own is None:
        g.refuse("it reads from a tensor array that nothing has written to")
    dtype, shape, levels = own[0], own[1], max(own[2], like[2] if like else 0)
    if isinstance(array, Listed):
        result = empty(dtype, shape, levels)
        for item in array.items:
            result = insert(result, item)
        return result
    if isinstance(array, Stacked):
        array = Sequenced(sequence_node("SplitToSequence", [array.tensor], dtype, shape, keepdims=0))
    assert isinstance(array, Sequenced)
    if len(array.levels) == levels:
        return array
    return collect(length(array), lambda n: lod.with_levels(read(array, n), levels))


def insert(array: Sequenced, x: Tensor, position: Tensor | None = None) -> Sequenced:
    if x.dtype != array.values.dtype:
        g.refuse(f"it puts {x.dtype} into a tensor array of {array.values.dtype}")
    items = [x, *map(lod.lengths, lod.with_levels(x, len(array.levels)).lod)]
    where = [] if position is None else [position]
    return from_parts(
        [
            sequence_node("SequenceInsert", [part, item, *where], part.dtype, common_shape(part.shape, item.shape))
            for part, item in zip(array.parts, items)
        ]
    )


def erase(array: Sequenced, position: Tensor) -> Sequenced:
    return from_parts([sequence_node("SequenceErase", [p, position], p.dtype, p.shape) for p in array.parts])


def length(array: Array) -> g.Size:
    if isinstance(array, Listed):
        return len(array.items)
    if isinstance(array, Stacked):
        return g.dim(array.tensor, 0)
    if isinstance(array, Growing):
        return array.length
    return g.op("SequenceLength", array.values)


def read(array: Array, index: Tensor) -> Tensor:
    """A negative index counts from the end."""
    if isinstance(array, Stacked):
        return g.gather(array.tensor, index)
    if isinstance(array, Listed) and index.const is not None and -len(array.items) <= index.const < len(array.items):
        return array.items[int(index.const)]
    values, *levels = (
        active().append(Node("SequenceAt", [part, index], [Tensor(part.dtype, part.shape)], {}))[0]
        for part in sequenced(array).parts
    )
    return g.alias(values, [lod.from_lengths(level) for level in levels]) if levels else values


def write(array: Array, x: Tensor, index: Tensor) -> Array:
    """Set an element. Writing past the end leaves empty elements in between."""
    if isinstance(array, Growing):
        return Growing(array.length + 1, x, index)
    if isinstance(array, Listed) and index.const is not None and 0 <= index.const <= len(array.items):
        position = int(index.const)
        return Listed((*array.items[:position], x, *array.items[position + 1 :]))
    before = sequenced(array, (x.dtype, x.shape, len(x.lod)))
    size = g.scalar(length(before))
    if origin_of(index) is size:
        return insert(before, x)

    def elsewhere() -> list[Tensor]:
        hole = g.narrow(x, 0, 0, 0) if x.shape else x
        gaps = g.maximum(index + 1 - size, 0)
        padded = g.loop(gaps, before.parts, lambda _, *parts: insert(from_parts(list(parts)), hole).parts)
        return list(insert(erase(from_parts(padded), index), x, index).parts)

    return from_parts(g.branch(g.equal(index, size), lambda: insert(before, x).parts, elsewhere))


def collect(count: g.Size, element: Callable[[Tensor], Tensor]) -> Sequenced:
    """The array of `element(n)` for each n below `count`."""
    with active().subgraph():
        sample = element(Tensor("int64", ()))
    start = empty(sample.dtype, sample.shape, len(sample.lod))
    return from_parts(g.loop(count, start.parts, lambda n, *parts: insert(from_parts(list(parts)), element(n)).parts))


def joined(sequence: Tensor, axis: int = 0, stack: bool = False) -> Tensor:
    """All tensors of an ONNX sequence as one."""
    shape = None
    if sequence.shape is not None:
        axis = g.axis_of(sequence, axis, int(stack))
        shape = (*sequence.shape[:axis], None, *sequence.shape[axis + (not stack) :])
    node = Node("ConcatFromSequence", [sequence], [Tensor(sequence.dtype, shape)], {"axis": axis})
    node.attrs["new_axis"], node.failure = int(stack), "the tensor array is empty, or its elements differ in shape"
    return active().append(node)[0]


def origin_of(number: Tensor) -> Tensor:
    """The tensor that a whole number is a reshaped or cast copy of."""
    while number.node and number.node.op in ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Cast"):
        source = number.node.inputs[0]
        if source is None or source.dtype not in ("int32", "int64"):
            break
        number = source
    return number

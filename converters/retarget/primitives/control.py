"""Loops, and sequences as tensor arrays."""

from __future__ import annotations

from collections.abc import Callable

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Graph, Node, Shape, Tensor
from modelio.converters.onnx.library import arrays
from modelio.converters.retarget import paddle_ops as pd
from modelio.converters.retarget.primitives import primitive
from modelio.model import dtypes


def _like(x: Tensor) -> Tensor:
    return Tensor(x.dtype, x.shape, is_sequence=x.is_sequence)


@primitive("Loop")
def loop(limit: Tensor | None, condition: Tensor | None, *initial: Tensor, body: Graph) -> list[Tensor]:
    """A While takes the condition and the carried values. Its body takes those values, and gives both."""
    step, going, *state = body.inputs
    proceed, *results = body.outputs
    items = results[len(state) :]
    stacks = [Tensor(item.dtype, item.shape, is_sequence=True) for item in items]
    with pd.builder().subgraph() as closing:
        following = step + 1
        conditions = [] if proceed is going else [proceed]
        if limit:
            conditions.append(following < limit)
        proceed = conditions[0] if len(conditions) == 1 else conditions[0] & conditions[1]
        grown = [_write(stack, item, step) for stack, item in zip(stacks, items)]
    nodes = [Node("Identity", [g.const(True)], [going], {}), *body.nodes, *closing.nodes]
    graph = Graph([step, *state, *stacks], nodes, [proceed, following, *results[: len(state)], *grown])
    begin = condition or g.const(True)
    begin = begin & (limit > 0) if limit else begin
    starts = [g.const(0), *initial, *(_empty(item.dtype, item.shape) for item in items)]
    outputs = pd.builder().append(Node("While", [begin, *starts], [_like(x) for x in graph.inputs], {"body": graph}))
    return [*outputs[1 : 1 + len(state)], *(_stacked(stack, outputs[0], begin) for stack in outputs[1 + len(state) :])]


def _stacked(array: Tensor, count: Tensor, has_run: Tensor) -> Tensor:
    """Paddle cannot stack an empty array."""
    nothing = [0, *(size or 0 for size in array.dims)]
    has_run = has_run if has_run.const is not None else count > 0
    return g.branch(has_run, lambda: [join(array, 0, 1)], lambda: [g.full(nothing, 0, array.dtype)])[0]


def _empty(dtype: str, shape: Shape | None) -> Tensor:
    return pd.typed("create_array", Tensor(dtype, shape, is_sequence=True), dtype=dtype)


def _write(array: Tensor, x: Tensor, place: Tensor) -> Tensor:
    return pd.typed("array_write", Tensor(x.dtype, x.shape, is_sequence=True), array=array, x=x, i=g.ints(place))


def _position(array: Tensor, place: Tensor) -> Tensor:
    place = g.scalar(place, "int64")
    return place if place.const is not None and place.const >= 0 else place + g.cast(place < 0, "int64") * length(array)


@primitive("SequenceEmpty")
def empty(dtype: int) -> Tensor:
    return _empty(dtypes.FROM_ONNX[dtype], None)


@primitive("SequenceLength")
def length(array: Tensor) -> Tensor:
    return g.scalar(pd.typed("array_length", Tensor("int64", (1,)), x=array))


@primitive("SequenceAt")
def read(array: Tensor, place: Tensor) -> Tensor:
    return pd.typed("array_read", Tensor(array.dtype, array.shape), array=array, i=g.ints(_position(array, place)))


def _collected(count: g.Size, element: Callable[[Tensor], Tensor]) -> Tensor:
    return arrays.collect(count, element).values


@primitive("SequenceInsert")
def insert(array: Tensor, x: Tensor, place: Tensor | None = None) -> Tensor:
    if place is None:
        return _write(array, x, length(array))
    gap, last = _position(array, place), length(array)
    padded = insert(array, x)
    return _collected(last + 1, lambda n: read(padded, g.where(g.equal(n, gap), last, n - g.cast(n > gap, "int64"))))


@primitive("SequenceErase")
def erase(array: Tensor, place: Tensor) -> Tensor:
    gap = _position(array, place)
    return _collected(length(array) - 1, lambda n: read(array, n + g.cast(n >= gap, "int64")))


@primitive("SplitToSequence")
def unstack(x: Tensor, keepdims: int) -> Tensor:
    return _collected(g.dim(x, 0), lambda n: g.gather(x, g.ints(n) if keepdims else n))


@primitive("ConcatFromSequence")
def join(array: Tensor, axis: int, new_axis: int = 0) -> Tensor:
    if pd.generation() == 3 and not new_axis and array.dims[axis] is None:  # it joins only elements of one shape
        first = read(array, g.const(0))
        return g.loop(length(array) - 1, [first], lambda n, x: [g.concat([x, read(array, n + 1)], axis)])[0]
    shape: Shape
    if array.shape == () and pd.generation() == 1:  # where the elements have shape [1]
        new_axis, shape = 0, (None,)
    else:
        shape = array.shape and (*array.shape[:axis], None, *array.shape[axis + (not new_axis) :]) or (None,)
    return pd.typed("array_to_tensor", Tensor(array.dtype, shape), x=array, axis=axis, use_stack=bool(new_axis))

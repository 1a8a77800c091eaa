"""Tensor arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import arrays
from modelio.converters.onnx.library.arrays import Array, Listed, Stacked
from modelio.converters.onnx.lowering.lod_passage import Own
from modelio.converters.onnx.lowering.rules import rule


@rule("create_array", lod="keeps", ignore=("dtype",))
def create_array() -> Array:
    return Listed()


@rule("assign_array", lod="keeps")
def assign_array(x: Array) -> Array:
    return x


@rule("array_length", lod="own")
def array_length(x: Array) -> Tensor:
    return g.ints([arrays.length(x)])


def _position(i: Tensor) -> Tensor:
    index = g.scalar(i, "int64")
    if (source := arrays.origin_of(index)).node and source.node.op == "SequenceLength":
        return source
    return g.guard(index, index >= 0, "an index into a tensor array is negative")


@rule("array_read", lod=Own(("array",)))
def array_read(array: Array, i: Tensor) -> Tensor:
    return arrays.read(array, _position(i))


@rule("array_write", lod=Own(("array", "x")))
def array_write(array: Array, x: Tensor, i: Tensor) -> Array:
    return arrays.write(array, x, g.scalar(i, "int64") if isinstance(array, arrays.Growing) else _position(i))


@rule("array_pop", lod="own")
def array_pop(array: Array, *, index: int) -> tuple[Array, Tensor]:
    popped = arrays.read(array, g.const(index))
    if isinstance(array, Listed):
        return Listed(array.items[:index] + array.items[index:][1:]), popped
    return arrays.erase(arrays.sequenced(array), g.const(index)), popped


@rule("slice_array_dense", lod="own")
def slice_array_dense(input: Array, starts: Tensor) -> Tensor:
    start = g.scalar(g.entries(starts)[0])
    return arrays.read(input, g.maximum(start, -g.scalar(arrays.length(input))) if start.const != 0 else start)


@rule("slice_array", lod="keeps")
def slice_array(input: Array, starts: Tensor, ends: Tensor) -> Array:
    return strided_slice_array(input, starts=starts, ends=ends, strides=[1])


@rule("legacy.strided_slice_array", lod="keeps")
def strided_slice_array(x: Array, *, starts: g.Sizes, ends: g.Sizes, strides: g.Sizes) -> Array:
    start, end, step = (g.entries(g.ints(bound))[0] for bound in (starts, ends, strides))
    if isinstance(x, Stacked):
        return Stacked(g.narrow(x.tensor, 0, start, end, step))
    if isinstance(x, Listed) and not x.items:
        return x
    if isinstance(x, Listed) and isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
        return Listed(x.items[start:end:step])
    source = arrays.sequenced(x)
    chosen = g.narrow(g.arange(arrays.length(x)), 0, start, end, step)
    return arrays.collect(g.dim(chosen, 0), lambda n: arrays.read(source, g.gather(chosen, n)))


@rule("array_to_tensor", lod="own")
def array_to_tensor(x: Array, *, axis: int, use_stack: bool) -> tuple[Tensor, Tensor]:
    """The second result holds each element's size along the axis."""
    if isinstance(x, Stacked):
        return _stacked_to_tensor(x.tensor, axis, use_stack)

    def size(item: Tensor) -> Tensor:
        has_axis = item.shape is None or -item.rank <= axis < item.rank
        return g.scalar(g.dim(item, axis) if has_axis else 1, "int32")

    if isinstance(x, Listed) and x.items:
        out = (g.stack if use_stack else g.concat)(x.items, g.axis_of(x.items[0], axis, int(use_stack)))
        return g.alias(out), g.stack([size(item) for item in x.items], 0)
    source = arrays.sequenced(x)
    sizes = g.loop(arrays.length(source), [], lambda n: [size(arrays.read(source, n))])[0]
    return arrays.joined(source.values, axis, use_stack), sizes


def _stacked_to_tensor(x: Tensor, axis: int, use_stack: bool) -> tuple[Tensor, Tensor]:
    count, *sizes = g.dims(x, least=1)
    x = g.guard(x, count > 0, "the tensor array is empty")
    axis = g.axis_of(x, axis, -(not use_stack))
    out = g.move_axis(x, 0, axis)
    if not use_stack:
        out = g.reshape(out, [*sizes[:axis], count * sizes[axis], *sizes[axis + 1 :]])
    return out, g.full([count], sizes[axis] if axis < len(sizes) else 1, "int32")


def _mapped(array: Array, change: Callable[[Tensor, Tensor], Tensor]) -> Array:
    """The array of `change(element, position)`."""
    if isinstance(array, Listed):
        return Listed(tuple(change(item, g.const(n)) for n, item in enumerate(array.items)))
    return arrays.collect(arrays.length(array), lambda n: change(arrays.read(array, n), n))


@rule("create_array_like", lod="keeps")
def create_array_like(input: Array, *, val: float) -> Array:
    return _mapped(input, lambda item, _: g.full_like(item, val))


@rule("tensor_to_array", lod="keeps")
def tensor_to_array(x: Array, out_grad: Tensor, *, axis: int, use_stack: bool) -> Array:
    """Cut a tensor into pieces shaped like the elements of x."""
    if use_stack:
        return _mapped(x, lambda _, n: g.gather(out_grad, n, axis))
    ends = g.cumsum(g.ints(array_to_tensor(x, axis=axis, use_stack=False)[1]))
    return _mapped(
        x, lambda item, n: g.narrow(out_grad, axis, g.gather(ends, n) - g.dim(item, axis), g.gather(ends, n))
    )


@rule("add_n_array", lod="keeps")
def add_n_array(inputs: list[Array]) -> Array:
    """Element by element; the longer array supplies the rest."""
    filled = [array for array in inputs if arrays.element_type(array)]
    return functools.reduce(_add_arrays, filled) if filled else Listed()


def _add_arrays(a: Array, b: Array) -> Array:
    size_a, size_b = g.scalar(arrays.length(a)), g.scalar(arrays.length(b))

    def element(n: Tensor) -> Tensor:
        def single() -> list[Tensor]:
            return g.branch(n < size_a, lambda: [arrays.read(a, n)], lambda: [arrays.read(b, n)])

        return g.branch(n < g.minimum(size_a, size_b), lambda: [arrays.read(a, n) + arrays.read(b, n)], single)[0]

    return arrays.collect(g.maximum(size_a, size_b), element)

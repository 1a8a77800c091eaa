"""Nodes that gather, scatter, sort and reduce."""

from __future__ import annotations

from functools import partial

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.rewrites.engine import operands
from modelio.converters.retarget import paddle_ops as pd
from modelio.converters.retarget.primitives import primitive
from modelio.converters.retarget.primitives.shapes import constant_ints


def from_front(indices: Tensor, length: g.Size) -> Tensor:
    indices = g.cast(indices, "int64")
    is_counted = indices.node is not None and indices.node.op == "Range" and indices.node.inputs[0] is g.const(0)
    if is_counted or (indices.const is not None and (indices.const >= 0).all()):
        return indices
    is_one_length = not isinstance(length, Tensor) or set(length.dims) <= {1}
    if pd.generation() == 2 and is_one_length and not all(indices.shape or ()):  # it cannot broadcast over nothing
        zeros = pd.op("full_like", x=indices, value=0, dtype="int64")
        lengths = pd.op("full_with_tensor", value=g.ints([length]), shape=g.shape(indices), dtype="int64")
        return indices + g.cast(indices < zeros, "int64") * lengths
    return indices + g.cast(indices < 0, "int64") * length


def _take(x: Tensor, places: Tensor, axis: int = 0) -> Tensor:
    """Gather at places that are not negative."""
    flat = g.reshape(places, [-1])
    rows = pd.attempt("gather", x=x, index=flat, axis=axis)
    rows = rows or g.move_axis(pd.op("gather", x=g.move_axis(x, axis, 0), index=flat, axis=0), 0, axis)
    if places.rank <= 1:
        return rows if places.rank else g.squeeze(rows, axis)
    return g.reshape(rows, [*g.dims(x)[:axis], *g.dims(places), *g.dims(x)[axis + 1 :]])


@primitive("Gather")
def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis = g.axis_of(x, axis) if axis < 0 else axis
    places = from_front(indices, g.dim(x, axis))
    if places.const is not None and places.shape == ():
        start = int(places.const)
        return pd.op(
            "slice", input=x, axes=[axis], starts=[start], ends=[start + 1], infer_flags=[1], decrease_axis=[axis]
        )
    return _take(x, places, axis)


def _flat_places(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Where in the flattened x the elements lie that GatherElements and ScatterElements mean."""
    axis, sizes = g.axis_of(x, axis), g.dims(x)
    places, stride = from_front(indices, sizes[axis]), g.product(sizes[axis + 1 :])
    places = places if stride == 1 else places * stride
    for n, count in enumerate(g.dims(indices)):
        if n != axis and count != 1:
            places += g.unsqueeze(g.arange(count) * g.product(sizes[n + 1 :]), *range(1, x.rank - n))
    return places


@primitive("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return _take(g.reshape(x, [-1]), _flat_places(x, indices, axis))


def _scatter_rows(x: Tensor, places: Tensor, rows: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return pd.op("scatter", x=x, index=places, updates=rows, overwrite=True)
    if reduction == "add":
        return pd.op("scatter_nd_add", x=x, index=g.unsqueeze(places, 1), updates=rows)
    indices = g.expand(g.unsqueeze(places, *range(1, x.rank)), g.shape(rows))
    kind = {"mul": "mul", "max": "amax", "min": "amin"}[reduction]
    if result := pd.attempt("put_along_axis", arr=x, indices=indices, values=rows, axis=0, reduce=kind):
        return result

    def step(n: Tensor, so_far: Tensor) -> list[Tensor]:
        place = g.gather(places, g.ints(n))
        row = g.op(reduction.title(), g.gather(so_far, place), g.gather(rows, g.ints(n)))
        return [g.op("ScatterND", so_far, g.unsqueeze(place, 1), row)]

    return g.loop(g.dim(places, 0), [x], step)[0]


@primitive("ScatterElements")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none") -> Tensor:
    flat, places, items = (g.reshape(part, [-1]) for part in (x, _flat_places(x, indices, axis), updates))
    return g.reshape(_scatter_rows(flat, places, items, reduction), g.dims(x))


def _as_rows(x: Tensor, indices: Tensor, batch_dims: int) -> tuple[Tensor, Tensor]:
    """x with the axes that GatherND and ScatterND index merged, and the row of each index."""
    depth, sizes = indices.dims[-1], g.dims(x)
    if depth is None:
        g.refuse("the length of its indices is not known before the run")
    places = g.arange(g.product(sizes[:batch_dims])) if batch_dims else g.const(0)
    places = g.reshape(places, [*sizes[:batch_dims], *[1] * (indices.rank - 1 - batch_dims)])
    for n, length in enumerate(sizes[batch_dims : batch_dims + depth]):
        places = places * length + from_front(g.gather(indices, n, -1), length)
    used = batch_dims + depth
    return g.reshape(x, [g.product(sizes[:used]), *sizes[used:]]), g.expand(places, g.dims(indices)[:-1])


@primitive("GatherND")
def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    return _take(*_as_rows(x, indices, batch_dims))


@primitive("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    rows, places = _as_rows(x, indices, 0)
    updates = g.reshape(updates, [g.numel(places), *g.dims(rows)[1:]])
    return g.reshape(_scatter_rows(rows, g.reshape(places, [-1]), updates, reduction), g.dims(x))


@primitive("NonZero")
def nonzero(x: Tensor) -> Tensor:
    origin = pd.builder().origin
    selects_nothing = ("generate_proposals", "locality_aware_nms", "retinanet_detection_output")
    if pd.generation() == 2 and origin and origin.op in selects_nothing:
        g.refuse("Paddle 2.6 lacks it in this form, and fails on the empty selections that its substitute makes")
    if pd.generation() == 1 and not (
        origin and origin.op.startswith(("nonzero", "where_index", "masked_select", "unique"))
    ):
        g.refuse("Paddle 1.8 lacks it in this form, and fails on the empty selections that its substitute makes")
    return g.transpose(pd.op("nonzero", condition=g.cast(x, "bool")), [1, 0])


def _reduce(
    x: Tensor, axes: Tensor | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0, *, name: str
) -> Tensor:
    if axes and axes.const is None and name == "sum" and keepdims and noop_with_empty_axes:
        return _sum_over_computed_axes(x, axes)
    listed = constant_ints(axes) if axes else []
    if noop_with_empty_axes and not listed:
        return x
    if listed and len(x.shape or ()) > (4 if pd.generation() == 1 else 6):  # their kernels stop at that rank
        for axis in sorted((axis % x.rank for axis in listed), reverse=True):
            before, (length, *after) = g.dims(x)[:axis], g.dims(x)[axis:]
            rows = g.reshape(x, [g.product(before), length, g.product(after)])
            x = g.reshape(g.reduce(name.title(), rows, 1), [*before, *[1] * keepdims, *after])
        return x
    more: dict[str, dict[str, object]]
    more = {"sum": {"dtype": x.dtype if x.dtype == "int32" else None}, "prod": {"reduce_all": not listed}}
    return g.cast(pd.op(name, x=x, axis=listed, keepdim=bool(keepdims), **more.get(name, {})), x.dtype)


def _sum_over_computed_axes(x: Tensor, axes: Tensor) -> Tensor:
    """Each axis is split in two, of which one has length 1, and the first of the two is summed."""
    marks = _listed_axes(x, axes)
    for axis in range(x.rank):
        sizes = g.dims(x)
        if sizes[axis] == 1:
            continue
        is_summed = g.gather(marks, axis)
        summed, kept = g.where(is_summed, g.scalar(sizes[axis]), 1), g.where(is_summed, 1, g.scalar(sizes[axis]))
        rows = g.reshape(x, [g.product(sizes[:axis]), summed, kept, g.product(sizes[axis + 1 :])])
        x = g.reshape(g.reduce("Sum", rows, 1), [*sizes[:axis], kept, *sizes[axis + 1 :]])
    return x


def _listed_axes(x: Tensor, axes: Tensor) -> Tensor:
    """For each axis, whether it is listed. A gradient finds its list as the true places of such a vector."""
    source = axes
    while source.node and source.node.op in ("Reshape", "Squeeze", "Gather", "Identity"):
        source = operands(source.node)[0]
    if not source.node or source.node.op != "NonZero" or (marks := operands(source.node)[0]).shape != (x.rank,):
        g.refuse("its axes are not known before the run")
    return g.cast(marks, "bool")


for _name in ("Sum", "Mean", "Max", "Min", "Prod"):
    primitive(f"Reduce{_name}")(partial(_reduce, name=_name.lower()))


@primitive("ReduceLogSumExp")
def log_sum_exp(x: Tensor, axes: Tensor | None = None, keepdims: int = 1) -> Tensor:
    listed = constant_ints(axes) if axes else list(range(x.rank))
    top = g.reduce("Max", x, listed, keepdim=True)
    top = g.where(g.op("IsInf", top), 0, top)
    total = g.op("Log", g.reduce("Sum", g.op("Exp", x - top), listed, keepdim=True)) + top
    return total if keepdims else g.squeeze(total, *listed)


@primitive("CumSum")
def cumsum(x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0) -> Tensor:
    if x.dtype == "int32":  # generations disagree on the result's dtype
        return g.cast(cumsum(g.cast(x, "int64"), axis, exclusive, reverse), "int32")
    along = g.axis_of(x, constant_ints(axis)[0])
    x = g.flip(x, along) if reverse else x
    if exclusive:
        x = g.narrow(g.pad(x, {along: (1, 0)}), along, 0, g.dim(x, along))
    total = pd.op("cumsum", x=x, axis=along)
    return g.flip(total, along) if reverse else total


def _arg_extreme(x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, *, name: str) -> Tensor:
    axis = g.axis_of(x, axis)
    if x.rank == 1:
        found = g.squeeze(_arg_extreme(g.unsqueeze(x, 0), 1, 0, select_last_index, name=name), 0)
    elif select_last_index:
        found = g.dim(x, axis) - 1 - pd.op(name, x=g.flip(x, axis), axis=axis)
    else:
        found = pd.op(name, x=x, axis=axis)
    return g.unsqueeze(found, axis) if keepdims else found


primitive("ArgMax")(partial(_arg_extreme, name="argmax"))
primitive("ArgMin")(partial(_arg_extreme, name="argmin"))


@primitive("TopK")
def top_k(x: Tensor, k: Tensor, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:  # noqa: ARG001
    """ONNX keeps equal elements in their order, which only 3.x can be asked to do."""
    axis = g.axis_of(x, axis)
    settings = {"x": x, "axis": axis, "descending": bool(largest)}
    found = pd.attempt_all("argsort", 2, stable=True, **settings)
    if not found:
        values, order = pd.ops("argsort", 2, **settings)
        count = g.dim(x, axis)
        previous = g.gather(values, g.maximum(g.arange(count) - 1, 0), axis)
        differs = (values < previous) | (values > previous)
        keys = g.cumsum(g.cast(differs, "int64"), axis) * count + order
        found = [values, pd.op("argsort", x=keys, axis=axis) % g.maximum(g.scalar(count), 1)]
    return [g.narrow(part, axis, 0, g.entries(k)[0]) for part in found]


@primitive("Unique")
def unique(x: Tensor, axis: int | None = None, sorted: int = 1) -> list[Tensor]:
    if axis is not None and x.rank > 1:
        g.refuse(f"{pd.builder().target.name} cannot find unique slices")
    flat = g.reshape(x, [-1])
    values, order = g.ops("TopK", 2, flat, g.shape(flat), largest=0)
    steps = g.arange(g.dim(flat, 0))
    is_new = ~g.equal(values, g.gather(values, g.maximum(steps - 1, 0))) | g.equal(steps, 0)
    starts, groups = g.true_indices(is_new), g.cumsum(g.cast(is_new, "int64")) - 1
    first, counts = g.gather(order, starts), g.concat([g.narrow(starts, 0, 1), g.shape(flat)], 0) - starts
    if not sorted:
        first, by_place = g.ops("TopK", 2, first, g.shape(first), largest=0)
        rank = g.op("ScatterElements", by_place, by_place, g.arange(g.dim(by_place, 0)))
        counts, groups = g.gather(counts, by_place), g.gather(rank, groups)
    return [g.gather(flat, first), first, g.op("ScatterElements", order, order, groups), counts]

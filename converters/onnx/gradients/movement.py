"""Derivatives of the ops that only move, copy or pick elements."""

from __future__ import annotations

from modelio.converters.onnx.gradients.elementwise import unbroadcast
from modelio.converters.onnx.gradients.reverse import derivative, joint_derivative, operand, optional_operand, or_zeros
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.folding import items_of
from modelio.converters.onnx.ir.graph import Node, Tensor


def add_into(zeros: Tensor, indices: Tensor, values: Tensor, axis: int = 0) -> Tensor:
    """ScatterElements, since ONNX Runtime's ScatterND lets repeated indices race. It cannot add halves."""
    wide = "float64" if values.dtype == "float64" else "float32"
    summed = g.op("ScatterElements", g.cast(zeros, wide), indices, g.cast(values, wide), axis=axis, reduction="add")
    return g.cast(summed, values.dtype)


def add_at_places(x: Tensor, places: Tensor, dy: Tensor) -> Tensor:
    """The gradient of x, if each element of the result is the one at that place of the flattened x."""
    flat = add_into(g.full([g.numel(x)], 0, dy.dtype), g.reshape(places, [-1]), g.reshape(dy, [-1]))
    return g.reshape(flat, g.shape(x))


def add_along(dy: Tensor, indices: Tensor, axis: int, size: g.Size) -> Tensor:
    """The transpose of a Gather of a vector of indices along an axis of that size."""
    sizes = g.dims(dy)
    spread = g.expand(g.unsqueeze(indices, *range(1, dy.rank - axis)), sizes)
    return add_into(g.full([*sizes[:axis], size, *sizes[axis + 1 :]], 0, dy.dtype), spread, dy, axis)


@derivative("GatherND Tile")
def _by_places(node: Node, dy: Tensor, _: int) -> Tensor:
    """Run the op on the places of the elements, to see where each went."""
    x = operand(node)
    places = g.reshape(g.arange(g.numel(x)), g.shape(x))
    settings = node.inputs[1:2] if node.op == "Pad" else node.inputs[1:]
    return add_at_places(x, g.op(node.op, places, *settings, **node.attrs), dy)


@derivative("DepthToSpace")
def _space_to_depth(node: Node, dy: Tensor, _: int) -> Tensor:
    x, side, mode = operand(node), node.attrs["blocksize"], node.attrs.get("mode", "DCR")
    batch, channels, height, width = g.dims(x)
    blocks = g.reshape(dy, [batch, channels // (side * side), height, side, width, side])
    return g.reshape(g.transpose(blocks, [0, 1, 3, 5, 2, 4] if mode == "CRD" else [0, 3, 5, 1, 2, 4]), g.shape(x))


@derivative("Reshape Flatten Squeeze Unsqueeze")
def _reshape(node: Node, dy: Tensor, _: int) -> Tensor:
    return g.reshape(dy, g.shape(operand(node)))


@derivative("Transpose")
def _transpose(node: Node, dy: Tensor, _: int) -> Tensor:
    perm = node.attrs["perm"]
    return g.transpose(dy, [perm.index(axis) for axis in range(len(perm))])


@derivative("Expand")
def _expand(node: Node, dy: Tensor, _: int) -> Tensor:
    return unbroadcast(dy, operand(node), [items_of(operand(node, 1))])


@derivative("Trilu")
def _trilu(node: Node, dy: Tensor, _: int) -> Tensor:
    return g.op("Trilu", dy, *node.inputs[1:], **node.attrs)


@joint_derivative("Concat")
def _concat(node: Node, dys: list[Tensor | None], xs: list[Tensor]) -> list[Tensor | None]:
    axis, parts = node.attrs["axis"], node.reads()
    totals: dict[Tensor, Tensor] = {}
    for x, dx in zip(parts, g.split(or_zeros(dys[0], node.outputs[0]), [g.dim(x, axis) for x in parts], axis)):
        totals[x] = totals[x] + dx if x in totals else dx
    return [totals[x] for x in xs]


@joint_derivative("Split")
def _split(node: Node, dys: list[Tensor | None], _: list[Tensor]) -> list[Tensor | None]:
    return [g.concat(list(map(or_zeros, dys, node.outputs)), node.attrs.get("axis", 0))]


@derivative("Slice")
def _slice(node: Node, dy: Tensor, n: int) -> Tensor:
    x, axes, steps = operand(node), optional_operand(node, 3), optional_operand(node, 4)
    if axes is None or axes.const is None:
        return _by_places(node, dy, n) or dy
    starts, ends = g.entries(operand(node, 1)), g.entries(operand(node, 2))
    widths: dict[int, tuple[g.Size, g.Size]] = {}
    for axis, start, end, step in zip(axes.const.tolist(), starts, ends, g.entries(steps) if steps else [1] * x.rank):
        axis, size = axis % x.rank, g.dim(x, axis)
        if step == 1:
            before = _position(start, size)
            widths[axis] = (before, size - before - g.dim(node.outputs[0], axis))
        elif (start, end, step) == (-1, -g.END, -1):
            dy = g.flip(dy, axis)
        else:
            dy = add_along(dy, g.narrow(g.arange(size), 0, start, end, step), axis, size)
    return _zero_padded(dy, widths)


def _zero_padded(x: Tensor, widths: dict[int, tuple[g.Size, g.Size]]) -> Tensor:
    """By Concat, since ONNX Runtime's Pad mishandles empty tensors and is folded into what follows."""
    for axis, amounts in widths.items():
        sizes = g.dims(x)
        sides = [[g.full([*sizes[:axis], n, *sizes[axis + 1 :]], 0, x.dtype)] if n != 0 else [] for n in amounts]
        x = g.concat([*sides[0], x, *sides[1]], axis)
    return x


def _position(start: g.Size, size: g.Size) -> g.Size:
    if isinstance(start, int) and (isinstance(size, int) or start == 0):
        return start and slice(start, None).indices(int(size))[0]  # type: ignore[arg-type]
    index = g.scalar(start, "int64")
    index = g.where(index < 0, index + size, index)
    return g.where(index < 0, 0, g.where(index > size, size, index))


@derivative("Pad")
def _pad(node: Node, dy: Tensor, n: int) -> Tensor | None:
    x, pads = operand(node), operand(node, 1)
    if node.attrs.get("mode", "constant") != "constant":
        return None if n else _by_places(node, dy, n)
    if n:
        return g.reshape(g.reduce("Sum", dy * g.op("Pad", g.full_like(x, 0), pads, 1)), g.shape(operand(node, n)))
    if pads.const is None or pads.const.min() < 0:
        return g.op("Pad", dy, -pads)
    ends = [-int(amount) or g.END for amount in pads.const[x.rank :]]
    return g.op("Slice", dy, pads.const[: x.rank], ends, list(range(x.rank)))


def gather_gradient(x: Tensor, indices: Tensor, dy: Tensor, axis: int) -> Tensor:
    sizes = g.dims(x)
    rows = g.reshape(dy, [*sizes[:axis], g.numel(indices), *sizes[axis + 1 :]])
    return add_along(rows, g.reshape(indices, [-1]), axis, sizes[axis])


@derivative("Gather")
def _gather(node: Node, dy: Tensor, _: int) -> Tensor:
    x = operand(node)
    return gather_gradient(x, operand(node, 1), dy, node.attrs.get("axis", 0) % x.rank)


@derivative("GatherElements")
def _gather_elements(node: Node, dy: Tensor, _: int) -> Tensor:
    return add_into(g.full_like(operand(node), 0), operand(node, 1), dy, node.attrs.get("axis", 0))


@derivative("TopK")
def _top_k(node: Node, dy: Tensor, _: int) -> Tensor:
    return add_into(g.full_like(operand(node), 0), node.outputs[1], dy, node.attrs.get("axis", -1))


@derivative("ScatterElements")
def _scatter_elements(node: Node, dy: Tensor, n: int) -> Tensor:
    (x, indices, updates), y, axis = node.reads(), node.outputs[0], node.attrs.get("axis", 0)

    def picked(tensor: Tensor) -> Tensor:
        return g.op("GatherElements", tensor, indices, axis=axis)

    match node.attrs.get("reduction", "none"):
        case "none":
            return picked(dy) if n else g.op("ScatterElements", dy, indices, g.full_like(updates, 0), axis=axis)
        case "add":
            return picked(dy) if n else dy
        case "mul" if not n:
            return g.op("ScatterElements", dy, indices, updates, **node.attrs)
        case "mul":
            is_zero = g.cast(g.equal(updates, 0), dy.dtype)
            other_zeros = picked(add_into(g.full_like(x, 0), indices, is_zero, axis)) - is_zero
            product = g.op("ScatterElements", x * dy, indices, updates + is_zero, **node.attrs)
            return g.where(other_zeros > 0, 0, picked(product) / (updates + is_zero))
    kept, won = g.cast(g.equal(x, y), dy.dtype), g.cast(g.equal(updates, picked(y)), dy.dtype)
    share = dy / add_into(kept, indices, won, axis)
    return picked(share) * won if n else share * kept


@derivative("ScatterND")
def _scatter_nd(node: Node, dy: Tensor, n: int) -> Tensor:
    _, indices, updates = node.reads()
    if node.attrs.get("reduction", "none") != "none":
        g.refuse("there is no rule for it")
    return g.op("GatherND", dy, indices) if n else g.op("ScatterND", dy, indices, g.full_like(updates, 0))

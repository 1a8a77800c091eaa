"""Rules for ops that move, repeat or pick elements: each says where the rows go."""

from __future__ import annotations

import math
from collections.abc import Hashable

from modelio.converters.onnx.ir.folding import SizeOf, size_sources
from modelio.converters.onnx.ir.graph import Node
from modelio.infer.batch.independence import sizes
from modelio.infer.batch.independence.facts import (
    Fact,
    Facts,
    NotProved,
    Rule,
    Shared,
    Stacked,
    constant,
    dims,
    from_front,
    has_operand,
    operand,
    require,
)


def _rank(node: Node, index: int = 0) -> int:
    return len(dims(operand(node, index)))


def _axis(node: Node) -> int:
    return from_front([node.attrs.get("axis", 0)], _rank(node))[0]


def _only(found: list[Stacked]) -> Stacked:
    require(len(found) == 1)
    return found[0]


def _transpose(node: Node, facts: Facts) -> Fact:
    rows = facts.first_stacked(node)
    order = from_front(node.attrs.get("perm", range(_rank(node))[::-1]), _rank(node))
    return Stacked(order.index(rows.axis), rows.length)


def _squeeze(node: Node, facts: Facts) -> Fact:
    rows, axes = facts.first_stacked(node), set(from_front(constant(node, 1), _rank(node)))
    require(axes and rows.axis not in axes)
    return Stacked(rows.axis - sum(axis < rows.axis for axis in axes), rows.length)


def _unsqueeze(node: Node, facts: Facts) -> Fact:
    rows, added = facts.first_stacked(node), constant(node, 1)
    rank = _rank(node) + len(added)
    kept = [axis for axis in range(rank) if axis not in from_front(added, rank)]
    return Stacked(kept[rows.axis], rows.length)


def _reshape(node: Node, facts: Facts) -> Fact:
    """Rows stay whole if the axes before theirs hold as many elements afterwards as they did."""
    source, target = operand(node, 0), operand(node, 1)
    rows, values = facts.stacked(source), sizes.known_values(target)
    places = sizes.scaled_axes(target, facts)
    if not node.attrs.get("allowzero"):  # a 0 copies the size of its axis
        require(all(place.axis == rows.axis or isinstance(place.length, int) and place.length for place in places))
        if rows.axis < len(values) and rows.axis not in [place.axis for place in places]:
            require(values[rows.axis] is not None)
            if values[rows.axis] == 0:
                places.append(rows)
    if not places and facts.fixed_batch:
        return _reshape_fixed(node, rows, facts.fixed_batch)
    if not places and -1 in values:
        places.append(Stacked(values.index(-1), _inferred_length(node, rows)))
    place = _only(places)
    require(_same_count_before(node, rows.axis, place.axis))
    return place


def _reshape_fixed(node: Node, rows: Stacked, batch: int) -> Stacked:
    for axis, size in enumerate(dims(node.outputs[0])):
        if size and size % batch == 0 and _same_count_before(node, rows.axis, axis):
            return Stacked(axis, size // batch)
    raise NotProved


def _inferred_length(node: Node, rows: Stacked) -> Hashable:
    """What -1 stands for in one row's run. It must be whole: two rows of three would fill three pairs."""
    source = operand(node, 0)
    left = {SizeOf(source, axis): size for axis, size in enumerate(dims(source))}
    left[SizeOf(source, rows.axis)] = rows.length if isinstance(rows.length, int) else None
    divisor = 1
    for size, origin in zip(sizes.known_values(operand(node, 1)), _origins(node)):
        if origin in left:
            del left[origin]
        elif size != -1:
            require(size)
            divisor *= size or 1
    count = math.prod(size for size in left.values() if size is not None)
    require(count % divisor == 0)
    return object() if None in left.values() else count // divisor


def _origins(node: Node) -> list[SizeOf | None]:
    """For each entry of a Reshape's new shape, the size that it is known to be."""
    source, target = operand(node, 0), operand(node, 1)
    origins = size_sources(target)
    if node.attrs.get("allowzero"):
        return origins
    return [SizeOf(source, n) if size == 0 else origins[n] for n, size in enumerate(sizes.known_values(target))]


def _same_count_before(node: Node, old_axis: int, new_axis: int) -> bool:
    source = operand(node, 0)
    before, after = dims(source)[:old_axis], dims(node.outputs[0])[:new_axis]
    if math.prod(size for size in before if size is not None) != math.prod(size for size in after if size is not None):
        return False
    origins = _origins(node)
    free = [SizeOf(source, axis) for axis, size in enumerate(before) if size is None]
    return free == [origins[axis] for axis, size in enumerate(after) if size is None]


def _flatten(node: Node, facts: Facts) -> Fact:
    rows = facts.first_stacked(node)
    (split,) = from_front([node.attrs.get("axis", 1)], _rank(node))
    require(rows.axis == 0 and split >= 1)
    return rows if split == 1 else Stacked(0, object())


def _concat(node: Node, facts: Facts) -> Fact:
    rows = facts.joined((operand(node, n), 0) for n in range(len(node.inputs)))
    require(rows.axis != _axis(node))
    return rows


def _split(node: Node, facts: Facts) -> Fact:
    rows = facts.first_stacked(node)
    require(rows.axis != _axis(node))
    return rows


def _slice(node: Node, facts: Facts) -> Fact:
    rows = facts.first_stacked(node)
    require(rows.axis not in from_front(constant(node, 3), _rank(node)))
    return rows


def _pad(node: Node, facts: Facts) -> Fact:
    rows, amounts = facts.first_stacked(node), sizes.known_values(operand(node, 1))
    axes = from_front(constant(node, 3) if has_operand(node, 3) else range(_rank(node)), _rank(node))
    require(all(amount == 0 for amount, axis in zip(amounts, axes * 2) if axis == rows.axis))
    return rows


def _expand(node: Node, facts: Facts) -> Fact:
    source, target = operand(node, 0), operand(node, 1)
    values = sizes.known_values(target)
    rank = max(_rank(node), len(values))
    start, target_start = rank - _rank(node), rank - len(values)
    scaled = sizes.scaled_axes(target, facts)
    if not isinstance(rows := facts[source], Stacked):
        place = _only(scaled)
        facts.require_alike(source, place.axis + target_start - start)
        return Stacked(place.axis + target_start, place.length)
    index = rows.axis + start - target_start
    if scaled:
        require(_only(scaled).axis == index)
    elif index >= 0 and values[index] != 1:
        require(facts.fixed_batch)  # so the size is the tensor's own, or the run fails
    return Stacked(rows.axis + start, rows.length)


def _constant_of_shape(node: Node, facts: Facts) -> Fact:
    return _only(sizes.scaled_axes(operand(node, 0), facts))


def _tile(node: Node, facts: Facts) -> Fact:
    source, repeats = operand(node, 0), operand(node, 1)
    if isinstance(facts[source], Shared):
        place = _only(sizes.scaled_axes(repeats, facts))
        return place if dims(source)[place.axis] == 1 else Stacked(place.axis, object())
    rows = facts.first_stacked(node)
    require(sizes.known_values(repeats)[rows.axis] == 1)
    return rows


def _gather(node: Node, facts: Facts) -> Fact:
    axis = _axis(node)
    if isinstance(facts[node.inputs[0]], Shared):  # a lookup in a table
        rows = facts.stacked(operand(node, 1))
        return Stacked(axis + rows.axis, rows.length)
    rows = facts.first_stacked(node)
    require(rows.axis != axis)
    return rows if rows.axis < axis else Stacked(rows.axis + _rank(node, 1) - 1, rows.length)


def _by_element(node: Node, facts: Facts) -> Fact:
    """The indices may be shorter than the data, so their rows line up only if the lengths are equal."""
    found = {facts.stacked(operand(node, n)) for n in range(len(node.inputs))}
    rows = _only(list(found))
    require(rows.axis != _axis(node))
    return rows


def _gather_nd(node: Node, facts: Facts) -> Fact:
    rows, batch_axes = facts.stacked(operand(node, 1)), node.attrs.get("batch_dims", 0)
    require(rows.axis < _rank(node, 1) - 1)
    if rows.axis < batch_axes:
        require(facts[node.inputs[0]] == rows)
    else:
        facts.require_shared(node.inputs[:1])
    return rows


RULES: dict[str, Rule] = {
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherElements": _by_element,
    "GatherND": _gather_nd,
    "Pad": _pad,
    "Reshape": _reshape,
    "ScatterElements": _by_element,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}

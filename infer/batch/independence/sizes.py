"""Follows the number of rows through shape arithmetic."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from modelio.converters.onnx.ir.folding import evaluate, items_of, static_size
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.infer.batch.independence.facts import (
    SHARED,
    Fact,
    Facts,
    NotProved,
    Scaled,
    Shared,
    Sizes,
    Stacked,
    dims,
    operand,
    require,
)

_MOVES = frozenset("Identity Concat Gather Reshape Slice Squeeze Unsqueeze".split())
_COMPARISONS = frozenset("Equal Less LessOrEqual Greater GreaterOrEqual".split())
_ARITHMETIC = _COMPARISONS | {"Abs", "Add", "Sub", "Mul", "Div", "Mod", "Where"}
_MAX_ENTRIES = 64


def is_arithmetic(node: Node) -> bool:
    """Whether it computes with sizes, rather than making a tensor of some size."""
    return node.op in _MOVES or node.op in _ARITHMETIC or node.op == "Cast"


def fold(node: Node, facts: Facts) -> None:
    """Compute a node from constants and from the values that the proof has found."""
    arrays = [tensor and facts.values.get(tensor, tensor.const) for tensor in node.inputs]
    is_new = any(tensor in facts.values for tensor in node.inputs)
    if not is_new or any(array is None for array in arrays) or not (is_arithmetic(node) or node.op == "Not"):
        return
    if (value := evaluate(node.op, arrays, node.attrs)) is not None:
        facts.values[node.outputs[0]] = np.asarray(value)


def entries(vector: Tensor, facts: Facts) -> tuple[Scaled | None, ...]:
    fact = facts[vector]
    if isinstance(fact, Sizes):
        return fact.entries
    count = static_size(vector.shape)
    if not isinstance(fact, Shared) or count is None or count > _MAX_ENTRIES:
        raise NotProved
    return (None,) * count


def known_values(vector: Tensor) -> tuple[int | None, ...]:
    if (values := items_of(vector)) is None:
        raise NotProved
    return values


def scaled_axes(vector: Tensor, facts: Facts) -> list[Stacked]:
    """Where a tensor of this shape would hold its rows."""
    return [Stacked(axis, entry.length) for axis, entry in enumerate(entries(vector, facts)) if entry]


def result(node: Node, facts: Facts) -> Fact:
    if node.op == "Shape":
        found = _shape(node, facts)
    elif node.op == "Cast":
        require(node.outputs[0].dtype in ("int32", "int64"))
        found = list(entries(operand(node, 0), facts))
    elif node.op in _MOVES:
        found = _moved(node, facts)
    else:
        found = _computed(node, facts)
    return Sizes(tuple(found)) if any(found) else SHARED


def _shape(node: Node, facts: Facts) -> list[Scaled | None]:
    source = operand(node, 0)
    if isinstance(facts[source], Sizes):
        return []
    rows = facts.stacked(source)
    axes = range(len(dims(source)))[node.attrs.get("start", 0) : node.attrs.get("end")]
    return [Scaled(rows.length) if axis == rows.axis else None for axis in axes]


def _as_array(values: tuple[object, ...], tensor: Tensor) -> np.ndarray:
    return np.array(values, object).reshape([size or 0 for size in dims(tensor)])


def _moved(node: Node, facts: Facts) -> list[Scaled | None]:
    count = len(node.inputs) if node.op == "Concat" else 1
    data, settings = [operand(node, n) for n in range(count)], node.inputs[count:]
    require(all(tensor is None or tensor.const is not None for tensor in settings))
    arrays = [_as_array(entries(tensor, facts), tensor) for tensor in data]
    numbered, start = [], 0
    for array in arrays:
        numbered.append(np.arange(start, start + array.size).reshape(array.shape))
        start += array.size
    moved = evaluate(node.op, [*numbered, *(tensor and tensor.const for tensor in settings)], node.attrs)
    require(moved is not None and np.shape(moved) == node.outputs[0].shape)
    listed = [entry for array in arrays for entry in array.flat]
    return [listed[place] for place in np.ravel(moved)]


def _computed(node: Node, facts: Facts) -> list[Scaled | None]:
    require(static_size(node.outputs[0].shape) is not None)
    columns = []
    for tensor in (operand(node, n) for n in range(len(node.inputs))):
        values = facts.values[tensor].reshape(-1).tolist() if tensor in facts.values else known_values(tensor)
        pairs = zip(entries(tensor, facts), values)
        columns.append(_as_array(tuple(scaled or value for scaled, value in pairs), tensor))
    found = [_entry(node.op, *terms) for terms in np.broadcast(*columns)]
    if all(entry == Scaled(0) for entry in found):
        facts.values[node.outputs[0]] = _as_array((0,) * len(found), node.outputs[0]).astype(node.outputs[0].dtype)
        return []
    return found


def _entry(op: str, *terms: Scaled | int | None) -> Scaled | None:
    """A term is scaled, or a known number, or None for a shared number that only the run knows."""
    if not any(isinstance(term, Scaled) for term in terms):
        return None
    match op, terms:
        case "Mul", (Scaled(length), int() | None as factor) | (int() | None as factor, Scaled(length)):
            return Scaled(_product(length, factor))
        case "Add" | "Sub", (Scaled() as size, 0):
            return size
        case "Sub", (Scaled(int() as length), Scaled(int() as less)):
            return Scaled(length - less)
        case "Mod", (Scaled(int() as length), int() as divisor) if divisor > 0 and length % divisor == 0:
            return Scaled(0)
        case "Div", (Scaled() as size, 1):
            return size
        case "Div", (Scaled(), Scaled()):
            return None
        case "Div", (Scaled(int() as length), int() as divisor) if divisor > 0 and length % divisor == 0:
            return Scaled(length // divisor)
        case "Abs", (Scaled(int() as length),):
            return Scaled(abs(length))
        case "Where", (bool() as condition, first, second):
            chosen = first if condition else second
            return chosen if isinstance(chosen, Scaled) else None
        case _, (Scaled(), 0) if op in _COMPARISONS:  # the number of rows does not change a sign
            return None
    raise NotProved


def _product(length: Hashable, factor: int | None) -> Hashable:
    if factor == 1:
        return length
    if isinstance(length, int) and factor is not None:
        return length * factor
    return object()

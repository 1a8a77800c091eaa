"""The values of small nodes whose inputs are constant, so that rules can read shapes and settings."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from modelio.converters.onnx.ir.graph import Shape, Tensor
from modelio.model import dtypes

MAX_ELEMENTS = 4096  # larger constants are left to ONNX Runtime


@dataclass(frozen=True, slots=True)
class SizeOf:
    tensor: Tensor
    axis: int


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind == "f":
        return a / b
    if not b.all():
        raise ValueError("division by zero")
    return (a - np.fmod(a, b)) // b


def _reshape(x: np.ndarray, shape: np.ndarray, allowzero: int = 0) -> np.ndarray:
    return x.reshape([x.shape[n] if size == 0 and not allowzero else size for n, size in enumerate(shape)])


def slice_of(start: int, end: int, step: int, size: int) -> slice:
    """ONNX's Slice as Python's: they differ only where a backward slice starts before the first element."""
    return slice(max(start, -size) if step < 0 else start, end, step)


def _slice(x: np.ndarray, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> np.ndarray:
    index = [slice(None)] * x.ndim
    for n, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice_of(int(starts[n]), int(ends[n]), 1 if steps is None else int(steps[n]), x.shape[axis])
    return x[tuple(index)]


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(x: np.ndarray, axes: Any = None, keepdims: int = 1) -> Any:
        return function(x, axis=tuple(axes) if axes is not None and len(axes) else None, keepdims=bool(keepdims))

    return reduce


# Ops that only move their first input's elements (Concat: every input's), so that they also work on `items`.
_MOVES: dict[str, Callable[..., Any]] = {
    "Identity": lambda x: x,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda x, axes=None: np.squeeze(x, None if axes is None else tuple(axes)),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
}
_FOLDS: dict[str, Callable[..., Any]] = _MOVES | {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": lambda x, to: x.astype(dtypes.to_numpy(dtypes.FROM_ONNX[to])),
    "Ceil": np.ceil,
    "ConstantOfShape": lambda shape, value: np.full(shape, value.reshape(())),
    "Div": _divide,
    "Equal": np.equal,
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "MatMul": lambda a, b: a @ b if a.dtype == "float32" else None,
    "Max": lambda *parts: functools.reduce(np.maximum, parts),
    "Min": lambda *parts: functools.reduce(np.minimum, parts),
    "Mod": lambda a, b, fmod=0: np.fmod(a, b) if fmod else np.mod(a, b),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Range": lambda start, end, step: np.arange(start, end, step) if start.dtype.kind == "i" else None,
    "ReduceMax": _reduction(np.max),
    "ReduceMin": _reduction(np.min),
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Where": np.where,
}
FOLDED = tuple(_FOLDS)


def fold(
    op: str, inputs: Sequence[Tensor | None], attrs: dict[str, Any], result: Tensor, limit: int = MAX_ELEMENTS
) -> np.ndarray | None:
    """The value of a node's only result, where that is small and can be known now."""
    size = static_size(result.shape)
    if op not in _FOLDS or size is None or size > limit:
        return None
    if any(t is not None and (t.const is None or t.const.size > limit) for t in inputs):
        return None
    value = evaluate(op, [t and _computable(t) for t in inputs], attrs)
    return None if value is None else np.asarray(value, dtypes.to_numpy(result.dtype))


def _computable(x: Tensor) -> np.ndarray | None:
    """NumPy would round a sum of bfloat16 numbers at every step."""
    return x.const.astype("float32") if x.const is not None and dtypes.is_foreign(x.dtype) else x.const


def known_items(op: str, inputs: Sequence[Tensor | None], attrs: dict[str, Any], result: Tensor) -> Shape | None:
    """The entries of a short integer vector that survive a move, such as the fixed sizes of a dynamic shape."""
    size = static_size(result.shape)
    if result.dtype not in ("int32", "int64") or size is None or size > 32 or result.rank > 1 or not inputs[0]:
        return None
    if op == "Cast":
        return inputs[0].items if inputs[0].dtype in ("int32", "int64") else None
    return _moved(op, inputs, attrs, items_of)


def _moved(
    op: str, inputs: Sequence[Tensor | None], attrs: dict[str, Any], entries: Callable[[Tensor], Any]
) -> tuple[Any, ...] | None:
    """Where an op that moves elements puts the `entries` of its short inputs."""
    if op not in _MOVES:
        return None
    data = inputs if op == "Concat" else inputs[:1]
    settings = inputs[len(data) :]
    if any(t is not None and t.const is None for t in settings):
        return None
    if any(t is None or (static_size(t.shape) or 33) > 32 for t in data):
        return None
    arrays = [np.array(entries(t), object).reshape(t.dims) for t in data if t]  # type: ignore[arg-type]
    moved = evaluate(op, [*arrays, *(t and t.const for t in settings)], attrs)
    return None if moved is None else tuple(np.asarray(moved, object).reshape(-1))


def size_sources(vector: Tensor, depth: int = 8) -> list[Any]:
    """For each entry of a short vector: the tensor and axis whose size it is, as a `SizeOf`, or else None."""
    node, unknown = vector.node, [None] * len(items_of(vector) or ())
    if node is None or not depth or not 0 < len(unknown) <= 32 or (source := node.inputs[0]) is None:
        return unknown
    if node.op == "Shape" and source.shape is not None:
        return [SizeOf(source, axis) for axis in range(source.rank)[node.attrs.get("start", 0) : node.attrs.get("end")]]
    if node.op == "Cast" and vector.dtype in ("int32", "int64"):
        return size_sources(source, depth - 1)
    moved = _moved(node.op, node.inputs, node.attrs, lambda part: size_sources(part, depth - 1))
    return unknown if moved is None else list(moved)


def items_of(vector: Tensor) -> Shape | None:
    """What is known of each entry of an integer vector; None if even its length is unknown."""
    if vector.const is not None:
        return tuple(vector.const.reshape(-1).tolist())
    size = static_size(vector.shape)
    return vector.items or (None if size is None else (None,) * size)


def static_size(shape: Shape | None) -> int | None:
    return None if shape is None or None in shape else math.prod(size or 0 for size in shape)


def evaluate(op: str, arrays: list[Any], attrs: dict[str, Any]) -> Any:
    try:
        with np.errstate(all="ignore"):
            return _FOLDS[op](*arrays, **attrs)
    except (ValueError, IndexError, TypeError):
        return None  # the node stays, and fails when and if it runs

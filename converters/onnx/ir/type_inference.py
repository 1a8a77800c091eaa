"""The dtypes and shapes of a node's results."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from modelio.converters.onnx.ir.folding import items_of, static_size
from modelio.converters.onnx.ir.graph import OPSET, Shape, Tensor
from modelio.errors import UnsupportedError
from modelio.model import dtypes

_COMPARISONS = frozenset("Equal Less LessOrEqual Greater GreaterOrEqual".split())
BROADCASTING = _COMPARISONS | frozenset("Add Sub Mul Div Mod Max Min And Or Xor".split())
SHAPE_KEEPING = frozenset(
    """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Clip Cos Cosh CumSum Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu
    Log LogSoftmax Neg Not Reciprocal Relu Round Sigmoid Sign Sin Sinh Softmax Softplus Sqrt Tan Tanh
    """.split()
)
_SMALL = 64  # constants up to this size may steer a shape

_Type = tuple[str, Shape | None, bool]


def infer(op: str, inputs: Sequence[Tensor | None], attrs: dict[str, Any], count: int) -> list[Tensor]:
    """New tensors for the results of a node."""
    given = [tensor for tensor in inputs if tensor is not None]
    if op in BROADCASTING:
        return [Tensor("bool" if op in _COMPARISONS else given[0].dtype, broadcast(*(t.shape for t in given)))]
    if op in SHAPE_KEEPING or op == "Identity":
        return [Tensor(given[0].dtype, given[0].shape, is_sequence=given[0].is_sequence)]
    if op == "Where":
        return [Tensor(given[1].dtype, broadcast(*(t.shape for t in given)))]
    if op == "Cast":
        return [Tensor(dtypes.FROM_ONNX[attrs["to"]], given[0].shape)]
    if op == "Reshape":
        return [Tensor(given[0].dtype, _reshaped(given[0].shape, items_of(given[1]), attrs.get("allowzero", 0)))]
    if op == "Expand":
        return [Tensor(given[0].dtype, broadcast(given[0].shape, items_of(given[1])))]
    if op == "ConstantOfShape":
        return [Tensor(attrs["value"].dtype.name, items_of(given[0]))]
    found = _ask_onnx(op, tuple(t and _describe(t) for t in inputs), freeze(attrs), count)
    results = [Tensor(dtype, shape, is_sequence=is_sequence) for dtype, shape, is_sequence in found]
    _refine(op, inputs, results)
    return results


def broadcast(*shapes: Shape | None) -> Shape | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    rank = max(map(len, known))
    merged = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in known)):
        fixed = set(sizes) - {1, None}
        if len(fixed) > 1:
            raise UnsupportedError(f"shapes {' and '.join(map(show_shape, known))} do not broadcast")
        merged.append(fixed.pop() if fixed else None if None in sizes else 1)
    return tuple(merged)


def common_shape(a: Shape | None, b: Shape | None) -> Shape | None:
    """What is true of a tensor that has either shape."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(m if m == n else None for m, n in zip(a, b))


def show_shape(shape: Shape) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def _reshaped(source: Shape | None, target: Shape | None, allowzero: int) -> Shape | None:
    if target is None:
        return None
    copied = [n for n, size in enumerate(target) if size == 0 and not allowzero]
    sizes = [None if size == -1 else size for size in target]
    if source is None or any(n >= len(source) for n in copied):
        return tuple(None if n in copied else size for n, size in enumerate(sizes))
    have = static_size(tuple(size for n, size in enumerate(source) if n not in copied))
    others = static_size(tuple(size for n, size in enumerate(target) if n not in copied and size != -1))
    if -1 in target and have is not None and others:
        sizes[target.index(-1)] = have // others
    for n in copied:
        sizes[n] = source[n]
    before, after = static_size(source), static_size(tuple(sizes))
    if before is not None and after is not None and before != after:
        raise UnsupportedError(f"a tensor of shape {show_shape(source)} cannot take shape {show_shape(target)}")
    return tuple(sizes)


def _refine(op: str, inputs: Sequence[Tensor | None], results: list[Tensor]) -> None:
    """Add what ONNX's own inference gives up on when a setting is not constant."""
    x = inputs[0] if inputs else None
    if x is None or x.shape is None:
        return
    settings = [t and items_of(t) for t in inputs[1:] if op in ("Slice", "Tile", "Pad")]
    if op == "Slice" and len(settings) > 2 and (axes := settings[2]) and None not in axes:
        cut = {(axis or 0) % x.rank for axis in axes}
        inferred = results[0].shape or (None,) * x.rank
        results[0].shape = tuple(inferred[n] if n in cut else size for n, size in enumerate(x.shape))
    elif op == "Tile" and (times := settings[0]) and len(times) == x.rank:
        results[0].shape = tuple(static_size(pair) for pair in zip(x.shape, times))
    elif op == "Pad" and (pads := settings[0]) and len(pads) == 2 * x.rank and not any(inputs[3:]):
        parts = zip(x.shape, pads, pads[x.rank :])
        results[0].shape = tuple(None if None in part else sum(size or 0 for size in part) for part in parts)
    elif op in ("Slice", "Split", "Pad", "Tile", "Resize", "TopK"):
        for result in results:
            result.shape = (None,) * x.rank if result.shape is None else result.shape


def freeze(attrs: dict[str, Any]) -> tuple[tuple[str, Hashable], ...]:
    def frozen(value: Any) -> Hashable:
        if isinstance(value, np.ndarray):
            return _Bytes((value.dtype.name, value.shape, value.tobytes()))
        return tuple(value) if isinstance(value, list) else value

    return tuple((name, frozen(value)) for name, value in attrs.items())


class _Bytes(tuple[str, tuple[int, ...], bytes]):
    """An array in hashable form."""

    def array(self) -> np.ndarray:
        return np.frombuffer(self[2], dtypes.to_numpy(self[0])).reshape(self[1])


def _describe(tensor: Tensor) -> tuple[_Type, _Bytes | None]:
    value = tensor.const
    steers = value is not None and value.ndim < 2 and value.size <= _SMALL and not tensor.is_param
    data = _Bytes((tensor.dtype, value.shape, value.tobytes())) if steers and value is not None else None
    return (tensor.dtype, tensor.shape, tensor.is_sequence), data


@functools.lru_cache(maxsize=8192)
def _ask_onnx(op: str, inputs: tuple[Any, ...], attrs: tuple[tuple[str, Any], ...], count: int) -> list[_Type]:
    import onnx

    from modelio.converters.onnx.ir import protos

    names = [f"i{n}" if given else "" for n, given in enumerate(inputs)]
    node = onnx.NodeProto(op_type=op, input=names, output=[f"o{n}" for n in range(count)])
    for name, value in attrs:
        node.attribute.append(protos.attribute(op, name, value.array() if isinstance(value, _Bytes) else value))
    types = {name: protos.type_proto(*given[0]) for name, given in zip(names, inputs) if given}
    data = {name: protos.tensor_proto(given[1].array()) for name, given in zip(names, inputs) if given and given[1]}
    try:
        found = onnx.shape_inference.infer_node_outputs(protos.schema(op), node, types, data, opset_imports=_opsets())
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        described = ", ".join(f"{g[0][0]}{show_shape(g[0][1] or ())}" for g in inputs if g)
        raise UnsupportedError(f"its operands do not fit together ({op} of {described}: {error})") from None
    return [protos.read_type(found[name]) if name in found else (inputs[0][0][0], None, False) for name in node.output]


@functools.cache
def _opsets() -> list[Any]:
    import onnx

    return [onnx.OperatorSetIdProto(domain="", version=OPSET)]

"""Takes a finished opset-21 graph down to an older opset, so that the lowering rules need know only one.

First, ops that the opset lacks are built from older ones. Then each node is respelt and held against the opset's
own schema; one that does not fit is refused, with the opset that it needs.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator

import numpy as np
import onnx

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir import protos
from modelio.converters.onnx.ir.folding import items_of
from modelio.converters.onnx.ir.graph import OPSET, Graph, Node, Tensor
from modelio.converters.onnx.rewrites.engine import Pattern, View, apply_patterns, operands
from modelio.errors import UnsupportedError
from modelio.model import dtypes

OLDEST_OPSET = 13
_SHOWN_OPS = 8


class OpsetError(UnsupportedError):
    """The model fits only `needed` or a later opset."""

    needed = OPSET


def check_opset(opset: int) -> None:
    if not isinstance(opset, int | np.integer) or not OLDEST_OPSET <= opset <= OPSET:
        raise UnsupportedError(f"Opset {opset!r} is not supported; use one from {OLDEST_OPSET} to {OPSET}.")


def to_opset(graph: Graph, opset: int) -> None:
    """After this the graph is only fit to be serialized."""
    if opset == OPSET:
        return
    apply_patterns(graph, [(ops, pattern) for ops, since, pattern in _REPLACEMENTS if opset < since])
    needs: dict[str, tuple[int, str]] = {}
    for node, needed, what in _misfits(graph, opset):
        kind, culprit = (node.origin.op, str(node.origin)) if node.origin else (what, "the model")
        needs[kind] = max(needs.get(kind, (0, "")), (needed, f"{culprit} needs opset {needed} ({what})"), key=_first)
    if needs:
        found = sorted(needs.values(), key=_first, reverse=True)
        causes = "; ".join(cause for _, cause in found[:_SHOWN_OPS])
        if len(found) > _SHOWN_OPS:
            causes += "; and more"
        error = OpsetError(f"The model does not fit opset {opset}: {causes}. Use opset {found[0][0]} or later.")
        error.needed = found[0][0]
        raise error
    for node in graph.walk():
        respelt = _respelt(node, opset)
        node.inputs, node.attrs = respelt.inputs, respelt.attrs


def _first(pair: tuple[int, str]) -> int:
    return pair[0]


def _misfits(graph: Graph, opset: int) -> Iterator[tuple[Node, int, str]]:
    for node in graph.walk():
        if not node.domain and not _fits(node, opset):
            yield node, next(n for n in range(opset + 1, OPSET + 1) if n == OPSET or _fits(node, n)), f"ONNX {node.op}"
        if opset < 14 and any(map(_hands_on_a_sequence, node.subgraphs())):
            yield node, 14, "ONNX Identity of a sequence"


def _hands_on_a_sequence(graph: Graph) -> bool:
    sequences = [tensor for tensor in graph.outputs if tensor.is_sequence]
    made = {tensor for node in graph.nodes for tensor in node.outputs}
    return len(made.intersection(sequences)) < len(sequences)


@functools.cache
def _schema(op: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, opset)
    except onnx.defs.SchemaError:
        return None


def _respelt(node: Node, opset: int) -> Node:
    """A copy with the opset's way of saying the same, where it has one."""
    schema = None if node.domain else _schema(node.op, opset)
    if schema is None:
        return node
    inputs, attrs = list(node.inputs), dict(node.attrs)
    for name, attribute in protos.schema(node.op).attributes.items():
        default = attribute.default_value
        if name not in schema.attributes and default.type == default.INT and attrs.get(name) == default.i:
            del attrs[name]
    setting = inputs[-1].const if len(inputs) > 1 and inputs[-1] else None
    if node.op.startswith("Reduce") and "axes" in schema.attributes and setting is not None and setting.size:
        inputs, attrs["axes"] = inputs[:1], setting.tolist()
    elif node.op == "DFT" and opset < 20 and len(inputs) == 3 and setting is not None:
        inputs, attrs["axis"] = inputs[:2] if inputs[1] else inputs[:1], int(setting)
    elif node.op == "Split" and opset < 18:
        attrs.pop("num_outputs", None)  # the rules use it for equal parts only
    elif node.op == "GridSample" and opset < 20:
        attrs["mode"] = {"nearest": "nearest", "cubic": "bicubic"}.get(attrs.get("mode", ""), "bilinear")
    elif node.op == "RoiAlign" and opset < 16 and attrs.get("coordinate_transformation_mode") == "output_half_pixel":
        del attrs["coordinate_transformation_mode"]
    return dataclasses.replace(node, inputs=inputs, attrs=attrs)


def _fits(node: Node, opset: int) -> bool:
    schema, node = _schema(node.op, opset), _respelt(node, opset)
    if schema is None or opset < _needed_for_values(node):
        return False
    if not node.attrs.keys() <= schema.attributes.keys() or len(node.inputs) > schema.max_input:
        return False
    for formals, tensors in ((schema.inputs, node.inputs), (schema.outputs, node.outputs)):
        for position, tensor in enumerate(tensors):
            if tensor and _type_name(tensor) not in formals[min(position, len(formals) - 1)].types:
                return False
    return True


def _needed_for_values(node: Node) -> int:
    """What a schema does not show: the values and ranks that an op has taken only since some opset."""
    if node.attrs.get("reduction") in ("max", "min"):
        return 18
    if node.attrs.get("mode") == "wrap" or node.attrs.get("coordinate_transformation_mode") == "half_pixel_symmetric":
        return 19
    if node.op == "GridSample" and (len(operands(node)[0].shape or ()) != 4 or node.outputs[0].dtype == "float64"):
        return 20  # for float64, ONNX Runtime has no older kernel
    return OLDEST_OPSET


def _type_name(tensor: Tensor) -> str:
    name = f"tensor({onnx.TensorProto.DataType.Name(dtypes.TO_ONNX[tensor.dtype]).lower()})"
    return f"seq({name})" if tensor.is_sequence else name


def _gelu(node: Node, _: View) -> Tensor:
    (x,) = operands(node)
    if node.attrs.get("approximate") == "tanh":
        return x * (g.op("Tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5
    return x * (g.op("Erf", x / math.sqrt(2)) + 1) * 0.5


def _hard_swish(node: Node, _: View) -> Tensor:
    (x,) = operands(node)
    return x * g.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)


def _layer_norm(node: Node, _: View) -> Tensor | None:
    x, scale, *bias = operands(node)
    if len(node.outputs) > 1 or x.shape is None:
        return None
    axes = range(node.attrs.get("axis", -1) % x.rank, x.rank)
    wide = x if x.dtype == "float64" else g.cast(x, "float32")
    centered = wide - g.reduce("Mean", wide, axes, keepdim=True)
    variance = g.reduce("Mean", g.op("Pow", centered, 2.0), axes, keepdim=True)
    y = g.cast(centered / g.op("Sqrt", variance + node.attrs.get("epsilon", 1e-5)), x.dtype) * scale
    return y + bias[0] if bias else y


def _part_of_shape(node: Node, _: View) -> Tensor | None:
    if not node.attrs:
        return None
    return g.narrow(g.shape(operands(node)[0]), 0, node.attrs.get("start", 0), node.attrs.get("end", g.END))


def _reshape(node: Node, _: View) -> Tensor | None:
    """Without `allowzero`, a 0 copies a size. So the first 0 is inferred, and any others are expanded from 1."""
    if not node.attrs.get("allowzero"):
        return None
    x, target = operands(node)
    known = items_of(target)
    if (x.shape is not None and all(x.shape)) or (known and -1 in known):  # no size can be 0
        return g.op("Reshape", x, target)
    zero = g.cast(g.equal(target, 0), "int64")
    if known is not None and sum(not size for size in known) <= 1:
        return g.op("Reshape", x, target - zero)
    first = zero * g.cast(g.equal(g.cumsum(zero), 1), "int64")
    return g.op("Expand", g.op("Reshape", x, target + zero - first * 2), 1 - zero)


def _triangle(node: Node, _: View) -> Tensor:
    x, *shift = operands(node)
    diagonal = g.arange(g.dim(x, -1)) - g.unsqueeze(g.arange(g.dim(x, -2)), 1)
    edge = g.scalar(shift[0] if shift else 0, "int64")
    return g.where(diagonal >= edge if node.attrs.get("upper", 1) else diagonal <= edge, x, g.const(0, x.dtype))


def _counting_scatter(node: Node, _: View) -> Tensor | None:
    """Sorted by place, each place's total is a difference of running sums, which is exact for integers only."""
    data, places, amounts = operands(node)
    if node.attrs.get("reduction") != "add" or not dtypes.is_integer(data.dtype) or len(data.shape or ()) != 1:
        return None
    size, places = g.dim(data, 0), g.cast(places, "int64")
    places = g.ints([g.where(places < 0, places + size, places), size])  # one spare place, so that none is empty
    places, order = g.ops("TopK", 2, places, g.shape(places), largest=0)
    sums = g.cumsum(g.gather(g.ints([amounts, 0]), order))
    ends = g.true_indices(g.narrow(places, 0, 0, -1) < g.narrow(places, 0, 1))
    reached = g.ints([0, g.gather(sums, ends)])
    totals = g.cast(g.narrow(reached, 0, 1) - g.narrow(reached, 0, 0, -1), data.dtype)
    distinct = g.gather(places, ends)
    return g.op("ScatterElements", data, distinct, g.gather(data, distinct) + totals)


def _integer_relu(node: Node, _: View) -> Tensor | None:
    (x,) = operands(node)
    return g.maximum(x, 0) if dtypes.is_integer(x.dtype) else None


def _computed_in(wider: str, narrow: str) -> Pattern:
    def widen(node: Node, _: View) -> Tensor | None:
        inputs, result = operands(node), node.outputs[0]
        if inputs[0].dtype not in narrow.split() or len(node.outputs) > 1:
            return None
        inputs = [g.cast(tensor, wider) if tensor.dtype == inputs[0].dtype else tensor for tensor in inputs]
        return g.cast(g.op(node.op, *inputs, **node.attrs), result.dtype)

    return widen


# Ops, the first opset in which they need no help, and what stands in for them before it.
_REPLACEMENTS: list[tuple[str, int, Pattern]] = [
    ("Pad", 21, _computed_in("float32", "bfloat16")),
    ("Gelu", 20, _gelu),
    ("IsInf IsNaN", 20, _computed_in("float32", "float16 bfloat16")),
    ("ReduceMax ReduceMin", 20, _computed_in("int32", "bool")),
    ("LayerNormalization", 17, _layer_norm),
    ("ScatterElements", 16, _counting_scatter),
    ("Shape", 15, _part_of_shape),
    ("BatchNormalization", 15, _computed_in("float32", "float16")),
    ("HardSwish", 14, _hard_swish),
    ("Reshape", 14, _reshape),
    ("Trilu", 14, _triangle),
    ("Relu", 14, _integer_relu),
    ("Add Sub Mul Div", 14, _computed_in("int32", "int8 uint8 int16 uint16")),
    ("CumSum", 14, _computed_in("float32", "float16 bfloat16")),
]

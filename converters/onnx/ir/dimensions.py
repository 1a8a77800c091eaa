"""Names for the sizes that only a run will tell, such that sizes of one name are certain to be equal.

Runtimes plan their memory by these names, so a size that cannot be shown to equal another gets its own.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import TypeAlias

import onnx

from modelio.converters.onnx.ir import protos
from modelio.converters.onnx.ir.folding import SizeOf, items_of, size_sources
from modelio.converters.onnx.ir.graph import Graph, Node, Tensor
from modelio.converters.onnx.ir.type_inference import BROADCASTING, SHAPE_KEEPING

Dim: TypeAlias = int | str
NamedShapes: TypeAlias = dict[Tensor, tuple[Dim, ...]]

_WINDOWS = ("Conv", "MaxPool", "AveragePool")
_MAX_SETTING = 64


def named_shapes(graph: Graph, output_names: Sequence[str]) -> NamedShapes:
    """For the main graph's tensors of known rank. A size is called after the first input or output that has it."""
    naming = _Naming()
    for tensor in graph.inputs:
        naming.note(tensor, [])
    for node in graph.nodes:
        found = naming.results_of(node)
        for position, tensor in enumerate(node.outputs):
            naming.note(tensor, found[position] if position < len(found) else [])
    ports = [(tensor.name, tensor) for tensor in graph.inputs] + list(zip(output_names, graph.outputs))
    names: dict[Dim, Dim] = {}
    for port, tensor in ports:
        for axis, size in enumerate(naming.shapes.get(tensor, ())):
            if isinstance(size, str):
                names.setdefault(size, f"{port}_dim{axis}")
    return {tensor: tuple(names.get(size, size) for size in shape) for tensor, shape in naming.shapes.items()}


class _Naming:
    def __init__(self) -> None:
        self.shapes: NamedShapes = {}
        self.symbols: dict[Hashable, str] = {}
        self.factors: dict[Dim, tuple[Dim, ...]] = {}  # of the sizes that are products of others

    def symbol(self, formula: Hashable) -> str:
        return self.symbols.setdefault(formula, f"size{len(self.symbols)}")

    def note(self, tensor: Tensor, found: Sequence[Dim | None]) -> None:
        if tensor.shape is None or tensor.is_sequence:
            return
        sizes: list[Dim] = []
        for axis, size in enumerate(tensor.shape):
            name = found[axis] if len(found) == tensor.rank else None
            if size is not None:
                sizes.append(size)
            else:
                sizes.append(name if isinstance(name, str) else self.symbol((tensor, axis)))
        self.shapes[tensor] = tuple(sizes)

    def of(self, tensor: Tensor) -> tuple[Dim, ...] | None:
        return tensor.const.shape if tensor.const is not None else self.shapes.get(tensor)

    def results_of(self, node: Node) -> Sequence[Sequence[Dim | None]]:
        """What can be shown of each result's sizes."""
        given = [tensor for tensor in node.inputs if tensor is not None]
        shapes = [shape for tensor in given if (shape := self.of(tensor)) is not None]
        is_open = any(tensor.shape is not None and None in tensor.shape for tensor in node.outputs)
        if not is_open or not given or len(shapes) < len(given) or node.domain or node.subgraphs():
            return []
        if node.op in SHAPE_KEEPING or node.op == "Cast":
            return shapes[:1]
        if node.op in BROADCASTING or node.op in ("Where", "Pow"):
            return [self.broadcast(shapes)]
        if node.op == "Expand":
            target = self.entries(given[1])
            return [] if target is None else [self.broadcast([shapes[0], target])]
        if node.op == "Reshape":
            return [self.reshaped(shapes[0], given[1], bool(node.attrs.get("allowzero")))]
        if node.op in _WINDOWS and "kernel_shape" in node.attrs and "auto_pad" not in node.attrs:
            channels = shapes[1][0] if node.op == "Conv" else shapes[0][1]
            return [[shapes[0][0], channels, *self.after_windows(node, shapes[0][2:])]]
        if node.op == "Resize" and len(node.inputs) == 3 and (scales := given[-1].const) is not None:
            pairs = zip(shapes[0], scales.tolist())
            return [[size if scale == 1 else self.symbol(("scaled", size, scale)) for size, scale in pairs]]
        if node.op == "Resize":
            return [self.entries(given[-1]) or []] if len(node.inputs) == 4 else []
        if node.op == "MatMul" and min(map(len, shapes)) >= 2:
            return [[*self.broadcast([shape[:-2] for shape in shapes]), shapes[0][-2], shapes[1][-1]]]
        return self.ask_onnx(node)

    def entries(self, vector: Tensor) -> list[Dim] | None:
        """The values of a list of sizes."""
        known = items_of(vector)
        if known is None:
            return None
        found: list[Dim] = []
        for position, (item, source) in enumerate(zip(known, size_sources(vector))):
            if item is not None:
                found.append(item)
            elif isinstance(source, SizeOf) and source.tensor in self.shapes:
                found.append(self.shapes[source.tensor][source.axis])
            else:
                found.append(self.symbol((vector, "entry", position)))
        return found

    def broadcast(self, shapes: Sequence[Sequence[Dim]]) -> list[Dim | None]:
        found: list[Dim | None] = []
        for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
            names = frozenset(sizes) - {1}
            if len(names) == 1:
                found.insert(0, *names)
            else:
                found.insert(0, self.symbol(("broadcast", names)))
        return found

    def reshaped(self, source: Sequence[Dim], vector: Tensor, allowzero: bool) -> list[Dim | None]:
        known, target = items_of(vector) or (), self.entries(vector) or []
        found: list[Dim | None] = []
        for axis, (item, size, origin) in enumerate(zip(known, target, size_sources(vector))):
            copied = source[axis] if axis < len(source) and not allowzero else None
            if item == 0 and not allowzero:
                found.append(copied)
            elif item is None and (origin is None or copied not in (None, size)):
                found.append(None)  # a computed entry may be -1, and one that is 0 would copy another size
            else:
                found.append(size)
        if -1 in found:
            others = [size for size in found if size != -1]
            found[found.index(-1)] = self.quotient(source, others)
        return found

    def quotient(self, sizes: Sequence[Dim], divisors: Sequence[Dim | None]) -> Dim | None:
        if None in divisors:
            return None
        above, below = (
            [factor for size in side if size is not None for factor in self.factors.get(size, (size,))]
            for side in (sizes, divisors)
        )
        top, bottom = (math.prod(size for size in side if isinstance(size, int)) for side in (above, below))
        left = collections.Counter(size for size in above if isinstance(size, str))
        left.subtract(size for size in below if isinstance(size, str))
        if not bottom or top % bottom or min(left.values(), default=0) < 0:
            return None
        factors: tuple[Dim, ...] = tuple(sorted(left.elements()))
        if top != bottom:
            factors += (top // bottom,)
        if len(factors) == 1:
            return factors[0]
        product = self.symbol(("product", factors))
        self.factors[product] = factors
        return product

    def after_windows(self, node: Node, sizes: Sequence[Dim]) -> list[Dim]:
        count, found = len(sizes), []
        pads = node.attrs.get("pads", [0] * 2 * count)
        strides, dilations = (node.attrs.get(name, [1] * count) for name in ("strides", "dilations"))
        for axis, (size, window) in enumerate(zip(sizes, node.attrs["kernel_shape"])):
            lost = dilations[axis] * (window - 1) - pads[axis] - pads[axis + count]
            formula = (node.op == "Conv", size, lost, strides[axis], node.attrs.get("ceil_mode", 0))
            found.append(size if (lost, strides[axis]) == (0, 1) else self.symbol(formula))
        return found

    def ask_onnx(self, node: Node) -> list[list[Dim | None]]:
        """ONNX's own inference hands on the names of the sizes that an op leaves alone."""
        names = [f"i{n}" if tensor else "" for n, tensor in enumerate(node.inputs)]
        proto = onnx.NodeProto(op_type=node.op, input=names, output=[f"o{n}" for n in range(len(node.outputs))])
        proto.attribute.extend(protos.attribute(node.op, name, value) for name, value in node.attrs.items())
        given = {name: tensor for name, tensor in zip(names, node.inputs) if tensor}
        types = {name: protos.type_proto(tensor.dtype, self.of(tensor)) for name, tensor in given.items()}
        small = {name: t.const for name, t in given.items() if t.const is not None and t.const.size <= _MAX_SETTING}
        data = {name: protos.tensor_proto(array) for name, array in small.items()}
        try:
            found = onnx.shape_inference.infer_node_outputs(protos.schema(node.op), proto, types, data)
        except onnx.shape_inference.InferenceError:
            return []  # the run will fail here, if it gets here
        shapes = [found[name].tensor_type.shape.dim if name in found else [] for name in proto.output]
        return [[size.dim_param or None for size in shape] for shape in shapes]

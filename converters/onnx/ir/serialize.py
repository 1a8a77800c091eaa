"""A graph as an ONNX ModelProto."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import onnx

import modelio
from modelio.converters.onnx.ir import protos
from modelio.converters.onnx.ir.graph import ON_CPU, OPSET, Graph, Node, Tensor
from modelio.converters.onnx.ir.nesting import outline_deep_blocks
from modelio.model import dtypes

SMALL_BYTES = 1024  # shape inference cannot read external data, so small constants stay inside


class Location(NamedTuple):
    """Where a constant's bytes lie outside the model."""

    file: str
    offset: int
    length: int


@dataclass
class Serialized:
    model: onnx.ModelProto
    nodes: list[Node]  # node k, and each tensor that it gives, has "_n{k}_" in its name


def serialize(
    graph: Graph,
    output_names: Sequence[str],
    place: Callable[[Tensor], Location | None] | None = None,
    opset: int = OPSET,
    shapes: Mapping[Tensor, Sequence[int | str]] | None = None,
) -> Serialized:
    """Inputs are called by their `name`. `place` says which constants are external data, and where.

    With `shapes`, which name the sizes of the main graph, every inner value has its type in the model too.
    """
    ir_version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    model = onnx.ModelProto(ir_version=ir_version, producer_name="modelio", producer_version=modelio.__version__)
    writer = _Writer(model.graph, place, shapes, {*output_names, *(tensor.name for tensor in graph.inputs)})
    writer.names.update((tensor, tensor.name) for tensor in graph.inputs)
    writer.write_graph(graph, model.graph, output_names)
    model.opset_import.add(domain="", version=opset)
    for domain in sorted({node.domain for node in writer.nodes} - {""}):
        model.opset_import.add(domain=domain, version=1)
    outline_deep_blocks(model)
    return Serialized(model, writer.nodes)


class _Writer:
    def __init__(
        self,
        root: onnx.GraphProto,
        place: Callable[[Tensor], Location | None] | None,
        shapes: Mapping[Tensor, Sequence[int | str]] | None,
        taken: set[str],
    ):
        self.root, self.place, self.shapes, self.taken = root, place, shapes, taken
        self.names: dict[Tensor, str] = {}
        self.nodes: list[Node] = []
        self.counter = itertools.count()

    def unique(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def name_of(self, tensor: Tensor) -> str:
        if tensor not in self.names:
            self.names[tensor] = self.unique(tensor.name or f"const_{next(self.counter)}")
            self.write_constant(tensor)
        return self.names[tensor]

    def write_constant(self, tensor: Tensor) -> None:
        assert tensor.const is not None, f"{tensor} is used outside the graph that makes it"
        location = self.place(tensor) if self.place else None
        if location is None:
            self.root.initializer.append(protos.tensor_proto(tensor.const, self.names[tensor]))
            return
        proto = self.root.initializer.add(
            name=self.names[tensor], data_type=dtypes.TO_ONNX[tensor.dtype], dims=tensor.const.shape
        )
        proto.data_location = onnx.TensorProto.EXTERNAL
        for key, value in zip(("location", "offset", "length"), location):
            proto.external_data.add(key=key, value=str(value))

    def write_graph(self, graph: Graph, proto: onnx.GraphProto, output_names: Sequence[str] | None = None) -> None:
        is_main = output_names is not None
        proto.name = "model" if is_main else f"block_{next(self.counter)}"
        for tensor in graph.inputs:
            if not is_main:
                self.names[tensor] = self.unique(f"carried_{next(self.counter)}")
            proto.input.append(self.value_info(self.names[tensor], tensor, is_main))
        if output_names is None:
            output_names = [self.unique(f"yielded_{next(self.counter)}") for _ in graph.outputs]
        made_here = {tensor for node in graph.nodes for tensor in node.outputs}
        for tensor, name in zip(graph.outputs, output_names):
            if tensor in made_here:
                self.names.setdefault(tensor, name)
        for node in graph.nodes:
            self.write_node(node, proto.node.add())
        for tensor, name in zip(graph.outputs, output_names):
            if self.name_of(tensor) != name and name not in (self.names[t] for t in graph.inputs):
                proto.node.add(op_type="Identity", input=[self.names[tensor]], output=[name])
            proto.output.append(self.value_info(name, tensor, is_main))
        if self.shapes is not None:
            inner = (t for node in graph.nodes for t in node.outputs if self.names[t] not in output_names)
            proto.value_info.extend(self.value_info(self.names[t], t, False) for t in inner if t.shape is not None)

    def write_node(self, node: Node, proto: onnx.NodeProto) -> None:
        proto.name = f"{node.origin.op if node.origin else node.op}_n{len(self.nodes)}_"
        if node.on_cpu:
            proto.name += ON_CPU
        self.nodes.append(node)
        proto.op_type = node.op
        if node.domain:
            proto.domain = node.domain
        proto.input.extend("" if tensor is None else self.name_of(tensor) for tensor in node.inputs)
        for index, tensor in enumerate(node.outputs):
            if tensor not in self.names:
                self.names[tensor] = self.unique(f"{proto.name}{index}")
            proto.output.append(self.names[tensor])
        for name, value in node.attrs.items():
            if isinstance(value, Graph):
                self.write_graph(value, proto.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g)
            else:
                proto.attribute.append(protos.attribute(node.op, name, value))

    def value_info(self, name: str, tensor: Tensor, is_port: bool) -> onnx.ValueInfoProto:
        shape: Sequence[int | str | None] | None = tensor.shape
        if self.shapes and tensor in self.shapes:
            shape = self.shapes[tensor]
        elif shape is not None and is_port:
            shape = [f"{name}_dim{axis}" if size is None else size for axis, size in enumerate(shape)]
        return onnx.ValueInfoProto(name=name, type=protos.type_proto(tensor.dtype, shape, tensor.is_sequence))

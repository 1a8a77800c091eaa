"""A graph as text, for people. It shows even a graph that the verifier rejects.

graph(%x: float32[?, 4]) {
  %0: float32[?, 2] = MatMul(%x, @w: float32[4, 2])  // matmul
  %1: float32[?, 2] = Mul(%0, float32 0.5)  // scale
  return %1
}
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from modelio.converters.onnx.ir.graph import Graph, Node, Tensor
from modelio.converters.onnx.ir.type_inference import show_shape

_SHOWN_ELEMENTS = 8


def to_text(graph: Graph) -> str:
    return "\n".join(_Printer().graph(graph, "graph", ""))


def node_text(node: Node) -> str:
    """One node without its subgraphs, and with the type of each operand."""
    operands = ", ".join("_" if tensor is None else type_text(tensor) for tensor in node.inputs)
    results = ", ".join(map(type_text, node.outputs))
    origin = f" of {node.origin}" if node.origin else ""
    return f"{_op_name(node)}({operands}) -> ({results}){origin}"


def type_text(tensor: Tensor) -> str:
    text = tensor.dtype + ("[...]" if tensor.shape is None else show_shape(tensor.shape))
    return f"sequence<{text}>" if tensor.is_sequence else text


def _op_name(node: Node) -> str:
    return f"{node.domain}.{node.op}" if node.domain else node.op


def _printable(name: str) -> str:
    """A name from a model may hold control characters."""
    return name if name.isprintable() else repr(name)


def _array_text(array: np.ndarray) -> str:
    if array.size > _SHOWN_ELEMENTS:
        return array.dtype.name + show_shape(array.shape)
    return f"{array.dtype.name} {np.array2string(array, max_line_width=1000, separator=', ')}".replace("\n", "")


def _attribute_text(value: object) -> str:
    if isinstance(value, np.ndarray):
        return _array_text(value)
    return f"{value!r:.80}"


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Tensor, str] = {}
        self.numbers = itertools.count()

    def graph(self, graph: Graph, title: str, indent: str) -> Iterator[str]:
        inputs = ", ".join(self.define(tensor, tensor.name) for tensor in graph.inputs)
        yield f"{indent}{title}({inputs}) {{"
        for node in graph.nodes:
            yield from self.node(node, indent + "  ")
        yield f"{indent}  return {', '.join(map(self.use, graph.outputs))}"
        yield f"{indent}}}"

    def node(self, node: Node, indent: str) -> Iterator[str]:
        graphs = {name: value for name, value in node.attrs.items() if isinstance(value, Graph)}
        arguments = [self.use(tensor) for tensor in node.inputs]
        arguments += [f"{name}={_attribute_text(value)}" for name, value in node.attrs.items() if name not in graphs]
        line = f"{_op_name(node)}({', '.join(arguments)})"
        if node.outputs:
            line = f"{', '.join(map(self.define, node.outputs))} = {line}"
        if node.failure:
            line += f" or fail {node.failure!r}"
        if node.origin:
            line += f"  // {_printable(node.origin.op)}"
        yield indent + line
        for name, graph in graphs.items():
            yield from self.graph(graph, name, indent + "  ")

    def define(self, tensor: Tensor, name: str = "") -> str:
        self.names[tensor] = f"%{_printable(name) or next(self.numbers)}"
        return f"{self.names[tensor]}: {type_text(tensor)}"

    def use(self, tensor: Tensor | None) -> str:
        if tensor is None:
            return "_"
        if tensor in self.names:
            return self.names[tensor]
        if tensor.const is None:
            return f"<undefined {type_text(tensor)}>"
        if tensor.is_param:
            return f"@{_printable(tensor.name)}: {type_text(tensor)}"
        return _array_text(tensor.const)

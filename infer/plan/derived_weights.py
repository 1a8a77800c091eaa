"""Weights that rewrites derive, computed one at a time.

ONNX Runtime could derive them as it loads, but would hold the result of every step until all are done.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator

import numpy as np

from modelio.converters.onnx.ir import folding
from modelio.converters.onnx.ir.graph import Graph, Node, Tensor
from modelio.converters.onnx.ir.serialize import SMALL_BYTES
from modelio.converters.onnx.rewrites.engine import FOLDED_OPS, operands
from modelio.errors import ModelioError
from modelio.model import dtypes
from modelio.model.params import Params


class Derived(Tensor):
    """A constant whose array nothing else holds, so that a plan can use it where it lies."""


def value_of(tensor: Tensor, params: Params) -> np.ndarray | None:
    """The value of a tensor that is computed from constants alone; None if a step of that fails."""
    if tensor.const is not None:
        return _stored(tensor, params)
    assert tensor.node is not None
    arrays = [operand and value_of(operand, params) for operand in tensor.node.inputs]
    if any(operand and array is None for operand, array in zip(tensor.node.inputs, arrays)):
        return None
    value = folding.evaluate(tensor.node.op, arrays, tensor.node.attrs)
    return None if value is None else np.asarray(value, dtypes.to_numpy(tensor.dtype))


def _stored(tensor: Tensor, params: Params) -> np.ndarray:
    """A constant's value. A parameter is not read through its map, whose pages would stay resident."""
    assert tensor.const is not None
    if tensor.is_param and (span := params.span(tensor.name)):
        return span.read(tensor.dtype, tensor.const.shape)
    return tensor.const


class Derivation:
    """The nodes of a graph that make convolution weights from constants, and the graph without them."""

    def __init__(self, graph: Graph, params: Params) -> None:
        self.params, self.nodes = params, _weight_nodes(graph)
        taken = set(self.nodes)
        self.rest = Graph(graph.inputs, [node for node in graph.nodes if node not in taken], graph.outputs)
        self.results = [tensor for tensor in self.rest.captures() if tensor.node in taken]

    def keep_in_memory(self) -> list[Tensor]:
        """Make constants of the results, and return those that are not small."""
        for tensor, array in self._values():
            tensor.const = array
        return [tensor for tensor in self.results if tensor.const is not None and tensor.const.nbytes > SMALL_BYTES]

    def _values(self) -> Iterator[tuple[Tensor, np.ndarray]]:
        """Every step's value is dropped after its last use."""
        uses = collections.Counter(tensor for node in self.nodes for tensor in operands(node))
        live: dict[Tensor, np.ndarray] = {}
        results = set(self.results)
        for node in self.nodes:
            arrays = [t and (live[t] if t in live else _stored(t, self.params)) for t in node.inputs]
            result = node.outputs[0]
            if (value := folding.evaluate(node.op, arrays, node.attrs)) is None:
                raise ModelioError(f"Cannot prepare {node.origin or 'the model'}: its weights' shapes do not fit.")
            live[result] = np.asarray(value, result.dtype)
            if result in results:
                yield result, np.asarray(live[result], order="C")
            uses.subtract(operands(node))
            for tensor in (result, *operands(node)):
                if not uses[tensor]:
                    live.pop(tensor, None)


def _weight_nodes(graph: Graph) -> list[Node]:
    fixed: set[Tensor] = set()
    foldable = set(FOLDED_OPS.split())
    for node in graph.nodes:
        is_plain = node.op in foldable and not (node.domain or node.failure) and node.outputs[0] not in graph.outputs
        if is_plain and node.outputs[0].dtype == "float32" and folding.static_size(node.outputs[0].shape):
            fixed.update(node.outputs * all(t in fixed or (t.const is not None and not t.node) for t in operands(node)))
    needed, found = set(), []
    for node in reversed(graph.nodes):
        if node.op == "Conv":
            needed.update(node.inputs[1:3])
        elif node.outputs[0] in fixed and node.outputs[0] in needed:
            needed.update(node.inputs)
            found.append(node)
    return found[::-1]

"""Convolution weights that rewrites derive, computed one at a time.

ONNX Runtime could derive them as it loads, but would hold the result of every step until all are done.
"""

from __future__ import annotations

import collections
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from modelio.converters.onnx.ir import folding
from modelio.converters.onnx.ir.graph import Graph, Node, Tensor
from modelio.converters.onnx.ir.serialize import SMALL_BYTES, Location
from modelio.converters.onnx.rewrites.engine import FOLDED_OPS, operands
from modelio.errors import ModelioError
from modelio.infer.plan import cache
from modelio.model.params import Params

_WORTHWHILE_BYTES = 2**22
_ALIGNMENT = 64


class Derivation:
    """The nodes of a graph that make convolution weights from constants, and the graph without them."""

    def __init__(self, graph: Graph, params: Params) -> None:
        self.params, self.nodes = params, _weight_nodes(graph)
        taken = set(self.nodes)
        self.rest = Graph(graph.inputs, [node for node in graph.nodes if node not in taken], graph.outputs)
        self.results = [tensor for tensor in self.rest.captures() if tensor.node in taken]

    def outweighs(self, others: Iterable[Tensor]) -> bool:
        """Whether the results are too large to go inside the model, and worth a copy of the other weights."""
        size, rest = (sum(folding.static_size(t.shape) or 0 for t in part) * 4 for part in (self.results, others))
        return size > max(_WORTHWHILE_BYTES, rest // 16)

    def keep_in_memory(self) -> list[Tensor]:
        """Make constants of the results, and return those that are not small."""
        return [tensor for tensor, _ in self._large_values(keep=True)]

    def spill(self, others: list[Tensor], folder: Path) -> dict[Tensor, Location]:
        """Write the results to a file in `folder`, if that can be done, and say where each lies.

        ONNX Runtime reads from one folder only, so the other weights are copied too.
        """
        copies = ((tensor, self._stored(tensor)) for tensor in others)
        try:
            return _write(itertools.chain(self._large_values(keep=False), copies), folder)
        except OSError:
            return {}

    def _large_values(self, keep: bool) -> Iterator[tuple[Tensor, np.ndarray]]:
        for tensor, array in self._values():
            is_large = array.nbytes > SMALL_BYTES
            # Of a value in a file, only the shape is read from here on.
            tensor.const = array if keep or not is_large else np.broadcast_to(np.float32(0), array.shape)
            if is_large:
                yield tensor, array

    def _values(self) -> Iterator[tuple[Tensor, np.ndarray]]:
        """Every step's value is dropped after its last use."""
        uses = collections.Counter(tensor for node in self.nodes for tensor in operands(node))
        live: dict[Tensor, np.ndarray] = {}
        results = set(self.results)
        for node in self.nodes:
            arrays = [tensor and (live[tensor] if tensor in live else self._stored(tensor)) for tensor in node.inputs]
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

    def _stored(self, tensor: Tensor) -> np.ndarray:
        """A constant's value. A parameter is not read through its map, whose pages would stay resident."""
        mapped = tensor.const
        assert mapped is not None
        if tensor.is_param and mapped.nbytes > 2**14 and (place := self.params.location(tensor.name)):
            return np.fromfile(place[0], mapped.dtype, mapped.size, offset=place[1]).reshape(mapped.shape)
        return mapped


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


def _write(values: Iterable[tuple[Tensor, np.ndarray]], folder: Path) -> dict[Tensor, Location]:
    """Put the values in one file of the cache, which is named by its digest."""
    digest, spans = cache.new_digest(), {}
    with cache.new_file(folder) as file:
        for tensor, array in values:
            spans[tensor] = file.tell(), array.nbytes
            for part in (array.reshape(-1).view("uint8").data, bytes(-array.nbytes % _ALIGNMENT)):
                digest.update(part)
                file.write(part)
        file.close()
        name = f"{digest.hexdigest()}.weights"
        os.replace(file.name, folder / name)
    return {tensor: Location(name, *span) for tensor, span in spans.items()}

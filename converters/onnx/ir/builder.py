"""Appends nodes to a graph, keeping track of dtype, shape and constant value as it goes."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from modelio.converters.canonical.ir import Origin
from modelio.converters.onnx.ir import folding
from modelio.converters.onnx.ir.graph import ACTIVE, Graph, Node, Operand, Tensor, warning_about
from modelio.converters.onnx.ir.op_types import OpTypes, loses_precision, op_types, working_dtype
from modelio.converters.onnx.ir.type_inference import freeze, infer
from modelio.errors import UnsupportedError
from modelio.model import dtypes


class Builder:
    """Use as a context manager: inside it, the functions of `emit` and operators on tensors append here.

    Equal nodes are made once, small constant nodes are folded, and a dtype that the ONNX standard does not allow
    for an op is computed in a wider one. What a runtime lacks is left to `targets`.
    """

    keeps_corner_cases = False  # as Exact, Guard and Check nodes, for a target to expand; else they expand at once

    def __init__(self, graph: Graph | None = None) -> None:
        self.graph = graph or Graph()
        self.origin: Origin | None = None
        self.draws = 0  # how many sources of random numbers there are
        self.warnings: dict[str, None] = {}
        self._made: ChainMap[Hashable, list[Tensor]] = ChainMap()
        self._constants: dict[Hashable, Tensor] = {}

    def __enter__(self) -> Builder:
        self._token = ACTIVE.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        ACTIVE.reset(self._token)

    @contextlib.contextmanager
    def subgraph(self) -> Iterator[Graph]:
        outer = self.graph, self._made
        self.graph, self._made = Graph(), self._made.new_child()
        try:
            yield self.graph
        finally:
            self.graph, self._made = outer

    def warn(self, message: str) -> None:
        self.warnings[warning_about(self.origin, message)] = None

    def const(self, value: Any, dtype: str | None = None) -> Tensor:
        """A constant. Without a dtype, Python integers are int64 and Python floats float32."""
        array = np.asarray(value)
        if dtype is None and not isinstance(value, np.ndarray | np.generic):
            dtype = "int64" if not array.size else "float32" if array.dtype.kind == "f" else None
        if dtype is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                array = array.astype(dtypes.to_numpy(dtype), copy=False)
        if array.size > 64:
            return Tensor(array.dtype.name, array.shape, array)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = Tensor(array.dtype.name, array.shape, array)
        return self._constants[key]

    def op(self, op: str, /, *inputs: Operand | None, **attrs: Any) -> Tensor:
        return self.ops(op, 1, *inputs, **attrs)[0]

    def ops(self, op: str, count: int, /, *inputs: Operand | None, **attrs: Any) -> list[Tensor]:
        """Append a node with `count` results. A number takes the dtype of the tensors that it must match."""
        attrs = {name: value for name, value in attrs.items() if value is not None}
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        types = op_types().get(op)
        if types is None:
            return self._node(
                op, count, [v if v is None or isinstance(v, Tensor) else self.const(v) for v in inputs], attrs
            )
        tensors, bound = self._bind_types(op, types, inputs)
        wider = {}
        for variable, dtype in bound.items():
            if (working := working_dtype(dtype, types.allowed.get(variable))) != dtype:
                wider[variable] = dtype, working
        if not wider:
            return self._node(op, count, tensors, attrs)
        results = self.widened(op, count, tensors, attrs, wider)
        for dtype, working in wider.values():
            if loses_precision(dtype, working) and results[0].const is None:
                self.warn(f"ONNX has no {dtype} {op}, so that step is computed in {working}.")
        return results

    def widened(
        self,
        op: str,
        count: int,
        inputs: Sequence[Tensor | None],
        attrs: dict[str, Any],
        wider: Mapping[str, tuple[str, str]],
    ) -> list[Tensor]:
        """Append a node between casts. `wider` maps a type variable to its dtype and the one to compute in."""
        types = op_types()[op]
        operands = list(inputs)
        for n, tensor in enumerate(inputs):
            if tensor and types.of_input(n) in wider:
                operands[n] = self.cast(tensor, wider[types.of_input(n)][1])
        results = self._node(op, count, operands, attrs)
        for n, tensor in enumerate(results):
            if types.of_output(n) in wider:
                results[n] = self.cast(tensor, wider[types.of_output(n)][0])
        return results

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return x if x.dtype == dtype else self._node("Cast", 1, [x], {"to": dtypes.TO_ONNX[dtype]})[0]

    def append(self, node: Node) -> list[Tensor]:
        """Append a node whose results are already typed, as it is."""
        node.origin = node.origin or self.origin
        for tensor in node.outputs:
            tensor.node = node
        self.graph.nodes.append(node)
        return node.outputs

    def _bind_types(
        self, op: str, types: OpTypes, inputs: Sequence[Operand | None]
    ) -> tuple[list[Tensor | None], dict[str, str]]:
        bound: dict[str, str] = {}
        for n, value in enumerate(inputs):
            if isinstance(value, Tensor) and bound.setdefault(types.of_input(n), value.dtype) != value.dtype:
                raise UnsupportedError(f"it mixes {bound[types.of_input(n)]} with {value.dtype} (in {op})")
        tensors: list[Tensor | None] = []
        for n, value in enumerate(inputs):
            if value is not None and not isinstance(value, Tensor):
                variable = types.of_input(n)
                dtype = bound.get("T" if op == "Pow" else variable)
                if dtype and dtypes.is_integer(dtype) and isinstance(value, float) and not value.is_integer():
                    raise UnsupportedError(f"it needs the number {value}, which its {dtype} operands cannot hold")
                value = self.const(value, dtype)
                bound.setdefault(variable, value.dtype)
            tensors.append(value)
        return tensors, bound

    def _node(self, op: str, count: int, inputs: list[Tensor | None], attrs: dict[str, Any]) -> list[Tensor]:
        key = (op, count, *inputs, freeze(attrs))
        if key in self._made:
            return list(self._made[key])
        results = infer(op, inputs, attrs, count)
        value = self._known_value(op, inputs, attrs, results[0]) if count == 1 else None
        node = Node(op, inputs, results, attrs)
        results = self.append(node) if value is None else [self.const(value)]
        if not node.is_random:
            self._made[key] = results
        return list(results)

    def _known_value(self, op: str, inputs: list[Tensor | None], attrs: dict[str, Any], result: Tensor) -> Any:
        if result.is_sequence or not inputs:
            return None
        if op == "Shape" and inputs[0] and inputs[0].shape is not None:
            result.items = inputs[0].shape[attrs.get("start", 0) : attrs.get("end")]
        elif (value := folding.fold(op, inputs, attrs, result)) is not None:
            return value
        else:
            result.items = folding.known_items(op, inputs, attrs, result)
        if result.items is None or None in result.items:
            return None
        return np.array(result.items, result.dtype).reshape(cast(tuple[int, ...], result.dims))


def active() -> Builder:
    return cast(Builder, ACTIVE.get())

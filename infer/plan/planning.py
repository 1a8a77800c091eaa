"""Cuts a lowered graph into a plan, and points ONNX Runtime at the weights where they lie."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from modelio.converters.onnx.ir.graph import HOST_DOMAIN, VERDICT, Graph, Lowered, Node, Tensor
from modelio.converters.onnx.ir.serialize import SMALL_BYTES, Location, serialize
from modelio.infer.plan import derived_weights
from modelio.infer.plan.plan import HostCall, HostControl, MappedWeight, Plan, Segment, Source, Step, Steps
from modelio.model import dtypes
from modelio.model.params import Params, Span

_INLINE_BYTES = 2**22  # weights inside the model are copied several times over
_COPIED_BYTES = 2**22  # of the smallest parameters; what is not mapped is safe from a rewrite in the middle of a run


def make_plan(lowered: Lowered, params: Params) -> Plan:
    graph = lowered.graph
    _cross_as_float32(graph)
    planner = _Planner(params)
    planner.names.update((tensor, tensor.name) for tensor in graph.inputs)
    main = planner.steps(graph)
    value_of = dict(zip(lowered.output_names, main.outputs))
    outputs = [
        dataclasses.replace(port, tensor=value_of[port.tensor], lod=[value_of[name] for name in port.lod])
        for port in lowered.outputs
    ]
    used = {planner.names.get(tensor) for node in graph.nodes for tensor in node.reads()}
    used |= {port.tensor for port in outputs}
    needed = [name for name in main.inputs if name in used]
    return Plan(main, lowered.inputs, outputs, needed, lowered.warnings, lowered.failures, value_of.get(VERDICT))


def _cross_as_float32(graph: Graph) -> None:
    """ONNX Runtime's Python side takes only NumPy's own dtypes."""
    for n, tensor in enumerate(graph.inputs):
        if dtypes.is_foreign(tensor.dtype):
            graph.inputs[n] = Tensor("float32", tensor.shape, name=tensor.name)
            graph.nodes.insert(0, Node("Cast", [graph.inputs[n]], [tensor], {"to": dtypes.TO_ONNX[tensor.dtype]}))
    for n, tensor in enumerate(graph.outputs):
        if dtypes.is_foreign(tensor.dtype):
            graph.outputs[n] = Tensor("float32", tensor.shape)
            graph.nodes.append(Node("Cast", [tensor], [graph.outputs[n]], {"to": dtypes.TO_ONNX["float32"]}))


def _shape_of(constant: Tensor) -> tuple[int, ...]:
    assert constant.const is not None
    return constant.const.shape


def _needs_host(node: Node) -> bool:
    return node.domain == HOST_DOMAIN or any(_needs_host(inner) for g in node.subgraphs() for inner in g.nodes)


class _Planner:
    def __init__(self, params: Params) -> None:
        self.params = params
        self.names: dict[Tensor, str] = {}

    def name(self, tensor: Tensor) -> str:
        return self.names.setdefault(tensor, f"modelio_value_{len(self.names)}")

    def steps(self, graph: Graph) -> Steps:
        groups = [(on_host, list(nodes)) for on_host, nodes in itertools.groupby(graph.nodes, _needs_host)]
        last_use = {tensor: n for n, (_, nodes) in enumerate(groups) for node in nodes for tensor in node.reads()}
        last_use |= dict.fromkeys(graph.outputs, len(groups))
        steps: list[Step] = []
        direct = list(graph.outputs)
        for n, (on_host, nodes) in enumerate(groups):
            if on_host:
                steps += map(self.host_step, nodes)
                direct += [tensor for node in nodes for tensor in node.inputs if tensor]
            else:
                steps.append(self.segment(nodes, [t for node in nodes for t in node.outputs if last_use.get(t, n) > n]))
        constants = {self.name(t): self.copy_of(t) for t in direct if t.const is not None and t.node is None}
        return Steps(list(map(self.name, graph.inputs)), steps, list(map(self.name, graph.outputs)), constants)

    def host_step(self, node: Node) -> Step:
        inputs = ["" if tensor is None else self.name(tensor) for tensor in node.inputs]
        outputs = list(map(self.name, node.outputs))
        if node.domain == HOST_DOMAIN:
            return HostCall(node.op, node.attrs, inputs, outputs, [t.dtype for t in node.outputs], node.origin)
        bodies = [node.attrs[key] for key in ("then_branch", "else_branch", "body") if key in node.attrs]
        stacked = node.outputs[len(inputs) - 2 :] if node.op == "Loop" else []
        empty = [np.empty([0, *(size or 0 for size in (t.shape or ())[1:])], t.dtype) for t in stacked]
        return HostControl(node.op, inputs, outputs, list(map(self.steps, bodies)), empty)

    def segment(self, nodes: list[Node], outputs: list[Tensor]) -> Segment:
        derivation = derived_weights.Derivation(Graph([], nodes, outputs), self.params)
        graph, derived = derivation.rest, set(derivation.results)
        outer = [tensor for tensor in graph.captures() if tensor not in derived]
        graph.inputs = [tensor for tensor in outer if tensor.const is None or tensor.node is not None]
        for tensor in graph.inputs:
            tensor.name = self.name(tensor)
        constants = [t for t in outer if t.const is not None and t.node is None and t.const.nbytes > SMALL_BYTES]
        folder, spans = self.mapped(constants)
        values = {tensor: self.copy_of(tensor) for tensor in constants if tensor not in spans}
        values |= {tensor: tensor.const for tensor in derivation.keep_in_memory() if tensor.const is not None}
        loose = values if sum(array.nbytes for array in values.values()) > _INLINE_BYTES else {}
        placed = {tensor: Location(span.file.real_path.name, span.offset, span.size) for tensor, span in spans.items()}
        placed |= {tensor: Location("memory", 0, array.nbytes) for tensor, array in loose.items()}
        names = list(map(self.name, outputs))
        with self.renamed(placed):
            written = serialize(graph, names, placed.get)
        return Segment(
            written.model.SerializeToString(),
            [tensor.name for tensor in graph.inputs],
            names,
            [Source(node.origin, node.failure) for node in written.nodes],
            str(folder) if folder else None,
            {self.name(t): MappedWeight(span, t.dtype, _shape_of(t)) for t, span in spans.items()},
            {self.name(tensor): array for tensor, array in loose.items()},
        )

    def copy_of(self, tensor: Tensor) -> np.ndarray:
        """A constant may be a view of a file or of the caller's array, either of which can change."""
        if isinstance(tensor, derived_weights.Derived) and tensor.const is not None:
            return tensor.const
        if tensor.is_param and (span := self.params.span(tensor.name)):
            tensor.const = span.read(tensor.dtype, _shape_of(tensor))
        else:
            tensor.const = np.array(tensor.const, order="C")
        tensor.const.flags.writeable = False
        return tensor.const

    @contextlib.contextmanager
    def renamed(self, tensors: Iterable[Tensor]) -> Iterator[None]:
        """Give constants the names by which their values are handed over. A later segment needs their own."""
        own = {tensor: tensor.name for tensor in tensors}
        for tensor in own:
            tensor.name = self.name(tensor)
        yield
        for tensor, name in own.items():
            tensor.name = name

    def mapped(self, constants: list[Tensor]) -> tuple[Path | None, dict[Tensor, Span]]:
        """The parameters that ONNX Runtime is to map, from the one folder that it allows."""
        stored = {t: span for t in constants if t.is_param and (span := self.params.span(t.name))}
        found, total = {}, 0
        sizes: collections.Counter[Path] = collections.Counter()
        for tensor, span in sorted(stored.items(), key=lambda item: item[1].size):
            total += span.size
            if total > _COPIED_BYTES and span.file.is_mapped and span.file.real_path.name.isprintable():
                found[tensor] = span
                sizes[span.file.real_path.parent] += span.size
        if not found:
            return None, {}
        folder = sizes.most_common(1)[0][0]
        return folder, {tensor: span for tensor, span in found.items() if span.file.real_path.parent == folder}

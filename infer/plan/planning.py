"""Cuts a lowered graph into a plan, and points ONNX Runtime at the weights where they lie."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from pathlib import Path

import numpy as np

from modelio.converters.onnx.ir.graph import HOST_DOMAIN, Graph, Lowered, Node, Tensor
from modelio.converters.onnx.ir.serialize import SMALL_BYTES, Location, serialize
from modelio.infer.plan import derived_weights
from modelio.infer.plan.plan import HostCall, HostControl, Plan, Segment, Source, Step, Steps
from modelio.model import dtypes
from modelio.model.params import Params

_INLINE_BYTES = 2**30  # protobuf stops at 2 GiB


def make_plan(lowered: Lowered, params: Params, scratch: Path | None = None) -> Plan:
    """`scratch` is a folder that may keep derived weights."""
    graph = lowered.graph
    _cross_as_float32(graph)
    planner = _Planner(params, scratch)
    planner.names.update((tensor, tensor.name) for tensor in graph.inputs)
    main = planner.steps(graph)
    value_of = dict(zip(lowered.output_names, main.outputs))
    outputs = [
        dataclasses.replace(port, tensor=value_of[port.tensor], lod=[value_of[name] for name in port.lod])
        for port in lowered.outputs
    ]
    used = {planner.names.get(tensor) for node in graph.nodes for tensor in node.reads()}
    used |= {port.tensor for port in outputs}
    return Plan(main, lowered.inputs, outputs, [name for name in main.inputs if name in used], lowered.warnings)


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


def _needs_host(node: Node) -> bool:
    return node.domain == HOST_DOMAIN or any(_needs_host(inner) for g in node.subgraphs() for inner in g.nodes)


class _Planner:
    def __init__(self, params: Params, scratch: Path | None) -> None:
        self.params, self.scratch = params, scratch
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
        constants = {self.name(t): t.const for t in direct if t.const is not None and t.node is None}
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
        folder, placed = self.in_files(constants)
        is_large, derived_file, loose = derivation.outweighs(placed), None, {}
        if is_large and self.scratch and (spilled := derivation.spill(list(placed), self.scratch)):
            folder, placed, derived_file = str(self.scratch.resolve()), spilled, next(iter(spilled.values())).file
        else:
            constants += derivation.keep_in_memory()
        rest = {t: t.const for t in constants if t not in placed and t.const is not None}
        if (is_large and not derived_file) or sum(array.nbytes for array in rest.values()) > _INLINE_BYTES:
            for tensor, array in rest.items():
                tensor.name = self.name(tensor)
                placed[tensor], loose[tensor.name] = Location("memory", 0, array.nbytes), array
        names = list(map(self.name, outputs))
        written = serialize(graph, names, placed.get)
        sources = [Source(node.origin, node.failure) for node in written.nodes]
        model, inputs = written.model.SerializeToString(), [tensor.name for tensor in graph.inputs]
        return Segment(model, inputs, names, sources, folder, derived_file, loose)

    def in_files(self, constants: list[Tensor]) -> tuple[str | None, dict[Tensor, Location]]:
        """The parameters that ONNX Runtime can map from the one folder that it allows."""
        guarded = [t for t in constants if t.is_param and self.params.guard(t.name)]  # against a rewrite in place
        found = {t: where for t in guarded if (where := self.params.location(t.name))}
        sizes: collections.Counter[Path] = collections.Counter()
        for path, _, size in found.values():
            if str(path).isprintable():
                sizes[path.parent] += size
        if not sizes:
            return None, {}
        folder = sizes.most_common(1)[0][0]
        inside = {t: where for t, where in found.items() if where[0].parent == folder and where[0].name.isprintable()}
        return str(folder), {t: Location(path.name, offset, size) for t, (path, offset, size) in inside.items()}

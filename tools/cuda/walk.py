"""An InferenceSession that lets ONNX Runtime optimise and place a graph for CUDA, then runs it node by node."""

from __future__ import annotations

import collections
import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from tools.cuda import hazards
from tools.cuda.nodes import CPU, CUDA, InferenceSession, Node, NotWalked, Refused, Setting, Unchecked, Values

RECORD_PLACEMENT = "session.record_ep_graph_assignment_info"
WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
COPIES = ("Identity", "MemcpyToHost", "MemcpyFromHost")


@contextlib.contextmanager
def intercepted() -> Iterator[list[Session]]:
    """Make every new session of ONNX Runtime a `Session`, and collect those that use CUDA."""
    made: list[Session] = []
    with (
        mock.patch.object(onnxruntime, "InferenceSession", Session),
        mock.patch.object(onnxruntime, "preload_dlls"),  # it would load NVIDIA's own libraries, if pip brought them
        mock.patch.object(Session, "made", made),
    ):
        yield made


class Session(InferenceSession):
    """The caller's arguments all reach the real session, so its options and disabled optimisers take effect."""

    made: ClassVar[list[Session]] = []

    def __init__(self, path_or_bytes: Any, sess_options: Any = None, *args: Any, **kwargs: Any) -> None:
        options = sess_options or onnxruntime.SessionOptions()
        if not _entry(options, RECORD_PLACEMENT):
            options.add_session_config_entry(RECORD_PLACEMENT, "1")
        if options.optimized_model_filepath:
            raise NotWalked("the caller saves the optimised graph itself")
        with tempfile.TemporaryDirectory() as scratch:
            options.optimized_model_filepath = os.path.join(scratch, "optimised.onnx")
            try:
                super().__init__(path_or_bytes, options, *args, **kwargs)
                model = onnx.load(options.optimized_model_filepath, load_external_data=False)
            finally:
                options.optimized_model_filepath = ""

        self.graph: Graph | None = None
        if CUDA in self.get_providers():
            beside_model = "" if isinstance(path_or_bytes, bytes) else str(Path(path_or_bytes).parent)
            opsets = tuple((entry.domain, entry.version) for entry in model.opset_import)
            setting = Setting(opsets, tuple(_cuda_options(*args, **kwargs).items()))
            self.graph = Graph(model.graph, setting, self._cpu_names(), _entry(options, WEIGHTS_FOLDER) or beside_model)
            self.made.append(self)

    def _cpu_names(self) -> set[str]:
        names: dict[str, set[str]] = collections.defaultdict(set)
        for part in self.get_provider_graph_assignment_info():
            names[part.ep_name].update(node.name for node in part.get_nodes())
        if names[CPU] & names[CUDA]:
            raise NotWalked("placement is known by name, and nodes on both devices share one")
        return names[CPU]

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None) -> Any:
        if self.graph is None:
            return super().run(output_names, input_feed, run_options)
        if any(isinstance(value, onnxruntime.OrtValue) for value in input_feed.values()):
            raise NotWalked("a feed is an OrtValue")
        results = dict(zip(self.graph.outputs, self.graph.run(input_feed)))
        return [results[name] for name in output_names or self.graph.outputs]

    def run_with_iobinding(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse_device_values()
        return super().run_with_iobinding(*args, **kwargs)

    def run_with_ort_values(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse_device_values()
        return super().run_with_ort_values(*args, **kwargs)

    def _refuse_device_values(self) -> None:
        if self.graph is not None:
            raise NotWalked("values that stay on the device are not followed")


def _cuda_options(providers: Any = None, provider_options: Any = None, **_: Any) -> dict[str, str]:
    """What the caller asked of CUDA, in either of the two spellings. A lone node is no graph to capture."""
    listed = zip(providers, provider_options) if provider_options else providers or []
    asked = dict(entry for entry in listed if not isinstance(entry, str)).get(CUDA, {})
    return {name: str(value) for name, value in asked.items() if name != "enable_cuda_graph"}


def _entry(options: Any, key: str) -> str:
    try:
        return options.get_session_config_entry(key)
    except RuntimeError:  # not set
        return ""


class Graph:
    def __init__(self, proto: onnx.GraphProto, setting: Setting, cpu_names: set[str], weights_folder: str) -> None:
        self.proto, self._cpu_names = proto, cpu_names
        self.inputs, self.outputs = [v.name for v in proto.input], [v.name for v in proto.output]
        self._constants = {tensor.name: numpy_helper.to_array(tensor, weights_folder) for tensor in proto.initializer}
        self._steps: list[tuple[onnx.NodeProto, Node, dict[str, Graph]]] = []
        for node in proto.node:
            inner = {a.name: Graph(a.g, setting, cpu_names, weights_folder) for a in node.attribute if a.HasField("g")}
            self._steps.append((node, Node(node, setting), inner))

    def run(self, given: Mapping[str, Any], outer: Mapping[str, Any] | None = None) -> list[Any]:
        values = {**(outer or {}), **self._constants, **given}
        for proto, node, inner in self._steps:
            inputs = [values[name] if name else None for name in proto.input]
            if node.op == "If":
                results = inner["then_branch" if values[proto.input[0]].item() else "else_branch"].run({}, values)
            elif node.op == "Loop":
                results = inner["body"].loop(inputs, values)
            elif inner:
                raise NotWalked(f"{node.op} is not followed")
            elif node.op in COPIES:
                results = inputs
            elif node.op in SEQUENCE_OPS:
                results = [_on_sequence(node, inputs)]
            else:
                results = node.on_cpu(inputs) if node.name in self._cpu_names else _on_cuda(node, inputs)
            values.update(zip(proto.output, results))
        return [values[name] for name in self.outputs]

    def loop(self, inputs: Values, outer: Mapping[str, Any]) -> list[Any]:
        """Run this graph as the body of a Loop."""
        limit, go_on, *state = inputs
        go_on = np.array(True) if go_on is None else go_on
        steps: list[list[np.ndarray]] = []
        while go_on.item() and (limit is None or len(steps) < limit.item()):
            go_on, *results = self.run(dict(zip(self.inputs, [np.array(len(steps), "int64"), go_on, *state])), outer)
            steps.append(results[len(state) :])
            state = results[: len(state)]
        if steps:
            return [*state, *map(np.stack, zip(*steps))]
        return [*state, *map(_stack_of_none, self.proto.output[1 + len(state) :])]

    def ops(self) -> Iterator[str]:
        for _, node, inner in self._steps:
            yield node.op
            for graph in inner.values():
                yield from graph.ops()

    def float_ops_on_cpu(self, outer: Mapping[str, int] | None = None) -> Iterator[str]:
        """The op of each node that is placed on the CPU and has a floating-point operand or result."""
        types = {**(outer or {}), **{tensor.name: tensor.data_type for tensor in self.proto.initializer}}
        for value in (*self.proto.input, *self.proto.value_info, *self.proto.output):
            types[value.name] = value.type.tensor_type.elem_type
        for proto, node, inner in self._steps:
            for graph in inner.values():
                yield from graph.float_ops_on_cpu(types)
            has_float = any(types.get(name) in FLOATS for name in (*proto.input, *proto.output))
            if has_float and node.name in self._cpu_names:
                yield node.op


def _on_cuda(node: Node, inputs: Values) -> list[Any]:
    node.in_host_code(inputs)
    try:
        return hazards.MODELS.get(node.op, Node.on_cpu)(node, inputs)
    except Refused as error:
        raise Unchecked(f"a CUDA kernel gets what the CPU's refuses: {error}") from None


def _stack_of_none(value: onnx.ValueInfoProto) -> np.ndarray:
    declared = value.type.tensor_type
    shape = [0, *(size.dim_value for size in declared.shape.dim)]
    return np.zeros(shape, helper.tensor_dtype_to_np_dtype(declared.elem_type))


def _on_sequence(node: Node, inputs: Values) -> Any:
    """An empty list has no dtype to build a session from, so sequences are handled here."""
    try:
        return SEQUENCE_OPS[node.op](*inputs, **node.attributes)
    except (IndexError, ValueError) as error:
        raise Refused(f"{node.op} node. Name:'{node.name}' Status Message: {error}") from None


def _inserted(items: list[np.ndarray], item: np.ndarray, position: np.ndarray | None = None) -> list[np.ndarray]:
    at = len(items) if position is None else position.item()
    if abs(at) > len(items):
        raise IndexError("list index out of range")
    return [*items[:at], item, *items[at:]]


def _erased(items: list[np.ndarray], position: np.ndarray | None = None) -> list[np.ndarray]:
    items = list(items)
    del items[-1 if position is None else position.item()]
    return items


SEQUENCE_OPS: dict[str, Callable[..., Any]] = {
    "SequenceEmpty": lambda **_: [],
    "SequenceConstruct": lambda *items: list(items),
    "SequenceLength": lambda items: np.array(len(items), "int64"),
    "SequenceAt": lambda items, position: items[position.item()],
    "SequenceInsert": _inserted,
    "SequenceErase": _erased,
    "ConcatFromSequence": lambda items, axis, new_axis=0: (np.stack if new_axis else np.concatenate)(items, axis),
}

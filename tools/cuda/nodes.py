"""One node at a time in the real ONNX Runtime: on its CPU kernel for values, in its CUDA host code for refusals."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnxruntime import InferenceSession  # bound now, before walk.py replaces it

from tools.cuda import stand_ins

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
FATAL_ONLY = 4
# Equal nodes share a session, so it knows them by this name, which errors then exchange for the true one.
ANY_NAME = "the_rehearsed_node"
# Their host code reads a count back from the device to size its output, and the stand-ins compute none.
SIZED_ON_DEVICE = ("NonZero", "Compress", "NonMaxSuppression", "Unique")

Values = Sequence[Any]  # arrays, lists of arrays for sequences, and None for what is left out


class NotWalked(BaseException):
    """The rehearsal cannot tell what a GPU would do. Not an Exception, which the product would take for a failure."""


class Unchecked(BaseException):
    """A kernel gets a bad index or divisor, which a GPU would not notice. Not an Exception, for the same reason."""


class Refused(Exception):
    """ONNX Runtime fails to run a node."""


class Setting(NamedTuple):
    """What a node takes over from the session that it came from."""

    opsets: tuple[tuple[str, int], ...]
    cuda_options: tuple[tuple[str, str], ...]


class Node:
    def __init__(self, proto: onnx.NodeProto, setting: Setting) -> None:
        self.name, self.op = proto.name, proto.op_type
        self.attributes: Mapping[str, Any] = {a.name: helper.get_attribute_value(a) for a in proto.attribute}
        self._setting = setting
        self._outputs = [f"out{k}" if name else "" for k, name in enumerate(proto.output)]
        inputs = [f"in{k}" if name else "" for k, name in enumerate(proto.input)]
        nameless = helper.make_node(self.op, inputs, self._outputs, ANY_NAME, domain=proto.domain)
        nameless.attribute.extend(sorted(proto.attribute, key=lambda attribute: attribute.name))
        self._bytes = nameless.SerializeToString()
        self._launches: dict[tuple[Any, ...], list[str]] = {}

    def on_cpu(self, inputs: Values) -> list[Any]:
        results = iter(self._run(self._session(inputs, CPU), inputs))
        return [next(results) if name else None for name in self._outputs]

    def in_host_code(self, inputs: Values) -> list[str]:
        """The kernels that CUDA would launch. Raises Refused if the host code fails or makes an invalid call."""
        if self.op in SIZED_ON_DEVICE and all(value is None or value.size for value in inputs):
            return []
        seen = tuple(map(_seen_by_host, inputs))
        if seen not in self._launches:  # a loop's steps mostly look alike
            session = self._session(inputs, CUDA)
            stand_ins.take_log()
            self._run(session, inputs)
            log = stand_ins.take_log()
            if invalid := [line for line in log if line.startswith("invalid")]:
                raise Refused(f"{self.op} node. Name:'{self.name}' Status Message: {invalid[0]}")
            self._launches[seen] = log
        return self._launches[seen]

    def _session(self, inputs: Values, provider: str) -> InferenceSession:
        if any(isinstance(value, list) for value in inputs):
            raise NotWalked(f"{self.op} takes a sequence")
        dtypes = tuple(None if value is None else value.dtype for value in inputs)
        try:
            return _session_of(self._bytes, dtypes, self._setting, provider)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise NotWalked(f"{self.op} does not load alone on the {provider}: {error}") from None

    def _run(self, session: InferenceSession, inputs: Values) -> list[Any]:
        feeds = {f"in{k}": np.asarray(value) for k, value in enumerate(inputs) if value is not None}
        try:
            return list(session.run(None, feeds))
        except Exception as error:
            if "numpy" in str(error).lower():
                raise NotWalked(f"{self.op} has a dtype that NumPy lacks") from None
            raise Refused(str(error).replace(ANY_NAME, self.name)) from None


def _seen_by_host(value: np.ndarray | None) -> tuple[Any, ...] | None:
    """Host code sees shapes, and the values of small operands such as axes and sizes."""
    return None if value is None else (value.shape, value.tobytes() if value.size <= 16 else None)


@functools.lru_cache(maxsize=512)
def _session_of(node: bytes, dtypes: tuple[np.dtype | None, ...], setting: Setting, provider: str) -> InferenceSession:
    proto = onnx.NodeProto.FromString(node)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
        for name, dtype in zip(proto.input, dtypes)
        if dtype is not None
    ]
    graph = helper.make_graph([proto], "one", inputs, [onnx.ValueInfoProto(name=name) for name in proto.output if name])
    opsets = [helper.make_opsetid(domain, version) for domain, version in setting.opsets]
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets)

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = FATAL_ONLY, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = options.enable_cpu_mem_arena = False  # hundreds of sessions would each keep theirs
    provider_options = dict(setting.cuda_options) if provider == CUDA else {}
    return InferenceSession(model.SerializeToString(), options, [(provider, provider_options)], enable_fallback=0)

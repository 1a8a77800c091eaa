"""One segment of a plan in ONNX Runtime, with its errors put in the model's own terms."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from modelio.errors import ModelioError
from modelio.infer.ort import cuda, interrupts
from modelio.infer.ort.providers import TENSORRT, Settings, with_engine_cache
from modelio.infer.plan.plan import Segment
from modelio.model import dtypes

_FATAL_ONLY = 4  # every failure also comes back as an exception
_MAX_CUDA_GRAPHS = 16
_WORDINGS = {
    r"broadcast an axis by a dimension other than 1\. (\d+) by (\d+)": r"sizes \1 and \2 do not broadcast",
    r"cannot be reshaped.*Input shape:(\[.*?\]), requested shape:(\[.*?\])": r"\1 cannot be reshaped to \2",
    r"out of data bounds, idx=(-?\d+) must be within": r"index \1 is out of range",
    r"Failed to allocate memory for requested buffer of size (\d+)": r"out of memory for a tensor of \1 bytes",
    r"Out of range value in index tensor": "an index is out of range",
    r"shape.Size\(\) must be >= 0": "a size is negative",
    r"^\s*Integer overflow": "a size is too large",
    r"terminate flag": "it was stopped",
}


class Session:
    def __init__(
        self,
        segment: Segment,
        settings: Settings,
        *,
        fixed_shapes: bool = False,
        key: str | None = None,
        profile_prefix: str | None = None,
    ) -> None:
        self.segment, self.settings = segment, settings
        self.runtime = cuda.onnxruntime()
        self._graphs: dict[tuple[Any, ...], _CudaGraph] = {}
        self._replaying = threading.Lock()
        options = self._options(profile_prefix)
        providers = [
            (name, with_engine_cache(values, key) if name == TENSORRT else values)
            for name, values in settings.providers(fixed_shapes)
        ]
        try:
            self.native = self.runtime.InferenceSession(segment.model, options, providers, enable_fallback=0)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise self._explained("Cannot prepare", error) from None
        if providers[0][0] not in self.native.get_providers():
            advice = "Install TensorRT, or leave it off" if settings.tensorrt else "`modelio doctor` tells why"
            raise ModelioError(f"ONNX Runtime could not load its {providers[0][0]}. {advice}.")
        # The session has copied the graph and its inline weights, but its Python side would keep them too.
        segment.model = self.native._model_bytes = b""

    def _options(self, profile_prefix: str | None) -> Any:
        options = self.runtime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = int(self.settings.threads or 0)
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if profile_prefix:
            options.enable_profiling, options.profile_file_prefix = True, profile_prefix
        if folder := self.segment.weights_folder:
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        if loose := self.segment.loose_weights:
            wrap = self.runtime.OrtValue.ortvalue_from_numpy_with_onnx_type
            self._weights = [wrap(np.ascontiguousarray(a), dtypes.TO_ONNX[a.dtype.name]) for a in loose.values()]
            options.add_external_initializers(list(loose), self._weights)
        return options

    def run(self, values: Mapping[str, Any], on_device: bool = False) -> list[Any]:
        """Values are arrays or OrtValues. With `on_device`, results are OrtValues that stay where they were made."""
        feeds = {name: values[name] for name in self.segment.inputs}
        try:
            if self.settings.cuda_graph and self.settings.gpu is not None:
                return self._replay(feeds, on_device)
            if on_device or any(isinstance(value, self.runtime.OrtValue) for value in feeds.values()):
                binding = self._bind(feeds, on_device)
                self.native.run_with_iobinding(binding)
                binding.synchronize_outputs()
                return list(binding.get_outputs() if on_device else binding.copy_outputs_to_cpu())
            return list(self.native.run(None, feeds, interrupts.run_options()))
        except ModelioError:
            raise
        except Exception as error:
            raise self._explained("Cannot run", error) from None

    def _bind(self, feeds: Mapping[str, Any], on_device: bool) -> Any:
        binding = self.native.io_binding()
        for name, value in feeds.items():
            (binding.bind_cpu_input if isinstance(value, np.ndarray) else binding.bind_ortvalue_input)(name, value)
        for name in self.segment.outputs:
            binding.bind_output(name, *(self._place() if on_device else ("cpu", 0)))
        binding.synchronize_inputs()
        return binding

    def _place(self) -> tuple[str, int]:
        return ("cpu", 0) if self.settings.gpu is None else ("cuda", self.settings.gpu)

    def _replay(self, feeds: Mapping[str, Any], on_device: bool) -> list[Any]:
        """A CUDA graph is tied to addresses, so each set of shapes has buffers of its own and runs take turns."""
        shapes = tuple(tuple(v.shape if isinstance(v, np.ndarray) else v.shape()) for v in feeds.values())
        with self._replaying:
            if shapes not in self._graphs:
                if len(self._graphs) == _MAX_CUDA_GRAPHS:
                    raise ModelioError(f"cuda_graph suits fixed shapes, but more than {_MAX_CUDA_GRAPHS} were fed.")
                self._graphs[shapes] = _CudaGraph(self, feeds, len(self._graphs) + 1)
            results = self._graphs[shapes].run(feeds)
            return [self._copy(value) if on_device else value.numpy() for value in results]

    def _copy(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return self.runtime.OrtValue.ortvalue_from_numpy(value, *self._place())
        copy = self.runtime.OrtValue.ortvalue_from_shape_and_type(value.shape(), value.element_type(), *self._place())
        copy.update_inplace(value)
        return copy

    def _explained(self, action: str, error: Exception) -> ModelioError:
        source = self.segment.source_of(str(error))
        cause = source.failure or plain_cause(str(error))
        return ModelioError(f"{action} {source.origin or 'the model'}: {cause.rstrip('.')}.")


class _CudaGraph:
    def __init__(self, session: Session, feeds: Mapping[str, Any], number: int) -> None:
        self.native = session.native
        self.buffers = {name: session._copy(value) for name, value in feeds.items()}
        self.binding = session._bind(self.buffers, on_device=True)
        self.options = session.runtime.RunOptions()
        # A first run, not captured, allocates the results, whose addresses the graph then keeps.
        self.options.add_run_config_entry("gpu_graph_id", "-1")
        self.native.run_with_iobinding(self.binding, self.options)
        self.options = session.runtime.RunOptions()
        self.options.add_run_config_entry("gpu_graph_id", str(number))

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        for name, value in feeds.items():
            self.buffers[name].update_inplace(value)
        self.native.run_with_iobinding(self.binding, self.options)
        return list(self.binding.get_outputs())


def plain_cause(message: str) -> str:
    """ONNX Runtime's message without its C++ locations and node names."""
    message = " ".join(message.rpartition("Status Message:")[2].split())
    message = re.sub(r"^.*\[ONNXRuntimeError\] : \d+ : \w+ :", "", message)
    if " was false." in message:  # a location, a signature and a C++ condition come first
        message = message.rpartition(" was false.")[2]
    message = re.sub(r"^.*\.(?:cc|h|cu|cpp):\d+ [^(]*::[^(]*\(.*\) (?:const )?(?:\[with .*?\] )?(?=\S)", "", message)
    message = re.sub(r"\S+\.(?:cc|h|cu|cpp):\d+ \S+ |[Nn]ode[: ]*\(?\S*_n\d+_\S*", "", message)
    message = re.sub(r"\{([-\d,]*)\}", lambda shape: f"[{shape[1].replace(',', ', ')}]", message)
    for pattern, wording in _WORDINGS.items():
        if match := re.search(pattern, message):
            return match.expand(wording)
    return message.strip()[:400] or "its operands' shapes or values are not valid"

"""One segment of a plan in ONNX Runtime."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from modelio.converters.onnx.ir.graph import ON_CPU
from modelio.errors import ModelioError, UnsupportedError
from modelio.infer.kernels import library
from modelio.infer.ort import cuda, interrupts
from modelio.infer.ort.messages import explained
from modelio.infer.ort.providers import CPU, Providers, Settings
from modelio.infer.plan.plan import Segment
from modelio.model import dtypes

_FATAL_ONLY = 4  # every failure also comes back as an exception


class Session:
    """`failures` are the errors of the plan's deferred checks."""

    def __init__(
        self,
        segment: Segment,
        settings: Settings,
        providers: Providers,
        failures: Sequence[str] = (),
        profile_prefix: str | None = None,
    ) -> None:
        self.segment, self.settings, self.failures = segment, settings, failures
        self.runtime = cuda.onnxruntime()
        self._weights: list[Any] = []
        start = functools.partial(_start, segment, settings, providers)
        options = self._options(profile_prefix)
        try:
            with cuda.using(settings.gpu):
                self.native = start(options)
        except ModelioError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no base class
            if "graph capture" in str(error):
                raise self._uncapturable(providers, options) from None
            raise explained("Cannot prepare", error, segment, failures) from None
        self._replayer = None
        if settings.cuda_graph and settings.gpu is not None:
            from modelio.infer.ort.replay import Replayer

            self._replayer = Replayer(self.native, functools.partial(start, options), settings.gpu)
        elif settings.gpu is not None:  # the session has copied them, and no forked child can use CUDA
            self._weights, segment.loose_weights = [], {}

    def _uncapturable(self, providers: Providers, options: Any) -> ModelioError:
        """ONNX Runtime does not say which node is in the way, but a session without the capture shows it."""
        plain = [(name, {k: v for k, v in given.items() if k != "enable_cuda_graph"}) for name, given in providers]
        with cuda.using(self.settings.gpu):
            native = _start(self.segment, self.settings, plain, options)
        parts = [part for part in native.get_provider_graph_assignment_info() if part.ep_name == CPU]
        names = [node.name for part in parts for node in part.get_nodes() if ON_CPU not in node.name]
        origin = next(filter(None, (self.segment.source_of(name).origin for name in names)), "some of the model")
        return UnsupportedError(f"cuda_graph cannot be used: {origin} runs on the CPU. Leave it off.")

    def _options(self, profile_prefix: str | None) -> Any:
        options = self.runtime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = int(self.settings.threads or 0)
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if self.settings.gpu is None:
            library.attach(options, self.settings.threads)
        if profile_prefix:
            options.enable_profiling, options.profile_file_prefix = True, profile_prefix
        if folder := self.segment.weights_folder:
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        if loose := self.segment.loose_weights:
            wrap = self.runtime.OrtValue.ortvalue_from_numpy_with_onnx_type
            self._weights = [wrap(np.ascontiguousarray(a), dtypes.TO_ONNX[a.dtype.name]) for a in loose.values()]
            options.add_external_initializers(list(loose), self._weights)
            if self.settings.gpu is None:
                options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
        return options

    def run(self, values: Mapping[str, Any], on_device: bool = False) -> list[Any]:
        """Values are arrays or OrtValues. With `on_device`, results are OrtValues that stay where they were made."""
        feeds = {name: values[name] for name in self.segment.inputs}
        try:
            if self._replayer:
                return self._replayer.run(feeds, on_device)
            if self.settings.gpu is None:
                return self._run(feeds, on_device)
            with cuda.using(self.settings.gpu):
                return self._run(feeds, on_device)
        except ModelioError:
            raise
        except Exception as error:
            raise explained("Cannot run", error, self.segment, self.failures) from None

    def _run(self, feeds: Mapping[str, Any], on_device: bool) -> list[Any]:
        if not on_device and not any(isinstance(value, self.runtime.OrtValue) for value in feeds.values()):
            return list(self.native.run(None, feeds, interrupts.run_options()))
        binding = self.native.io_binding()
        for name, value in feeds.items():
            (binding.bind_cpu_input if isinstance(value, np.ndarray) else binding.bind_ortvalue_input)(name, value)
        place = ("cuda", self.settings.gpu) if on_device and self.settings.gpu is not None else ("cpu", 0)
        for name in self.segment.outputs:
            binding.bind_output(name, *place)
        binding.synchronize_inputs()
        self.native.run_with_iobinding(binding, interrupts.run_options())
        binding.synchronize_outputs()
        return list(binding.get_outputs() if on_device else binding.copy_outputs_to_cpu())


def _start(segment: Segment, settings: Settings, providers: Providers, options: Any) -> Any:
    native = cuda.onnxruntime().InferenceSession(
        segment.model, options, providers, enable_fallback=0, disabled_optimizers=settings.harmful_optimizers()
    )
    if providers[0][0] not in native.get_providers():
        advice = "Install TensorRT, or leave it off" if settings.tensorrt else "`modelio doctor` tells why"
        raise ModelioError(f"ONNX Runtime could not load its {providers[0][0]}. {advice}.")
    return native

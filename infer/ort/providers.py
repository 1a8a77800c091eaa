"""Which device runs a model, and with which ONNX Runtime provider settings."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass
from typing import Any

from modelio.errors import ModelioError, ModelioWarning
from modelio.infer.ort import cuda
from modelio.infer.plan import cache

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
_SEARCHES = {"exhaustive": "EXHAUSTIVE", "heuristic": "HEURISTIC", "default": "DEFAULT"}


@dataclass(frozen=True)
class Settings:
    """What a Predictor was asked for, with the device decided. `gpu` is None on the CPU."""

    gpu: int | None = None
    threads: int | None = None
    precision: str = "fp32"
    memory_limit: int | None = None
    tf32: bool = False
    conv_search: str = "auto"
    cuda_graph: bool = False
    tensorrt: bool = False

    def __post_init__(self) -> None:
        for name in ("threads", "memory_limit"):
            value = getattr(self, name)
            if value is not None and (not hasattr(value, "__index__") or isinstance(value, bool) or value < 1):
                raise ModelioError(f"{name} must be a whole number of at least 1, or None, but is {value!r}.")
        if self.threads and self.threads > 1024:
            raise ModelioError(f"threads must be at most 1024, but is {self.threads}.")
        if self.precision not in ("fp32", "fp16"):
            raise ModelioError(f"precision must be 'fp32' or 'fp16', but is {self.precision!r}.")
        if self.conv_search not in ("auto", *_SEARCHES):
            raise ModelioError(f"conv_search must be one of {['auto', *_SEARCHES]}, but is {self.conv_search!r}.")

    @property
    def device(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"

    def providers(self, fixed_shapes: bool) -> list[tuple[str, dict[str, Any]]]:
        if self.gpu is None:
            return [(CPU, {})]
        # An exhaustive search runs again for every new shape, which only pays if shapes never change.
        search = _SEARCHES.get(self.conv_search, "EXHAUSTIVE" if fixed_shapes else "HEURISTIC")
        options: dict[str, Any] = {"device_id": self.gpu, "use_tf32": int(self.tf32), "cudnn_conv_algo_search": search}
        if self.memory_limit:
            options |= {"gpu_mem_limit": int(self.memory_limit), "arena_extend_strategy": "kSameAsRequested"}
        if self.cuda_graph:
            options["enable_cuda_graph"] = 1
        return [*([(TENSORRT, self._tensorrt_options())] if self.tensorrt else []), (CUDA, options), (CPU, {})]

    def _tensorrt_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"device_id": self.gpu, "trt_fp16_enable": self.precision == "fp16"}
        if self.memory_limit:
            options["trt_max_workspace_size"] = int(self.memory_limit)
        return options


def with_engine_cache(options: dict[str, Any], key: str | None) -> dict[str, Any]:
    """TensorRT names an engine after the graph alone, so each content key gets a folder of its own."""
    folder = cache.engine_folder(key) if key else None
    return options | ({"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder)} if folder else {})


def choose_gpu(device: str) -> int | None:
    """The index of the GPU to use, or None for the CPU."""
    match = re.fullmatch(r"auto|cpu|(?:cuda|gpu)(?::(\d{1,4}))?", str(device).strip().lower())
    if match is None:
        raise ModelioError(f"Unknown device {device!r}. Use 'auto', 'cpu', 'cuda' or 'cuda:N'.")
    if match[0] == "cpu":
        return None
    index = int(match[1] or 0)
    # Asked for by name, CUDA also serves without cuDNN: a model that needs it fails with that cause.
    problem = cuda.problem(index, with_cudnn=match[0] == "auto")
    if problem is None:
        return index
    if match[0] != "auto":
        raise ModelioError(f"Cannot run on {device}: {problem}\n`modelio doctor` tells more.")
    if cuda.driver_problem() is None and not cuda.is_hidden():
        message = f"Running on the CPU although an NVIDIA driver is installed: {problem}"
        warnings.warn(message, ModelioWarning, stacklevel=3)
    return None

"""Which device runs a model, and with which ONNX Runtime provider settings."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from modelio.converters.onnx.ir.graph import Port
from modelio.errors import ModelioError, ModelioWarning
from modelio.infer.ort import cuda

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
_SEARCHES = {"exhaustive": "EXHAUSTIVE", "heuristic": "HEURISTIC", "default": "DEFAULT"}

Providers: TypeAlias = list[tuple[str, dict[str, Any]]]  # the first choice first, each with its options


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
    tensorrt: bool | Mapping[str, Sequence[Sequence[int]]] = False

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

    def harmful_optimizers(self) -> list[str]:
        """Those of ONNX Runtime's own rewrites that would change a result, or fail on the device."""
        harmful = ["WeightBiasQuantization"]  # rounds float weights that lie between quantised ops
        if self.gpu is None:
            return harmful
        harmful.append("BiasSoftmaxFusion")  # its kernel fails on an empty tensor
        if self.precision == "fp16":
            harmful.append("MatmulTransposeFusion")  # makes a Cast that no device gets, so the model does not load
        return harmful


def providers_for(settings: Settings, inputs: Sequence[Port], key: str | None) -> Providers:
    """Loads the libraries that they need: the settings may have been made in another process."""
    gpu = settings.gpu
    if gpu is None:
        return [(CPU, {})]
    if problem := cuda.problem(gpu, with_cudnn=False):
        raise _unusable(settings.device, problem)
    # An exhaustive search runs again for every new shape, which only pays if shapes never change.
    are_fixed = all(port.shape is not None and None not in port.shape for port in inputs)
    search = _SEARCHES.get(settings.conv_search, "EXHAUSTIVE" if are_fixed else "HEURISTIC")
    options: dict[str, Any] = {"device_id": gpu, "use_tf32": int(settings.tf32), "cudnn_conv_algo_search": search}
    if settings.memory_limit:
        options |= {"gpu_mem_limit": int(settings.memory_limit), "arena_extend_strategy": "kSameAsRequested"}
    if settings.cuda_graph:
        options["enable_cuda_graph"] = 1
    providers = [(CUDA, options), (CPU, {})]
    if settings.tensorrt:
        providers.insert(0, (TENSORRT, _tensorrt_options(settings, gpu, inputs, key)))
    return providers


def _tensorrt_options(settings: Settings, gpu: int, inputs: Sequence[Port], key: str | None) -> dict[str, Any]:
    from modelio.infer.ort import tensorrt

    if settings.cuda_graph:
        raise ModelioError("cuda_graph and tensorrt cannot be used together. Leave one of them off.")
    ranges = tensorrt.checked_ranges(settings.tensorrt) if isinstance(settings.tensorrt, Mapping) else {}
    fp16, profile = settings.precision == "fp16", tensorrt.profile_options(ranges, inputs)
    tensorrt.preload()
    for caution in tensorrt.cautions(fp16, settings.tf32, ranges, inputs):
        warnings.warn(caution, ModelioWarning, stacklevel=2)
    return tensorrt.options(gpu, fp16, settings.memory_limit, profile, key)


def _unusable(device: str, problem: str) -> ModelioError:
    return ModelioError(f"Cannot run on {device}: {problem}\n`modelio doctor` tells more.")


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
        raise _unusable(device, problem)
    if cuda.driver_problem() is None and not cuda.is_hidden():
        message = f"Running on the CPU although an NVIDIA driver is installed: {problem}"
        warnings.warn(message, ModelioWarning, stacklevel=3)
    return None

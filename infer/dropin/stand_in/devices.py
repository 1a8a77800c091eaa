"""Paddle's questions about devices, answered by whether modelio can use CUDA."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass

from modelio.errors import ModelioError

_chosen: str | None = None


@functools.cache
def is_compiled_with_cuda() -> bool:
    from modelio.infer.ort.providers import choose_gpu

    return choose_gpu("auto") is not None


def device_count() -> int:
    from modelio.infer.ort import cuda

    return next(index for index in itertools.count() if not is_compiled_with_cuda() or cuda.problem(index))


def get_device() -> str:
    return _chosen or ("gpu:0" if is_compiled_with_cuda() else "cpu")


def set_device(device: str) -> None:
    """As in Paddle, this does not choose a predictor's device: its Config does."""
    global _chosen
    if device != "cpu" and not (device.partition(":")[0] == "gpu" and is_compiled_with_cuda()):
        raise ModelioError(f"Cannot use the device {device!r}. `modelio doctor` tells whether CUDA is usable.")
    _chosen = "gpu:0" if device == "gpu" else device


class CPUPlace:
    pass


@dataclass(frozen=True)
class CUDAPlace:
    device_id: int

    def get_device_id(self) -> int:
        return self.device_id

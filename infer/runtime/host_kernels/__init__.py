"""NumPy kernels for the steps that ONNX cannot express, a file per op family."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

Kernel = Callable[..., Sequence[np.ndarray]]
Function = TypeVar("Function", bound=Callable[..., Any])
_KERNELS: dict[str, Kernel] = {}


def kernel(name: str) -> Callable[[Function], Function]:
    """Register what runs a `g.host(name, ...)` node: arrays positional, attributes by keyword, a tuple back."""

    def register(function: Function) -> Function:
        _KERNELS[name] = function
        return function

    return register


@functools.cache
def _import_kernels() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")


def find(name: str) -> Kernel:
    _import_kernels()
    return _KERNELS[name]

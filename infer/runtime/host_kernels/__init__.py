"""NumPy kernels for the steps that ONNX cannot express, a file per op family."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from modelio.registry import Function, Registry

Kernel = Callable[..., Sequence[np.ndarray]]
_KERNELS: Registry[Kernel] = Registry("NumPy kernel", __name__)


def kernel(name: str) -> Callable[[Function], Function]:
    """Register what runs a `g.host(name, ...)` node: arrays positional, attributes by keyword, a tuple back."""
    return _KERNELS.register(name)


def find(name: str) -> Kernel:
    return _KERNELS[name]

"""Load, edit, split, trace, export and run PaddlePaddle models, without Paddle."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if not os.path.isdir(os.path.join(__path__[0], "converters")):
    # In a checkout, converters/ and infer/ sit beside this package; a wheel has them inside it.
    __path__.append(os.path.dirname(__path__[0]))

# Public name -> the module that defines it, imported on first use.
_HOMES = {
    "LoDTensor": "lod",
    "ModelioError": "errors",
    "ModelioWarning": "errors",
    "Predictor": "infer.predictor",
    "Program": "program",
    "export_onnx": "converters.onnx.export",
    "load": "formats",
}

__all__ = [
    "LoDTensor",
    "ModelioError",
    "ModelioWarning",
    "Predictor",
    "Program",
    "export_onnx",
    "load",
]

if TYPE_CHECKING:
    from modelio.converters.onnx.export import export_onnx
    from modelio.errors import ModelioError, ModelioWarning
    from modelio.formats import load
    from modelio.infer.predictor import Predictor
    from modelio.lod import LoDTensor
    from modelio.program import Program


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'modelio' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"modelio.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return list(__all__)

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
    "ConversionError": "findings",
    "Executor": "infer.executor",
    "Finding": "findings",
    "FormatError": "errors",
    "InputSpec": "converters.dygraph.spec",
    "LoDTensor": "model.lod",
    "ModelioError": "errors",
    "ModelioWarning": "errors",
    "Predictor": "infer.predictor",
    "Program": "model.program",
    "Report": "findings",
    "TensorSpec": "model.program",
    "UnsupportedError": "errors",
    "batch": "infer.batch",
    "check": "infer.tracing",
    "convert": "converters.retarget.convert",
    "diff": "infer.diff.comparison",
    "edit": "converters.edit",
    "export_onnx": "converters.exporting",
    "extract": "converters.split",
    "inference": "inference",
    "load": "formats",
    "load_state": "formats.checkpoints.files",
    "quantize": "infer.quantize",
    "register_op": "converters.onnx.lowering.custom_ops",
    "save": "converters.retarget.saving",
    "save_state": "formats.checkpoints.files",
    "split": "converters.split",
    "stand_in": "infer.dropin.stand_in",
    "to_static": "infer.tracing",
    "trace": "infer.tracing",
}

__all__ = [
    "ConversionError",
    "Executor",
    "Finding",
    "FormatError",
    "InputSpec",
    "LoDTensor",
    "ModelioError",
    "ModelioWarning",
    "Predictor",
    "Program",
    "Report",
    "TensorSpec",
    "UnsupportedError",
    "batch",
    "check",
    "convert",
    "diff",
    "edit",
    "export_onnx",
    "extract",
    "inference",
    "load",
    "load_state",
    "quantize",
    "register_op",
    "save",
    "save_state",
    "split",
    "stand_in",
    "to_static",
    "trace",
]

if TYPE_CHECKING:
    from modelio import inference
    from modelio.converters.dygraph.spec import InputSpec
    from modelio.converters.edit import edit
    from modelio.converters.exporting import export_onnx
    from modelio.converters.onnx.lowering.custom_ops import register_op
    from modelio.converters.retarget.convert import convert
    from modelio.converters.retarget.saving import save
    from modelio.converters.split import extract, split
    from modelio.errors import FormatError, ModelioError, ModelioWarning, UnsupportedError
    from modelio.findings import ConversionError, Finding, Report
    from modelio.formats import load
    from modelio.formats.checkpoints.files import load_state, save_state
    from modelio.infer.batch import batch
    from modelio.infer.diff.comparison import diff
    from modelio.infer.dropin.stand_in import stand_in
    from modelio.infer.executor import Executor
    from modelio.infer.predictor import Predictor
    from modelio.infer.quantize import quantize
    from modelio.infer.tracing import check, to_static, trace
    from modelio.model.lod import LoDTensor
    from modelio.model.program import Program, TensorSpec


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'modelio' has no attribute {name!r}")
    with importlib.import_module("modelio.collector").paused():  # which also keeps a fork from splitting the import
        home = importlib.import_module(f"modelio.{_HOMES[name]}")
    value = globals()[name] = home if name == _HOMES[name] else getattr(home, name)
    return value


def __dir__() -> list[str]:
    return list(__all__)

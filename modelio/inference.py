"""Stands in for `paddle.inference`: write `from modelio import inference`."""

from __future__ import annotations

from modelio import __version__
from modelio.infer.dropin.config import Config, InternalUtils, PrecisionType
from modelio.infer.dropin.predictor import Predictor, PredictorPool, create_predictor
from modelio.infer.dropin.tensors import DataType, PaddleTensor, PlaceType, Tensor, get_num_bytes_of_data_type

__all__ = [
    "AnalysisConfig",
    "Config",
    "DataType",
    "InternalUtils",
    "PaddleTensor",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "create_paddle_predictor",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_trt_compile_version",
    "get_trt_runtime_version",
    "get_version",
]

# Paddle 1.x's names, from `fluid.core`.
AnalysisConfig = Config
create_paddle_predictor = create_predictor


def get_version() -> str:
    return f"version: modelio {__version__}\n"


def get_trt_compile_version() -> tuple[int, int, int]:
    """Zeros, as from a Paddle without TensorRT, so that scripts skip their own tuning of it."""
    return (0, 0, 0)


get_trt_runtime_version = get_trt_compile_version

"""Element types. Inside modelio a dtype is its NumPy name, such as "float32" or "bfloat16"."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

# name, ProgramDesc code, PIR element tag, ONNX code
_TABLE = [
    ("bool", 0, "bool", 9),
    ("int16", 1, "i16", 5),
    ("int32", 2, "i32", 6),
    ("int64", 3, "i64", 7),
    ("float16", 4, "f16", 10),
    ("float32", 5, "f32", 1),
    ("float64", 6, "f64", 11),
    ("uint8", 20, "ui8", 2),
    ("int8", 21, "i8", 3),
    ("bfloat16", 22, "bf16", 16),
    ("complex64", 23, "c64", 14),
    ("complex128", 24, "c128", 15),
    ("float8_e4m3fn", 32, "f8e4m3fn", 17),
    ("float8_e5m2", 33, "f8e5m2", 19),
    ("uint16", 36, "ui16", 4),
    ("uint32", 37, "ui32", 12),
    ("uint64", 38, "ui64", 13),
]

TO_DESC = {name: code for name, code, _, _ in _TABLE}
FROM_DESC = {code: name for name, code in TO_DESC.items()} | {19: "uint64"}
TO_PIR = {name: tag for name, _, tag, _ in _TABLE}
FROM_PIR = {tag: name for name, tag in TO_PIR.items()} | {"index": "int64"}
TO_ONNX = {name: code for name, _, _, code in _TABLE}
FROM_ONNX = {code: name for name, code in TO_ONNX.items()}


@functools.cache
def to_numpy(dtype: str) -> np.dtype[Any]:
    """Return the NumPy dtype of a name; bfloat16 and float8 come from ml_dtypes."""
    if is_foreign(dtype):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, dtype))
    return np.dtype(dtype)


def is_float(dtype: str) -> bool:
    return "float" in dtype


def is_integer(dtype: str) -> bool:
    return "int" in dtype


def is_complex(dtype: str) -> bool:
    return dtype.startswith("complex")


def is_foreign(dtype: str) -> bool:
    """Whether NumPy itself lacks the dtype."""
    return dtype.startswith(("bfloat", "float8"))


def nearest_float32(value: float) -> float:
    """What a float32 attribute holds of a number."""
    with np.errstate(over="ignore"):
        return float(np.float32(value))

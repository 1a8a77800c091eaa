"""Which dtypes each ONNX op takes, and the dtype to compute in where one is missing.

The table is written by tools/onnx_kernels.py, since to read it from `onnx` would slow every start.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

# Exact choices first. One that loses precision comes with a warning.
_WIDER = {
    "bool": ("int32", "int64", "float32"),
    "int8": ("int32", "int64", "float32"),
    "uint8": ("int32", "int64", "float32"),
    "int16": ("int32", "int64", "float32"),
    "uint16": ("int32", "int64", "float32"),
    "int32": ("int64", "float64", "float32"),
    "uint32": ("int64", "float64", "float32"),
    "int64": ("float64", "float32"),
    "uint64": ("float64", "float32"),
    "float16": ("float32",),
    "bfloat16": ("float32",),
    "float8_e4m3fn": ("float32",),
    "float8_e5m2": ("float32",),
    "float64": ("float32",),
}
_LOSSY = {("int32", "float32"), ("uint32", "float32"), ("float64", "float32")}


@dataclass(frozen=True, slots=True)
class OpTypes:
    inputs: list[str]  # a type variable each; the last repeats in a variadic op
    outputs: list[str]
    allowed: dict[str, list[str]]  # the dtypes of each type variable

    def of_input(self, index: int) -> str:
        return self.inputs[min(index, len(self.inputs) - 1)]

    def of_output(self, index: int) -> str:
        return self.outputs[min(index, len(self.outputs) - 1)]


@functools.cache
def op_types() -> dict[str, OpTypes]:
    table = json.loads(Path(__file__).with_name("op_types.json").read_text(encoding="utf-8"))
    return {op: OpTypes(**entry) for op, entry in table.items()}


def working_dtype(dtype: str, available: Collection[str] | None) -> str:
    """The dtype itself if it is available, or if no wider one is. None stands for all dtypes."""
    if available is None or dtype in available:
        return dtype
    return next((wider for wider in _WIDER.get(dtype, ()) if wider in available), dtype)


def loses_precision(dtype: str, working: str) -> bool:
    return (dtype, working) in _LOSSY or (dtype in ("int64", "uint64") and working != dtype)

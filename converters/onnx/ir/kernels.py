"""Which dtypes ONNX Runtime has kernels for, and the dtype to compute in where it has none."""

from __future__ import annotations

import functools
import json
from dataclasses import dataclass
from pathlib import Path

# Exact choices first. The builder warns when it has to take one that loses precision.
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
    cpu: dict[str, list[str]]

    def of_input(self, index: int) -> str:
        return self.inputs[min(index, len(self.inputs) - 1)]

    def of_output(self, index: int) -> str:
        return self.outputs[min(index, len(self.outputs) - 1)]

    def working_dtype(self, variable: str, dtype: str) -> str:
        have = self.cpu.get(variable)
        if have is None or dtype in have:
            return dtype
        return next((wider for wider in _WIDER.get(dtype, ()) if wider in have), dtype)


@functools.cache
def op_types() -> dict[str, OpTypes]:
    table = json.loads(Path(__file__).with_name("kernels.json").read_text(encoding="utf-8"))
    return {op: OpTypes(entry["in"], entry["out"], entry["cpu"]) for op, entry in table.items()}


def loses_precision(dtype: str, working: str) -> bool:
    return (dtype, working) in _LOSSY or (dtype in ("int64", "uint64") and working != dtype)

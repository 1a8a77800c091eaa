"""Single ONNX messages from plain values, and back."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from modelio.converters.onnx.ir.graph import OPSET, Shape
from modelio.model import dtypes

_Kind = onnx.AttributeProto


@functools.cache
def schema(op: str) -> onnx.defs.OpSchema:
    return onnx.defs.get_schema(op, OPSET)


@functools.cache
def _attribute_kinds(op: str) -> dict[str, int]:
    declared: dict[str, Any] = schema(op).attributes if onnx.defs.has(op) else {}
    return {name: int(attribute.type) for name, attribute in declared.items()}


def attribute(op: str, name: str, value: Any) -> onnx.AttributeProto:
    """The schema decides the type, so that 1 serves for 1.0 and an empty list has a type."""
    if isinstance(value, np.ndarray):
        return _Kind(name=name, type=_Kind.TENSOR, t=tensor_proto(value))
    match _attribute_kinds(op).get(name):
        case _Kind.INT:
            return _Kind(name=name, type=_Kind.INT, i=int(value))
        case _Kind.FLOAT:
            return _Kind(name=name, type=_Kind.FLOAT, f=float(value))
        case _Kind.INTS:
            return _Kind(name=name, type=_Kind.INTS, ints=map(int, value))
        case _Kind.FLOATS:
            return _Kind(name=name, type=_Kind.FLOATS, floats=map(float, value))
    return onnx.helper.make_attribute(name, value)


def tensor_proto(array: np.ndarray, name: str = "") -> onnx.TensorProto:
    code = dtypes.TO_ONNX[array.dtype.name]
    return onnx.TensorProto(name=name, data_type=code, dims=array.shape, raw_data=array.tobytes())


def type_proto(dtype: str, shape: Sequence[int | str | None] | None, is_sequence: bool = False) -> onnx.TypeProto:
    element = onnx.helper.make_tensor_type_proto(dtypes.TO_ONNX[dtype], shape)
    return onnx.helper.make_sequence_type_proto(element) if is_sequence else element


def read_type(proto: onnx.TypeProto) -> tuple[str, Shape | None, bool]:
    is_sequence = proto.HasField("sequence_type")
    tensor = proto.sequence_type.elem_type.tensor_type if is_sequence else proto.tensor_type
    sizes = tuple(d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in tensor.shape.dim)
    return dtypes.FROM_ONNX[tensor.elem_type], sizes if tensor.HasField("shape") else None, is_sequence


@functools.cache
def type_name(dtype: str, is_sequence: bool = False) -> str:
    """As schemas spell it, such as "tensor(float)"."""
    name = f"tensor({onnx.TensorProto.DataType.Name(dtypes.TO_ONNX[dtype]).lower()})"
    return f"seq({name})" if is_sequence else name

"""The protobuf messages of a ProgramDesc, built at run time from a table of their fields.

Fields that are not listed stay in a message as unknown fields, which protobuf writes back last.
"""

from __future__ import annotations

import functools
from typing import Any

# Each field is "number name type", with * for repeated. Text is bytes, since Python 2 wrote any encoding.
_MESSAGES = {
    "Program": "1 blocks Block*, 3 op_compatible_map bytes, 4 version Version, 5 op_versions OpVersions",
    "Version": "1 version int64",
    "OpVersions": "1 pairs OpVersionPair*",
    "OpVersionPair": "1 op bytes, 2 version Version",
    "Block": "1 index int32, 2 parent int32, 3 vars Var*, 4 ops Op*",
    "Var": "1 name bytes, 2 type VarType, 3 persistable bool, 4 need_check_feed bool, 5 is_parameter bool,"
    "6 stop_gradient bool",
    "VarType": "1 kind int32, 2 selected_rows Tensor, 3 dense LodTensor, 4 tensor_array LodTensor",
    "LodTensor": "1 tensor Tensor, 2 lod_level int32",
    "Tensor": "1 dtype int32, 2 dims int64*",
    "Op": "1 inputs Slot*, 2 outputs Slot*, 3 type bytes, 4 attrs Attr*",
    "Slot": "1 name bytes, 2 variables bytes*",
    "Attr": "1 name bytes, 2 type int32, 3 INT int32, 4 FLOAT float, 5 STRING bytes, 6 INTS int32*, 7 FLOATS float*,"
    "8 STRINGS bytes*, 10 BOOLEAN bool, 11 BOOLEANS bool*, 12 BLOCK int32, 13 LONG int64, 14 BLOCKS int32*,"
    "15 LONGS int64*, 16 FLOAT64S double*, 17 VAR bytes, 18 VARS bytes*, 19 FLOAT64 double, 20 SCALAR Scalar,"
    "21 SCALARS Scalar*",
    "Scalar": "1 type int32, 2 boolean bool, 3 integer int64, 4 real double, 5 complex Complex",
    "Complex": "1 real double, 2 imag double",
}


@functools.cache
def _pool() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool

    field_proto: Any = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="modelio_framework.proto", package="modelio", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        descriptor = file.message_type.add(name=message_name)
        for number, name, type in map(str.split, fields.split(",")):
            label = field_proto.LABEL_REPEATED if type.endswith("*") else field_proto.LABEL_OPTIONAL
            field = descriptor.field.add(name=name, number=int(number), label=label)
            type = type.rstrip("*")
            if type in _MESSAGES:
                field.type, field.type_name = field_proto.TYPE_MESSAGE, f".modelio.{type}"
            else:
                field.type = getattr(field_proto, f"TYPE_{type.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


@functools.cache
def message_class(name: str) -> Any:
    from google.protobuf import message_factory

    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"modelio.{name}"))


def parse(name: str, data: bytes) -> Any:
    """Parse a message; raises ValueError where the bytes are not one."""
    from google.protobuf.message import DecodeError

    try:
        return message_class(name).FromString(data)
    except DecodeError:
        raise ValueError("its bytes do not parse") from None

"""ProgramDesc bytes to plain objects and back, byte for byte.

`wire` holds serialized messages: for a variable the whole of it, elsewhere only the fields that have no plain form.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from modelio.errors import ModelioError
from modelio.formats import framework_proto
from modelio.formats.limits import MAX_NESTING, MAX_RANK
from modelio.model import dtypes
from modelio.model.desc import Attr, AttrType, BlockDesc, OpDesc, ProgramDesc, VarDesc, VarKind

_FLAGS = ("persistable", "need_check_feed", "is_parameter", "stop_gradient")
_KINDS = {int(kind): kind for kind in VarKind}
_TENSOR_FIELDS: dict[int, str] = {
    VarKind.DENSE: "dense",
    VarKind.SELECTED_ROWS: "selected_rows",
    VarKind.TENSOR_ARRAY: "tensor_array",
}
_PLURALS = frozenset(type for type in AttrType if type.name.endswith("S"))
_TEXTS = frozenset({AttrType.STRING, AttrType.STRINGS, AttrType.VAR, AttrType.VARS})
_SCALAR_FIELDS = {1: "boolean", 2: "integer", 3: "real"}


def decode(data: bytes) -> ProgramDesc:
    """Parse and validate a program; raises ValueError with the cause."""
    message = framework_proto.parse("Program", data)
    try:
        program = ProgramDesc([_decode_block(block) for block in message.blocks])
        if message.HasField("op_versions"):
            program.op_versions = {pair.op.decode(): pair.version.version for pair in message.op_versions.pairs}
    except UnicodeDecodeError:
        raise ValueError("a name in it is not UTF-8 text") from None
    if message.HasField("version"):
        program.version = message.version.version
    program.wire = _remainder(message, "blocks", "op_versions")
    _validate(program)
    return program


def _remainder(message: Any, *decoded: str) -> bytes | None:
    for name in decoded:
        message.ClearField(name)
    return message.SerializeToString() or None


def _decode_block(message: Any) -> BlockDesc:
    if not (message.HasField("index") and message.HasField("parent")):
        raise ValueError("a block has no index")
    variables = {var.name: var for var in map(_decode_var, message.vars)}
    block = BlockDesc(message.index, message.parent, variables, [_decode_op(op) for op in message.ops])
    block.wire = _remainder(message, "index", "parent", "vars", "ops")
    return block


def _decode_var(message: Any) -> VarDesc:
    kind = message.type.kind
    var = VarDesc(message.name.decode(), _KINDS.get(kind, kind), wire=message.SerializeToString())
    if not (message.HasField("name") and message.type.HasField("kind")):
        raise ValueError(f"variable {var.name!r} has no name or no type")
    for flag in _FLAGS:
        setattr(var, flag, getattr(message, flag))
    if kind in _TENSOR_FIELDS and message.type.HasField(_TENSOR_FIELDS[kind]):
        tensor = getattr(message.type, _TENSOR_FIELDS[kind])
        if kind != VarKind.SELECTED_ROWS:
            var.lod_level, tensor = tensor.lod_level, tensor.tensor
        var.dtype, var.shape = _dtype_of(tensor), _shape_of(tensor)
        if len(var.shape) > MAX_RANK or not 0 <= var.lod_level <= MAX_RANK:
            raise ValueError(f"variable {var.name!r} has more than {MAX_RANK} dimensions or sequence levels")
    return var


def _dtype_of(tensor: Any) -> str | None:
    return dtypes.FROM_DESC.get(tensor.dtype) if tensor.HasField("dtype") else None


def _shape_of(tensor: Any) -> tuple[int, ...]:
    # Shape inference multiplies -1 like any size, so a recorded -4 is as unknown as -1.
    return tuple(max(size, -1) for size in tensor.dims)


def _decode_text(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def _decode_scalar(message: Any) -> bool | int | float | complex:
    if message.type == 4:
        return complex(message.complex.real, message.complex.imag)
    if message.type not in _SCALAR_FIELDS:
        raise ValueError(f"a scalar attribute has the unknown type {message.type}")
    return getattr(message, _SCALAR_FIELDS[message.type])


def _attr_decoder(type: AttrType) -> Callable[[Any], Any] | None:
    item = _decode_text if type in _TEXTS else _decode_scalar if type.name.startswith("SCALAR") else None
    if type not in _PLURALS:
        return item
    return (lambda items: list(map(item, items))) if item else (lambda items: items[:])


_DECODERS = {int(type): (type, type.name, _attr_decoder(type)) for type in AttrType}


def _decode_op(message: Any) -> OpDesc:
    op = OpDesc(message.type.decode(), _decode_slots(message.inputs), _decode_slots(message.outputs))
    if not op.type:
        raise ValueError("an op has no type")
    for attr in message.attrs:
        name = attr.name.decode()
        if attr.type not in _DECODERS:
            raise ValueError(f"attribute {name!r} of op {op.type!r} has the unknown type {attr.type}")
        type, field, convert = _DECODERS[attr.type]
        value = getattr(attr, field)
        op.attrs[name] = Attr(type, convert(value) if convert else value)
    if "op_role" in op.attrs and op.attrs["op_role"].type not in (AttrType.INT, AttrType.LONG):
        raise ValueError(f"the role of op {op.type!r} is not a number")
    op.wire = _remainder(message, "inputs", "outputs", "type", "attrs")
    return op


def _decode_slots(slots: Any) -> dict[str, list[str]]:
    return {slot.name.decode(): [name.decode() for name in slot.variables] for slot in slots}


def _validate(program: ProgramDesc) -> None:
    blocks = program.blocks
    if not blocks:
        raise ValueError("it has no blocks")
    depths: list[int] = []
    for index, block in enumerate(blocks):
        if block.index != index or not (0 <= block.parent < index if index else block.parent == -1):
            raise ValueError(f"block {index} has the index {block.index} and the parent {block.parent}")
        depths.append(depths[block.parent] + 1 if index else 0)
    heights, sizes = [0] * len(blocks), [len(block.ops) for block in blocks]
    op_count = sum(sizes)
    for block in reversed(blocks):
        for op in block.ops:
            for child in _sub_blocks(op):
                # Only pointing forwards rules out cycles.
                if not block.index < child < len(blocks):
                    raise ValueError(f"op {op.type!r} in block {block.index} runs block {child} of {len(blocks)}")
                heights[block.index] = max(heights[block.index], heights[child] + 1)
                sizes[block.index] += sizes[child]
                if sizes[block.index] > 16 * op_count:
                    raise ValueError("its ops run the same blocks too many times over")
    if max(depths + heights) > MAX_NESTING:
        raise ValueError(f"its blocks nest more than {MAX_NESTING} deep")
    for op in blocks[0].ops:
        if op.type in ("feed", "fetch", "fetch_v2"):
            names = op.outputs.get("Out", []) if op.type == "feed" else op.inputs.get("X", [])
            if len(names) != 1 or names[0] not in blocks[0].vars:
                raise ValueError(f"a {op.type} op names {names}, not one variable of the program")
            if "col" in op.attrs and op.attrs["col"].type not in (AttrType.INT, AttrType.LONG):
                raise ValueError(f"the {op.type} op of {names[0]!r} has no column number")


def _sub_blocks(op: OpDesc) -> list[int]:
    children = [attr.value for attr in op.attrs.values() if attr.type is AttrType.BLOCK]
    return children + [index for attr in op.attrs.values() if attr.type is AttrType.BLOCKS for index in attr.value]


def encode(program: ProgramDesc) -> bytes:
    message = framework_proto.parse("Program", program.wire or b"")
    for block in program.blocks:
        _encode_block(block, message.blocks.add())
    if program.version is None:
        message.ClearField("version")
    elif not message.HasField("version") or message.version.version != program.version:
        message.version.version = program.version
    if program.op_versions is not None:
        message.op_versions.SetInParent()
        for op_type, version in program.op_versions.items():
            message.op_versions.pairs.add(op=op_type.encode()).version.version = version
    return message.SerializeToString()


def _encode_block(block: BlockDesc, message: Any) -> None:
    message.MergeFromString(block.wire or b"")
    message.index, message.parent = block.index, block.parent
    for var in block.vars.values():
        _encode_var(var, message.vars.add())
    for op in block.ops:
        _encode_op(op, message.ops.add())


def _encode_var(var: VarDesc, message: Any) -> None:
    """Change only the fields that differ, since a file may omit a default or spell it out."""
    message.MergeFromString(var.wire or b"")
    message.name = var.name.encode()
    if message.type.kind != var.kind:
        message.ClearField("type")
    message.type.kind = int(var.kind)
    for flag in _FLAGS:
        if getattr(message, flag) != bool(getattr(var, flag)):
            setattr(message, flag, bool(getattr(var, flag)))
    if var.kind not in _TENSOR_FIELDS:
        return
    tensor = getattr(message.type, _TENSOR_FIELDS[var.kind])
    if var.dtype is None and var.shape is None:
        message.type.ClearField(_TENSOR_FIELDS[var.kind])
        return
    if var.kind != VarKind.SELECTED_ROWS:
        if tensor.lod_level != var.lod_level:
            tensor.lod_level = var.lod_level
        tensor = tensor.tensor
    if _dtype_of(tensor) != var.dtype or not tensor.HasField("dtype"):
        tensor.dtype = dtypes.TO_DESC[var.dtype or "float32"]  # a required field
    if _shape_of(tensor) != tuple(var.shape or ()):
        tensor.dims[:] = [int(size) for size in var.shape or ()]


def _encode_op(op: OpDesc, message: Any) -> None:
    message.MergeFromString(op.wire or b"")
    message.type = op.type.encode()
    for slots, messages in ((op.inputs, message.inputs), (op.outputs, message.outputs)):
        for slot, names in slots.items():
            messages.add(name=slot.encode(), variables=[name.encode() for name in names])
    for name, attr in op.attrs.items():
        try:
            _encode_attr(attr, message.attrs.add(name=name.encode(), type=int(attr.type)))
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            raise ModelioError(
                f"Attribute {name!r} of op {op.type!r} cannot be stored as {AttrType(attr.type).name}: {error}"
            ) from None


def _encode_attr(attr: Attr, message: Any) -> None:
    type = AttrType(attr.type)
    values = attr.value if type in _PLURALS else [attr.value]
    if type in (AttrType.SCALAR, AttrType.SCALARS):
        for value in values:
            _encode_scalar(value, message.SCALARS.add() if type in _PLURALS else message.SCALAR)
        return
    if type in _TEXTS:
        values = [value.encode("utf-8", "surrogateescape") for value in values]
    elif type in (AttrType.BOOLEAN, AttrType.BOOLEANS):
        values = [bool(value) for value in values]
    else:
        values = [float(value) if type.name.startswith("FLOAT") else int(value) for value in values]
    if type in _PLURALS:
        getattr(message, type.name).extend(values)
    else:
        setattr(message, type.name, values[0])


def _encode_scalar(value: Any, message: Any) -> None:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, complex):
        message.type, message.complex.real, message.complex.imag = 4, value.real, value.imag
    else:
        message.type = 1 if isinstance(value, bool) else 2 if isinstance(value, int) else 3
        setattr(message, _SCALAR_FIELDS[message.type], value)

"""The types and attributes of PIR JSON. Decoders raise ValueError, TypeError or LookupError on bad input."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from modelio.formats.limits import MAX_RANK
from modelio.model import dtypes
from modelio.model.pir import PirAttr, PirType

_TENSOR_KINDS = {"0.t_dtensor": "dense", "1.t_selected_rows": "selected_rows", "1.t_dense_tensor_array": "array"}
_TENSOR_TAGS = {kind: tag for tag, kind in _TENSOR_KINDS.items()}
_ELEMENTS = {f"0.t_{tag}": name for tag, name in dtypes.FROM_PIR.items()}
_UNDEFINED = "Undefined(ALL_DTYPE)"
_NON_FINITE = {"INF": math.inf, "-INF": -math.inf, "NAN": math.nan, "NaN": math.nan}
_OPERATOR_TAGS = frozenset({"intarray", "dtype", "place", "layout", "scalar"})
_INTEGER_BITS = {"i32": 32, "i64": 64, "index": 64}
_TAGS = {f"1.a_{tag}": tag for tag in _OPERATOR_TAGS} | {
    f"0.a_{tag}": tag for tag in ("bool", "f32", "f64", "str", "c64", "c128", "array", "type", *_INTEGER_BITS)
}


def expect(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"found {value!r:.40} where {kind.__name__} belongs")
    if isinstance(value, str) and not value.isascii():
        value.encode()  # JSON can spell half a surrogate pair, which no later stage can handle
    return value


def _integer(value: Any, bits: int = 64) -> int:
    if not -(1 << bits - 1) <= expect(value, int) < 1 << bits - 1:
        raise ValueError(f"{value!r:.40} does not fit {bits} bits")
    return value


def _integers(values: Any) -> list[int]:
    return [_integer(value) for value in expect(values, list)]


def decode_type(node: Any) -> PirType:
    tag = expect(node["#"], str)
    if tag == "NULL":
        return PirType("null")
    if tag == "0.t_vec":
        return PirType("vector", items=tuple(map(decode_type, expect(node["D"], list))))
    if tag not in _TENSOR_KINDS:
        return PirType(tag, wire=node)
    element, dims, *rest = node["D"]
    shape = _integers(dims)
    if len(shape) > MAX_RANK:
        raise ValueError(f"a value has more than {MAX_RANK} dimensions")
    lod = tuple(tuple(_integers(level)) for level in rest[1]) if len(rest) > 1 else ()
    type = PirType(_TENSOR_KINDS[tag], _ELEMENTS.get(element["#"]), tuple(max(size, -1) for size in shape), lod)
    if encode_type(type) != node:
        type.wire = node
    return type


def encode_type(type: PirType) -> Any:
    if type.kind == "null":
        return {"#": "NULL"}
    if type.kind == "vector":
        return {"#": "0.t_vec", "D": [encode_type(item) for item in type.items]}
    if type.kind not in _TENSOR_TAGS:
        return type.wire or {"#": type.kind}
    if type.wire and decode_type(type.wire) == type:
        return type.wire
    element = {"#": f"0.t_{dtypes.TO_PIR[type.dtype] if type.dtype else 'undefined'}"}
    fields: list[Any] = [element, [-1] if type.shape is None else [int(size) for size in type.shape], "NCHW"]
    if type.kind != "array":
        fields += [[[int(offset) for offset in level] for level in type.lod], 0]
    return {"#": _TENSOR_TAGS[type.kind], "D": fields}


def decode_attr(node: Any) -> PirAttr:
    tag = _TAGS.get(node["#"])
    if tag is None:
        return PirAttr(expect(node["#"], str).rpartition(".a_")[2], node.get("D"), wire=node)
    if tag in ("f32", "f64"):
        return PirAttr(tag, _NON_FINITE[node["VD"]] if "VD" in node else _number(node["D"]))
    value = node["D"]
    if tag == "array":
        items = [decode_attr(item) for item in expect(value, list)]
        if not items:
            return PirAttr("array", [])
        first = items[0].tag
        if first.startswith("array") or any(item.tag != first or item.wire for item in items):
            return PirAttr("array:any", items)
        return PirAttr(f"array:{first}", [item.value for item in items])
    if tag in _INTEGER_BITS:
        value = _integer(value, _INTEGER_BITS[tag])
    elif tag == "bool":
        expect(value, bool)
    elif tag in ("str", "layout"):
        expect(value, str)
    elif tag == "dtype":
        value = None if expect(value, str) == _UNDEFINED else value
    elif tag == "intarray":
        value = _integers(value)
    elif tag in ("c64", "c128"):
        real, imaginary = value
        value = complex(_number(real), _number(imaginary))
    elif tag == "type":
        value = decode_type(value)
    elif tag == "place":
        expect(value, list)
    elif tag == "scalar":
        dtype, number = value
        value = complex(*map(_number, number)) if type(number) is list else number
        return PirAttr(tag, value, wire=expect(dtype, str))
    return PirAttr(tag, value)


def _number(value: Any) -> float:
    return float(value) if type(value) is int else expect(value, float)


def encode_attr(attr: PirAttr) -> Any:
    tag, value = attr.tag, attr.value
    if tag.startswith("array"):
        item_tag = tag.partition(":")[2]
        if not item_tag and len(value):
            raise ValueError("an array with items needs their tag")
        items = value if item_tag == "any" else [PirAttr(item_tag, item) for item in value]
        return {"#": "0.a_array", "D": [encode_attr(item) for item in items]}
    full_tag = f"{int(tag in _OPERATOR_TAGS)}.a_{tag}"
    if isinstance(attr.wire, dict) and attr.wire["#"].rpartition(".a_")[2] == tag:
        return attr.wire if value is None else {**attr.wire, "D": value}
    if tag in ("f32", "f64"):
        with np.errstate(over="ignore"):
            value = float(np.float32(value) if tag == "f32" else value)
        if not math.isfinite(value):
            # Paddle writes "NaN" but reads only "NAN".
            return {"#": full_tag, "VD": "NAN" if math.isnan(value) else "INF" if value > 0 else "-INF"}
    elif tag in _INTEGER_BITS:
        value = _integer(int(value), _INTEGER_BITS[tag])
    elif tag == "bool":
        value = bool(value)
    elif tag == "dtype":
        value = value or _UNDEFINED
    elif tag == "intarray":
        value = [int(item) for item in value]
    elif tag in ("c64", "c128"):
        value = [float(value.real), float(value.imag)]
    elif tag == "type":
        value = encode_type(value)
    elif tag == "scalar":
        number = value.item() if isinstance(value, np.generic) else value
        dtype = attr.wire or np.asarray(value).dtype.name
        value = [dtype, [number.real, number.imag] if isinstance(number, complex) else number]
    return {"#": full_tag, "D": value}

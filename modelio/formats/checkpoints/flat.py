"""Checkpoints as .safetensors and .npz.

Both hold only arrays under flat keys. Nesting, plain values and variable names go into a JSON layout that other
readers ignore: in the safetensors metadata, or in the zip file's comment.
"""

from __future__ import annotations

import json
import math
import struct
import warnings
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from modelio.errors import FormatError, ModelioError, ModelioWarning
from modelio.formats.numpy_files import DAMAGE
from modelio.formats.zip_names import member_names
from modelio.model import dtypes
from modelio.model.params import array_chunks
from modelio.state.tree import StateDict, children, named, tensor_leaves

_FROM_SAFETENSORS = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_TO_SAFETENSORS = {dtype: tag for tag, dtype in _FROM_SAFETENSORS.items()}
_MAX_HEADER = 100_000_000  # the format's own limit
_LAYOUT_MEMBER = "__modelio__.json"  # for a layout too long for a zip comment
_LAYOUT_MARK = b"modelio:"
_MAX_INFLATION = 1100  # a little over what deflate can reach
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, struct.error)
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


def read_safetensors(data: Any, source: str) -> Any:
    """Arrays are views of `data`, so a mapped file is read only where it is used."""
    try:
        (size,) = struct.unpack_from("<Q", data)
        if size > min(_MAX_HEADER, len(data) - 8):
            raise ValueError("its header is cut short")
        header = json.loads(bytes(data[8 : 8 + size]).decode(), object_pairs_hook=_without_duplicates)
        layout = (header.pop("__metadata__", None) or {}).get("modelio")
        tensors = {}
        for key, entry in header.items():
            if entry["dtype"] not in _FROM_SAFETENSORS:
                raise FormatError(f"{source}: {key!r} has dtype {entry['dtype']!r}, which Paddle does not have.")
            dtype, shape = dtypes.to_numpy(_FROM_SAFETENSORS[entry["dtype"]]), entry["shape"]
            start, end = entry["data_offsets"]
            if start < 0 or end > len(data) - 8 - size:
                raise ValueError(f"it is cut short at {key!r}")
            if len(shape) > 64 or not all(type(n) is int and n >= 0 for n in shape):
                raise ValueError(f"{key!r} has an impossible shape")
            if math.prod(shape) * dtype.itemsize != end - start:
                raise ValueError(f"the size of {key!r} does not match its shape")
            tensors[key] = np.frombuffer(data, dtype, math.prod(shape), 8 + size + start).reshape(shape)
        _require_no_gaps(header, len(data) - 8 - size)
    except _MALFORMED as error:
        raise FormatError(f"{source} is a damaged safetensors file: {error!s:.200}. Copy or save it again.") from None
    return _unflatten(tensors, layout, source)


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Readers would differ on which of the two counts."""
    entries = {}
    for key, value in pairs:
        if key in entries:
            raise ValueError(f"it has the key {key!r} twice")
        entries[key] = value
    return entries


def _require_no_gaps(header: dict[str, Any], size: int) -> None:
    """The format gives each byte after the header to exactly one tensor."""
    covered = 0
    for (start, end), key in sorted((entry["data_offsets"], key) for key, entry in header.items()):
        if start < covered:
            raise ValueError(f"{key!r} overlaps another tensor")
        if start > covered:
            raise ValueError(f"there is a gap before {key!r}")
        covered = end
    if covered != size:
        raise ValueError(f"{size - covered:,} bytes follow its last tensor")


def write_safetensors(state: Any, file: IO[bytes]) -> None:
    tensors, layout = _flatten(state)
    if "__metadata__" in tensors:
        raise ModelioError("Safetensors reserves the key '__metadata__'. Rename that tensor.")
    header: dict[str, Any] = {"__metadata__": {"format": "np", "modelio": layout}}
    widest_first = sorted(tensors.items(), key=lambda item: -item[1].itemsize)  # keeps every tensor aligned
    offset = 0
    for key, array in widest_first:
        if (tag := _TO_SAFETENSORS.get(array.dtype.name)) is None:
            raise ModelioError(f"Safetensors cannot hold {key!r}, of dtype {array.dtype}. Use .npz or .pdparams.")
        header[key] = {"dtype": tag, "shape": array.shape, "data_offsets": [offset, offset + array.nbytes]}
        offset += array.nbytes
    encoded = json.dumps(header, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % 8)
    file.write(struct.pack("<Q", len(encoded)) + encoded)
    for _, array in widest_first:
        file.writelines(array_chunks(array))


def read_npz(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_INFLATION * path.stat().st_size:
                raise ValueError(f"it unpacks to more than {_MAX_INFLATION} times its size")
            layout = archive.comment[len(_LAYOUT_MARK) :] if archive.comment.startswith(_LAYOUT_MARK) else None
            tensors = {}
            for member in archive.infolist():
                if member.filename == _LAYOUT_MEMBER:
                    layout = archive.read(member)
                    continue
                if not member.filename.endswith(".npy"):
                    raise ValueError(f"it is a zip file that holds {member.filename!r}, which is not an array")
                if member.filename[:-4] in tensors:
                    raise ValueError(f"it holds {member.filename!r} twice")
                with archive.open(member) as stream:
                    tensors[member.filename[:-4]] = np.lib.format.read_array(stream, allow_pickle=False)
    except (*_MALFORMED, *DAMAGE) as error:
        raise FormatError(f"{path} cannot be read as .npz: {error!s:.200}.") from None
    return _unflatten(tensors, layout, str(path))


def write_npz(state: Any, file: IO[bytes]) -> None:
    tensors, layout = _flatten(state, for_zip=True)
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in tensors.items():
            member = zipfile.ZipInfo(f"{key}.npy")
            if array.dtype.name.startswith(("bfloat", "float8")):  # stored as bits; the layout has the dtype
                array = array.view(f"u{array.itemsize}")
            with archive.open(member, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, np.asarray(array), allow_pickle=False)
        if len(_LAYOUT_MARK) + len(layout) < 2**16:
            archive.comment = _LAYOUT_MARK + layout.encode()
        else:
            archive.writestr(zipfile.ZipInfo(_LAYOUT_MEMBER), layout)


def _flatten(state: Any, *, for_zip: bool = False) -> tuple[dict[str, np.ndarray], str]:
    found = tensor_leaves(state)
    if for_zip:  # the layout keeps the state's own keys
        members = member_names(found)
        found = {members[key]: leaf for key, leaf in found.items()}
    entries = {leaf.path: [key, leaf.value.dtype.name, leaf.name] for key, leaf in found.items()}

    def encode(node: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(node, np.ndarray):
            return {"tensor": entries[path]}
        if isinstance(node, np.generic):
            dtype = node.dtype.name if node.dtype.name in dtypes.TO_DESC else node.dtype.str
            return {"scalar": [dtype, node.tobytes().hex()]}
        if isinstance(node, dict):
            return {"dict": [[encode(key, ()), encode(value, (*path, key))] for key, value in node.items()]}
        if isinstance(node, set | frozenset):
            return {type(node).__name__: [encode(item, ()) for item in sorted(node, key=repr)]}
        if isinstance(node, list | tuple):
            return {type(node).__name__: [encode(item, (*path, index)) for index, item in enumerate(node)]}
        if isinstance(node, complex):
            return {"complex": [node.real, node.imag]}
        return {"bytes": node.hex()} if isinstance(node, bytes) else node

    return {key: leaf.value for key, leaf in found.items()}, json.dumps(encode(state, ()), separators=(",", ":"))


def _unflatten(tensors: dict[str, np.ndarray], layout: str | bytes | None, source: str) -> Any:
    if layout is None:
        return StateDict(tensors)
    unused = dict(tensors)

    def decode(node: Any, depth: int) -> Any:
        if not children(node, depth):
            return node
        ((kind, content),) = node.items()
        if kind == "tensor":
            key, dtype, name = content
            array = unused.pop(key)
            if dtype.startswith(("bfloat", "float8")) and array.dtype.kind == "u":
                array = array.view(dtypes.to_numpy(dtype))
            return named(array, name if isinstance(name, str) else None)
        if kind == "scalar":
            return np.frombuffer(bytes.fromhex(content[1]), dtypes.to_numpy(content[0]))[0]
        if kind == "dict":
            return StateDict({decode(key, depth + 1): decode(value, depth + 1) for key, value in content})
        if kind in _SEQUENCES:
            return _SEQUENCES[kind](decode(item, depth + 1) for item in content)
        return complex(*content) if kind == "complex" else bytes.fromhex(content)

    try:
        state = decode(json.loads(layout), 0)
        if not unused:
            return state
    except (*_MALFORMED, ModelioError):
        pass
    message = f"{source} was changed by another tool, so its nesting and variable names are lost; it loads flat."
    warnings.warn(message, ModelioWarning, stacklevel=2)
    return StateDict(tensors)

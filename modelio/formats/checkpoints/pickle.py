"""Paddle's pickled checkpoints (.pdparams, .pdopt): where they keep variable names, and how we write them."""

from __future__ import annotations

import pickle
import struct
import warnings
from typing import IO, Any

import numpy as np

from modelio.errors import FormatError, ModelioError, ModelioWarning
from modelio.formats.checkpoints.unpickle import unpickle
from modelio.model import dtypes
from modelio.model.params import array_chunks
from modelio.state.tree import StateDict, is_plain, named, tensor_leaves, variable_name

_NAME_TABLE = "StructuredToParameterName@@"
_SLICE_TABLE = "UnpackBigParamInfor@@"

# Protocol 2 loads everywhere, Python 2 included, but spells bytes as text: half as large again, and slow.
PROTOCOL_2_LIMIT = 256 * 2**20


def read_pickle(data: Any, source: str) -> Any:
    state = unpickle(data, source)
    try:
        return _restore(state)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise FormatError(f"{source} is damaged: its tables of names and slices are wrong ({error!r:.200}).") from None


def _restore(node: Any, name: str | None = None) -> Any:
    if isinstance(node, np.ndarray):
        return named(node.view(dtypes.to_numpy("bfloat16")) if node.dtype == np.uint16 else node, name)
    if isinstance(node, tuple) and len(node) == 2 and isinstance(node[0], str) and isinstance(node[1], np.ndarray):
        return _restore(node[1], node[0])
    if isinstance(node, list | tuple):
        return type(node)(map(_restore, node))
    if not isinstance(node, dict):
        return node
    for key, sliced in node.pop(_SLICE_TABLE, {}).items():
        node[key] = np.concatenate([node.pop(part) for part in sliced["slices"]]).reshape(sliced["OriginShape"])
    names = {key: name for key, name in node.pop(_NAME_TABLE, {}).items() if isinstance(name, str)}
    return StateDict({key: _restore(value, names.get(key)) for key, value in node.items()})


def write_pickle(state: Any, file: IO[bytes]) -> None:
    """Write what `paddle.save` would. Opcodes are emitted here so as to spell `numpy.core` and to stream tensors."""
    tensors = tensor_leaves(state)
    for dtype, becomes in (("uint16", "bfloat16"), ("float8_e4m3fn", "int8"), ("float8_e5m2", "int8")):
        if keys := [key for key, leaf in tensors.items() if leaf.value.dtype.name == dtype]:
            message = f"Paddle's checkpoints have no {dtype}: the bits of {keys[0]!r} will load as {becomes}."
            warnings.warn(f"{message} A .safetensors file keeps the dtype.", ModelioWarning, stacklevel=3)
    is_state_dict = isinstance(state, dict) and all(len(leaf.path) == 1 for leaf in tensors.values())
    if is_state_dict and any(leaf.name for leaf in tensors.values()):
        # Paddle makes tensors only of the arrays that the table lists.
        state = {**state, _NAME_TABLE: {leaf.path[0]: leaf.name or key for key, leaf in tensors.items()}}
    protocol = 2 if sum(leaf.value.nbytes for leaf in tensors.values()) <= PROTOCOL_2_LIMIT else 4
    file.write(pickle.PROTO + bytes([protocol]))
    _Writer(file, protocol, name_in_tuple=not is_state_dict).value(state)
    file.write(pickle.STOP)


class _Writer:
    def __init__(self, file: IO[bytes], protocol: int, *, name_in_tuple: bool) -> None:
        self.write = file.write
        self.protocol = protocol
        self.name_in_tuple = name_in_tuple

    def value(self, node: Any, name: str | None = None) -> None:
        if isinstance(node, np.ndarray):
            name = name or variable_name(node)
            if name and self.name_in_tuple:
                self.value(name)
            self.array(node)
            if name and self.name_in_tuple:
                self.write(pickle.TUPLE2)
        elif isinstance(node, np.generic):
            self.write(b"cnumpy.core.multiarray\nscalar\n")
            self.dtype(node.dtype)
            self.data(np.asarray(node))
            self.write(pickle.TUPLE2 + pickle.REDUCE)
        elif isinstance(node, dict):
            self.write(pickle.EMPTY_DICT + pickle.MARK)
            for key, value in node.items():
                if not is_plain(key):
                    raise ModelioError(f"A checkpoint's keys must be strings or numbers, not {type(key).__name__}.")
                self.value(key)
                self.value(value, variable_name(value, node, key))
            self.write(pickle.SETITEMS)
        elif isinstance(node, list | tuple):
            self.write(pickle.EMPTY_LIST + pickle.MARK if isinstance(node, list) else pickle.MARK)
            for item in node:
                self.value(item)
            self.write(pickle.APPENDS if isinstance(node, list) else pickle.TUPLE)
        elif isinstance(node, set | frozenset):
            self.builtin("set" if isinstance(node, set) else "frozenset", sorted(node, key=repr))
        elif isinstance(node, complex):
            self.builtin("complex", node.real, node.imag)
        elif isinstance(node, bytes):
            self.data(np.frombuffer(node, np.uint8))
        elif isinstance(node, str):
            self.text(str.encode(node, "utf-8", "surrogatepass"))
        else:
            # A subclass, such as an IntEnum, would be pickled by name.
            kind = next((kind for kind in (bool, int, float) if isinstance(node, kind)), None)
            self.write(pickle.dumps(kind(node) if kind else None, 2)[2:-1])

    def builtin(self, name: str, *arguments: Any) -> None:
        self.write(f"c{'__builtin__' if self.protocol == 2 else 'builtins'}\n{name}\n".encode())
        self.value(arguments)
        self.write(pickle.REDUCE)

    def text(self, encoded: bytes) -> None:
        self.write(pickle.BINUNICODE + struct.pack("<I", len(encoded)))
        self.write(encoded)

    def array(self, array: np.ndarray) -> None:
        self.write(b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\n")
        self.value((0,))
        self.value(b"b")
        self.write(pickle.TUPLE3 + pickle.REDUCE + pickle.MARK)
        self.value(1)
        self.value(array.shape)
        self.dtype(array.dtype)
        self.value(False)
        self.data(array)
        self.write(pickle.TUPLE + pickle.BUILD)

    def dtype(self, dtype: np.dtype[Any]) -> None:
        if dtype.name.startswith(("bfloat", "float8")):
            dtype = np.dtype(np.uint16 if dtype.itemsize == 2 else np.int8)
        arguments, state = dtype.__reduce__()[1], dtype.__reduce__()[2]
        self.write(b"cnumpy\ndtype\n")
        self.value(arguments)
        self.write(pickle.REDUCE)
        self.value(state)
        self.write(pickle.BUILD)

    def data(self, array: np.ndarray) -> None:
        if self.protocol > 2:
            self.write(pickle.BINBYTES8 + struct.pack("<Q", array.nbytes))
            for chunk in array_chunks(array):
                self.write(chunk)
        else:
            self.write(b"c_codecs\nencode\n")
            self.text(array.tobytes().decode("latin1").encode())
            self.value("latin1")
            self.write(pickle.TUPLE2 + pickle.REDUCE)

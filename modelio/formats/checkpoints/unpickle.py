"""Read a pickle as data.

This is an interpreter of pickle's opcodes that imports and calls nothing that the file names. Unlike
`pickle.Unpickler`, it also bounds the work that a small file can ask for, and leaves tensors in the mapped file.
"""

from __future__ import annotations

import math
import pickle
import re
import struct
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from modelio.errors import FormatError
from modelio.model import dtypes
from modelio.state.tree import MAX_DEPTH

_MAX_KEY_DEPTH = 4
_MAX_EXPANSION = 16  # how many times over a file may use its own content, by back references

_GLOBALS = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("_codecs", "encode"),
    ("collections", "OrderedDict"),
    *((f"numpy.{core}.multiarray", name) for core in ("core", "_core") for name in ("_reconstruct", "scalar")),
    *((f"numpy.{core}.numeric", "_frombuffer") for core in ("core", "_core")),
    *(("ml_dtypes", name) for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")),
    *(
        (module, name)
        for module in ("builtins", "__builtin__")
        for name in ("tuple", "set", "frozenset", "dict", "bytes", "complex", "eval")
    ),
}
_RECORDS = {"Metadata", "LocalTensorMetadata", "LocalTensorIndex"}

_CONSTANTS = {pickle.NONE: None, pickle.NEWTRUE: True, pickle.NEWFALSE: False, pickle.EMPTY_TUPLE: ()}
_CONTAINERS = {pickle.EMPTY_DICT: dict, pickle.EMPTY_LIST: list, pickle.EMPTY_SET: set}
_NUMBERS = {pickle.BININT: "<i", pickle.BININT1: "<B", pickle.BININT2: "<H", pickle.BINFLOAT: ">d"}
_TUPLES = {pickle.TUPLE1: 1, pickle.TUPLE2: 2, pickle.TUPLE3: 3}
_PUTS = {pickle.BINPUT: "<B", pickle.LONG_BINPUT: "<I"}
_GETS = {pickle.BINGET: "<B", pickle.LONG_BINGET: "<I"}
_SKIPS = {pickle.PROTO: 1, pickle.FRAME: 8, pickle.READONLY_BUFFER: 0}
_LONGS = {pickle.LONG1: "<B", pickle.LONG4: "<I"}
_BLOBS = {
    pickle.SHORT_BINUNICODE: ("<B", "text"),
    pickle.BINUNICODE: ("<I", "text"),
    pickle.BINUNICODE8: ("<Q", "text"),
    pickle.SHORT_BINBYTES: ("<B", "bytes"),
    pickle.BINBYTES: ("<I", "bytes"),
    pickle.BINBYTES8: ("<Q", "bytes"),
    pickle.BYTEARRAY8: ("<Q", "bytes"),
    pickle.SHORT_BINSTRING: ("<B", "python2"),
    pickle.BINSTRING: ("<I", "python2"),
}


@dataclass(eq=False, slots=True)
class Record:
    """An inert stand-in for one of the metadata classes of a distributed checkpoint."""

    fields: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class _Blob:
    """A string or bytes still in the file. "latin1" is how protocol 2 spells bytes: as text."""

    data: memoryview
    kind: str

    def raw(self) -> memoryview | bytes:
        return str(self.data, "utf-8").encode("latin1") if self.kind == "latin1" else self.data

    def value(self) -> str | bytes:
        if self.kind in ("bytes", "latin1"):
            return bytes(self.raw())
        try:
            return str(self.data, "utf-8", "surrogatepass")
        except UnicodeDecodeError:
            return str(self.data, "latin1")


@dataclass(eq=False, slots=True)
class _Global:
    name: str


@dataclass(eq=False, slots=True)
class _Dtype:
    dtype: np.dtype[Any]


@dataclass(eq=False, slots=True)
class _Array:
    state: Any = None  # shape, dtype, whether in Fortran order, data
    built: np.ndarray | None = None


class _Refused(Exception):
    pass


def unpickle(data: Any, source: str, *, records: bool = False) -> Any:
    """Return the data in a pickle. Arrays are read-only, and views of `data` where the protocol allows.

    `records` also admits the metadata classes of distributed checkpoints, as `Record`s.
    """
    try:
        reader = _Reader(memoryview(data), records)
        return reader.resolve(reader.run(), 0)
    except _Refused as refusal:
        raise FormatError(f"{source} is refused: {refusal}.") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, struct.error) as error:
        cause = "it is cut short" if isinstance(error, _CutShort) else f"its pickle is malformed ({error!r:.200})"
        raise FormatError(f"{source} is damaged: {cause}. Copy or save it again.") from None


class _CutShort(ValueError):
    pass


class _Reader:
    def __init__(self, data: memoryview, records: bool) -> None:
        self.data = data
        self.records = records
        self.position = 0
        self.stack: list[Any] = []
        self.outer_stacks: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        self.items_left = 100_000  # grows with each opcode read
        self.bytes_left = _MAX_EXPANSION * len(data) + 2**20

    def spend(self, *, items: int = 0, size: int = 0) -> None:
        self.items_left -= items
        self.bytes_left -= size
        if self.items_left < 0 or self.bytes_left < 0:
            raise _Refused(f"it unpacks to more than {_MAX_EXPANSION} times its size")

    def take(self, size: int) -> memoryview:
        start, self.position = self.position, self.position + size
        if self.position > len(self.data):
            raise _CutShort
        return self.data[start : self.position]

    def number(self, layout: str) -> Any:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))[0]

    def line(self) -> str:
        length = bytes(self.data[self.position : self.position + 256]).find(b"\n")
        if length < 0:
            raise _CutShort
        return str(self.take(length + 1)[:-1], "utf-8")

    def marked(self) -> list[Any]:
        items, self.stack = self.stack, self.outer_stacks.pop()
        return items

    def popped(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def run(self) -> Any:
        while (code := bytes(self.take(1))) != pickle.STOP:
            self.items_left += _MAX_EXPANSION
            if code == pickle.MEMOIZE:
                self.memo[len(self.memo)] = self.stack[-1]
            elif code in _PUTS:
                self.memo[self.number(_PUTS[code])] = self.stack[-1]
            elif code in _SKIPS:
                self.take(_SKIPS[code])
            elif code == pickle.MARK:
                self.outer_stacks.append(self.stack)
                self.stack = []
            elif code in (pickle.APPEND, pickle.APPENDS):
                items = self.marked() if code == pickle.APPENDS else self.popped(1)
                list.extend(self.stack[-1], items)
            elif code in (pickle.SETITEM, pickle.SETITEMS):
                items = self.marked() if code == pickle.SETITEMS else self.popped(2)
                dict.update(self.stack[-1], zip(map(self.key, items[::2]), items[1::2], strict=True))
            elif code == pickle.ADDITEMS:
                items = self.marked()
                set.update(self.stack[-1], map(self.key, items))
            elif code == pickle.BUILD:
                state = self.stack.pop()
                self.build(self.stack[-1], state)
            elif code == pickle.POP:
                self.stack.pop()
            elif code == pickle.POP_MARK:
                self.marked()
            else:
                value = self.read_value(code)
                self.stack.append(value)
        return self.stack.pop()

    def read_value(self, code: bytes) -> Any:
        if code in _GETS:
            return self.memo[self.number(_GETS[code])]
        if code in _NUMBERS:
            return self.number(_NUMBERS[code])
        if code in _BLOBS:
            layout, kind = _BLOBS[code]
            return _Blob(self.take(self.number(layout)), kind)
        if code in _CONSTANTS:
            return _CONSTANTS[code]
        if code in _CONTAINERS:
            return _CONTAINERS[code]()
        if code in _TUPLES:
            return tuple(self.popped(_TUPLES[code]))
        if code in _LONGS:
            return int.from_bytes(self.take(self.number(_LONGS[code])), "little", signed=True)
        if code == pickle.INT:
            return int(self.line())
        if code == pickle.TUPLE:
            return tuple(self.marked())
        if code == pickle.FROZENSET:
            return frozenset(map(self.key, self.marked()))
        if code in (pickle.GLOBAL, pickle.INST):
            return self.find_global(self.line(), self.line())
        if code == pickle.STACK_GLOBAL:
            return self.find_global(*map(self.text, self.popped(2)))
        if code in (pickle.REDUCE, pickle.NEWOBJ):
            function, arguments = self.popped(2)
            return self.call(function.name, arguments)
        raise _Refused(f"byte {self.position - 1} is {code!r}, not one of the pickle opcodes that Paddle writes")

    def find_global(self, module: str, name: str) -> _Global:
        if (module, name) in _GLOBALS or (self.records and name in _RECORDS):
            return _Global(name)
        raise _Refused(
            f"its pickle calls {f'{module}.{name}'!r:.200}, and modelio never runs code from a file. If you trust "
            "the file, load it with Paddle and save only its tensors and plain values"
        )

    def call(self, name: str, arguments: tuple[Any, ...]) -> Any:
        if name == "_reconstruct":
            return _Array()
        if name == "_frombuffer":
            data, dtype, shape, order = arguments
            return _Array((shape, dtype, self.text(order) == "F", data))
        if name == "dtype":
            return _Dtype(self.dtype(arguments[0]))
        if name == "scalar":
            return self.array(_Array(((), arguments[0], False, arguments[1])))[()]
        if name == "encode" and arguments[0].kind == "text" and self.text(arguments[1]) in ("latin1", "latin-1"):
            return _Blob(arguments[0].data, "latin1")
        if name == "bytes" and not arguments:
            return _Blob(memoryview(b""), "bytes")
        if name == "complex":
            return complex(*map(float, arguments[:2]))
        if name == "eval" and len(arguments) == 2 and self.text(arguments[0]) == "data":
            return arguments[1]["data"]  # how Paddle spells a static-graph tensor
        if name in _RECORDS:
            return Record()
        if name in ("tuple", "set", "frozenset", "dict", "OrderedDict"):
            items = arguments[0] if arguments else ()
            self.spend(items=len(items))
            if name == "tuple":
                return tuple(items)
            if name in ("set", "frozenset"):
                return (set if name == "set" else frozenset)(map(self.key, items))
            return {self.key(key): value for key, value in (items.items() if isinstance(items, dict) else items)}
        raise _Refused(f"its pickle calls {name!r} in a way that Paddle does not, and modelio never runs code")

    def build(self, target: Any, state: Any) -> None:
        if isinstance(target, _Array):
            target.state = state[1:5]
        elif isinstance(target, _Dtype):
            if self.text(state[1]) == ">":
                target.dtype = target.dtype.newbyteorder(">")
        elif isinstance(target, Record):
            target.fields = state
        elif not isinstance(target, dict):  # an OrderedDict's attributes are not part of the state
            raise TypeError("BUILD of a plain value")

    def text(self, blob: Any) -> str:
        self.spend(size=len(blob.data))
        return str(blob.value())

    def dtype(self, spec: Any) -> np.dtype[Any]:
        if isinstance(spec, _Global) and spec.name in dtypes.TO_DESC:
            return dtypes.to_numpy(spec.name)
        if not re.fullmatch(r"[biufcSU]\d{1,6}", text := self.text(spec)):
            raise _Refused(f"it holds an array of dtype {text!r:.50}; object and record arrays are not tensors")
        return np.dtype(text)

    def array(self, pending: _Array) -> np.ndarray:
        shape, dtype, fortran, blob = pending.state
        self.spend(size=len(blob.data))  # at each use, since each may become a copy
        if pending.built is None:
            flat = np.frombuffer(blob.raw(), dtype.dtype)
            if len(shape) > 64 or not all(type(n) is int and 0 <= n < 2**63 for n in shape):
                raise ValueError("an impossible shape")
            if math.prod(shape) != flat.size:
                raise ValueError(f"{flat.size} values for shape {shape}")
            array = flat.reshape(shape, order="F" if fortran else "C")
            pending.built = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
        return pending.built

    def key(self, key: Any) -> Any:
        """Hashing recurses without a limit, so keys are bounded before they are used."""
        if isinstance(key, int) and key.bit_length() > 64:
            raise _Refused("it has an integer key of more than 64 bits")
        return key if isinstance(key, Record) else self.resolve(key, MAX_DEPTH - _MAX_KEY_DEPTH)

    def resolve(self, node: Any, depth: int) -> Any:
        self.spend(items=1)
        if depth > MAX_DEPTH:
            raise _Refused(f"it contains itself, or is nested more than {MAX_DEPTH} deep")
        if isinstance(node, _Blob):
            self.spend(size=len(node.data))
            return node.value()
        if isinstance(node, _Array):
            return self.array(node)
        if isinstance(node, dict):
            return {self.resolve(key, depth + 1): self.resolve(value, depth + 1) for key, value in node.items()}
        if isinstance(node, list | tuple | set | frozenset):
            return type(node)([self.resolve(item, depth + 1) for item in node])
        if isinstance(node, Record):
            return Record(self.resolve(node.fields, depth + 1))
        if isinstance(node, _Dtype):
            return node.dtype.name
        if isinstance(node, _Global):
            raise _Refused(f"it holds the class or function {node.name!r}, which is not data")
        return node

"""A model's weights: a mapping from name to array that leaves the data in its file until it is used."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from modelio.errors import ModelioError, suggest
from modelio.model import dtypes

if TYPE_CHECKING:
    from modelio.formats.held import HeldFile

_CHUNK = 16 << 20


class Span(NamedTuple):
    """Where a tensor's row-major data lies."""

    file: HeldFile
    offset: int
    size: int

    def read(self, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
        """A copy of the data that leaves none of the file's pages resident."""
        data, done = np.empty(self.size, "uint8"), 0
        for chunk in self.file.chunks(self.offset, self.offset + self.size):
            data.data[done : done + len(chunk)] = chunk
            done += len(chunk)
        return data.view(dtypes.to_numpy(dtype)).reshape(shape)


class ParamSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: str


class StoredTensor(ABC):
    """A tensor that is still in a file."""

    file: HeldFile
    shape: tuple[int, ...]
    dtype: str

    @abstractmethod
    def array(self) -> np.ndarray:
        """Return a read-only view of the data."""

    @abstractmethod
    def span(self) -> Span | None:
        """None if the file holds the data in another form."""


class UnknownVariableError(ModelioError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would add quotes


class Params(MutableMapping[str, np.ndarray]):
    """Read-only arrays by name. `params[name] = array` checks name, shape and dtype; `put` does not."""

    def __init__(self, tensors: Mapping[str, Any] | None = None) -> None:
        self._entries: dict[str, np.ndarray | StoredTensor] = {}
        if isinstance(tensors, Params):
            self._entries.update(tensors._entries)
        else:
            for name, tensor in (tensors or {}).items():
                self.put(name, tensor)

    def entry(self, name: str) -> np.ndarray | StoredTensor:
        """Return a tensor without reading it, to `put` under another name or in another model."""
        try:
            return self._entries[name]
        except KeyError:
            hint = suggest(str(name), self._entries)
            raise UnknownVariableError(f"The model has no parameter {name!r}.{hint}") from None

    def spec(self, name: str) -> ParamSpec:
        entry = self.entry(name)
        return ParamSpec(entry.shape, entry.dtype if isinstance(entry, StoredTensor) else entry.dtype.name)

    def span(self, name: str) -> Span | None:
        entry = self.entry(name)
        return entry.span() if isinstance(entry, StoredTensor) else None

    def location(self, name: str) -> tuple[Path, int, int] | None:
        """Return (resolved path, offset, size in bytes) of the data, or None unless a file holds it now."""
        span = self.span(name)
        return (span.file.real_path, span.offset, span.size) if span and span.file.is_on_disk() else None

    def files(self) -> list[HeldFile]:
        """The files that the tensors lie in."""
        return list(dict.fromkeys(entry.file for entry in self._entries.values() if isinstance(entry, StoredTensor)))

    def read(self, name: str) -> np.ndarray:
        """Return a copy, which no later change to a file can reach."""
        if span := self.span(name):
            shape, dtype = self.spec(name)
            return span.read(dtype, shape)
        return np.array(self[name], order="C")

    def chunks(self, name: str) -> Iterator[bytes | memoryview]:
        """The row-major bytes, a part at a time, so that they never become resident."""
        if span := self.span(name):
            return span.file.chunks(span.offset, span.offset + span.size)
        return array_chunks(self[name])

    def put(self, name: str, tensor: Any) -> None:
        """Add or replace a tensor, with no check and no copy."""
        if not isinstance(tensor, StoredTensor):
            tensor = np.asarray(tensor).view()
            tensor.flags.writeable = False
        self._entries[name] = tensor

    def rename(self, old: str, new: str) -> None:
        entry = self.entry(old)
        del self._entries[old]
        self._entries[new] = entry

    def subset(self, names: Iterable[str]) -> Params:
        return Params({name: self.entry(name) for name in names})

    def copy(self) -> Params:
        """Return a mapping that shares the data but not later edits."""
        return Params(self)

    def __getitem__(self, name: str) -> np.ndarray:
        entry = self.entry(name)
        return entry.array() if isinstance(entry, StoredTensor) else entry

    def __setitem__(self, name: str, value: Any) -> None:
        from modelio.model.casting import cast_exactly

        shape, dtype = self.spec(name)
        if isinstance(value, int | float | complex | list | tuple):
            array = cast_exactly(value, dtype, name)
        else:
            array = np.array(value, order="C")  # a copy: the caller may go on changing theirs
        if array.dtype.name != dtype:
            raise ModelioError(
                f"Parameter {name!r} has dtype {dtype}, but the new value has {array.dtype.name}. Cast it with astype."
            )
        if array.shape != shape:
            raise ModelioError(
                f"Parameter {name!r} has shape {list(shape)}, but the new value has {list(array.shape)}."
            )
        self.put(name, array.astype(array.dtype.newbyteorder("="), copy=False) if not array.dtype.isnative else array)

    def __delitem__(self, name: str) -> None:
        self.entry(name)
        del self._entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return self.keys() == other.keys() and all(np.array_equal(self[name], other[name]) for name in self)

    def __repr__(self) -> str:
        return f"<Params: {len(self)} tensors>"

    def __deepcopy__(self, memo: dict[int, Any]) -> Params:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        copies = {name: self.read(name) if self.span(name) else self[name] for name in self}
        return Params, (copies,)


def array_chunks(array: np.ndarray) -> Iterator[memoryview]:
    """An array's bytes in row-major order, with no copy of the whole even if it is strided or broadcast."""
    if array.nbytes <= _CHUNK:
        yield np.ascontiguousarray(array, dtypes.to_numpy(array.dtype.name)).reshape(-1).view(np.uint8).data
    elif len(array) == 1:
        yield from array_chunks(array[0])
    else:
        step = max(_CHUNK * len(array) // array.nbytes, 1)
        for start in range(0, len(array), step):
            yield from array_chunks(array[start : start + step])

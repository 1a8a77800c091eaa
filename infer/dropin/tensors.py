"""The containers through which Paddle's predictor takes and gives arrays."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from modelio.errors import ModelioError
from modelio.model.lod import LoDTensor
from modelio.model.program import TensorSpec


class DataType(enum.IntEnum):
    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7
    BFLOAT16 = 8


class PlaceType(enum.IntEnum):
    UNK = -1
    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM = 4


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    return 2 if dtype == DataType.BFLOAT16 else np.dtype(DataType(dtype).name.lower()).itemsize


def _data_type(name: str) -> DataType:
    if name.upper() not in DataType.__members__:
        raise ModelioError(f"Paddle's DataType has no member for {name}.")
    return DataType[name.upper()]


def lod_of(value: Any) -> list[list[int]]:
    return [list(level) for level in value.lod] if isinstance(value, LoDTensor | PaddleTensor) else []


class Tensor:
    """A handle to an input or output. It stays valid from run to run."""

    def __init__(self, spec: TensorSpec) -> None:
        self._spec = spec
        self._array: np.ndarray | None = None
        self._lod: list[list[int]] = []
        self._shape = [0]

    def name(self) -> str:
        return self._spec.name

    def reshape(self, shape: Sequence[int]) -> None:
        """As in Paddle, `copy_from_cpu` overrides this with the array's own shape."""
        self._shape = [int(size) for size in np.ravel(shape)]

    def copy_from_cpu(self, data: np.ndarray) -> None:
        if not isinstance(data, np.ndarray):
            raise ModelioError(f"copy_from_cpu takes a NumPy array, but {self.name()!r} got {type(data).__name__}.")
        self._set_value(data.copy())

    def share_external_data(self, data: Any) -> None:
        self._set_value(np.asarray(data))

    def copy_to_cpu(self) -> np.ndarray:
        return self._values().copy()

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        try:
            self._lod = [list(level) for level in lod]
        except TypeError:
            raise ModelioError("A LoD is a list of lists of integer offsets, such as [[0, 3, 7]].") from None

    def lod(self) -> list[list[int]]:
        return [list(level) for level in self._lod]

    def shape(self) -> list[int]:
        return list(self._shape)

    def type(self) -> DataType:
        return _data_type(self._spec.dtype if self._array is None else self._array.dtype.name)

    def _set_value(self, array: np.ndarray) -> None:
        self._array, self._shape = array, list(array.shape)

    def _values(self) -> np.ndarray:
        if self._array is None:
            raise ModelioError(f"{self.name()!r} has no value yet: call copy_from_cpu on each input, and then run.")
        return _reshaped(self._array, self._shape, self.name())


class Result(np.ndarray):
    """An array that also answers to `.numpy()`, as the tensors from Paddle's `run(inputs)` do."""

    def numpy(self) -> np.ndarray:
        return np.asarray(self)


class _Buffer:
    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def tolist(self, dtype: str) -> list[Any]:
        if self._array.dtype != dtype:
            raise ModelioError(f"The tensor holds {self._array.dtype}, not {dtype}.")
        return list(self._array.ravel().tolist())

    def float_data(self) -> list[float]:
        return self.tolist("float32")

    def int64_data(self) -> list[int]:
        return self.tolist("int64")

    def int32_data(self) -> list[int]:
        return self.tolist("int32")


class PaddleTensor:
    """What `run(inputs)` took and gave in Paddle 1.x. `name`, `shape` and `lod` may be assigned."""

    def __init__(self, data: Any, name: str = "", lod: Sequence[Sequence[int]] = (), copy: bool = True) -> None:
        self._array = np.array(data, copy=copy or None)
        self.name, self.shape, self.lod = name, list(self._array.shape), [list(level) for level in lod]

    @property
    def data(self) -> _Buffer:
        return _Buffer(self._array)

    @property
    def dtype(self) -> DataType:
        return _data_type(self._array.dtype.name)

    def as_ndarray(self) -> np.ndarray:
        return _reshaped(self._array, self.shape, self.name)


def _reshaped(array: np.ndarray, shape: Sequence[int], name: str) -> np.ndarray:
    if math.prod(shape) != array.size or min(shape, default=0) < 0:
        raise ModelioError(f"Tensor {name!r} was given the shape {list(shape)}, but holds {array.size} values.")
    return array.reshape(shape)

"""The weights of a converted model: those of the source that it uses, and constants too large for the program."""

from __future__ import annotations

import itertools

import numpy as np

from modelio.converters.canonical.ir import Canonical, Value
from modelio.model.params import Params

_MOST_WRITTEN_OUT = 64
_PLAIN_DTYPES = ("bool", "int32", "int64", "float32")


def is_uniform(array: np.ndarray) -> bool:
    return array.tobytes() == array.reshape(-1)[:1].tobytes() * array.size


def is_written_out(array: np.ndarray) -> bool:
    """Whether a constant is written into the program, in a form that all generations read exactly."""
    if array.dtype.name not in (*_PLAIN_DTYPES, "float64"):
        return array.size == 0
    return is_uniform(array) or (array.dtype.name != "float64" and array.size <= _MOST_WRITTEN_OUT)


class Storage:
    def __init__(self, canonical: Canonical) -> None:
        self.source = canonical.params if isinstance(canonical.params, Params) else Params(canonical.params)
        self.params = Params()
        taken = {*self.source, *canonical.output_names, *(value.name for value in canonical.block.args)}
        self._free_names = (name for n in itertools.count() if (name := f"constant_{n}") not in taken)

    def name_of(self, value: Value) -> str:
        """Store a parameter or a constant, and return its name."""
        name = value.param or next(self._free_names)
        self.params.put(name, self.source.entry(name) if value.param else value.const)
        return name

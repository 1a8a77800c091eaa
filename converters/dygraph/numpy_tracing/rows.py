"""A Python list of arrays whose length depends on the input."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from modelio.converters.dygraph.numpy_tracing.graph import refuse
from modelio.converters.dygraph.numpy_tracing.tracer import RULES, Tracer, cast, dims_of, is_arraylike, lift


class Rows:
    """The items lie end to end in one flat tensor, so that a loop carries them as it does any other value."""

    __traced__ = True

    def __init__(self, items: Iterable[Any], sample: Any) -> None:
        if not is_arraylike(sample):
            refuse("a list grows under the input's control, but its items are not arrays", "container-mutation")
        self.flat: Any = np.zeros(0, lift(sample).dtype)
        self.count: Any = 0
        self.item_shape: tuple[Any, ...] = tuple(max(size, 0) for size in lift(sample).dims)
        self.extend(items)

    def append(self, item: Any) -> None:
        x = lift(item)
        if x.ndim != len(self.item_shape):
            refuse("a list grows under the input's control, but its items differ in rank", "container-mutation")
        self.flat = RULES[np.concatenate]([self.flat, cast(x, self.flat.dtype) if x.weak else x], None)
        self.count, self.item_shape = self.count + 1, x.shape

    def extend(self, items: Iterable[Any]) -> None:
        for item in items:
            self.append(item)

    def sample(self) -> np.ndarray:
        """An array with the dtype and rank of an item."""
        return np.zeros([max(size, 0) for size in dims_of(self.item_shape)], self.flat.dtype)

    def stacked(self) -> Tracer:
        return RULES[np.reshape](self.flat, [self.count, *self.item_shape])

    def concatenated(self, axis: int | None) -> Tracer:
        if axis is None:
            return lift(self.flat)
        if axis % len(self.item_shape) == 0:
            return RULES[np.reshape](self.flat, [-1, *self.item_shape[1:]])
        axis %= len(self.item_shape)
        sizes = [size * self.count if index == axis else size for index, size in enumerate(self.item_shape)]
        return RULES[np.reshape](RULES[np.moveaxis](self.stacked(), 0, axis), sizes)

    def __getitem__(self, index: Any) -> Tracer:
        return self.stacked()[index]

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        message = "the length of this list depends on the input: append to it, index it, or stack or concatenate it"
        refuse(message, "container-mutation")

    __iter__ = __len__ = __bool__ = __array__ = __setitem__ = __add__ = pop = insert = sort = reverse = _refuse

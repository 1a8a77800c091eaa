"""Finds sizes that a model takes, after it has refused some. Every size that is offered has been run."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from modelio.errors import ModelioError

if TYPE_CHECKING:
    from modelio.converters.onnx.ir.graph import Port

Rule = Callable[[int], int]  # from the size that was fed to one to try
_SECONDS = 5  # after which no further trial begins
_MAX_BYTES = 2**28  # of a trial's feed, unless the refused one was about as large
_ABOUT_SIZES = re.compile(r"broadcast|shape|dimension|size", re.IGNORECASE)
_NOT_ABOUT_SIZES = re.compile(r"memory|too large|stopped")


def _multiples(step: int) -> list[Rule]:
    return [lambda size: -(-size // step) * step, lambda size: max(size // step, 1) * step]


def _fixed(length: int) -> list[Rule]:
    return [lambda _size: length]


# The strides of convolutional networks, and then the sizes of those that take only one.
_FAMILIES = [*map(_multiples, (32, 128, 14)), *map(_fixed, (224, 256, 384, 512, 640, 48, 32))]


class SizeAdvice:
    """Remembers what helped with each failure, so that a stream of bad feeds pays for one search."""

    def __init__(self) -> None:
        self._families: dict[str, list[list[Rule]]] = {}

    def after(
        self, message: str, ports: Sequence[Port], feeds: Mapping[str, Any], run: Callable[[dict[str, Any]], object]
    ) -> str:
        """A line to add to an error's message, or nothing. `feeds` go by the ports' tensors, and `run` runs them."""
        cause = message.rpartition("): ")[2]
        if not _ABOUT_SIZES.search(cause) or _NOT_ABOUT_SIZES.search(cause):
            return ""
        free = [port for port in ports if _is_resizable(port, feeds.get(port.tensor))]
        failure = message.removesuffix(cause)
        deadline, tried = time.monotonic() + _SECONDS, [[feeds[port.tensor].shape for port in free]]
        for family in self._families.get(failure, _FAMILIES):
            taken = []
            for rule in family:
                shapes = [_shape(port, feeds[port.tensor], rule) for port in free]
                if shapes in tried or time.monotonic() > deadline:
                    continue
                tried.append(shapes)
                if not _takes(run, feeds, free, shapes):
                    break
                taken.append(shapes)
            if taken:
                self._families[failure] = [family]
                return _advice(free, taken)
        self._families.setdefault(failure, [])
        return ""


def _is_resizable(port: Port, value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.size > 0 and not port.lod and None in (port.shape or ())[1:]


def _shape(port: Port, value: np.ndarray, rule: Rule) -> tuple[int, ...]:
    """The batch stays, and so do an image's channels where they are left free."""
    sizes = list(value.shape)
    for axis, declared in enumerate(port.shape or ()):
        if axis and declared is None and not (value.ndim == 4 and axis == 1 and sizes[axis] <= 4):
            sizes[axis] = rule(sizes[axis])
    return tuple(sizes)


def _takes(
    run: Callable[[dict[str, Any]], object],
    feeds: Mapping[str, Any],
    ports: Sequence[Port],
    shapes: Sequence[tuple[int, ...]],
) -> bool:
    trial = dict(feeds)
    for port, shape in zip(ports, shapes):
        value = feeds[port.tensor]
        if np.prod(shape, dtype=float) * value.itemsize > max(_MAX_BYTES, 2 * value.nbytes):
            return False
        trial[port.tensor] = np.resize(value, shape)  # the caller's own values, since ids and lengths must be valid
    try:
        run(trial)
    except ModelioError:
        return False
    return True


def _advice(ports: Sequence[Port], taken: Sequence[Sequence[tuple[int, ...]]]) -> str:
    choices = [", ".join(f"{port.name!r} {list(shape)}" for port, shape in zip(ports, shapes)) for shapes in taken]
    advice = f"\nThe model does take {', or '.join(choices)}."
    first = taken[0][0]
    if len(first) == 4 and first[1] in (1, 3, 4):
        advice += f" For an image file, pass --resize {first[2]}x{first[3]}."
    return advice

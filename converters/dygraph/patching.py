"""Temporary replacements of a library's functions, methods and properties."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

_ABSENT = object()


@contextlib.contextmanager
def patched(owner: Any, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    """Replace an attribute by `wrap(original)`; the original is None where this version has no such attribute."""
    own = vars(owner).get(name, _ABSENT)
    setattr(owner, name, wrap(getattr(owner, name, None)))
    try:
        yield
    finally:
        if own is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, own)

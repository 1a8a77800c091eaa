"""Pauses Python's cycle collector, which would otherwise walk a graph again and again while it is being built."""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_pausers: list[int] = []  # the threads that are to turn it on again


@contextmanager
def paused() -> Iterator[None]:
    if not gc.isenabled():
        yield
        return
    _pausers.append(threading.get_ident())
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        _pausers.remove(threading.get_ident())


def _resume_for_lost_threads() -> None:
    if _pausers and threading.get_ident() not in _pausers:
        _pausers.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_for_lost_threads)

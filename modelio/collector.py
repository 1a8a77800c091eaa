"""Pauses Python's cycle collector, which would otherwise walk a graph again and again while it is being built.

Another thread's fork waits for the same blocks.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from modelio import forking

_pausers: list[int] = []  # the threads that are to turn it on again


@contextmanager
def paused() -> Iterator[None]:
    with forking.postponed:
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


def _resume_for_lost_threads(_interrupted: bool) -> None:
    if _pausers and threading.get_ident() not in _pausers:
        _pausers.clear()
        gc.enable()


forking.in_child(_resume_for_lost_threads)

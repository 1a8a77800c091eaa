"""What keeps modelio usable in a forked child, which has its parent's memory but only one of its threads."""

from __future__ import annotations

import logging  # noqa: F401 - hooks run newest first, and ours must not wait while logging's holds its lock
import os
import threading
import time
from collections.abc import Callable
from contextlib import ContextDecorator

MAX_WAIT_SECONDS = 10.0

_gate = threading.RLock()
_busy: list[int] = []  # a thread's id, once for each block of `postponed` that it is in
_child_hooks: list[Callable[[bool], None]] = []


class _Postponed(ContextDecorator):
    def __enter__(self) -> None:
        thread = threading.get_ident()
        if thread in _busy:
            _busy.append(thread)
            return
        with _gate:
            _busy.append(thread)

    def __exit__(self, *_: object) -> None:
        _busy.remove(threading.get_ident())


# Another thread's fork waits for the block to end: the child would find half-imported modules and locked mutexes.
postponed = _Postponed()


class Lock:
    """`with lock():` takes this process's own lock. One that was held at a fork would never open in the child."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.Lock] = {}

    def __call__(self) -> threading.Lock:
        return self._by_process.setdefault(os.getpid(), threading.Lock())


def in_child(hook: Callable[[bool], None]) -> None:
    """Call `hook` in every forked child, with whether the fork cut another thread's work short."""
    _child_hooks.append(hook)


def _others_are_busy() -> bool:
    return bool(set(_busy) - {threading.get_ident()})


def _before_fork() -> None:
    _gate.acquire()
    deadline = time.monotonic() + MAX_WAIT_SECONDS
    while _others_are_busy() and time.monotonic() < deadline:
        time.sleep(0.001)


def _after_fork_in_parent() -> None:
    _gate.release()


def _after_fork_in_child() -> None:
    global _gate
    _gate, interrupted = threading.RLock(), _others_are_busy()
    _busy[:] = [thread for thread in _busy if thread == threading.get_ident()]
    for hook in _child_hooks:
        hook(interrupted)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)

"""Run a job in a forked copy of this process, so that it can neither change nor kill the original."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import math
import os
import pickle
import random
import signal
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Generic, Self, TypeVar

from modelio import collector
from modelio.converters.dygraph import source
from modelio.converters.dygraph.source import Place
from modelio.errors import InternalError, ModelioError

T = TypeVar("T")
_TIMED_OUT = "did not finish"


class Crash(Exception):
    """The child died or ran out of time. `stack` is where it was, innermost first."""

    def __init__(self, how: str, stack: list[Place]) -> None:
        super().__init__(how)
        self.stack = stack
        self.timed_out = how.startswith(_TIMED_OUT)


class Child(Generic[T]):
    """A job that starts at once and runs beside the caller. Its result must pickle; what it prints is dropped."""

    def __init__(self, job: Callable[[], T], time_limit: float = math.inf) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="modelio-")
        self._result, self._log = Path(self._folder.name, "result"), Path(self._folder.name, "log")
        self._limit, self._start = time_limit, time.monotonic()
        generator, parent = random.getstate(), os.getpid()
        with warnings.catch_warnings(), collector.paused():
            warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads alive
            self._pid = os.fork()
            if self._pid == 0:
                # Collecting the parent's garbage could wait for ever on threads that only the parent has.
                gc.freeze()
        if self._pid == 0:
            try:
                random.setstate(generator)  # fork reseeds it
                threading.Thread(target=_end_with, args=[parent], daemon=True).start()
                self._serve(job)
            finally:
                os._exit(0)

    def _serve(self, job: Callable[[], T]) -> None:
        log = open(self._log, "w", encoding="utf-8", errors="replace")  # noqa: SIM115 (open until the process ends)
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
        sys.stdout = sys.stderr = log
        warnings.simplefilter("ignore")
        faulthandler.disable()
        faulthandler.enable(log, all_threads=False)
        faulthandler.register(signal.SIGUSR1, log, all_threads=False)
        outcome: tuple[T | None, Exception | None]
        try:
            outcome = job(), None
        except (ModelioError, InternalError) as error:
            outcome = None, error
        except Exception:
            outcome = None, InternalError(f"in modelio's child process:\n{traceback.format_exc()}")
        with self._result.with_suffix(".part").open("wb") as stream:
            pickle.dump(outcome, stream, pickle.HIGHEST_PROTOCOL)
        self._result.with_suffix(".part").rename(self._result)

    def result(self, meanwhile: Callable[[], None] | None = None) -> T:
        """Wait for the job, and call `meanwhile` now and then. Raises what the job raised, or `Crash`."""
        with self:
            how = self._wait(meanwhile)
            if not self._result.exists():
                text = self._log.read_text("utf-8", "replace") if self._log.exists() else ""
                raise Crash(how, source.places_in(text.rpartition("most recent call first")[2]))
            with self._result.open("rb") as stream:
                value, error = pickle.load(stream)
        if error is not None:
            raise error
        return value

    def _wait(self, meanwhile: Callable[[], None] | None) -> str:
        while True:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            if pid:
                self._pid = 0
                code = os.waitstatus_to_exitcode(status)
                return f"died ({signal.strsignal(-code)})" if code < 0 else "exited early"
            if time.monotonic() - self._start > self._limit:
                os.kill(self._pid, signal.SIGUSR1)  # for its stack
                time.sleep(0.1)
                return f"{_TIMED_OUT} in {self._limit:.0f} seconds"
            if meanwhile is not None:
                meanwhile()
            time.sleep(0.003)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pid:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)
            self._pid = 0
        self._folder.cleanup()


def referrers(*objects: object) -> list[object]:
    """`gc.get_referrers`, which in a child also sees what came from the parent."""
    if not gc.get_freeze_count():
        return gc.get_referrers(*objects)
    with collector.paused():
        gc.unfreeze()
        found = gc.get_referrers(*objects)
        gc.freeze()
    return found


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


class Inline(Generic[T]):
    """Stands in for `Child` where a process cannot fork: on Windows, or once it holds a GPU."""

    def __init__(self, job: Callable[[], T], time_limit: float = math.inf) -> None:
        del time_limit  # nothing can stop the job
        self._job = job

    def result(self, meanwhile: Callable[[], None] | None = None) -> T:
        if meanwhile is not None:
            meanwhile()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return self._job()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

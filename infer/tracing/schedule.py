"""The time limit of a check, its child processes, and the line that shows how far it has come."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Self, TypeVar

from modelio.converters.dygraph import isolate
from modelio.converters.dygraph.progress import Progress
from modelio.errors import ModelioError

T = TypeVar("T")
# The shares of the limit at which no more probes are made, and no more are compared.
_PROBING_SHARE = 0.25
_COMPARING_SHARE = 0.75
_SILENT_SECONDS = 2.0
_TERMINAL_INTERVAL = 0.2
_LOG_INTERVAL = 10.0


class Schedule:
    def __init__(self, limit: float, can_fork: bool, shows_progress: bool) -> None:
        if not isinstance(limit, int | float) or not limit > 0:
            raise ModelioError(f"time_limit is a positive number of seconds, not {limit!r}")
        self.limit = limit
        self._start = time.monotonic()
        self.probing_ends = self._start + _PROBING_SHARE * limit
        self.comparing_ends = self._start + _COMPARING_SHARE * limit
        self._worker = isolate.Child if can_fork else isolate.Inline
        self._stream = sys.stderr if shows_progress else None
        self._next_line = self._start + _SILENT_SECONDS
        self._width = 0  # of the line on a terminal
        self._text, self._progress = "", Progress()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._width:
            print("\r" + " " * self._width, end="\r", file=self._stream, flush=True)

    @property
    def seconds_left(self) -> float:
        return self._start + self.limit - time.monotonic()

    def start(self, job: Callable[[], T], limit: float | None = None) -> isolate.Child[T] | isolate.Inline[T]:
        return self._worker(job, self.seconds_left if limit is None else min(limit, self.seconds_left))

    def run(self, job: Callable[[], T], limit: float | None = None) -> T:
        """Raises `isolate.Crash` if the job dies or runs out of time."""
        return self.start(job, limit).result(self.show)

    def stage(self, text: str) -> Progress:
        """Name what happens next. The count that is returned stands for `{}` in the text."""
        self._text, self._progress = text, Progress(self.show)
        return self._progress

    def show(self) -> None:
        now = time.monotonic()
        if self._stream is None or now < self._next_line:
            return
        line = f"modelio: {self._text.format(self._progress.current)} ({now - self._start:.0f} of {self.limit:g} s)"
        if self._stream.isatty():
            print("\r" + line.ljust(self._width), end="", file=self._stream, flush=True)
            self._width, self._next_line = len(line), now + _TERMINAL_INTERVAL
        else:
            print(line, file=self._stream, flush=True)
            self._next_line = now + _LOG_INTERVAL

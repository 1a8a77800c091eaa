"""A count that a child process keeps and its parent can read."""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable


class Progress:
    """The number of the current run. A child that dies leaves the number of the run that killed it."""

    def __init__(self, show: Callable[[], None] | None = None) -> None:
        self._memory = mmap.mmap(-1, 8)
        self._show, self._owner = show, os.getpid()
        self.fatal: set[int] = set()

    @property
    def current(self) -> int:
        return int.from_bytes(self._memory[:])

    def restart(self) -> None:
        self._memory[:] = bytes(8)

    def advance(self) -> bool:
        """Count a run, and say whether it is safe to make."""
        self._memory[:] = (self.current + 1).to_bytes(8)
        if self._show is not None and os.getpid() == self._owner:
            self._show()
        return self.current not in self.fatal

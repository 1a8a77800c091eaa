"""A progress bar on standard error, shown only where a person is looking."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

Advance: TypeAlias = Callable[[int], None]


def no_progress(_count: int) -> None:
    """What advances a bar that is not shown."""


@contextmanager
def progress_bar(title: str, total: int | None, unit: str, *, done: int = 0, wanted: bool = True) -> Iterator[Advance]:
    """Gives a function to call with each count of units done. `total` is None if it is not known."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if not wanted or not (console.is_terminal or console.is_jupyter):
        yield no_progress
        return
    columns = (title, progress.BarColumn(), progress.MofNCompleteColumn(), unit, progress.TimeRemainingColumn())
    with progress.Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=total, completed=done)
        yield lambda count: bar.advance(task, count)

"""How every verb ends: errors as a few lines on standard error and exit status 1, warnings as one line."""

from __future__ import annotations

import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import click

from modelio.cli.shared.output import safe_lines
from modelio.errors import InternalError, ModelioError, ModelioWarning


@contextmanager
def reporting() -> Iterator[None]:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # a name need not fit the terminal's encoding
    try:
        with _plain_warnings():
            yield
            sys.stdout.flush()
    except (click.ClickException, click.exceptions.Exit, click.Abort):
        raise
    except BrokenPipeError:
        # The reader has all that it wants. Python would complain again when it flushes at exit.
        with suppress(OSError, ValueError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise click.exceptions.Exit(1) from None
    except KeyboardInterrupt:
        _fail("Interrupted.")
    except Exception as error:
        if os.environ.get("MODELIO_DEBUG"):
            raise
        _fail(_describe(error))


def _describe(error: Exception) -> str:
    if isinstance(error, ModelioError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}".strip()
    cause = str(error)[:1000]
    if not isinstance(error, InternalError):
        cause = f"{type(error).__name__}: {cause}"
    return f"{cause}\nThis is a fault in modelio. Run again with MODELIO_DEBUG=1 for details to report."


def _fail(message: str) -> NoReturn:
    click.echo(f"Error: {safe_lines(message)}", err=True)
    raise click.exceptions.Exit(1)


@contextmanager
def _plain_warnings() -> Iterator[None]:
    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        click.echo(f"Warning: {safe_lines(str(message))}", err=True)

    with warnings.catch_warnings():
        warnings.simplefilter("default", ModelioWarning)
        warnings.showwarning = show  # type: ignore[assignment]
        yield


@contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """Let `kill` unwind as Ctrl-C does, so that a write in progress is rolled back."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)

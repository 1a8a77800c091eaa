"""The errors and warnings that a user can cause, and the one error that only modelio can."""

from __future__ import annotations

from collections.abc import Iterable


class ModelioError(Exception):
    """Base of every error that a user can cause. The message names the cause and what to do."""


class FormatError(ModelioError):
    """A file is damaged, or is not what it was given as."""


class UnsupportedError(ModelioError):
    """An op, attribute value or dtype that modelio does not implement."""


class InternalError(RuntimeError):
    """A fault in modelio itself. It is no ModelioError, so that nothing takes it as a cue to fall back."""


class ModelioWarning(UserWarning):
    """A result may differ from Paddle's, for the stated reason."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a ' Did you mean ...?' sentence for a mistyped name, or an empty string."""
    import difflib

    close = difflib.get_close_matches(name, list(known), n=3)
    return f" Did you mean {', '.join(map(repr, close))}?" if close else ""

"""Packages that only an extra brings."""

from __future__ import annotations

import importlib
from types import ModuleType

from modelio.errors import ModelioError


def needed(module: str, extra: str, what: str = "This") -> ModuleType:
    """Import a module of an extra, or say how to install it. `what` is the feature that needs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ModelioError(
            f"{what} needs the package {error.name or module}. Install modelio with its `{extra}` extra: "
            f'pip install ".[{extra}]" in its folder.'
        ) from None

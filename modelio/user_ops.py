"""The ops that this process's user has registered. Kept apart so that asking costs no import."""

from collections.abc import Callable
from typing import Any

USER_OPS: dict[str, Callable[..., Any]] = {}

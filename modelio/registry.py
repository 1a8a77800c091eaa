"""A table of rules by name."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from modelio.errors import InternalError

Entry = TypeVar("Entry")
Function = TypeVar("Function", bound=Callable[..., Any])


class Registry(Mapping[str, Entry]):
    """Refuses a second entry for a name, which would silently replace the first.

    `kind` says what an entry is, such as "upgrade". The modules of `package` are imported at the first lookup, so
    that a new file of entries needs no mention anywhere else.
    """

    def __init__(self, kind: str, package: str | None = None) -> None:
        self._kind, self._unimported = kind, package
        self._entries: dict[str, Entry] = {}

    def add(self, name: str, entry: Entry) -> None:
        if name in self._entries:
            raise InternalError(f"{name!r} has more than one {self._kind}")
        self._entries[name] = entry

    def register(self, *names: str) -> Callable[[Function], Function]:
        """A decorator that adds the function itself under each name."""

        def decorate(function: Any) -> Any:
            for name in names:
                self.add(name, function)
            return function

        return decorate

    def __getitem__(self, name: str) -> Entry:
        return self._complete()[name]

    def __contains__(self, name: object) -> bool:
        return name in self._complete()

    def __iter__(self) -> Iterator[str]:
        return iter(self._complete())

    def __len__(self) -> int:
        return len(self._complete())

    def _complete(self) -> dict[str, Entry]:
        if package := self._unimported:
            for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
                importlib.import_module(f"{package}.{module.name}")
            self._unimported = None  # only now, so that another thread never sees half of the entries
        return self._entries

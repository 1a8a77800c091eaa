"""What a model remembers from one call to the next, and the lines that change it."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
import time
from collections.abc import Callable, Collection, Hashable, Iterator
from types import FrameType
from typing import Any, Self

from modelio.converters.dygraph import reach, snapshots, source
from modelio.converters.dygraph.kinds import Suspect, Weight
from modelio.converters.dygraph.patching import patched
from modelio.converters.dygraph.source import Place
from modelio.converters.dygraph.subject import Subject

LineHook = Callable[[FrameType, str], None]
_Attribute = tuple[int, str]  # the id of an object, and a name
_LOCATE_SECONDS = 5.0
_CACHE_FIX = "set it in `__init__`, for the largest input; if it is no cache, pass it in as an input"


class StateWatch:
    """Compares snapshots around each call. An attribute that every call writes before it reads it is no state."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._snapshots = snapshots.Snapshots(subject.tensor_version, subject.members)
        self._roots: dict[str, Callable[[], Any]] = {"self": self._owner}
        self._latest: dict[str, Hashable] | None = None
        self._attributes: dict[str, list[_Attribute]] = {}  # on the way to each piece of state that changed
        self._suspects: dict[str, Suspect] = {}
        self._accesses = _Accesses()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._accesses.hooks.close()

    def _owner(self) -> object:
        model = reach.without_partial(self._subject.model)
        return getattr(model, "__self__", model)

    def add_roots(self, frame: FrameType) -> None:
        """Watch the outer variables that a function can change."""
        code, namespace = frame.f_code, frame.f_globals
        for name in code.co_names:
            if name in namespace:
                self._roots.setdefault(name, functools.partial(namespace.get, name))
        entry: Any = reach.without_partial(self._subject.model)
        if getattr(entry, "__code__", None) is code:
            for name, cell in zip(code.co_freevars, entry.__closure__ or ()):
                self._roots.setdefault(name, functools.partial(getattr, cell, "cell_contents"))

    def start_call(self) -> None:
        self._accesses.written_in_call.clear()

    @contextlib.contextmanager
    def watching(self, changes: list[str]) -> Iterator[None]:
        """Add to `changes` the pieces of state that change for the first time."""
        before, roots = self._latest or self._snapshot(), len(self._roots)
        yield
        self._latest = self._snapshot()
        paths = snapshots.changed(before, self._latest)
        if len(self._roots) > roots:  # the new ones have no earlier state
            paths = [path for path in paths if path in before or path.startswith("self.")]
        changes += [stem for stem in dict.fromkeys(map(_stem, paths)) if stem not in self._attributes]

    def explain(self, stems: list[str], lines: Collection[Place], rerun: Callable[[LineHook | None], object]) -> None:
        """Run again to see how these are used, and once more to find the lines that change what is state."""
        for stem in stems:
            steps = self._snapshots.attributes_on(stem, self._values())
            self._attributes[stem] = [self._accesses.watch(owner, name) for owner, name in steps]
        rerun(None)
        places = {}
        if not all(map(self._is_scratch, stems)):
            places = self._locate(rerun)
        for stem in stems:
            place = places.get(stem) or self._written_at(stem) or _assignment_of(stem, lines)
            place = place or self._subject.definition
            if stem == snapshots.GENERATORS:
                self._suspects[stem] = Suspect("python-random", place, "a random number is drawn in Python")
            elif stem in places:
                self._suspects[stem] = Suspect("state-mutation", place, f"`{stem}` changes during a call")
            else:  # a change that does not recur is most often a cache
                message = f"`{stem}` changes during some calls"
                self._suspects[stem] = Suspect("state-mutation", place, message, Weight.HINT, fix=_CACHE_FIX)
        self._latest = self._snapshot()

    def suspects(self) -> list[Suspect]:
        return [suspect for stem, suspect in self._suspects.items() if not self._is_scratch(stem)]

    def _is_scratch(self, stem: str) -> bool:
        written, read = self._accesses.written_at, self._accesses.read_first
        return any(attribute in written and attribute not in read for attribute in self._attributes[stem])

    def _written_at(self, stem: str) -> Place | None:
        return next(filter(None, map(self._accesses.written_at.get, self._attributes[stem])), None)

    def _values(self) -> dict[str, Any]:
        return {name: get() for name, get in self._roots.items()}

    def _snapshot(self) -> dict[str, Hashable]:
        return self._snapshots.take(self._values())

    def _locate(self, rerun: Callable[[LineHook], object]) -> dict[str, Place]:
        """The first line to change each piece of state, from a snapshot after each line."""
        places: dict[str, Place] = {}
        state = self._snapshot()
        current: Place | None = None
        deadline = time.monotonic() + _LOCATE_SECONDS

        def on_line(frame: FrameType, event: str) -> None:
            nonlocal state, current
            if time.monotonic() < deadline:
                before, state = state, self._snapshot()
                if current is not None:
                    for path in snapshots.changed(before, state):
                        places.setdefault(_stem(path), current)
            running = source.user_frame(frame.f_back) if event == "return" and frame.f_back else frame
            current = source.place_of(running) if running else None

        rerun(on_line)
        return places


class _Accesses:
    """The order in which calls read and write some attributes."""

    def __init__(self) -> None:
        self.hooks = contextlib.ExitStack()
        self.written_in_call: set[_Attribute] = set()
        self.written_at: dict[_Attribute, Place | None] = {}
        self.read_first: set[_Attribute] = set()
        self._watched: dict[_Attribute, object] = {}  # holds the owners, so that their ids stay theirs
        self._classes: set[type] = set()

    def watch(self, owner: object, name: str) -> _Attribute:
        self._watched[id(owner), name] = owner
        if type(owner) not in self._classes:
            self._classes.add(type(owner))
            with contextlib.suppress(TypeError):  # a built-in class cannot be changed
                self.hooks.enter_context(patched(type(owner), "__getattribute__", self._read_hook))
                self.hooks.enter_context(patched(type(owner), "__setattr__", self._write_hook))
        return id(owner), name

    def _read_hook(self, original: Callable[[object, str], object]) -> Callable[[object, str], object]:
        def read(owner: object, name: str) -> object:
            attribute = id(owner), name
            if attribute in self._watched and attribute not in self.written_in_call:
                self.read_first.add(attribute)
            return original(owner, name)

        return read

    def _write_hook(self, original: Callable[[object, str, object], None]) -> Callable[[object, str, object], None]:
        def write(owner: object, name: str, value: object) -> None:
            attribute = id(owner), name
            if attribute in self._watched:
                frame = source.user_frame(sys._getframe(1))
                self.written_in_call.add(attribute)
                self.written_at.setdefault(attribute, source.place_of(frame) if frame else None)
            original(owner, name, value)

        return write


def _stem(path: str) -> str:
    """A path without its last subscripts: one list is one piece of state."""
    return re.sub(r"(\[[^\]]*\])+$", "", path)


def _assignment_of(path: str, lines: Collection[Place]) -> Place | None:
    name = re.escape(path.rpartition(".")[2])
    pattern = re.compile(rf"\b{name}\b(\[.*\])?\s*([-+*/]?=[^=]|\.\w+\()")
    return next((place for place in sorted(lines) if pattern.search(place.text())), None)

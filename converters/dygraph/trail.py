"""The tensors that each statement reads and leaves, known alike in an eager run and during conversion.

Where the two trails first differ, the conversion went wrong.
"""

from __future__ import annotations

import contextlib
import enum
import inspect
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from modelio.converters.dygraph import source
from modelio.converters.dygraph.source import Place
from modelio.converters.dygraph.statements import Statement, Statements

if TYPE_CHECKING:
    from modelio.converters.dygraph.subject import Subject

_MOST_MARKS = 3000
_MOST_BYTES = 1 << 29
_MOST_ITEMS = 32  # of a list or dict whose items are looked at


class Moment(enum.Enum):
    BEFORE = enum.auto()  # a statement
    AFTER = enum.auto()
    RESULT = enum.auto()  # of a function


class Mark(NamedTuple):
    """One tensor at one moment. `visit` counts the times that the same callers came to `place`."""

    callers: tuple[Place, ...]
    place: Place
    visit: int
    moment: Moment
    variable: str
    item: str = ""  # such as "[0]"


# Gets a moment, as a mark with no variable; the variables in sight; and the statement, or the function's definition.
Observer = Callable[[Mark, Mapping[str, object], Statement], None]


@dataclass
class Trail:
    values: dict[Mark, np.ndarray] = field(default_factory=dict)  # in the order of the run
    # The statements that ran in the calls which a statement made.
    beneath: dict[Place, set[Place]] = field(default_factory=lambda: defaultdict(set))


@dataclass(eq=False)
class _Call:
    running: Statement | None = None  # a simple statement
    latest: Statement | None = None
    mark: Mark | None = None


class Follower:
    """Tells an observer when a simple statement of the user's starts and ends, and when a function returns.

    Paddle turns the arms of an `if` and the body of a loop into functions, so compound statements leave no marks.
    """

    def __init__(self, place_of: Callable[[FrameType], Place | None], observe: Observer) -> None:
        self.beneath: dict[Place, set[Place]] = defaultdict(set)
        self._place_of, self._observe = place_of, observe
        self._statements = Statements()
        self._calls: list[_Call] = []
        self._visits: Counter[object] = Counter()

    def following(self) -> contextlib.AbstractContextManager[None]:
        return traced_by(self._on_call)

    def _on_call(self, frame: FrameType, _event: str, _argument: object) -> Any:
        if not source.is_user(frame):
            return None
        if frame.f_code.co_name.startswith("<"):  # a lambda or a comprehension is a part of a statement
            if (statement := self._statements.at(self._place_of(frame))) is not None:
                self._note_beneath(self._calls, statement)
            return None
        self._calls.append(_Call())
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, argument: object) -> Any:
        call = self._calls[-1]
        if event == "line":
            self._move(call, frame, self._statements.at(self._place_of(frame)))
        elif event == "return":
            self._move(call, frame, None)
            function = call.latest.function if call.latest else None
            code = frame.f_code
            is_generator = code.co_flags & inspect.CO_GENERATOR  # it "returns" at each `yield`
            if function is not None and getattr(function.node, "name", None) == code.co_name and not is_generator:
                self._observe(self._new_mark(function, Moment.RESULT), {"": argument}, function)
            self._calls.pop()
        return self._on_event

    def _move(self, call: _Call, frame: FrameType, statement: Statement | None) -> None:
        if statement is call.running and statement is not None:
            return
        if call.running is not None and call.mark is not None:
            self._observe(call.mark._replace(moment=Moment.AFTER), frame.f_locals, call.running)
        call.running = None
        if statement is None:
            return
        self._note_beneath(self._calls[:-1], statement)
        if not statement.inside:
            call.running = statement
            if statement is not call.latest:  # Paddle spreads some statements over several lines
                call.mark = self._new_mark(statement, Moment.BEFORE)
                self._observe(call.mark, frame.f_locals, statement)
        call.latest = statement

    def _note_beneath(self, callers: list[_Call], statement: Statement) -> None:
        for caller in callers:
            if caller.latest is not None and caller.latest.function is not statement.function:
                self.beneath[caller.latest.place].add(statement.place)

    def _new_mark(self, statement: Statement, moment: Moment) -> Mark:
        innermost = {call.latest.function: call.running for call in self._calls[:-1] if call.latest}
        innermost.pop(statement.function, None)
        callers = tuple(caller.place for caller in innermost.values() if caller is not None)
        self._visits[callers, statement.place] += 1
        return Mark(callers, statement.place, self._visits[callers, statement.place], moment, "")


@contextlib.contextmanager
def traced_by(function: Callable[[FrameType, str, Any], Any] | None) -> Iterator[None]:
    previous = sys.gettrace()
    sys.settrace(function)
    try:
        yield
    finally:
        sys.settrace(previous)


def marked(moment: Mark, variables: Mapping[str, object]) -> Iterator[tuple[Mark, object]]:
    """Each variable's value, or the items of a short list or dict."""
    for name, value in variables.items():
        mark = moment._replace(variable=name)
        if isinstance(value, list | tuple) and len(value) <= _MOST_ITEMS:
            yield from ((mark._replace(item=f"[{index}]"), item) for index, item in enumerate(value))
        elif isinstance(value, dict) and len(value) <= _MOST_ITEMS:
            yield from ((mark._replace(item=f"[{key!r}]"), item) for key, item in value.items())
        else:
            yield mark, value


def eager_trail(subject: Subject, inputs: Sequence[np.ndarray]) -> Trail:
    """The trail of an eager run, as far as it fits in memory."""
    trail, room = Trail(), _MOST_BYTES
    before: dict[Mark, tuple[object, Hashable]] = {}

    def is_wanted(mark: Mark, tensor: object, statement: Statement) -> bool:
        """What a statement reads, what it changed, and what a function returns."""
        if mark.moment is Moment.BEFORE:
            before[mark] = tensor, subject.tensor_version(tensor)
            return mark.variable in statement.names()
        if mark.moment is Moment.AFTER:
            old, version = before.pop(mark._replace(moment=Moment.BEFORE), (None, None))
            return old is not tensor or version != subject.tensor_version(tensor)
        return True

    def observe(moment: Mark, variables: Mapping[str, object], statement: Statement) -> None:
        nonlocal room
        if room < 0 or len(trail.values) >= _MOST_MARKS:
            return
        for mark, value in marked(moment, variables):
            if subject.is_tensor(value) and is_wanted(mark, value, statement):
                array = subject.as_array(value)
                if array is not None:
                    trail.values[mark] = np.array(array)
                    room -= array.nbytes

    follower = Follower(source.place_of, observe)
    with subject.eager(lambda _: None), follower.following():
        source.call_model(subject.call, inputs)
    trail.beneath = follower.beneath
    return trail

"""Run the model eagerly, and watch each run: its lines, its branches, and what it changes."""

from __future__ import annotations

import ast
import math
import numbers
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from modelio.converters.dygraph import source
from modelio.converters.dygraph.instrument import Record, Recorder, Site
from modelio.converters.dygraph.kinds import Suspect
from modelio.converters.dygraph.source import Place
from modelio.converters.dygraph.state import LineHook, StateWatch
from modelio.converters.dygraph.subject import Subject

# A generated probe may never leave a loop that real inputs do. It gets this many lines, or more if others needed them.
_LINE_LIMIT = 50_000
_NOISE_RUNS = 6


@dataclass
class Rejection:
    """The exception of an eager run."""

    message: str
    place: Place | None
    unbound: str | None = None  # the variable, when one was read before it was set


@dataclass
class Run:
    """`outputs` holds arrays for tensors, and Python numbers as they are. `noisy` lists those that are random."""

    inputs: list[np.ndarray]
    given: bool
    record: Record
    outputs: list[Any] = field(default_factory=list)
    rejection: Rejection | None = None
    noisy: set[int] = field(default_factory=set)
    seconds: float = 0.0
    rehearsals: list[Run] = field(default_factory=list)  # the same input, before its functions were instrumented

    @property
    def accepted(self) -> bool:
        return self.rejection is None

    def release(self) -> None:
        self.inputs, self.outputs, self.rehearsals = [], [], []


class Function(NamedTuple):
    """A function of the user's, with the parameters that were tensors, or lists or dicts of them, in its first call."""

    code: CodeType
    tensors: set[str]
    containers: set[str]


class _Endless(BaseException):
    """Not an `Exception`, so that the model's own handlers let it through."""


class OutOfTime(BaseException):
    """Ends a probe that is still running at `Runner.deadline`."""


class Runner:
    """Calls the subject, and gathers what all of its runs showed."""

    def __init__(self, subject: Subject, recorder: Recorder, before_run: Callable[[], bool] = lambda: True) -> None:
        self.subject, self.recorder, self._before_run = subject, recorder, before_run
        self.suspects: dict[Suspect, None] = {}
        self.functions: dict[tuple[str, str, int], Function] = {}
        self.records: list[Record] = []
        self.literals: set[int] = set()
        self.state = StateWatch(subject)
        self.deadline = math.inf
        self._is_user: dict[CodeType, bool] = {}
        self._new_code: list[CodeType] = []
        self._lines_left = 0
        self._line_limit = _LINE_LIMIT
        self._most_lines = 0  # of an example, or of the first probe that was accepted
        self._on_line: LineHook | None = None
        self._first_gaps: dict[tuple[Site, int], set[float]] = defaultdict(set)
        self.on_tensors: set[Site] = set()
        self._outcomes: dict[Site, set[frozenset[str]]] = defaultdict(set)

    def report(self, suspect: Suspect) -> None:
        self.suspects[suspect] = None

    def run(self, inputs: Sequence[np.ndarray], *, given: bool = False) -> Run:
        rehearsals: list[Run] = []
        while True:
            run = self._watched_run(list(inputs), given)
            codes, self._new_code = self._new_code, []
            # The first input always runs twice, which shows a model that remembers.
            if not self.recorder.instrument(codes) and (self.records or rehearsals):
                break
            rehearsals.append(run)
        run.rehearsals = rehearsals
        self.records.append(run.record)
        self.on_tensors |= run.record.on_tensors
        for gauge, gaps in run.record.gaps.items():
            self._first_gaps[gauge].add(gaps[0])
        for site, outcomes in run.record.outcomes.items():
            self._outcomes[site].add(frozenset(outcomes))
        return run

    def moving_gauges(self, also_at: Collection[Place] = ()) -> dict[tuple[Site, int], bool]:
        """The comparisons and loops whose numbers depend on the input, and whether those are whole."""
        return {
            gauge: all(float(gap).is_integer() for gap in gaps)
            for gauge, gaps in self._first_gaps.items()
            if len(gaps) > 1 or gauge[0].place in also_at
        }

    def steered(self) -> set[Site]:
        """The conditions, assertions and loops that the input has a say in."""
        moving = {gauge[0] for gauge in self.moving_gauges()}
        lines = {site.place for site in moving if site.kind != "loop"}
        lines |= {suspect.place for suspect in self.suspects if suspect.kind == "tensor-escape" and suspect.place}
        steered = self.on_tensors | {site for site in moving if site.kind == "loop"}
        for site, patterns in self._outcomes.items():
            if site.kind != "loop":
                test = self.recorder.nodes[site].test  # type: ignore[attr-defined]
                spanned = (Place(site.file, line) for line in range(test.lineno, test.end_lineno + 1))
                if len(patterns) > 1 or not lines.isdisjoint(spanned):
                    steered.add(site)
        return steered

    def _watched_run(self, inputs: list[np.ndarray], given: bool) -> Run:
        if not self._before_run():
            return Run(inputs, given, Record(), rejection=Rejection("the process died", None))
        changes: list[str] = []
        with self.state.watching(changes):
            generator = self.subject.random_state()
            run = self._call(inputs, given)
            if run.accepted and self.subject.random_state() != generator:
                for _ in range(_NOISE_RUNS):
                    pairs = enumerate(zip(run.outputs, self._call(inputs, given).outputs))
                    run.noisy |= {index for index, (one, other) in pairs if not np.array_equal(one, other)}
        if changes:
            self.state.explain(changes, run.record.lines, lambda on_line: self._call(inputs, given, on_line))
        return run

    def _call(self, inputs: list[np.ndarray], given: bool, on_line: LineHook | None = None) -> Run:
        self._on_line = on_line
        self.state.start_call()
        self._lines_left = budget = sys.maxsize if given else max(self._line_limit, 8 * self._most_lines)
        outputs, rejection = [], None
        start, previous = time.perf_counter(), sys.gettrace()
        sys.settrace(self._trace_call)
        try:
            outputs = source.call_model(self.subject.call, inputs)
        except _Endless as error:
            rejection = Rejection("it does not leave a loop", source.raised_at(error))
            self._line_limit = _LINE_LIMIT // 25  # more such probes will follow
        except (Exception, SystemExit) as error:
            name = re.search(r"'(\w+)'", str(error)) if isinstance(error, UnboundLocalError) else None
            rejection = Rejection(source.describe(error), source.raised_at(error), name[1] if name else None)
        finally:
            sys.settrace(previous)
        if rejection is None and (given or not self._most_lines):
            self._most_lines = max(self._most_lines, budget - self._lines_left)
        arrays = [self._output(leaf) for leaf in outputs]
        return Run(inputs, given, self.recorder.take(), arrays, rejection, seconds=time.perf_counter() - start)

    def _output(self, leaf: Any) -> Any:
        array = leaf if isinstance(leaf, np.ndarray) else self.subject.as_array(leaf)
        if array is not None:
            return np.array(array)
        return leaf if isinstance(leaf, numbers.Number) else None

    def _trace_call(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        code = frame.f_code
        if code not in self._is_user:
            self._is_user[code] = source.is_user(frame) and not _in_import(frame)
            if self._is_user[code]:
                self._meet(frame)
        return self._trace_line if self._is_user[code] else None

    def _meet(self, frame: FrameType) -> None:
        """Note a function of the user's on its first call: its tensors, and the outer variables that it can change."""
        code = frame.f_code
        self._new_code.append(code)
        arguments = frame.f_locals.items()
        tensors = {name for name, value in arguments if self.subject.is_tensor(value)}
        containers = {name for name, value in arguments if self._holds_tensors(value)}
        key = code.co_filename, code.co_name, code.co_firstlineno
        self.functions.setdefault(key, Function(code, tensors, containers))
        self.state.add_roots(frame)
        if code.co_filename not in self.recorder.trees:
            self.recorder.trees[code.co_filename] = source.parse(code.co_filename)
        tree = self.recorder.trees[code.co_filename]
        if tree is not None and (node := source.node_of(code, tree)) is not None:
            keys = [key for item in ast.walk(node) if isinstance(item, ast.Dict) for key in item.keys]
            self.literals |= {key.value for key in keys if isinstance(key, ast.Constant) and type(key.value) is int}

    def _holds_tensors(self, value: object) -> bool:
        if isinstance(value, dict):
            value = list(value.values())
        return isinstance(value, list | tuple) and bool(value) and all(map(self.subject.is_tensor, value))

    def _trace_line(self, frame: FrameType, event: str, _argument: Any) -> Any:
        if self._on_line is not None:
            self._on_line(frame, event)
        if event == "line":
            self.recorder.record.lines.add(source.place_of(frame))
            self._lines_left -= 1
            if self._lines_left < 0 and (self._most_lines or source.place_of(frame).text().startswith("while")):
                raise _Endless
            if time.monotonic() > self.deadline:
                raise OutOfTime
        return self._trace_line


def _in_import(frame: FrameType | None) -> bool:
    """Whether a frame belongs to a module that the model imports lazily."""
    while frame is not None and frame.f_code is not source.call_model.__code__:
        if frame.f_code.co_name == "<module>":
            return True
        frame = frame.f_back
    return False

"""Find the first tensor that differs between eager mode and the converted model, and the lines that it comes from."""

from __future__ import annotations

import ast
import functools
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from modelio.converters.dygraph import statements
from modelio.converters.dygraph.eager import Run
from modelio.converters.dygraph.source import Place
from modelio.converters.dygraph.statements import Statement, Statements
from modelio.converters.dygraph.subject import Subject
from modelio.converters.dygraph.trail import Mark, Moment, Trail, eager_trail
from modelio.infer.tracing import compare
from modelio.infer.tracing.engines import Engines, NoAnswer
from modelio.infer.tracing.schedule import Schedule

_TOLERANCE = 1e-3  # wider than that of outputs: an inner value may be the small difference of large ones


@dataclass(frozen=True)
class Divergence:
    place: Place
    description: str
    origins: frozenset[Place]  # the first lines of the statements that can have caused it


def find(subject: Subject, run: Run, schedule: Schedule, *, raises: bool) -> Divergence | None:
    """None where no inner value is seen to differ. Where the model `raises`, one that it cannot compute counts too."""
    schedule.stage("looking for the first value that differs")
    trail = schedule.run(functools.partial(_trail_or_none, subject, run))
    if trail is None:
        return None
    converted = _converted_values(subject, run, trail, schedule, raises)
    agreeing: list[Mark] = []
    for mark, value in trail.values.items():
        if mark not in converted:
            continue
        other = converted[mark]
        if other is None:
            return _explained(mark, "that cannot be computed", agreeing, trail, run)
        if not _agree(value, other):
            return _explained(mark, "that differs", agreeing, trail, run)
        agreeing.append(mark)
    return None


def _trail_or_none(subject: Subject, run: Run) -> Trail | None:
    try:
        return eager_trail(subject, run.inputs)
    except Exception:  # a model with a memory may reject now what it took before
        return None


def _converted_values(
    subject: Subject, run: Run, trail: Trail, schedule: Schedule, raises: bool
) -> dict[Mark, np.ndarray | None]:
    """The converted model's value at each mark that it has too; None at the one where it fails."""
    with tempfile.TemporaryDirectory(prefix="modelio-", ignore_cleanup_errors=True) as folder:
        captured = schedule.run(functools.partial(subject.capture_trail, Path(folder), trail.values.keys()))
        if captured.path is None:
            return {}
        engines = Engines(subject, schedule)
        if raises:
            return dict(zip(captured.marks, [*engines.leading_outputs(captured.path, run), None]))
        for ask in (engines.in_paddle, engines.in_modelio):
            answers = ask(captured.path, [run])
            if isinstance(answers, list) and not isinstance(answers[0], NoAnswer):
                return dict(zip(captured.marks, answers[0]))
    return {}


def _agree(eager: np.ndarray, converted: np.ndarray) -> bool:
    """Values alone count: a size is int32 in one mode and int64 in the other, and a scalar may have an axis."""
    return compare.is_close(eager.squeeze(), converted.squeeze(), _TOLERANCE)


def _explained(first: Mark, fault: str, agreeing: list[Mark], trail: Trail, run: Run) -> Divergence | None:
    index = Statements()
    statement = index.at(first.place)
    if statement is None:
        return None
    settled: dict[Place, set[str]] = defaultdict(set)
    for mark in agreeing:
        if mark.moment is Moment.BEFORE and not mark.item and mark.callers == first.callers:
            settled[mark.place].add(mark.variable)
    if first.moment is Moment.BEFORE:
        settled[first.place].discard(first.variable)
        targets, names = [statement], {first.variable}
        description = f"`{first.variable}{first.item}` is the first value {fault}, as this line reads it"
    elif first.moment is Moment.AFTER:
        targets, names = [statement], statement.names() - settled[first.place]
        description = f"`{first.variable}{first.item}` is the first value {fault}, after this line"
    else:
        targets = [inner for inner in statement.walk() if isinstance(inner.node, ast.Return)]
        names = {name for target in targets for name in target.names() - settled[target.place]}
        description = f"the first value {fault} is returned here"
    found, names = statements.origins(targets or [statement], names, settled)
    place = next((target.place for target in targets if target.place in run.record.lines), first.place)
    lines = _with_calls(found, trail.beneath)
    if statement.function is not None and names & _parameters(statement.function):
        lines |= _lines_of_callers(first, index, trail.beneath)
    # A function that returned the right tensors is cleared, unless it is the one that runs now.
    cleared = {index.at(mark.place) for mark in agreeing if mark.moment is Moment.RESULT}
    cleared -= {index.function(line) for line in (first.place, *first.callers)}
    return Divergence(place, description, frozenset(line for line in lines if index.function(line) not in cleared))


def _with_calls(found: set[Statement], beneath: Mapping[Place, set[Place]]) -> set[Place]:
    return {place for statement in found for place in (statement.place, *beneath.get(statement.place, ()))}


def _parameters(function: Statement) -> set[str]:
    assert isinstance(function.node, ast.FunctionDef)
    return {node.arg for node in ast.walk(function.node.args) if isinstance(node, ast.arg)}


def _lines_of_callers(mark: Mark, index: Statements, beneath: Mapping[Place, set[Place]]) -> set[Place]:
    """Where a wrong argument that is no tensor can come from."""
    lines: set[Place] = set()
    for call in filter(None, map(index.at, mark.callers)):
        found, _ = statements.origins([call], call.names(), {})
        lines |= {call.place} | _with_calls(found - {call}, beneath)
    return lines

"""The findings of a check: errors at the lines that are blamed, and the warnings that the proof leaves standing."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from modelio.converters.dygraph.eager import Run
from modelio.converters.dygraph.kinds import Suspect, Weight
from modelio.converters.dygraph.source import Place
from modelio.converters.dygraph.statements import Statements
from modelio.converters.dygraph.subject import Subject
from modelio.findings import Finding
from modelio.infer.tracing.blame import Blame, Failure


def findings(
    subject: Subject,
    failures: Sequence[Failure],
    suspects: Sequence[Suspect],
    passing: Sequence[Run],
    conditions: Collection[Place | None],
) -> list[Finding]:
    """`conditions` are the lines that became branches of the graph."""
    blame = Blame(suspects, passing)
    errors: dict[Place | None, Finding] = {}
    for failure in failures:
        example = dict(zip(subject.signature.names, failure.runs[0].inputs)) if failure.runs else None
        causes = _one_per_cache(blame.culprits(failure))
        evidence = failure.symptom.message if causes else ""
        for cause in causes or [_located(failure)]:
            cause = replace(cause, place=cause.place or subject.definition)
            finding = cause.finding(failure.severity, evidence=evidence, example=example, numpy=subject.is_numpy)
            errors.setdefault(cause.place, finding)
    # Until the errors are mended, nothing is known against a suspect that only a proof can settle,
    # and all of the code is unproven.
    is_refused = any(failure.severity == "error" for failure in failures)
    proof = _Coverage(suspects, passing, conditions)
    warnings = [
        suspect.finding("warning", numpy=subject.is_numpy)
        for suspect in _one_per_cache([suspect for suspect in suspects if not suspect.quiet])
        if suspect.place not in errors or suspect.weight is Weight.NOTE
        if not suspect.provable or not (is_refused or proof.covers(suspect))
        if suspect.kind != "unreached-branch" or not is_refused
    ]
    return sorted([*errors.values(), *warnings], key=lambda item: (item.severity, item.file or "", item.line or 0))


def _located(failure: Failure) -> Suspect:
    if failure.divergence is None:
        return failure.symptom
    message = f"{failure.divergence.description}; {failure.symptom.message}"
    return replace(failure.symptom, place=failure.divergence.place, message=message)


def _one_per_cache(suspects: Sequence[Suspect]) -> list[Suspect]:
    """The attributes that one function changes are one piece of state."""
    statements = Statements()
    kept: dict[object, Suspect] = {}
    for suspect in sorted(suspects, key=lambda item: item.place or ()):
        function = statements.function(suspect.place) if suspect.kind == "state-mutation" else None
        kept.setdefault(function or suspect, suspect)
    return list(kept.values())


class _Coverage:
    """Whether the probes took every path around a line."""

    def __init__(
        self, suspects: Sequence[Suspect], passing: Sequence[Run], conditions: Collection[Place | None]
    ) -> None:
        self._statements = Statements()
        self._ran = {self._statements.start(line) for line in {line for run in passing for line in run.record.lines}}
        self._missed = [suspect.place for suspect in suspects if suspect.kind == "unreached-branch"]
        self._graph_only = [place for place in conditions if self._statements.start(place) not in self._ran]

    def covers(self, suspect: Suspect) -> bool:
        statement = self._statements.at(suspect.place)
        if statement is None:
            return False
        if statement.function in map(self._statements.function, self._graph_only):
            return False
        missed = [gap for gap in map(self._statements.at, self._missed) if gap and gap.function is statement.function]
        if statement.place not in self._ran:  # it is dead code, unless one of these leads to it
            return not missed
        return not any(gap in statement.outwards() or statement in gap.outwards() for gap in missed)

"""From a failed conversion to the lines that caused it. A suspect is blamed only where evidence leads to it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from modelio.converters.dygraph import statements
from modelio.converters.dygraph.eager import Run
from modelio.converters.dygraph.kinds import Suspect, Weight
from modelio.converters.dygraph.source import Place
from modelio.converters.dygraph.statements import Statements
from modelio.infer.tracing.divergence import Divergence

# These make two eager calls on one input differ.
UNREPEATABLE = {"state-mutation", "python-random"}
# These make a graph compute something else, but never stop it from being built.
_ONLY_WRONG = {*UNREPEATABLE, "aliased-write", "loop-semantics", "eager-short-circuit"}
# These can stop the converter, or the graph, at a later line than their own.
_STOP_LATER = {"branch-mismatch", "one-branch-variable", "container-mutation", "dynamic-dim-as-int", "identity-test"}
# These explain a result only where eager mode raises.
_NEED_REFUSAL = {"raise-or-assert", "one-branch-variable"}


@dataclass
class Failure:
    """What went wrong, as a suspect of last resort, and the runs that show it; none where there is no model."""

    symptom: Suspect
    runs: list[Run] = field(default_factory=list)
    cause: Suspect | None = None  # where it is certain
    severity: str = "error"
    is_repeatable: bool = True  # whether a fresh model gives the same eager result
    was_followed: bool = False  # whether the inner values were searched for a divergence
    divergence: Divergence | None = None


class Blame:
    def __init__(self, suspects: Sequence[Suspect], passing: Sequence[Run]) -> None:
        self._suspects = [suspect for suspect in suspects if suspect.weight is not Weight.NOTE]
        self._passing = passing
        self._statements = Statements()

    def culprits(self, failure: Failure) -> list[Suspect]:
        """The suspects that best explain a failure; none if it explains itself best."""
        if failure.cause is not None:
            return [failure.cause]
        if failure.symptom.kind == "invalid-export":
            tiers = self._of_failed_run(failure)
        elif failure.runs:
            tiers = self._of_wrong_result(failure)
        elif failure.symptom.kind in ("capture-failed", "crash"):
            tiers = self._of_failed_capture(failure.symptom.place)
        else:  # the other refusals are exact
            tiers = []
        return next(filter(None, tiers), [])

    def _of_wrong_result(self, failure: Failure) -> list[list[Suspect]]:
        suspects = [suspect for suspect in self._suspects if suspect.kind not in _NEED_REFUSAL]
        if not failure.is_repeatable:
            unrepeatable = [suspect for suspect in suspects if suspect.kind in UNREPEATABLE]
            clocks = [suspect for suspect in unrepeatable if suspect.kind == "python-random"]
            return [_likely(unrepeatable), _loud(unrepeatable), clocks, unrepeatable]
        if failure.divergence is not None:
            here = self._within([failure.divergence.place], suspects)
            origins = self._within(failure.divergence.origins, suspects)
            hints = [suspect for suspect in origins if suspect.kind != "mode-dependent"]
            return [_likely(here), _likely(origins), _loud(here), _loud(origins), here, hints]
        ran = self._that_ran(failure, [suspect for suspect in suspects if suspect.kind != "state-mutation"])
        if failure.was_followed:  # and no inner value speaks against what is often harmless
            ran = [suspect for suspect in ran if not suspect.provable]
        origins = self._within(self._origins(failure.symptom.place), ran)
        return [_likely(origins), _likely(ran), _loud(origins), _loud(ran), origins]

    def _of_failed_run(self, failure: Failure) -> list[list[Suspect]]:
        kinds = _STOP_LATER - _NEED_REFUSAL | {"eager-short-circuit", "unconverted-code"}
        ran = self._that_ran(failure, [suspect for suspect in self._suspects if suspect.kind in kinds])
        if failure.divergence is not None:
            return [
                _likely(self._within(lines, ran)) for lines in ([failure.divergence.place], failure.divergence.origins)
            ]
        if failure.symptom.place is not None:
            return [_likely(self._within(self._origins(failure.symptom.place), ran))]
        return [_likely(ran)]

    def _of_failed_capture(self, place: Place | None) -> list[list[Suspect]]:
        stoppers = [suspect for suspect in self._suspects if suspect.kind not in _ONLY_WRONG]
        if place is None:
            return [[suspect for suspect in _likely(stoppers) if suspect.kind in _STOP_LATER]]
        here = self._within([place], self._suspects)
        origins = self._within(self._origins(place), stoppers)
        earlier = [suspect for suspect in origins if suspect.kind in _STOP_LATER]
        escapes = [suspect for suspect in origins if suspect.kind == "tensor-escape"]
        lists = [suspect for suspect in earlier if suspect.kind == "container-mutation"]
        weak = [suspect for suspect in here if suspect in stoppers and suspect.kind != "mode-dependent"]
        return [_likely(here), _loud(here), _likely(earlier), _likely(escapes), weak, lists]

    def _that_ran(self, failure: Failure, suspects: list[Suspect]) -> list[Suspect]:
        """A line that only the right runs executed can be at fault too: the graph may always execute it."""
        return self._within({line for run in (*failure.runs, *self._passing) for line in run.record.lines}, suspects)

    def _origins(self, place: Place | None) -> set[Place]:
        """The statement at a line, with those inside it and those in its function that feed it."""
        statement = self._statements.at(place)
        if statement is None:
            return set()
        targets = list(statement.walk())
        found, _ = statements.origins(targets, {name for target in targets for name in target.names()}, {})
        return {item.place for item in found}

    def _within(self, lines: Collection[Place], suspects: Sequence[Suspect]) -> list[Suspect]:
        """The suspects in the statements that these lines belong to."""
        starts = set(map(self._statements.start, lines))
        return [suspect for suspect in suspects if self._statements.start(suspect.place) in starts]


def _likely(suspects: Sequence[Suspect]) -> list[Suspect]:
    return [suspect for suspect in suspects if suspect.weight is Weight.LIKELY]


def _loud(suspects: Sequence[Suspect]) -> list[Suspect]:
    return [suspect for suspect in suspects if not suspect.quiet]


def telling_line(failing: Sequence[Run], passing: Sequence[Run]) -> Place | None:
    """The first line that every wrong run executed and no right one did, or the reverse."""
    for some, others in ((failing, passing), (passing, failing)):
        if some and others:
            lines = set.intersection(*(run.record.lines for run in some))
            lines = lines.difference(*(run.record.lines for run in others))
            if lines:
                return min(lines)
    return None

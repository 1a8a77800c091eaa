"""From a failed conversion to the lines that caused it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from modelio.converters.dygraph.eager import Run
from modelio.converters.dygraph.kinds import Suspect, Weight
from modelio.converters.dygraph.source import Place

# These make a graph compute something else, but never stop it from being built.
_ONLY_WRONG = {"state-mutation", "python-random", "aliased-write", "loop-semantics", "eager-short-circuit"}
# These can stop the converter at a later line than their own.
_STOP_LATER = {"branch-mismatch", "one-branch-variable", "container-mutation", "dynamic-dim-as-int"}
# These explain a result only where eager mode raises.
_NEED_REFUSAL = {"raise-or-assert", "one-branch-variable"}


@dataclass
class Failure:
    """What went wrong, as a suspect of last resort, and the runs that show it; none where there is no model."""

    symptom: Suspect
    runs: list[Run] = field(default_factory=list)
    cause: Suspect | None = None  # where it is certain
    severity: str = "error"


def culprits(failure: Failure, suspects: Sequence[Suspect], passing: Sequence[Run]) -> list[Suspect]:
    """The suspects that best explain a failure; none if it explains itself best."""
    if failure.cause is not None:
        return [failure.cause]
    suspects = [suspect for suspect in suspects if suspect.weight is not Weight.NOTE]
    if failure.runs:
        suspects = [suspect for suspect in suspects if suspect.kind not in _NEED_REFUSAL]
        ran = {place for run in failure.runs for place in run.record.lines}
        ran_when_right = {place for run in passing for place in run.record.lines}
        # A line that only the right runs executed can be at fault too: the graph may always execute it.
        involved = [item for item in suspects if item.place in ran | ran_when_right or item.kind == "loop-semantics"]
        tiers = [_likely(involved), _likely(suspects), _loud(involved), involved, suspects]
    else:
        place = failure.symptom.place
        here = [suspect for suspect in suspects if place is not None and suspect.place == place]
        elsewhere = [suspect for suspect in suspects if suspect.kind not in _ONLY_WRONG]
        earlier = [suspect for suspect in _likely(elsewhere) if suspect.kind in _STOP_LATER]
        escapes = [suspect for suspect in elsewhere if suspect.kind == "tensor-escape"]
        if place is None:
            tiers = [_likely(elsewhere), escapes]
        elif failure.symptom.kind not in ("capture-failed", "crash"):  # the tracer's own refusals are exact
            tiers = []
        else:
            lists = [item for item in elsewhere if item.kind == "container-mutation" and _share_a_name(item, place)]
            tiers = [_likely(here), _loud(here), earlier, _likely(escapes), here, lists]
    return next(filter(None, tiers), [])


def _share_a_name(suspect: Suspect, place: Place) -> bool:
    """Whether a line mentions the variable that a suspect's line starts with."""
    return suspect.place is not None and re.findall(r"\w+", suspect.place.text())[0] in re.findall(r"\w+", place.text())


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

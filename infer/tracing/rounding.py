"""Tell a wrong result from rounding: a probe on a tie, or in a chaotic region, proves nothing either way."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from modelio.converters.dygraph import isolate, study
from modelio.converters.dygraph.eager import Run
from modelio.converters.dygraph.subject import Subject
from modelio.infer.tracing import compare
from modelio.infer.tracing.engines import Answer, NoAnswer
from modelio.infer.tracing.schedule import Schedule

_JITTERS = 4
_MOST_EXCUSED = 12


class WrongRun(NamedTuple):
    run: Run
    answer: Answer
    difference: compare.Difference


def explains(
    wrong: Sequence[WrongRun],
    differ: Callable[[Run, Answer], compare.Difference | None],
    subject: Subject,
    schedule: Schedule,
) -> bool:
    """Whether eager mode itself moves as far, in each of these runs, when the inputs change in their last bits."""
    if len(wrong) > _MOST_EXCUSED or any(isinstance(item.answer, NoAnswer) for item in wrong):
        return False
    schedule.stage("telling differences from rounding")
    rng = np.random.default_rng(0)
    inputs = []
    for item in wrong:
        inputs.append(item.run.inputs)
        inputs += [[_jittered(array, rng) for array in item.run.inputs] for _ in range(_JITTERS)]
    try:
        reruns = iter(schedule.run(functools.partial(study.rerun, subject, inputs)))
    except isolate.Crash:
        return False
    for run, answer, difference in wrong:
        same, *near = (next(reruns) for _ in range(_JITTERS + 1))
        if _distance(run, same, difference.output) > 0:
            return False
        near = [other for other in near if other.accepted]
        on_path = [other for other in near if other.record.outcomes == run.record.outcomes]
        spread = max((_distance(run, other, difference.output) for other in on_path), default=0.0)
        if not difference.size <= 4 * spread and all(differ(other, answer) for other in near):
            return False
    return True


def _jittered(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if array.dtype.kind != "f":
        return array
    return np.asarray(array * (1 + 8 * np.finfo(array.dtype).eps * rng.uniform(-1, 1, array.shape)), array.dtype)


def _distance(run: Run, other: Run, output: int) -> float:
    if output < 0 or len(other.outputs) != len(run.outputs):
        return 0.0
    one, two = np.asarray(run.outputs[output]), np.asarray(other.outputs[output])
    return float(compare.gap(one, two).max(initial=0.0)) if one.shape == two.shape else float("inf")

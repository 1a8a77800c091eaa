"""Choose the probes: vary every dynamic dimension, then steer the inputs into each branch and trip count."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from modelio.converters.dygraph.eager import OutOfTime, Run, Runner
from modelio.converters.dygraph.instrument import Site
from modelio.converters.dygraph.probes import Knob, Recipe, Space

MAX_RUNS = 400
SEARCH_SECONDS = 20.0
_RANDOM_RUNS = 60
Gauge = tuple[Site, int]


class _OutOfBudget(Exception):
    pass


class Search:
    """`kept` ends up with the runs worth comparing: the standard probes, and any other that did something new."""

    def __init__(self, runner: Runner, space: Space, deadline: float) -> None:
        self.runner, self.space = runner, space
        self.kept: list[Run] = []
        self.ran_out_of_time = False
        self._tried: dict[Recipe, Run] = {}
        self._seen: set[object] = set()
        self._start: Recipe | None = None
        self._deadline = deadline
        self._steering_ends = math.inf

    def explore(self) -> None:
        """The examples and one probe that works come first. The rest must end by the deadline."""
        for example in self.space.examples:
            self._keep(self.runner.run(example, given=True), always=True)
        self._start = self._first_accepted(self.space.starts())
        if self._start is None:
            return
        self.runner.deadline = self._deadline
        try:
            self._vary_sizes(self._start)
            self._vary_values(self._start)
            with contextlib.suppress(_OutOfBudget):
                self._steer(self._start)
        except OutOfTime:
            self.ran_out_of_time = True

    def _vary_values(self, start: Recipe) -> None:
        levels = list(self.space.levels(start))
        if not self.space.is_small(start) and not self.runner.steered():
            levels = levels[:2]  # straight-line code treats all values alike
        for options in levels:
            self._first_accepted(options)

    def _steer(self, start: Recipe) -> None:
        self._steering_ends = time.monotonic() + SEARCH_SECONDS
        self._try_literals(start)
        self._chase_goals(start)
        for seed in range(100, 100 + _RANDOM_RUNS):
            if not self._unfinished():
                break
            self._try(self.space.random(start, seed))
        self._chase_goals(start)

    def _first_accepted(self, recipes: Iterable[Recipe]) -> Recipe | None:
        return next((recipe for recipe in recipes if (run := self._try(recipe, always=True)) and run.accepted), None)

    def _try(self, recipe: Recipe, *, always: bool = False) -> Run | None:
        if recipe not in self._tried and (self._start is None or self.space.fits(recipe, self._start)):
            if not always and (len(self._tried) >= MAX_RUNS or time.monotonic() > self._steering_ends):
                raise _OutOfBudget
            if time.monotonic() > self.runner.deadline:
                raise OutOfTime
            self._tried[recipe] = run = self.runner.run(self.space.make(recipe))
            self._keep(run, always=always)
        return self._tried.get(recipe)

    def _keep(self, run: Run, *, always: bool) -> None:
        record = run.record
        marks: set[object] = {(site, outcome) for site, outcomes in record.outcomes.items() for outcome in outcomes}
        marks |= {(gauge, _sign(gap)) for gauge, gaps in record.gaps.items() for gap in gaps}
        # Two branches can each be right, and wrong together.
        marks.add(frozenset((site, frozenset(outcomes)) for site, outcomes in record.outcomes.items()))
        marks = {(run.accepted, mark) for mark in marks}
        if (always and (run.accepted or run.given)) or not marks <= self._seen:
            self.kept += [*run.rehearsals, run]
        else:
            run.release()
        self._seen |= marks

    def _vary_sizes(self, start: Recipe) -> None:
        small = self.space.is_small(start)
        for seed, knob in enumerate(self.space.size_knobs(start), 20):
            size, base = round(knob.get(start)), replace(start, seed=seed)
            self._first_accepted([knob.set(base, 1)])
            self._first_accepted(knob.set(base, other) for other in (size + 1, size * 2, size + 32, size * 3))
            if small:
                self._first_accepted(knob.set(base, other) for other in (size + 15, size * 8))

    def _try_literals(self, start: Recipe) -> None:
        """The keys of a lookup table are sizes and counts that no comparison leads to."""
        if not self.space.is_small(start):
            return
        for number in sorted(self.runner.literals)[:16]:
            for knob in self.space.knobs(start):
                if knob.whole:
                    self._try(knob.set(start, number), always=True)

    def _unfinished(self) -> bool:
        return bool(self._goals()) or any(
            (True, (site, outcome)) not in self._seen and (False, (site, outcome)) not in self._seen
            for site in self.runner.steered()
            if site.kind != "loop"
            for outcome in ("true", "false")
        )

    def _goals(self) -> list[tuple[Gauge, int]]:
        """The signs that a comparison of input-dependent numbers has yet to take."""
        steered = {site.place for site in self.runner.steered()}
        if not steered:
            return []
        goals = []
        # The right side of an `and` may have been reached too seldom to be seen moving.
        for gauge, whole in self.runner.moving_gauges(also_at=steered).items():
            for sign in (1, -1, 0) if whole or gauge[0].kind == "equal" else (1, -1):
                if not {(True, (gauge, sign)), (False, (gauge, sign))} & self._seen:
                    goals.append((gauge, sign))
        return goals

    def _chase_goals(self, start: Recipe) -> None:
        chased: set[tuple[Gauge, int]] = set()
        while goal := next((goal for goal in self._goals() if goal not in chased), None):
            chased.add(goal)
            reached = [(recipe, gap) for recipe, run in self._tried.items() if (gap := _gap(run, *goal)) is not None]
            if reached:
                recipe, gap = min(reached, key=lambda pair: abs(pair[1]))
                for knob in self.space.knobs(start):
                    if self._chase(recipe, gap, knob, *goal):
                        break

    def _chase(self, recipe: Recipe, gap: float, knob: Knob, gauge: Gauge, sign: int) -> bool:
        """The secant method on one knob, aiming a little past the point where the comparison flips."""
        position = knob.get(recipe)
        step = 1.0 if knob.whole else max(abs(position) / 2, 0.5)
        for _ in range(8):
            moved = knob.set(recipe, position + step)
            step = knob.get(moved) - position
            run = self._try(moved) if step else None
            new_gap = _gap(run, gauge, sign) if run else None
            if new_gap is None:  # too far: the comparison is no longer reached
                step /= 2
                if abs(step) < (1 if knob.whole else 1e-9):
                    return False
                continue
            if _sign(new_gap) == sign:
                return True
            slope = (new_gap - gap) / step
            if slope == 0:
                return False
            if abs(new_gap) < abs(gap):
                position, gap = position + step, new_gap
            step = -gap / slope
            if sign:
                margin = 1 if knob.whole else max(abs(step) * 0.02, abs(position) * 1e-3, 1e-9)
                step += math.copysign(margin, sign * slope)
        return False


def _sign(gap: float) -> int:
    return int(np.sign(gap))


def _gap(run: Run, gauge: Gauge, sign: int) -> float | None:
    """The gap of a run that is nearest to having a sign."""
    gaps = run.record.gaps.get(gauge)
    return min(gaps, key=lambda gap: -sign * gap if sign else abs(gap)) if gaps else None

"""The eager half of a check: the probes and their outputs, branch coverage, and the suspects."""

from __future__ import annotations

import ast
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from modelio.converters.dygraph import joins, source
from modelio.converters.dygraph.eager import Run, Runner
from modelio.converters.dygraph.instrument import Recorder, Site
from modelio.converters.dygraph.kinds import Suspect, Weight, one_per_line
from modelio.converters.dygraph.probes import Space
from modelio.converters.dygraph.progress import Progress
from modelio.converters.dygraph.search import Search
from modelio.converters.dygraph.source import Place
from modelio.converters.dygraph.subject import Subject
from modelio.converters.dygraph.syntax import Rules
from modelio.converters.dygraph.taint import Flow, Taint
from modelio.findings import Branch

_OUTCOMES = {"if": ("true", "false"), "loop": ("zero", "one", "many")}


@dataclass
class Study:
    runs: list[Run]
    suspects: list[Suspect]
    branches: list[Branch]
    # The runs that eager mode refuses for a reason that the graph must share, with that reason.
    refusals: list[tuple[Run, Suspect]] = field(default_factory=list)
    constant: list[Branch] = field(default_factory=list)  # conditions in which the input seemed to have no say

    def add_conditions(self, lines: Collection[Place | None]) -> None:
        """Count the conditions that the capture made branches of, whatever they seemed to be, and note the gaps."""
        self.branches += [branch for branch in self.constant if Place(branch.file, branch.line) in lines]
        self.branches.sort(key=lambda branch: (branch.file, branch.line))
        self.suspects += _unreached(self.branches, self.runs)


def study(
    subject: Subject, examples: Sequence[Sequence[np.ndarray]], progress: Progress, deadline: float = math.inf
) -> Study:
    """`deadline` is the time, by `time.monotonic`, at which the probes stop."""
    progress.restart()
    space = Space(subject.signature.specs, examples)
    recorder = Recorder(subject.as_array)
    runner = Runner(subject, recorder, progress.advance)
    search = Search(runner, space, deadline)
    with recorder, subject.eager(runner.report), runner.state:
        search.explore()
    runs, steered = search.kept, runner.steered()
    flows = _flows(runner)
    steered |= _steered_by_syntax(runner, flows)
    # Where several name one line, the earlier knows more about it.
    suspects = [
        *joins.variable_suspects(runner, steered, flows),
        *joins.result_suspects(steered, runs),
        *_rule_suspects(runner, steered, flows),
        *runner.suspects,
        *runner.state.suspects(),
    ]
    branches = _branches(steered, runs)
    lines = {site.place for site in steered}
    others = {site for run in runs for site in run.record.outcomes if site.kind == "if" and site.place not in lines}
    if search.ran_out_of_time:
        message = f"time ran out after {len(runner.records)} eager run(s), so some sizes and values were not tried"
        suspects.append(Suspect("time-limit", subject.definition, message, Weight.NOTE))
    else:
        suspects += _unvaried(space, runs, subject.definition)
    if any(_differ(run, again) for run in runs for again in run.rehearsals):
        message = "two eager calls on one input differ"
        suspects.append(Suspect("state-mutation", subject.definition, message, Weight.HINT, quiet=True))
    if any(run.noisy for run in runs):
        suspects.append(Suspect("random-op", subject.definition, "the model draws random numbers", Weight.NOTE))
    return Study(runs, one_per_line(suspects), branches, list(_refusals(runs, suspects)), _branches(others, runs))


def rerun(subject: Subject, inputs: Sequence[Sequence[np.ndarray]]) -> list[Run]:
    """Eager runs of the given inputs, on a model as fresh as that of `study`."""
    recorder = Recorder(subject.as_array)
    runner = Runner(subject, recorder)
    with recorder, subject.eager(runner.report), runner.state:
        return [runner.run(item) for item in inputs]


def _differ(run: Run, other: Run) -> bool:
    return not run.noisy and not all(map(np.array_equal, run.outputs, other.outputs))


def _flows(runner: Runner) -> list[tuple[str, Flow]]:
    flows = []
    for code, tensors, containers in runner.functions.values():
        tree = runner.recorder.trees.get(code.co_filename)
        if tree is not None and isinstance(node := source.node_of(code, tree), ast.FunctionDef):
            parameters = dict.fromkeys(tensors | containers, Taint.VALUE)
            flows.append((code.co_filename, Flow(node, parameters, containers)))
    return flows


def _steered_by_syntax(runner: Runner, flows: list[tuple[str, Flow]]) -> set[Site]:
    """Conditions on a flag that was computed from a comparison of input-dependent numbers on an earlier line."""
    moving = {gauge[0].place for gauge in runner.moving_gauges() if gauge[0].kind != "loop"}
    visited = {site for record in runner.records for site in record.outcomes}
    steered = set()
    for file, flow in flows:
        assignments = [
            node for node in flow.nodes if isinstance(node, ast.Assign) and Place(file, node.lineno) in moving
        ]
        flags = source.assigned_names(*assignments)
        for node in flow.nodes:
            if (
                isinstance(node, ast.If | ast.IfExp)
                and flow.steering(node)
                and any(getattr(item, "id", None) in flags for item in ast.walk(node.test))
            ):
                steered.add(Site(file, node.lineno, node.col_offset, "if"))
    return steered & visited


def _rule_suspects(runner: Runner, steered: set[Site], flows: list[tuple[str, Flow]]) -> Iterator[Suspect]:
    observed: dict[str, dict[int, Taint]] = defaultdict(dict)
    for site in {site for record in runner.records for site in record.outcomes}:
        taint = Taint.NONE
        if site in steered:
            taint = Taint.VALUE if site in runner.on_tensors else Taint.DIM
        observed[site.file][site.line] = max(taint, observed[site.file].get(site.line, Taint.NONE))
    for file, flow in flows:
        dead = _dead_lines(file, flow, observed[file], runner)
        for suspect in Rules(file, flow, observed[file]).apply():
            if suspect.place is None or suspect.place.line in dead or suspect.kind in runner.subject.immune_to:
                continue
            yield suspect


def _dead_lines(file: str, flow: Flow, observed: dict[int, Taint], runner: Runner) -> set[int]:
    """The lines that the model's configuration switches off, such as those for training."""
    ran = {place.line for record in runner.records for place in record.lines if place.file == file}
    dead: set[int] = set()
    for node in flow.nodes:
        if isinstance(node, ast.If) and observed.get(node.lineno) is Taint.NONE:
            for arm in filter(None, (node.body, node.orelse)):
                span = range(arm[0].lineno, (arm[-1].end_lineno or 0) + 1)
                if ran.isdisjoint(span):
                    dead.update(span)
    return dead


def _branches(steered: set[Site], runs: list[Run]) -> list[Branch]:
    branches = []
    for site in sorted(site for site in steered if site.kind in _OUTCOMES):
        # An arm that raises is reached, although its run has no outputs.
        counted = [run for run in runs if run.accepted or (run.rejection and _is_deliberate(run.rejection.place))]
        seen = {outcome for run in counted for outcome in run.record.outcomes.get(site, ())}
        reached = tuple(outcome for outcome in _OUTCOMES[site.kind] if outcome in seen)
        missed = tuple(outcome for outcome in _OUTCOMES[site.kind] if outcome not in seen)
        branches.append(Branch(site.file, site.line, site.kind, reached, missed))
    return branches


def _is_deliberate(place: Place | None) -> bool:
    return place is not None and place.text().startswith("raise")


def _unreached(branches: list[Branch], runs: list[Run]) -> Iterator[Suspect]:
    if not any(run.accepted for run in runs):
        return
    for branch in branches:
        place = Place(branch.file, branch.line)
        if branch.kind == "if" and branch.missed:
            message = f"no input was found that makes this condition {' or '.join(branch.missed)}"
            yield Suspect("unreached-branch", place, message, Weight.NOTE)
        elif branch.kind == "loop" and not {"one", "many"} & set(branch.reached):
            yield Suspect("unreached-branch", place, "no input was found that enters this loop", Weight.NOTE)


def _unvaried(space: Space, runs: list[Run], place: Place | None) -> Iterator[Suspect]:
    sizes = [space.sizes_of(run.inputs) for run in runs if run.accepted]
    stuck = [
        f"axis {pairs[0][1]} of {space.specs[pairs[0][0]].name!r} ({column[0]})"
        for pairs, column in zip(space.free, zip(*sizes))
        if len(set(column)) == 1
    ]
    if stuck:
        yield Suspect("unvaried-dim", place, f"eager mode accepted only one size for {', '.join(stuck)}", Weight.NOTE)


def _refusals(runs: list[Run], suspects: list[Suspect]) -> Iterator[tuple[Run, Suspect]]:
    for run in runs:
        if run.rejection is None:
            continue
        for suspect in suspects:
            checks_values = suspect.kind == "raise-or-assert" and not suspect.quiet
            unset = suspect.kind == "one-branch-variable" and f"`{run.rejection.unbound}`" in suspect.message
            if unset or (checks_values and suspect.place == run.rejection.place):
                yield run, suspect

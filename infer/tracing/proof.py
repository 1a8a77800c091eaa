"""The differential run: eager mode against the Predictor, on every probe."""

from __future__ import annotations

import contextlib
import functools
import random
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from modelio.converters.dygraph import isolate, source, study
from modelio.converters.dygraph.eager import Run
from modelio.converters.dygraph.kinds import Suspect, Weight, one_per_line
from modelio.converters.dygraph.source import Place
from modelio.converters.dygraph.subject import Capture, Subject
from modelio.findings import Report
from modelio.infer.tracing import blame, compare, divergence, engines, reporting, results, rounding
from modelio.infer.tracing.blame import Failure
from modelio.infer.tracing.engines import Answer, NoAnswer
from modelio.infer.tracing.rounding import WrongRun
from modelio.infer.tracing.schedule import Schedule
from modelio.model.program import Program

_MOST_FATAL_PROBES = 8
_CAPTURE_TRIES = 4


class Proof:
    """One check of one subject."""

    def __init__(self, subject: Subject, examples: list[list[np.ndarray]], schedule: Schedule) -> None:
        self.subject, self.examples, self.schedule = subject, examples, schedule
        self.engines = engines.Engines(subject, schedule)
        self.suspects: list[Suspect] = []
        self.failures: list[Failure] = []
        self.passing: list[Run] = []
        self.compared = 0

    def run(self) -> tuple[Report, Program | None]:
        """The report, and the program unless the report has errors."""
        with tempfile.TemporaryDirectory(prefix="modelio-", ignore_cleanup_errors=True) as name, _generators_kept():
            with self.schedule.start(functools.partial(self.subject.capture, Path(name))) as capturing:
                eager = self._study()
                self._check_eager_runs(eager.runs)
                captured = Capture() if self.failures else self._captured(capturing.result, Path(name))
            eager.add_conditions(captured.conditions)
            self.suspects += _merged(eager.suspects, captured.suspects)
            for doubt in self.subject.signature.binding.doubts:
                self._note("input-binding", doubt)
            if captured.failure is not None:
                self.failures.append(Failure(captured.failure))
            elif captured.path is not None:
                try:
                    self._judge(captured, captured.path, eager)
                except isolate.Crash:
                    self._time_ran_out("running the converted model", None)
            found = reporting.findings(self.subject, self.failures, self.suspects, self.passing, captured.conditions)
            report = Report(found, eager.branches, self.compared)
            if not report.ok or captured.path is None:
                return report, None
            return report, results.program_at(captured.path, captured.results, self.subject.signature)

    def _note(self, kind: str, message: str, place: Place | None = None) -> None:
        self.suspects.append(Suspect(kind, place or self.subject.definition, message, Weight.NOTE))

    def _out_of_time(self, doing: str, place: Place | None) -> Suspect:
        return Suspect("time-limit", place, f"the limit of {self.schedule.limit:g} seconds passed while {doing}")

    def _time_ran_out(self, doing: str, place: Place | None) -> None:
        self.failures.append(Failure(self._out_of_time(doing, place)))

    def _study(self) -> study.Study:
        progress = self.schedule.stage("eager run {}")
        job = functools.partial(study.study, self.subject, self.examples, progress, self.schedule.probing_ends)
        while True:
            try:
                with self.schedule.start(job) as studying:
                    engines.preload()
                    return studying.result(self.schedule.show)
            except isolate.Crash as crash:
                place = next(iter(source.user_places(crash.stack)), None)
                # A probe that kills eager mode is outside the model's domain, like one that raises.
                progress.fatal.add(progress.current)
                if crash.timed_out:
                    self._time_ran_out("running in eager mode", place)
                elif len(progress.fatal) > _MOST_FATAL_PROBES:
                    self.failures.append(Failure(Suspect("eager-failed", place, f"in eager mode, the process {crash}")))
                if self.failures:
                    return study.Study([], [], [])

    def _check_eager_runs(self, runs: list[Run]) -> None:
        rejections = [(run, run.rejection) for run in runs if run.rejection is not None]
        if not rejections:
            return
        run, rejection = rejections[0]  # the examples ran first
        what = "an example" if run.given else "every probe"
        symptom = Suspect("eager-failed", rejection.place, f"eager mode rejects {what}: {rejection.message}")
        if len(rejections) == len(runs):
            self.failures.append(Failure(symptom, [run], replace(symptom, message="")))
        elif run.given:
            self._note(symptom.kind, symptom.message, symptom.place)

    def _captured(self, result: Callable[[Callable[[], None]], Capture], folder: Path) -> Capture:
        """Paddle's converter reads freed memory in nested loops and fails at random, so it gets several tries."""
        self.schedule.stage("converting")
        for attempt in range(1, _CAPTURE_TRIES + 1):
            try:
                captured = result(self.schedule.show)
            except isolate.Crash as crash:
                place = self.subject.locate(crash.stack, folder)
                if crash.timed_out:
                    return Capture(failure=self._out_of_time("converting", place))
                symptom = Suspect("crash", place, f"during conversion, the process {crash}")
                captured = Capture(failure=symptom, may_be_chance=True)
            if not captured.may_be_chance or attempt == _CAPTURE_TRIES:
                break
            result = self.schedule.start(
                functools.partial(_capture_on_other_heap, self.subject, folder, attempt)
            ).result
        return captured

    def _judge(self, captured: Capture, path: Path, eager: study.Study) -> None:
        runs = [run for run in eager.runs if run.accepted]
        everything = [*runs, *(run for run, _ in eager.refusals)]
        answers = self.engines.in_modelio(path, everything)
        if isinstance(answers, NoAnswer):
            answers = self._answers_of_paddle(path, everything, answers)
        if not answers:
            return
        if len(answers) < len(everything) and not isinstance(answers[-1], NoAnswer):
            self._note("time-limit", f"time ran out after {len(answers)} of {len(everything)} inputs were compared")
        for (run, cause), answer in zip(eager.refusals, answers[len(runs) :]):
            if not isinstance(answer, NoAnswer) and run.rejection is not None:
                message = f"the converted model returns a value where eager mode raises {run.rejection.message}"
                self.failures.append(Failure(Suspect("mismatch", cause.place, message), [run], cause))
        self.compared = min(len(answers), len(runs)) + len(self.failures)
        for message, varies in results.drop_python_values(runs, captured.results):
            if varies:
                cause = Suspect("dropped-output", self.subject.definition, message)
                self.failures.append(Failure(replace(cause, message="it depends on the input"), cause=cause))
            else:
                self._note("dropped-output", message)
        self._compare_runs(runs, answers, path)

    def _answers_of_paddle(self, path: Path, runs: list[Run], ours: NoAnswer) -> list[Answer]:
        """Where modelio cannot run the model, Paddle's own executor can still judge the conversion."""
        answers = self.engines.in_paddle(path, runs)
        message = f"modelio cannot run the model: {ours.reason}"
        if answers is None:
            self.failures.append(Failure(Suspect("capture-failed", None, message)))
            return []
        if isinstance(answers, NoAnswer):
            return [answers]
        if not all(isinstance(answer, NoAnswer) for answer in answers):
            self._note("unsupported-op", f"{message}. Paddle ran it.")
        return answers

    def _compare_runs(self, runs: list[Run], answers: list[Answer], path: Path) -> None:
        scale = compare.scales([run.outputs for run in runs])
        noisy = {index for run in runs for index in run.noisy}

        def differ(run: Run, answer: Answer) -> compare.Difference | None:
            if isinstance(answer, NoAnswer):
                return compare.Difference(f"the converted model fails where eager mode works: {answer.reason}")
            return compare.compare(run.outputs, answer, scale, noisy=noisy, skip_nan=not run.given)

        wrong = []
        for run, answer in zip(runs, answers):
            if (difference := differ(run, answer)) is None:
                self.passing.append(run)
            else:
                wrong.append(WrongRun(run, answer, difference))
        is_unrepeatable = any(suspect.kind in blame.UNREPEATABLE and not suspect.quiet for suspect in self.suspects)
        may_be_rounding = wrong and self.passing and not is_unrepeatable
        if wrong and not (may_be_rounding and rounding.explains(wrong, differ, self.subject, self.schedule)):
            wrong.sort(key=lambda item: (not item.run.given, sum(array.size for array in item.run.inputs)))
            failing = [item.run for item in wrong]
            symptom = Suspect("mismatch", blame.telling_line(failing, self.passing), wrong[0].difference.message)
            self.failures.append(Failure(symptom, failing))
            with contextlib.suppress(isolate.Crash):  # the verdict stands without its cause
                self._gather_evidence(self.failures[-1], differ, path)

    def _gather_evidence(
        self, failure: Failure, differ: Callable[[Run, Answer], compare.Difference | None], path: Path
    ) -> None:
        run = failure.runs[0]
        answers = self.engines.in_paddle(path, failure.runs)
        if (
            isinstance(answers, list)
            and len(answers) == len(failure.runs)
            and not any(map(differ, failure.runs, answers))
        ):
            self._judge_runtimes(failure)
            return
        first = answers[0] if isinstance(answers, list) else answers
        if isinstance(first, NoAnswer):
            message = f"Paddle cannot run its own export, where eager mode works: {first.reason}"
            failure.symptom = Suspect("invalid-export", first.place, message)
            if not run.noisy:
                failure.divergence = divergence.find(self.subject, run, self.schedule, raises=True)
            return
        if any(suspect.kind in blame.UNREPEATABLE for suspect in self.suspects):
            failure.is_repeatable = self._is_repeatable(run)
        if failure.is_repeatable and not run.noisy and not self.subject.is_numpy:
            failure.was_followed = True
            failure.divergence = divergence.find(self.subject, run, self.schedule, raises=False)

    def _is_repeatable(self, run: Run) -> bool:
        self.schedule.stage("running a fresh model on the input that fails")
        (again,) = self.schedule.run(functools.partial(study.rerun, self.subject, [run.inputs]))
        fresh = again.rehearsals[0]  # the model's very first call
        pairs = [pair for index, pair in enumerate(zip(run.outputs, fresh.outputs)) if index not in run.noisy]
        return all(old is None or compare.is_close(old, new, 1e-5) for old, new in pairs)

    def _judge_runtimes(self, failure: Failure) -> None:
        """Paddle's executor is right and modelio is not. A hazard, such as a dtype that varies, may be why."""
        culprits = blame.Blame(self.suspects, self.passing).culprits(failure)
        hazard = next((item for item in culprits if item.weight is Weight.LIKELY and not item.provable), None)
        if hazard is not None:
            failure.cause = hazard
            return
        failure.cause = Suspect("runtime-mismatch", None, "Paddle runs the saved model as eager mode does")
        # The conversion is right, and a made-up input may only have hit a tie, as in `topk`.
        if self.passing and not failure.runs[0].given:
            failure.severity = "warning"


def _capture_on_other_heap(subject: Subject, folder: Path, attempt: int) -> Capture:
    _ballast = [np.empty(size, "uint8") for size in range(16, 1024, 16) for _ in range(8 * attempt + size % 7)]
    return subject.capture(folder)


def _merged(eager: list[Suspect], captured: list[Suspect]) -> list[Suspect]:
    """One suspect for each line. What the capture's hooks saw confirms a syntax rule, which words it better."""
    confirmed = {suspect.place for suspect in captured if not suspect.quiet}
    eager = [
        replace(suspect, weight=Weight.LIKELY, quiet=False)
        if suspect.place in confirmed and suspect.kind in ("unconverted-code", "dynamic-dim-as-int")
        else suspect
        for suspect in eager
    ]
    return one_per_line([*eager, *captured])


@contextlib.contextmanager
def _generators_kept() -> Iterator[None]:
    states = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])

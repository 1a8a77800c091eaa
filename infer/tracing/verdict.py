"""The differential run: eager mode against the Predictor, on every probe."""

from __future__ import annotations

import contextlib
import functools
import importlib
import random
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from numbers import Number
from pathlib import Path

import numpy as np

from modelio.converters.dygraph import isolate, source, study
from modelio.converters.dygraph.eager import Run
from modelio.converters.dygraph.kinds import Suspect, Weight, one_per_line
from modelio.converters.dygraph.subject import Capture, Subject
from modelio.errors import ModelioError, UnsupportedError
from modelio.findings import Finding, Report
from modelio.formats import load
from modelio.infer.ort import cuda
from modelio.infer.predictor import Predictor
from modelio.infer.tracing import blame, compare
from modelio.infer.tracing.blame import Failure
from modelio.model.program import Program

Engine = Callable[[Sequence[np.ndarray]], list[np.ndarray]]
Answer = list[np.ndarray] | str  # the outputs, or why there are none
_MOST_FATAL_PROBES = 8
_CAPTURE_TRIES = 4
_JITTERS = 4
_MOST_EXCUSED = 12


class Trial:
    """One check of one subject."""

    def __init__(self, subject: Subject, examples: list[list[np.ndarray]]) -> None:
        self.subject, self.examples = subject, examples
        self.start = isolate.Child if subject.can_fork() else isolate.Inline
        self.suspects: list[Suspect] = []
        self.failures: list[Failure] = []
        self.passing: list[Run] = []

    def hold(self) -> tuple[Report, Program | None]:
        with tempfile.TemporaryDirectory(prefix="modelio-", ignore_cleanup_errors=True) as name, _generators_kept():
            with self.start(functools.partial(self.subject.capture, Path(name))) as capturing:
                eager = self._study()
                captured = self._captured(capturing.result, Path(name))
            eager.add_conditions(captured.conditions)
            self.suspects = _merged(eager.suspects, captured.suspects)
            program = None
            if self._eager_works(eager.runs) and captured.failure is not None:
                self.failures.append(Failure(captured.failure))
            elif not self.failures and captured.path is not None:
                program = _in_memory(load(captured.path))
                self._judge(program, captured.path, eager)
        compared = len(self.passing) + sum(len(failure.runs) for failure in self.failures if program is not None)
        report = Report(self._findings(), eager.branches, compared)
        return report, program if report.ok else None

    def _study(self) -> study.Study:
        progress = study.Progress()
        while True:
            try:
                with self.start(functools.partial(study.study, self.subject, self.examples, progress)) as studying:
                    _load_engine()
                    return studying.result()
            except isolate.Crash as crash:
                # A probe that kills eager mode is outside the model's domain, like one that raises.
                progress.fatal.add(progress.current)
                if len(progress.fatal) > _MOST_FATAL_PROBES or crash.timed_out:
                    symptom = Suspect("eager-failed", self.subject.definition, f"in eager mode, the process {crash}")
                    self.failures.append(Failure(symptom, cause=replace(symptom, message="")))
                    return study.Study([], [], [])

    def _captured(self, result: Callable[[], Capture], folder: Path) -> Capture:
        """Paddle's converter reads freed memory in nested loops and fails at random, so it gets several tries."""
        for attempt in range(1, _CAPTURE_TRIES + 1):
            try:
                captured = result()
            except isolate.Crash as crash:
                place = self.subject.locate(crash.stack, folder)
                symptom = Suspect("crash", place, f"during conversion, the process {crash}")
                captured = Capture(failure=symptom, may_be_chance=not crash.timed_out)
            if not captured.may_be_chance or attempt == _CAPTURE_TRIES:
                break
            result = self.start(functools.partial(_capture_on_other_heap, self.subject, folder, attempt)).result
        return captured

    def _eager_works(self, runs: list[Run]) -> bool:
        rejected = [run for run in runs if run.rejection is not None]
        fatal = [run for run in rejected if run.given] if len(rejected) < len(runs) else rejected
        if fatal and (rejection := fatal[0].rejection) is not None:
            what = "an example" if fatal[0].given else "every probe"
            symptom = Suspect("eager-failed", rejection.place, f"eager mode rejects {what}: {rejection.message}")
            if len(rejected) < len(runs):
                self.suspects.append(replace(symptom, weight=Weight.NOTE))
            else:
                self.failures.append(Failure(symptom, fatal[:1], replace(symptom, message="")))
        return not self.failures

    def _judge(self, program: Program, path: Path, eager: study.Study) -> None:
        runs = [run for run in eager.runs if run.accepted]
        everything = [*runs, *(run for run, _ in eager.refusals)]
        answers = self._answers(functools.partial(self._predictor, program), everything)
        if isinstance(answers, str):
            # Paddle's own executor can still judge the conversion.
            symptom = Suspect("unsupported-op", self.subject.definition, f"modelio cannot run the model: {answers}")
            answers = self._answers(functools.partial(self.subject.native_runner, path), everything)
            if isinstance(answers, str):
                self.failures.append(Failure(replace(symptom, kind="capture-failed", place=None)))
                return
            self.suspects.append(replace(symptom, message=f"{symptom.message} Paddle ran it.", weight=Weight.NOTE))
        for (run, cause), answer in zip(eager.refusals, answers[len(runs) :]):
            if not isinstance(answer, str) and run.rejection is not None:
                message = f"the converted model returns a value where eager mode raises {run.rejection.message}"
                self.failures.append(Failure(Suspect("mismatch", cause.place, message), [run], cause))
        self._drop_numbers(runs, len(program.outputs))
        self._compare_runs(runs, answers, path)

    def _compare_runs(self, runs: list[Run], answers: list[Answer], path: Path) -> None:
        scale = compare.scales([run.outputs for run in runs])
        noisy = {index for run in runs for index in run.noisy}

        def difference(run: Run, answer: Answer) -> compare.Difference | None:
            if isinstance(answer, str):
                return compare.Difference(f"the converted model fails where eager mode works: {answer}")
            return compare.compare(run.outputs, answer, scale, noisy=noisy, skip_nan=not run.given)

        verdicts = [(run, answer, difference(run, answer)) for run, answer in zip(runs, answers)]
        self.passing = [run for run, _, found in verdicts if found is None]
        wrong = [(run, answer, found) for run, answer, found in verdicts if found is not None]
        if not wrong or self._is_rounding(wrong, difference):
            return
        run, _, found = min(wrong, key=lambda item: (not item[0].given, sum(array.size for array in item[0].inputs)))
        failing = [run, *(other for other, _, _ in wrong if other is not run)]
        symptom = Suspect("mismatch", blame.telling_line(failing, self.passing), found.message)
        failure = Failure(symptom, failing)
        if all(cause.weight is Weight.HINT for cause in blame.culprits(failure, self.suspects, self.passing)):
            native = self._answers(functools.partial(self.subject.native_runner, path), failing)
            if (
                not isinstance(native, str)
                and len(native) == len(failing)
                and not any(map(difference, failing, native))
            ):
                failure.cause = Suspect("runtime-mismatch", None, "Paddle runs the saved model as eager mode does")
                # The conversion is right, and a made-up input may only have hit a tie, as in `topk`.
                failure.severity = "warning" if self.passing and not run.given else "error"
        self.failures.append(failure)

    def _is_rounding(
        self,
        wrong: list[tuple[Run, Answer, compare.Difference]],
        difference: Callable[[Run, Answer], compare.Difference | None],
    ) -> bool:
        """Whether eager mode itself moves as far when the inputs change in their last bits.

        Such probes sit on a tie or in a chaotic region, and prove nothing either way.
        """
        if len(wrong) > _MOST_EXCUSED or not self.passing or any(isinstance(answer, str) for _, answer, _ in wrong):
            return False
        if any(suspect.kind in ("state-mutation", "python-random") and not suspect.quiet for suspect in self.suspects):
            return False
        rng = np.random.default_rng(0)
        inputs = [
            [_jittered(array, rng) if attempt else array for array in run.inputs]
            for run, _, _ in wrong
            for attempt in range(_JITTERS + 1)
        ]
        try:
            reruns = iter(self.start(functools.partial(study.rerun, self.subject, inputs)).result())
        except isolate.Crash:
            return False
        for run, answer, found in wrong:
            same, *near = (next(reruns) for _ in range(_JITTERS + 1))
            if _distance(run, same, found.output) > 0:
                return False
            near = [other for other in near if other.accepted]
            on_path = [other for other in near if other.record.outcomes == run.record.outcomes]
            spread = max((_distance(run, other, found.output) for other in on_path), default=0.0)
            if not found.size <= 4 * spread and all(difference(other, answer) for other in near):
                return False
        return True

    def _drop_numbers(self, runs: list[Run], count: int) -> None:
        """Paddle saves a returned Python number only if it became a tensor, as a dynamic dimension does."""
        first = runs[0].outputs
        numbers = [index for index, value in enumerate(first) if isinstance(value, Number)]
        surplus = sum(value is not None for value in first) - count
        if surplus > len(numbers) or any(len(run.outputs) != len(first) for run in runs):
            return
        varies = {index: any(not np.array_equal(run.outputs[index], first[index]) for run in runs) for index in numbers}
        for index in sorted(numbers, key=varies.__getitem__)[: max(surplus, 0)]:
            suspect = Suspect("dropped-output", self.subject.definition, f"output {index} is a Python number")
            if varies[index]:
                self.failures.append(Failure(replace(suspect, message="it depends on the input"), cause=suspect))
            else:
                self.suspects.append(replace(suspect, weight=Weight.NOTE))
            for run in runs:
                run.outputs[index] = None

    def _predictor(self, program: Program) -> Engine:
        predictor = Predictor(program, device="cpu", cache=False)
        names, wanted = self.subject.signature.names, {spec.name for spec in program.inputs}

        def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
            return predictor.run({name: array for name, array in zip(names, inputs) if name in wanted})

        return run

    def _answers(self, make_engine: Callable[[], Engine | None], runs: list[Run]) -> list[Answer] | str:
        """The converted model's answer to each run's inputs, or why it does not start.

        A wrong model may loop for ever or kill its runtime, so this too happens in a child process.
        """
        progress = study.Progress()
        limit = 60 + 100 * sum(run.seconds for run in runs)
        try:
            return self.start(functools.partial(_answer_all, make_engine, runs, progress), limit).result()
        except isolate.Crash as crash:
            if not progress.current:
                return f"the process {crash}."
            if progress.current > 1:
                earlier = self._answers(make_engine, runs[: progress.current - 1])
                return earlier if isinstance(earlier, str) else [*earlier, f"the process {crash}"]
            return [f"the process {crash}"]

    def _findings(self) -> list[Finding]:
        errors: dict[object, Finding] = {}
        for failure in self.failures:
            example = dict(zip(self.subject.signature.names, failure.runs[0].inputs)) if failure.runs else None
            causes = blame.culprits(failure, self.suspects, self.passing)
            evidence = failure.symptom.message if causes else ""
            for cause in causes or [failure.symptom]:
                cause = replace(cause, place=cause.place or self.subject.definition)
                finding = cause.finding(
                    failure.severity, evidence=evidence, example=example, numpy=self.subject.is_numpy
                )
                errors.setdefault(cause.place, finding)
        warnings = [
            suspect.finding("warning", numpy=self.subject.is_numpy)
            for suspect in self.suspects
            if not suspect.quiet and (suspect.place not in errors or suspect.weight is Weight.NOTE)
        ]
        return sorted([*errors.values(), *warnings], key=lambda item: (item.severity, item.file or "", item.line or 0))


def _answer_all(
    make_engine: Callable[[], Engine | None], runs: list[Run], progress: study.Progress
) -> list[Answer] | str:
    try:
        engine = make_engine()
    except Exception as error:
        return _reason(error)
    if engine is None:
        return "nothing else can run it"
    answers: list[Answer] = []
    for run in runs:
        progress.advance()
        try:
            answers.append([np.asarray(output) for output in engine(run.inputs)])
        except UnsupportedError as error:
            return _reason(error)
        except Exception as error:
            answers.append(_reason(error))
    return answers


def _capture_on_other_heap(subject: Subject, folder: Path, attempt: int) -> Capture:
    _ballast = [np.empty(size, "uint8") for size in range(16, 1024, 16) for _ in range(8 * attempt + size % 7)]
    return subject.capture(folder)


def _load_engine() -> None:
    """Import the Predictor's slow parts while the children work, and once for all later ones."""
    cuda.onnxruntime()
    importlib.import_module("modelio.converters.onnx.pipeline")
    importlib.import_module("modelio.infer.plan.planning")
    importlib.import_module("modelio.converters.onnx.lowering.rules").all_rules()


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())[:400] if isinstance(error, ModelioError) else source.describe(error)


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


def _in_memory(program: Program) -> Program:
    """The same program, no longer tied to its temporary files."""
    params = {name: np.array(array) for name, array in program.params.items()}
    return Program(program.ir, params, program.format, layout=program.layout)


def _jittered(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if array.dtype.kind != "f":
        return array
    return np.asarray(array * (1 + 8 * np.finfo(array.dtype).eps * rng.uniform(-1, 1, array.shape)), array.dtype)


def _distance(run: Run, other: Run, output: int) -> float:
    if output < 0 or len(other.outputs) != len(run.outputs):
        return 0.0
    one, two = np.asarray(run.outputs[output]), np.asarray(other.outputs[output])
    return float(compare.gap(one, two).max(initial=0.0)) if one.shape == two.shape else float("inf")


@contextlib.contextmanager
def _generators_kept() -> Iterator[None]:
    states = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])

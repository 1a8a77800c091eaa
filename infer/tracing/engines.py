"""Run the converted model, in modelio or in Paddle. It may loop for ever or kill its runtime, so a child does."""

from __future__ import annotations

import functools
import importlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from modelio.converters.dygraph import isolate, source
from modelio.converters.dygraph.eager import Run
from modelio.converters.dygraph.progress import Progress
from modelio.converters.dygraph.source import Place
from modelio.converters.dygraph.subject import Subject
from modelio.errors import ModelioError, UnsupportedError
from modelio.formats import load
from modelio.infer.ort import cuda
from modelio.infer.predictor import Predictor
from modelio.infer.tracing.schedule import Schedule

Engine = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


@dataclass(frozen=True)
class NoAnswer:
    reason: str
    place: Place | None = None  # the user's line that made the op which failed


Answer = list[np.ndarray] | NoAnswer
# An answer for each run, as far as time went and the process lived; or why the model does not start.
Answers = list[Answer] | NoAnswer


class Engines:
    def __init__(self, subject: Subject, schedule: Schedule) -> None:
        self._subject, self._schedule = subject, schedule

    def in_modelio(self, path: Path, runs: Sequence[Run]) -> Answers:
        # Any other exception is a fault of ours, and no verdict on the model.
        return self._answers("modelio", functools.partial(self._predictor, path), ModelioError, runs)

    def in_paddle(self, path: Path, runs: Sequence[Run]) -> Answers | None:
        """None for a subject that Paddle knows nothing of."""
        engine = self._subject.native_runner(path)
        return None if engine is None else self._answers("Paddle", lambda: engine, Exception, runs)

    def leading_outputs(self, path: Path, run: Run) -> list[np.ndarray]:
        """Of a model that fails on an input, as many of the first outputs as can be computed."""
        return self._schedule.run(functools.partial(self._bisect_outputs, path, run))

    def _bisect_outputs(self, path: Path, run: Run) -> list[np.ndarray]:
        names = [spec.name for spec in load(path).outputs]
        computed: list[np.ndarray] = []
        too_many = len(names) + 1
        while len(computed) + 1 < too_many:
            count = (len(computed) + too_many) // 2
            try:
                computed += self._predictor(path, names[len(computed) : count])(run.inputs)
            except ModelioError:
                too_many = count
        return computed

    def _predictor(self, path: Path, fetch: Sequence[str] | None = None) -> Engine:
        program = load(path)
        predictor = Predictor(program, device="cpu", fetch=fetch, cache=False)
        names, wanted = self._subject.signature.names, {spec.name for spec in program.inputs}
        return lambda inputs: predictor.run({name: array for name, array in zip(names, inputs) if name in wanted})

    def _answers(self, name: str, make: Callable[[], Engine], errors: type[Exception], runs: Sequence[Run]) -> Answers:
        progress = self._schedule.stage(f"running the converted model in {name}, input {{}} of {len(runs)}")
        job = functools.partial(_answer_all, make, errors, runs, progress, self._schedule.comparing_ends)
        try:
            return self._schedule.run(job, 60 + 100 * sum(run.seconds for run in runs))
        except isolate.Crash as crash:
            if self._schedule.seconds_left <= 0:
                raise
            failure = NoAnswer(f"the process {crash}")
        if progress.current == 0:
            return failure
        if progress.current == 1:
            return [failure]
        earlier = self._answers(name, make, errors, runs[: progress.current - 1])
        if isinstance(earlier, NoAnswer) or len(earlier) < progress.current - 1:
            return earlier
        return [*earlier, failure]


def _answer_all(
    make: Callable[[], Engine], errors: type[Exception], runs: Sequence[Run], progress: Progress, deadline: float
) -> Answers:
    try:
        engine = make()
    except errors as error:
        return _no_answer(error)
    answers: list[Answer] = []
    for run in runs:
        if answers and not run.given and time.monotonic() > deadline:
            break
        progress.advance()
        try:
            answers.append([np.asarray(output) for output in engine(run.inputs)])
        except UnsupportedError as error:
            return _no_answer(error)
        except errors as error:
            answers.append(_no_answer(error))
    return answers


def _no_answer(error: Exception) -> NoAnswer:
    if isinstance(error, ModelioError):
        return NoAnswer(" ".join(str(error).split())[:400].removesuffix("."))
    stack = source.user_places(reversed(source.places_in(str(error))))
    return NoAnswer(source.describe(error).removesuffix("."), next(iter(stack), None))


def preload() -> None:
    """Import the Predictor's slow parts while the children work, and once for all later ones."""
    cuda.onnxruntime()
    importlib.import_module("modelio.converters.onnx.pipeline")
    importlib.import_module("modelio.infer.plan.planning")
    importlib.import_module("modelio.converters.onnx.lowering.rules").all_rules()

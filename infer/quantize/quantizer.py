"""From a float model and samples to an int8 model whose error is known."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace

import numpy as np

from modelio.converters.canonical.ir import Canonical
from modelio.converters.flow.for_inference import for_inference, is_training_program
from modelio.converters.normalize import normalize
from modelio.converters.onnx.lowering.lower import lower
from modelio.converters.onnx.pipeline import naming_the_file
from modelio.converters.retarget.convert import from_canonical
from modelio.errors import ModelioError, ModelioWarning
from modelio.infer.ort.providers import Settings
from modelio.infer.predictor import Predictor
from modelio.infer.quantize import rounding, search
from modelio.infer.quantize.calibration import Calibration, Example, Run, calibrate, with_layer_inputs
from modelio.infer.quantize.error import ErrorMeasure, overall
from modelio.infer.quantize.layers import SMALLEST_WEIGHT, Layer, Precision, find_layers
from modelio.infer.quantize.rewriting import quantized
from modelio.infer.quantize.samples import Samples
from modelio.infer.quantize.search import Choice
from modelio.infer.runtime import feeds as feeding
from modelio.infer.runtime.compile import compile_graph
from modelio.model.program import Program
from modelio.progress import progress_bar

FEWEST_SAMPLES = 32
_RANKING_SAMPLES = 16


@dataclass(frozen=True)
class Outcome:
    source: Program
    program: Program
    precisions: dict[str, Precision]  # of each weight that could be rounded
    returned: list[str]  # those of them that are computed or stored in float for the error's sake
    held_out: list[Example]
    outputs: list[list[np.ndarray]]  # of `program`, for those
    error: float | None  # None without samples
    samples: int


class Quantizer:
    def __init__(self, program: Program, threads: int | None, progress: bool) -> None:
        self.source = for_inference(program) if is_training_program(program) else program
        self.settings, self.progress = Settings(threads=threads), progress
        self.name = str(program.path or "The model")
        with naming_the_file(program):
            self.canonical = normalize(self.source)
        self.layers = find_layers(self.canonical)
        if not self.layers:
            raise ModelioError(
                f"{self.name} has nothing to quantise: no float32 weight of {SMALLEST_WEIGHT:,} values or more in a "
                "dense convolution, matrix product, embedding or recurrent layer."
            )
        self.calibration = Calibration()
        self._rounded: dict[tuple[Layer, Precision], rounding.Rounded] = {}

    def without_samples(self) -> Outcome:
        choice = dict.fromkeys(self.layers, Precision.STORED)
        self._round(choice)
        return self._outcome(choice, choice, self._written(choice), [], None)

    def with_samples(self, samples: Samples, max_error: float, weights_only: bool) -> Outcome:
        with progress_bar("Calibrating", samples.count, "samples", wanted=self.progress) as advance:
            run = self._compiled(with_layer_inputs(self.canonical, self.layers))
            self.calibration = calibrate(run, self.layers, samples, advance)
            del run
        self.measure = ErrorMeasure([example.outputs for example in self.calibration.held_out])
        self._warn_of_weak_samples()
        choice = boldest = {layer: self._boldest(layer, weights_only) for layer in self.layers}
        self._round(boldest)
        steps = None
        while True:  # judged by the model as it is written, whose last bits can differ from a trial's
            program = self._written(choice)
            outputs = self._outputs(Predictor(program, "cpu", self.settings.threads, cache=False).run)
            if (error := self._error(outputs)) <= max_error:
                return self._outcome(choice, boldest, program, outputs, error)
            steps = steps or self._retreats(boldest)
            left = [step for step in steps if choice.get(step.layer, Precision.FLOAT) > step.to]
            choice, least = search.fewest_retreats(choice, left, self._trial_error, max_error, self.progress)
            if least > max_error:
                raise ModelioError(
                    f"{self.name} cannot be quantised within an error of {max_error:g}: with every layer rounded it is "
                    f"{error:.3g}, and with the fewest {min(least, error):.3g}. Raise max_error (--max-error)."
                )

    def _boldest(self, layer: Layer, weights_only: bool) -> Precision:
        seen = self.calibration.seen.get(layer)
        # One row at a time, as in a channel gate, a product waits for memory and not for arithmetic.
        if weights_only or seen is None or not seen.is_usable or seen.most_positions < 2:
            return Precision.STORED
        return layer.best

    def _warn_of_weak_samples(self) -> None:
        count, held = self.calibration.count, len(self.calibration.held_out)
        if count < FEWEST_SAMPLES:
            message = f"{count} samples are too few: the error is measured on {held}. Give {FEWEST_SAMPLES} or more."
            warnings.warn(message, ModelioWarning, stacklevel=4)
        if cause := self.measure.why_too_easy():
            message = f"The samples are too easy to show damage: {cause}. Add some that it finds hard."
            warnings.warn(message, ModelioWarning, stacklevel=4)

    def _round(self, choice: Choice) -> None:
        with progress_bar("Rounding", len(choice), "layers", wanted=self.progress) as advance:
            for layer, precision in choice.items():
                self._values(layer, precision)
                advance(1)

    def _values(self, layer: Layer, precision: Precision) -> rounding.Rounded:
        if (layer, precision) not in self._rounded:
            weight, seen = self.canonical.params[layer.name], self.calibration.seen.get(layer)
            if precision == Precision.INTEGER and seen:
                self._rounded[layer, precision] = rounding.integer(layer, weight, seen)
            else:
                self._rounded[layer, precision] = rounding.stored(layer, weight, seen)
        return self._rounded[layer, precision]

    def _rewritten(self, choice: Choice) -> Canonical:
        return quantized(self.canonical, {layer: self._values(layer, precision) for layer, precision in choice.items()})

    def _written(self, choice: Choice) -> Program:
        """As a 2.x model: 1.x has no quantize_linear, and 3.3 computes dequantize_linear wrongly."""
        with naming_the_file(self.source):
            program = from_canonical(self._rewritten(choice), "pdmodel")
        program.layout = replace(program.layout, side_files=self.source.side_files)
        return program

    def _compiled(self, canonical: Canonical) -> Run:
        holder = Program(self.source.ir, canonical.params, self.source.format, path=self.source.path)
        with naming_the_file(self.source):
            runner = compile_graph(lower(canonical), holder, self.settings)
        names = {spec.name for spec in self.source.inputs}
        return lambda feeds: feeding.results(
            runner.run(feeding.prepare(feeds, runner.plan, None, names)), runner.plan, False
        )

    def _outputs(self, run: Run, count: int | None = None) -> list[list[np.ndarray]]:
        return [list(map(np.asarray, run(example.feeds))) for example in self.calibration.held_out[:count]]

    def _error(self, outputs: list[list[np.ndarray]]) -> float:
        return overall([self.measure.of_sample(number, results) for number, results in enumerate(outputs)])

    def _trial_error(self, choice: Choice, count: int | None = None) -> float:
        return self._error(self._outputs(self._compiled(self._rewritten(choice)), count))

    def _retreats(self, boldest: Choice) -> list[search.Retreat]:
        shares = {layer: self._values(layer, precision).input_share for layer, precision in boldest.items()}
        return search.retreats(
            boldest, shares, lambda choice: self._trial_error(choice, _RANKING_SAMPLES), self.progress
        )

    def _outcome(
        self, choice: Choice, boldest: Choice, program: Program, outputs: list[list[np.ndarray]], error: float | None
    ) -> Outcome:
        precisions = {layer.name: choice.get(layer, Precision.FLOAT) for layer in self.layers}
        returned = [layer.name for layer in self.layers if precisions[layer.name] < boldest[layer]]
        found = self.calibration
        return Outcome(self.source, program, precisions, returned, found.held_out, outputs, error, found.count)

"""Makes a model's weights int8, and the inputs of its wide layers too, within a measured error."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

from modelio.errors import ModelioError
from modelio.formats import Model, as_program
from modelio.infer.images.preprocess import ImageOptions
from modelio.infer.quantize.comparison import times
from modelio.infer.quantize.quantizer import Outcome, Quantizer
from modelio.infer.quantize.samples import Reading, read_samples
from modelio.model.program import Program

MAX_ERROR = 0.1


def quantize(
    model: Model,
    samples: Any = None,
    max_error: float = MAX_ERROR,
    *,
    weights_only: bool = False,
    per_file: bool = False,
    columns: Mapping[str, str] | None = None,
    threads: int | None = None,
    progress: bool = True,
    **image_options: Any,
) -> Program:
    """Return the model in int8, as a Paddle 2.x program.

    `samples` are what `batch` takes, or arrays whose first axis counts them, or an iterable of such feeds. A quarter
    are held out, and the most harmful layers return to float until the error on those is at most `max_error`.
    With `weights_only` all arithmetic stays float, and samples are optional.
    """
    if unknown := sorted(image_options.keys() - {field.name for field in dataclasses.fields(ImageOptions)}):
        raise TypeError(f"quantize() got an unexpected keyword argument {unknown[0]!r}")
    reading = Reading(per_file, columns or {}, image_options)
    outcome = quantize_program(as_program(model), samples, reading, max_error, weights_only, threads, progress)
    times(outcome, threads)
    return outcome.program


def quantize_program(
    program: Program,
    samples: Any,
    reading: Reading,
    max_error: float,
    weights_only: bool,
    threads: int | None,
    progress: bool,
) -> Outcome:
    if not isinstance(max_error, numbers.Real) or not max_error >= 0:
        raise ModelioError(f"max_error must be a number, zero or more, but is {max_error!r}.")
    if samples is None and not weights_only:
        raise ModelioError("Give samples of the model's real inputs, or ask for weights_only (--weights-only).")
    quantizer = Quantizer(program, threads, progress)
    if samples is None:
        return quantizer.without_samples()
    return quantizer.with_samples(read_samples(samples, quantizer.source, reading), max_error, weights_only)

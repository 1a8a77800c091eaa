"""What quantising changed, beside the error: time, and the results that the model's yml file describes."""

from __future__ import annotations

import statistics
import time
import warnings
from typing import NamedTuple

from modelio.errors import ModelioError, ModelioWarning
from modelio.infer.data.made_up_feeds import candidates
from modelio.infer.images.results import decoder_of
from modelio.infer.predictor import Predictor
from modelio.infer.quantize.quantizer import Outcome
from modelio.infer.quantize.samples import Feeds

_SECONDS, _FEWEST_ROUNDS, _MOST_ROUNDS = 1.0, 5, 200
_NO_GAIN = 0.97


class Times(NamedTuple):
    """Milliseconds for one sample."""

    before: float
    after: float


def times(outcome: Outcome, threads: int | None) -> Times | None:
    """The two models take turns. None if there are no samples and no made-up input suits the model."""
    predictors = [Predictor(program, "cpu", threads, cache=False) for program in (outcome.source, outcome.program)]
    feeds = outcome.held_out[0].feeds if outcome.held_out else _made_up(predictors[0])
    if feeds is None:
        return None
    taken: list[list[float]] = [[], []]
    end = time.perf_counter() + _SECONDS
    while len(taken[0]) < _FEWEST_ROUNDS or (len(taken[0]) < _MOST_ROUNDS and time.perf_counter() < end):
        for predictor, milliseconds in zip(predictors, taken):
            predictor.run(feeds)  # untimed, while the other's threads stop spinning
            start = time.perf_counter()
            predictor.run(feeds)
            milliseconds.append((time.perf_counter() - start) * 1e3)
    found = Times(*map(statistics.median, taken))
    if found.after > _NO_GAIN * found.before:
        message = (
            f"The quantised model is smaller, but not faster on this processor: {found.after:.3g} ms for "
            f"{found.before:.3g}. `modelio doctor` says which kernels are in use."
        )
        warnings.warn(message, ModelioWarning, stacklevel=3)
    return found


def _made_up(predictor: Predictor) -> Feeds | None:
    for feeds in candidates(predictor.inputs):
        try:
            predictor.run(feeds)
        except ModelioError:
            continue
        return feeds
    return None


def changed_results(outcome: Outcome) -> int | None:
    """Of the held-out samples; None unless the model's yml file says how to decode them."""
    if not outcome.held_out:
        return None
    try:
        decoder = decoder_of(outcome.source, outcome.source.inputs)
        pairs = zip(outcome.held_out, outcome.outputs)
        return sum(not decoder.same_result(decoder(example.outputs), decoder(got)) for example, got in pairs)
    except ModelioError:
        return None

"""Returns the most harmful layers to float until the error is small enough."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from modelio.infer.quantize.layers import Layer, Precision
from modelio.progress import progress_bar

Choice: TypeAlias = dict[Layer, Precision]
Measure: TypeAlias = Callable[[Choice], float]
_MOST_TRIALS = 64  # a model of more layers has them tried in runs


class Retreat(NamedTuple):
    """One layer going down one precision, and the error that this is expected to take away."""

    harm: float
    layer: Layer
    to: Precision


def retreats(boldest: Choice, input_shares: Mapping[Layer, float], measure: Measure, progress: bool) -> list[Retreat]:
    """Every step from `boldest` to float, the most harmful first. Each layer's harm is its error when alone."""
    layers, steps = list(boldest), []
    size = math.ceil(len(layers) / _MOST_TRIALS)
    with progress_bar("Ranking", len(layers), "layers", wanted=progress) as advance:
        for start in range(0, len(layers), size):
            run = layers[start : start + size]
            harm = measure({layer: boldest[layer] for layer in run}) / math.sqrt(len(run))
            for layer in run:
                if boldest[layer] == Precision.INTEGER:
                    share = max(input_shares[layer], 0.5)  # its input returns to float first, which costs no size
                    steps.append(Retreat(harm * math.sqrt(share), layer, Precision.STORED))
                    steps.append(Retreat(harm * math.sqrt(1 - share) / 2, layer, Precision.FLOAT))
                else:
                    steps.append(Retreat(harm, layer, Precision.FLOAT))
            advance(len(run))
    return sorted(steps, key=lambda step: -step.harm)


def after(boldest: Choice, steps: Sequence[Retreat]) -> Choice:
    choice = boldest | {step.layer: step.to for step in steps}
    return {layer: precision for layer, precision in choice.items() if precision != Precision.FLOAT}


def fewest_retreats(
    boldest: Choice, steps: Sequence[Retreat], measure: Measure, max_error: float, progress: bool
) -> tuple[Choice, float]:
    """The boldest choice whose error holds, and that error. If none holds, the choice with the least error."""
    too_few, enough, tried = 0, len(steps), []  # the last step leaves nothing quantised
    with progress_bar("Searching", (len(steps) - 1).bit_length(), "trials", wanted=progress) as advance:
        while enough - too_few > 1:
            count = (too_few + enough) // 2
            choice = after(boldest, steps[:count])
            tried.append((choice, measure(choice)))
            if tried[-1][1] <= max_error:
                enough = count
            else:
                too_few = count
            advance(1)
    holding = [trial for trial in tried if trial[1] <= max_error]
    return holding[-1] if holding else min(tried, key=lambda trial: trial[1], default=(boldest, math.inf))

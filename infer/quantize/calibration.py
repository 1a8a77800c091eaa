"""One pass over the samples: some are held out to judge by, and the rest show what each layer's input is like."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from modelio.converters.canonical.ir import Canonical, Value
from modelio.errors import ModelioError, ModelioWarning
from modelio.infer.quantize.layers import Layer
from modelio.infer.quantize.samples import Feeds, Samples
from modelio.infer.quantize.statistics import Statistics
from modelio.progress import Advance

Run = Callable[[Feeds], list[Any]]
_HOLD_OUT_EVERY = 4
_MOST_HELD_OUT, _FEWEST_HELD_OUT = 64, 4
_HELD_OUT_BYTES = 2**28
_MOST_FAILURES_AT_FIRST = 64  # with no success among them, the rest would fare no better


@dataclass(frozen=True)
class Example:
    feeds: Feeds
    outputs: list[np.ndarray]  # of the float model

    @property
    def nbytes(self) -> int:
        return sum(np.asarray(value).nbytes for value in (*self.feeds.values(), *self.outputs))


@dataclass
class Calibration:
    seen: dict[Layer, Statistics] = field(default_factory=dict)
    held_out: list[Example] = field(default_factory=list)
    count: int = 0  # of all samples that ran


def with_layer_inputs(canonical: Canonical, layers: Sequence[Layer]) -> Canonical:
    """The program that gives its outputs, and then the input of each layer that is a product."""
    inputs = [layer.product.op.inputs[layer.product.input] for layer in layers if layer.product]
    results = canonical.block.results + [value for value in inputs if isinstance(value, Value)]
    names = canonical.output_names + [f"layer input {n}" for n in range(len(inputs))]
    return replace(canonical, block=replace(canonical.block, results=results), output_names=names)


def calibrate(run: Run, layers: Sequence[Layer], samples: Samples, advance: Advance) -> Calibration:
    """`run` is the program of `with_layer_inputs`."""
    calibrator, failures, first_failure = _Calibrator(run, layers), 0, None
    for feeds in samples.each:
        try:
            if isinstance(feeds, ModelioError):
                raise feeds
            calibrator.take(feeds)
        except ModelioError as error:
            failures, first_failure = failures + 1, first_failure or error
            if failures >= _MOST_FAILURES_AT_FIRST and not calibrator.found.count:
                break
        advance(1)
    count = calibrator.found.count
    if count < 2:
        cause = f" The first that failed: {first_failure}" if first_failure else ""
        raise ModelioError(f"Quantising needs a sample to learn from and one to judge by, but {count} ran.{cause}")
    if failures:
        warnings.warn(f"{failures} sample(s) were left out. The first: {first_failure}", ModelioWarning, stacklevel=4)
    return calibrator.found


class _Calibrator:
    def __init__(self, run: Run, layers: Sequence[Layer]) -> None:
        self.run, self.found = run, Calibration()
        self.products = [(layer, layer.product) for layer in layers if layer.product]
        self.random = np.random.default_rng(0)
        self.room = 0  # for held-out samples

    def take(self, feeds: Feeds) -> None:
        results = [np.asarray(result) for result in self.run(feeds)]
        outputs = results[: len(results) - len(self.products)]
        if any(np.isnan(result).any() for result in results if result.dtype.kind == "f"):
            raise ModelioError("The float model computes NaN for it.")
        number, self.found.count = self.found.count, self.found.count + 1
        if number % _HOLD_OUT_EVERY != 1:
            self.learn(results)
            return
        # A copy, since the feeds may be views of a whole table or of a buffer that the caller fills again.
        example, held = Example(copy.deepcopy(feeds), outputs), self.found.held_out
        self.room = self.room or int(
            np.clip(_HELD_OUT_BYTES // max(example.nbytes, 1), _FEWEST_HELD_OUT, _MOST_HELD_OUT)
        )
        if len(held) < self.room:
            held.append(example)
        elif (place := self.random.integers(number // _HOLD_OUT_EVERY + 1)) < self.room:  # so that all have one chance
            self.learn([np.asarray(result) for result in self.run(held[place].feeds)])
            held[place] = example
        else:
            self.learn(results)

    def learn(self, results: list[np.ndarray]) -> None:
        for (layer, product), x in zip(self.products, results[len(results) - len(self.products) :]):
            if layer not in self.found.seen:
                self.found.seen[layer] = Statistics(x.shape[product.channel_axis])
            self.found.seen[layer].add(x, product.channel_axis)

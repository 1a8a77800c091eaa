"""Plausible inputs for a model of which only the signature is known, for trial runs and timing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from modelio.errors import ModelioError
from modelio.model import dtypes
from modelio.model.lod import LoDTensor
from modelio.model.program import TensorSpec

if TYPE_CHECKING:
    from modelio.infer.predictor import Predictor

# Sizes for dynamic axes other than the batch: small ones first, then those that image models are built for.
_SIZES = (64, 32, 8, 224, 320, 48, 640, 256, 512, 1, 2, 3, 4)
MAX_BYTES = 2**30  # of the feeds whose shapes nobody asked for, counted as float64


def candidates(
    inputs: Sequence[TensorSpec], shapes: Mapping[str, Sequence[int]] | None = None
) -> Iterator[dict[str, Any]]:
    """Sets of feeds to try in turn, since a model need not accept every size of a dynamic axis."""
    shapes, tried = shapes or {}, []
    for batch in (1, 2):
        for size in _SIZES:
            chosen = [_shape(spec, shapes.get(spec.name, spec.shape), batch, size) for spec in inputs]
            guessed = [shape for spec, shape in zip(inputs, chosen) if -1 in shapes.get(spec.name, [-1])]
            if chosen not in tried and 8 * sum(map(math.prod, guessed)) <= MAX_BYTES:
                tried.append(chosen)
                yield {spec.name: _value(spec, shape) for spec, shape in zip(inputs, chosen)}


def completed(
    given: dict[str, Any], shapes: Mapping[str, Sequence[int]], predictor: Predictor, options: str
) -> dict[str, Any]:
    """The given feeds, and made-up values that the model accepts for the other inputs.

    `options` are those with which the user can give others.
    """
    names = [spec.name for spec in predictor.inputs]
    if unknown := sorted(shapes.keys() - names):
        raise ModelioError(f"The model has no input {unknown[0]!r}; its inputs are {names}.")
    errors = []
    for made_up in candidates([spec for spec in predictor.inputs if spec.name not in given], shapes):
        try:
            predictor.run(made_up | given)
            return made_up | given
        except ModelioError as error:
            errors.append(error)
    cause = errors[0] if errors else "The inputs are too large to make up."
    raise ModelioError(f"{cause}\nGive inputs that suit the model with {options}.")


def _shape(spec: TensorSpec, known: Sequence[int], batch: int, size: int) -> list[int]:
    if len(known) == len(spec.shape):
        known = [declared if asked < 0 else asked for declared, asked in zip(spec.shape, known)]
    guesses = [8 if spec.lod_level else batch, *([3] if len(known) == 4 else []), *[size] * len(known)]
    return [guess if declared < 0 else declared for declared, guess in zip(known, guesses)]


def _value(spec: TensorSpec, shape: Sequence[int]) -> Any:
    # Ones are valid as token ids, lengths and counts alike; so are floats near one as scales.
    values = np.random.default_rng(0).uniform(0.5, 1, shape) if dtypes.is_float(spec.dtype) else np.ones(shape)
    values = np.asarray(values).astype(dtypes.to_numpy(spec.dtype))
    return LoDTensor(values, [[0, 1]] * (spec.lod_level - 1) + [[0, shape[0]]]) if spec.lod_level else values

"""Generated inputs. A recipe is a few numbers from which a probe follows, so that a search can adjust them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from modelio.converters.dygraph.spec import InputSpec
from modelio.model import dtypes

# A search stays within these, or within a few times the first probe: a model's memory can grow with a size squared.
MAX_ELEMENTS = 1 << 20
MAX_SIZE = 2100
_SMALL = 1 << 12  # elements, below which probes are nearly free
# (centre, spread) of float inputs, and the value of a count
_LEVELS = [(1, 0.25, 1), (-1, 0.25, 0), (3, 0.5, 7), (-3, 0.5, 2), (10, 2, 4), (0.3, 0.25, 12), (0, 4, 5), (-10, 2, 6)]
_SIZE_LADDER = (4, 8, 16, 32, 1, 6, 12, 28, 30, 64, 96, 128, 224, 256, 384, 512, 640)


@dataclass(frozen=True)
class Recipe:
    """`sizes` has one size for each free dimension. Input k is uniform within `spreads[k]` of `centres[k]`."""

    sizes: tuple[int, ...]
    centres: tuple[float, ...]
    spreads: tuple[float, ...]
    seed: int = 0


@dataclass(frozen=True)
class Knob:
    """Numbers of a recipe that a search moves together."""

    field: str
    indices: tuple[int, ...]
    whole: bool

    def get(self, recipe: Recipe) -> float:
        return getattr(recipe, self.field)[self.indices[0]]

    def set(self, recipe: Recipe, value: float) -> Recipe:
        value = max(value, {"sizes": 1, "spreads": 0}.get(self.field, -1e9))
        value = round(min(value, 1e9)) if self.whole else min(value, 1e9)
        values = [value if index in self.indices else old for index, old in enumerate(getattr(recipe, self.field))]
        return replace(recipe, **{self.field: tuple(values)})  # type: ignore[arg-type]


class Space:
    """The inputs that a list of specs allows."""

    def __init__(self, specs: Sequence[InputSpec], examples: Sequence[Sequence[np.ndarray]]) -> None:
        self.specs, self.examples = specs, examples
        slots: dict[object, list[tuple[int, int]]] = {}
        for index, spec in enumerate(specs):
            for axis, size in enumerate(spec.shape):
                if not isinstance(size, int):
                    slots.setdefault(size or (index, axis), []).append((index, axis))
        self.free = list(slots.values())  # each free dimension, as the (input, axis) pairs that share it

    def shapes(self, sizes: Sequence[int]) -> list[list[int]]:
        shapes = [list(spec.dims) for spec in self.specs]
        for size, pairs in zip(sizes, self.free):
            for index, axis in pairs:
                shapes[index][axis] = size
        return shapes

    def elements(self, recipe: Recipe) -> int:
        return sum(map(math.prod, self.shapes(recipe.sizes)))

    def fits(self, recipe: Recipe, start: Recipe) -> bool:
        within = all(size <= max(MAX_SIZE, 3 * first) for size, first in zip(recipe.sizes, start.sizes))
        return within and self.elements(recipe) <= max(MAX_ELEMENTS, 4 * self.elements(start))

    def is_small(self, recipe: Recipe) -> bool:
        return self.elements(recipe) <= _SMALL

    def sizes_of(self, inputs: Sequence[np.ndarray]) -> tuple[int, ...]:
        return tuple(inputs[pairs[0][0]].shape[pairs[0][1]] for pairs in self.free)

    def make(self, recipe: Recipe) -> list[np.ndarray]:
        rng = np.random.default_rng(recipe.seed)
        inputs = []
        for spec, shape, centre, spread in zip(self.specs, self.shapes(recipe.sizes), recipe.centres, recipe.spreads):
            dtype = dtypes.to_numpy(spec.dtype)
            if dtypes.is_integer(spec.dtype):
                limits = np.iinfo(dtype)
                low, high = (min(max(round(centre + side), limits.min), limits.max) for side in (-spread, spread))
                values = rng.integers(low, high, shape, dtype, endpoint=True)
            else:
                values = rng.uniform(centre - spread, centre + spread, shape)
                if dtypes.is_complex(spec.dtype):
                    values = values + 1j * rng.uniform(-spread, spread, shape)
            inputs.append(np.asarray(values > 0 if spec.dtype == "bool" else values).astype(dtype))
        return inputs

    def _is_count(self, index: int) -> bool:
        return dtypes.is_integer(self.specs[index].dtype) and all(size == 1 for size in self.specs[index].dims)

    def starts(self) -> Iterator[Recipe]:
        """Ever less likely guesses at an input that the model accepts."""
        for example in self.examples:
            ranges = [_range_of(array) for array in example]
            sizes = tuple(max(size, 1) for size in self.sizes_of(example))
            yield _recipe(sizes, [((low + high) / 2, (high - low) / 2) for low, high in ranges])
        axes = [pairs[0][1] for pairs in self.free]
        guesses = [tuple(2 if axis == 0 else 2 + axis for axis in axes), (2,) * len(axes)]
        for size in _SIZE_LADDER:
            guesses += [tuple(min(size, 2) if axis == 0 else size for axis in axes), (min(size, 32),) * len(axes)]
        for sizes in dict.fromkeys(guesses):
            if sizes != guesses[0] and sum(map(math.prod, self.shapes(sizes))) > 16 * MAX_ELEMENTS:
                continue
            # (centre, spread) of floats, then of integers: ids from a small vocabulary, flags, lengths, and zeros.
            for floats, ints in ((0, 1), (2, 2)), ((0.5, 0.4), (0.5, 0.5)), ((0.5, 0.4), (1, 0)), ((0, 1), (0, 0)):
                fills = [ints if dtypes.is_integer(spec.dtype) else floats for spec in self.specs]
                fills = [(3, 0) if self._is_count(k) and fill == (2, 2) else fill for k, fill in enumerate(fills)]
                fills = [(127.5, 127.5) if s.dtype == "uint8" and f == (2, 2) else f for s, f in zip(self.specs, fills)]
                yield _recipe(sizes, fills)

    def size_knobs(self, start: Recipe) -> list[Knob]:
        """The dimensions that may have to be equal, moved together, and then each alone."""
        by_axis: dict[object, list[int]] = {}
        by_size: dict[int, list[int]] = {}
        for index, size in enumerate(start.sizes):
            by_axis.setdefault((size, self.free[index][0][1]), []).append(index)
            by_size.setdefault(size, []).append(index)
        groups = [*by_axis.values(), *by_size.values(), *([index] for index in range(len(self.free)))]
        return [Knob("sizes", group, True) for group in dict.fromkeys(map(tuple, groups))]

    def knobs(self, start: Recipe) -> list[Knob]:
        centres = [Knob("centres", (index,), self._is_count(index)) for index in range(len(self.specs))]
        spreads = [Knob("spreads", (index,), False) for index in range(len(self.specs)) if not self._is_count(index)]
        return [*centres, *self.size_knobs(start), *spreads]

    def levels(self, start: Recipe) -> Iterator[tuple[Recipe, ...]]:
        """Other values, each with tamer recipes to fall back on if the model rejects it."""
        for seed, (centre, spread, count) in enumerate(_LEVELS, 1):
            floats, bold = self._at_level(start, centre, spread, None), self._at_level(start, centre, spread, count)
            options = [bold, floats]
            if self.free and self.is_small(start):
                options.insert(0, self.size_knobs(start)[0].set(bold, (3, 1, 4, 2, 7, 5, 6, 9)[seed - 1]))
            yield tuple(replace(recipe, seed=seed) for recipe in dict.fromkeys(options))

    def _at_level(self, start: Recipe, centre: float, spread: float, count: int | None) -> Recipe:
        fills = list(zip(start.centres, start.spreads))
        for index, spec in enumerate(self.specs):
            if not dtypes.is_integer(spec.dtype):
                fills[index] = (centre, spread)
            elif count is not None and self._is_count(index):
                fills[index] = (count, 0)
            elif count is not None and not self.examples and spec.dtype != "uint8":
                fills[index] = (count / 2, count / 2)
        return _recipe(start.sizes, fills)

    def random(self, start: Recipe, seed: int) -> Recipe:
        """A recipe with every input at a level of its own."""
        rng = np.random.default_rng(seed)
        recipe = replace(start, seed=seed)
        for knob in self.knobs(start):
            spec = self.specs[knob.indices[0]] if knob.field != "sizes" else None
            if spec is None:
                value = rng.integers(1, 10) if rng.random() < 0.3 else knob.get(recipe)
            elif dtypes.is_integer(spec.dtype):
                value = rng.integers(0, 10 if knob.whole else 4) if rng.random() < 0.6 else knob.get(recipe)
            else:
                value = rng.choice([0, 0.01, 0.3, 1, 1, 3, 10, 100]) * (rng.normal() if knob.field == "centres" else 1)
            recipe = knob.set(recipe, float(value))
        return recipe


def _recipe(sizes: tuple[int, ...], fills: Sequence[tuple[float, float]]) -> Recipe:
    return Recipe(sizes, tuple(centre for centre, _ in fills), tuple(spread for _, spread in fills))


def _range_of(array: np.ndarray) -> tuple[float, float]:
    if array.dtype.kind in "bc":
        return -1.0, 1.0
    finite = array[np.isfinite(array)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)

"""What every kind of result has: a way from a model's outputs, a few lines of text, and a drawing."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from modelio.errors import ModelioError, ModelioWarning
from modelio.infer.images.geometry import Geometry

if TYPE_CHECKING:
    from modelio.infer.images.results.drawing import Canvas

# Under PaddleX's keys. Label maps and masks are arrays; all else is what JSON holds.
Result: TypeAlias = dict[str, Any]
EXTRA = "ocr"
SURE_MARGIN = 0.05  # a score closer than this to its threshold may fall on either side of it
_LEAST_OVERLAP = 0.7


class MisfitError(ModelioError):
    """A model's outputs are not what its yml file describes: the model's fault, not an image's."""


class Decoder(ABC):
    """Picklable."""

    describes: str  # what the outputs must be, for messages

    def __call__(self, outputs: Sequence[Any], geometry: Geometry | None = None) -> Result:
        """One image's result, from its outputs with their batch axis. Without `geometry`, no position is mapped."""
        return self._decode([np.asarray(output) for output in outputs], geometry)

    def each_row(self, outputs: Sequence[Any]) -> Iterator[list[np.ndarray]]:
        """A batch's outputs, as those of one image after another."""
        arrays = [np.asarray(output) for output in outputs]
        if len({array.shape[:1] for array in arrays}) != 1 or not arrays[0].ndim:
            raise self._misfit(arrays)
        for row in range(len(arrays[0])):
            yield [array[row : row + 1] for array in arrays]

    def check_installed(self) -> None:  # noqa: B027
        """Raises, before any work is done, if the libraries that decoding needs are missing."""

    @abstractmethod
    def _decode(self, outputs: list[np.ndarray], geometry: Geometry | None) -> Result: ...

    @abstractmethod
    def lines(self, result: Result) -> list[str]: ...

    @abstractmethod
    def same_result(self, a: Result, b: Result) -> bool:
        """Whether two results for one image say the same to a user, scores aside."""

    def draw(self, result: Result, canvas: Canvas) -> None:
        canvas.caption(self.lines(result))

    def _scores(self, outputs: list[np.ndarray], rank: int) -> np.ndarray:
        """The first output of floats with that rank, without its batch axis."""
        for output in outputs:
            if output.ndim == rank and len(output) == 1 and output.size and output.dtype.kind not in "biuc":
                return finite(output[0])
        raise self._misfit(outputs)

    def _misfit(self, outputs: Sequence[np.ndarray]) -> MisfitError:
        found = ", ".join(f"{output.dtype} {list(output.shape)}" for output in outputs[:8])
        return MisfitError(f"The model's yml file describes {self.describes}, but its outputs are {found}.")


def finite(values: np.ndarray) -> np.ndarray:
    values = values if values.dtype == np.float64 else values.astype("float32", copy=False)
    if not np.isfinite(values).all():
        raise ModelioError("The model's output holds NaN or infinity, so it has no result.")
    return values


Place: TypeAlias = tuple[int, Sequence[Any], bool]  # a class, its corners, and whether it is well above the threshold


def same_places(a: Sequence[Place], b: Sequence[Place]) -> bool:
    """Whether each sure place on either side has one of its class on the other, that it mostly overlaps."""
    return all(
        any(kind == other_kind and _overlap(corners, others) >= _LEAST_OVERLAP for other_kind, others, _ in theirs)
        for ours, theirs in ((a, b), (b, a))
        for kind, corners, is_sure in ours
        if is_sure
    )


def _overlap(a: Sequence[Any], b: Sequence[Any]) -> float:
    """Intersection over union of the upright boxes around two sets of points."""
    points = [np.reshape(corners, (-1, 2)) for corners in (a, b)]
    lows, highs = np.array([each.min(0) for each in points]), np.array([each.max(0) for each in points])
    shared = (highs.min(0) - lows.max(0)).clip(0).prod()
    union = (highs - lows).prod(1).sum() - shared
    return float(shared / union) if union else float(np.array_equal(points[0], points[1]))


def name_of(number: int, names: Sequence[str]) -> str:
    return names[number] if 0 <= number < len(names) else str(number)


def check_largest(names: Sequence[str], largest: int) -> None:
    if names and largest >= len(names):
        message = f"The model found class {largest} but has {len(names)} labels, so the labels may be wrong."
        warnings.warn(message, ModelioWarning, stacklevel=1)


def check_names(names: Sequence[str], classes: int) -> None:
    if names and len(names) != classes:
        message = f"The model has {classes} classes but {len(names)} labels, so the labels may be wrong."
        warnings.warn(message, ModelioWarning, stacklevel=1)

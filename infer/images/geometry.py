"""Where an image lies in the tensor that was made of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

Size: TypeAlias = tuple[int, int]  # height, width
MAX_IMAGE_PIXELS = 178_956_970  # where Pillow refuses by default


@dataclass(frozen=True)
class Geometry:
    """Each pair is vertical, then horizontal. `corner` and `extent` place the whole image, in the tensor's pixels."""

    original: Size
    fed: Size
    corner: tuple[float, float]
    extent: tuple[float, float]

    @classmethod
    def unchanged(cls, size: Size) -> Geometry:
        return cls(size, size, (0, 0), size)

    def resized(self, size: Size) -> Geometry:
        """Also for a map that a model gives, which covers the tensor with pixels of another size."""
        top, height = (length * size[0] / self.fed[0] for length in (self.corner[0], self.extent[0]))
        left, width = (length * size[1] / self.fed[1] for length in (self.corner[1], self.extent[1]))
        return Geometry(self.original, size, (top, left), (height, width))

    def moved(self, size: Size, shift: tuple[float, float], zoom: tuple[float, float] = (1, 1)) -> Geometry:
        """After `position * zoom + shift`, in a tensor of that size."""
        top, left = (start * factor + step for start, factor, step in zip(self.corner, zoom, shift))
        return Geometry(self.original, size, (top, left), (self.extent[0] * zoom[0], self.extent[1] * zoom[1]))

    def to_original(self, points: np.ndarray) -> np.ndarray:
        """Points whose last axis is (x, y), from the tensor's pixels to the image's."""
        factors = np.divide(self.original[::-1], self.extent[::-1])
        return np.asarray((points.astype("float64") - self.corner[::-1]) * factors)

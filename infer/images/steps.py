"""What is done to an image between decoding and feeding. A step changes a Picture in place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from modelio.errors import ModelioError
from modelio.infer.images import resize as resizing

Size: TypeAlias = tuple[int, int]  # height, width
_WIDEST_LINE = 3200
_LONGEST_PAGE = 4000


@dataclass
class Picture:
    pixels: np.ndarray  # height x width x channels
    wanted: Size  # the model's fixed sizes, or -1
    original: Size
    resized: Size  # before any padding
    zoom: tuple[float, float] = (1.0, 1.0)

    @property
    def size(self) -> Size:
        return self.pixels.shape[0], self.pixels.shape[1]


Step: TypeAlias = Callable[[Picture], None]


@dataclass(frozen=True)
class Normalize:
    """`(pixel * scale - mean) / std`. Every other step changes only an image's geometry."""

    mean: Sequence[float]
    std: Sequence[float]
    scale: float = 1 / 255

    def __call__(self, picture: Picture) -> None:
        mean, std = _per_channel("mean", self.mean, picture), _per_channel("std", self.std, picture)
        picture.pixels = (picture.pixels * np.float32(self.scale) - mean) / std


def _per_channel(name: str, values: Sequence[float], picture: Picture) -> np.ndarray:
    """The values repeated along a row, over which NumPy broadcasts far quicker than over three channels."""
    width, channels = picture.pixels.shape[1:]
    if len(values) != channels and len(set(values)) != 1:
        raise ModelioError(f"The image's {name} has {len(values)} values, but the model takes {channels} channels.")
    return np.tile(np.resize(np.array(values, "float32"), channels), (width, 1))


def resize(picture: Picture, size: Sequence[float], method: str = "linear", zoom: float | None = None) -> None:
    """`method` is one of OpenCV's, or "pil " and one of Pillow's."""
    height, width = picture.resized = max(round(size[0]), 1), max(round(size[1]), 1)
    rows, columns = picture.size
    picture.zoom = (picture.zoom[0] * (zoom or height / rows), picture.zoom[1] * (zoom or width / columns))
    if not method.startswith("pil "):
        picture.pixels = resizing.resize(picture.pixels, (height, width), method, zoom)
        return
    from PIL import Image

    resizing.check_size(height, width)
    planes = [Image.fromarray(plane) for plane in np.moveaxis(picture.pixels, 2, 0)]
    kernel = Image.Resampling[method.removeprefix("pil ").upper()]
    picture.pixels = np.stack([np.asarray(plane.resize((width, height), kernel)) for plane in planes], 2)


def fit_model(picture: Picture, method: str) -> None:
    """To the model's fixed sizes; a dynamic one keeps the image's proportions."""
    (rows, columns), (height, width) = picture.size, picture.wanted
    if height > 0 or width > 0:
        size = (height if height > 0 else rows * width / columns, width if width > 0 else columns * height / rows)
        resize(picture, size, method)


def fit_sides(
    picture: Picture, short: float = math.inf, long: float = math.inf, method: str = "linear", multiple: int = 1
) -> None:
    """As large as the limits on the short and long side allow, then rounded up to a multiple."""
    zoom = min(short / min(picture.size), long / max(picture.size))
    resize(picture, [_round_up(round(side * zoom), multiple) for side in picture.size], method)


def zoom_sides(picture: Picture, short: int, long: int, method: str) -> None:
    """As `fit_sides`, but with one factor for both axes, which is what a detector is told."""
    zoom = short / min(picture.size)
    if round(zoom * max(picture.size)) > long:
        zoom = long / max(picture.size)
    resize(picture, [side * zoom for side in picture.size], method, zoom)


def letterbox(picture: Picture, size: Size) -> None:
    zoom = min(wanted / side for wanted, side in zip(size, picture.size))
    resize(picture, [side * zoom for side in picture.size], "area")
    picture.zoom = (zoom, zoom)
    pad(picture, size, (128,), centered=True)


def crop(picture: Picture, size: Size) -> None:
    top, left = ((side - wanted) // 2 for side, wanted in zip(picture.size, size))
    if top < 0 or left < 0:
        raise ModelioError("An image of {}x{} is too small to crop to {}x{}.".format(*picture.size, *size))
    picture.pixels, picture.resized = picture.pixels[top : top + size[0], left : left + size[1]], size


def pad(picture: Picture, size: Size, fill: Sequence[float] = (0,), centered: bool = False) -> None:
    rows, columns = picture.size
    if rows > size[0] or columns > size[1]:
        raise ModelioError("An image of {}x{} is too large to pad to {}x{}.".format(rows, columns, *size))
    resizing.check_size(*size)
    top, left = ((size[0] - rows) // 2, (size[1] - columns) // 2) if centered else (0, 0)
    fits = all(value == int(value) and 0 <= value <= 255 for value in fill)
    canvas = np.empty((*size, picture.pixels.shape[2]), picture.pixels.dtype if fits else "float32")
    canvas[:] = _per_channel("fill value", fill, picture)[0]
    canvas[top : top + rows, left : left + columns] = picture.pixels
    picture.pixels = canvas


def pad_to_multiple(picture: Picture, multiple: int) -> None:
    pad(picture, (_round_up(picture.size[0], multiple), _round_up(picture.size[1], multiple)))


def fit_page(picture: Picture, limit: int, kind: str) -> None:
    """For text detection. `kind` says whether `limit` bounds the long side, the short one, or sets the long one."""
    if sum(picture.size) < 64:
        pad(picture, (max(picture.size[0], 32), max(picture.size[1], 32)))
    by_long, by_short = limit / max(picture.size), limit / min(picture.size)
    zoom = {"max": min(by_long, 1), "min": max(by_short, 1)}.get(kind, by_long)
    sides = [int(side * zoom) for side in picture.size]
    if kind == "coarse":
        resize(picture, [_round_up(side, 128) for side in sides])
        return
    sides = [int(side * min(_LONGEST_PAGE / max(*sides, 1), 1)) for side in sides]
    resize(picture, [max(round(side / 32), 1) * 32 for side in sides])


def fit_line(picture: Picture, size: Size, may_grow: bool) -> None:
    """For a line of text: to a height, keeping the proportions as far as the width allows."""
    height, width = size
    natural = height * (picture.size[1] / picture.size[0])
    if picture.wanted[1] > 0:
        width = picture.wanted[1]
    elif may_grow:
        width = min(max(int(natural), width), _WIDEST_LINE)
    resize(picture, (height, min(math.ceil(natural), width)))


def pad_line(picture: Picture, width: int) -> None:
    pad(picture, (picture.size[0], max(picture.wanted[1] if picture.wanted[1] > 0 else width, picture.size[1])))


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple

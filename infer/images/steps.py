"""What is done to an image between decoding and feeding. A step changes a Picture in place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from modelio.errors import ModelioError
from modelio.infer.images import resize as resizing
from modelio.infer.images.geometry import Geometry, Size

_WIDEST_LINE = 3200
_LONGEST_PAGE = 4000


@dataclass
class Picture:
    pixels: np.ndarray  # height x width x channels
    wanted: Size  # the model's fixed sizes, or -1
    geometry: Geometry
    # What a detector is told, which is its toolkit's account of the geometry and need not be exact.
    resized: Size  # before any padding
    zoom: tuple[float, float] = (1.0, 1.0)
    tells_padding: bool = True  # in `im_info`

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
    picture.geometry = picture.geometry.resized((height, width))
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


def fit_short(picture: Picture, short: int, long: float, method: str, one_factor: bool) -> None:
    """As `zoom_sides`, but sampled by the rounded size. `one_factor` says whether a detector is told the exact zoom."""
    zoom, before = _zoom(picture.size, short, long), picture.zoom
    resize(picture, [side * zoom for side in picture.size], method)
    if one_factor:
        picture.zoom = (before[0] * zoom, before[1] * zoom)


def fit_box(picture: Picture, size: Size, method: str) -> None:
    """As large as fits within a height and a width."""
    zoom = min(wanted / side for wanted, side in zip(size, picture.size))
    resize(picture, [side * zoom for side in picture.size], method)


def limit_long(picture: Picture, least: float, most: float) -> None:
    fit_sides(picture, long=min(max(*picture.size, least), most))


def zoom_sides(picture: Picture, short: int, long: int, method: str) -> None:
    """As `fit_sides`, but with one factor for both axes, which is what a detector is told."""
    zoom = _zoom(picture.size, short, long)
    resize(picture, [side * zoom for side in picture.size], method, zoom)


def _zoom(size: Size, short: int, long: float) -> float:
    zoom = short / min(size)
    return zoom if round(zoom * max(size)) <= long else long / max(size)


def letterbox(picture: Picture, size: Size) -> None:
    zoom = min(wanted / side for wanted, side in zip(size, picture.size))
    fit_box(picture, size, "area")
    picture.zoom = (zoom, zoom)
    pad(picture, size, (128,), centered=True)


def crop(picture: Picture, size: Size) -> None:
    top, left = ((side - wanted) // 2 for side, wanted in zip(picture.size, size))
    if top < 0 or left < 0:
        raise ModelioError("An image of {}x{} is too small to crop to {}x{}.".format(*picture.size, *size))
    picture.pixels, picture.resized = picture.pixels[top : top + size[0], left : left + size[1]], size
    picture.geometry = picture.geometry.moved(size, (-top, -left))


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
    picture.pixels, picture.geometry = canvas, picture.geometry.moved(size, (top, left))


def pad_at_least(picture: Picture, size: Size, fill: Sequence[float] = (0,)) -> None:
    pad(picture, (max(picture.size[0], size[0]), max(picture.size[1], size[1])), fill)


def pad_to_multiple(picture: Picture, multiple: int, fill: Sequence[float] = (0,), centered: bool = False) -> None:
    pad(picture, (_round_up(picture.size[0], multiple), _round_up(picture.size[1], multiple)), fill, centered)


def as_paddlex_1(picture: Picture) -> None:
    """PaddleX 1 resizes floats, so nothing is rounded to a grey level."""
    picture.pixels, picture.tells_padding = picture.pixels.astype("float32"), False


def warp(picture: Picture, size: Size, shift: tuple[float, float], zoom: tuple[float, float]) -> None:
    """A detector is not told of it: CenterNet works it out from the image's own size."""
    picture.pixels = resizing.warp(picture.pixels, size, shift, zoom)
    picture.geometry = picture.geometry.moved(size, shift, zoom)


def _warp_about(picture: Picture, size: Size, center: Sequence[float], zoom: float) -> None:
    """Brings `center` to the middle."""
    warp(picture, size, (size[0] / 2 - center[0] * zoom, size[1] / 2 - center[1] * zoom), (zoom, zoom))


def warp_long_side(picture: Picture, size: Size) -> None:
    """For CenterNet: the long side becomes the width."""
    _warp_about(picture, size, [side / 2 for side in picture.size], size[1] / max(picture.size))


def warp_unscaled(picture: Picture, mask: int) -> None:
    """For CenterNet: into the middle of the next larger size that is a multiple of `mask + 1`."""
    size = (picture.size[0] | mask) + 1, (picture.size[1] | mask) + 1
    _warp_about(picture, size, [side // 2 for side in picture.size], 1)


def warp_person(picture: Picture, size: Size, unbiased: bool) -> None:
    """For top-down keypoints. The width is fitted, and the height follows, unless `unbiased` (UDP) fits both."""
    if unbiased:
        down, across = (float(np.float32((wanted - 1) / side)) for wanted, side in zip(size, picture.size))
        warp(picture, size, (0, 0), (down, across))
    else:
        _warp_about(picture, size, [side / 2 for side in picture.size], size[1] / picture.size[1])


def warp_short_side(picture: Picture, short: int) -> None:
    """For bottom-up keypoints: the long side is padded to a multiple of 64."""
    zoom = short / min(picture.size)
    long = math.ceil(zoom * max(picture.size) / 64) * 64
    size = (long, short) if picture.size[1] < picture.size[0] else (short, long)
    _warp_about(picture, size, [round(side / 2) for side in picture.size], zoom)


def _pad_tiny_page(picture: Picture) -> None:
    if sum(picture.size) < 64:
        pad_at_least(picture, (32, 32))


def stretch_page(picture: Picture, size: Size, keep_ratio: bool) -> None:
    """For text detection at a fixed height."""
    _pad_tiny_page(picture)
    natural = math.ceil(picture.size[1] * size[0] / picture.size[0] / 32) * 32
    resize(picture, (size[0], natural) if keep_ratio else size)


def fit_page(picture: Picture, limit: int, kind: str) -> None:
    """For text detection. `kind` says whether `limit` bounds the long side, the short one, or sets the long one."""
    _pad_tiny_page(picture)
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
    pad_at_least(picture, (0, picture.wanted[1] if picture.wanted[1] > 0 else width))


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple

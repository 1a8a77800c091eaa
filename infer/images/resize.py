"""Image resizing that follows OpenCV's, which Paddle's vision models were trained with.

Pillow widens its filters when it shrinks an image, so its results differ by tens of grey levels.
"""

from __future__ import annotations

import math

import numpy as np

from modelio.errors import ModelioError
from modelio.infer.images.geometry import MAX_IMAGE_PIXELS

METHODS = ("nearest", "linear", "cubic", "area", "lanczos")  # in the order of OpenCV's codes
_ONE = 2048  # OpenCV's fixed-point weights for 8-bit images

_Taps = tuple[np.ndarray, np.ndarray]  # source positions and their weights, each [tap, target position]


def check_size(height: int, width: int) -> None:
    if height * width > MAX_IMAGE_PIXELS:
        raise ModelioError(f"The image would become {height}x{width}; the limit is {MAX_IMAGE_PIXELS:,} pixels.")


def resize(pixels: np.ndarray, size: tuple[int, int], method: str = "linear", zoom: float | None = None) -> np.ndarray:
    """Height x width x channels. `zoom` is the factor that `size` was rounded from, if sampling should follow it."""
    check_size(*size)
    lengths = pixels.shape[:2]
    if size == lengths:
        return pixels
    factors = [zoom or wanted / length for length, wanted in zip(lengths, size)]
    steps = [1 / factor for factor in factors]
    if method == "nearest":
        rows, columns = (np.minimum(np.arange(n) * step, m - 1).astype(int) for m, n, step in zip(lengths, size, steps))
        return pixels[rows].take(columns, 1)
    averages = method == "area" and min(steps) >= 1
    down, across = (_areas(*axis) if averages else _taps(*axis, method) for axis in zip(lengths, size, factors))
    if pixels.dtype == np.uint8 and len(down[0]) == 2 and not averages:
        return _blend_bytes(pixels, down, across)
    blended = _blend(pixels, down, across)
    return np.floor(blended + 0.5).clip(0, 255).astype("uint8") if pixels.dtype == np.uint8 else blended


def warp(
    pixels: np.ndarray, size: tuple[int, int], shift: tuple[float, float], zoom: tuple[float, float]
) -> np.ndarray:
    """Moves each pixel to `position * zoom + shift`, on black.

    Rounds as `warpAffine` does in OpenCV 4.10, which PaddleX pins: positions to a 32nd of a pixel.
    """
    check_size(*size)
    (top, left), (step_down, step_across) = -np.divide(shift, zoom), np.reciprocal(zoom, dtype=float)
    rows = np.rint((np.arange(size[0]) * step_down + top) * 1024)
    columns = np.rint(np.arange(size[1]) * step_across * 1024) + np.rint(left * 1024)
    down, across = (_warp_taps(*axis) for axis in zip((rows, columns), pixels.shape))
    blended = _blend(pixels, down, across)
    return np.floor(blended + 0.5).astype("uint8") if pixels.dtype == np.uint8 else blended


def _warp_taps(positions: np.ndarray, length: int) -> _Taps:
    """`positions` are in 1024ths of a pixel."""
    starts, fraction = np.divmod((positions.astype("int64") + 16) >> 5, 32)
    cells = np.stack([starts, starts + 1])
    weights = np.stack([32 - fraction, fraction]) * ((cells >= 0) & (cells < length)) / 32
    return cells.clip(0, length - 1), weights.astype("float32")


def _blend(pixels: np.ndarray, down: _Taps, across: _Taps) -> np.ndarray:
    tall = sum(pixels[rows] * weights[:, None, None] for rows, weights in zip(*down))
    return np.asarray(sum(np.take(tall, columns, 1) * weights[:, None] for columns, weights in zip(*across)))


def _taps(length: int, wanted: int, factor: float, method: str) -> _Taps:
    targets, step = np.arange(wanted), 1 / factor
    if method == "area":
        starts = np.floor(targets * step)
        fraction = np.maximum(targets + 1 - (starts + 1) * factor, 0).astype("float32") % 1
    else:
        centers = ((targets + 0.5) * step - 0.5).astype("float32")
        starts = np.floor(centers)
        fraction = centers - starts
    reach = {"cubic": 2, "lanczos": 4}.get(method, 1)
    offsets = np.arange(1 - reach, reach + 1, dtype="float32")[:, None]
    far = abs(offsets - fraction)
    if method == "cubic":
        weights = np.where(far <= 1, (1.25 * far - 2.25) * far * far + 1, -0.75 * (far - 1) * (far - 2) ** 2)
    elif method == "lanczos":
        weights = np.sinc(far) * np.sinc(far / 4)
        weights /= weights.sum(0)
    else:
        weights = np.stack([1 - fraction, fraction])
    return (starts + offsets).clip(0, length - 1).astype(int), weights


def _areas(length: int, wanted: int, factor: float) -> _Taps:
    step = 1 / factor
    starts = np.arange(wanted) * step
    cells = np.floor(starts) + np.arange(math.ceil(step) + 1)[:, None]
    covered = (np.minimum(cells + 1, np.minimum(starts + step, length)) - np.maximum(cells, starts)).clip(0)
    return cells.clip(0, length - 1).astype(int), (covered / covered.sum(0)).astype("float32")


def _blend_bytes(pixels: np.ndarray, down: _Taps, across: _Taps) -> np.ndarray:
    """Linear interpolation with OpenCV's own roundings."""
    vertical, horizontal = (np.rint(weights * _ONE).astype("int32") for _, weights in (down, across))
    total = 2
    for rows, weight in zip(down[0], vertical):
        lines = pixels[rows]
        left, right = (lines.take(columns, 1) * share[:, None] for columns, share in zip(across[0], horizontal))
        total = total + (((left + right) >> 4) * weight[:, None, None] >> 16)
    return np.asarray(total >> 2).astype("uint8")

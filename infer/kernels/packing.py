"""Weights in the order in which the kernels read them. `lanes` is the number of floats in a vector."""

from __future__ import annotations

import ctypes
import math

import numpy as np

_PANEL_VECTORS = {8: 3, 16: 4}  # as c/product.h
_CACHE_LINE = 64
_HUGE_ARRAY = 2**22  # bytes, from which NumPy asks for huge pages
_POOL_BYTES = 2**26  # what is not written takes no memory
_WINOGRAD_POINTS = np.array([0, 0.625, -0.625, 1.5, -1.5])  # and infinity, as c/winograd.c


def aligned(*shape: int) -> np.ndarray:
    """Floats that start at a cache line, so that no load straddles two."""
    raw = np.empty(math.prod(shape) * 4 + _CACHE_LINE, "uint8")
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + raw.size - _CACHE_LINE].view("float32").reshape(shape)


class Pool:
    """Keeps small weights side by side in large arrays, for which NumPy asks the system for huge pages.

    A product of few rows does little but read its weights, and is then up to a sixth quicker.
    """

    def __init__(self) -> None:
        self._free = np.empty(0, "float32")

    def keep(self, array: np.ndarray) -> np.ndarray:
        if array.nbytes >= _HUGE_ARRAY:
            return array
        if array.size > self._free.size:
            self._free = aligned(_POOL_BYTES // 4)
        kept = self._free[: array.size].reshape(array.shape)
        kept[...] = array
        self._free = self._free[array.size + -array.size % (_CACHE_LINE // 4) :]
        return kept


def padded(array: np.ndarray, lanes: int) -> np.ndarray:
    """With zeros that bring the last axis to whole vectors."""
    array, missing = np.asarray(array, "float32"), -array.shape[-1] % lanes
    return np.concatenate([array, np.zeros((*array.shape[:-1], missing), "float32")], -1) if missing else array


def panel_widths(columns: int, lanes: int) -> list[tuple[int, int]]:
    """How many panels there are of each width."""
    vectors = columns // lanes
    total = -(-vectors // _PANEL_VECTORS[lanes])
    narrow, wider = divmod(vectors, total)
    return [(wider, (narrow + 1) * lanes), (total - wider, narrow * lanes)]


def panels(matrices: np.ndarray, lanes: int) -> np.ndarray:
    """Each of a stack of [depth, columns] matrices as panels of a few vectors of columns, the wider panels first.

    The depth may be several axes, so that a transposed view need not be copied first.
    """
    matrices = padded(matrices, lanes)
    count, *rows, columns = matrices.shape
    depth = math.prod(rows)
    packed, start = aligned(count, depth * columns), 0
    for number, width in panel_widths(columns, lanes):
        end = start + number * width
        for matrix, row in zip(matrices, packed):
            part = matrix[..., start:end].reshape(*rows, number, width)
            row[start * depth : end * depth].reshape(number, *rows, width)[...] = np.moveaxis(part, -2, 0)
        start = end
    return packed


def dense(filters: np.ndarray, groups: int, lanes: int) -> np.ndarray:
    """From [filters, channels, height, width]: a matrix for each group, with a row for each tap and channel."""
    grouped = filters.reshape(groups, -1, *filters.shape[1:])
    return panels(grouped.transpose(0, 3, 4, 2, 1), lanes)


def stem(filters: np.ndarray, lanes: int) -> np.ndarray:
    """A matrix with a row for each channel and tap."""
    return panels(filters.reshape(1, len(filters), -1).transpose(0, 2, 1), lanes)


def depthwise(filters: np.ndarray, lanes: int) -> np.ndarray:
    """[vectors of channels, taps, lanes]"""
    by_tap = padded(filters.reshape(len(filters), -1).T, lanes)
    packed = aligned(by_tap.shape[1] // lanes, len(by_tap), lanes)
    packed[...] = by_tap.reshape(len(by_tap), -1, lanes).transpose(1, 0, 2)
    return packed


def winograd(filters: np.ndarray, lanes: int) -> np.ndarray:
    """A matrix for each of the 36 pairs of points at which a 3x3 filter is evaluated."""
    points = _WINOGRAD_POINTS
    divisors = [[np.prod(point - np.delete(points, n))] for n, point in enumerate(points)]
    along_one_axis = np.vstack([np.vander(points, 3, increasing=True) / divisors, [0, 0, 1]])
    by_tap = panels(filters.transpose(2, 3, 1, 0).reshape(9, filters.shape[1], -1), lanes)
    with np.errstate(all="ignore"):
        mix = np.kron(along_one_axis, along_one_axis).astype("float32")
        return np.matmul(mix, by_tap, out=aligned(36, by_tap.shape[1]))


def release_temporaries() -> None:
    """glibc keeps what packing freed, which is a few times the largest weight, and ONNX Runtime does not reuse it."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)

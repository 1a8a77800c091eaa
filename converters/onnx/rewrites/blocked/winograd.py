"""Winograd's F(4, 3) down the rows: four rows of a convolution three rows high from six convolutions one row high.

That halves the multiplications. Rows alone are transformed because whole rows lie together in the blocked layout,
and because the rounding error then stays within a few times that of the direct sum.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Shape, Tensor
from modelio.converters.onnx.rewrites.blocked.layout import Layout, blocked_op

_ROWS = 4
_POINTS = [1, 0, -1, 2, -0.5]  # and infinity
_TRANSFORM_COST = 45  # of an input or output element, in multiplications of a convolution
_NODES_COST = 1e6  # of starting its two dozen nodes, in the same unit
_MAX_WEIGHTS = 2**20  # they double, and past this are read from memory no faster than they are used


def _powers(count: int) -> np.ndarray:
    """Evaluates a polynomial of `count` terms at each point."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


_OF_FILTER, _OF_PRODUCTS = _powers(3), _powers(_ROWS).T
_OF_INPUT = np.linalg.inv(_powers(_ROWS + 2)).T.round(12)


def pays(data: Tensor, filters: Tensor, attrs: Mapping[str, Any]) -> bool:
    count, channels, height, width = (size or 0 for size in filters.dims)
    steps = {*attrs.get("strides", ()), *attrs.get("dilations", ()), attrs.get("group", 1)}
    if height != 3 or steps != {1} or list(attrs.get("pads", ()))[::2] != [1, 1]:
        return False
    rows, columns, weights = data.dims[2] or 64, data.dims[3] or 64, count * channels * height * width
    cost = (weights / 2 + _TRANSFORM_COST * (count + channels)) * (rows + -rows % _ROWS) * columns + _NODES_COST
    return weights <= _MAX_WEIGHTS and cost < 0.85 * weights * rows * columns and columns >= 8


def convolve(
    layout: Layout, data: Tensor, filters: Tensor, bias: Tensor | None, attrs: Mapping[str, Any], shape: Shape
) -> Tensor:
    """`data`, `filters` and the result are in the blocked layout."""
    count, channels, _, width = (size or 0 for size in filters.dims)
    tiles = data.dims[2] and -(-data.dims[2] // _ROWS)
    by_row, products = g.reshape(filters, [-1, 3, width * layout.block**2]), []
    for n, (taps, mix) in enumerate(zip(_OF_INPUT, _OF_FILTER)):
        weights = g.reshape(g.const([mix], "float32") @ by_row, [count, channels, 1, width])
        # The first point is 1, so that its product reaches every row unscaled.
        inputs = [_mixed_rows(layout, data, taps, tiles), weights, bias if n == 0 else None]
        pads = [0, attrs["pads"][1], 0, attrs["pads"][3]]
        products.append(layout.unfolded(blocked_op("Conv", inputs, (*shape[:2], tiles, shape[3]), pads=pads)))
    # Not a Concat of sizes, in which ONNX Runtime would put a -1 that fails on an empty batch.
    by_product = g.shape(products[0], 3, 4) * [0, 0, 0, 0, layout.block] + [0, 0, 0, len(products), 0]
    rows = g.const(_OF_PRODUCTS, "float32") @ g.op("Reshape", g.concat(products, 3), by_product)
    stored = g.op("Reshape", rows, g.shape(products[0]) * [1, 1, _ROWS, 1, 1])
    stored = g.assume(stored, (shape[0], count // layout.block, tiles and tiles * _ROWS, shape[3], layout.block))
    if data.dims[2] is None or data.dims[2] % _ROWS:
        stored = g.narrow(stored, 2, 0, g.dim(data, 2))
    return g.assume(layout.folded(stored), shape)


def _mixed_rows(layout: Layout, data: Tensor, taps: np.ndarray, tiles: int | None) -> Tensor:
    """For each tile of four rows, a weighted sum of the six input rows that it depends on."""
    first, last = np.flatnonzero(taps)[[0, -1]].tolist()
    channels, used = data.dims[1] or 0, taps[first : last + 1]
    weights = np.broadcast_to(used[:, None], (channels // layout.block, len(used), layout.block))
    inputs = [data, g.const(weights.reshape(channels, 1, -1, 1), "float32")]
    shape, pads = (*data.dims[:2], tiles, data.dims[3]), [1 - first, 0, last - 1, 0]
    return blocked_op("Conv", inputs, shape, group=channels, strides=[_ROWS, 1], pads=pads)

"""Geometry that the detection rules share. A box is (x1, y1, x2, y2) along the last axis.

`extra` is what a side's length gains: 1 where coordinates name whole pixels, else 0.
"""

from __future__ import annotations

import math

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import lod

MAX_LOG_GROWTH = math.log(1000 / 16)


def columns(x: Tensor) -> list[Tensor]:
    """The four entries of the last axis, without that axis."""
    return [g.gather(x, n, -1) for n in range(4)]


def halves(x: Tensor) -> list[Tensor]:
    """The two corners of boxes, or the shifts and log sizes of deltas."""
    return g.split(x, [2, 2], -1)


def plus(x: Tensor, extra: float) -> Tensor:
    return x + extra if extra else x


def round_away(x: Tensor) -> Tensor:
    """C's round, which takes halves away from zero."""
    whole = g.op("Floor", abs(x))
    return g.op("Sign", x) * (whole + g.cast(abs(x) - whole >= 0.5, x.dtype))


def centers_and_sizes(boxes: Tensor, extra: float) -> tuple[Tensor, Tensor]:
    low, high = halves(boxes)
    size = plus(high - low, extra)
    return low + size * 0.5, size


def decode(anchors: Tensor, deltas: Tensor, extra: float, max_log_growth: float | None = None) -> Tensor:
    center, size = centers_and_sizes(anchors, extra)
    shift, growth = halves(deltas)
    growth = growth if max_log_growth is None else g.minimum(growth, max_log_growth)
    center, reach = shift * size + center, g.op("Exp", growth) * size * 0.5
    return g.concat([center - reach, plus(center + reach, -extra)], -1)


def encode(center: Tensor, size: Tensor, anchors: Tensor, extra: float) -> Tensor:
    """The deltas that turn anchors into boxes of these centers and sizes."""
    anchor_center, anchor_size = centers_and_sizes(anchors, extra)
    return g.concat([(center - anchor_center) / anchor_size, g.op("Log", abs(size / anchor_size))], -1)


def clip_to_image(boxes: Tensor, height_width: Tensor, extra: float) -> Tensor:
    return g.maximum(g.minimum(boxes, plus(g.gather(height_width, [1, 0, 1, 0], -1), -extra)), 0)


def unscaled_size(im_info: Tensor) -> Tensor:
    """The original (height, width), from rows of (height, width, scale)."""
    return round_away(g.narrow(im_info, -1, 0, 2) / g.narrow(im_info, -1, 2, 3))


def area(boxes: Tensor, extra: float) -> Tensor:
    """Zero for a box that is inside out."""
    x1, y1, x2, y2 = columns(boxes)
    return g.where((x2 < x1) | (y2 < y1), 0, plus(x2 - x1, extra) * plus(y2 - y1, extra))


def suppression_overlap(a: Tensor, b: Tensor, extra: float) -> Tensor:
    """Intersection over union as Paddle's NMS measures it: NaN for boxes that touch and have no area."""
    if a.dims[-1] not in (4, None):
        return _polygon_overlap(a, b)
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = columns(a), columns(b)
    width = plus(g.minimum(ax2, bx2) - g.maximum(ax1, bx1), extra)
    common = width * plus(g.minimum(ay2, by2) - g.maximum(ay1, by1), extra)
    apart = (bx1 > ax2) | (bx2 < ax1) | (by1 > ay2) | (by2 < ay1)
    return g.where(apart, 0, common / (area(a, extra) + area(b, extra) - common))


def intersection_and_union(a: Tensor, b: Tensor, extra: float) -> tuple[Tensor, Tensor]:
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = columns(a), columns(b)
    width = g.maximum(plus(g.minimum(ax2, bx2) - g.maximum(ax1, bx1), extra), 0)
    common = width * g.maximum(plus(g.minimum(ay2, by2) - g.maximum(ay1, by1), extra), 0)
    both = plus(ax2 - ax1, extra) * plus(ay2 - ay1, extra) + plus(bx2 - bx1, extra) * plus(by2 - by1, extra)
    return common, both - common


def _edges(polygons: Tensor) -> list[Tensor]:
    """x and y at the start, then at the end, of each edge."""
    points = g.cast(polygons, "float64")
    following = g.concat([g.narrow(points, -1, 2), g.narrow(points, -1, 0, 2)], -1)
    return [g.narrow(source, -1, first, step=2) for source in (points, following) for first in (0, 1)]


def _polygon_overlap(a: Tensor, b: Tensor) -> Tensor:
    """A simple polygon is a signed sum of the regions below its edges, so an intersection is a sum over edge pairs."""
    if a.dims[-1] not in (8, 16, 24, 32):
        g.refuse(f"a box has {a.dims[-1]} coordinates, not 4, 8, 16, 24 or 32")
    edges = [[g.unsqueeze(part, axis) for part in _edges(polygon)] for polygon, axis in ((a, -1), (b, -2))]
    left = g.maximum(*(g.minimum(x1, x2) for x1, _, x2, _ in edges))
    right = g.minimum(*(g.maximum(x1, x2) for x1, _, x2, _ in edges))
    heights = []
    for x1, y1, x2, y2 in edges:
        slope = (y2 - y1) / g.where(g.equal(x1, x2), 1, x2 - x1)
        heights.append([y1 + slope * (x - x1) for x in (left, right)])
    (a_left, a_right), (b_left, b_right) = heights
    near, far = a_left - b_left, a_right - b_right
    span = abs(near) + abs(far)
    mean_gap = g.where(near * far < 0, (near * near + far * far) / span, span) * 0.5
    mean_lower = (a_left + a_right + b_left + b_right) * 0.25 - mean_gap * 0.5
    signs = [g.op("Sign", x2 - x1) for x1, _, x2, _ in edges]
    common = abs(g.reduce("Sum", signs[0] * signs[1] * g.maximum(right - left, 0) * mean_lower, [-2, -1]))
    areas = [abs(g.reduce("Sum", (x2 - x1) * (y1 + y2), [-2, -1])) * 0.5 for x1, y1, x2, y2 in edges]
    union = areas[0] + areas[1] - common
    # Terms cancel only up to rounding where the polygons are apart.
    return g.cast(g.where((common > union * 1e-10) & (areas[0] * areas[1] > 0), common / union, 0), a.dtype)


def image_offsets(rois: Tensor, counts: Tensor | None) -> Tensor:
    """Where each image's rows start, from their numbers or else from the LoD."""
    return lod.offsets(rois) if counts is None else lod.from_lengths(counts)


def padded_rows(offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Row numbers as [images, most rows], and which of them are real. The others are 0."""
    lengths = g.unsqueeze(lod.lengths(offsets), 1)
    steps = g.arange(g.maximum(g.reduce("Max", lengths), 0))
    real = steps < lengths
    return g.where(real, g.unsqueeze(lod.starts(offsets), 1) + steps, 0), real


def count_true(mask: Tensor, axis: int | None = None) -> Tensor:
    return g.reduce("Sum", g.cast(mask, "int64"), axis)

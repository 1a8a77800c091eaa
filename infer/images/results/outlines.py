"""The outlines of text in a DB detector's map of probabilities.

The detector marks a shrunken core of each line. A core that is large and sure enough is grown again, by a distance in
proportion to its area over its perimeter (Liao et al., "Real-time Scene Text Detection with Differentiable
Binarization"). OpenCV and Clipper do the geometry, as they do in PaddleX.
"""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from modelio.extras import needed
from modelio.infer.images.geometry import Geometry
from modelio.infer.images.results.decoder import EXTRA, SURE_MARGIN, Decoder, Place, Result, same_places
from modelio.infer.images.settings import Setting, choice, flag, length, number

if TYPE_CHECKING:
    from modelio.infer.images.results.drawing import Canvas

_THINNEST_CORE, _THINNEST_OUTLINE = 3, 5  # in the map's pixels
_POLYGON_TOLERANCE = 0.002  # of the perimeter


class Outlines(Decoder):
    describes = "a map of the probability of text"

    def __init__(
        self,
        thresh: Setting = 0.3,
        box_thresh: Setting = 0.6,
        max_candidates: Setting = 1000,
        unclip_ratio: Setting = 2.0,
        use_dilation: Setting = "false",
        score_mode: Setting = "fast",
        box_type: Setting = "quad",
    ) -> None:
        self._least_pixel, self._least_mean = number(thresh), number(box_thresh)
        self._most, self._growth, self._dilates = length(max_candidates), number(unclip_ratio), flag(use_dilation)
        self._scores_contour = choice(score_mode, "fast", "slow") == "slow"
        self._gives_polygons = choice(box_type, "quad", "poly") == "poly"

    def check_installed(self) -> None:
        _library("cv2")
        _library("pyclipper")

    def _decode(self, outputs: list[np.ndarray], geometry: Geometry | None) -> Result:
        cv2 = _library("cv2")
        chances = self._scores(outputs, 4)[0]
        marked = (chances > self._least_pixel).astype("uint8")
        if self._dilates:
            marked = cv2.dilate(marked, np.ones((2, 2), "uint8"))
        geometry = geometry.resized(chances.shape) if geometry else Geometry.unchanged(chances.shape)
        outlines, scores = [], []
        for contour in cv2.findContours(marked, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0][: self._most]:
            core = self._core(contour)
            if core is None:
                continue
            score = _mean_within(chances, contour[:, 0] if self._scores_contour and not self._gives_polygons else core)
            if score >= self._least_mean and (outline := self._grown(core)) is not None:
                points = np.rint(geometry.to_original(outline)).clip(0, geometry.original[::-1])
                outlines.append(points.astype(int).tolist())
                scores.append(score)
        return {"dt_polys": outlines, "dt_scores": scores}

    def _core(self, contour: np.ndarray) -> np.ndarray | None:
        if not self._gives_polygons:
            return _rectangle(contour, _THINNEST_CORE)
        cv2 = _library("cv2")
        polygon = cv2.approxPolyDP(contour, _POLYGON_TOLERANCE * cv2.arcLength(contour, True), True)[:, 0]
        return polygon if len(polygon) >= 4 else None

    def _grown(self, core: np.ndarray) -> np.ndarray | None:
        cv2, clipper = _library("cv2"), _library("pyclipper")
        offset = clipper.PyclipperOffset()
        offset.AddPath(core, clipper.JT_ROUND, clipper.ET_CLOSEDPOLYGON)
        paths = offset.Execute(cv2.contourArea(core) * self._growth / cv2.arcLength(core, True))
        if not paths:
            return None
        polygon = np.array(paths[0], "int32")  # any others are holes, such as the middle of a ring of text
        rectangle = _rectangle(polygon, _THINNEST_OUTLINE)
        return polygon if self._gives_polygons and rectangle is not None else rectangle

    def same_result(self, a: Result, b: Result) -> bool:
        return same_places(self._places(a), self._places(b))

    def _places(self, result: Result) -> list[Place]:
        sure = self._least_mean + SURE_MARGIN
        return [(0, points, score > sure) for points, score in zip(result["dt_polys"], result["dt_scores"])]

    def lines(self, result: Result) -> list[str]:
        return [
            f"outline {score:.4g} at " + " ".join(f"{x},{y}" for x, y in points[:4]) + (" ..." if points[4:] else "")
            for points, score in zip(result["dt_polys"], result["dt_scores"])
        ] or ["no text"]

    def draw(self, result: Result, canvas: Canvas) -> None:
        for points in result["dt_polys"]:
            canvas.outline(np.ravel(points).tolist(), 0)


def _library(module: str) -> ModuleType:
    return needed(module, EXTRA, "Tracing the outlines of text")


def _rectangle(points: np.ndarray, thinnest: int) -> np.ndarray | None:
    """The smallest rotated rectangle around some points, clockwise from the top left; None if it is too thin."""
    cv2 = _library("cv2")
    rectangle = cv2.minAreaRect(points)
    if min(rectangle[1]) < thinnest:
        return None
    from_left = sorted(cv2.boxPoints(rectangle), key=lambda corner: corner[0])
    top_left, bottom_left = sorted(from_left[1::-1], key=lambda corner: corner[1])
    top_right, bottom_right = sorted(from_left[:1:-1], key=lambda corner: corner[1])
    return np.array([top_left, top_right, bottom_right, bottom_left])


def _mean_within(chances: np.ndarray, polygon: np.ndarray) -> float:
    cv2 = _library("cv2")
    last = np.subtract(chances.shape[::-1], 1)
    left, top = np.floor(polygon.min(0)).clip(0, last).astype(int)
    right, bottom = np.ceil(polygon.max(0)).clip(0, last).astype(int)
    window = chances[top : bottom + 1, left : right + 1]
    inside = np.zeros(window.shape, "uint8")
    cv2.fillPoly(inside, [(polygon - np.array([left, top], polygon.dtype)).astype("int32")], 1)
    return float(cv2.mean(window, inside)[0])

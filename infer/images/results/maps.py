"""A segmenter's label map, and the keypoints in a pose model's heat maps."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from modelio.infer.images.geometry import Geometry
from modelio.infer.images.results.decoder import Decoder, Result, check_largest, check_names, name_of

if TYPE_CHECKING:
    from modelio.infer.images.results.drawing import Canvas

_UNSEEN = -1  # the label of a pixel that preprocessing cut off
_LEAST_SCORE_SEEN = 0.2  # of a keypoint that is in the image
_SAME_MAP = 0.99  # the share of the pixels that must agree
# The limbs of COCO's 17 keypoints, as chains: face, arms and shoulders, legs and hips, and the two sides.
_COCO_CHAINS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12))


class LabelMap(Decoder):
    describes = "a label, or a score for each class, at each pixel"

    def __init__(self, names: list[str], /) -> None:
        self._names = names

    def _decode(self, outputs: list[np.ndarray], geometry: Geometry | None) -> Result:
        labels = self._labels(outputs).astype("int32")
        check_largest(self._names, int(labels.max()))
        if geometry:
            labels = _over_image(labels, geometry.resized(labels.shape))
        return {"pred": labels[None]}

    def _labels(self, outputs: list[np.ndarray]) -> np.ndarray:
        for output in outputs:
            if output.dtype.kind in "iu" and output.size and output.shape[:1] == (1,):
                if output.ndim == 3:
                    return output[0]
                if output.ndim == 4 and 1 in (output.shape[1], output.shape[3]):
                    return output[0, 0] if output.shape[1] == 1 else output[0, ..., 0]
        scores = self._scores(outputs, 4)
        if len(scores) == 1:  # a matte, or a map of anomalies
            raise self._misfit(outputs)
        check_names(self._names, len(scores))
        return scores.argmax(0)

    def same_result(self, a: Result, b: Result) -> bool:
        return a["pred"].shape == b["pred"].shape and bool(np.mean(a["pred"] == b["pred"]) >= _SAME_MAP)

    def lines(self, result: Result) -> list[str]:
        classes, counts = np.unique(result["pred"], return_counts=True)
        return [
            f"class {name_of(classes[index], self._names)}: {counts[index] / counts.sum():.1%} of the pixels"
            for index in np.argsort(-counts, kind="stable")
        ]

    def draw(self, result: Result, canvas: Canvas) -> None:
        canvas.tint(result["pred"][0])
        canvas.legend({int(index): name_of(index, self._names) for index in np.unique(result["pred"]) if index >= 0})


def _over_image(labels: np.ndarray, geometry: Geometry) -> np.ndarray:
    """For each pixel of the image, the label of the nearest one in the map, found as OpenCV's resizing does."""
    rows, columns = (
        np.floor(np.arange(length) * (1 / (length / extent)) + corner).astype(int)
        for length, corner, extent in zip(geometry.original, geometry.corner, geometry.extent)
    )
    found = labels.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    found[(rows < 0) | (rows >= labels.shape[0])] = _UNSEEN
    found[:, (columns < 0) | (columns >= labels.shape[1])] = _UNSEEN
    return found


class Keypoints(Decoder):
    """Of the one person who fills the image."""

    describes = "a heat map for each keypoint"

    def _decode(self, outputs: list[np.ndarray], geometry: Geometry | None) -> Result:
        maps = self._scores(outputs, 4)
        points, scores = np.array([_peak(heat) for heat in maps]), maps.max((1, 2))
        if geometry:
            points = geometry.resized(maps.shape[1:]).to_original(points)
        return {"kpts": [{"keypoints": np.column_stack([points, scores]).tolist(), "kpt_score": float(scores.mean())}]}

    def same_result(self, a: Result, b: Result) -> bool:
        """Within a pixel, for the keypoints that either has seen."""
        ours, theirs = (np.array(result["kpts"][0]["keypoints"]) for result in (a, b))
        seen = np.maximum(ours[:, 2], theirs[:, 2]) >= _LEAST_SCORE_SEEN
        return bool((abs(ours - theirs)[seen, :2] <= 1).all())

    def lines(self, result: Result) -> list[str]:
        points = result["kpts"][0]["keypoints"]
        return [f"keypoint {index}: {score:.4g} at {x:.1f} {y:.1f}" for index, (x, y, score) in enumerate(points)]

    def draw(self, result: Result, canvas: Canvas) -> None:
        points = result["kpts"][0]["keypoints"]
        shown = {index: (x, y) for index, (x, y, score) in enumerate(points) if score >= _LEAST_SCORE_SEEN}
        for colour, chain in enumerate(_COCO_CHAINS if len(points) == 17 else ()):
            for start, end in zip(chain, chain[1:]):
                if start in shown and end in shown:
                    canvas.line(shown[start], shown[end], colour)
        for index, point in shown.items():
            canvas.dot(point, index)


def _peak(heat: np.ndarray) -> np.ndarray:
    """The (x, y) of the maximum, refined by one Newton step on the logarithm of the smoothed map.

    That step is exact for a Gaussian (Zhang et al., "Distribution-Aware Coordinate Representation", or DARK).
    """
    y, x = np.unravel_index(heat.argmax(), heat.shape)
    if heat[y, x] <= 0:
        return np.zeros(2)
    peak = np.array([x, y], float)
    if not (2 <= x < heat.shape[1] - 2 and 2 <= y < heat.shape[0] - 2):
        return peak
    padded = np.pad(heat.astype("float64"), 1)
    tall = padded[:-2] + 2 * padded[1:-1] + padded[2:]
    smooth = tall[:, :-2] + 2 * tall[:, 1:-1] + tall[:, 2:]
    if smooth.max() <= 0:
        return peak
    near = np.log(np.maximum(smooth[y - 2 : y + 3, x - 2 : x + 3] * (heat[y, x] / smooth.max()), 1e-10))
    slopes = np.gradient(near)[::-1]
    hessian = np.array([[curve[2, 2] for curve in np.gradient(slope)[::-1]] for slope in slopes])
    if np.linalg.det(hessian) == 0:
        return peak
    return peak - np.linalg.solve(hessian, [slope[2, 2] for slope in slopes])

"""A detector's boxes, upright or rotated, and their masks."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from modelio.infer.images.geometry import Geometry, Size
from modelio.infer.images.results.classes import Thresholds
from modelio.infer.images.results.decoder import Decoder, Place, Result, check_largest, finite, name_of, same_places
from modelio.infer.images.settings import Setting
from modelio.model.lod import LoDTensor

if TYPE_CHECKING:
    from modelio.infer.images.results.drawing import Canvas

# A row is class, score and two corners. A layout model adds one or two columns of reading order.
_UPRIGHT_COLUMNS, _ROTATED_COLUMNS = (6, 7, 8), 10
Units = Literal["image", "tensor", "fractions"]


class Boxes(Decoder):
    """`units` are those of the model's own boxes: pixels of the image or of the fed tensor, or fractions of that."""

    describes = "boxes after NMS, as rows of class, score and corners"

    def __init__(self, names: list[str], units: Units, is_paddlex: bool, /, draw_threshold: Setting = 0.5) -> None:
        self._names, self._units, self._is_paddlex = names, units, is_paddlex
        self._threshold = Thresholds(draw_threshold)

    def each_row(self, outputs: Sequence[Any]) -> Iterator[list[np.ndarray]]:
        arrays = [np.asarray(output) for output in outputs]
        rows = self._rows(arrays)
        counts = next((array for array in arrays if array.ndim == 1 and array.dtype.kind == "i"), None)
        sequences = next((output for output in outputs if isinstance(output, LoDTensor)), None)
        if counts is not None:
            offsets = [0, *itertools.accumulate(counts.tolist())]
        else:
            offsets = sequences.lod[-1] if sequences is not None else [0, len(rows)]
        for start, end in itertools.pairwise(offsets):
            yield [rows[start:end], *(array[start:end] for array in arrays if array.ndim == 3)]

    def _rows(self, outputs: list[np.ndarray]) -> np.ndarray:
        for output in outputs:
            if output.ndim == 2 and output.dtype.kind not in "biuc":
                if output.shape[1] in (*_UPRIGHT_COLUMNS, _ROTATED_COLUMNS):
                    return output
                if output.size <= 1:  # how NMS says that it found nothing, before Paddle 2
                    return np.empty((0, 6), "float32")
        raise self._misfit(outputs)

    def _decode(self, outputs: list[np.ndarray], geometry: Geometry | None) -> Result:
        rows = self._rows(outputs)
        finite(rows[:, :2])
        kept = np.flatnonzero(self._threshold.passed(rows[:, 0], rows[:, 1]) & (rows[:, 0] > -1))
        is_rotated = rows.shape[1] == _ROTATED_COLUMNS
        if rows.shape[1] == 7:
            kept = kept[np.argsort(rows[kept, 6], kind="stable")]
        elif rows.shape[1] == 8:
            kept = kept[np.lexsort((-rows[kept, 7], rows[kept, 6]))]
        corners = finite(rows[kept, 2:] if is_rotated else rows[kept, 2:6])
        if geometry:
            corners = self._in_image(corners, geometry)
        if not is_rotated:
            is_real = (corners[:, 2:] > corners[:, :2]).all(1)
            if self._is_paddlex and geometry:
                is_real &= ~self._is_whole_page(rows[kept, 0], corners, geometry.original)
            kept, corners = kept[is_real], corners[is_real]
        classes = rows[kept, 0].astype(int).tolist()
        check_largest(self._names, max(classes, default=0))
        boxes = [
            {"cls_id": index, "label": name_of(index, self._names), "score": float(score), "coordinate": box}
            for index, score, box in zip(classes, rows[kept, 1], corners.tolist())
        ]
        masks = next((output for output in outputs if output.ndim == 3 and len(output) == len(rows)), None)
        if masks is None or is_rotated or geometry and masks.shape[1:] != geometry.original:
            return {"boxes": boxes}
        edges = np.rint(corners).clip(0).astype(int)
        cut = [masks[row, top:bottom, left:right].copy() for row, (left, top, right, bottom) in zip(kept, edges)]
        return {"boxes": boxes, "masks": cut}

    def _in_image(self, corners: np.ndarray, geometry: Geometry) -> np.ndarray:
        points = corners.reshape(len(corners), corners.shape[1] // 2, 2)
        if self._units == "fractions":
            points = points * geometry.fed[::-1]
        if self._units != "image":
            points = geometry.to_original(points)
        return np.clip(points, 0, geometry.original[::-1]).reshape(corners.shape)

    def _is_whole_page(self, classes: np.ndarray, corners: np.ndarray, size: Size) -> np.ndarray:
        """A layout model may call the page itself an `image`. PaddleX drops that box, unless it has no other."""
        share = np.prod(corners[:, 2:] - corners[:, :2], axis=1) / (size[0] * size[1])
        is_image = np.array([name_of(int(index), self._names) == "image" for index in classes], bool)
        is_page = is_image & (share > (0.82 if size[1] > size[0] else 0.93))
        return np.zeros_like(is_page) if is_page.all() else is_page

    def same_result(self, a: Result, b: Result) -> bool:
        return same_places(self._places(a), self._places(b))

    def _places(self, result: Result) -> list[Place]:
        return [
            (box["cls_id"], box["coordinate"], self._threshold.is_sure(box["cls_id"], box["score"]))
            for box in result["boxes"]
        ]

    def lines(self, result: Result) -> list[str]:
        return [
            f"box {box['label']}: {box['score']:.4g} at " + " ".join(f"{edge:.1f}" for edge in box["coordinate"])
            for box in sorted(result["boxes"], key=lambda box: -box["score"])
        ] or ["no boxes"]

    def draw(self, result: Result, canvas: Canvas) -> None:
        for box, mask in zip(result["boxes"], result.get("masks", ())):
            left, top = (round(edge) for edge in box["coordinate"][:2])
            canvas.tint(np.where(mask > 0.5, box["cls_id"], -1), (left, top))
        for box in sorted(result["boxes"], key=lambda box: box["score"]):
            canvas.outline(box["coordinate"], box["cls_id"], f"{box['label']} {box['score']:.2f}")

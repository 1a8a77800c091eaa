"""A line's text, and a table's structure."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from modelio.extras import needed
from modelio.infer.images.geometry import Geometry
from modelio.infer.images.results.decoder import EXTRA, Decoder, MisfitError, Result, same_places
from modelio.infer.images.settings import Setting, flag

if TYPE_CHECKING:
    from modelio.infer.images.results.drawing import Canvas

_DEFAULT_CHARACTERS = list("0123456789abcdefghijklmnopqrstuvwxyz")
_CELLS = ("<td>", "<td", "<td></td>")


class Text(Decoder):
    """Greedy CTC: class 0 is the blank, and a class past the dictionary is the space."""

    describes = "a score for each character at each position"

    def __init__(self, characters: list[str], right_to_left: bool, /) -> None:
        self._characters = ["", *(characters or _DEFAULT_CHARACTERS), " "]
        self._right_to_left = right_to_left

    def check_installed(self) -> None:
        if self._right_to_left:
            _bidi()

    def _decode(self, outputs: list[np.ndarray], _geometry: Geometry | None) -> Result:
        scores = self._scores(outputs, 3)
        if len(self._characters) - scores.shape[1] not in (0, 1):
            raise MisfitError(
                f"The model has {scores.shape[1]} classes, so its dictionary must have one or two fewer characters, "
                f"but it has {len(self._characters) - 2}. Use the dictionary that the model was trained with."
            )
        best = scores.argmax(1)
        kept = np.flatnonzero((best != 0) & (np.diff(best, prepend=-1) != 0))
        text = "".join(self._characters[index] for index in best[kept])
        if self._right_to_left:  # the model reads from the left
            text = _bidi().get_display(text)
        return {"rec_text": text, "rec_score": float(scores[kept, best[kept]].mean()) if len(kept) else 0.0}

    def same_result(self, a: Result, b: Result) -> bool:
        return bool(a["rec_text"] == b["rec_text"])

    def lines(self, result: Result) -> list[str]:
        return [f"text {result['rec_text']}", f"confidence {result['rec_score']:.4g}"]


def _bidi() -> ModuleType:
    return needed("bidi.algorithm", EXTRA, "Reading Arabic text")


class Table(Decoder):
    """`of_padded` says whether the model gives cells as fractions of the padded tensor, or of the image."""

    describes = "a table's cells, and a score for each HTML token at each position"

    def __init__(self, tokens: list[str], of_padded: bool, /, merge_no_span_structure: Setting = "true") -> None:
        if flag(merge_no_span_structure):
            tokens = list(dict.fromkeys(token for token in [*tokens, "<td></td>"] if token != "<td>"))
        self._tokens, self._of_padded = ["", *tokens, ""], of_padded  # the start and the end

    def _decode(self, outputs: list[np.ndarray], geometry: Geometry | None) -> Result:
        is_scores = [output.shape[2:] == (len(self._tokens),) for output in outputs]
        if not any(is_scores):
            raise self._misfit(outputs)
        scores = self._scores([output for output, is_it in zip(outputs, is_scores) if is_it][-1:], 3)
        best, end = scores.argmax(1), len(self._tokens) - 1
        length = next((place for place in range(1, len(best)) if best[place] == end), len(best))
        kept = [place for place in range(length) if 0 < best[place] < end]
        tokens = [self._tokens[best[place]] for place in kept]
        cells = []
        if others := [output for output, is_it in zip(outputs, is_scores) if not is_it]:
            corners = self._scores(others, 3)
            if len(corners) != len(scores) or corners.shape[1] not in (4, 8):
                raise self._misfit(outputs)
            cells = self._in_image(corners[[place for place, token in zip(kept, tokens) if token in _CELLS]], geometry)
        return {
            "bbox": cells,
            "structure": ["<html>", "<body>", "<table>", *tokens, "</table>", "</body>", "</html>"],
            "structure_score": float(scores[kept, best[kept]].mean()) if kept else 0.0,
        }

    def _in_image(self, cells: np.ndarray, geometry: Geometry | None) -> list[list[float]]:
        if geometry is None:
            return list(cells.tolist())
        size = np.array(geometry.original[::-1], float)
        if self._of_padded:
            size = geometry.fed[::-1] / np.min(geometry.fed[::-1] / size)
        return list((cells * np.tile(size, cells.shape[1] // 2)).astype(int).tolist())

    def same_result(self, a: Result, b: Result) -> bool:
        cells_a, cells_b = ([(0, cell, True) for cell in result["bbox"]] for result in (a, b))
        return a["structure"] == b["structure"] and same_places(cells_a, cells_b)

    def lines(self, result: Result) -> list[str]:
        return [f"table of {len(result['bbox'])} cells: {result['structure_score']:.4g}", "".join(result["structure"])]

    def draw(self, result: Result, canvas: Canvas) -> None:
        for cell in result["bbox"]:
            canvas.outline(cell, 0)

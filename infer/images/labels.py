"""Reads a model's outputs in the words of its yml file: class names, boxes or text."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from modelio.infer.images.yml_file import read_text, read_yml, section

_MOST_ROWS = 20
_TOP = 3


@dataclass(frozen=True)
class Labels:
    names: list[str]
    kind: str  # "classes", "boxes" or "text"
    threshold: float = 0.5  # the least score of a box worth showing

    def describe(self, array: np.ndarray) -> list[str]:
        """Lines about an output; none if its shape shows that the labels are not for it."""
        count = len(self.names)
        if array.dtype.kind != "f" or not array.size:
            return []
        if self.kind == "text" and array.ndim == 3 and array.shape[2] - count in (1, 2):
            lines = [f"text {self._text(steps)}" for steps in array]
        elif self.kind == "boxes" and array.ndim == 2 and array.shape[1] == 6:
            kept = array[(array[:, 1] >= self.threshold) & np.isin(array[:, 0], np.arange(count))]
            lines = [
                f"box {self.names[int(row[0])]}: {row[1]:.4g} at " + " ".join(f"{edge:.1f}" for edge in row[2:])
                for row in kept[np.argsort(-kept[:, 1], kind="stable")]
            ]
        elif self.kind == "classes" and array.ndim == 2 and array.shape[1] == count:
            lines = [
                "labels " + "  ".join(f"{self.names[n]}: {row[n]:.4g}" for n in np.argsort(-row, kind="stable")[:_TOP])
                for row in array
            ]
        else:
            return []
        return lines[:_MOST_ROWS] + [f"and {len(lines) - _MOST_ROWS} more"] * (len(lines) > _MOST_ROWS)

    def _text(self, steps: np.ndarray) -> str:
        """Greedy CTC: class 0 is the blank, and a class past the dictionary is the space."""
        characters = ["", *self.names, " "]
        return "".join(characters[index] for index, _ in itertools.groupby(steps.argmax(1)))


def read_labels(yml: Path) -> Labels | None:
    content = read_yml(yml)
    after = section(content, "PostProcess")
    if section(after, "name") == "CTCLabelDecode" and (names := _texts(section(after, "character_dict"))):
        return Labels(names, "text")
    if "Preprocess" in content and (names := _texts(section(content, "label_list"))):
        threshold = section(content, "draw_threshold")
        is_number = isinstance(threshold, str) and re.fullmatch(r"\d*\.?\d+", threshold)
        return Labels(names, "boxes", float(threshold) if is_number else 0.5)
    for holder in (content, after, *(after.values() if isinstance(after, dict) else ())):
        if names := _texts(section(holder, "label_list")) or _from_file(section(holder, "class_id_map_file"), yml):
            return Labels(names, "classes")
    return None


def _texts(value: Any) -> list[str]:
    return value if isinstance(value, list) and all(isinstance(item, str) for item in value) else []


def _from_file(name: Any, yml: Path) -> list[str]:
    """Lines of "number name". The file is looked for in the model's folder only, wherever the yml says it was."""
    wanted = re.split(r"[\\/]", name)[-1] if isinstance(name, str) else None
    file = next((file for file in yml.parent.iterdir() if file.name == wanted and file.is_file()), None)
    names = dict(re.findall(r"^(\d+)[ \t]+(.*?)\r?$", read_text(file), re.MULTILINE)) if file else {}
    return [names.get(str(number), str(number)) for number in range(len(names))]

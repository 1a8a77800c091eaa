"""A classifier's best classes, and an embedding."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from modelio.infer.images.geometry import Geometry
from modelio.infer.images.results.decoder import SURE_MARGIN, Decoder, MisfitError, Result, check_names, name_of
from modelio.infer.images.settings import Setting, length, number, numbers

_LEAST_COSINE = 0.99


class Classes(Decoder):
    describes = "a score for each class"

    def __init__(self, names: list[str], /, topk: Setting = 5) -> None:
        self._names, self._count = names, length(topk)

    def _decode(self, outputs: list[np.ndarray], _geometry: Geometry | None) -> Result:
        scores = self._scores(outputs, 2)
        check_names(self._names, len(scores))
        chosen = self._choose(scores).tolist()
        return {
            "class_ids": chosen,
            "scores": [round(float(scores[index]), 5) for index in chosen],
            "label_names": [name_of(index, self._names) for index in chosen],
        }

    def _choose(self, scores: np.ndarray) -> np.ndarray:
        return np.argsort(scores, kind="stable")[::-1][: self._count]

    def same_result(self, a: Result, b: Result) -> bool:
        return bool(a["class_ids"][:1] == b["class_ids"][:1])

    def lines(self, result: Result) -> list[str]:
        pairs = [f"{name}: {score:.4g}" for name, score in zip(result["label_names"], result["scores"])]
        return ["labels " + ("  ".join(pairs) or "none")]


class MultiLabel(Classes):
    """`threshold` is one for all classes, a list, or a mapping from some classes that has a `default` too."""

    def __init__(self, names: list[str], /, threshold: Setting = 0.5) -> None:
        super().__init__(names)
        self._threshold = Thresholds(threshold)

    def _choose(self, scores: np.ndarray) -> np.ndarray:
        if self._threshold.count not in (None, len(scores)):
            raise MisfitError(f"The model has {len(scores)} classes but {self._threshold.count} thresholds.")
        best = np.argsort(-scores, kind="stable")
        return best[self._threshold.passed(best, scores[best])]

    def same_result(self, a: Result, b: Result) -> bool:
        return self._sure(a) <= set(b["class_ids"]) and self._sure(b) <= set(a["class_ids"])

    def _sure(self, result: Result) -> set[int]:
        pairs = zip(result["class_ids"], result["scores"])
        return {index for index, score in pairs if self._threshold.is_sure(index, score)}


class Thresholds:
    """The score that each class must exceed."""

    def __init__(self, setting: Setting) -> None:
        self.count: int | None = None  # of the classes, if the setting lists them all
        self._default, self._own = 0.5, {}
        if isinstance(setting, Mapping):
            self._default = number(setting.get("default", 0.5))
            self._own = {int(key): number(value) for key, value in setting.items() if key != "default"}
        elif isinstance(setting, list):
            self.count, self._own = len(setting), dict(enumerate(numbers(setting)))
        else:
            self._default = number(setting)

    def is_sure(self, index: int, score: float) -> bool:
        return score > self._own.get(index, self._default) + SURE_MARGIN

    def passed(self, classes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return scores > np.array([self._own.get(int(index), self._default) for index in classes], scores.dtype)


class Feature(Decoder):
    describes = "an embedding"

    def _decode(self, outputs: list[np.ndarray], _geometry: Geometry | None) -> Result:
        values = self._scores(outputs, 2)
        return {"feature": (values / (np.linalg.norm(values) or 1)).tolist()}

    def same_result(self, a: Result, b: Result) -> bool:
        return a == b or float(np.dot(a["feature"], b["feature"])) >= _LEAST_COSINE

    def lines(self, result: Result) -> list[str]:
        return [f"feature of {len(result['feature'])} values"]

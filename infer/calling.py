"""Calling a Program like a function, in plain NumPy code or while that code is traced."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from modelio.errors import ModelioError
from modelio.infer.predictor import Predictor
from modelio.model.program import Program


class Caller:
    """Runs called programs, and keeps a Predictor for each."""

    def __init__(self) -> None:
        self._predictors: weakref.WeakKeyDictionary[Program, tuple[list[Any], Predictor]]
        self._predictors = weakref.WeakKeyDictionary()

    def __call__(self, program: Program, inputs: Sequence[Any], named: Mapping[str, Any]) -> Any:
        names = [spec.name for spec in program.inputs]
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            named, inputs = {**inputs[0], **named}, []
        feeds = {**dict(zip(names, inputs)), **program.without_aliases(named)}
        if len(inputs) + len(named) != len(names) or set(feeds) != set(names):
            raise ModelioError(f"The model takes the inputs {names}, but got {len(inputs)} in order and {list(named)}.")
        traced = next((value for value in feeds.values() if hasattr(value, "call_program")), None)
        outputs = self._predictor(program).run(feeds) if traced is None else traced.call_program(program, feeds)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _predictor(self, program: Program) -> Predictor:
        weights = [program.params.entry(name) for name in program.params]
        known, predictor = self._predictors.get(program, ([], None))
        if predictor is None or list(map(id, known)) != list(map(id, weights)):
            predictor = Predictor(program, device="cpu")
            self._predictors[program] = weights, predictor
        return predictor


call = Caller()

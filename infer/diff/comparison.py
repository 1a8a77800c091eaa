"""`modelio.diff`, and the Comparison that it returns."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from modelio.errors import ModelioError
from modelio.formats import Model, load
from modelio.formats.checkpoints.files import is_checkpoint, read_state
from modelio.infer.diff.values import Difference, Tolerance, compare_states
from modelio.model.program import Program

if TYPE_CHECKING:
    from modelio.infer.diff.divergence import Divergence

RUN_TOLERANCE = Tolerance(rtol=1e-4, atol=1e-5)
State: TypeAlias = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """How two models differ; true if they do. Each difference has a `name` and a `detail`."""

    structure: list[Difference] | None  # None unless both are models
    weights: list[Difference]
    same_weights: int
    outputs: list[Difference] | None = None  # None unless they ran
    first_divergence: Divergence | None = None  # with `variable`, `other_variable`, `op` and `detail`
    compared_variables: int = 0

    @property
    def same(self) -> bool:
        return not (self.structure or self.weights or self.first_divergence)

    def __bool__(self) -> bool:
        return not self.same

    def to_dict(self) -> dict[str, Any]:
        first = self.first_divergence
        return {
            "same": self.same,
            "structure": _as_dicts(self.structure),
            "weights": _as_dicts(self.weights),
            "first_divergence": first and dataclasses.asdict(first),
            "outputs": _as_dicts(self.outputs),
        }


def _as_dicts(differences: list[Difference] | None) -> list[dict[str, str]] | None:
    return None if differences is None else [difference._asdict() for difference in differences]


def diff(
    a: Model | State,
    b: Model | State,
    feeds: Mapping[str, Any] | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> Comparison:
    """Compare two models or checkpoints. With `feeds`, run both and find the first variable at which they part.

    By default weights must be equal, and a run's values within rtol=1e-4 and atol=1e-5.
    """
    for name, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not value >= 0:
            raise ModelioError(f"{name} must be zero or more, but is {value!r}.")
    sides = [model_or_state(a), model_or_state(b)]
    states = [side.params if isinstance(side, Program) else side for side in sides]
    weights, same = compare_states(states[0], states[1], Tolerance(rtol or 0, atol or 0))
    first, second = sides
    if not (isinstance(first, Program) and isinstance(second, Program)):
        if feeds is not None:
            raise ModelioError("A checkpoint cannot run. Leave out the feeds, or compare two models.")
        return Comparison(None, weights, same)

    from modelio.infer.diff.structure import compare_structure

    structure = compare_structure(first, second)
    if feeds is None:
        return Comparison(structure, weights, same)

    from modelio.infer.diff.divergence import compare_runs

    first, second = as_it_runs(first), as_it_runs(second)
    tolerance = Tolerance(RUN_TOLERANCE.rtol if rtol is None else rtol, RUN_TOLERANCE.atol if atol is None else atol)
    run = compare_runs(first, second, _for_both(feeds, first, second), tolerance)
    return Comparison(structure, weights, same, run.outputs, run.first, run.variables)


def model_or_state(source: Any) -> Any:
    """A Program, or else the content of a checkpoint."""
    if isinstance(source, str | os.PathLike):
        return read_state(source) if is_checkpoint(source) else load(source)
    if source is None:
        raise ModelioError("Expected a model, a checkpoint or the path of one, not None.")
    return source


def as_it_runs(program: Program) -> Program:
    from modelio.converters.flow.for_inference import for_inference, is_training_program

    return for_inference(program) if is_training_program(program) else program


def _for_both(feeds: Mapping[str, Any], a: Program, b: Program) -> Mapping[str, Any]:
    names = list(dict.fromkeys(spec.name for spec in (*a.inputs, *b.inputs)))
    if not isinstance(feeds, Mapping):
        raise ModelioError(f"Feeds must be a dict from input name to array; the inputs are {names}.")
    if unknown := [name for name in feeds if name not in names]:
        raise ModelioError(f"Neither model has an input {unknown[0]!r}; their inputs are {names}.")
    if len(a.inputs) == len(b.inputs) == len(feeds) == 1:  # whatever their names, they are the same input
        return dict.fromkeys(names, *feeds.values())
    return feeds

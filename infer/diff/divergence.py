"""Runs two models on the same inputs, to find the first variable at which they part."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from modelio.converters.flow import flow_of
from modelio.converters.flow.graph import ancestors, dependents, used_by
from modelio.converters.normalize import normalize
from modelio.infer.diff.structure import aligned
from modelio.infer.diff.values import Difference, Tolerance, tensor_difference
from modelio.infer.predictor import Predictor
from modelio.model.program import Program


class _Variable(NamedTuple):
    name: str
    op: str
    kind: tuple[str, ...]  # the same for its counterpart in the other model


@dataclass(frozen=True, slots=True)
class Divergence:
    variable: str
    other_variable: str  # its counterpart in B
    op: str
    detail: str


@dataclass(frozen=True, slots=True)
class RunComparison:
    variables: int  # how many have a counterpart
    first: Divergence | None
    outputs: list[Difference]


def compare_runs(a: Program, b: Program, feeds: Mapping[str, Any], tolerance: Tolerance) -> RunComparison:
    shared_params = set(a.params) & set(b.params)
    first, second = variables_between(a, shared_params), variables_between(b, shared_params)
    values_a, values_b = _run(a, first, feeds), _run(b, second, feeds)
    counterparts = {variable.name: variable for variable in second}
    if max(a.generation, b.generation) < 3 and {variable.name for variable in first} <= set(counterparts):
        pairs = [(variable, counterparts[variable.name]) for variable in first]
        could_be_mispaired = False
    else:
        kinds = [[variable.kind for variable in variables] for variables in (first, second)]
        pairs = [(first[i], second[j]) for i, j in aligned(*kinds)]
        could_be_mispaired = kinds[0] != kinds[1]
    divergence = None
    for mine, theirs in pairs:
        value = values_a[mine.name]
        detail = difference(value, values_b[theirs.name], tolerance)
        if detail and not (could_be_mispaired and any(_is_like(value, v, tolerance) for v in values_b.values())):
            divergence = Divergence(mine.name, theirs.name, mine.op, detail)
            break
    outputs = []
    for output, other in zip(a.outputs, b.outputs):
        if detail := difference(values_a[output.name], values_b[other.name], tolerance):
            outputs.append(Difference(output.name, detail))
            divergence = divergence or Divergence(output.name, other.name, "fetch", detail)
    return RunComparison(len(pairs), divergence, outputs)


def variables_between(program: Program, shared_params: Collection[str] = ()) -> list[_Variable]:
    """The tensors that lie between the inputs and the outputs and can be fetched, in running order."""
    flow = flow_of(program)
    steps = ancestors(tensor for _, tensor in flow.outputs)
    between = used_by(steps, flow.outputs) & dependents(steps, flow.inputs)
    canonical = normalize(program)
    found = []
    for op in canonical.block.ops:
        params = [value.param for value in op.operands() if value.param and value.param in shared_params]
        for value in op.results():
            tensor = flow.by_name.get(value.name)
            if (
                tensor
                and tensor in between
                and not tensor.fixed_because
                and canonical.variables.get(value.name) is value
            ):
                found.append(_Variable(value.name, op.origin.op, (op.type, *params)))
    return found


def _run(program: Program, variables: list[_Variable], feeds: Mapping[str, Any]) -> dict[str, Any]:
    names = list(dict.fromkeys([*(variable.name for variable in variables), *(spec.name for spec in program.outputs)]))
    predictor = Predictor(program, "cpu", fetch=names, cache=False)
    return dict(
        zip(names, predictor.run({spec.name: feeds[spec.name] for spec in program.inputs if spec.name in feeds}))
    )


def difference(a: Any, b: Any, tolerance: Tolerance) -> str | None:
    if getattr(a, "lod", None) != getattr(b, "lod", None):
        return "the sequence offsets differ"
    x, y = np.asarray(a), np.asarray(b)
    if x.size == y.size == 1:  # 1.x has shape [1] where later versions have []
        x, y = x.reshape(()), y.reshape(())
    return tensor_difference(x, y, tolerance)


def _is_like(a: Any, b: Any, tolerance: Tolerance) -> bool:
    return np.shape(a) == np.shape(b) and not difference(a, b, tolerance)

"""Cut a model into models that chain by name, or take one piece out of it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from modelio.converters.flow import flow_of
from modelio.converters.flow.for_inference import for_inference, is_training_program
from modelio.converters.flow.graph import Flow, FlowValue, Output, Step, ancestors, dependents, needed_steps, used_by
from modelio.converters.split.cuts import Cut, balanced_cuts, named_cuts, possible_cuts, weight_before
from modelio.converters.split.port_types import settle_types
from modelio.converters.split.schedule import Schedule
from modelio.errors import ModelioError, ModelioWarning
from modelio.formats import as_program
from modelio.model.program import Program


@dataclass(frozen=True, slots=True)
class CutPoint:
    """A place where a model can be cut."""

    op_index: int  # of the op before the cut, in the top block
    op: str
    tensors: tuple[str, ...]  # those that cross; the last is the newest
    weight_bytes: int  # of the weights before the cut


def split(
    model: Program | str | os.PathLike[str], at: Sequence[str] | None = None, *, parts: int | None = None
) -> list[Program]:
    """Cut a model `at` some variables, or into a number of `parts` with weights of about equal size.

    The first part takes the model's inputs, each later one takes the outputs of the one before, and the last gives
    the model's outputs. Every tensor that crosses a cut is passed on, whether it was named or not.
    """
    if (at is None) == (parts is None):
        raise ModelioError("Say where to cut with either `at=[variable, ...]` or `parts=N`.")
    if parts is not None and (not hasattr(parts, "__index__") or parts < 1):
        raise ModelioError(f"The number of parts must be a whole number, 1 or more, not {parts!r}.")
    flow = _inference_flow(as_program(model))
    named = list(dict.fromkeys(flow.find(name) for name in _names(at, "at"))) if at is not None else []
    schedule = Schedule(flow, keep=named)
    if parts is None:
        order, cuts = named_cuts(schedule, named)
    else:
        order = schedule.order(set())
        cuts = balanced_cuts(schedule, order, parts)
    settle_types(flow, [tensor for cut in cuts for tensor in cut.crossing])
    return list(_parts(schedule, order, cuts))


def _parts(schedule: Schedule, order: list[Step], cuts: list[Cut]) -> Iterator[Program]:
    flow = schedule.flow
    start, takes = 0, flow.inputs
    # Paddle 3's predictor refuses a model with an input and an output of one name, so there no name is used twice.
    unique = flow.program.generation == 3
    taken = {tensor.name for tensor in flow.inputs} | {name for name, _ in flow.outputs}
    stems = {tensor: tensor.name for cut in cuts for tensor in cut.crossing}
    for number, cut in enumerate(cuts):
        gives = [
            Output(f"{stems[t]}.part{number}" if unique and stems[t] in taken else t.name, t) for t in cut.crossing
        ]
        yield flow.program_of(schedule.completed(order[start : cut.position]), takes, gives)
        for name, tensor in gives:
            tensor.name = name
            taken.add(name)
        start, takes = cut.position, cut.crossing
    yield flow.program_of(schedule.completed(order[start:], (t for _, t in flow.outputs)), takes, flow.outputs)


def extract(
    model: Program | str | os.PathLike[str], inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None
) -> Program:
    """Return the piece of a model that computes `outputs` from `inputs`. Either defaults to the model's own."""
    wanted = None if outputs is None else _names(outputs, "outputs")
    flow = _inference_flow(as_program(model), wanted)
    gives = flow.outputs if wanted is None else [flow.output(name) for name in wanted]
    own = {tensor.name: tensor for tensor in flow.inputs}
    takes = [] if inputs is None else [own.get(name) or flow.find(name) for name in _names(inputs, "inputs")]
    steps = needed_steps(flow, gives, set(takes))
    used = used_by(steps, gives)
    if inputs is None:
        takes = [tensor for tensor in flow.inputs if tensor in used]
    _check_inputs(flow, steps, takes, gives)
    if unused := [tensor.name for tensor in takes if tensor not in used]:
        warnings.warn(f"The outputs do not depend on the input {_listed(unused)}.", ModelioWarning, stacklevel=2)
    settle_types(flow, takes + [tensor for _, tensor in gives])
    return flow.program_of(steps, takes, gives)


def cut_points(program: Program) -> list[CutPoint]:
    """The places between ops where a model can be cut, in running order."""
    schedule = Schedule(_inference_flow(program))
    order = schedule.order(set())
    weights = weight_before(schedule, order)
    return [
        CutPoint(step.index, step.type, tuple(tensor.name for tensor in cut.crossing), weights[cut.position])
        for cut in possible_cuts(schedule, order)
        for step in [order[cut.position - 1]]
    ]


def _inference_flow(program: Program, outputs: list[str] | None = None) -> Flow:
    return flow_of(for_inference(program, outputs) if is_training_program(program) else program)


def _names(names: Sequence[str], argument: str) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names) if hasattr(names, "__iter__") else []
    if not listed or not all(isinstance(name, str) for name in listed):
        raise ModelioError(f"`{argument}` takes a list of one or more variable names, not {names!r:.100}.")
    return list(dict.fromkeys(listed))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))


def _check_inputs(flow: Flow, steps: list[Step], takes: list[FlowValue], gives: Sequence[Output]) -> None:
    used = used_by(steps, gives)
    if lacking := [tensor for tensor in flow.inputs if tensor in used and tensor not in takes]:
        after_cut = dependents(steps, takes)
        around = dependents(steps, lacking) - after_cut
        crossing = [tensor for step in steps if not after_cut.isdisjoint(step.reads) for tensor in step.reads]
        missing = [tensor for tensor in dict.fromkeys(crossing) if tensor in around and not tensor.fixed_because]
        still_needed = used_by(ancestors((tensor for _, tensor in gives), {*takes, *missing}), gives)
        names = [tensor.name for tensor in dict.fromkeys(missing + lacking) if tensor in still_needed]
        sources = [tensor.name for tensor in lacking]
        alternative = f", or add {_listed(sources)}, from which the model computes them" if names != sources else ""
        raise ModelioError(
            f"The inputs are incomplete: the outputs also need {_listed(names)}. Add them to the inputs{alternative}."
        )
    variables = {tensor.variable: tensor for tensor in takes}
    for step in steps:
        for tensor in step.writes:
            given = variables.get(tensor.variable)
            if given and given.producer and step.index <= given.producer.index:
                raise ModelioError(
                    f"{given.name!r} cannot be an input by itself: op {step.type!r} writes it, and is still needed "
                    f"for another result. Name all of {_listed([each.name for each in step.writes])} that are used."
                )

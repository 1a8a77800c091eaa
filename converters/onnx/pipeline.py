"""The whole way from a Program to the graph that is run or exported."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from modelio import collector
from modelio.converters.flow.for_inference import inference_part, is_training_program
from modelio.converters.normalize import find_variable, normalize, translate
from modelio.converters.normalize.training import has_gradient_ops, translate_training
from modelio.converters.normalize.training.backward import GRAD
from modelio.converters.onnx.ir.graph import Lowered
from modelio.converters.onnx.lowering.detectors import cut_before_nms
from modelio.converters.onnx.lowering.lower import lower
from modelio.converters.onnx.targets import Target
from modelio.converters.onnx.targets.passes import rewrite
from modelio.errors import ModelioError, UnsupportedError
from modelio.model.program import Program, fetch_names, loss_name


@collector.paused()
def build_graph(
    program: Program, target: Target, fetch: Sequence[str] | None = None, loss: str | None = None
) -> Lowered:
    """The graph of `lower_program`, after the target's passes."""
    lowered = lower_program(program, fetch, loss)
    rewrite(lowered, target)
    return lowered


@collector.paused()
def lower_program(
    program: Program, fetch: Sequence[str] | None = None, loss: str | None = None, nms: bool = True
) -> Lowered:
    """The graph that computes the model's outputs, or the variables named in `fetch`, for no target yet.

    "x@GRAD" there is the gradient of the sum of `loss` with respect to x. Without `nms`, a detector ends at
    its boxes and scores.
    """
    fetch, loss = fetch_names(fetch), loss_name(loss)
    if fetch is not None and not fetch:
        raise ModelioError("fetch is empty. Name at least one variable, or leave it out for the model's outputs.")
    messages: list[str] = []
    with naming_the_file(program):
        if is_training_program(program):
            if loss is None and (gradient := next((name for name in fetch or () if name.endswith(GRAD)), None)):
                raise _needs_loss(gradient, "modelio.Executor fetches the gradients that a training step computes.")
            needed = fetch and [name.removesuffix(GRAD) for name in (*fetch, loss) if name]
            program, messages = inference_part(program, needed and list(dict.fromkeys(needed)))
        if any(name.endswith(GRAD) for name in fetch or ()) or has_gradient_ops(program):
            if not nms:
                raise ModelioError("A model with gradients cannot end before its NMS. Fetch its boxes by name.")
            lowered = _lower_with_gradients(program, fetch, loss)
        else:
            canonical = normalize(program, fetch)
            if not nms and not cut_before_nms(canonical):
                messages.append("The model has no NMS over boxes and scores to leave out, so all of it is exported.")
            lowered = lower(canonical)
    lowered.warnings += messages  # the plan repeats them at a start from the cache
    return lowered


@contextlib.contextmanager
def naming_the_file(program: Program) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        if program.path is None:
            raise
        raise UnsupportedError(f"{program.path}: {error}") from error


def _lower_with_gradients(program: Program, fetch: Sequence[str] | None, loss: str | None) -> Lowered:
    from modelio.converters.onnx.gradients.lowering import Wanted, given_values, lower_with_gradients

    canonical = translate_training(program).canonical if has_gradient_ops(program) else translate(program)
    known = canonical.variables | dict(zip(canonical.output_names, canonical.block.results))
    sources, wanted = known | given_values(canonical), []
    for name in fetch or canonical.output_names:
        is_gradient = name.endswith(GRAD) and (loss is not None or name not in known)
        if is_gradient and loss is None:
            raise _needs_loss(name, f"The model's outputs are {canonical.output_names}.")
        value = find_variable(name.removesuffix(GRAD), sources) if is_gradient else find_variable(name, known)
        wanted.append(Wanted(name, value, is_gradient))
    return lower_with_gradients(canonical, wanted, None if loss is None else find_variable(loss, known))


def _needs_loss(name: str, hint: str) -> ModelioError:
    return ModelioError(
        f"{name!r} is the gradient of a loss, but none is named. Pass loss=NAME (--loss NAME): any variable will do, "
        f"and its elements are summed. {hint}"
    )

"""The whole way from a Program to the graph that is run or exported."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from modelio.converters.for_inference import for_inference, is_training_program
from modelio.converters.normalize import normalize
from modelio.converters.onnx.graph import Lowered
from modelio.converters.onnx.lower import lower
from modelio.converters.onnx.rewrites import Target, rewrite
from modelio.errors import ModelioError, UnsupportedError

if TYPE_CHECKING:
    from modelio.program import Program


def build_graph(
    program: Program, target: Target, fetch: Sequence[str] | None = None, loss: str | None = None
) -> Lowered:
    """The graph that computes the model's outputs, or the variables named in `fetch`."""
    if fetch is not None and not fetch:
        raise ModelioError("fetch is empty. Name at least one variable, or leave it out for the model's outputs.")
    if loss is not None:
        raise UnsupportedError("Gradients are not implemented.")
    try:
        inference = for_inference(program, fetch) if is_training_program(program) else program
        lowered = lower(normalize(inference, fetch))
    except UnsupportedError as error:
        if program.path is None:
            raise
        raise UnsupportedError(f"{program.path}: {error}") from error
    rewrite(lowered, target)
    return lowered

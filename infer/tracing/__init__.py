"""Conversion from Python code that is either proven against eager mode or refused at the user's line."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from modelio.converters.dygraph.reach import reachable
from modelio.converters.dygraph.subject import Subject
from modelio.errors import ModelioError, ModelioWarning
from modelio.findings import ConversionError, Report
from modelio.model.program import Program

TIME_LIMIT = 600.0  # seconds, for all the stages of one check


def check(
    layer: Any, input_spec: Any = None, examples: Any = None, *, time_limit: float = TIME_LIMIT, progress: bool = True
) -> Report:
    """Report what would go wrong in converting a Paddle layer or a NumPy function. The layer is left as it was.

    Without `input_spec`, a layer is checked with the spec that its `@to_static` declares, the path of a Python file
    gets the syntax rules alone, and a saved model is linted. A check that is slow shows `progress` on standard error.
    """
    if input_spec is None and isinstance(layer, str | os.PathLike | Program):
        return _check_saved(layer)
    return prove(subject_of(layer, input_spec), examples, time_limit, progress)[0]


def to_static(
    layer: Any, input_spec: Any = None, examples: Any = None, *, time_limit: float = TIME_LIMIT, progress: bool = True
) -> Program:
    """Convert a Paddle layer with Paddle's converter, and prove the result against eager mode.

    Raises `ConversionError`, whose `report` names the lines at fault. Warnings are issued as `ModelioWarning`.
    """
    return _converted(*prove(subject_of(layer, input_spec, prefer_paddle=True), examples, time_limit, progress))


def trace(
    function: Callable[..., Any],
    input_spec: Any,
    examples: Any = None,
    *,
    time_limit: float = TIME_LIMIT,
    progress: bool = True,
) -> Program:
    """Turn a NumPy function into a model, and prove it against NumPy. The function may call loaded Programs.

    Raises `ConversionError`, whose `report` names the lines at fault. Warnings are issued as `ModelioWarning`.
    """
    return _converted(*prove(subject_of(function, input_spec), examples, time_limit, progress))


def prove(
    subject: Subject, examples: Any, time_limit: float = TIME_LIMIT, progress: bool = True
) -> tuple[Report, Program | None]:
    """The report, and the program unless the report has errors."""
    from modelio.infer.tracing.proof import Proof
    from modelio.infer.tracing.schedule import Schedule

    with Schedule(time_limit, subject.can_fork(), progress) as schedule:
        return Proof(subject, subject.signature.examples(examples), schedule).run()


def declared_spec(model: Any) -> Any:
    """The input spec of a model's `@paddle.jit.to_static`, or None."""
    if "paddle" not in sys.modules:
        return None
    from modelio.converters.dygraph.layers import callables

    return callables.declared_spec(model)


def subject_of(model: Any, input_spec: Any, *, prefer_paddle: bool = False) -> Subject:
    if isinstance(model, type):
        raise ModelioError(f"{model.__name__} is a class; pass an instance, such as {model.__name__}()")
    if not callable(model):
        raise ModelioError(f"expected a Paddle layer or a function, not {type(model).__name__}")
    if "paddle" in sys.modules and (prefer_paddle or _uses_paddle(model)):
        from modelio.converters.dygraph.layers.subject import LayerSubject

        return LayerSubject(model, input_spec)
    from modelio.converters.dygraph.numpy_tracing.subject import FunctionSubject

    return FunctionSubject(model, input_spec)


def _uses_paddle(model: Any) -> bool:
    """Whether this is a layer, or code that names Paddle or one of its objects."""
    things = list(reachable(model))
    homes = [kind.__module__ for thing in things for kind in type(thing).__mro__]
    homes += [getattr(thing, "__module__", None) or getattr(thing, "__name__", "") for thing in things]
    return any(str(home).partition(".")[0] == "paddle" for home in homes)


def _converted(report: Report, program: Program | None) -> Program:
    if program is None:
        raise ConversionError(report)
    for finding in report.warnings:
        warnings.warn(str(finding), ModelioWarning, stacklevel=3)
    return program


def _check_saved(model: str | os.PathLike[str] | Program) -> Report:
    if not isinstance(model, Program) and Path(model).suffix.lower() == ".py":
        from modelio.converters.dygraph.file_check import check_file

        return check_file(model)
    from modelio.converters.describe.lint import check_program
    from modelio.formats import load

    return check_program(model if isinstance(model, Program) else load(model))

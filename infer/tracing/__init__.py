"""Conversion from Python code that is either proven against eager mode or refused at the user's line."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from modelio.converters.dygraph.subject import Subject
from modelio.errors import ModelioError, ModelioWarning
from modelio.findings import ConversionError, Report
from modelio.model.program import Program


def check(layer: Any, input_spec: Any = None, examples: Any = None) -> Report:
    """Report what would go wrong in converting a Paddle layer or a NumPy function. The layer is left as it was.

    Without `input_spec`, the path of a Python file gets the syntax rules alone, and a saved model is linted.
    """
    if input_spec is None and isinstance(layer, str | os.PathLike | Program):
        return _check_saved(layer)
    return prove(subject_of(layer, input_spec), examples)[0]


def to_static(layer: Any, input_spec: Any, examples: Any = None) -> Program:
    """Convert a Paddle layer with Paddle's converter, and prove the result against eager mode.

    Raises `ConversionError`, whose `report` names the lines at fault. Warnings are issued as `ModelioWarning`.
    """
    return _converted(subject_of(layer, input_spec, prefer_paddle=True), examples)


def trace(function: Callable[..., Any], input_spec: Any, examples: Any = None) -> Program:
    """Turn a NumPy function into a model, and prove it against NumPy. The function may call loaded Programs.

    Raises `ConversionError`, whose `report` names the lines at fault. Warnings are issued as `ModelioWarning`.
    """
    return _converted(subject_of(function, input_spec), examples)


def prove(subject: Subject, examples: Any) -> tuple[Report, Program | None]:
    """The report, and the program unless the report has errors."""
    from modelio.infer.tracing.verdict import Trial

    return Trial(subject, subject.signature.examples(examples)).hold()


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
    """Whether this is a layer, a method of one, or a function that names Paddle or one of its objects."""
    things = [getattr(model, "__self__", model), model]
    if (code := getattr(model, "__code__", None)) is not None:
        things += [model.__globals__[name] for name in code.co_names if name in model.__globals__]
    homes = [kind.__module__ for thing in things for kind in type(thing).__mro__]
    homes += [getattr(thing, "__module__", None) or getattr(thing, "__name__", "") for thing in things]
    return any(str(home).partition(".")[0] == "paddle" for home in homes)


def _converted(subject: Subject, examples: Any) -> Program:
    report, program = prove(subject, examples)
    if program is None:
        raise ConversionError(report)
    for finding in report.warnings:
        warnings.warn(str(finding), ModelioWarning, stacklevel=3)
    return program


def _check_saved(model: str | os.PathLike[str] | Program) -> Report:
    if not isinstance(model, Program) and Path(model).suffix.lower() == ".py":
        from modelio.converters.dygraph.syntax import check_file

        return check_file(model)
    from modelio.converters.describe.lint import check_program
    from modelio.formats import load

    return check_program(model if isinstance(model, Program) else load(model))

"""Edits of a model. Each changes the Program in place and returns a line for each thing that it changed."""

from __future__ import annotations

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from modelio.converters.edit.desc import DescEditor
from modelio.converters.edit.pir import PirEditor
from modelio.errors import ModelioError, ModelioWarning, suggest
from modelio.formats.layer_names import info_after_rename, layer_names
from modelio.model import dtypes
from modelio.model.casting import cast_exactly
from modelio.model.pir import PirProgram
from modelio.model.program import Program

_FLOAT_STORAGE = ("float16", "bfloat16", "float32", "float64")


def _editor(program: Program) -> DescEditor | PirEditor:
    return PirEditor(program.ir) if isinstance(program.ir, PirProgram) else DescEditor(program.ir)


def parameter_name(program: Program, name: str) -> str:
    """The parameter that a variable name or a layer's key ("head.weight") stands for."""
    if name in program.params:
        return name
    by_key = {key: variable for variable, key in layer_names(program).items() if variable in program.params}
    if name in by_key:
        return by_key[name]
    if name in _editor(program).names():
        raise ModelioError(
            f"{name!r} is not stored in the model: it has a value only in a run. See it with `modelio run --fetch`."
        )
    raise ModelioError(f"The model has no parameter {name!r}.{suggest(name, [*program.params, *by_key])}")


def set_value(program: Program, name: str, value: Any) -> list[str]:
    """Replace a parameter. It keeps its shape and dtype, and a single number fills it."""
    name = parameter_name(program, name)
    shape, dtype = program.params.spec(name)
    array = (
        value
        if isinstance(value, np.ndarray) and value.dtype == dtypes.to_numpy(dtype)
        else cast_exactly(value, dtype, name)
    )
    if array.ndim and array.shape != shape:
        raise ModelioError(f"Parameter {name!r} has shape {list(shape)}, but the new value has {list(array.shape)}.")
    is_number = math.prod(shape) == 1
    change = f"{program.params[name].flat[0]!s} -> {array.flat[0]!s}" if is_number else f"{dtype} {list(shape)}"
    program.params.put(name, np.broadcast_to(array, shape))
    return [f"set {name}: {change}"]


def rename(program: Program, old: str, new: str) -> list[str]:
    """Rename a parameter, an input, an output or any other variable."""
    editor = _editor(program)
    names, old = editor.names(), program.aliases.get(old, old)
    if old not in names:
        old = _known(program, old, names)
    if not new or new in names:
        raise ModelioError(f"Cannot rename {old!r} to {new!r}: that name is {'taken' if new else 'empty'}.")
    editor.rename(old, new)
    program.aliases = {alias: name for alias, name in program.aliases.items() if name != old and alias != new}
    if old in program.params:
        program.params.rename(old, new)
        state = program.layout.optimizer_state
        state = state and frozenset(new if name == old else name for name in state)
        program.layout = replace(program.layout, info=info_after_rename(program, old, new), optimizer_state=state)
    return [f"renamed {old} -> {new}"]


def _known(program: Program, name: str, names: set[str]) -> str:
    for variable, key in layer_names(program).items():
        if key == name and variable in names:
            return variable
    raise ModelioError(f"The model has no variable {name!r}.{suggest(name, names)}")


def drop(program: Program, name: str) -> list[str]:
    """Remove an output, or a parameter or input that no op uses."""
    editor, name = _editor(program), program.aliases.get(name, name)
    outputs = [spec.name for spec in program.outputs]
    if name in outputs:
        if set(outputs) == {name}:
            raise ModelioError(f"Cannot drop {name!r}: it is the model's only output.")
        editor.drop_output(name)
        return [f"dropped the output {name}"]
    if name not in (names := editor.names()):
        name = _known(program, name, names)
    if user := editor.user_of(name):
        raise ModelioError(f"Cannot drop {name!r}: op {user!r} uses it. To cut ops out, use `modelio split`.")
    editor.drop_unused(name)
    program.params.pop(name, None)
    return [f"dropped {name}"]


def set_dtype(program: Program, dtype: str, name: str | None = None) -> list[str]:
    """Store one float parameter, or all, as `dtype`. A cast op restores the type that the model computes in."""
    if dtype not in _FLOAT_STORAGE or (dtype == "bfloat16" and program.generation == 1):
        choices = [choice for choice in _FLOAT_STORAGE if choice != "bfloat16" or program.generation > 1]
        raise ModelioError(f"This model's weights cannot be stored as {dtype!r}. Choose from {', '.join(choices)}.")
    editor, params = _editor(program), program.params
    if not program.outputs:
        raise ModelioError("A training program updates its weights, so they keep their dtype. Add --for-inference.")
    updated = editor.updated_parameters()
    names = list(params) if name is None else [parameter_name(program, name)]
    eligible = [name for name in names if params.spec(name).dtype in _FLOAT_STORAGE and name not in updated]
    if name is not None and not eligible:
        raise ModelioError(f"Cannot store {name!r} as {dtype}: only float weights that no op updates can change dtype.")
    before = {name: params.spec(name).dtype for name in eligible if params.spec(name).dtype != dtype}
    arrays = {name: cast_exactly(params[name], dtype, name) for name in before}
    editor.store_as(before, dtype)
    for changed, array in arrays.items():
        params.put(changed, array)
    return [f"converted {name}: {old} -> {dtype}" for name, old in before.items()]


def set_learning_rate(program: Program, rate: float) -> list[str]:
    """Set the rate of every optimizer op of a training program."""
    if not (math.isfinite(rate) and rate >= 0):
        raise ModelioError(f"A learning rate must be a finite number, zero or more, not {rate}.")
    editor = _editor(program)
    stored, computed = editor.learning_rates()
    if not stored and not computed:
        raise ModelioError(
            "The model has no optimizer ops, so it has no learning rate. Give --lr a training program or a .pdopt file."
        )
    changes = []
    for name in stored:
        if name not in program.params:
            raise ModelioError(f"The learning rate {name!r} has no saved value: the program's .pdopt is missing.")
        changes += set_value(program, name, rate)
    for name in computed:
        editor.override(name, rate)
        changes.append(f"set {name}: computed by the program -> {rate}")
    if computed:
        message = f"The program computed its learning rate at each step. That schedule is now the constant {rate}."
        warnings.warn(message, ModelioWarning, stacklevel=2)
    return changes


def strip(program: Program) -> list[str]:
    """Remove call stacks, which hold the source paths and lines of whoever built the model."""
    count = sum(op.attrs.pop("op_callstack", None) is not None for op in program.ir.walk())
    return [f"removed the call stacks of {count} ops"]

"""Edits of a model, in the order in which `modelio.edit` and `modelio save` make them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import numpy.typing as npt

from modelio.converters.edit import verbs
from modelio.errors import ModelioError
from modelio.formats import Model, as_program
from modelio.model.program import Program, fetch_names

Shapes = Mapping[str, Sequence[int | None]]


def edit(
    model: Model,
    *,
    rename: Mapping[str, str] | None = None,
    drop: str | Iterable[str] | None = None,
    dtype: npt.DTypeLike | Mapping[str, npt.DTypeLike] | None = None,
    shapes: Shapes | None = None,
    for_inference: bool = False,
    outputs: Sequence[str] | None = None,
) -> Program:
    """Return an edited copy of a model. Every name is one of `model`, since renaming comes last.

    rename: old name -> new name, of parameters, inputs, outputs or any other variable.
    drop: outputs, or parameters and inputs that no op uses.
    dtype: how to store all float parameters, or name -> dtype for some. The model computes as before.
    shapes: input name -> sizes, in which None or -1 is free.
    for_inference: keep only what a training program needs to compute `outputs`, by default its predictions.
    """
    for argument, value in (("rename", rename), ("shapes", shapes)):
        if value is not None and not isinstance(value, Mapping):
            raise ModelioError(f"{argument} must be a dict with variable names as keys, but is {value!r:.80}.")
    for name, sizes in (shapes or {}).items():
        if not isinstance(sizes, Iterable):
            raise ModelioError(f"The shape of {name!r} must be a list of sizes, but is {sizes!r:.80}.")
    _require_names("rename", [*(rename or {}), *(rename or {}).values()])
    dropped = list(drop) if isinstance(drop, Iterable) and not isinstance(drop, str) else [drop]
    drops = [] if drop is None else _require_names("drop", dropped)
    dtypes = _dtype_targets(dtype)

    changes: list[str] = []
    program = restructure(as_program(model).copy(), changes, for_inference, fetch_names(outputs) or (), shapes or {})
    edit_variables(program, changes, drops, dtypes, rename or {})
    return program


def restructure(
    program: Program, changes: list[str], for_inference: bool, outputs: Sequence[str], shapes: Shapes
) -> Program:
    """The edits that make a new Program. Each adds a line to `changes`."""
    if for_inference or outputs:
        from modelio.converters.flow.for_inference import for_inference as inference_part

        program = inference_part(program, outputs=list(outputs) or None)
        changes.append(f"kept what inference needs for {', '.join(spec.name for spec in program.outputs)}")
    if shapes:
        from modelio.converters.edit.reshape import with_input_shapes

        program = with_input_shapes(program, shapes)
        for spec in program.inputs:
            if spec.name in shapes:
                sizes = ", ".join(str(size).replace("-1", "?") for size in spec.shape)
                changes.append(f"set the shape of {spec.name}: [{sizes}]")
    return program


def edit_variables(
    program: Program,
    changes: list[str],
    drops: Iterable[str],
    dtypes: Iterable[tuple[str, str | None]],
    renames: Mapping[str, str],
) -> None:
    """The edits that change a Program in place. `dtypes` holds a dtype and the parameter, or None for all."""
    for name in drops:
        changes += verbs.drop(program, name)
    for dtype, target in dtypes:
        changes += verbs.set_dtype(program, dtype, target)
    for old, new in renames.items():
        changes += verbs.rename(program, old, new)


def _require_names(argument: str, items: Sequence[object]) -> list[str]:
    for item in items:
        if not isinstance(item, str):
            raise ModelioError(f"{argument} takes variable names, but was given {item!r:.80}.")
    return list(map(str, items))


def _dtype_targets(dtype: npt.DTypeLike | Mapping[str, npt.DTypeLike] | None) -> list[tuple[str, str | None]]:
    if dtype is None:
        return []
    if isinstance(dtype, Mapping):
        return list(zip(map(_dtype_name, dtype.values()), _require_names("dtype", list(dtype))))
    return [(_dtype_name(dtype), None)]


def _dtype_name(dtype: object) -> str:
    return np.dtype(dtype).name if isinstance(dtype, type) else str(dtype)

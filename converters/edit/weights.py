"""Moving weights between a model and a checkpoint."""

from __future__ import annotations

import math
import warnings
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from modelio.errors import ModelioError, ModelioWarning
from modelio.formats.layer_names import layer_names
from modelio.formats.weights import mismatch
from modelio.model import dtypes
from modelio.model.casting import cast_exactly
from modelio.model.params import ParamSpec
from modelio.model.program import Program
from modelio.state.tree import Leaf, StateDict, named, tensor_leaves


def as_state(program: Program, destination: Path) -> StateDict:
    """The weights as a state dict: keyed as the layers were where that is known, otherwise by variable name."""
    names = list(program.params)
    if program.layout.optimizer_state is not None and destination.suffix.lower() in (".pdparams", ".pdopt"):
        is_state = destination.suffix.lower() == ".pdopt"
        names = [name for name in names if (name in program.layout.optimizer_state) == is_state]
    if not names:
        raise ModelioError(f"Cannot save {destination}: the model has no weights to put in it.")
    keys = {name: name for name in names} | layer_names(program)
    uses = Counter(keys[name] for name in names)
    return StateDict(
        {keys[name] if uses[keys[name]] == 1 else name: named(program.params[name], name) for name in names}
    )


def put_weights(program: Program, state: Any, source: str) -> list[str]:
    """Replace the model's weights by a checkpoint's. One that the checkpoint lacks keeps its value, if it has one."""
    declared, leaves = program.persistables(), tensor_leaves(state)
    matches = _match(declared, layer_names(program), leaves)
    used = {key for keys in matches.values() for key in keys}
    missing = [name for name in declared if name not in matches]
    extra = [key for key in leaves if key not in used]
    arrays, unfit = {}, []
    for name, keys in matches.items():
        array = leaves[keys[0]].value
        shape, dtype = (
            program.params.spec(name) if name in program.params else (declared[name].shape, declared[name].dtype)
        )
        if any(array.tobytes() != leaves[key].value.tobytes() for key in keys[1:]):
            raise ModelioError(f"{source} has several values for {name!r}: {_listed(keys)}. Drop all but one.")
        if dtype and dtypes.is_float(dtype) == dtypes.is_float(array.dtype.name) and dtype != array.dtype.name:
            array = cast_exactly(array, dtype, name)
        if array.size == 1 and shape is not None and math.prod(shape) == 1 and -1 not in shape:
            array = array.reshape(shape)
        wanted = replace(declared[name], shape=shape, dtype=dtype)
        if problem := mismatch(wanted, ParamSpec(array.shape, array.dtype.name), exact_dtype=True):
            unfit.append(problem)
        arrays[name] = np.asarray(array)

    report = [f"mis-shaped: {problem}" for problem in unfit]
    report += [f"missing from the checkpoint ({len(missing)}): {_listed(missing)}"] if missing else []
    report += [f"extra in the checkpoint ({len(extra)}): {_listed(extra)}"] if extra else []
    if unfit or not matches or any(name not in program.params for name in missing):
        raise ModelioError("\n  ".join([f"The weights of {source} do not fit the model:", *report]))
    if report:
        heading = f"{source} matches the model only in part. A missing weight keeps its value; an extra one is unused."
        warnings.warn("\n  ".join([heading, *report]), ModelioWarning, stacklevel=2)
    for name, array in arrays.items():
        program.params.put(name, array)
    return [f"took {len(arrays)} of the model's {len(declared)} weights from {source}"]


def _match(variables: Collection[str], layers: dict[str, str], leaves: dict[str, Leaf]) -> dict[str, list[str]]:
    """Variable -> the checkpoint keys that stand for it.

    Layer names come first: Paddle numbers variables as it creates them, so `linear_1.w_0` can be another layer's
    in another process.
    """
    by_key: dict[str, list[str]] = {}
    by_variable: dict[str, list[str]] = {}
    for key, leaf in leaves.items():
        by_key.setdefault(str(leaf.path[-1]) if leaf.path else key, []).append(key)
        by_variable.setdefault(leaf.name or "", []).append(key)
    by_key |= {key: [key] for key in leaves}
    matches = {name: by_key[layers[name]] for name in variables if layers.get(name) in by_key}
    claimed = {key for keys in matches.values() for key in keys}
    for name in variables:
        keys = [key for key in by_key.get(name) or by_variable.get(name, []) if key not in claimed]
        if name in matches:  # tied weights are saved under a key for each use
            first = leaves[matches[name][0]]
            tied = [key for key in by_variable.get(first.name or "", []) if first.name and key not in claimed]
            matches[name] = matches[name] + tied
        elif keys:
            matches[name] = keys
    return matches


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:20])) + (f" and {len(names) - 20} more" if len(names) > 20 else "")

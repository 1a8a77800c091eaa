"""The weights of a training program, which Paddle keeps in two checkpoints: `X.pdparams` and `X.pdopt`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from modelio.errors import FormatError
from modelio.formats import locate, weights
from modelio.formats.checkpoints.files import load_state
from modelio.formats.checkpoints.pickle import write_pickle
from modelio.model.params import Params, ParamSpec
from modelio.model.program import Program
from modelio.state.tree import flat_tensors


def attach_training_state(program: Program, parameters: Path) -> None:
    """Fill `program.params`. Optimizer state may be absent, since inference needs none."""
    program.params = _read(program, parameters)
    if not program.params:
        raise FormatError(f"{parameters} has none of the variables of {program.path}. It may be another model's.")
    optimizer = locate.with_ending(parameters.with_suffix(""), ".pdopt")
    state = _read(program, optimizer) if optimizer.exists() else Params()
    for name in state:
        program.params.put(name, state[name])
    program.layout = replace(program.layout, optimizer_state=frozenset(state))


def _read(program: Program, path: Path) -> Params:
    declared = program.persistables()
    found = {name: array for name, array in flat_tensors(load_state(path)).items() if name in declared}
    for name, array in found.items():
        if problem := weights.mismatch(declared[name], ParamSpec(array.shape, array.dtype.name)):
            raise FormatError(f"{path} does not match {program.path}: {problem}. It may be another model's.")
    return Params(found)


def write_training_state(program: Program, params: Params, parameters: Path, optimizer: Path) -> None:
    optimizer_state = program.layout.optimizer_state or frozenset()
    for path, is_state in ((parameters, False), (optimizer, True)):
        with open(path, "xb") as file:
            write_pickle({name: params[name] for name in params if (name in optimizer_state) == is_state}, file)

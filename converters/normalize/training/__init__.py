"""A program of any generation with its backward and update ops, as a canonical program."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from modelio.converters.canonical.ir import values_in
from modelio.converters.canonical.stages import after_stage
from modelio.converters.normalize.training import from_desc, from_pir
from modelio.converters.normalize.training.backward import Training
from modelio.model.desc import ProgramDesc
from modelio.signatures import traits

if TYPE_CHECKING:
    from modelio.model.params import Params
    from modelio.model.program import Program


def has_gradient_ops(program: Program) -> bool:
    return any(traits.is_gradient(op.type) for op in program.ir.walk())


def translate_training(program: Program) -> Training:
    """Every op, needed or not. Among the variables, a parameter's name stands for its value before the step."""
    if isinstance(program.ir, ProgramDesc):
        training = from_desc.translate(program.ir, program.params, program.generation)
    else:
        training = from_pir.translate(program.ir, program.params)
    after_stage("normalizing for training", training.canonical)
    return training


def packed_weights(training: Training, params: Params) -> dict[str, list[str]]:
    """For each vector that no op reads, the weights of a recurrent layer that would just fill it.

    Paddle keeps such a copy for cuDNN. In 2.x it shares the memory of the weights, and so overwrites them on loading.
    """
    read = {value.param for value in training.canonical.block.captures()}
    found: dict[str, list[str]] = {}
    for op in training.canonical.block.walk():
        members = [value.name for value in values_in(op.inputs.get("weight_list"))]
        if members and all(name in params for name in members):
            joined = joined_weights(members, params)
            for name in (name for name in params if name not in read and params.spec(name).shape == joined.shape):
                if name not in found or np.array_equal(params[name], joined):
                    found[name] = members
    return found


def joined_weights(names: list[str], params: Params) -> np.ndarray:
    return np.concatenate([params[name].ravel() for name in names])

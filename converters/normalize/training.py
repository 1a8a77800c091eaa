"""A program of any generation with its backward and update ops, as a canonical program."""

from __future__ import annotations

from typing import TYPE_CHECKING

from modelio.converters.normalize import desc_training, pir_training
from modelio.converters.normalize.backward import Training, is_gradient_op
from modelio.desc import ProgramDesc

if TYPE_CHECKING:
    from modelio.program import Program


def has_gradient_ops(program: Program) -> bool:
    if isinstance(program.ir, ProgramDesc):
        return any(is_gradient_op(op.type) for block in program.ir.blocks for op in block.ops)
    return any(is_gradient_op(op.name) for op in program.ir.block.walk())


def translate_training(program: Program) -> Training:
    """Every op, needed or not. Among the variables, a parameter's name stands for its value before the step."""
    if isinstance(program.ir, ProgramDesc):
        return desc_training.translate(program.ir, program.params, program.generation)
    return pir_training.translate(program.ir, program.params)

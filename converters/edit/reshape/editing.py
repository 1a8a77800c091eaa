"""Writes shapes and reshape targets into a program of any generation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from modelio.model import build, pir
from modelio.model.desc import Attr, AttrType, ProgramDesc
from modelio.model.pir import PirAttr, PirProgram
from modelio.model.program import Program


def set_input_shapes(model: Program, shapes: Mapping[str, tuple[int, ...]]) -> None:
    if isinstance(model.ir, ProgramDesc):
        for name, shape in shapes.items():
            model.ir.blocks[0].vars[name].shape = shape
        return
    for op in pir.input_ops(model.ir):
        shape = shapes[op.attrs["name"].value]
        op.results[0].type = replace(op.results[0].type, shape=shape)
        if "shape" in op.attrs:
            op.attrs["shape"] = PirAttr("intarray", list(shape))


def set_reshape_targets(model: Program, targets: Mapping[tuple[int, int], list[int]]) -> None:
    """`targets` is keyed by the block and index of an op's Origin."""
    if isinstance(model.ir, ProgramDesc):
        for (block, index), sizes in targets.items():
            desc = model.ir.blocks[block].ops[index]
            desc.attrs["shape"] = Attr(AttrType.INTS, sizes)
            desc.inputs = {slot: names if slot == "X" else [] for slot, names in desc.inputs.items()}
        return
    ops = list(model.ir.block.walk())
    last_id = max(value.id for op in ops for value in op.results)
    constants = {ops[index]: build.pir_int_array(sizes, last_id + 1 + index) for (_, index), sizes in targets.items()}
    for op, constant in constants.items():
        op.operands[1] = constant.results[0]
    for owner in model.ir.blocks():
        owner.ops = [each for op in owner.ops for each in ([constants[op], op] if op in constants else [op])]


def set_recorded_shapes(model: Program, shapes: Mapping[tuple[int, str], tuple[int, ...]]) -> None:
    """Update what the file records of inner tensors, by block and name. Other tools, and Paddle's passes, trust it."""
    if isinstance(model.ir, PirProgram):
        _set_pir_shapes(model.ir, shapes)
        return
    for (block, name), shape in shapes.items():
        var = model.ir.find_var(name, model.ir.blocks[block])
        if var and not var.persistable and var.shape is not None and len(var.shape) == len(shape):
            var.shape = shape


def _set_pir_shapes(ir: PirProgram, shapes: Mapping[tuple[int, str], tuple[int, ...]]) -> None:
    for value, name in pir.value_names(ir).items():
        if value.type.kind == "dense" and (0, name) in shapes:
            value.type = replace(value.type, shape=shapes[0, name])
    for op in ir.block.walk():
        operands = [value for value in op.operands if value]
        if op.name == "pd_op.fetch":
            op.results[0].type = replace(operands[0].type)
        elif op.name == "builtin.combine":
            op.results[0].type = replace(op.results[0].type, items=tuple(value.type for value in operands))
        elif op.name == "builtin.split":
            operands[0].type = replace(operands[0].type, items=tuple(value.type for value in op.results))
        elif op.name == "pd_op.while":
            for arg, result in zip(op.blocks[0].args, op.results):
                arg.type = replace(result.type)

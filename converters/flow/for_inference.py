"""An inference model from a program saved for training, or from one that takes its inputs from a reader."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from modelio.converters.flow import flow_of
from modelio.converters.flow.graph import (
    Flow,
    FlowValue,
    Output,
    Step,
    ancestors,
    dependents,
    is_backward,
    needed_steps,
    used_by,
)
from modelio.errors import ModelioError, ModelioWarning
from modelio.model import build
from modelio.model.desc import OpDesc, OpRole, ProgramDesc
from modelio.model.ops import NativeOp
from modelio.model.pir import PirProgram
from modelio.model.program import Program
from modelio.signatures import traits


def is_training_program(program: Program) -> bool:
    """Whether a program needs `for_inference`: it updates weights, reads from a reader, or names no outputs."""
    types = {op.type for op in program.ir.top_ops()}
    if "read" in types or not program.outputs or _lost_inputs(program):
        return True
    if not any(map(traits.is_optimizer, types)):
        return False
    # An update that an output depends on is part of what the model computes.
    flow = flow_of(program)
    needed = set(ancestors(tensor for _, tensor in flow.outputs))
    return any(traits.is_optimizer(step.type) and step not in needed for step in flow.steps)


def _lost_inputs(program: Program) -> list[str]:
    """Data that the outputs need and nothing supplies."""
    if not isinstance(program.ir, ProgramDesc):
        return []
    data = program.ir.unsupplied_data_names()
    if not data or not program.outputs:
        return []
    flow = flow_of(program)
    used = {tensor.name for tensor in used_by(ancestors(t for _, t in flow.outputs), ()) if not tensor.is_param}
    return sorted(data & used, key=lambda name: (len(name), name))


def _with_feeds(program: Program, names: Sequence[str]) -> Program:
    program = program.copy()
    assert isinstance(program.ir, ProgramDesc)
    columns = enumerate(names, len(program.ir.feed_names()))
    program.ir.top_ops()[:0] = [build.feed(name, column) for column, name in columns]
    return program


def for_inference(program: Program, outputs: Sequence[str] | None = None) -> Program:
    """Return the forward ops that compute `outputs`, in test mode, with the inputs and weights that they need.

    By default the outputs are those that the program names, or else its predictions.
    """
    model, messages = inference_part(program, outputs)
    for message in messages:
        warnings.warn(message, ModelioWarning, stacklevel=2)
    return model


def inference_part(program: Program, outputs: Sequence[str] | None = None) -> tuple[Program, list[str]]:
    """`for_inference`, with its warnings as text, for a caller that must keep them."""
    lost = _lost_inputs(program)
    flow = flow_of(_with_feeds(program, lost) if lost else program, skip=_is_update)
    if outputs is not None:
        chosen = [flow.output(name) for name in outputs]
    else:
        chosen = flow.outputs or [Output(tensor.name, tensor) for tensor in _predictions(flow)]
    if not chosen:
        raise ModelioError("The program names no outputs. Name the variables wanted; `modelio load --vars` lists them.")
    steps = needed_steps(flow, chosen)
    used = used_by(steps, chosen)
    messages = []
    if is_training_program(program):
        _refuse_gradients(steps)
        messages = _still_random(steps)
    model = flow.program_of(steps, [tensor for tensor in flow.inputs if tensor in used], chosen)
    _set_test_mode(model)
    return model, messages


def _is_update(op: NativeOp) -> bool:
    return traits.is_optimizer(op.type) or bool(op.attr("op_role", 0) & (OpRole.OPTIMIZE | OpRole.RATE_SCHEDULE))


def _refuse_gradients(steps: list[Step]) -> None:
    for step in steps:
        if is_backward(step) and step.writes:
            raise ModelioError(
                f"The outputs depend on the gradient {step.writes[0].name!r}, which an inference model does not "
                "compute. Use modelio.Executor to fetch gradients."
            )


def _still_random(steps: list[Step]) -> list[str]:
    return [
        f"Op {op.type!r} (variable {_main_result(step).name!r}) has no test mode, so it still draws random numbers."
        for step in steps
        for op in (step.op, *step.inner_ops)
        if step.writes and traits.is_random(op.type, op.settings() | traits.inference_settings(op.type))
    ]


def _predictions(flow: Flow) -> list[FlowValue]:
    """What the loss compares with the labels, which are the inputs that never reach a layer with weights."""
    end = next((number for number, step in enumerate(flow.steps) if is_backward(step)), len(flow.steps))
    forward = flow.steps[:end]
    while end < len(flow.steps) and forward and traits.is_fill(forward[-1].type):
        forward.pop()  # 3.x does not mark the gradient of the loss
    layers = ancestors(tensor for step in forward if step.params() for tensor in step.writes)
    features = used_by(layers, ())
    labelled = dependents(forward, (tensor for tensor in flow.inputs if tensor not in features))
    computed = dependents(forward, flow.inputs) & dependents(forward, (t for t in features if t.is_param))
    compared = [t for step in forward if not labelled.isdisjoint(step.reads) for t in step.reads if t not in labelled]
    if found := [tensor for tensor in dict.fromkeys(compared) if tensor in computed and not tensor.fixed_because]:
        return found
    read, fed = used_by(forward, ()), dependents(forward, flow.inputs)
    ends = [_main_result(step) for step in forward if step.writes and read.isdisjoint(step.writes)]
    return [tensor for tensor in ends if tensor in fed and not tensor.fixed_because and not tensor.overwritten]


def _main_result(step: Step) -> FlowValue:
    slots = step.op.outputs if isinstance(step.op, OpDesc) else {}
    names = slots.get(traits.main_result([slot for slot in slots if slots[slot]]) or "", [])
    return next((tensor for name in names for tensor in step.writes if tensor.name == name), step.writes[0])


def _set_test_mode(model: Program) -> None:
    if isinstance(model.ir, PirProgram):
        for block in model.ir.blocks():
            block.ops = [op for op in block.ops if op.name != "cf.tuple_push"]  # kept values for the backward pass
    for op in model.ir.walk():
        for name, value in traits.inference_settings(op.type).items():
            if name in op.attrs or (name == "is_test" and traits.has_test_mode(op.type)):
                op.set_flag(name, value)
        if traits.is_batch_norm(op.type):  # in test mode there is nothing to share between devices
            _drop_sync(op)


def _drop_sync(op: NativeOp) -> None:
    if isinstance(op, OpDesc):
        op.type = op.type.removeprefix("sync_")
    else:
        op.name = op.name.replace(".sync_", ".")

"""An inference model from a program saved for training, or from one that takes its inputs from a reader."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from modelio.converters.flow import flow_of
from modelio.converters.flow.desc_flow import attribute
from modelio.converters.flow.graph import Flow, Output, Step, Tensor, ancestors, dependents, is_random, used_by
from modelio.errors import ModelioError, ModelioWarning
from modelio.model.desc import Attr, AttrType, OpDesc, ProgramDesc
from modelio.model.pir import PirAttr, PirOp
from modelio.model.program import Program

# Bits of a legacy op's `op_role`.
_BACKWARD, _OPTIMIZE, _RATE_SCHEDULE = 0x1, 0x2, 0x10

_OPTIMIZERS = frozenset(
    "adadelta adagrad adam adamax adamw asgd average_accumulates decayed_adagrad dgc_momentum distributed_fused_lamb "
    "dpsgd ftrl fused_adam lamb lars_momentum merged_adam merged_momentum momentum nadam proximal_adagrad proximal_gd "
    "radam rmsprop rprop sgd sparse_momentum update_loss_scaling".split()
)
_BATCH_NORMS = ("batch_norm", "sync_batch_norm", "inplace_abn")
_BATCH_NORM_TEST_MODE = {"is_test": True, "use_global_stats": True, "trainable_statistics": False}


def is_training_program(program: Program) -> bool:
    """Whether a program needs `for_inference`: it updates weights, reads from a reader, or names no outputs."""
    ops = program.ir.blocks[0].ops if isinstance(program.ir, ProgramDesc) else program.ir.block.ops
    types = {_type(op) for op in ops}
    if "read" in types or not program.outputs or _lost_inputs(program):
        return True
    if types.isdisjoint(_OPTIMIZERS):
        return False
    # An update that an output depends on is part of what the model computes.
    flow = flow_of(program)
    needed = set(ancestors(tensor for _, tensor in flow.outputs))
    return any(_type(step.op) in _OPTIMIZERS and step not in needed for step in flow.steps)


def _lost_inputs(program: Program) -> list[str]:
    """Data that the outputs need and nothing supplies: 1.x's save_inference_model can prune the reader's op."""
    if not isinstance(program.ir, ProgramDesc):
        return []
    top = program.ir.blocks[0]
    data = {name for name, var in top.vars.items() if var.need_check_feed or name.startswith("read_file_")}
    data -= {name for op in top.ops for names in op.outputs.values() for name in names}
    if not data or not program.outputs:
        return []
    flow = flow_of(program)
    used = {tensor.name for tensor in used_by(ancestors(t for _, t in flow.outputs), ()) if not tensor.is_param}
    return sorted(data & used, key=lambda name: (len(name), name))


def _with_feeds(program: Program, names: Sequence[str]) -> Program:
    program = program.copy()
    assert isinstance(program.ir, ProgramDesc)
    columns = enumerate(names, len(program.ir.feed_names()))
    feeds = [OpDesc("feed", {"X": ["feed"]}, {"Out": [name]}, {"col": Attr(AttrType.INT, n)}) for n, name in columns]
    program.ir.blocks[0].ops[:0] = feeds
    return program


def for_inference(program: Program, outputs: Sequence[str] | None = None) -> Program:
    """Return the forward ops that compute `outputs`, in test mode, with the inputs and weights that they need.

    By default the outputs are those that the program names, or else its predictions.
    """
    lost = _lost_inputs(program)
    flow = flow_of(_with_feeds(program, lost) if lost else program, skip=_is_update)
    if outputs is not None:
        chosen = [Output(name, flow.find(name)) for name in outputs]
    else:
        chosen = flow.outputs or [Output(tensor.name, tensor) for tensor in _predictions(flow)]
    if not chosen:
        raise ModelioError("The program names no outputs. Name the variables wanted; `modelio load --vars` lists them.")
    steps = ancestors(tensor for _, tensor in chosen)
    used = used_by(steps, chosen)
    if is_training_program(program):
        _check_forward(steps)
    model = flow.program_of(steps, [tensor for tensor in flow.inputs if tensor in used], chosen)
    _set_test_mode(model)
    return model


def _type(op: OpDesc | PirOp) -> str:
    return op.type if isinstance(op, OpDesc) else op.name.partition(".")[2].rstrip("_")


def _role(op: OpDesc | PirOp) -> int:
    return attribute(op, "op_role", 0) if isinstance(op, OpDesc) else 0


def _is_update(op: OpDesc | PirOp) -> bool:
    return _type(op) in _OPTIMIZERS or bool(_role(op) & (_OPTIMIZE | _RATE_SCHEDULE))


def _is_backward(step: Step) -> bool:
    return "grad" in step.type.split("_")[1:] or step.type.endswith("_grad2") or bool(_role(step.op) & _BACKWARD)


def _check_forward(steps: list[Step]) -> None:
    for step in steps:
        name = step.writes[0].name
        if _is_backward(step):
            raise ModelioError(
                f"The outputs depend on the gradient {name!r}, which an inference model does not compute. "
                "Use modelio.Executor to fetch gradients."
            )
        if is_random(step) and "is_test" not in step.op.attrs:
            message = f"Op {step.type!r} (variable {name!r}) has no test mode, so it still draws random numbers."
            warnings.warn(message, ModelioWarning, stacklevel=3)


def _predictions(flow: Flow) -> list[Tensor]:
    """What the loss compares with the labels, which are the inputs that never reach a layer with weights."""
    end = next((number for number, step in enumerate(flow.steps) if _is_backward(step)), len(flow.steps))
    forward = flow.steps[:end]
    while end < len(flow.steps) and forward and forward[-1].type in ("full", "full_like", "full_int_array"):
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


def _main_result(step: Step) -> Tensor:
    slots = step.op.outputs if isinstance(step.op, OpDesc) else {}
    names = [name for slot in ("Loss", "Cost", "LogLikelihood", "Out", "Y") for name in slots.get(slot, ())]
    return next((tensor for name in names for tensor in step.writes if tensor.name == name), step.writes[0])


def _set_test_mode(model: Program) -> None:
    if isinstance(model.ir, ProgramDesc):
        for desc in (op for block in model.ir.blocks for op in block.ops):
            if "is_test" in desc.attrs or desc.type in ("dropout", *_BATCH_NORMS):
                desc.attrs["is_test"] = Attr(AttrType.BOOLEAN, True)
            if desc.type in _BATCH_NORMS:
                settings = _BATCH_NORM_TEST_MODE.items()
                desc.attrs |= {name: Attr(AttrType.BOOLEAN, value) for name, value in settings if name in desc.attrs}
                desc.type = desc.type.removeprefix("sync_")
        return
    for block in [model.ir.block, *(block for op in model.ir.block.walk() for block in op.blocks)]:
        block.ops = [op for op in block.ops if op.name != "cf.tuple_push"]  # kept values for the backward pass
    for op in model.ir.block.walk():
        mode = _BATCH_NORM_TEST_MODE if _type(op) in _BATCH_NORMS else {"is_test": True}
        op.attrs |= {name: PirAttr("bool", value) for name, value in mode.items() if name in op.attrs}
        op.name = op.name.replace(".sync_batch_norm", ".batch_norm")

"""Legacy ops with a sub-block as canonical `if` and `while`: what a block writes outside itself becomes a result."""

from __future__ import annotations

from collections import ChainMap
from typing import TYPE_CHECKING

from modelio.converters.canonical.ir import Block, Op, Slot, Value, constant
from modelio.converters.normalize.upgrade import upgrade
from modelio.converters.normalize.upgrade.legacy_op import LegacyOp
from modelio.errors import UnsupportedError

if TYPE_CHECKING:
    from modelio.converters.normalize.from_desc import Scope

_MEMORY_HINTS = "skip_eager_deletion_vars"


def _escaping(op: LegacyOp, inner: Scope) -> list[str]:
    """The outer variables that the block, or one nested in it, writes."""
    blocks, seen = [(inner.desc, ChainMap(inner.desc.vars))], {inner.desc.index}
    written: dict[str, None] = {}
    listed = op.desc.outputs.get("Out", ())
    for block, declared in blocks:
        for desc in block.ops:
            for name in (name for names in desc.outputs.values() for name in names):
                if name not in declared or declared[name].persistable or name in listed:
                    written[name] = None
            if "sub_block" in desc.attrs and (index := desc.attrs["sub_block"].value) not in seen:
                seen.add(index)
                nested = inner.program.blocks[index]
                blocks.append((nested, declared.new_child(nested.vars)))
    return list(written)


def _append_if(op: LegacyOp, condition: Value, blocks: list[Block], outputs: list[Value]) -> None:
    op.scope.block.ops.append(Op("if", {"cond": condition}, {"out": outputs}, {}, op.origin, blocks))


def _append_while(op: LegacyOp, condition: Value, carried: list[Value], body: Block, outputs: list[Value]) -> None:
    inputs: dict[str, Slot] = {"cond": condition, "carried": carried}
    op.scope.block.ops.append(Op("while", inputs, {"out": outputs}, {}, op.origin, [body]))


@upgrade("conditional_block", "conditional_block_infer")
def conditional_block(op: LegacyOp) -> None:
    """An `if` whose other branch keeps the old values. `normalize.branches` then joins it with its twin."""
    op.ignore("Cond", "Input", _MEMORY_HINTS)
    if op.attr("is_scalar_condition"):
        condition = op.input("Cond")
    else:  # IfElse: the block runs if it has rows to work on
        condition = constant(True)
        for value in op.inputs("Input"):
            filled = op.emit("logical_not", x=op.emit("is_empty", x=value))
            condition = filled if condition.const is not None else op.emit("logical_and", x=condition, y=filled)
    inner = op.scope.child(op.attr("sub_block"))
    names = _escaping(op, inner)
    kept = Block(results=[op.scope.read(name) for name in names])
    inner.translate_ops()
    inner.block.results = [inner.read(name) for name in names]
    outputs = [op.scope.fresh(name) for name in names]
    _append_if(op, condition, [inner.block, kept], outputs)
    op.scope.values.update(zip(names, outputs))


@upgrade("pylayer")
def pylayer(op: LegacyOp) -> None:
    """A static PyLayer: its first block is the forward computation."""
    op.ignore("Input")
    inner = op.scope.child(op.attr("blocks")[0])
    inner.translate_ops()
    op.scope.values.update((name, inner.read(name)) for name in _escaping(op, inner))
    op.scope.block.ops += inner.block.ops


@upgrade("select_input")
def select_input(op: LegacyOp) -> None:
    out = op.scope.fresh(op.desc.outputs["Out"][0])
    inputs = {"mask": op.input("Mask"), **{f"x{n}": value for n, value in enumerate(op.inputs("X"))}}
    op.scope.block.ops.append(Op("select_input", dict(inputs), {"out": out}, {}, op.origin))
    op.set("Out", out)


@upgrade("select_output")
def select_output(op: LegacyOp) -> None:
    mask, x, names = op.input("Mask"), op.input("X"), op.desc.outputs["Out"]
    outputs = [op.scope.fresh(name) for name in names]
    for number, (name, out) in enumerate(zip(names, outputs)):
        chosen = op.emit("equal", x=mask, y=constant(number, "int32"))
        _append_if(op, chosen, [Block(results=[x]), Block(results=[op.scope.read(name)])], [out])
    op.set("Out", *outputs)


@upgrade("while")
def while_(op: LegacyOp) -> None:
    op.ignore("X", _MEMORY_HINTS)
    condition, inner = op.input("Condition"), op.scope.child(op.attr("sub_block"))
    names = _escaping(op, inner)
    carried = [op.scope.read(name) for name in names]
    inner.block.args = [inner.fresh(name) for name in names]
    inner.values.update(zip(names, inner.block.args))
    inner.translate_ops()
    inner.block.results = [inner.read(name) for name in (op.desc.inputs["Condition"][0], *names)]
    outputs = [op.scope.fresh(name) for name in names]
    _append_while(op, condition, carried, inner.block, outputs)
    op.scope.values.update(zip(names, outputs))


@upgrade("recurrent")
def recurrent(op: LegacyOp) -> None:
    """StaticRNN: a loop over the first axis. Inside the block, an input or output's name stands for one step."""
    op.ignore("parameters", "has_states", "is_train", _MEMORY_HINTS)
    inputs, initial, names = op.inputs("inputs"), op.inputs("initial_states"), op.desc.outputs["outputs"]
    previous, current = op.attr("ex_states", []), op.attr("states", [])
    if not len(initial) == len(previous) == len(current):
        raise UnsupportedError("its lists of states differ in length")

    def in_running_order(x: Value) -> Value:
        return op.emit("flip", x=x, axis=[0]) if op.attr("reverse") else x

    inputs, zero = [in_running_order(x) for x in inputs], constant(0, "int64")
    count = op.emit("gather", x=op.emit("shape64", input=inputs[0]), index=zero, axis=0)
    inner = op.scope.child(op.attr("sub_block"))
    body = LegacyOp(op.desc, inner, op.origin)
    step, arrays = Value(dtype="int64", shape=()), [Value(kind="array") for _ in names]
    inner.block.args = [step, *map(inner.fresh, previous), *arrays]
    inner.values.update(zip(previous, inner.block.args[1:]))
    for name, x in zip(op.desc.inputs["inputs"], inputs):
        inner.values[name] = body.emit("gather", x=x, index=step, axis=0)
    inner.translate_ops()
    following = body.emit("add", x=step, y=constant(1, "int64"))
    inner.block.results = [body.emit("less_than", x=following, y=count), following, *map(inner.read, current)]
    inner.block.results += [body.emit("array_write", array=a, x=inner.read(n), i=step) for a, n in zip(arrays, names)]
    empty = [op.emit("create_array", dtype=op.scope.declared(name).dtype) for name in names]
    filled = [Value(kind="array") for _ in names]
    outputs = [Value(dtype="int64", shape=()), *(Value() for _ in initial), *filled]
    _append_while(op, op.emit("less_than", x=zero, y=count), [zero, *initial, *empty], inner.block, outputs)
    op.set("outputs", *(in_running_order(op.emit("array_to_tensor", x=a, axis=0, use_stack=True)) for a in filled))


@upgrade("rnn_memory_helper")
def rnn_memory_helper(op: LegacyOp) -> None:
    op.ignore("dtype")
    op.set("Out", op.emit("assign", x=op.input("X")))

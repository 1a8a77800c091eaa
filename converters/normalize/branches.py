"""Turns the legacy form of a choice, a block per condition and then `select_input`, into one `if`."""

from __future__ import annotations

from modelio.converters.canonical.emit import make_op
from modelio.converters.canonical.ir import Block, Op, Origin, Value, constant


def join_branches(block: Block) -> None:
    """Replace each `select_input` by `if` ops, and merge those that test one condition or its negation."""
    makers: dict[Value, Op] = {}
    ops: dict[Op, None] = {}
    latest: dict[Value, Op] = {}  # by condition, the `if` that can still move down, as nothing has read it
    for given in block.ops:
        for inner in given.blocks:
            join_branches(inner)
        for op in _select_as_if(given) if given.type == "select_input" else [given]:
            condition = _make_positive(op, makers) if op.type == "if" else None
            if condition in latest:
                del ops[latest[condition]]
                _absorb(op, latest.pop(condition))
            if latest:
                read = {makers.get(value) for value in op.reads()}
                latest = {key: other for key, other in latest.items() if other not in read}
            if condition is not None:
                latest[condition] = op
            ops[op] = None
            makers.update(dict.fromkeys(op.results(), op))
    block.ops = list(ops)


def _make_positive(op: Op, makers: dict[Value, Op]) -> Value:
    """Have an `if` test the value that its condition is a copy, cast or negation of, and return that value."""
    condition = source = op.operands()[0]
    negated = False
    while (maker := makers.get(source)) and maker.type in ("logical_not", "cast", "legacy.at_least_1d"):
        source = maker.operands()[0]
        negated ^= maker.type == "logical_not"
        if source.dtype == "bool":
            condition = source
            if negated:
                op.blocks.reverse()
                negated = False
    op.inputs["cond"] = condition
    return condition


def _select_as_if(op: Op) -> list[Op]:
    mask, *options = op.operands()
    if len(options) < 2:
        return [Op("assign", {"x": options[0] if options else Value(kind="undefined")}, op.outputs, {}, op.origin)]
    ops, chosen = [], options[0]
    for number, option in enumerate(options[1:], 1):
        test = _test(mask, number if len(options) > 2 else None, op.origin)
        result = op.results()[0] if number == len(options) - 1 else Value(kind=op.results()[0].kind)
        blocks = [Block(results=[option]), Block(results=[chosen])]
        ops += [test, Op("if", {"cond": test.results()[0]}, {"out": [result]}, {}, op.origin, blocks)]
        chosen = result
    return ops


def _test(mask: Value, number: int | None, origin: Origin) -> Op:
    out = Value(dtype="bool", shape=mask.shape)
    if number is None:
        return make_op("cast", {"x": mask, "dtype": "bool"}, {"out": out}, origin)
    return make_op("equal", {"x": mask, "y": constant(number, "int32")}, {"out": out}, origin)


def _absorb(op: Op, earlier: Op) -> None:
    for block, first in zip(op.blocks, earlier.blocks):
        _substitute(block, dict(zip(earlier.results(), first.results)))
        block.ops, block.results = first.ops + block.ops, first.results + block.results
    op.outputs, op.origin = {"out": earlier.results() + op.results()}, earlier.origin


def _substitute(block: Block, new: dict[Value, Value]) -> None:
    for op in block.ops:
        for name, slot in op.inputs.items():
            op.inputs[name] = [new.get(v, v) for v in slot] if isinstance(slot, list) else slot and new.get(slot, slot)
        for inner in op.blocks:
            _substitute(inner, new)
    block.results = [new.get(value, value) for value in block.results]

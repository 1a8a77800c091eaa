"""Drops what no result depends on: ops, and the results and loop variables of control flow."""

from __future__ import annotations

from modelio.converters.canonical.ir import Block, Op, Value
from modelio.signatures import traits


def prune(block: Block) -> None:
    needs: dict[Value | Op, list[Value | Op]] = {}
    for op in block.walk():
        _add_needs(op, needs)
    live: set[Value | Op] = set()
    pending: list[Value | Op] = [*block.results, *(op for op in block.walk() if has_effect(op))]
    while pending:
        if (item := pending.pop()) not in live:
            live.add(item)
            pending += needs.get(item, ())
    _sweep(block, live)


def has_effect(op: Op) -> bool:
    """An op that could not be translated keeps the effect of what it came from, so that it is reported."""
    return traits.has_effect(op.origin.op if op.type == "unsupported" else op.type)


def _add_needs(op: Op, needs: dict[Value | Op, list[Value | Op]]) -> None:
    needs.update((result, [op]) for result in op.results())
    needs.update((member, [op]) for inner in op.blocks for member in inner.ops)
    needs.setdefault(op, []).extend(op.operands()[:1] if op.blocks else op.operands())
    if op.type == "if":
        for inner in op.blocks:
            for out, result in zip(op.results(), inner.results):
                needs[out].append(result)
    elif op.type == "while":
        body = op.blocks[0]
        needs[op] += body.results[:1]
        for out, arg, initial, result in zip(op.results(), body.args, op.operands()[1:], body.results[1:]):
            needs[out].append(arg)
            needs[arg] = [out, initial, result]


def _sweep(block: Block, live: set[Value | Op]) -> None:
    block.ops = [op for op in block.ops if op in live]
    for op in block.ops:
        for inner in op.blocks:
            _sweep(inner, live)
        if op.blocks:
            _drop_results(op, [out in live for out in op.results()])


def _drop_results(op: Op, wanted: list[bool]) -> None:
    def kept(values: list[Value]) -> list[Value]:
        return [value for value, keep in zip(values, wanted) if keep]

    if op.type == "while":
        body = op.blocks[0]
        op.inputs["carried"] = kept(op.operands()[1:])
        body.args, body.results = kept(body.args), body.results[:1] + kept(body.results[1:])
    else:
        for inner in op.blocks:
            inner.results = kept(inner.results)
    op.outputs = {"out": kept(op.results())}

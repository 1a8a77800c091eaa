"""Checks what every pass may assume of a canonical program. What it finds is a fault of the pass before."""

from __future__ import annotations

from collections.abc import Iterator

from modelio.converters.canonical.ir import Block, Canonical, Op, Value
from modelio.errors import InternalError


def verify(canonical: Canonical) -> None:
    if violation := next(violations(canonical), None):
        raise InternalError(f"the canonical program is not valid: {violation}")


def violations(canonical: Canonical) -> Iterator[str]:
    """Each breach of the form that `canonical.ir` describes."""
    block = canonical.block
    if len(block.results) != len(canonical.output_names):
        yield f"the program has {len(block.results)} results, but {len(canonical.output_names)} output names"
    yield from _Verifier().block(block, "the program")


def _needs_definition(value: Value) -> bool:
    return value.const is None and value.param is None and value.kind != "undefined"


class _Verifier:
    def __init__(self) -> None:
        self.defined: set[Value] = set()  # anywhere so far
        self.visible: set[Value] = set()  # in the open blocks

    def block(self, block: Block, owner: str) -> Iterator[str]:
        own = list(block.args)
        yield from self.define(block.args, owner)
        for op in block.ops:
            where = f"{op.type} from {op.origin}"
            yield from self.use(op.operands(), where)
            yield from _control_flow_violations(op, where)
            for inner in op.blocks:
                yield from self.block(inner, f"a block of {where}")
            yield from self.define(op.results(), where)
            own += op.results()
        yield from self.use(block.results, owner)
        self.visible.difference_update(own)

    def define(self, values: list[Value], where: str) -> Iterator[str]:
        for value in values:
            if value in self.defined:
                yield f"{where} defines {value.name!r} a second time"
            if value.param is not None:
                yield f"{where} defines {value.name!r}, which is a parameter"
            self.defined.add(value)
            self.visible.add(value)

    def use(self, values: list[Value], where: str) -> Iterator[str]:
        for value in values:
            if _needs_definition(value) and value not in self.visible:
                yield f"{where} uses {value.name!r}, which nothing in scope has defined"


def _control_flow_violations(op: Op, where: str) -> Iterator[str]:
    results, operands = len(op.results()), len(op.operands())
    found = (operands, [(len(block.args), len(block.results)) for block in op.blocks])
    if op.type == "if":
        expected = (1, [(0, results), (0, results)])
    elif op.type == "while":
        expected = (1 + results, [(results, 1 + results)])
    else:
        expected = (operands, [])
    if found != expected:
        yield (
            f"{where} has {found[0]} operands and blocks of {found[1]} arguments and results, "
            f"where {expected[0]} and {expected[1]} are due"
        )

"""What the translations of training programs share.

A saved `*_grad` op becomes "gradient.vjp": the vector-Jacobian product of its forward op. That op reads its
operands through "gradient.watch", so that its own part of the graph can be found again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from modelio.converters.canonical.ir import Block, Canonical, Op, Origin, Value, values_in
from modelio.model import desc
from modelio.signatures import traits

GRAD = desc.GRAD
WATCH, VJP = "gradient.watch", "gradient.vjp"
NO_FORWARD_OP = "the program has no forward op that it is the gradient of"
RANDOM_IN_BRANCH = "its branch draws random numbers in a way that the backward pass cannot repeat"


@dataclass
class Training:
    """A whole program, with its backward and update ops."""

    canonical: Canonical
    updates: dict[str, Value]  # what a step leaves in each persistable variable that it writes
    loss: Value | None  # what the saved backward ops start from
    stopped: list[Value]  # what the user marked `stop_gradient`, although it comes from something trainable


def watch_op(x: Value, origin: Origin) -> Op:
    return Op(WATCH, {"x": x}, {"out": Value(x.name, x.dtype, x.shape, x.kind, x.lod_level)}, {}, origin)


def vjp_op(xs: Sequence[Value], seeds: Sequence[tuple[Value, Value]], dxs: Sequence[Value], origin: Origin) -> Op:
    """`seeds` pairs results with their gradients. One that nothing has written is zero."""
    given = [(y, dy) for y, dy in seeds if dy.kind != "undefined"]
    inputs = {"x": list(xs), "y": [y for y, _ in given], "dy": [dy for _, dy in given]}
    return Op(VJP, dict(inputs), {"dx": list(dxs)}, {}, origin)


def draws_random_numbers(ops: Sequence[Op]) -> bool:
    """Whether running these ops again would give other results."""
    return any(traits.is_random(op.type, op.settings()) for op in Block(ops=list(ops)).walk())


def differentiated_ops(block: Block) -> set[Op]:
    """The ops that lie between the operands and the results of a vector-Jacobian product."""
    ops = list(block.walk())
    places = {value: n for n, op in enumerate(ops) for value in op.results()}
    found: set[Op] = set()
    for product in (op for op in ops if op.type == VJP):
        varying = set(values_in(product.inputs["x"]))
        first = min((places.get(value, 0) for value in varying), default=0)
        last = max((places.get(value, 0) for value in values_in(product.inputs["y"])), default=0)
        for op in ops[first : last + 1]:
            if not varying.isdisjoint(op.reads()):
                varying.update(op.results())
                found.update(Block(ops=[op]).walk())
    return found

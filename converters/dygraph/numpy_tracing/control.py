"""Branches and loops that the input steers, as `if` and `while` ops."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from modelio.converters.canonical.ir import Block, Op, Origin, Slot, Value
from modelio.converters.dygraph.numpy_tracing import variables
from modelio.converters.dygraph.numpy_tracing.graph import current, refuse
from modelio.converters.dygraph.numpy_tracing.rows import Rows
from modelio.converters.dygraph.numpy_tracing.tracer import Tracer, cast, emit, lift, result_type, stored, use
from modelio.converters.dygraph.numpy_tracing.variables import DEAD, Frame, ListGrows, Merger

T = TypeVar("T")
_MOST_PASSES = 12


@dataclass(frozen=True)
class _Type:
    dtype: np.dtype[Any]
    dims: tuple[int, ...]
    weak: bool

    @staticmethod
    def common(*values: Any) -> _Type:
        """The type that holds each of some values. A scalar gains axes of size 1 beside an array."""
        sides = [lift(value) for value in values if value is not DEAD]
        rank = max(side.ndim for side in sides)
        columns = zip(*(side.dims or (1,) * rank for side in sides))
        dims = tuple(column[0] if len(set(column)) == 1 else -1 for column in columns)
        return _Type(result_type(*sides), dims, all(side.weak for side in sides))

    def new(self) -> Tracer:
        return Tracer(Value(dtype=stored(self.dtype), shape=self.dims), self.dtype, weak=self.weak)

    def holding(self, value: Any) -> Value:
        """A value of this type, defined in the current block; any will do for one that is never read."""
        x = cast(np.zeros([abs(size) for size in self.dims]) if value is DEAD else value, self.dtype)
        x = x.reshape([1] * len(self.dims)) if x.ndim < len(self.dims) else x
        return emit("assign", [x], x.dtype, x.dims).value


def truth(value: Any) -> Tracer | bool:
    """What `if value:` tests."""
    if isinstance(value, Rows):
        value = value.count
    if not isinstance(value, Tracer):
        return bool(value)
    if any(size not in (1, -1) for size in value.dims):
        raise ValueError("the truth value of an array with more than one element is ambiguous")
    return Tracer(use(cast(value.reshape(()), bool)), bool, weak=True)


def branch(frames: list[Frame], condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Trace `then() if condition else otherwise()`, with what either does to the variables."""
    test = truth(condition)
    if isinstance(test, bool):
        return then() if test else otherwise()
    return _with_growing_lists(frames, lambda holders, saved: _branch(test, (then, otherwise), holders, saved))


def loop(frames: list[Frame], condition: Callable[[], Any], body: Callable[[], None]) -> None:
    """Trace `while condition(): body()`."""
    first = lift(truth(condition()))
    _with_growing_lists(frames, lambda holders, saved: _loop(first, condition, body, holders, saved))


def _with_growing_lists(frames: list[Frame], attempt: Callable[[list[Any], list[Any]], T]) -> T:
    for _ in range(10 * _MOST_PASSES):
        holders = variables.containers(frames)
        saved = variables.contents(holders)
        try:
            return attempt(holders, saved)
        except ListGrows as growth:
            variables.restore(holders, saved)
            items = growth.items
            if not any(items is holder for holder in holders):
                break
            rows = Rows(items, growth.sample)
            variables.substitute(frames, lambda value, items=items, rows=rows: rows if value is items else value)  # type: ignore[misc]
    refuse("a list has a different length on each path", "container-mutation")


def _branch(test: Tracer, arms: tuple[Callable[[], Any], ...], holders: list[Any], saved: list[Any]) -> Any:
    graph, blocks = current(), [Block(), Block()]
    statement, results, states = graph.statement, [], []
    for block, arm in zip(blocks, arms):
        variables.restore(holders, saved)
        with graph.inside(block):
            results.append(arm())
        states.append(variables.contents(holders))
    graph.statement = statement
    outputs: list[Value] = []

    def join(*sides: Any) -> Tracer:
        common = _Type.common(*sides)
        for block, side in zip(blocks, sides):
            with graph.inside(block):
                block.results.append(common.holding(side))
        joined = common.new()
        outputs.append(joined.value)
        return joined

    merger = Merger(join, graph.blocks)
    variables.restore(holders, merger.states(holders, *states))
    result = merger.values(*results)
    graph.add(Op("if", {"cond": use(test)}, {"out": outputs}, {}, Origin("if"), blocks))
    return result


def _loop(
    first: Tracer, condition: Callable[[], Any], body: Callable[[], None], holders: list[Any], saved: list[Any]
) -> None:
    """Trace the body until the variables that it changes, and their types, stay the same from pass to pass."""
    graph, state = current(), saved
    statement = graph.statement
    carried: dict[int, Tracer] = {}  # the stand-ins for those variables at the start of a trip, by id
    for _ in range(_MOST_PASSES):
        block = Block()
        variables.restore(holders, state)
        with graph.inside(block):
            body()
            again = lift(truth(condition()))
        graph.statement = statement
        state, following, settled = _widen(holders, state, carried)
        if settled:
            break
    else:
        refuse("the types of this loop's variables keep changing", "branch-mismatch")
    initial: dict[int, Any] = {}
    Merger(lambda now, before: initial.setdefault(id(now), before), [], loop=True).states(holders, state, saved)
    stand_ins = [tracer for key, tracer in carried.items() if key in initial]
    types = [_Type.common(tracer) for tracer in stand_ins]
    with graph.inside(block):
        updates = [kind.holding(following.get(id(tracer), tracer)) for kind, tracer in zip(types, stand_ins)]
        block.results = [_Type.common(again).holding(again), *updates]
    block.args = [tracer.value for tracer in stand_ins]
    inputs: dict[str, Slot] = {"cond": _Type.common(first).holding(first)}
    inputs["carried"] = [kind.holding(initial[id(tracer)]) for kind, tracer in zip(types, stand_ins)]
    for kind, tracer in zip(types, stand_ins):  # from here on, each stands for the value after the last trip
        tracer.value = kind.new().value
    graph.add(Op("while", inputs, {"out": [tracer.value for tracer in stand_ins]}, {}, Origin("while"), [block]))
    variables.restore(holders, state)


def _widen(holders: list[Any], state: list[Any], carried: dict[int, Tracer]) -> tuple[list[Any], dict[int, Any], bool]:
    """A state for the start of a trip that also covers its end; each stand-in's next value; whether nothing changed."""
    following: dict[int, Any] = {}
    count = len(carried)

    def join(start: Any, end: Any) -> Tracer:
        common = _Type.common(start, end)
        if id(start) not in carried or id(start) in following or common != _Type.common(start):
            start = common.new()
            carried[id(start)] = start
        following[id(start)] = end
        return start

    merger = Merger(join, current().blocks, loop=True)
    widened = merger.states(holders, state, variables.contents(holders))
    return widened, following, len(carried) == count and not merger.spoiled

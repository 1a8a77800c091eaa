"""Canonical `if` and `while` as ONNX If and Loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from modelio.converters.canonical.ir import Block, Op, Value
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import active
from modelio.converters.onnx.ir.graph import Graph, Node, Tensor
from modelio.converters.onnx.library import arrays
from modelio.converters.onnx.lowering import carried
from modelio.converters.onnx.lowering.carried import Crossing, Partial, Unset

if TYPE_CHECKING:
    from modelio.converters.onnx.lowering.lower import Lowering

_COPIES = ("assign", "assign_out", "assign_array", "share_data", "memcpy", "legacy.at_least_1d")


def unset(value: Value) -> Any:
    """What stands for a value that nothing has computed."""
    g.refuse(f"it reads variable {value.name!r}, which nothing has written")


def checked(value: Value, lowered: Any) -> Any:
    """What an op gets that reads a variable: the run fails if the path taken has not written it."""
    if isinstance(lowered, Unset):
        return unset(value)
    if not isinstance(lowered, Partial):
        return lowered
    failure = f"variable {value.name!r} is read, but the branch or loop that writes it did not run"
    return g.alias(g.guard(lowered.value, lowered.is_set, failure), lowered.value.lod)


def _unchecked(lowering: Lowering, value: Value) -> Any:
    if value in lowering.values:
        return lowering.values[value]
    return Unset(value.name) if value.kind == "undefined" else lowering.read(value)


def takes(lowering: Lowering, op: Op) -> bool:
    """Whether `lower_op` is in charge: of blocks, and of ops that only hand on what may be unset."""
    if op.blocks or op.type == "legacy.merge_lod_tensor":
        return True
    return op.type in _COPIES and isinstance(_unchecked(lowering, op.operands()[0]), (Unset, Partial, *arrays.FORMS))


def lower_op(lowering: Lowering, op: Op) -> tuple[Any, ...]:
    """The results of such an op, an entry per output slot."""
    if op.type in _COPIES:
        return (_unchecked(lowering, op.operands()[0]),)
    if op.type == "legacy.merge_lod_tensor":  # a side without rows is unset, and is not read
        for value in op.operands():
            if isinstance(side := _unchecked(lowering, value), Partial):
                lowering.values[value] = side.value
        return lowering.apply_rule(op)
    condition = g.scalar(lowering.read_slot(op.inputs["cond"]), "bool")
    return (_lower_if(lowering, op, condition) if op.type == "if" else _Loop(lowering, op).lower(condition),)


def _run(lowering: Lowering, block: Block) -> list[Any]:
    for op in block.ops:
        lowering.op(op)
    return [_unchecked(lowering, value) for value in block.results]


def _lower_if(lowering: Lowering, op: Op, condition: Tensor) -> list[Any]:
    if condition.const is not None:
        return _run(lowering, op.blocks[0 if condition.const else 1])
    graphs, sides = [], []
    for block in op.blocks:
        with lowering.builder.subgraph() as graph:
            sides.append(_run(lowering, block))
        graphs.append(graph)
    crossings = [_branch_crossing(a, b, out) for a, b, out in zip(*sides, op.results(), strict=True)]
    for graph, values in zip(graphs, sides):
        with lowering.builder.subgraph() as fitting:
            graph.outputs = _parts(values, crossings)
        graph.nodes += fitting.nodes
    parts = [part for crossing in crossings for part in carried.blanks(crossing)]
    _append(Node("If", [condition], [*parts], {"then_branch": graphs[0], "else_branch": graphs[1]}))
    untyped = [b if carried.crossing_of(b) == crossing else a for a, b, crossing in zip(*sides, crossings)]
    return _values(parts, crossings, untyped)


def _append(node: Node) -> None:
    """An If or Loop that holds an assertion runs for that alone, and ONNX wants it to have a result."""
    node.is_assertion = any(inner.is_assertion for graph in node.subgraphs() for inner in graph.nodes)
    if not node.outputs:
        node.outputs = [Tensor("bool", (None,) if node.op == "Loop" else ())]
        for graph in node.subgraphs():
            graph.outputs.append(g.const(True))
    active().append(node)


def _branch_crossing(a: Any, b: Any, out: Value) -> Crossing:
    def as_recorded(crossing: Crossing) -> tuple[bool, bool]:
        return crossing.dtype == out.dtype, len(crossing.shape or ()) == len(out.shape or ())

    return carried.join(*sorted((carried.crossing_of(b), carried.crossing_of(a)), key=as_recorded))


def _parts(values: Sequence[Any], crossings: Sequence[Crossing]) -> list[Tensor]:
    return [part for value, crossing in zip(values, crossings) for part in carried.take_apart(value, crossing)]


def _values(parts: Sequence[Tensor], crossings: Sequence[Crossing], untyped: Sequence[Any]) -> list[Any]:
    remaining = iter(parts)
    return [carried.put_together(remaining, crossing, value) for crossing, value in zip(crossings, untyped)]


class _Loop:
    """Builds the body again until the types of the carried values settle."""

    def __init__(self, lowering: Lowering, op: Op) -> None:
        self.lowering, self.op, self.body = lowering, op, op.blocks[0]
        self.initial = [_unchecked(lowering, value) for value in op.operands()[1:]]
        if not len(self.initial) == len(self.body.args) == len(self.body.results) - 1:
            g.refuse("its body does not take and give the values that the loop carries")
        self.scans = [n for n in range(len(self.initial)) if self.only_grows(n)]
        self.crossings = [self.first_crossing(n) for n in range(len(self.initial))]

    def lower(self, condition: Tensor) -> list[Any]:
        if condition.const is not None and not condition.const:
            return self.initial
        start = self.op, tuple(self.crossings), tuple(self.scans)
        self.crossings, self.scans = self.lowering.settled_loops.get(start, (self.crossings, self.scans))
        for _ in range(8 + 4 * len(self.initial)):
            if (graph := self.attempt()) is not None:
                break
        else:
            g.refuse("a loop variable changes its rank or dtype at every step")
        self.lowering.settled_loops[start] = self.crossings, self.scans
        parts = [part for crossing in self.crossings for part in carried.blanks(crossing)]
        stacks = [Tensor(item.dtype, (None, *item.dims)) for item in graph.outputs[1 + len(parts) :]]
        inputs = [None, condition, *_parts(self.initial, self.crossings)]
        _append(Node("Loop", inputs, parts + stacks, {"body": graph}))
        results = _values(parts, self.crossings, self.initial)
        for n, stack in zip(self.scans, stacks):
            results[n] = arrays.Stacked(stack)
        return results

    def attempt(self) -> Graph | None:
        """The body, or None if it showed that `crossings` or `scans` had to change."""
        with self.lowering.builder.subgraph() as graph:
            step, parts = (
                Tensor("int64", ()),
                [part for crossing in self.crossings for part in carried.blanks(crossing)],
            )
            graph.inputs = [step, Tensor("bool", ()), *parts]
            state = _values(parts, self.crossings, self.initial)
            state = [arrays.Growing(step) if n in self.scans else value for n, value in enumerate(state)]
            self.lowering.values.update(zip(self.body.args, state))
            proceed, *results = _run(self.lowering, self.body)
            counters = [step, *(old for old, *rest in zip(state, results, self.initial) if _counts_steps(old, *rest))]
            scans = [n for n in self.scans if self.can_stack(n, results[n], counters)]
            crossings = [
                crossing if n in self.scans else carried.join(crossing, carried.crossing_of(results[n]))
                for n, crossing in enumerate(self.crossings)
            ]
            if (scans, crossings) != (self.scans, self.crossings):
                self.scans, self.crossings = scans, crossings
                return None
            graph.outputs = [g.scalar(checked(self.body.results[0], proceed), "bool"), *_parts(results, crossings)]
            graph.outputs += [results[n].item for n in scans]
        return graph

    def first_crossing(self, n: int) -> Crossing:
        value, readers = self.initial[n], self.lowering.readers.get(self.body.args[n], [])
        crossing = carried.crossing_of(value)
        if not readers and isinstance(value, Tensor) and value.const is not None and value.shape == ():
            return Crossing("stand-in")  # PIR starts a variable that the loop only writes as a 0-D zero
        if crossing.is_typed:
            return crossing
        # The body reads what only an earlier step can have written: the file's record is all there is to go by.
        reads = [op for op in readers if op and op.type in ("array_read", "slice_array_dense", "array_pop")]
        computes = any(op and not op.blocks and op.type not in _COPIES for op in readers)
        hint = reads[0].results()[-1] if reads else self.body.results[n + 1]
        if hint.dtype and hint.shape is not None and (reads or (computes and crossing.form != "empty array")):
            seed = Crossing("array" if reads else "tensor", hint.dtype, (None,) * len(hint.shape))
            return carried.join(crossing, seed)
        return crossing

    def only_grows(self, n: int) -> bool:
        """Whether the value is an empty array that each step writes once, and that no step reads."""
        readers, result = self.lowering.readers, self.body.results[n + 1]
        uses = [op for op in readers.get(self.body.args[n], []) if op is None or op.type != "array_length"]
        if carried.crossing_of(self.initial[n]).form != "empty array" or len(uses) != 1 or uses[0] is None:
            return False
        return uses[0].type == "array_write" and uses[0].results() == [result] and readers[result] == [None]

    def can_stack(self, n: int, grown: arrays.Growing, counters: list[Tensor]) -> bool:
        item, index = grown.item, grown.index
        if item is None or index is None or item.shape is None or item.lod or arrays.origin_of(index) not in counters:
            return False
        # Stacking demands elements of one shape, whether or not that shows now.
        users = self.lowering.readers.get(self.op.results()[n], [])
        return None not in item.shape or all(op and op.attrs.get("use_stack") for op in users)


def _counts_steps(before: Any, after: Any, initial: Any) -> bool:
    """Whether a loop variable starts at zero and goes up by one."""
    if not all(isinstance(value, Tensor) for value in (before, after, initial)) or initial.const is None:
        return False
    node = arrays.origin_of(after).node
    if initial.const.size != 1 or initial.const.item() != 0 or node is None or node.op != "Add":
        return False
    counter, amount = node.inputs
    if counter is None or amount is None or amount.const is None:
        return False
    return arrays.origin_of(counter) is before and amount.const.size == 1 and amount.const.item() == 1

"""Rewrite the user's functions so that an eager run reports its branches, loop trips and near misses."""

from __future__ import annotations

import ast
import builtins
import numbers
import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from modelio.converters.dygraph import isolate, source
from modelio.converters.dygraph.source import Place

_RECORDER = "__modelio__"
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Is": operator.is_,
    "IsNot": operator.is_not,
    "In": lambda item, items: item in items,
    "NotIn": lambda item, items: item not in items,
}
_ORDERINGS = {"Lt", "LtE", "Gt", "GtE"}
_MOST_GAPS = 32  # kept for each comparison in one run


class Site(NamedTuple):
    file: str
    line: int
    column: int
    kind: str  # "if", "loop", "assert", or a gauge: "order", "equal"

    @property
    def place(self) -> Place:
        return Place(self.file, self.line)


@dataclass
class Record:
    """What one eager run did."""

    outcomes: dict[Site, set[str]] = field(default_factory=lambda: defaultdict(set))
    # How far each comparison was from flipping: left minus right, for its lowest (0) and highest (1) element.
    gaps: dict[tuple[Site, int], list[float]] = field(default_factory=lambda: defaultdict(list))
    on_tensors: set[Site] = field(default_factory=set)
    # (site, outcome, variable, what it then held): at the end of an `if`, and "before" and "after" a loop.
    joins: set[tuple[Site, str, str, str]] = field(default_factory=set)
    lines: set[Place] = field(default_factory=set)


class Recorder:
    """Instruments functions while it is entered, and takes their reports into `record`."""

    def __init__(self, as_array: Callable[[Any], np.ndarray | None]) -> None:
        self.as_array = as_array
        self.record = Record()
        self.nodes: dict[Site, ast.AST] = {}
        self.trees: dict[str, ast.Module | None] = {}
        self._sites: list[Site] = []
        self._compiled: dict[str, dict[tuple[str, int], list[CodeType]]] = {}
        self._replaced: list[tuple[FunctionType, CodeType]] = []
        self._last: dict[tuple[int, int], str] = {}
        self._trips: dict[int, int] = {}

    def __enter__(self) -> Recorder:
        setattr(builtins, _RECORDER, self)
        return self

    def __exit__(self, *_: object) -> None:
        for function, code in reversed(self._replaced):
            function.__code__ = code
        delattr(builtins, _RECORDER)

    def instrument(self, codes: Collection[CodeType]) -> bool:
        """Give the functions that run these code objects reporting code; say whether any changed."""
        changes = {id(code): new for code in codes if (new := self._counterpart(code)) is not None}
        if not changes:
            return False
        before = len(self._replaced)
        for function in isolate.referrers(*codes):
            if isinstance(function, FunctionType) and id(function.__code__) in changes:
                self._replaced.append((function, function.__code__))
                function.__code__ = changes[id(function.__code__)]
        return len(self._replaced) > before

    def _counterpart(self, code: CodeType) -> CodeType | None:
        file = code.co_filename
        if file not in self._compiled:
            self._compiled[file] = defaultdict(list)
            self.trees[file], copy = source.parse(file), source.parse(file)
            if copy is not None:
                rewritten = ast.fix_missing_locations(_Rewriter(self, file).visit(copy))
                module = compile(rewritten, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
                for inner in source.nested_code(module):
                    self._compiled[file][inner.co_name, inner.co_firstlineno].append(inner)
        matches = self._compiled[file].get((code.co_name, code.co_firstlineno), [])
        if len(matches) != 1 or matches[0] is code or _interface(matches[0]) != _interface(code):
            return None
        return matches[0] if any(_RECORDER in inner.co_names for inner in source.nested_code(matches[0])) else None

    def add_site(self, file: str, node: ast.stmt | ast.expr, kind: str) -> int:
        self._sites.append(Site(file, node.lineno, node.col_offset, kind))
        self.nodes[self._sites[-1]] = node
        return len(self._sites) - 1

    def take(self) -> Record:
        """End a run, and hand over its record."""
        for index in list(self._trips):
            self._end_loop(index)
        record, self.record = self.record, Record()
        self._last.clear()
        return record

    # The calls that instrumented code makes:

    def test(self, index: int, value: Any) -> bool:
        site, outcome = self._sites[index], bool(value)
        if self.as_array(value) is not None:
            self.record.on_tensors.add(site)
        if site.kind != "loop":
            self._last[index, id(sys._getframe(1))] = label = "true" if outcome else "false"
            self.record.outcomes[site].add(label)
        return outcome

    def compare(self, index: int, left: Any, name: str, right: Any) -> Any:
        if name not in ("In", "NotIn"):
            self._gauge(index, left, right)
        elif isinstance(right, set | frozenset | list | tuple | dict | range) and len(right) <= 64:
            for item in right:
                self._gauge(index, left, item)
        return COMPARISONS[name](left, right)

    def _gauge(self, index: int, left: Any, right: Any) -> None:
        site = self._sites[index]
        if len(self.record.gaps.get((site, 0), ())) >= _MOST_GAPS:
            return
        sides = [np.asarray(side) if isinstance(side, numbers.Real) else self.as_array(side) for side in (left, right)]
        if sides[0] is None or sides[1] is None or any(side is None or side.dtype.kind not in "biuf" for side in sides):
            return
        try:
            with np.errstate(all="ignore"):
                gap = np.subtract(sides[0], sides[1], dtype="float64")
        except ValueError:  # the comparison itself will say so
            return
        if gap.size and np.isfinite(gap).all():
            self.record.gaps[site, 0].append(float(gap.min()))
            if gap.size > 1:
                self.record.gaps[site, 1].append(float(gap.max()))

    def enter(self, index: int, names: tuple[str, ...]) -> None:
        self._end_loop(index)
        self._trips[index] = 0
        self._join(index, "before", names, sys._getframe(1).f_locals)

    def trip(self, index: int) -> None:
        self._trips[index] = self._trips.get(index, 0) + 1

    def leave(self, index: int, names: tuple[str, ...]) -> None:
        frame = sys._getframe(1)
        outcome = "after" if self._sites[index].kind == "loop" else self._last.get((index, id(frame)), "")
        self._join(index, outcome, names, frame.f_locals)

    def chosen(self, index: int, value: Any) -> Any:
        self._join(index, self._last.get((index, id(sys._getframe(1))), ""), ("",), {"": value})
        return value

    def _join(self, index: int, outcome: str, names: tuple[str, ...], variables: Mapping[str, Any]) -> None:
        for name in names:
            held = self.kind_of(variables[name]) if name in variables else "unset"
            self.record.joins.add((self._sites[index], outcome, name, held))

    def _end_loop(self, index: int) -> None:
        if (trips := self._trips.pop(index, None)) is not None:
            self.record.outcomes[self._sites[index]].add({0: "zero", 1: "one"}.get(trips, "many"))
            self.record.gaps[self._sites[index], 0].append(trips - 1)

    def kind_of(self, value: Any) -> str:
        """What a graph must know of a value ahead of the run, in words."""
        if (array := self.as_array(value)) is not None:
            return f"a tensor of {array.dtype} with rank {array.ndim}"
        if isinstance(value, numbers.Number):
            return f"a Python {type(value).__name__}"
        if value is None or isinstance(value, str):
            return repr(value)
        if isinstance(value, tuple):
            return f"({', '.join(map(self.kind_of, value))})"
        if callable(value):
            return f"the {type(value).__name__} object at {id(value):#x}"
        return f"a {type(value).__name__}"


def _interface(code: CodeType) -> object:
    return code.co_freevars, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


class _Rewriter(ast.NodeTransformer):
    def __init__(self, recorder: Recorder, file: str) -> None:
        self.recorder, self.file = recorder, file

    def _call(self, method: str, at: ast.AST, *arguments: Any) -> ast.Call:
        function = ast.Attribute(ast.Name(_RECORDER, ast.Load()), method, ast.Load())
        nodes = [item if isinstance(item, ast.expr) else ast.Constant(item) for item in arguments]
        return ast.copy_location(ast.Call(function, nodes, []), at)

    def _statement(self, method: str, at: ast.stmt, *arguments: Any) -> ast.stmt:
        start = ast.Pass(lineno=at.lineno, end_lineno=at.lineno, col_offset=at.col_offset, end_col_offset=at.col_offset)
        return ast.copy_location(ast.Expr(self._call(method, start, *arguments)), start)

    def _tested(self, node: ast.If | ast.IfExp | ast.While | ast.Assert, kind: str) -> int:
        index = self.recorder.add_site(self.file, node, kind)
        self.generic_visit(node)
        node.test = self._call("test", node.test, index, node.test)
        return index

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        names = tuple(source.assigned_names(*node.body, *node.orelse))
        return [node, self._statement("leave", node, self._tested(node, "if"), names)]

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return self._call("chosen", node, self._tested(node, "if"), node)

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        self._tested(node, "assert")
        return node

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        return self._counted(node, self._tested(node, "loop"))

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        self.generic_visit(node)
        return self._counted(node, self.recorder.add_site(self.file, node, "loop"))

    def _counted(self, loop: ast.For | ast.While, index: int) -> list[ast.stmt]:
        names = tuple(source.assigned_names(*loop.body))
        loop.body.insert(0, self._statement("trip", loop, index))
        return [self._statement("enter", loop, index, names), loop, self._statement("leave", loop, index, names)]

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        names = [type(op).__name__ for op in node.ops]
        operands = [node.left, *node.comparators]
        # A chain evaluates its middle once, so it is split only where that is a plain name.
        if {"Is", "IsNot"} & set(names) or not all(isinstance(item, ast.Name) for item in operands[1:-1]):
            return node
        links: list[ast.expr] = []
        for left, name, right in zip(operands, names, operands[1:]):
            index = self.recorder.add_site(self.file, right, "order" if name in _ORDERINGS else "equal")
            links.append(self._call("compare", node, index, left, name, right))
        return links[0] if len(links) == 1 else ast.copy_location(ast.BoolOp(ast.And(), links), node)

"""The statement and the function that a line belongs to, and the statements that a value comes from."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from modelio.converters.dygraph import source
from modelio.converters.dygraph.source import Place

_EXITS = (ast.Break, ast.Continue, ast.Return, ast.Raise)


@dataclass(eq=False)
class Statement:
    """For a compound statement, `names` are those of its header."""

    place: Place  # of its first line
    node: ast.stmt
    parent: Statement | None
    inside: list[Statement] = field(default_factory=list)

    @property
    def last_line(self) -> int:
        return self.node.end_lineno or self.place.line

    @property
    def function(self) -> Statement | None:
        return next((outer for outer in self.outwards() if isinstance(outer.node, ast.FunctionDef)), None)

    def outwards(self) -> Iterator[Statement]:
        """Itself, then the statements around it."""
        yield self
        if self.parent is not None:
            yield from self.parent.outwards()

    def walk(self) -> Iterator[Statement]:
        """Itself, then the statements within it."""
        yield self
        for inner in self.inside:
            yield from inner.walk()

    def names(self) -> set[str]:
        """The variables that it reads. An attribute of `self` counts as one."""
        nodes = list(self._expressions())
        if not isinstance(self.node, ast.AugAssign):
            nodes = [node for node in nodes if not _is_stored(node)]
        return set(filter(None, map(_variable, nodes)))

    def changed_names(self) -> set[str]:
        """The variables that it assigns, or may change."""
        if isinstance(self.node, ast.Expr | ast.Delete):
            return self.names()
        return set(filter(None, map(_root_variable, filter(_is_stored, self._expressions()))))

    def _expressions(self) -> Iterator[ast.AST]:
        for child in ast.iter_child_nodes(self.node):
            if not isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case):
                yield from ast.walk(child)


class Statements:
    """Parses each file once."""

    def __init__(self) -> None:
        self._by_line: dict[str, dict[int, Statement]] = {}

    def at(self, place: Place | None) -> Statement | None:
        """The innermost statement that spans a line."""
        if place is None:
            return None
        if place.file not in self._by_line:
            self._by_line[place.file] = {}
            if (tree := source.parse(place.file)) is not None:
                self._index(place.file, tree, None)
        return self._by_line[place.file].get(place.line)

    def start(self, place: Place | None) -> Place | None:
        statement = self.at(place)
        return place if statement is None else statement.place

    def function(self, place: Place | None) -> Statement | None:
        statement = self.at(place)
        return None if statement is None else statement.function

    def _index(self, file: str, node: ast.AST, parent: Statement | None) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.stmt):
                first = source.first_line(child)
                statement = Statement(Place(file, first), child, parent)
                if parent is not None:
                    parent.inside.append(statement)
                self._by_line[file].update(dict.fromkeys(range(first, statement.last_line + 1), statement))
                self._index(file, child, statement)
            elif isinstance(child, ast.ExceptHandler | ast.match_case):
                self._index(file, child, parent)


def origins(
    targets: Collection[Statement], names: set[str], settled: Mapping[Place, Collection[str]]
) -> tuple[set[Statement], set[str]]:
    """The statements of a function that feed or steer what `targets` read as `names`, and all the names involved.

    `settled` holds the variables that are known to be right where a statement reads them. Those are not followed.
    """
    found, names = set(targets), set(names)
    function = next((target.function for target in targets), None)
    if function is None:
        return found, names
    horizon = max(_horizon(target) for target in targets)
    earlier = [statement for statement in function.walk() if statement.place.line <= horizon]
    returns = [statement for statement in earlier if isinstance(statement.node, ast.Return)]
    guards = {statement.parent for statement in returns if statement.parent and statement.function is function}
    while True:
        steering = {
            outer for statement in found | guards for outer in statement.outwards() if outer.function is function
        }
        loops = {outer for outer in steering if isinstance(outer.node, ast.For | ast.While)}
        exits = {inner for loop in loops for inner in loop.walk() if isinstance(inner.node, _EXITS)}
        feeding = {statement for statement in earlier if statement.changed_names() & names}
        new = (steering | exits | feeding) - found - {function}
        if not new:
            return found, names
        found |= new
        for statement in new:
            names |= statement.names().difference(settled.get(statement.place, ()))


def _horizon(target: Statement) -> int:
    """The last line that can run before a statement does."""
    loops = [outer for outer in target.outwards() if isinstance(outer.node, ast.For | ast.While)]
    return max(statement.last_line for statement in [target, *loops])


def _is_stored(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _variable(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "self":
        return f"self.{node.attr}"
    if isinstance(node, ast.Name) and node.id != "self":
        return node.id
    return None


def _root_variable(node: ast.AST) -> str | None:
    while _variable(node) is None and isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return _variable(node)

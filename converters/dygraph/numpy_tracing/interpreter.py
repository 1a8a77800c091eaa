"""Runs a function's statements one by one, so that `if`, `while` and `for` on traced values reach the graph.

Python itself evaluates the expressions. `break`, `continue` and `return` set the frame's exit, and the statements
after one that may have done so run under a branch on it.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from modelio.converters.dygraph import source
from modelio.converters.dygraph.instrument import COMPARISONS
from modelio.converters.dygraph.numpy_tracing import calls, control, indexing, variables
from modelio.converters.dygraph.numpy_tracing.expressions import INTERPRETER, compile_expression
from modelio.converters.dygraph.numpy_tracing.graph import current, refuse
from modelio.converters.dygraph.numpy_tracing.tracer import (
    RULES,
    Tracer,
    Unusable,
    call_rule,
    is_arraylike,
    is_traced,
    lift,
)
from modelio.converters.dygraph.numpy_tracing.variables import DEAD, EXIT, RESULT, Exit, Frame, Jump
from modelio.converters.dygraph.source import FunctionNode, Place

_MOST_TRIPS = 100_000  # unrolled, of a `while` that the input does not steer
_MOST_GUARDED_TRIPS = 16  # unrolled, of a `range` that the input may leave early
_MOST_NESTED_CALLS = 24
_NOT_INTERPRETED = (ast.Yield, ast.YieldFrom, ast.Await, ast.Global, ast.Nonlocal, ast.Match, ast.TryStar)
_OPERATORS = {"Div": "truediv", "Mult": "mul", "MatMult": "matmul", "BitAnd": "and", "BitOr": "or", "BitXor": "xor"}


class Interpreter:
    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self._trees: dict[str, ast.Module | None] = {}
        self._definitions: dict[CodeType, FunctionNode | None] = {}
        self._compiled: dict[tuple[ast.expr, bool], CodeType] = {}

    # What rewritten expressions call:

    slice = slice

    def truth(self, value: Any) -> Tracer | bool:
        test = control.truth(value)
        if isinstance(test, Tracer):
            current().conditions.add(current().line())
        return test

    def read(self, value: Any, name: str) -> Any:
        if isinstance(value, Unusable):
            value.refuse(f"`{name}`")
        return value

    def negate(self, test: Any) -> Any:
        return ~test if isinstance(test, Tracer) else not test

    def choose(self, test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        result = control.branch(self.frames, test, then, otherwise)
        if isinstance(result, Unusable):
            result.refuse("this expression")
        return result

    def both(self, left: Any, right: Callable[[], Any]) -> Any:
        return self.choose(left, right, lambda: left)

    def either(self, left: Any, right: Callable[[], Any]) -> Any:
        return self.choose(left, lambda: left, right)

    def compare(self, left: Any, name: str, later: Callable[[], Any], *rest: Any) -> Any:
        right = later()
        if name in ("In", "NotIn") and (isinstance(left, Tracer) or isinstance(right, Tracer)):
            items = right if isinstance(right, Tracer | np.ndarray) else list(right)
            result = np.isin(lift(left), items, invert=name == "NotIn").item()
        elif name in ("Eq", "NotEq") and type(left) is type(right) is tuple and is_traced([left, right]):
            same = len(left) == len(right) and functools.reduce(operator.and_, map(operator.eq, left, right))
            result = same if name == "Eq" else self.negate(same)
        else:
            result = COMPARISONS[name](left, right)
        return self.both(result, lambda: self.compare(right, *rest)) if rest else result

    def comprehend(self, iterable: Any, make: Callable[[Any], Any], keep: Callable[[Any], Any], is_list: bool) -> Any:
        trips = calls.trips(iterable)
        if trips is None:
            items = (make(item) for item in iterable if keep(item))
            return list(items) if is_list else items
        state: dict[str, Any] = {"trip": 0, "items": []}
        frames = [*self.frames, Frame("", state, set(state))]

        def body() -> None:
            item = trips.item(state["trip"])
            state["trip"] += 1
            control.branch(frames, keep(item), lambda: state["items"].append(make(item)), lambda: None)

        control.loop(frames, lambda: state["trip"] < trips.count, body)
        return state["items"]

    def getitem(self, container: Any, index: Any) -> Any:
        is_table = (
            isinstance(container, list | tuple) and isinstance(index, Tracer) and all(map(is_arraylike, container))
        )
        if is_table:
            item = lift(container)[index]
            return item.item() if all(lift(entry).weak for entry in container) else item
        if (container is np.r_ or container is np.c_) and is_traced(index):
            parts = [RULES[np.atleast_1d](part) for part in (index if isinstance(index, tuple) else [index])]
            return np.concatenate(parts) if container is np.r_ else np.column_stack(parts)
        if isinstance(container, np.ndarray) and is_traced(index):
            container = lift(container)
        return self.read(container[index], "this item")

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function is super and not args:
            namespace = self.frames[-1].namespace
            return super(namespace["__class__"], namespace["<self>"])
        out = kwargs.get("out")
        if isinstance(out, Tracer | np.ndarray) and function in RULES and self._must_trace(args, out):
            result = call_rule(function, *args, **(kwargs | {"out": None}))
            new = indexing.updated(out, ..., result)
            variables.overwrite(self.frames, out, new)
            return new
        if (replacement := calls.replacement(function, args, kwargs)) is not None:
            return replacement(*args, **kwargs)
        if isinstance(function, functools.partial):
            return self.call(function.func, *function.args, *args, **(function.keywords | kwargs))
        if isinstance(function, MethodType):
            return self.call(function.__func__, function.__self__, *args, **kwargs)
        if isinstance(type(function).__call__, FunctionType):
            return self.call(type(function).__call__, function, *args, **kwargs)
        if isinstance(function, FunctionType) and (node := self._definition(function)) is not None:
            return self._run(function, node, args, kwargs)
        return function(*args, **kwargs)

    # Functions:

    def _definition(self, function: FunctionType) -> FunctionNode | None:
        """The syntax tree of a function of the user's. Any other runs as it is, and cannot branch on arrays."""
        code = function.__code__
        if code not in self._definitions:
            node = None
            if source.is_user_code(code, function.__globals__) and INTERPRETER not in code.co_names:
                if code.co_filename not in self._trees:
                    self._trees[code.co_filename] = source.parse(code.co_filename)
                tree = self._trees[code.co_filename]
                node = source.node_of(code, tree) if tree is not None else None
            self._definitions[code] = node if node is not None and all(map(_can_interpret, ast.walk(node))) else None
        return self._definitions[code]

    def _run(self, function: FunctionType, node: FunctionNode, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if len(self.frames) >= _MOST_NESTED_CALLS:
            refuse(f"calls nest more than {_MOST_NESTED_CALLS} deep; write a recursion on the input as a loop")
        bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
        bound.apply_defaults()
        code, graph = function.__code__, current()
        names = {*code.co_varnames, *code.co_cellvars}
        namespace = {name: value for name, value in function.__globals__.items() if name not in names}
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with contextlib.suppress(ValueError):  # an empty cell
                namespace[name] = cell.cell_contents
        namespace |= {"<self>": args[0] if args else None, INTERPRETER: self, EXIT: Exit.of(Jump.NONE), RESULT: DEAD}
        self.frames.append(Frame(code.co_filename, namespace | bound.arguments, names))
        statement, graph.statement = graph.statement, Place(code.co_filename, node.lineno)
        try:
            if isinstance(node, ast.Lambda):
                return self._evaluate(node.body)
            self._block([*node.body, ast.copy_location(ast.Return(None), node)])
            return self.read(self._variables[RESULT], "the result")
        finally:
            self.frames.pop()
            graph.statement = statement

    @property
    def _variables(self) -> dict[str, Any]:
        return self.frames[-1].namespace

    @property
    def _exit(self) -> Exit:
        return self._variables[EXIT]

    def _set_exit(self, possible: frozenset[Jump], code: Any) -> None:
        self._variables[EXIT] = Exit(possible, code) if len(possible) > 1 else Exit.of(min(possible))

    def _evaluate(self, node: ast.expr, *, test: bool = False) -> Any:
        if (node, test) not in self._compiled:
            self._compiled[node, test] = compile_expression(node, self.frames[-1].file, test=test)
        return eval(self._compiled[node, test], self._variables)

    # Statements:

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for position, statement in enumerate(statements):
            if self._exit.possible != {Jump.NONE}:
                self._unless_exited(functools.partial(self._block, statements[position:]))
                return
            current().statement = Place(self.frames[-1].file, statement.lineno)
            getattr(self, f"_on_{type(statement).__name__.lower()}", self._as_python)(statement)

    def _unless_exited(self, action: Callable[[], Any], skipped: Any = None) -> Any:
        before = self._exit
        if Jump.NONE not in before.possible:
            return skipped

        def go_on() -> Any:
            self._variables[EXIT] = Exit.of(Jump.NONE)
            return action()

        def skip() -> Any:
            self._set_exit(before.possible - {Jump.NONE}, before.code)
            return skipped

        return control.branch(self.frames, before.code == 0, go_on, skip)

    def _land(self, jump: Jump) -> None:
        """The place that a `break` or `continue` jumps to."""
        before = self._exit
        if jump in before.possible:
            self._set_exit(before.possible - {jump} | {Jump.NONE}, before.code * (before.code != int(jump)))

    def _as_python(self, statement: ast.stmt) -> None:
        exec(compile(ast.Module([statement], []), self.frames[-1].file, "exec", dont_inherit=True), self._variables)

    def _on_expr(self, statement: ast.Expr) -> None:
        call = statement.value
        if (
            (
                isinstance(call, ast.Call)
                and getattr(call.func, "attr", "") == "sort"
                and isinstance(call.func, ast.Attribute)
            )
            and isinstance(call.func.value, ast.Name)
            and isinstance(x := self._evaluate(call.func.value), Tracer)
        ):
            options = {str(item.arg): self._evaluate(item.value) for item in call.keywords}
            variables.overwrite(self.frames, x, lift(np.sort(x, *map(self._evaluate, call.args), **options)))
            return
        self._evaluate(call)

    def _on_return(self, statement: ast.Return) -> None:
        self._variables[RESULT] = None if statement.value is None else self._evaluate(statement.value)
        self._variables[EXIT] = Exit.of(Jump.RETURN)

    def _on_break(self, _statement: ast.Break) -> None:
        self._variables[EXIT] = Exit.of(Jump.BREAK)

    def _on_continue(self, _statement: ast.Continue) -> None:
        self._variables[EXIT] = Exit.of(Jump.CONTINUE)

    def _on_assert(self, statement: ast.Assert) -> None:
        # A graph cannot raise. The verdict decides whether that matters.
        if self._evaluate(statement.test, test=True) is False:
            self._as_python(statement)

    def _on_raise(self, statement: ast.Raise) -> None:
        if len(current().blocks) > 1:
            refuse("the input decides whether this is raised", "raise-or-assert")
        self._as_python(statement)

    def _on_if(self, statement: ast.If) -> None:
        test, arms = self._evaluate(statement.test, test=True), (statement.body, statement.orelse)
        raises = [bool(arm) and isinstance(arm[-1], ast.Raise) for arm in arms]
        if isinstance(test, Tracer) and any(raises):  # an assertion, written out
            test = not raises[0]
        control.branch(self.frames, test, *(functools.partial(self._block, arm) for arm in arms))

    def _on_while(self, statement: ast.While) -> None:
        test = functools.partial(self._evaluate, statement.test, test=True)
        for _ in range(_MOST_TRIPS):
            outcome = self._exit.possible == {Jump.NONE} and test()
            if outcome is not True:
                break
            self._trip(statement)
        else:
            refuse(f"this loop does not end in {_MOST_TRIPS:,} trips", "loop-semantics")
        if isinstance(outcome, Tracer) or len(self._exit.possible) > 1:
            self._graph_loop(statement, test, lambda: None)
            if getattr(statement.test, "value", None) and len(self._exit.possible) > 1:  # `while True` ends in a jump
                self._set_exit(self._exit.possible - {Jump.NONE}, self._exit.code)
        self._finish_loop(statement)

    def _on_for(self, statement: ast.For) -> None:
        iterable = self._evaluate(statement.iter)
        trips = calls.trips(iterable)
        for position, item in enumerate(iterable if trips is None else ()):
            if Jump.NONE not in self._exit.possible:
                break
            if (
                len(self._exit.possible) > 1
                and isinstance(iterable, range)
                and iterable[position + _MOST_GUARDED_TRIPS :]
            ):
                trips = calls.traced_range(item, iterable.stop, iterable.step)
                break
            self._unless_exited(functools.partial(self._trip, statement, item))
        if trips is not None:
            counter, count, item_at = f"<trip {statement.lineno}>", trips.count, trips.item
            self._variables[counter] = 0

            def advance() -> None:
                self._assign(statement.target, item_at(self._variables[counter]))
                self._variables[counter] += 1

            self._graph_loop(statement, lambda: self._variables[counter] < count, advance)
            del self._variables[counter]
        self._finish_loop(statement)

    def _trip(self, loop: ast.For | ast.While, *item: Any) -> None:
        if item and isinstance(loop, ast.For):
            self._assign(loop.target, item[0])
        self._block(loop.body)
        self._land(Jump.CONTINUE)

    def _graph_loop(self, loop: ast.For | ast.While, test: Callable[[], Any], advance: Callable[[], None]) -> None:
        def body() -> None:
            self._variables[EXIT] = Exit.of(Jump.NONE)
            advance()
            self._trip(loop)

        current().statement = Place(self.frames[-1].file, loop.lineno)
        control.loop(self.frames, lambda: self._unless_exited(test, False), body)

    def _finish_loop(self, loop: ast.For | ast.While) -> None:
        completed = self._exit.code == 0 if Jump.NONE in self._exit.possible else False
        self._land(Jump.BREAK)
        if loop.orelse:
            control.branch(self.frames, completed, functools.partial(self._block, loop.orelse), lambda: None)

    def _on_with(self, statement: ast.With) -> None:
        with contextlib.ExitStack() as stack:
            for item in statement.items:
                value = stack.enter_context(self._evaluate(item.context_expr))
                if item.optional_vars is not None:
                    self._assign(item.optional_vars, value)
            self._block(statement.body)

    def _on_try(self, statement: ast.Try) -> None:
        try:
            self._block(statement.body)
        except Exception as error:
            matches = (h for h in statement.handlers if h.type is None or isinstance(error, self._evaluate(h.type)))
            if (handler := next(matches, None)) is None:
                raise
            self._variables[handler.name or "<error>"] = error
            self._block(handler.body)
        else:
            self._block(statement.orelse)
        finally:
            if statement.finalbody:
                pending, self._variables[EXIT] = self._exit, Exit.of(Jump.NONE)
                self._block(statement.finalbody)
                self._unless_exited(lambda: self._variables.update({EXIT: pending}))

    # Assignments:

    def _on_assign(self, statement: ast.Assign) -> None:
        value = self._evaluate(statement.value)
        for target in statement.targets:
            self._assign(target, value)

    def _on_annassign(self, statement: ast.AnnAssign) -> None:
        if statement.value is not None:
            self._assign(statement.target, self._evaluate(statement.value))

    def _on_augassign(self, statement: ast.AugAssign) -> None:
        target, kind = statement.target, type(statement.op).__name__
        name = _OPERATORS.get(kind, kind.lower())
        old, operand = self._evaluate(_loading(target)), self._evaluate(statement.value)
        is_array = isinstance(old, np.ndarray) or (isinstance(old, Tracer) and old.ndim > 0)
        if not is_array or not self._must_trace(old, operand):
            self._assign(target, getattr(operator, f"__i{name}__")(old, operand))
            return
        new = getattr(operator, f"__{name}__")(lift(old), operand).astype(old.dtype)
        if not isinstance(target, ast.Subscript) or isinstance(self._evaluate(target.value), list | dict):
            variables.overwrite(self.frames, old, new)
        self._assign(target, new)

    def _must_trace(self, *values: Any) -> bool:
        """Whether a change to an array belongs in the graph, and not in the array that we hold."""
        return is_traced(list(values)) or len(current().blocks) > 1

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self._variables[target.id] = value
        elif isinstance(target, ast.Attribute):
            setattr(self._evaluate(target.value), target.attr, value)
        elif isinstance(target, ast.Subscript):
            self._store(target, value)
        elif isinstance(target, ast.Tuple | ast.List):
            for item, part in zip(target.elts, _unpacked(target, value), strict=True):
                self._assign(item.value if isinstance(item, ast.Starred) else item, part)

    def _store(self, target: ast.Subscript, value: Any) -> None:
        container, index = self._evaluate(target.value), self._evaluate(target.slice)
        if not isinstance(container, Tracer | np.ndarray) or not self._must_trace(container, index, value):
            container[index] = value
            return
        new, outer = indexing.updated(container, index, value), target.value
        if isinstance(outer, ast.Subscript) and isinstance(self._evaluate(outer.value), Tracer | np.ndarray):
            if container.base is not None:  # `y[0][1] = 2` writes through a view
                self._store(outer, new)
        else:
            variables.overwrite(self.frames, container, new)


def _can_interpret(node: ast.AST) -> bool:
    attribute = getattr(node, "attr", "")
    is_mangled = attribute.startswith("__") and not attribute.endswith("__")
    return not is_mangled and not isinstance(node, _NOT_INTERPRETED)


@functools.lru_cache(maxsize=1024)
def _loading(target: ast.expr) -> ast.expr:
    """The expression that reads an assignment's target."""
    fields: dict[str, Any] = {name: ast.Load() if name == "ctx" else value for name, value in ast.iter_fields(target)}
    return ast.copy_location(type(target)(**fields), target)


def _unpacked(target: ast.Tuple | ast.List, value: Any) -> list[Any]:
    count = len(target.elts)
    star = next((position for position, item in enumerate(target.elts) if isinstance(item, ast.Starred)), None)
    if star is None:
        return [value[position] for position in range(count)] if calls.trips(value) is not None else list(value)
    items = list(value)
    end = len(items) - (count - star - 1)
    return [*items[:star], items[star:end], *items[end:]]

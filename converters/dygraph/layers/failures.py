"""What an exception of Paddle's converter says about the user's code."""

from __future__ import annotations

import ast
import re
import traceback

from paddle.jit.dy2static.error import ERROR_DATA

from modelio.converters.dygraph import source
from modelio.converters.dygraph.kinds import Suspect
from modelio.converters.dygraph.layers.conversion_hooks import ConversionHooks
from modelio.converters.dygraph.source import Place
from modelio.converters.dygraph.statements import Statement, Statements

_BOOKKEEPING = re.compile(r"/pir/(include|src)/core/")
_RETURN_FIX = "if the `return` in the loop is the cause: assign the result, `break`, and return after the loop"
_WHILE_FIX = "make the condition a tensor from the start: `done = paddle.to_tensor(False)`, `while not done:`"
_ITEMS_FIX = "run every trip, and keep the first result with `paddle.where(done, x, new_x)`"


def may_be_chance(error: BaseException) -> bool:
    """Whether the error comes from the IR's own bookkeeping, which reads freed memory."""
    return bool(_BOOKKEEPING.search(str(error)))


def suspect_of(error: BaseException, hooks: ConversionHooks) -> Suspect:
    statements = Statements()
    if hooks.stopped_loop and (loop := _loop_around(hooks.stopped_loop, statements)) is not None:
        return _loop_exit(loop, hooks, statements)
    error = _original(error)
    frames = getattr(getattr(error, ERROR_DATA, None), "origin_traceback", None)
    frames = frames or traceback.extract_tb(error.__traceback__)
    place = hooks.lines.innermost([Place(frame.filename, frame.lineno or 0) for frame in reversed(frames)])
    fix = _RETURN_FIX if _is_near_return_in_loop(statements.at(place)) else ""
    return Suspect("capture-failed", place, f"Paddle's converter failed: {source.describe(error)}", fix=fix)


def _original(error: BaseException) -> BaseException:
    """Paddle wraps an error once for each level of its converter; the first is the user's."""
    context = error.__context__
    while context is not None:
        if hasattr(context, ERROR_DATA):
            error = context
        context = context.__context__
    return error


def _loops_around(statement: Statement) -> list[Statement]:
    function = statement.function
    around = [outer for outer in statement.outwards() if outer.function is function]
    return [outer for outer in around if isinstance(outer.node, ast.For | ast.While)]


def _loop_around(body: list[Place], statements: Statements) -> Statement | None:
    """The innermost loop that spans the lines of a loop's body, and is more than a part of that body."""
    first = statements.at(body[0])
    if first is None:
        return None
    loops = [loop for loop in _loops_around(first) if loop.last_line >= body[-1].line]
    return next(filter(_exits, loops), None) or next(iter(loops), None)


def _exits(loop: Statement) -> list[Statement]:
    return [
        inner
        for inner in loop.walk()
        if inner.function is loop.function
        and (
            isinstance(inner.node, ast.Return)
            or (isinstance(inner.node, ast.Break) and _loops_around(inner)[0] is loop)
        )
    ]


def _loop_exit(loop: Statement, hooks: ConversionHooks, statements: Statements) -> Suspect:
    fix = ""
    if isinstance(loop.node, ast.While):
        fix = _WHILE_FIX
    elif isinstance(loop.node, ast.For):
        fix = _range_fix(loop.node) or _ITEMS_FIX
    exits = _exits(loop)
    if not exits:
        return Suspect(
            "loop-exit", loop.place, "this condition is a Python value at first, and a tensor later", fix=fix
        )
    branches = set(map(statements.at, hooks.conditions))
    chosen = next((exit for exit in exits if not branches.isdisjoint(exit.outwards())), exits[0])
    word = "break"
    if isinstance(chosen.node, ast.Return):
        word, fix = "return", f"{fix}; and `break`, to return after the loop"
    message = f"a tensor decides this `{word}`, but the loop at line {loop.place.line} runs on Python values"
    return Suspect("loop-exit", chosen.place, message, fix=fix)


def _range_fix(loop: ast.For) -> str | None:
    if not isinstance(loop.iter, ast.Call) or ast.unparse(loop.iter.func) != "range":
        return None
    bounds = list(map(ast.unparse, loop.iter.args))
    stop = min(1, len(bounds) - 1)
    bounds[stop] = f"paddle.full([], {bounds[stop]}, 'int64')"
    return f"give the loop a tensor as its bound: `for {ast.unparse(loop.target)} in range({', '.join(bounds)}):`"


def _is_near_return_in_loop(statement: Statement | None) -> bool:
    if statement is None:
        return False
    return any(isinstance(exit.node, ast.Return) for loop in _loops_around(statement) for exit in _exits(loop))

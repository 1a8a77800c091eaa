"""Whatever can be called, in a form that Paddle's converter takes."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import paddle
from paddle.jit.dy2static import convert_call_func
from paddle.jit.dy2static.program_translator import StaticFunction

from modelio.converters.dygraph import reach, source


def undecorated(function: Any) -> Any:
    return function.dygraph_function if isinstance(function, StaticFunction) else function


def forward_of(model: Any) -> Callable[..., Any]:
    """The function whose parameters a call of the model fills."""
    if isinstance(model, functools.partial):
        return functools.partial(forward_of(model.func), *model.args, **model.keywords)
    if isinstance(model, paddle.DataParallel):
        return forward_of(model._layers)
    return undecorated(model.forward if isinstance(model, paddle.nn.Layer) else model)


def declared_spec(model: Any) -> Any:
    """The input spec of `@paddle.jit.to_static`, or None."""
    function = model.forward if isinstance(model, paddle.nn.Layer) else model
    return function._input_spec if isinstance(function, StaticFunction) else None


def converted(model: Any, folder: Path) -> Callable[..., Any]:
    """Paddle's `convert_call` alone would leave a lambda, a partial and a local function as they are."""
    model = undecorated(model)
    if isinstance(model, functools.partial):
        return functools.partial(converted(model.func, folder), *model.args, **model.keywords)
    if isinstance(model, paddle.DataParallel):
        return converted(model._layers, folder)
    if isinstance(model, paddle.nn.Layer) and isinstance(model.forward, StaticFunction):
        model.forward = undecorated(model.forward)  # it would impose its own input spec
    if isinstance(model, paddle.nn.Layer) and not _has_source(model.forward):
        return model
    if not isinstance(model, FunctionType):
        return convert_call_func.convert_call(model)
    if model.__code__.co_name == "<lambda>":
        return _converted_lambda(model, folder)
    return convert_call_func.convert_to_static(model) if _has_source(model) else model


def _has_source(function: Callable[..., Any]) -> bool:
    try:
        inspect.getsource(function)
    except (OSError, TypeError):
        return False
    return True


def tolerant(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Paddle garbles some functions, such as a decorator with `nonlocal`. Those run as they are, under the hooks."""

    def convert_or_keep(function: Any) -> Any:
        try:
            return convert(function)
        except SyntaxError:
            return getattr(function, "__func__", function)

    return convert_or_keep


def _converted_lambda(function: FunctionType, folder: Path) -> Callable[..., Any]:
    """Paddle converts only a `def`, so the lambda is written as one. Without its source it stays as it is."""
    node = _lambda_node(function.__code__)
    if node is None:
        return function
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    path = folder / "lambda_.py"
    path.write_text(f"def _lambda({ast.unparse(node.args)}):\n    return {ast.unparse(node.body)}\n", "utf-8")
    namespace = function.__globals__ | reach.closure_of(function)
    exec(compile(path.read_bytes(), path, "exec"), namespace)
    definition = convert_call_func.convert_to_static(namespace["_lambda"])

    def with_defaults(*args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        return definition(*bound.args, **bound.kwargs)

    return with_defaults


def _lambda_node(code: CodeType) -> ast.Lambda | None:
    """Of several on a line, the innermost whose body spans all of the code's instructions."""
    tree = source.parse(code.co_filename)
    if tree is None:
        return None
    starts = [(line, column) for line, _, column, end in code.co_positions() if line and column is not None and end]
    matches = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Lambda)
        and node.lineno == code.co_firstlineno
        and (node.lineno, node.col_offset) <= min(starts, default=(0, 0))
        and max(starts) <= (node.end_lineno, node.end_col_offset)
        and [item.arg for item in (*node.args.posonlyargs, *node.args.args)] == [*code.co_varnames[: code.co_argcount]]
    ]
    return matches[-1] if matches else None

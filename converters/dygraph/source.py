"""The user's own code: which frames belong to it, and its text."""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

_FRAMEWORKS = ("paddle", "numpy", "modelio", "ml_dtypes", "decorator")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_PADDLE_SUMMARY = re.compile(r"(\w+Error: )?\([A-Z]\w+\) |(InvalidArgument|OutOfRange|NotFound|Unimplemented)Error: ")
_PADDLE_SOURCE = re.compile(r" \(at \S+:\d+\)")
FunctionNode = ast.FunctionDef | ast.Lambda


class Place(NamedTuple):
    file: str
    line: int

    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()


def is_framework(frame: FrameType) -> bool:
    """Whether a frame is Paddle's, NumPy's or ours."""
    return _is_framework_module(frame.f_globals)


def _is_framework_module(namespace: Mapping[str, Any]) -> bool:
    return str(namespace.get("__name__")).partition(".")[0] in _FRAMEWORKS


def is_framework_object(value: object) -> bool:
    """Whether a value's class is Paddle's, NumPy's or ours, or derives from one that is."""
    return any(kind.__module__.partition(".")[0] in _FRAMEWORKS for kind in type(value).__mro__)


def is_user(frame: FrameType) -> bool:
    """Whether a frame runs the model's code, which includes third-party model libraries."""
    return is_user_code(frame.f_code, frame.f_globals)


def is_user_code(code: CodeType, namespace: Mapping[str, Any]) -> bool:
    return may_be_user_file(code.co_filename) and not _is_framework_module(namespace)


@functools.cache
def may_be_user_file(file: str) -> bool:
    """False for the standard library."""
    if file.startswith("<frozen"):
        return False
    return not file.startswith(_STANDARD_LIBRARY) or "site-packages" in file


def user_places(stack: Iterable[Place]) -> list[Place]:
    """The user's lines within the call of the model, of a stack that starts with its innermost frame."""
    inside = itertools.takewhile(lambda place: place.file != __file__, stack)  # up to `call_model`
    return [place for place in inside if is_user_file(place.file)]


def is_user_file(file: str) -> bool:
    """For a stack that is known by its files alone."""
    package = Path(__file__).parents[2]
    folders = [package / "converters", package / "infer"]
    folders += [Path(sys.modules[name].__file__ or "").parent for name in ("paddle", "numpy") if name in sys.modules]
    is_library = Path(file).name == "decorator.py" or any(map(Path(file).is_relative_to, folders))
    return may_be_user_file(file) and not file.startswith("<decorator") and not is_library


def user_frame(frame: FrameType | None = None) -> FrameType | None:
    """The innermost frame of user code, from `frame` or the caller outwards, within the current model call."""
    frame = frame or sys._getframe(1)
    while frame is not None and frame.f_code is not call_model.__code__:
        if is_user(frame):
            return frame
        frame = frame.f_back
    return None


def call_model(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function, marking the stack so that `user_frame` never blames whoever called modelio."""
    return function(*args, **kwargs)


def place_of(frame: FrameType) -> Place:
    return Place(frame.f_code.co_filename, frame.f_lineno)


def raised_at(error: BaseException) -> Place | None:
    """The innermost line of user code in an exception's traceback."""
    place, step = None, error.__traceback__
    while step is not None:
        if is_user(step.tb_frame):
            place = Place(step.tb_frame.f_code.co_filename, step.tb_lineno)
        step = step.tb_next
    return place


def places_in(stack: str) -> list[Place]:
    """The lines that the text of a call stack names, in its order."""
    return [Place(file, int(line)) for file, line in re.findall(r'File "(.+)", line (\d+)', stack)]


def definition_of(function: Any) -> Place | None:
    """Where a function, method or callable object is defined; for a framework's own, where the user is now."""
    function = inspect.unwrap(getattr(function, "func", function))
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    if code is not None and is_user_code(code, getattr(function, "__globals__", {})):
        return Place(code.co_filename, code.co_firstlineno)
    frame = user_frame()
    return None if frame is None or frame.f_globals.get("__package__") == "click" else place_of(frame)


def parse(file: str) -> ast.Module | None:
    """A fresh syntax tree of a file or notebook cell, or None where its source cannot be had."""
    linecache.checkcache(file)
    try:
        tree = ast.parse("".join(linecache.getlines(file)), file)
    except (SyntaxError, ValueError, RecursionError):
        return None
    return tree if tree.body else None


def first_line(node: ast.stmt | ast.Lambda) -> int:
    """The `co_firstlineno` of a definition, which counts its decorators."""
    return min(item.lineno for item in [node, *getattr(node, "decorator_list", [])])


def node_of(code: CodeType, tree: ast.Module) -> FunctionNode | None:
    """The definition that a code object was compiled from, unless its line holds several."""
    matches = [
        node
        for node in ast.walk(tree)
        if isinstance(node, FunctionNode)
        and first_line(node) == code.co_firstlineno
        and getattr(node, "name", "<lambda>") == code.co_name
    ]
    return matches[0] if len(matches) == 1 else None


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """A code object, and those of the functions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def own_nodes(*roots: ast.AST) -> list[ast.AST]:
    """The roots and what lies under them, without the insides of nested functions and classes."""
    nodes = list(roots)
    for node in nodes:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            nodes.extend(ast.iter_child_nodes(node))
    return nodes


def assigned_names(*roots: ast.AST) -> set[str]:
    return {node.id for node in own_nodes(*roots) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def describe(error: BaseException) -> str:
    """An exception's type and the gist of its message: the first line, or that which follows Paddle's call stacks."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    if not lines:
        return type(error).__name__
    gist = next(filter(_PADDLE_SUMMARY.match, lines), lines[0])
    return f"{type(error).__name__}: {_PADDLE_SOURCE.sub('', gist)[:300]}"

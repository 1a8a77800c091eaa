"""Convert a layer with Paddle's own converter, watching for code that the converter does not reach."""

from __future__ import annotations

import contextlib
import dis
import inspect
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import paddle
from paddle.jit.dy2static import convert_operators, origin_info, program_translator, utils
from paddle.jit.dy2static.error import ERROR_DATA

from modelio.converters.dygraph import source
from modelio.converters.dygraph.kinds import Suspect
from modelio.converters.dygraph.patching import patched
from modelio.converters.dygraph.source import Place
from modelio.converters.dygraph.subject import Capture

_LINE_MAP = "lines.jsonl"
_ITERATING = {"FOR_ITER", "CALL", "PRECALL", "CALL_FUNCTION_EX", "LIST_EXTEND", "CONTAINS_OP", "UNPACK_EX"}
_MOST_UNPACKED = 32
_INTERNAL_ERROR = re.compile(r"/pir/(include|src)/core/")  # an error from the IR's own bookkeeping


class _Unconverted(paddle.nn.Layer):
    """Paddle refuses a `forward` without source code, but runs that of a sublayer as it is."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, arguments: list[Any]) -> Any:
        return self.layer(*arguments)


def capture(model: Any, function: Callable[..., Any], arguments: list[Any], folder: Path) -> Capture:
    """Save a layer whose `forward` is `function`; `arguments` holds Paddle's input specs."""
    result = Capture()
    if not _has_source(function):
        model, arguments = _Unconverted(model), [arguments]
    with _watching(result, folder):
        try:
            source.call_model(paddle.jit.save, model, str(folder / "model"), input_spec=arguments)
        except (Exception, SystemExit) as error:
            result.failure = _failure(error, folder)
            result.may_be_chance = bool(_INTERNAL_ERROR.search(str(error)))
            return result
    result.path = next(path for path in (folder / "model.json", folder / "model.pdmodel") if path.exists())
    return result


def locate(stack: Sequence[Place], folder: Path) -> Place | None:
    """The user's line for the innermost frame of converted code on a stack."""
    with contextlib.suppress(OSError):
        rows = map(json.loads, (folder / _LINE_MAP).read_text("utf-8").splitlines())
        origins = {Place(*row[:2]): Place(*row[2:]) for row in rows if _is_users(row[2])}
        return next((origins[place] for place in stack if place in origins), None)
    return None


def _is_users(file: str) -> bool:
    """Paddle converts library functions too, but a finding belongs at the line that calls them."""
    return source.may_be_user_file(file) and file != __file__


def _has_source(function: Callable[..., Any]) -> bool:
    try:
        inspect.getsource(function)
    except (OSError, TypeError):
        return False
    return True


def _failure(error: BaseException, folder: Path) -> Suspect:
    # Paddle wraps an error once for each level of its converter; the first is the user's.
    context = error.__context__
    while context is not None:
        error = context if hasattr(context, ERROR_DATA) else error
        context = context.__context__
    frames = getattr(getattr(error, ERROR_DATA, None), "origin_traceback", [])
    place = source.raised_at(error)  # right as it is in code that was not converted
    if place is None or place.file.startswith(str(folder)):
        place = locate([Place(frame.filename, frame.lineno) for frame in reversed(frames)], folder)
    message = source.describe(error)
    if re.search("feed_var create by|doesn't exist in pruned", message):
        message = "an input has no effect on the outputs of the graph"
    return Suspect("capture-failed", place, f"Paddle's converter failed: {message}")


@contextlib.contextmanager
def _watching(result: Capture, folder: Path) -> Iterator[None]:
    report = result.suspects.append

    def line_of(frame: FrameType) -> Place | None:
        place = source.place_of(frame)
        if (origin := origin_info.global_origin_info_map.get(place)) is not None:
            place = Place(*origin.location.line_location)
        return place if _is_users(place.file) and not place.file.startswith(str(folder)) else None

    def truth_hook(original: Callable[[Any], bool] | None) -> Callable[[Any], bool]:
        def truth(value: Any) -> bool:
            caller = sys._getframe(1)
            frame = None if source.is_framework(caller) else source.user_frame(caller)
            while frame is not None and line_of(frame) is None:
                frame = frame.f_back and source.user_frame(frame.f_back)
            if frame is not None:
                where = "here" if frame is caller else "in a library that this line calls"
                report(Suspect("unconverted-code", line_of(frame), f"Python takes the truth of a tensor {where}"))
            return original(value) if original else True

        return truth

    def shape_hook(original: property) -> property:
        def shape(value: Any) -> Any:
            dims, caller = original.__get__(value), sys._getframe(1)
            if source.is_user(caller) and -1 in dims and (place := line_of(caller)):
                axes = [int(axis) for axis in re.findall(r"\.shape\[(-?\d+)\]", place.text())]
                if not axes or any(-len(dims) <= axis < len(dims) and dims[axis] == -1 for axis in axes):
                    message = f"this code is not converted, so it reads the shape as {list(dims)}"
                    report(Suspect("dynamic-dim-as-int", place, message, quiet=not axes))
            return dims

        return property(shape, original.fset)

    def index_hook(original: Callable[..., Any]) -> Callable[..., Any]:
        # Python iterates by indexing until that fails, which on a dynamic dimension it never does.
        def index(value: Any, item: Any) -> Any:
            caller = sys._getframe(1)
            is_iterating = dis.opname[caller.f_code.co_code[caller.f_lasti]] in _ITERATING
            if type(item) is int and item > _MOST_UNPACKED and is_iterating and value.shape[0] == -1:
                message = "Python iterates over a dynamic dimension here, and would never stop"
                if (frame := source.user_frame(caller)) is not None:
                    report(Suspect("dynamic-dim-as-int", line_of(frame), message))
                raise TypeError("a dynamic dimension has no length")
            return original(value, item)

        return index

    def branch_hook(original: Callable[..., Any]) -> Callable[..., Any]:
        def branch(*args: Any, **kwargs: Any) -> Any:
            if (frame := source.user_frame()) is not None:
                result.conditions.add(line_of(frame))
            return original(*args, **kwargs)

        return branch

    def keep_line_map(original: Callable[..., Any]) -> Callable[..., Any]:
        # On disk, where it outlives a crash.
        written: set[Any] = set()

        def update(*args: Any, **kwargs: Any) -> Any:
            result, origins = original(*args, **kwargs), origin_info.global_origin_info_map
            with (folder / _LINE_MAP).open("a", encoding="utf-8") as stream:
                for key in origins.keys() - written:
                    print(json.dumps([*key, *origins[key].location.line_location]), file=stream)
            written.update(origins)
            return result

        return update

    uses_pir = paddle.framework.use_pir_api()
    value_type = paddle.pir.Value if uses_pir else paddle.static.Variable
    with (
        patched(value_type, "__bool__", truth_hook),
        patched(value_type, "shape", shape_hook),
        patched(value_type, "__getitem__", index_hook),
        patched(convert_operators, "_run_paddle_cond", branch_hook),
        patched(program_translator, "create_and_update_origin_info_map", keep_line_map),
        patched(utils, "get_temp_dir", lambda _: lambda: str(folder)),
    ):
        yield

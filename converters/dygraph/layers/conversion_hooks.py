"""Hooks for Paddle's converter at work, at the code that it does not reach, or reads otherwise than Python."""

from __future__ import annotations

import contextlib
import dis
import functools
import re
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import paddle
from paddle.jit import dy2static
from paddle.jit.dy2static import convert_operators

from modelio.converters.dygraph import source
from modelio.converters.dygraph.kinds import Suspect
from modelio.converters.dygraph.layers.entry import is_graph_value
from modelio.converters.dygraph.layers.lines import Lines
from modelio.converters.dygraph.patching import patched
from modelio.converters.dygraph.source import Place

_ITERATING = {"FOR_ITER", "CALL", "PRECALL", "CALL_FUNCTION_EX", "LIST_EXTEND", "CONTAINS_OP", "UNPACK_EX"}
_MOST_UNPACKED = 32


class ConversionHooks:
    def __init__(self, lines: Lines) -> None:
        self.lines = lines
        self.suspects: list[Suspect] = []
        self.conditions: set[Place | None] = set()  # the lines that became branches of the graph
        self.depth = 0  # of the graph's branches and loops around the op that is being built
        self.stopped_loop: list[Place] = []  # the lines in a Python loop whose condition became a tensor
        self._casts: dict[int, tuple[object, Place | None]] = {}  # what `bool()` gave, by id, and where
        self._shadowed: list[tuple[Any, str]] = []  # the buffers that an attribute hides

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        value_type = paddle.pir.Value if paddle.framework.use_pir_api() else paddle.static.Variable
        with (
            patched(value_type, "__bool__", self._truth_hook),
            patched(value_type, "shape", self._shape_hook),
            patched(value_type, "__getitem__", self._index_hook),
            patched(convert_operators, "_run_paddle_cond", self._branch_hook),
            patched(convert_operators, "_run_paddle_while", self._block_hook),
            patched(convert_operators, "_run_py_while", self._python_loop_hook),
            patched(dy2static, "AsDtype", self._cast_hook),
            patched(dy2static, "Ld", self._load_hook),
            patched(paddle.nn.Layer, "__setattr__", self._attribute_hook),
        ):
            try:
                yield
            finally:
                for layer, name in self._shadowed:
                    vars(layer).pop(name, None)

    def _report(self, kind: str, place: Place | None, message: str, *, quiet: bool = False) -> None:
        self.suspects.append(Suspect(kind, place, message, quiet=quiet))

    def _truth_hook(self, original: Callable[[Any], bool] | None) -> Callable[[Any], bool]:
        def truth(value: Any) -> bool:
            caller = sys._getframe(1)
            frame = None if source.is_framework(caller) else source.user_frame(caller)
            while frame is not None and self.lines.of_frame(frame) is None:
                frame = frame.f_back and source.user_frame(frame.f_back)
            if frame is not None:
                where = "here" if frame is caller else "in a library that this line calls"
                message = f"Python takes the truth of a tensor {where}"
                self._report("unconverted-code", self.lines.of_frame(frame), message)
            return original(value) if original else True

        return truth

    def _shape_hook(self, original: property) -> property:
        def shape(value: Any) -> Any:
            dims, caller = original.__get__(value), sys._getframe(1)
            if source.is_user(caller) and -1 in dims and (place := self.lines.of_frame(caller)):
                axes = [int(axis) for axis in re.findall(r"\.shape\[(-?\d+)\]", place.text())]
                if not axes or any(-len(dims) <= axis < len(dims) and dims[axis] == -1 for axis in axes):
                    message = f"this code is not converted, so it reads the shape as {list(dims)}"
                    self.suspects.append(Suspect("dynamic-dim-as-int", place, message, quiet=not axes, provable=True))
            return dims

        return property(shape, original.fset)

    def _index_hook(self, original: Callable[..., Any]) -> Callable[..., Any]:
        # Python iterates by indexing until that fails, which on a dynamic dimension it never does.
        def index(value: Any, item: Any) -> Any:
            caller = sys._getframe(1)
            is_iterating = dis.opname[caller.f_code.co_code[caller.f_lasti]] in _ITERATING
            if type(item) is int and item > _MOST_UNPACKED and is_iterating and value.shape[0] == -1:
                message = "Python iterates over a dynamic dimension here, and would never stop"
                if (frame := source.user_frame(caller)) is not None:
                    self._report("dynamic-dim-as-int", self.lines.of_frame(frame), message)
                raise TypeError("a dynamic dimension has no length")
            return original(value, item)

        return index

    def _branch_hook(self, original: Callable[..., Any]) -> Callable[..., Any]:
        build = self._block_hook(original)

        def branch(*args: Any, **kwargs: Any) -> Any:
            if (frame := source.user_frame()) is not None:
                self.conditions.add(self.lines.of_frame(frame))
            return build(*args, **kwargs)

        return branch

    def _block_hook(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def build(*args: Any, **kwargs: Any) -> Any:
            self.depth += 1
            try:
                return original(*args, **kwargs)
            finally:
                self.depth -= 1

        return build

    def _python_loop_hook(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def loop(condition: Any, body: Any, *args: Any) -> Any:
            def checked() -> Any:
                holds = condition()
                if is_graph_value(holds):  # Paddle is about to give up
                    self.stopped_loop = self._lines_of(body.__code__)
                return holds

            return original(checked, body, *args)

        return loop

    def _lines_of(self, code: CodeType) -> list[Place]:
        numbers = {line for inner in source.nested_code(code) for _, _, line in inner.co_lines() if line}
        return sorted(filter(None, (self.lines.exactly(Place(code.co_filename, line)) for line in numbers)))

    def _attribute_hook(self, original: Callable[[Any, str, Any], None]) -> Callable[[Any, str, Any], None]:
        """A tensor that an earlier call left in an attribute is a buffer, and Paddle would copy into it, not rebind."""

        def set_attribute(layer: Any, name: str, value: Any) -> None:
            members = vars(layer)
            if name in members.get("_non_persistable_buffer_names_set", ()) and name in members["_buffers"]:
                was_shadowed = members.pop(name, None) is not None
                if is_graph_value(value) and (was_shadowed or not self.depth):
                    members[name] = value
                    self._shadowed.append((layer, name))
                    return
            original(layer, name, value)

        return set_attribute

    def _cast_hook(self, original: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
        def cast(value: Any, dtype: str) -> Any:
            result = original(value, dtype)
            if dtype == "bool" and is_graph_value(result):
                caller = sys._getframe(1)
                self._casts[id(result)] = result, self.lines.nearest(source.place_of(caller))
                self._check_identity_test(result, caller)
            return result

        return cast

    def _load_hook(self, original: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Converted code passes each variable and attribute that it reads through this function."""

        def load(value: Any) -> Any:
            if is_graph_value(value):
                self._check_identity_test(value, sys._getframe(1))
            return original(value)

        return load

    def _check_identity_test(self, value: object, caller: FrameType) -> None:
        if caller.f_lasti not in _calls_before_identity_tests(caller.f_code):
            return
        test = self.lines.nearest(source.place_of(caller))
        _, cast = self._casts.get(id(value), (None, None))
        if test is None:
            return
        if cast is None:  # it may be a tensor in eager mode too
            self._report("identity-test", test, "`is` tests a value that is a tensor in the graph", quiet=True)
            return
        where = f"line {test.line}" if test.file == cast.file else f"{test.file}:{test.line}"
        self._report("identity-test", cast, f"`bool()` of a tensor stays a tensor, and {where} tests it with `is`")


@functools.cache
def _calls_before_identity_tests(code: CodeType) -> set[int]:
    """The offsets in the bytecode of each call whose result meets `is True`, `is not False` or the like."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    return {
        offset
        for call, constant, test in zip(steps, steps[1:], steps[2:])
        if call.opname == "CALL" and isinstance(constant.argval, bool) and test.opname == "IS_OP"
        for offset in range(call.offset, constant.offset)
    }

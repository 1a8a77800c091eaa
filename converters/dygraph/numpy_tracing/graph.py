"""The canonical program under construction."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from modelio.converters.canonical.ir import Block, Op, Origin, Slot, Value
from modelio.converters.dygraph import source
from modelio.converters.dygraph.kinds import Suspect
from modelio.converters.dygraph.source import Place
from modelio.errors import ModelioError
from modelio.signatures import NO_DEFAULT, pir_signature

MAX_OPS = 200_000
_active: contextvars.ContextVar[Graph] = contextvars.ContextVar("graph")


class Refusal(BaseException):
    """Code that cannot be traced. Not an `Exception`, so that the function's own handlers let it through."""

    def __init__(self, suspect: Suspect) -> None:
        super().__init__(suspect.message)
        self.suspect = suspect


def refuse(message: str, kind: str = "unsupported-call", place: Place | None = None) -> NoReturn:
    raise Refusal(Suspect(kind, place or current().line(), message))


def current() -> Graph:
    try:
        return _active.get()
    except LookupError:
        raise ModelioError("a traced array was used after its trace had ended") from None


class Graph:
    def __init__(self) -> None:
        self.blocks = [Block()]  # the open ones, outermost first
        self.params: dict[str, np.ndarray] = {}
        self.programs: list[object] = []  # the called models, whose parameters get a prefix each
        self.statement: Place | None = None
        self.conditions: set[Place | None] = set()
        self._count = 0

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        self.blocks.append(block)
        try:
            yield
        finally:
            self.blocks.pop()

    def line(self) -> Place | None:
        """The user's line that is being traced."""
        frame = source.user_frame()
        return source.place_of(frame) if frame is not None else self.statement

    def add(self, op: Op) -> None:
        self._count += 1
        if self._count > MAX_OPS:
            refuse(f"the graph passes {MAX_OPS:,} ops; a loop with a fixed count is unrolled, so use array operations")
        self.blocks[-1].ops.append(op)

    def emit(self, name: str, operands: Sequence[Slot], results: Sequence[Value], attrs: dict[str, Any]) -> None:
        """Add a PIR op, with operands and results in the order of its signature."""
        signature = pir_signature(name)
        assert signature is not None, name
        defaults = {key: item.default for key, item in signature.attrs.items() if item.default is not NO_DEFAULT}
        inputs = dict(zip(signature.inputs, operands, strict=True))
        outputs: dict[str, Slot] = dict(zip(signature.outputs, results, strict=True))
        self.add(Op(name, inputs, outputs, defaults | attrs, Origin(name)))

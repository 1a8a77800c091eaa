"""What is being converted: a Paddle layer or a NumPy function, behind one interface."""

from __future__ import annotations

import abc
import contextlib
import os
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from modelio.converters.dygraph.kinds import Suspect
from modelio.converters.dygraph.nesting import Route
from modelio.converters.dygraph.source import Place, definition_of
from modelio.converters.dygraph.spec import Signature
from modelio.converters.dygraph.trail import Mark


@dataclass
class Capture:
    """The saved model, or the `failure` that prevented it, and what the attempt showed."""

    path: Path | None = None
    failure: Suspect | None = None
    suspects: list[Suspect] = field(default_factory=list)
    conditions: set[Place | None] = field(default_factory=set)  # the lines that became branches of the graph
    may_be_chance: bool = False  # whether another try may not fail
    # The way to each leaf of the result, or None where the model does not hold it. Empty if all are held and named.
    results: list[Route | None] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)  # for the model of a trail: what its outputs are


class Subject(abc.ABC):
    """Its methods run in child processes, so they may change the model freely while `can_fork()` holds."""

    is_numpy = False
    immune_to: frozenset[str] = frozenset()  # kinds that its converter gets right, or refuses by itself

    def __init__(self, model: Any, function: Callable[..., Any], input_spec: Any) -> None:
        self.model = model
        self.signature = Signature(input_spec, function)
        self.definition = definition_of(function)
        self.owner = os.getpid()

    def can_fork(self) -> bool:
        return hasattr(os, "fork")

    @abc.abstractmethod
    def as_array(self, value: Any) -> np.ndarray | None:
        """The values of a tensor; None for anything else."""

    def is_tensor(self, value: Any) -> bool:
        return self.as_array(value) is not None

    @abc.abstractmethod
    def call(self, inputs: Sequence[np.ndarray]) -> list[Any]:
        """Run eagerly, inside `eager()`, and return the leaves of the result in the order of the saved outputs."""

    @abc.abstractmethod
    def capture(self, folder: Path) -> Capture:
        """Convert the model, and save it in a folder."""

    def capture_trail(self, folder: Path, marks: Collection[Mark]) -> Capture:  # noqa: ARG002
        """Convert the model into one whose outputs are the tensors at as many of these marks as it can find."""
        return Capture()

    @contextlib.contextmanager
    def eager(self, report: Callable[[Suspect], None]) -> Iterator[None]:  # noqa: ARG002
        """Prepare for eager runs, whose hooks `report` what they see."""
        yield

    def locate(self, stack: Sequence[Place], folder: Path) -> Place | None:  # noqa: ARG002
        """The user's line for the stack of a capture that crashed."""
        return None

    def random_state(self) -> Hashable:
        """The state of the generator that the graph's own random ops draw from."""
        return None

    def tensor_version(self, value: Any) -> Hashable | None:  # noqa: ARG002
        """Something that changes when a framework's tensor does."""
        return None

    def members(self, value: Any) -> Mapping[str, Any] | None:  # noqa: ARG002
        """The parts of a framework's object that count as the model's state."""
        return None

    def native_runner(self, path: Path) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]] | None:  # noqa: ARG002
        """The framework's own way to run the saved model, for a second opinion."""
        return None

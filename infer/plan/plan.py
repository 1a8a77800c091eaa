"""A lowered graph as steps to take: ONNX Runtime segments, with NumPy kernels between them where need be.

These classes hold only bytes and plain values, so that a cached plan runs without importing onnx.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from modelio.converters.canonical.ir import Origin
from modelio.converters.onnx.ir.graph import Port
from modelio.model.params import Span


class Source(NamedTuple):
    """Where a node came from and, if it is a run-time check, what its failure means."""

    origin: Origin | None
    failure: str = ""


class MappedWeight(NamedTuple):
    """A parameter that ONNX Runtime maps from the model's own file."""

    span: Span
    dtype: str
    shape: tuple[int, ...]


@dataclass
class Segment:
    model: bytes
    inputs: list[str]
    outputs: list[str]
    sources: list[Source]
    weights_folder: str | None = None  # of the mapped weights
    mapped_weights: dict[str, MappedWeight] = field(default_factory=dict)
    loose_weights: dict[str, np.ndarray] = field(default_factory=dict)  # too large for `model`, and used in place

    def source_of(self, text: str) -> Source:
        """The source of the node that a name or message of ONNX Runtime is about; of nested ones, the innermost."""
        found = re.findall(r"Name:'[^']*?_n(\d+)_", text) or re.findall(r"_n(\d+)_", text)[:1]
        number = int(found[-1]) if found else len(self.sources)
        return self.sources[number] if number < len(self.sources) else Source(None)


@dataclass
class HostCall:
    kernel: str
    attrs: dict[str, Any]
    inputs: list[str]
    outputs: list[str]
    dtypes: list[str]
    origin: Origin | None


@dataclass
class HostControl:
    """An If or Loop with a NumPy kernel inside it. An absent input has an empty name."""

    op: str
    inputs: list[str]
    outputs: list[str]
    bodies: list[Steps]
    empty_results: list[np.ndarray]  # of a loop that never runs


Step: TypeAlias = Segment | HostCall | HostControl


@dataclass
class Steps:
    inputs: list[str]
    steps: list[Step]
    outputs: list[str]
    constants: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass
class Plan:
    """In the ports, `tensor` and `lod` name values of `main`."""

    main: Steps
    inputs: list[Port]
    outputs: list[Port]
    needed: list[str]  # the input values that something is computed from
    warnings: list[str]
    failures: list[str] = field(default_factory=list)  # the error of each check whose verdict is gathered on the GPU
    verdict: str | None = None  # the value of `main` that says which of them failed
    declared: list[str] = field(default_factory=list)  # the program's own inputs, which the graph may have dropped

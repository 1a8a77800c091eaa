"""An ONNX graph as light Python objects. Tensors carry what is known of them, and nodes their Paddle origin."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np

from modelio.converters.canonical.ir import Origin
from modelio.errors import UnsupportedError

OPSET = 21
HOST_DOMAIN = "modelio.host"  # nodes that a NumPy kernel runs
OWN_DOMAIN = "modelio"  # Guard, Check and Exact, which each target expands in its own way: see `emit`
BLOCKED_DOMAIN = "com.microsoft.nchwc"  # ONNX Runtime's kernels for its channel-blocked layout
ON_CPU = "on_cpu"  # ends the name of a node with `on_cpu`
VERDICT = "modelio.verdict"  # the output that says which check failed, where a target defers checks
BLOCK_OPS = frozenset(("If", "Loop", "While"))  # the only ones with subgraphs; While is Paddle's, for `retarget`
_RANDOM_OPS = frozenset(
    "RandomUniform RandomUniformLike RandomNormal RandomNormalLike Bernoulli Multinomial Dropout".split()
)

Shape: TypeAlias = tuple[int | None, ...]
Operand: TypeAlias = "Tensor | np.ndarray | float | Sequence[float]"


class Emitter(Protocol):
    def op(self, op: str, /, *inputs: Operand | None, **attrs: Any) -> Tensor: ...


ACTIVE: ContextVar[Emitter] = ContextVar("the builder that operators on tensors append to")


@dataclass(slots=True, eq=False, repr=False)
class Tensor:
    """A value of the graph. Arithmetic, ordering and `& | ~` append nodes; `==` is identity.

    `/` is ONNX's Div, which truncates integers. `//` and `%` take integers and round down, as in Python.
    """

    dtype: str
    shape: Shape | None = None  # None for a size, or for the whole shape, that only a run will tell
    const: np.ndarray | None = None
    node: Node | None = None  # None for an input or a constant
    name: str = ""  # of a graph input or a parameter
    is_param: bool = False
    is_sequence: bool = False  # an ONNX sequence; dtype and shape are those of its elements
    items: Shape | None = None  # the known entries of a short integer vector that is not constant
    lod: tuple[Tensor, ...] = ()  # int64 offsets per level

    __array_ufunc__ = None  # so that `array * tensor` reaches __rmul__

    @property
    def dims(self) -> Shape:
        if self.shape is None:
            raise UnsupportedError("the rank of one of its operands is not known before the run")
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}, {self.shape})"

    def __add__(self, other: Operand) -> Tensor:
        return ACTIVE.get().op("Add", self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return ACTIVE.get().op("Add", self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return ACTIVE.get().op("Sub", self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return ACTIVE.get().op("Sub", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return ACTIVE.get().op("Mul", self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return ACTIVE.get().op("Mul", self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return ACTIVE.get().op("Div", self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return ACTIVE.get().op("Div", other, self)

    def __mod__(self, other: Operand) -> Tensor:
        return ACTIVE.get().op("Mod", self, other)

    def __floordiv__(self, other: Operand) -> Tensor:
        return (self - self % other) / other

    def __matmul__(self, other: Operand) -> Tensor:
        return ACTIVE.get().op("MatMul", self, other)

    def __neg__(self) -> Tensor:
        return ACTIVE.get().op("Neg", self)

    def __abs__(self) -> Tensor:
        return ACTIVE.get().op("Abs", self)

    def __lt__(self, other: Operand) -> Tensor:
        return ACTIVE.get().op("Less", self, other)

    def __le__(self, other: Operand) -> Tensor:
        return ACTIVE.get().op("LessOrEqual", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return ACTIVE.get().op("Greater", self, other)

    def __ge__(self, other: Operand) -> Tensor:
        return ACTIVE.get().op("GreaterOrEqual", self, other)

    def __and__(self, other: Operand) -> Tensor:
        return ACTIVE.get().op("And", self, other)

    def __or__(self, other: Operand) -> Tensor:
        return ACTIVE.get().op("Or", self, other)

    def __invert__(self) -> Tensor:
        return ACTIVE.get().op("Not", self)


@dataclass(frozen=True, slots=True)
class Complex:
    """A complex tensor as two real ones, since ONNX has no complex arithmetic."""

    real: Tensor
    imag: Tensor

    @property
    def dtype(self) -> str:
        return "complex128" if self.real.dtype == "float64" else "complex64"


@dataclass(slots=True, eq=False)
class Node:
    op: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    attrs: dict[str, Any]  # a Graph for a branch or body, an array for a tensor attribute
    origin: Origin | None = None
    domain: str = ""
    failure: str = ""  # for a run-time check: what it means when this node fails
    is_assertion: bool = False  # a check that runs although nothing reads its result
    on_cpu: bool = False  # whether it is expected on the CPU, as arithmetic on sizes, in a graph for CUDA
    serial: int = field(default_factory=itertools.count().__next__)  # greater than that of any node made earlier

    @property
    def is_random(self) -> bool:
        return self.op in _RANDOM_OPS

    def subgraphs(self) -> list[Graph]:
        if self.op not in BLOCK_OPS:
            return []
        return [value for value in self.attrs.values() if isinstance(value, Graph)]

    def reads(self) -> list[Tensor]:
        """Inputs, and the outer tensors that subgraphs use."""
        found = [tensor for tensor in self.inputs if tensor is not None]
        if self.op in BLOCK_OPS:
            found += [tensor for graph in self.subgraphs() for tensor in graph.captures()]
        return found


@dataclass(slots=True, eq=False)
class Graph:
    inputs: list[Tensor] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)  # in running order
    outputs: list[Tensor] = field(default_factory=list)

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            if node.op in BLOCK_OPS:
                for graph in node.subgraphs():
                    yield from graph.walk()

    def captures(self) -> list[Tensor]:
        """The tensors that the graph uses but does not define, constants included."""
        defined = {*self.inputs, *(tensor for node in self.nodes for tensor in node.outputs)}
        used = [tensor for node in self.nodes for tensor in node.reads()] + self.outputs
        return [tensor for tensor in dict.fromkeys(used) if tensor not in defined]

    def prune(self) -> None:
        """Drop the nodes that no output depends on."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if node.is_assertion or not needed.isdisjoint(node.outputs):
                for graph in node.subgraphs():
                    graph.prune()
                needed.update(node.reads())
                kept.append(node)
        self.nodes = kept[::-1]

    def bypass(self, choose: Callable[[Node], Tensor | None], same: dict[Tensor, Tensor] | None = None) -> None:
        """Drop each node for which `choose` gives a tensor, and use that in place of the node's result."""
        same = {} if same is None else same
        kept = []
        for node in self.nodes:
            node.inputs = [tensor and same.get(tensor, tensor) for tensor in node.inputs]
            for graph in node.subgraphs():
                graph.bypass(choose, same)
            if chosen := choose(node):
                same[node.outputs[0]] = chosen
                if chosen.shape is None:
                    chosen.shape = node.outputs[0].shape
            else:
                kept.append(node)
        self.nodes, self.outputs = kept, [same.get(tensor, tensor) for tensor in self.outputs]

    def drop_identities(self, same: dict[Tensor, Tensor] | None = None) -> None:
        self.bypass(lambda node: node.inputs[0] if node.op == "Identity" else None, same)


@dataclass(slots=True)
class Port:
    """An input or output as the user sees it, and the graph's names for its parts.

    A complex tensor crosses as a real one with a last axis of two.
    """

    name: str
    dtype: str
    shape: Shape | None
    tensor: str
    lod: list[str] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Lowered:
    graph: Graph
    output_names: list[str]  # of graph.outputs
    inputs: list[Port]
    outputs: list[Port]
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # the error of each deferred check
    given_up: dict[str, list[str]] = field(default_factory=dict)  # by a plain export: each corner case, and its ops

    def warn(self, origin: Origin | None, message: str) -> None:
        if (warning := warning_about(origin, message)) not in self.warnings:
            self.warnings.append(warning)

    def give_up(self, origin: Origin | None, corner_case: str) -> None:
        ops = self.given_up.setdefault(corner_case, [])
        if origin and origin.op not in ops:
            ops.append(origin.op)


def warning_about(origin: Origin | None, message: str) -> str:
    return f"op {origin.op!r}: {message}" if origin else message

"""What can be known of how a tensor in a batch's run relates to the same tensor in each row's own run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from modelio.converters.onnx.ir.graph import Node, Shape, Tensor


@dataclass(frozen=True)
class Shared:
    """The same in the batch's run as in any row's: a weight, or what follows from the shape of one row."""


SHARED = Shared()


@dataclass(frozen=True)
class Stacked:
    """The rows' own tensors, joined in order along `axis`."""

    axis: int
    length: Hashable  # of one row's along that axis: a number, or a token that equals only what is known to be equal


@dataclass(frozen=True)
class Scaled:
    """A size that is the number of rows times what it is for one row."""

    length: Hashable


@dataclass(frozen=True)
class Sizes:
    """A short integer vector, or a scalar, with at least one entry that is scaled. The others, None, are shared."""

    entries: tuple[Scaled | None, ...]


@dataclass(frozen=True)
class Mixed:
    """Nothing is known, from this node on."""

    node: Node


Fact: TypeAlias = Shared | Stacked | Sizes | Mixed
Rule: TypeAlias = Callable[[Node, "Facts"], Fact | list[Fact]]  # a single fact holds for all results


class NotProved(Exception):
    """A rule's condition does not hold, or cannot be seen to."""


def require(condition: object) -> None:
    if not condition:
        raise NotProved


def operand(node: Node, index: int) -> Tensor:
    if index >= len(node.inputs) or (tensor := node.inputs[index]) is None:
        raise NotProved
    return tensor


def has_operand(node: Node, index: int) -> bool:
    return index < len(node.inputs) and node.inputs[index] is not None


def dims(tensor: Tensor) -> Shape:
    if tensor.shape is None or tensor.is_sequence:
        raise NotProved
    return tensor.shape


def constant(node: Node, index: int) -> list[int]:
    if (value := operand(node, index).const) is None:
        raise NotProved
    return list(value.reshape(-1).tolist())


def from_front(axes: Iterable[int], rank: int) -> list[int]:
    return [axis + rank if axis < 0 else axis for axis in axes]


class Facts:
    """The fact of each tensor so far. `fixed_batch` is the number of rows, where the graph has it built in."""

    def __init__(self, fixed_batch: int | None) -> None:
        self.fixed_batch = fixed_batch
        self.values: dict[Tensor, np.ndarray] = {}  # of sizes in which the number of rows cancels out
        self._known: dict[Tensor, Fact] = {}

    def __setitem__(self, tensor: Tensor, fact: Fact) -> None:
        self._known[tensor] = fact

    def __getitem__(self, tensor: Tensor | None) -> Fact:
        """What no node makes is a constant."""
        return SHARED if tensor is None else self._known.get(tensor, SHARED)

    def stacked(self, tensor: Tensor) -> Stacked:
        if not isinstance(fact := self[tensor], Stacked):
            raise NotProved
        return fact

    def require_shared(self, tensors: Iterable[Tensor | None]) -> None:
        require(all(isinstance(self[tensor], Shared) for tensor in tensors))

    def first_stacked(self, node: Node) -> Stacked:
        """Of a node whose other inputs are weights and settings."""
        self.require_shared(node.inputs[1:])
        return self.stacked(operand(node, 0))

    def require_alike(self, tensor: Tensor, axis: int) -> None:
        """That a shared tensor which meets stacked ones along `axis` gives each row the same."""
        self.require_shared([tensor])
        if axis < 0 or dims(tensor)[axis] == 1:
            return
        require(self.fixed_batch)
        if tensor.const is not None:
            require(tensor.const.size and np.all(tensor.const == tensor.const.take([0], axis)))
        elif tensor.node and tensor.node.op in ("Expand", "Tile"):
            source = operand(tensor.node, 0)
            self.require_alike(source, axis - len(dims(tensor)) + len(dims(source)))
        else:
            raise NotProved

    def joined(self, placed: Iterable[tuple[Tensor, int]]) -> Stacked:
        """Of a result that takes the same position in each tensor; the number is where its axis 0 lies in the result.

        Lengths that differ between rows' tensors do not broadcast in a batch, so that run fails.
        """
        placed = list(placed)
        found = [
            Stacked(fact.axis + start, fact.length)
            for tensor, start in placed
            if isinstance(fact := self[tensor], Stacked)
        ]
        require(len({fact.axis for fact in found}) == 1)
        for tensor, start in placed:
            if not isinstance(self[tensor], Stacked):
                self.require_alike(tensor, found[0].axis - start)
        return next((fact for fact in found if isinstance(fact.length, int)), found[0])

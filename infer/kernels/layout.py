"""Tensors that are held channels last, with their channels padded to whole vectors.

A pattern builds layers on held tensors and returns a plain view of its result. The next pattern looks through that
view, and the views that nothing reads are pruned. Transposing or squeezing a view costs nothing.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import active
from modelio.converters.onnx.ir.graph import Graph, Node, Tensor
from modelio.converters.onnx.rewrites.engine import View
from modelio.infer.kernels import packing
from modelio.infer.kernels.library import DOMAIN
from modelio.infer.kernels.steps import Kind, Step
from modelio.infer.plan import derived_weights
from modelio.model.params import Params

# By rank. The letters stand for images, height, width and channels; threads and stripes divide the height.
CHANNELS_LAST = {2: "nc", 3: "nhc", 4: "nhwc"}
CHANNELS_FIRST = {3: "nch", 4: "nchw"}
FEW_CHANNELS = 4  # with fewer, a held tensor is mostly padding
LAYER, MEAN = "Layer", "Mean"  # the nodes that chains.py joins


class Held(NamedTuple):
    """`axes` has a letter for each axis of the plain tensor. An axis of `data` that it lacks has size 1."""

    data: Tensor
    channels: int
    axes: str

    @property
    def step(self) -> Step | None:
        """The step that makes it."""
        node = self.data.node
        return node.attrs["step"] if node and (node.domain, node.op) == (DOMAIN, LAYER) else None

    @property
    def source(self) -> Tensor:
        """What that step reads."""
        assert self.data.node and self.data.node.inputs[0]
        return self.data.node.inputs[0]

    @property
    def age(self) -> int:
        """A chain goes on through the operand that was made last, since the others have to be stored anyway."""
        return self.data.node.serial if self.data.node else -1


def is_map(tensor: Tensor) -> bool:
    shape = tensor.shape or ()
    return tensor.dtype == "float32" and not tensor.is_sequence and len(shape) in CHANNELS_LAST and 0 not in shape


def _stored_rank(axes: str) -> int:
    return 4 if "w" in axes else len(axes)


def _rearranged(tensor: Tensor, axes: str, wanted: str) -> Tensor:
    """Letters that only one of the two has are axes of size 1."""
    tensor = g.squeeze(tensor, *(n for n, letter in enumerate(axes) if letter not in wanted))
    kept = [letter for letter in axes if letter in wanted]
    tensor = g.transpose(tensor, [kept.index(letter) for letter in wanted if letter in kept])
    return g.unsqueeze(tensor, *(n for n, letter in enumerate(wanted) if letter not in kept))


class Layout:
    """What the patterns of one pass share."""

    def __init__(self, lanes: int, params: Params) -> None:
        self.lanes, self._params = lanes, params
        self._behind: dict[Tensor, Held] = {}
        self._entered: dict[tuple[Graph, Tensor, str], Held] = {}
        self._pool = packing.Pool()
        self._packed: dict[Hashable, Tensor] = {}

    def value(self, tensor: Tensor, view: View) -> np.ndarray | None:
        """The value of a float32 tensor that is computed from constants alone."""
        if tensor.dtype != "float32" or not view.is_fixed(tensor):
            return None
        return derived_weights.value_of(tensor, self._params)

    def packed(self, key: Hashable, pack: Callable[[], np.ndarray]) -> Tensor:
        """Weights that several nodes use are packed once."""
        if key not in self._packed:
            array = self._pool.keep(pack())
            array.flags.writeable = False
            self._packed[key] = derived_weights.Derived(array.dtype.name, array.shape, array)
        return self._packed[key]

    def per_channel(self, values: np.ndarray) -> Tensor:
        return g.const(np.array(packing.padded(values, self.lanes)))

    def pitch(self, channels: int) -> int:
        return channels + -channels % self.lanes

    def behind(self, tensor: Tensor | None) -> Held | None:
        """The held tensor of which this is a plain view."""
        return self._behind.get(tensor) if tensor else None

    def layer(self, step: Step, source: Held, other: Tensor | None = None) -> Held:
        step = dataclasses.replace(
            step,
            in_pitch=step.in_pitch or self.pitch(source.channels),
            out_pitch=step.out_pitch or self.pitch(step.filters),
        )
        sizes: list[int | None] = [None] * _stored_rank(source.axes)
        sizes[1 if step.kind == Kind.TO_PLANES else -1] = step.out_pitch
        inputs: list[Tensor | None] = [source.data, other] if other else [source.data]
        node = Node(LAYER, inputs, [Tensor("float32", tuple(sizes))], {"step": step}, domain=DOMAIN)
        return Held(active().append(node)[0], step.filters, source.axes)

    def plain(self, held: Held) -> Tensor:
        channels, rank = held.channels, _stored_rank(held.axes)
        if len(held.axes) > 2 and held.axes[1] == "c":
            planes = self.layer(Step(Kind.TO_PLANES, channels, channels, out_pitch=channels), held).data
            tensor = _rearranged(planes, CHANNELS_FIRST[rank], held.axes)
        else:
            tensor = held.data
            if channels % self.lanes:
                tensor = self.layer(Step(Kind.SELECT, channels, channels, out_pitch=channels), held).data
            tensor = _rearranged(tensor, CHANNELS_LAST[tensor.rank], held.axes)
        self._behind[tensor] = held
        return tensor

    def enter(self, tensor: Tensor, axes: str) -> Held:
        """A map as a held tensor with these axes, moved if need be. The number of its channels must be known."""
        held, key = self.behind(tensor), (active().graph, tensor, axes)
        if held and held.axes == axes:
            return held
        if key not in self._entered:
            self._entered[key] = self._moved_in(tensor, axes)._replace(axes=axes)
        return self._entered[key]

    def _moved_in(self, tensor: Tensor, axes: str) -> Held:
        node, channels = tensor.node, tensor.dims[axes.index("c")]
        assert channels
        if node and (node.domain, node.op) == ("", "Transpose") and "perm" in node.attrs and node.inputs[0]:
            before = "".join(axes[list(node.attrs["perm"]).index(n)] for n in range(len(axes)))
            if node.inputs[0].shape is not None and node.inputs[0].dims[before.index("c")] == channels:
                return self.enter(node.inputs[0], before)
        rank = _stored_rank(axes)
        if rank == 4 and "h" in axes and tensor.dims[axes.index("w")] == 1:
            rank = 3
        if rank > 2 and axes[1] == "c" and axes[0] == "n":
            planes = Held(_rearranged(tensor, axes, CHANNELS_FIRST[rank]), channels, axes)
            return self.layer(Step(Kind.FROM_PLANES, channels, channels, in_pitch=channels), planes)
        held = Held(_rearranged(tensor, axes, CHANNELS_LAST[rank]), channels, axes)
        if channels % self.lanes:
            return self.layer(Step(Kind.SELECT, channels, channels, in_pitch=channels), held)
        return held

"""Tensors in the blocked layout: declared [N, C, H, W] with C rounded up to whole blocks, stored [N, C/b, H, W, b].

The lanes past the real channels must stay finite, since convolutions multiply them by zero.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import active
from modelio.converters.onnx.ir.graph import BLOCKED_DOMAIN, Graph, Node, Shape, Tensor

TO_CHANNELS_FIRST = [0, 3, 1, 2]


class Extent(NamedTuple):
    """The size (root + offset) // divisor, where `root` stands for a size that only a run will tell.

    Equal extents are equal sizes. A known size has no root, and is its offset.
    """

    root: Hashable | None
    offset: int = 0
    divisor: int = 1

    def then(self, offset: int, divisor: int) -> Extent:
        if self.root is None:
            return Extent(None, (self.offset + offset) // divisor)
        return Extent(self.root, self.offset + offset * self.divisor, self.divisor * divisor)


ONE = Extent(None, 1)


class Blocked(NamedTuple):
    data: Tensor
    channels: int
    extents: tuple[Extent, ...]  # of batch, height and width


def is_image(tensor: Tensor) -> bool:
    return tensor.dtype == "float32" and tensor.shape is not None and tensor.rank == 4 and 0 not in tensor.shape


def blocked_op(op: str, inputs: Sequence[Tensor | None], shape: Shape, **attrs: Any) -> Tensor:
    node = Node(op, list(inputs), [Tensor("float32", shape)], attrs, domain=BLOCKED_DOMAIN)
    return active().append(node)[0]


def extents_of(tensor: Tensor) -> tuple[Extent, ...]:
    sizes = {axis: tensor.dims[axis] for axis in (0, 2, 3)}
    return tuple(Extent((tensor, axis)) if size is None else Extent(None, size) for axis, size in sizes.items())


def after_windows(extents: Sequence[Extent], kernel: Sequence[int], attrs: Mapping[str, Any]) -> tuple[Extent, ...]:
    """The extents that a convolution or pooling with these attributes gives."""
    pads, sizes = attrs.get("pads", [0] * 4), [extents[0]]
    for axis, (stride, dilation) in enumerate(zip(attrs.get("strides", (1, 1)), attrs.get("dilations", (1, 1)))):
        lost = dilation * (kernel[axis] - 1) - pads[axis] - pads[axis + 2]
        sizes.append(extents[1 + axis].then(stride - 1 - (0 if "auto_pad" in attrs else lost), stride))
    return tuple(sizes)


class Layout:
    def __init__(self, block: int, winograd: bool) -> None:
        self.block, self.winograd = block, winograd
        self._behind: dict[Tensor, Blocked] = {}
        self._entered: dict[tuple[Graph, Tensor], Blocked] = {}
        self._rows: dict[tuple[Graph, Extent], Tensor] = {}

    def padded(self, channels: int) -> int:
        return channels + -channels % self.block

    def behind(self, tensor: Tensor | None) -> Blocked | None:
        """The blocked tensor of which this is a plain view."""
        return self._behind.get(tensor) if tensor else None

    def enter(self, tensor: Tensor) -> Blocked | None:
        """A tensor in the blocked layout, reordered if need be. The kernel takes channels in fours."""
        if found := self.behind(tensor) or self._entered.get((active().graph, tensor)):
            return found
        if not is_image(tensor) or not (channels := tensor.dims[1]) or channels % 4:
            return None
        node, source, shape = tensor.node, tensor, (tensor.dims[0], self.padded(channels), *tensor.dims[2:])
        if node and node.op == "Transpose" and list(node.attrs.get("perm", ())) == TO_CHANNELS_FIRST:
            source = node.inputs[0] or tensor
        data = blocked_op("ReorderInput", [source], shape, channels_last=int(source is not tensor))
        self._entered[active().graph, tensor] = found = Blocked(data, channels, extents_of(tensor))
        return found

    def plain(self, blocked: Blocked) -> Tensor:
        batch, _, height, width = blocked.data.dims
        shape = (batch, blocked.channels, height, width)
        tensor = blocked_op("ReorderOutput", [blocked.data], shape, channels=blocked.channels)
        self._behind[tensor] = blocked
        return tensor

    def shape_like(self, plain: Tensor, channels: int) -> Shape:
        batch, _, height, width = plain.shape or (None,) * 4
        return batch, self.padded(channels), height, width

    def unfolded(self, data: Tensor) -> Tensor:
        """The five axes in which a blocked tensor is stored, on which broadcasting means what it should."""
        return g.op("Reshape", data, [0, (data.dims[1] or 0) // self.block, 0, 0, self.block])

    def folded(self, stored: Tensor) -> Tensor:
        return g.op("Reshape", stored, [0, (stored.dims[1] or 0) * self.block, 0, 0])

    def row_of(self, blocked: Blocked) -> Tensor:
        """[width, 1], which is computed once for all tensors of one width."""
        key = active().graph, blocked.extents[2]
        if key not in self._rows:
            self._rows[key] = g.ints([blocked.data.dims[3] or g.shape(blocked.data, 3, 4), 1])
        return self._rows[key]

    def whole_blocks(self, weights: Tensor, axis: int) -> Tensor:
        sizes = [size or 0 for size in weights.dims]
        sizes[axis] = -sizes[axis] % self.block
        return g.concat([weights, g.full(sizes, 0, "float32")], axis) if sizes[axis] else weights

    def filters(self, weights: Tensor, blocked_input: bool) -> Tensor:
        """Weights as the kernels read them: [O/b, I/b, H, W, b in, b out], or [O/b, I, H, W, b out]."""
        weights, lanes = self.whole_blocks(weights, 0), self.block if blocked_input else 1
        weights = self.whole_blocks(weights, 1) if blocked_input else weights
        count, channels, height, width = (size or 0 for size in weights.dims)
        parts = g.reshape(weights, [count // self.block, self.block, channels // lanes, lanes, height * width])
        return g.reshape(g.transpose(parts, [0, 2, 4, 3, 1]), [count, channels, height, width])

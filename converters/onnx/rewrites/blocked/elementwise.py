"""Arithmetic on blocked tensors, which needs no kernels of its own."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.rewrites.blocked.layout import ONE, Blocked, Extent, Layout, is_image
from modelio.converters.onnx.rewrites.engine import View, operands

UNARY_OPS = "Relu Sigmoid Tanh LeakyRelu HardSigmoid Clip Gelu Erf Softplus Elu Abs Neg"


def unary(layout: Layout, node: Node, _view: View) -> Tensor | None:
    x = layout.behind(node.inputs[0])
    return x and layout.plain(x._replace(data=g.op(node.op, x.data, *node.inputs[1:], **node.attrs)))


def _is_per_map(tensor: Tensor) -> bool:
    return tensor.dims[2:] == (1, 1)


def binary(layout: Layout, node: Node, _view: View) -> Tensor | None:
    """Two tensors of the same channels. One may come from the plain layout if it has just a value per map."""
    pair = operands(node)
    if not all(map(is_image, pair)) or pair[0].dims[1] != pair[1].dims[1] or any(t.const is not None for t in pair):
        return None
    if not any(map(layout.behind, pair)) or not all(layout.behind(t) or _is_per_map(t) for t in pair):
        return None
    a, b = map(layout.enter, pair)
    if not a or not b:
        return None
    if a.extents[1:] == b.extents[1:]:
        data = g.op(node.op, a.data, b.data)
    else:
        data = layout.folded(g.op(node.op, _stored(layout, a, b), _stored(layout, b, a)))
    extents = [m if n in (m, ONE) else n if m == ONE else Extent((m, n)) for m, n in zip(a.extents, b.extents)]
    return layout.plain(Blocked(data, a.channels, tuple(extents)))


def _stored(layout: Layout, x: Blocked, other: Blocked) -> Tensor:
    """A value per map is first repeated along a row: broadcasting it a block at a time is several times slower."""
    stored = layout.unfolded(x.data)
    return g.expand(stored, layout.row_of(other)) if _is_per_map(x.data) else stored

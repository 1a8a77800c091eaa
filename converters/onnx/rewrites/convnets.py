"""Cheaper spellings of what convolutional networks do between their convolutions."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.rewrites.affine import fixed_conv, is_unpadded
from modelio.converters.onnx.rewrites.engine import View, operands


def is_per_map(tensor: Tensor) -> bool:
    return tensor.shape is not None and tensor.shape[2:] == (1, 1)


def gate_with_shortcut(node: Node, view: View) -> Tensor | None:
    """x + x * s is x * (1 + s), where s has a value per feature map."""
    for x, other in (operands(node), operands(node)[::-1]):
        product = view.maker(other, "Mul")
        if product and x in product.inputs and x.dtype == "float32":
            gate = operands(product)[1 - product.inputs.index(x)]
            if is_per_map(gate):
                return x * (gate + 1)
    return None


def _doubles_size(node: Node, weights: Tensor) -> bool:
    attrs = node.attrs
    plain = attrs.get("group", 1) == 1 and not any(attrs.get("output_padding", ())) and "output_shape" not in attrs
    steps = list(attrs.get("strides", ())) == [2, 2] and set(attrs.get("dilations", [1])) == {1}
    return plain and steps and is_unpadded(node) and weights.dims[2:] == (2, 2)


def _as_pointwise(weights: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Filters that give the four pixels of each 2x2 patch as channels, in DepthToSpace's order."""
    filters = g.reshape(g.transpose(weights, [2, 3, 1, 0]), [-1, g.dim(weights, 0), 1, 1])
    return filters, bias and g.concat([bias] * 4, 0)


def transposed_as_pointwise(node: Node, view: View) -> Tensor | None:
    """A 2x2 transposed convolution of stride 2 is a 1x1 convolution and a shuffle; two in a row share the shuffle."""
    parts = fixed_conv(node, view)
    if not parts or not _doubles_size(node, parts[1]):
        return None
    x, weights, bias = parts
    activation = view.maker(x, "Relu")
    shuffle = view.maker(activation.inputs[0] if activation else x, "DepthToSpace")
    if not shuffle or shuffle.attrs != {"blocksize": 2, "mode": "DCR"} or (weights.dims[1] or 0) > 2:
        return g.op("DepthToSpace", g.op("Conv", x, *_as_pointwise(weights, bias)), blocksize=2, mode="DCR")
    # With so few output channels, one dense block-diagonal filter beats four thin ones.
    packed = g.op("Relu", shuffle.inputs[0]) if activation else operands(shuffle)[0]
    channels, count = g.dims(weights)[:2]
    filters = g.reshape(g.transpose(weights, [2, 3, 1, 0]), [1, 2, 1, 2, count, 1, 1, channels])
    same_patch = g.const([[[[1.0, 0], [0, 0]], [[0, 1], [0, 0]]], [[[0, 0], [1, 0]], [[0, 0], [0, 1]]]])
    filters = g.reshape(filters * g.reshape(same_patch, [2, 1, 2, 1, 1, 2, 2, 1]), [16 * count, 4 * channels, 1, 1])
    merged = g.op("Conv", packed, filters, bias and g.concat([bias] * 16, 0))
    return g.op("DepthToSpace", merged, blocksize=4, mode="DCR")


def mean_as_pooling(node: Node, _view: View) -> Tensor | None:
    """A mean over height and width is global pooling, which works in the blocked layout."""
    x, *axes = operands(node)
    if x.dtype != "float32" or x.shape is None or x.rank != 4 or not axes or axes[0].const is None:
        return None
    if sorted(axes[0].const % 4) != [2, 3] or not x.node or None in x.dims[1:2]:
        return None
    pooled = g.op("GlobalAveragePool", x)
    return pooled if node.attrs.get("keepdims", 1) else g.squeeze(pooled, 2, 3)


def softmax_without_transposes(node: Node, _view: View) -> Tensor | None:
    """ONNX Runtime transposes twice for a softmax along any axis but the last, which costs more than a short one."""
    x, axis = operands(node)[0], node.attrs.get("axis", -1)
    if x.dtype != "float32" or x.shape is None or axis % x.rank == x.rank - 1 or not 0 < (x.dims[axis] or 0) <= 32:
        return None
    powers = g.op("Exp", x - g.reduce("Max", x, axis, keepdim=True))
    return powers / g.reduce("Sum", powers, axis, keepdim=True)

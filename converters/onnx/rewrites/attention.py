"""Scaled dot-product attention as ONNX Runtime's MultiHeadAttention, which has fused CUDA kernels."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import Builder, active
from modelio.converters.onnx.ir.graph import Graph, Node, Tensor
from modelio.converters.onnx.rewrites.engine import View, operands

_HEADS_INSIDE = [0, 2, 1, 3]
_MAX_BATCH = 65535  # the kernels have a block for each item, along an axis of the grid that is this long at most


def _unscaled(tensor: Tensor, view: View) -> tuple[Tensor, float]:
    node = view.maker(tensor, "Mul", "Div")
    factor = operands(node)[1].const if node else None
    if node is None or factor is None or factor.size != 1 or factor.ndim > 4 or not factor.item():
        return tensor, 1.0
    return operands(node)[0], factor.item() if node.op == "Mul" else 1 / factor.item()


def _packed(heads: Tensor, perm: list[int]) -> Tensor:
    """[batch, steps, heads * size]; ONNX Runtime cancels the transpose against the one that made `heads`."""
    tensor = g.transpose(heads, perm)
    return g.op("Reshape", tensor, g.ints([0, 0, g.product(g.dims(tensor)[2:])]))


def fuse_attention(node: Node, view: View) -> Tensor | None:
    """MatMul(Softmax(MatMul(q, k) * scale + mask), v) -> MultiHeadAttention(q, k, v, mask, scale)"""
    weights, value = operands(node)
    softmax = view.maker(weights, "Softmax")
    if softmax is None or softmax.attrs.get("axis", -1) not in (-1, 3):
        return None
    scores, mask = operands(softmax)[0], None
    if masked := view.maker(scores, "Add"):
        scores, mask = operands(masked)
    scores, outer_scale = _unscaled(scores, view)
    product = view.maker(scores, "MatMul")
    if product is None:
        return None
    (query, inner_scale), key = _unscaled(operands(product)[0], view), operands(product)[1]
    if any(t.dtype != "float32" or t.shape is None or t.rank != 4 or not t.dims[1] for t in (query, key, value)):
        return None
    same_heads = query.dims[:2] == key.dims[:2] == value.dims[:2] == weights.dims[:2]
    if not same_heads or not query.dims[3] or query.dims[3] != key.dims[2] or not value.dims[3]:
        return None
    if mask is not None:
        if mask.shape is None or mask.rank > 4:
            return None
        mask = g.expand(mask, [1, 1, g.dim(query, 2), g.dim(key, 3)])
    inputs = [_packed(query, _HEADS_INSIDE), _packed(key, [0, 3, 1, 2]), _packed(value, _HEADS_INSIDE)]
    batch, heads, steps = query.dims[:3]
    result = Tensor("float32", (batch, steps, (heads or 0) * value.dims[3]))
    attrs = {"num_heads": heads, "scale": float(outer_scale * inner_scale)}
    extra = [None, None, mask] if mask else []
    active().append(Node("MultiHeadAttention", [*inputs, *extra], [result], attrs, domain="com.microsoft"))
    return g.transpose(g.op("Reshape", result, [0, 0, heads or 0, value.dims[3]]), _HEADS_INSIDE)


def plain_where_refused(graph: Graph) -> None:
    """The fused kernels fail on an empty batch or sequence, and on a huge batch. The host sees that from the sizes.

    MultiHeadAttention(q, k, v) -> If(the sizes suit, MultiHeadAttention(q, k, v), the products and softmax)
    """
    nodes, graph.nodes = graph.nodes, []
    with Builder(graph) as builder:
        for node in nodes:
            builder.origin = node.origin
            for inner in node.subgraphs():
                plain_where_refused(inner)
            if node.op == "MultiHeadAttention":
                builder.append(Node("Identity", [_fused_or_plain(node)], node.outputs, {}))
            else:
                graph.nodes.append(node)


def _fused_or_plain(node: Node) -> Tensor:
    query, key = operands(node)[:2]
    sizes = g.concat([g.shape(query, 0, 2), g.shape(key, 1, 2), _MAX_BATCH + 1 - g.shape(query, 0, 1)], 0)

    def fused() -> list[Tensor]:
        result = Tensor(query.dtype, node.outputs[0].shape)
        return active().append(Node(node.op, node.inputs, [result], node.attrs, domain=node.domain))

    return g.branch(g.reduce("Min", sizes) > 0, fused, lambda: [_plain(node)])[0]


def _plain(node: Node) -> Tensor:
    query, key, value, *mask = operands(node)
    heads = node.attrs["num_heads"]

    def unpacked(x: Tensor, perm: list[int]) -> Tensor:
        return g.transpose(g.reshape(x, [*g.dims(x)[:2], heads, g.dim(x, 2) // heads]), perm)

    scores = (unpacked(query, _HEADS_INSIDE) * node.attrs["scale"]) @ unpacked(key, [0, 2, 3, 1])
    weights = g.op("Softmax", scores + mask[0] if mask else scores, axis=-1)
    mixed = g.transpose(weights @ unpacked(value, _HEADS_INSIDE), _HEADS_INSIDE)
    return g.reshape(mixed, [*g.dims(mixed)[:2], g.dim(value, 2)])

"""softmax(scale * q @ k + mask) @ v as one "Attend" node, which c/attention.c runs."""

from __future__ import annotations

from typing import NamedTuple

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import active
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.rewrites.engine import View, operands
from modelio.infer.kernels.chains import origin_lines
from modelio.infer.kernels.library import DOMAIN

_NO_AXIS = -1


class _Route(NamedTuple):
    """An operand as a part of `source`: which axes there are its images, heads, rows and width, and a fixed index."""

    source: Tensor
    axes: tuple[int, ...]
    picked_axis: int = _NO_AXIS
    picked: int = 0
    factor: float = 1.0

    def is_readable(self) -> bool:
        """The kernel reads each row as one run of floats."""
        return self.source.shape is not None and self.axes[-1] == self.source.rank - 1


def _unscaled(node: Node | None) -> tuple[Tensor, float] | None:
    """For a product or quotient with a modest number: the other operand, and the factor."""
    if node is None or node.domain or node.op not in ("Mul", "Div"):
        return None
    x, number = operands(node)
    if node.op == "Mul" and x.const is not None:
        x, number = number, x
    if number.const is None or number.const.size != 1 or x.shape is None or number.rank > x.rank:
        return None
    value = float(number.const.item())
    return (x, value if node.op == "Mul" else 1 / value) if 1e-6 < abs(value) < 1e6 else None


def _one_step_back(route: _Route) -> _Route | None:
    node = route.source.node
    if node is None or node.domain or not node.inputs or (x := node.inputs[0]) is None or x.shape is None:
        return None
    if node.op == "Transpose" and "perm" in node.attrs:
        perm = node.attrs["perm"]
        picked = _NO_AXIS if route.picked_axis == _NO_AXIS else perm[route.picked_axis]
        return route._replace(source=x, axes=tuple(perm[axis] for axis in route.axes), picked_axis=picked)
    if node.op == "Gather" and route.picked_axis == _NO_AXIS:
        index, picked = operands(node)[1].const, node.attrs.get("axis", 0) % x.rank
        if index is None or index.ndim or index < 0:
            return None
        axes = tuple(axis if axis < picked else axis + 1 for axis in route.axes)
        return route._replace(source=x, axes=axes, picked_axis=picked, picked=int(index))
    return None


def _route_to(tensor: Tensor, axes: tuple[int, ...], may_scale: bool) -> _Route:
    """As far back as the operand can be read, so that the moves in between need not be made."""
    route: _Route | None = _Route(tensor, axes)
    best = None
    while route:
        if route.is_readable():
            best = route
        if may_scale and (scaled := _unscaled(route.source.node)):
            route = route._replace(source=scaled[0], factor=route.factor * scaled[1])
        else:
            route = _one_step_back(route)
    return best or _Route(g.transpose(tensor, axes), (0, 1, 2, 3))


def _product_behind(scores: Tensor, view: View) -> tuple[Node, float] | None:
    scores, factor = _unscaled(view.maker(scores)) or (scores, 1.0)
    product = view.maker(scores, "MatMul")
    return (product, factor) if product else None


def fuse_attention(lanes: int, node: Node, view: View) -> Tensor | None:
    weights, values = operands(node)
    softmax = view.maker(weights, "Softmax")
    if softmax is None or len(weights.shape or ()) != 4 or softmax.attrs.get("axis", -1) not in (-1, 3):
        return None
    scores, masks = operands(softmax)[0], []
    if masked := view.maker(scores, "Add"):
        scores, *masks = sorted(operands(masked), key=lambda tensor: _product_behind(tensor, view) is None)
    if not (found := _product_behind(scores, view)):
        return None
    queries, keys = operands(found[0])
    if any(t.dtype != "float32" or len(t.shape or ()) != 4 for t in (queries, keys, values)) or not queries.dims[3]:
        return None
    routes = [
        _route_to(queries, (0, 1, 2, 3), may_scale=True),
        _route_to(keys, (0, 1, 3, 2), may_scale=True),
        _route_to(values, (0, 1, 2, 3), may_scale=False),
    ]
    attrs = {
        "routes": [int(number) for route in routes for number in (*route.axes, route.picked_axis, route.picked)],
        "settings": [found[1] * routes[0].factor * routes[1].factor],
        "mask": len(masks),
        "origins": origin_lines([found[0].origin]),
        "lanes": lanes,
    }
    images, heads, rows, _ = weights.dims
    result = Tensor("float32", (images, rows, heads, values.dims[3]))
    active().append(Node("Attend", [*(route.source for route in routes), *masks], [result], attrs, domain=DOMAIN))
    return g.transpose(result, [0, 2, 1, 3])

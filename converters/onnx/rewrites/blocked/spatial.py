"""Pooling, upsampling and other moves of blocked tensors."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.rewrites.blocked.layout import ONE, Blocked, Layout, after_windows, blocked_op, extents_of
from modelio.converters.onnx.rewrites.engine import View, operands

_UPSAMPLINGS = [
    {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    *(
        {"mode": "linear", "coordinate_transformation_mode": how}
        for how in ("asymmetric", "align_corners", "half_pixel")
    ),
]


def pool(layout: Layout, node: Node, _view: View) -> Tensor | None:
    x, attrs = layout.behind(node.inputs[0]), node.attrs
    if not x or len(node.outputs) > 1 or attrs.get("ceil_mode"):
        return None
    extents = after_windows(x.extents, attrs["kernel_shape"], attrs) if attrs else (x.extents[0], ONE, ONE)
    data = blocked_op(node.op, [x.data], layout.shape_like(node.outputs[0], x.channels), **attrs)
    return layout.plain(Blocked(data, x.channels, extents))


def upsample(layout: Layout, node: Node, _view: View) -> Tensor | None:
    x, result = layout.behind(node.inputs[0]), node.outputs[0]
    if not x or node.attrs not in _UPSAMPLINGS or not (scales := _whole_scales(node)):
        return None
    attrs = {name: value for name, value in node.attrs.items() if name != "nearest_mode"}
    data = blocked_op("Upsample", [x.data], layout.shape_like(result, x.channels), scales=scales, **attrs)
    return layout.plain(Blocked(data, x.channels, (x.extents[0], *extents_of(data)[1:])))


def _whole_scales(node: Node) -> list[int] | None:
    x, setting = operands(node)[0], operands(node)[-1]
    if setting.const is None or None in x.dims * (len(node.inputs) == 4):
        return None
    scales = setting.const / x.dims if len(node.inputs) == 4 else setting.const
    is_whole = len(scales) == 4 and all(scales[:2] == 1) and all(scales >= 1) and not any(scales % 1)
    return [int(scale) for scale in scales] if is_whole else None


def join_channels(layout: Layout, node: Node, _view: View) -> Tensor | None:
    parts = [part for tensor in node.inputs if (part := layout.behind(tensor))]
    if len(parts) < len(node.inputs) or node.attrs["axis"] not in (1, -3):
        return None
    if any(part.channels % layout.block for part in parts[:-1]):
        return None
    data = g.concat([part.data for part in parts], 1)
    return layout.plain(Blocked(data, sum(part.channels for part in parts), parts[0].extents))

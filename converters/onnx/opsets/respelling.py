"""The same node in an older opset's words, such as an attribute in place of a constant operand."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np
import onnx

from modelio.converters.onnx.ir import protos
from modelio.converters.onnx.ir.graph import Node, Tensor

_SETTING_AS_ATTRIBUTE = {"Squeeze": "axes", "Unsqueeze": "axes", "Split": "split"}


@functools.cache
def schema_at(op: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, opset)
    except onnx.defs.SchemaError:
        return None


def respelt(node: Node, opset: int) -> Node:
    """A copy with the opset's way of saying the same, where it has one."""
    schema = None if node.domain else schema_at(node.op, opset)
    if schema is None:
        return node
    inputs, attrs = list(node.inputs), dict(node.attrs)
    for name, attribute in protos.schema(node.op).attributes.items():
        default = attribute.default_value
        if name not in schema.attributes and default.type == default.INT and attrs.get(name) == default.i:
            del attrs[name]
    setting = inputs[-1].const if len(inputs) > 1 and inputs[-1] else None
    setting_name = "axes" if node.op.startswith("Reduce") else _SETTING_AS_ATTRIBUTE.get(node.op)
    if node.op == "Split" and opset < 18:
        attrs.pop("num_outputs", None)  # the rules use it for equal parts only
    if setting_name in schema.attributes and setting is not None and setting.size:
        inputs, attrs[setting_name] = inputs[:1], setting.reshape(-1).tolist()
    elif node.op == "DFT" and opset < 20 and len(inputs) == 3 and setting is not None:
        inputs, attrs["axis"] = inputs[:2] if inputs[1] else inputs[:1], int(setting)
    elif node.op == "GridSample" and opset < 20:
        attrs["mode"] = {"nearest": "nearest", "cubic": "bicubic"}.get(attrs.get("mode", ""), "bilinear")
    elif node.op == "RoiAlign" and opset < 16 and attrs.get("coordinate_transformation_mode") == "output_half_pixel":
        del attrs["coordinate_transformation_mode"]
    elif node.op == "Resize" and opset < 13:
        inputs = [tensor or Tensor("float32", (0,), np.zeros(0, "float32")) for tensor in inputs]
    elif node.op in ("Softmax", "LogSoftmax") and opset < 13 and inputs[0] and inputs[0].shape:
        attrs["axis"] = attrs.get("axis", -1) % inputs[0].rank  # the default was 1
    elif node.op in ("QuantizeLinear", "DequantizeLinear") and opset < 13 and inputs[1] and inputs[1].shape == ():
        attrs.pop("axis", None)
    return dataclasses.replace(node, inputs=inputs, attrs=attrs)

"""Keeps a serialized model shallow enough for protobuf, which parses no message that lies more than 100 deep.

Each block costs three levels (node, attribute, graph), and the type of its result up to eight more. A model-local
function starts again from the top, and runtimes put its body back in place once they have parsed it.
"""

from __future__ import annotations

import onnx

_MAX_DEPTH = 30
_DOMAIN = "modelio.nested"
_IR_VERSION = 8  # the first with local functions


def outline_deep_blocks(model: onnx.ModelProto) -> None:
    """Move every thirtieth level of If and Loop into a function. A shallower model stays as it is."""
    for node in model.graph.node:
        _depth_after_outlining(node, model)


def _blocks(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    if node.op_type not in ("If", "Loop"):
        return []
    return [attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH]


def _depth_after_outlining(node: onnx.NodeProto, model: onnx.ModelProto) -> int:
    """From the inside out, since protobuf cannot even copy a node that is too deep."""
    deepest = 0
    for block in _blocks(node):
        deepest = max(deepest, 1)
        for inner in block.node:
            depth = _depth_after_outlining(inner, model)
            if depth == _MAX_DEPTH:
                _replace_with_call(inner, model)
            else:
                deepest = max(deepest, depth + 1)
    return deepest


def _replace_with_call(node: onnx.NodeProto, model: onnx.ModelProto) -> None:
    if all(entry.domain != _DOMAIN for entry in model.opset_import):
        model.opset_import.add(domain=_DOMAIN, version=1)
        model.ir_version = max(model.ir_version, _IR_VERSION)
    name, inputs, outputs = f"block_{len(model.functions)}", _reads(node), list(node.output)
    model.functions.add(
        domain=_DOMAIN, name=name, input=inputs, output=outputs, node=[node], opset_import=model.opset_import
    )
    node.CopyFrom(onnx.NodeProto(name=node.name, domain=_DOMAIN, op_type=name, input=inputs, output=outputs))


def _reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and the outer values that its blocks use."""
    names = [name for name in node.input if name]
    for block in _blocks(node):
        defined = {value.name for value in block.input} | {name for inner in block.node for name in inner.output}
        names += [name for inner in block.node for name in _reads(inner) if name not in defined]
    return list(dict.fromkeys(names))

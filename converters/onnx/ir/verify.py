"""What every pass may assume of a graph, and must leave true."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NoReturn

import onnx

from modelio.converters.onnx.ir import protos
from modelio.converters.onnx.ir.graph import BLOCK_OPS, OPSET, OWN_DOMAIN, Graph, Node, Tensor
from modelio.converters.onnx.ir.text import node_text, type_text
from modelio.errors import InternalError

_OWN_OPERAND_COUNTS = {"Guard": 2, "Check": 1, "Exact": 2}


def verify(graph: Graph) -> None:
    """Raise InternalError unless each tensor is defined once and before its uses, and each node fits its op."""
    _verify_graph(graph, visible=set(), defined=set())


def _fail(node: Node | None, problem: str) -> NoReturn:
    raise InternalError(f"{node_text(node) if node else 'A graph'} {problem}.")


def _verify_graph(graph: Graph, visible: set[Tensor], defined: set[Tensor]) -> None:
    own: list[Tensor] = []

    def define(tensor: Tensor, maker: Node | None) -> None:
        if tensor in defined:
            _fail(maker, f"defines a {type_text(tensor)} that is defined already")
        if tensor.node is not maker:
            _fail(maker, f"defines a {type_text(tensor)} that names another node as its maker")
        defined.add(tensor)
        visible.add(tensor)
        own.append(tensor)

    for tensor in graph.inputs:
        define(tensor, None)
    for node in graph.nodes:
        for operand in node.inputs:
            if operand is not None and operand not in visible:
                _verify_constant(operand, node)
        for inner in node.subgraphs():
            _verify_graph(inner, visible, defined)
        _verify_node(node)
        for tensor in node.outputs:
            define(tensor, node)
    for tensor in graph.outputs:
        if tensor not in visible:
            _verify_constant(tensor, None)
    visible.difference_update(own)


def _verify_constant(tensor: Tensor, user: Node | None) -> None:
    if tensor.const is None:
        _fail(user, f"uses a {type_text(tensor)} that is not defined before it")
    if (tensor.const.dtype.name, tensor.const.shape) != (tensor.dtype, tensor.shape):
        _fail(user, f"uses a {type_text(tensor)} that holds {tensor.const.dtype}{list(tensor.const.shape)}")


def _verify_node(node: Node) -> None:
    if node.domain == OWN_DOMAIN and len(node.inputs) != _OWN_OPERAND_COUNTS.get(node.op, len(node.inputs)):
        _fail(node, "has the wrong number of operands")
    if node.op not in BLOCK_OPS and any(isinstance(value, Graph) for value in node.attrs.values()):
        _fail(node, "holds a subgraph, which passes look for only in `BLOCK_OPS`")
    if node.domain:
        return
    if not onnx.defs.has(node.op):
        _fail(node, f"is no op of ONNX's opset {OPSET}")
    schema = protos.schema(node.op)
    if not schema.min_input <= len(node.inputs) <= schema.max_input:
        _fail(node, "has the wrong number of operands")
    if not schema.min_output <= len(node.outputs) <= schema.max_output:
        _fail(node, "has the wrong number of results")
    known, required = _attributes(node.op)
    if unknown := node.attrs.keys() - known:
        _fail(node, f"has the unknown attributes {sorted(unknown)}")
    if missing := required - node.attrs.keys():
        _fail(node, f"lacks the attributes {sorted(missing)}")
    if node.op == "If":
        for arm in node.subgraphs():
            _verify_same_dtypes(node, arm.outputs, node.outputs)
    elif node.op == "Loop":
        body = node.attrs["body"]
        _verify_same_dtypes(node, body.inputs[2:], [tensor for tensor in node.inputs[2:] if tensor])
        _verify_same_dtypes(node, body.outputs[1:], node.outputs)
    else:
        _verify_dtypes(node)


def _verify_same_dtypes(node: Node, inner: list[Tensor], outer: list[Tensor]) -> None:
    if [(t.dtype, t.is_sequence) for t in inner] != [(t.dtype, t.is_sequence) for t in outer]:
        _fail(node, f"does not match its subgraph's ({', '.join(map(type_text, inner))})")


def _verify_dtypes(node: Node) -> None:
    """Each tensor has a type that the op allows, and those that share a type variable have the same."""
    bound: dict[str, str] = {}
    sides: list[Sequence[Tensor | None]] = [node.inputs, node.outputs]
    for formals, tensors in zip(_formals(node.op), sides):
        for position, tensor in enumerate(tensors):
            if tensor is None:
                continue
            variable, allowed = formals[min(position, len(formals) - 1)]
            name = protos.type_name(tensor.dtype, tensor.is_sequence)
            if name not in allowed:
                _fail(node, f"has a {name}, which ONNX does not allow there")
            if bound.setdefault(variable, name) != name:
                _fail(node, f"mixes {bound[variable]} with {name}")


@functools.cache
def _attributes(op: str) -> tuple[set[str], set[str]]:
    declared = protos.schema(op).attributes
    return set(declared), {name for name, attribute in declared.items() if attribute.required}


@functools.cache
def _formals(op: str) -> list[list[tuple[str, set[str]]]]:
    """Of the operands and of the results: each one's type variable, and the types that it may take."""
    schema = protos.schema(op)
    return [[(formal.type_str, set(formal.types)) for formal in side] for side in (schema.inputs, schema.outputs)]

"""Takes a finished opset-21 graph down to an older opset, so that the lowering rules need know only one.

First, ops that the opset lacks are built from older ones. Then each node is respelt and held against the opset's
own schema; one that does not fit is refused, with the opset that it needs.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from modelio.converters.onnx.ir import protos
from modelio.converters.onnx.ir.folding import items_of
from modelio.converters.onnx.ir.graph import OPSET, Graph, Lowered, Node
from modelio.converters.onnx.opsets.replacements import replacements
from modelio.converters.onnx.opsets.respelling import respelt, schema_at
from modelio.converters.onnx.rewrites.engine import apply_patterns, operands
from modelio.errors import UnsupportedError

OLDEST_OPSET = 11
_SHOWN_OPS = 8
_SELECTIONS = ("NonZero", "NonMaxSuppression", "Unique", "Compress", "Loop")


class OpsetError(UnsupportedError):
    """The model fits only `needed` or a later opset."""

    needed = OPSET


def check_opset(opset: int) -> None:
    if not isinstance(opset, int | np.integer) or not OLDEST_OPSET <= opset <= OPSET:
        raise UnsupportedError(f"Opset {opset!r} is not supported; use one from {OLDEST_OPSET} to {OPSET}.")


def assume_no_empty_input(lowered: Lowered, opset: int) -> None:
    """Before opset 14, a Reshape that is right for empty tensors takes several nodes. A selection may be empty on any
    input, so a graph that has one keeps them.
    """
    nodes = list(lowered.graph.walk())
    if opset >= 14 or any(node.op in _SELECTIONS for node in nodes):
        return
    for node in nodes:
        if node.attrs.get("allowzero") and 0 not in (items_of(operands(node)[1]) or ()):
            del node.attrs["allowzero"]
            lowered.give_up(node.origin, "a tensor may be empty")


def fit_opset(graph: Graph, opset: int) -> None:
    """Leave only nodes that the opset has, or raise OpsetError. They are still in the words of opset 21."""
    if opset == OPSET:
        return
    apply_patterns(graph, replacements(opset), rounds=8)
    needs: dict[str, tuple[int, str]] = {}
    for node, needed, what in _misfits(graph, opset):
        kind, culprit = (node.origin.op, str(node.origin)) if node.origin else (what, "the model")
        needs[kind] = max(needs.get(kind, (0, "")), (needed, f"{culprit} needs opset {needed} ({what})"), key=_first)
    if needs:
        found = sorted(needs.values(), key=_first, reverse=True)
        causes = "; ".join(cause for _, cause in found[:_SHOWN_OPS])
        if len(found) > _SHOWN_OPS:
            causes += "; and more"
        error = OpsetError(f"The model does not fit opset {opset}: {causes}. Use opset {found[0][0]} or later.")
        error.needed = found[0][0]
        raise error


def respell(graph: Graph, opset: int) -> None:
    """After this the graph, which must fit the opset, is only fit to be serialized."""
    if opset == OPSET:
        return
    for node in graph.walk():
        older = respelt(node, opset)
        node.inputs, node.attrs = older.inputs, older.attrs


def _first(pair: tuple[int, str]) -> int:
    return pair[0]


def _misfits(graph: Graph, opset: int) -> Iterator[tuple[Node, int, str]]:
    for node in graph.walk():
        if not node.domain and not _fits(node, opset):
            yield node, next(n for n in range(opset + 1, OPSET + 1) if n == OPSET or _fits(node, n)), f"ONNX {node.op}"
        if opset < 14 and any(map(_hands_on_a_sequence, node.subgraphs())):
            yield node, 14, "ONNX Identity of a sequence"


def _hands_on_a_sequence(graph: Graph) -> bool:
    sequences = [tensor for tensor in graph.outputs if tensor.is_sequence]
    made = {tensor for node in graph.nodes for tensor in node.outputs}
    return len(made.intersection(sequences)) < len(sequences)


def _fits(node: Node, opset: int) -> bool:
    schema, node = schema_at(node.op, opset), respelt(node, opset)
    if schema is None or opset < _needed_for_values(node):
        return False
    if not node.attrs.keys() <= schema.attributes.keys() or len(node.inputs) > schema.max_input:
        return False
    for formals, tensors in ((schema.inputs, node.inputs), (schema.outputs, node.outputs)):
        for position, tensor in enumerate(tensors):
            if (
                tensor
                and protos.type_name(tensor.dtype, tensor.is_sequence)
                not in formals[min(position, len(formals) - 1)].types
            ):
                return False
    return True


def _needed_for_values(node: Node) -> int:
    """What a schema does not show: the values and ranks that an op has taken only since some opset."""
    first_shape = (node.inputs and node.inputs[0] and node.inputs[0].shape) or ()
    if node.attrs.get("reduction") in ("max", "min"):
        return 18
    if node.attrs.get("mode") == "wrap" or node.attrs.get("coordinate_transformation_mode") == "half_pixel_symmetric":
        return 19
    if node.op == "GridSample" and (len(first_shape) != 4 or node.outputs[0].dtype == "float64"):
        return 20  # for float64, ONNX Runtime has no older kernel
    if node.op in ("Softmax", "LogSoftmax") and node.attrs.get("axis", -1) + 1 not in (0, len(first_shape)):
        return 13  # before, they took all axes from that one on together
    if node.op in ("QuantizeLinear", "DequantizeLinear") and operands(node)[1].shape != ():
        return 13  # as arithmetic, a runtime would round the weights again with one scale
    return OLDEST_OPSET

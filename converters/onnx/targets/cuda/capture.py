"""What a CUDA graph needs. A replay repeats the captured launches, and nothing that the host worked out for them."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import Builder
from modelio.converters.onnx.ir.folding import static_size
from modelio.converters.onnx.ir.graph import HOST_DOMAIN, Graph, Node, Tensor
from modelio.converters.onnx.rewrites.engine import View, operands
from modelio.converters.onnx.targets.cuda.residence import (
    SIZE_OPS,
    SIZED_BY_DATA,
    Residence,
    host_operands,
    on_device,
)
from modelio.errors import UnsupportedError
from modelio.model import dtypes

_MAX_CONCATENATED = 32


def refuse_what_a_replay_would_freeze(graph: Graph) -> None:
    residence, from_data, varying = Residence(graph), set(graph.inputs), set(graph.inputs)
    for node in graph.nodes:
        reason = _obstacle(node, from_data)
        if not reason and any(x in varying and not residence.on_host(x) for x in host_operands(node).values()):
            reason = "needs a size that is worked out on the GPU"
        if reason:
            raise UnsupportedError(f"cuda_graph cannot be used: {node.origin or node.op} {reason}. Leave it off.")
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
        if node.op not in SIZE_OPS and not from_data.isdisjoint(node.inputs):
            from_data.update(node.outputs)


def _obstacle(node: Node, from_data: set[Tensor]) -> str | None:
    if node.domain == HOST_DOMAIN:
        return "runs in NumPy"
    if node.subgraphs():
        return "needs a loop or a branch"
    if node.is_random:
        return "draws random numbers, which every replay would repeat"
    if node.op in SIZED_BY_DATA:
        return "gives a result whose size depends on the data"
    if any(tensor.is_sequence for tensor in node.outputs):
        return "makes a tensor array"
    if not from_data.isdisjoint(host_operands(node).values()):
        return "takes a size or a setting from the data, which every replay would keep"
    return None


def pass_sizes_as_arguments(graph: Graph) -> None:
    """ONNX Runtime captures no graph that copies from the host, as it does where a kernel computes with a size.

    x / Cast(size) -> x / Cast(Range(size, size + 1))
    """
    residence = Residence(graph)
    nodes, graph.nodes = graph.nodes, []
    with Builder(graph) as builder:
        for node in nodes:
            builder.origin = node.origin
            if node.op not in SIZE_OPS and not residence.on_host(node.outputs[0]):
                settings = host_operands(node)
                node.inputs = [x if n in settings else x and _moved(x, residence) for n, x in enumerate(node.inputs)]
            graph.nodes.append(node)
    graph.prune()


def _moved(x: Tensor, residence: Residence) -> Tensor:
    """A single integer is passed as it is. Whatever else is computed again, from such integers."""
    node, count = x.node, static_size(x.shape)
    if node is None or x.const is not None or not residence.on_host(x):
        return x
    if count and not dtypes.is_float(x.dtype) and (count == 1 or node.op in SIZE_OPS):
        entries = [on_device(size) for size in g.entries(g.ints(x))]
        return g.cast(g.reshape(g.stack(entries, 0), g.dims(x)), x.dtype)
    if node.op in SIZE_OPS:
        return x
    given = [operand and _moved(operand, residence) for operand in node.inputs]
    return g.ops(node.op, len(node.outputs), *given, **node.attrs)[node.outputs.index(x)]


def concat_in_groups(node: Node, _view: View) -> Tensor | None:
    """Concat(a, b, ..., z) -> Concat(Concat(a, b, ...), Concat(..., z)), since a capture takes only so many."""
    parts, axis = operands(node), node.attrs["axis"]
    if len(parts) <= _MAX_CONCATENATED:
        return None
    starts = range(0, len(parts), _MAX_CONCATENATED)
    return g.concat([g.concat(parts[start : start + _MAX_CONCATENATED], axis) for start in starts], axis)


def mark_size_arithmetic(graph: Graph) -> None:
    """Any other node that ONNX Runtime puts on the CPU is then known to be what prevents a capture."""
    residence = Residence(graph)
    for node in graph.nodes:
        if node.op not in SIZE_OPS and residence.on_host(node.outputs[0]):
            node.on_cpu = True

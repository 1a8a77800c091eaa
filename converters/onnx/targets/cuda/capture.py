"""What a CUDA graph needs. A replay repeats the captured launches, and nothing that the host worked out for them."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import Builder
from modelio.converters.onnx.ir.folding import static_size
from modelio.converters.onnx.ir.graph import HOST_DOMAIN, Graph, Node, Tensor
from modelio.converters.onnx.targets.cuda.residence import (
    SIZE_OPS,
    SIZED_BY_DATA,
    Residence,
    host_operands,
    on_device,
)
from modelio.errors import UnsupportedError
from modelio.model import dtypes


def refuse_what_a_replay_would_freeze(graph: Graph) -> None:
    from_data = set(graph.inputs)
    for node in graph.nodes:
        if reason := _obstacle(node, from_data):
            raise UnsupportedError(f"cuda_graph cannot be used: {node.origin or node.op} {reason}. Leave it off.")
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
    if node.op == "Mod" and dtypes.is_integer(node.outputs[0].dtype) and node.inputs[1] in from_data:
        return "has an integer divisor that the host must check"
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
    if x.node is None or x.const is not None or not residence.on_host(x) or not static_size(x.shape):
        return x
    if dtypes.is_float(x.dtype):
        given = [operand and _moved(operand, residence) for operand in x.node.inputs]
        return g.ops(x.node.op, len(x.node.outputs), *given, **x.node.attrs)[x.node.outputs.index(x)]
    entries = [on_device(size) for size in g.entries(g.ints(x))]
    return g.cast(g.reshape(g.stack(entries, 0), g.dims(x)), x.dtype)

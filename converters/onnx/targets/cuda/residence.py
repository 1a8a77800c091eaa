"""Which values ONNX Runtime keeps on the host under CUDA, and which operands its kernels read there."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import HOST_DOMAIN, OWN_DOMAIN, Graph, Node, Tensor

SIZE_OPS = ("Shape", "Size")
# The host waits for these kernels, to learn how large their results are.
SIZED_BY_DATA = ("NonZero", "Compress", "Unique", "NonMaxSuppression")
REDUCTIONS = "ReduceSum ReduceMax ReduceMin ReduceMean ReduceProd"
RECURRENCES = ("LSTM", "GRU", "RNN")

_SMALL_CONSTANT = 100  # ONNX Runtime copies none larger to the host
_WITH_SETTINGS = f"""
    Reshape Expand Tile Slice Split Squeeze Unsqueeze Pad Resize TopK CumSum Trilu DFT Dropout SequenceAt SequenceErase
    {REDUCTIONS}
    """
_HOST_OPERANDS = {
    **dict.fromkeys(_WITH_SETTINGS.split(), slice(1, None)),
    **dict.fromkeys((*SIZED_BY_DATA, "Range", "ConstantOfShape", "If"), slice(None)),
    **dict.fromkeys(RECURRENCES, slice(4, 5)),
    "Loop": slice(2),
    "SequenceInsert": slice(2, 3),
}


def host_operands(node: Node) -> dict[int, Tensor]:
    """By position, the operands that the host must see before the node can finish. Constants are left out."""
    read = slice(None) if node.domain == HOST_DOMAIN else _HOST_OPERANDS.get(node.op, slice(0))
    return {n: tensor for n, tensor in list(enumerate(node.inputs))[read] if tensor and tensor.const is None}


class Residence:
    """Follows ONNX Runtime's rule: what is computed from sizes and small constants alone stays on the host."""

    def __init__(self, graph: Graph) -> None:
        self._on_host: set[Tensor] = set()
        for node in graph.walk():
            if node.op in SIZE_OPS or self._stays(node):
                self._on_host.update(node.outputs)

    def on_host(self, tensor: Tensor) -> bool:
        return tensor in self._on_host or (tensor.const is not None and tensor.const.size <= _SMALL_CONSTANT)

    def _stays(self, node: Node) -> bool:
        if node.domain not in ("", OWN_DOMAIN) or node.subgraphs() or host_operands(node):
            return False
        given = [tensor for tensor in node.inputs if tensor]
        return any(tensor in self._on_host for tensor in given) and all(map(self.on_host, given))


def on_device(size: g.Size) -> Tensor:
    """A size as a scalar on the GPU. Range takes its bounds as arguments of its launch, so nothing is copied."""
    if not isinstance(size, Tensor):
        return g.const(size)
    return g.squeeze(g.assume(g.op("Range", size, size + 1, g.const(1)), [1]), 0)

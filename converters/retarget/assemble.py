"""Reads a graph of Paddle's ops back as a canonical program.

In the result every value has its true dtype and rank, and `array_write` may overwrite its operand.
"""

from __future__ import annotations

from collections.abc import Mapping

from modelio.converters.canonical.ir import Block, Canonical, Op, Origin, Value
from modelio.converters.canonical.pruning import prune
from modelio.converters.onnx.ir.graph import Graph, Node, Tensor
from modelio.converters.retarget import paddle_ops as pd


def assemble(graph: Graph, names: Mapping[Tensor, str], source: Canonical, generation: int) -> Canonical:
    assembler = _Assembler(names)
    block = assembler.block(graph)
    for value, tensor in zip(block.args, graph.inputs):
        value.name, value.lod_level = tensor.name, len(tensor.lod)
    prune(block)
    _copy_shared_arrays(block)
    return Canonical(block, list(source.output_names), source.params, generation)


class _Assembler:
    def __init__(self, names: Mapping[Tensor, str]) -> None:
        self.names = names
        self.values: dict[Tensor, Value] = {}

    def define(self, x: Tensor) -> Value:
        value = self.values[x] = pd.described(x)
        value.name = self.names.get(x, "")
        return value

    def read(self, x: Tensor | None) -> Value:
        assert x is not None
        if x not in self.values:
            assert x.const is not None, x
            value = self.define(x)
            value.param, value.const = (x.name, None) if x.is_param else (None, x.const)
        return self.values[x]

    def block(self, graph: Graph) -> Block:
        block = Block([self.define(x) for x in graph.inputs])
        for node in graph.nodes:
            if node.op == "Identity":
                self.rename(node.outputs[0], self.read(node.inputs[0]))
            else:
                block.ops.append(self.op(node))
        block.results = [self.read(x) for x in graph.outputs]
        return block

    def rename(self, x: Tensor, value: Value) -> None:
        self.values[x] = value
        value.name = value.name or self.names.get(x, "")
        known = pd.described(x).shape
        if known is not None and value.shape is None:
            value.shape = known

    def op(self, node: Node) -> Op:
        origin, operands = node.origin or Origin(node.op), [self.read(x) for x in node.inputs]
        blocks = [self.block(graph) for graph in node.subgraphs()]
        results = [self.define(x) for x in node.outputs]
        if node.op == "If":
            return Op("if", {"cond": operands[0]}, {"out": results}, {}, origin, blocks)
        if node.op == "While":
            return Op("while", {"cond": operands[0], "carried": operands[1:]}, {"out": results}, {}, origin, blocks)
        model = node.attrs["op"]
        real = dict(zip(model.operands() + model.results(), operands + results))
        return Op(
            model.type, pd.mapped(model.inputs, real.get), pd.mapped(model.outputs, real.get), model.attrs, origin
        )


def _copy_shared_arrays(block: Block) -> None:
    """Have `array_write` work on a copy unless it is the last reader of an array of its own block."""
    own = {*block.args, *(value for op in block.ops for value in op.results())}
    read_later, ops = set(block.results), []
    for op in reversed(block.ops):
        ops.append(op)
        reads = op.reads()
        if op.type == "array_write" and ((array := op.operands()[0]) in read_later or array not in own):
            op.inputs["array"] = copy = Value("", array.dtype, array.shape, "array")
            ops.append(Op("assign_array", {"x": array}, {"out": copy}, {}, op.origin))
        read_later.update(reads)
        for inner in op.blocks:
            _copy_shared_arrays(inner)
    block.ops = ops[::-1]

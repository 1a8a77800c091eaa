"""The tensor work that ONNX Runtime would leave on the CPU under CUDA.

It needs the stand-ins or a GPU, and computes nothing. `rehearse.py --placement` prints it.
"""

import re

import modelio
from modelio.converters.onnx.ir.folding import static_size
from modelio.converters.onnx.pipeline import build_graph
from modelio.converters.onnx.targets import Target
from modelio.infer.ort.providers import CPU, Settings
from modelio.infer.plan.derived_weights import Derivation
from modelio.infer.plan.plan import Segment
from modelio.infer.plan.planning import make_plan
from modelio.infer.runtime.runner import Runner

SHAPE_SIZE = 16  # an integer or boolean tensor of up to this many elements is a shape, an index or a condition


def is_small(tensor):
    size = static_size(tensor.shape)
    return size is not None and size <= SHAPE_SIZE and len(tensor.shape) <= 1


def in_writing_order(graph):
    """Each node, numbered as serialisation does, and whether it is shape arithmetic.

    That is a node computed from sizes alone, sequence lengths among them, or one that works on a few integers
    or conditions.
    """
    from_data = {tensor for tensor in graph.inputs if "int" not in tensor.dtype or tensor.rank > 1 or tensor.lod}
    kinds = []
    for node in graph.walk():
        reads_data = node.op not in ("Shape", "Size") and any(t in from_data or t.is_param for t in node.reads())
        operands = [tensor for tensor in (*node.inputs, *node.outputs) if tensor and tensor.const is None]
        if reads_data:
            from_data.update(node.outputs, *(inner.inputs for inner in node.subgraphs()))
        kinds.append((node, not reads_data or all(is_small(t) and "float" not in t.dtype for t in operands)))
    return kinds


def left_on_cpu(model):
    """Triples of Paddle op, ONNX op and dtype; None for a model that needs NumPy kernels."""
    program = modelio.load(model)
    lowered = build_graph(program, Target("cuda"))
    plan = make_plan(lowered, program.params)
    if not all(isinstance(step, Segment) for step in plan.main.steps):
        return None
    kinds, found = in_writing_order(Derivation(lowered.graph, program.params).rest), set()
    for session in Runner(plan, Settings(gpu=0, threads=1)).sessions.values():
        parts = [part for part in session.native.get_provider_graph_assignment_info() if part.ep_name == CPU]
        for placed in (node for part in parts for node in part.get_nodes()):
            number = re.search(r"_n(\d+)_", placed.name)
            # ONNX Runtime adds a Gather to permute a shape when it moves a transpose past it.
            node, is_shape_work = kinds[int(number[1])] if number else (None, placed.op_type == "Gather")
            if is_shape_work:
                continue
            if node is None:
                found.add((placed.name, placed.op_type, ""))
            else:
                found.add(
                    (node.origin.op if node.origin else "", placed.op_type, (node.inputs or node.outputs)[0].dtype)
                )
    return sorted(found)

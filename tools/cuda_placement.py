"""Report the tensor work that ONNX Runtime would leave on the CPU under CUDA, as a JSON line per case.

    LD_LIBRARY_PATH=STAND_INS python -m tools.cuda_placement FOLDER_OR_ARCHIVE... [-k REGEX]

It needs no GPU (see cuda_stand_ins.py) and computes nothing.
"""

import argparse
import json
import re
import warnings
from pathlib import Path

import modelio
from modelio.converters.onnx.ir.folding import static_size
from modelio.converters.onnx.pipeline import build_graph
from modelio.converters.onnx.targets import Target
from modelio.infer.ort.providers import CPU, Settings
from modelio.infer.plan.derived_weights import Derivation
from modelio.infer.plan.plan import Segment
from modelio.infer.plan.planning import make_plan
from modelio.infer.runtime.runner import Runner
from tests.helpers.cases import cases_in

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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("-k", default="", help="only cases whose name matches")
    args = parser.parse_args()
    warnings.simplefilter("ignore", modelio.ModelioWarning)
    for case in (case for source in args.sources for case in cases_in(source) if re.search(args.k, case.name)):
        feeds, _ = next(case.samples())
        is_float32 = {value.dtype.name for value in feeds.values() if value.dtype.kind in "fc"} == {"float32"}
        try:
            on_cpu = left_on_cpu(case.model)
        except modelio.ModelioError as error:
            on_cpu = [("", f"error: {error}", "")]
        print(json.dumps({"case": case.name, "float32": is_float32, "on_cpu": on_cpu}), flush=True)


if __name__ == "__main__":
    main()

"""Write converters/onnx/ir/kernels.json: each ONNX op's type variables, and the dtypes that the CPU has kernels for.

onnxruntime-gpu lists its kernels only where the CUDA libraries load: see tools/cuda_stand_ins.py.
"""

import json
from pathlib import Path

import onnx.defs
from onnxruntime.capi import _pybind_state

from modelio.converters.onnx.ir.graph import OPSET
from modelio.model import dtypes

SPELLINGS = {f"tensor({name})": name for name in dtypes.TO_ONNX} | {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
}
# Ops whose operands are sequences or of any type; the builder leaves their dtypes alone.
UNTYPED = ("If", "Loop", "Scan", "Identity", "Cast", "CastLike", "Constant", "Shape", "Size")


def names(type_strings):
    return {SPELLINGS[text] for text in type_strings if text in SPELLINGS}


def describe(schema, kernels):
    cpu = {}
    for constraint in schema.type_constraints:
        variable, allowed = constraint.type_param_str, names(constraint.allowed_type_strs)
        listed = [kernel.type_constraints[variable] for kernel in kernels if variable in kernel.type_constraints]
        have = set().union(*map(names, listed)) if listed else set(allowed)
        if not kernels:  # it is run from its ONNX function body
            have -= {"float64", "bfloat16"}
        if "float32" in have:
            have.add("float16")  # ONNX Runtime adds the casts itself
        cpu[variable] = sorted(have & allowed)
    variables = {"in": [i.type_str for i in schema.inputs], "out": [o.type_str for o in schema.outputs]}
    return {**variables, "cpu": cpu}


def main():
    kernels = [k for k in _pybind_state.get_all_opkernel_def() if k.provider == "CPUExecutionProvider" and not k.domain]
    lines = []
    for op in sorted(
        {s.name for s in onnx.defs.get_all_schemas_with_history() if not s.domain and s.since_version <= OPSET}
    ):
        if op not in UNTYPED and "Sequence" not in op.replace("ReverseSequence", ""):
            schema = onnx.defs.get_schema(op, OPSET)
            own = [
                k
                for k in kernels
                if k.op_name == op and k.version_range[0] <= schema.since_version <= k.version_range[1]
            ]
            lines.append(f"{json.dumps(op)}:{json.dumps(describe(schema, own), separators=(',', ':'))}")
    target = Path(__file__).parent.parent / "converters/onnx/ir/kernels.json"
    target.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()

"""Write two tables under converters/onnx: the dtypes that each ONNX op takes, and those that ONNX Runtime lacks.

onnxruntime-gpu lists its kernels only where the CUDA libraries load: see tools/cuda/stand_ins.py.
"""

import json
from pathlib import Path

import onnx.defs
from onnxruntime.capi import _pybind_state

from modelio.converters.onnx.ir.graph import OPSET
from modelio.model import dtypes

FOLDER = Path(__file__).parent.parent / "converters/onnx"
DTYPES = {f"tensor({name})": name for name in dtypes.TO_ONNX if not dtypes.is_complex(name)} | {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
}
# Ops whose operands are sequences or of any type; the builder leaves their dtypes alone.
UNTYPED = ("If", "Loop", "Scan", "Identity", "Cast", "CastLike", "Constant", "Shape", "Size")


def names(type_strings):
    return {DTYPES[text] for text in type_strings if text in DTYPES}


def allowed_dtypes(schema):
    return {each.type_param_str: sorted(names(each.allowed_type_strs)) for each in schema.type_constraints}


def cpu_dtypes(schema, all_kernels):
    """By type variable, the dtypes that the CPU can compute in, where those are fewer than ONNX allows."""
    kernels = [
        kernel
        for kernel in all_kernels
        if kernel.op_name == schema.name and kernel.version_range[0] <= schema.since_version <= kernel.version_range[1]
    ]
    found = {}
    for variable, allowed in allowed_dtypes(schema).items():
        listed = [kernel.type_constraints[variable] for kernel in kernels if variable in kernel.type_constraints]
        have = set().union(*map(names, listed)) if listed else set(allowed)
        if not kernels:  # it is run from its ONNX function body
            have -= {"float64", "bfloat16"}
        if "float32" in have:
            have.add("float16")  # ONNX Runtime adds the casts itself
        if not have.issuperset(allowed):
            found[variable] = sorted(have.intersection(allowed))
    return found


def write(name, table):
    lines = [f"{json.dumps(op)}:{json.dumps(entry, separators=(',', ':'))}" for op, entry in table.items() if entry]
    (FOLDER / name).write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def main():
    kernels = [k for k in _pybind_state.get_all_opkernel_def() if k.provider == "CPUExecutionProvider" and not k.domain]
    ops = {s.name for s in onnx.defs.get_all_schemas_with_history() if not s.domain and s.since_version <= OPSET}
    typed = [op for op in sorted(ops) if op not in UNTYPED and "Sequence" not in op.replace("ReverseSequence", "")]
    schemas = {op: onnx.defs.get_schema(op, OPSET) for op in typed}
    types = {
        op: {
            "inputs": [formal.type_str for formal in schema.inputs],
            "outputs": [formal.type_str for formal in schema.outputs],
            "allowed": allowed_dtypes(schema),
        }
        for op, schema in schemas.items()
    }
    write("ir/op_types.json", types)
    write("targets/ort/kernels.json", {op: cpu_dtypes(schema, kernels) for op, schema in schemas.items()})


if __name__ == "__main__":
    main()

"""Write the op table of the running Paddle, 1.8.5, 2.6.2 or 3.3.1: dump_legacy.py OUT_DIR

That of 3.3.1, which can still write a ProgramDesc, holds only what differs from the table of 2.6.2 in OUT_DIR.
"""

import importlib
import json
import sys
from pathlib import Path

from table import write_table

# Paddle 2.6.2 can crash unless these load first.
for module in ("zlib", "setuptools"):
    importlib.import_module(module)
paddle = importlib.import_module("paddle")
GENERATION = paddle.__version__[0]
base = importlib.import_module("paddle.fluid" if GENERATION == "1" else "paddle.base")
BOOKKEEPING = {"op_role", "op_role_var", "op_namescope", "op_callstack", "op_device", "with_quant_attr"}


def slots(declared):
    return [[s.name, ("list" if s.duplicable else "tensor") + "?" * s.dispensable] for s in declared]


def signature(proto):
    defaults = base.core.get_op_attrs_default_value(proto.type.encode())
    attrs = [
        [a.name, a.type, *([defaults[a.name]] if a.name in defaults else [])]
        for a in proto.attrs
        if a.name not in BOOKKEEPING
    ]
    entry = {"inputs": slots(proto.inputs), "attrs": attrs, "outputs": slots(proto.outputs)}
    # 2.x keeps back-end switches apart from the attributes proper.
    extra = base.core.get_op_extra_attrs(proto.type) if GENERATION != "1" else {}
    return {**entry, "extra": dict(sorted(extra.items()))} if extra else entry


def arguments(entry):
    return [entry.get(part) for part in ("inputs", "attrs", "outputs")]


if __name__ == "__main__":
    protos = base.framework.get_all_op_protos()
    table = {p.type: signature(p) for p in protos if not p.type.endswith(("_grad", "_xpu"))}
    if GENERATION == "3":
        earlier = dict(map(json.loads, Path(sys.argv[1], "legacy_v2.jsonl").read_text().splitlines()))
        table = {op: entry for op, entry in table.items() if arguments(entry) != arguments(earlier.get(op, {}))}
    write_table(Path(sys.argv[1], "legacy_v" + GENERATION + ".jsonl"), table)

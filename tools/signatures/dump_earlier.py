"""Write how the running Paddle, an earlier 3.x, differs from 3.3.1: dump_earlier.py TABLES_DIR INCLUDE_DIR_OF_3.3.1

Run it with 3.0.0b2, 3.0.0 and 3.1.0, after dump_pir.py and dump_kernels.py. A null entry is an op that it lacks.
"""

import ctypes
import json
import re
import sys
import tempfile
from pathlib import Path

import dump_kernels
import dump_pir
import paddle
from table import write_table

NAMES = {"3.0.0-beta2": "3.0b2"}


def read_table(path):
    return dict(map(json.loads, path.read_text(encoding="utf-8").splitlines()))


def form(entry):
    """Names and kinds, in the order that matters."""
    attrs = sorted(row[:2] for row in entry["attrs"])
    return [row[:2] for row in entry["inputs"]], attrs, [row[:2] for row in entry["outputs"]]


def main(tables, include):
    release = NAMES.get(paddle.__version__, paddle.__version__[:3])
    latest = read_table(tables / "pir.jsonl") | read_table(tables / "pir_gradients.jsonl")
    core = ctypes.CDLL(str(dump_pir.PADDLE / "base/libpaddle.so"))
    with tempfile.TemporaryDirectory() as scratch:
        probe = dump_pir.build_probe(scratch)
    changed = {}
    for name, symbol, _ in dump_pir.op_classes(include):  # a beta ships no header of its ops
        if name not in latest:
            continue
        if not hasattr(core, symbol):
            if not re.search("_grad$", name):
                changed[name] = None
            continue
        entry = dump_pir.signature(dump_pir.rows(probe.describe_op(getattr(core, symbol))), {})
        if name.endswith("_grad"):
            entry["attrs"] = []
        if form(entry) != form(latest[name]):
            changed[name] = entry
    write_table(tables / f"pir_{release}.jsonl", changed)
    if release == "3.0":  # the only earlier one that models are written for
        own = {op: dump_kernels.dtypes(kernels) for op, kernels in dump_kernels.registered().items()}
        newest = read_table(tables / "kernels_v3.jsonl")
        write_table(tables / "kernels_3.0.jsonl", {op: own.get(op, "") for op in newest if own.get(op) != newest[op]})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

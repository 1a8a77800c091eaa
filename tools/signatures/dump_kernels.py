"""Write the dtypes of the CPU kernels in the running Paddle, 1.8.5, 2.6.2 or 3.3.1: dump_kernels.py OUT_DIR"""

import importlib
import re
import sys
from pathlib import Path

from table import write_table

# Paddle 2.6.2 can crash unless these load first.
for module in ("zlib", "setuptools"):
    importlib.import_module(module)
paddle = importlib.import_module("paddle")
GENERATION = paddle.__version__[0]
core = importlib.import_module("paddle.fluid" if GENERATION == "1" else "paddle.base").core
C_NAMES = {"float": "float32", "double": "float64", "int": "int32"}
C_NAMES.update({"complex<float>": "complex64", "complex<double>": "complex128"})


def registered():
    """Descriptions of each op's kernels. 3.x files them under the name of the kernel, not of the legacy op."""
    if GENERATION == "1":
        return core._get_all_register_op_kernels()
    if GENERATION == "2":
        return core._get_all_register_op_kernels("all")
    return {**core._get_registered_phi_kernels("structure"), **core._get_registered_phi_kernels("function")}


def dtypes(kernels):
    if GENERATION == "3":
        return " ".join(sorted({text[:-1].split()[-1] for text in kernels if text.startswith(("(CPU", "(Undefined"))}))
    plain = [text for text in map(str, kernels) if "PLAIN" in text and not re.search("(?i)gpu|cuda", text)]
    names = {re.search(r"data_type\[(?:.*::)?(.*?)(?:_t)?\]", text).group(1) for text in plain}
    return " ".join(sorted(C_NAMES.get(name, name) for name in names))


if __name__ == "__main__":
    table = {op: dtypes(kernels) for op, kernels in registered().items() if "_grad" not in op}
    write_table(Path(sys.argv[1], "kernels_v" + GENERATION + ".jsonl"), table)

"""Edit one variable of a 4 GB `.pdiparams`; it must peak under 300 MB.

The source is a sparse file, but the result takes its full size on disk until the benchmark ends.
"""

from __future__ import annotations

import argparse
import os
import struct
import tempfile
from pathlib import Path

from child_cost import cost_of

import modelio
from modelio.formats import framework_proto, program_desc
from modelio.model import dtypes
from modelio.model.desc import BlockDesc, ProgramDesc, VarDesc

LIMIT_MEGABYTES = 300
TENSORS = 8


def write_sparse_model(path: Path, gigabytes: float) -> None:
    shape = (int(gigabytes * 2**30) // (TENSORS * 4 * 4096), 4096)
    variables = [VarDesc(f"w_{index}", dtype="float32", shape=shape, persistable=True) for index in range(TENSORS)]
    path.write_bytes(program_desc.encode(ProgramDesc([BlockDesc(vars={var.name: var for var in variables})])))
    tensor = framework_proto.message_class("Tensor")(dtype=dtypes.TO_DESC["float32"], dims=shape)
    with open(path.with_suffix(".pdiparams"), "wb") as file:
        for _ in variables:
            file.write(struct.pack("<IQIi", 0, 0, 0, tensor.ByteSize()) + tensor.SerializeToString())
            file.seek(4 * shape[0] * shape[1], os.SEEK_CUR)
        file.truncate()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4)
    gigabytes = parser.parse_args().gigabytes
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.pdmodel")
        write_sparse_model(model, gigabytes)
        cost = cost_of("save", model, model, "--force", "--set", "w_3=1.5")
        params = modelio.load(model).params
        if [float(params[name][-1, -1]) for name in ("w_2", "w_3", "w_4")] != [0, 1.5, 0]:
            raise SystemExit("the edit is wrong")
    print(f"{gigabytes:g} GB edited in {cost.seconds:.1f} s, peak {cost.peak_megabytes:.0f} MB resident")
    return int(cost.peak_megabytes >= LIMIT_MEGABYTES)


if __name__ == "__main__":
    raise SystemExit(main())

"""Records batch jobs that a release was killed in, for the test that later releases resume them.

PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tools/record_batch_folders.py tests/data/batch_layout1.tar.xz
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import modelio

KILLED_IN_THIRD_PART = """
import os, signal, modelio.cli
real = os.replace
os.replace = lambda old, new: os.kill(os.getpid(), signal.SIGKILL) if "000002" in str(new) else real(old, new)
modelio.cli.main()
"""
MODIFIED = 1_700_000_000  # a job's identity has its inputs' times, and whole seconds survive in any archive
WEIGHT = np.arange(6, dtype="float32").reshape(3, 2)
JOBS = {
    "arrays": ["linear.json", "rows"],
    "parquet": ["linear.pdmodel", "rows.parquet", "--id-column", "key"],
    "images": ["digits", "pictures", "--std", "0.5"],
    "mixing": ["by_largest.json", "rows"],
}


def linear(x: np.ndarray) -> np.ndarray:
    return x @ WEIGHT


def by_largest(x: np.ndarray) -> np.ndarray:
    return x / x.max()


def write_models() -> None:
    modelio.save(modelio.load(Path(__file__).parents[1] / "examples/digits"), "models/digits/model.json")
    for function, shape, path in [
        (linear, [None, 3], "linear.json"),
        (linear, [None, 3], "linear.pdmodel"),
        (by_largest, [None, 3], "by_largest.json"),
    ]:
        program = modelio.trace(function, [modelio.InputSpec(shape, "float32", "x")])
        modelio.save(program, Path("models", path.replace(".", "_"), path))


def write_inputs() -> None:
    rows = np.array([[16, n, 1] for n in range(12)] + [[4, 2, 1]] * 2, "float32")
    Path("rows").mkdir()
    Path("rows/a.npy").write_text("not an array")
    np.save("rows/b.npy", rows)
    pq.write_table(pa.table({"key": [f"row {n}" for n in range(len(rows))], "x": rows.tolist()}), "rows.parquet")
    Path("pictures").mkdir()
    for shade in range(14):
        Image.new("L", (8, 8), 16 * shade).save(f"pictures/{shade:02}.png")
    for path in Path().rglob("*"):
        os.utime(path, (MODIFIED, MODIFIED))


def main(archive: Path) -> None:
    work = tempfile.mkdtemp()
    os.chdir(work)
    write_models()
    write_inputs()
    for name, (model, *arguments) in JOBS.items():
        arguments += ["-o", name, "--device", "cpu", "--part-rows", "4"]
        folder = Path("models", model.replace(".", "_"))
        subprocess.run([sys.executable, "-c", KILLED_IN_THIRD_PART, "batch", folder, *arguments], check=False)
    with tarfile.open(archive, "w:xz") as files:
        for path in sorted(Path().iterdir()):
            files.add(path)
    shutil.rmtree(work)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())

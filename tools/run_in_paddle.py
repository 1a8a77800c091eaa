"""Run cases in the real Paddle of this interpreter, and print those that fail: run_in_paddle.py FOLDER... [-k REGEX]

It is for sweeps, such as of what tools/convert_cases.py wrote. Cases share a process until one ends it.
"""

import argparse
import json
import multiprocessing
import re
import signal
import sys
import warnings
import zlib  # noqa: F401  (Paddle 2.6 crashes unless these two come first)
from pathlib import Path

import numpy as np
import setuptools  # noqa: F401

import paddle  # isort: skip

SECONDS = 20
if paddle.__version__.startswith("1"):
    static = base = paddle.fluid
else:
    paddle.enable_static()
    static, base = paddle.static, paddle.base


def outputs_of(model, feeds, lods):
    with static.scope_guard(base.core.Scope()):
        executor = static.Executor(base.core.CPUPlace())
        if model.is_dir():
            feeds = {name: np.atleast_1d(value) for name, value in feeds.items()}  # 1.x has no 0-D tensors
            combined = "__params__" if (model / "__params__").exists() else None
            program, _, fetches = static.io.load_inference_model(str(model), executor, params_filename=combined)
        else:
            program, _, fetches = static.load_inference_model(str(model.with_suffix("")), executor)
        for name, offsets in lods.items():
            tensor = (getattr(base.core, "DenseTensor", None) or base.core.LoDTensor)()
            tensor.set(feeds[name], base.core.CPUPlace())
            tensor.set_lod([offsets.tolist()])
            feeds[name] = tensor
        return [np.array(value) for value in executor.run(program, feeds, fetches, return_numpy=False)]


def difference(folder):
    meta, arrays = json.loads((folder / "case.json").read_text()), dict(np.load(folder / "io.npz"))

    def part(prefix):
        return {key[len(prefix) :]: value for key, value in arrays.items() if key.startswith(prefix)}

    for sample in sorted({key.split(".")[0] for key in arrays}):
        outputs = outputs_of(folder / meta["model"], part(sample + ".in."), part(sample + ".lod."))
        for index, wanted in part(sample + ".out.").items():
            got, where = outputs[int(index)], f"{sample} output {index}"
            if meta["model"] == "model" and wanted.ndim == 0:
                wanted = wanted.reshape(1)  # 1.x has no 0-D tensors
            if (wanted.dtype, wanted.shape, got.size) == ("float64", (0,), 0):
                continue  # how 1.8.5 recorded any empty tensor
            if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
                return f"{where}: {got.dtype}{got.shape}, expected {wanted.dtype}{wanted.shape}"
            is_float = wanted.dtype.kind in "fc"
            same = np.isclose(got, wanted, meta["rtol"], meta["atol"], equal_nan=True) if is_float else got == wanted
            if not same.all():
                return f"{where}: {got[~same][:3]}, expected {wanted[~same][:3]}"
    return None


def work(folders, started, failed):
    while started.value < len(folders):
        folder = folders[started.value]
        started.value += 1
        signal.alarm(SECONDS)
        try:
            outcome, detail = "wrong", difference(folder)
        except Exception as error:
            outcome, detail = "raises", " ".join(str(error).split("Error Message Summary")[-1].split())[:260]
        if detail is not None:
            failed.value += 1
            print(outcome, "/".join(folder.parts[-2:]), detail, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roots", nargs="+", type=Path)
    parser.add_argument("-k", default="", help="only cases whose path matches")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    found = sorted(file.parent for root in args.roots for file in root.rglob("io.npz"))
    folders = [folder for folder in found if re.search(args.k, folder.as_posix())]
    context = multiprocessing.get_context("fork")
    started, failed = context.RawValue("i", 0), context.RawValue("i", 0)
    while started.value < len(folders):
        worker = context.Process(target=work, args=(folders, started, failed))
        worker.start()
        worker.join()
        if worker.exitcode:
            failed.value += 1
            print("dies", "/".join(folders[started.value - 1].parts[-2:]), flush=True)
    print(f"{len(folders) - failed.value} of {len(folders)} pass in Paddle {paddle.__version__}")
    return int(failed.value > 0)


if __name__ == "__main__":
    sys.exit(main())

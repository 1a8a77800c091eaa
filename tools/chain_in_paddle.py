"""Check in real Paddle that the parts of split models chain to the outputs recorded for the whole.

    python tools/chain_in_paddle.py [--engine inference] CASE PARTS [CASE PARTS ...]

CASE is a test case's folder, and PARTS what `modelio split` wrote for it. It needs Paddle, not modelio.
"""

import argparse
import json
import zlib  # noqa: F401 - Paddle 2.6 can crash unless these two come first
from pathlib import Path

import numpy as np
import setuptools  # noqa: F401

import paddle  # isort: skip


def run_with_executor(part, feeds):
    if part.is_dir():
        from paddle import fluid as static

        core = static.core
    else:
        paddle.enable_static()
        static, core = paddle.static, paddle.base.core
    with static.scope_guard(core.Scope()):
        executor = static.Executor(core.CPUPlace())
        if part.is_dir():
            combined = next((name for name in ("__params__", "params") if (part / name).exists()), None)
            program, names, targets = static.io.load_inference_model(str(part), executor, params_filename=combined)
        else:
            program, names, targets = static.load_inference_model(str(part.with_suffix("")), executor)
        tensors = {name: (getattr(core, "DenseTensor", None) or core.LoDTensor)() for name in names}
        for name, tensor in tensors.items():
            tensor.set(feeds[name][0], core.CPUPlace())
            tensor.set_lod(feeds[name][1])
        results = executor.run(program, tensors, targets, return_numpy=False)
        if part.suffix == ".json":
            ops = json.loads(part.read_text(encoding="utf-8"))["program"]["regions"][0]["blocks"][0]["ops"]
            names = [a["AT"]["D"] for op in ops if op["#"] == "1.fetch" for a in op["A"] if a["N"] == "name"]
        else:
            names = [target.name for target in targets]
        return [(name, (np.array(result), result.lod())) for name, result in zip(names, results)]


def run_with_inference(part, feeds):
    weights = part.with_suffix(".pdiparams")
    config = paddle.inference.Config(str(part), str(weights) if weights.exists() else "")
    config.disable_glog_info()
    config.disable_mkldnn()
    predictor = paddle.inference.create_predictor(config)
    for name in predictor.get_input_names():
        predictor.get_input_handle(name).copy_from_cpu(feeds[name][0])
    predictor.run()
    return [(name, (predictor.get_output_handle(name).copy_to_cpu(), [])) for name in predictor.get_output_names()]


def check(case, folder, run):
    meta = json.loads((case / "case.json").read_text(encoding="utf-8"))
    arrays = dict(np.load(str(case / "io.npz")))
    parts = sorted(path for path in folder.glob("part_*") if path.suffix in ("", ".json", ".pdmodel"))
    for sample in sorted({key.split(".")[0] for key in arrays}):
        lods = {name: arrays.get(f"{sample}.lod.{name}") for name in meta["feeds"]}
        values = [(n, (arrays[f"{sample}.in.{n}"], [] if lod is None else [lod.tolist()])) for n, lod in lods.items()]
        for part in parts:
            values = run(part, dict(values))
        assert len(values) == sum(key.startswith(f"{sample}.out.") for key in arrays)
        for index, (_, (got, _)) in enumerate(values):
            want = arrays[f"{sample}.out.{index}"]
            assert (got.dtype, got.shape) == (want.dtype, want.shape), (got.dtype, got.shape, want.dtype, want.shape)
            np.testing.assert_allclose(got * 1, want * 1, meta["rtol"], meta["atol"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=["executor", "inference"], default="executor")
    parser.add_argument("paths", nargs="+", type=Path)
    args = parser.parse_args()
    failed = 0
    for case, folder in zip(args.paths[::2], args.paths[1::2]):
        try:
            check(case, folder, run_with_executor if args.engine == "executor" else run_with_inference)
        except Exception as error:
            failed += 1
            print("FAILED", folder, type(error).__name__, " ".join(str(error).split())[-400:], flush=True)
    print(f"Paddle {paddle.__version__}: {len(args.paths) // 2 - failed} of {len(args.paths) // 2} chains pass")
    return int(failed > 0)


if __name__ == "__main__":
    raise SystemExit(main())

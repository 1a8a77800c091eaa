"""Show what a gradient costs in forward passes of the same model: for ResNet50 it must be at most five.

python benchmarks/gradient_cost.py MODEL
"""

from __future__ import annotations

import argparse
import time

import numpy as np

import modelio

LIMIT = 5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an image model")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--side", type=int, default=224, help="of the image, where the model leaves it open")
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()
    program = modelio.load(args.model)
    image, loss = program.inputs[0], program.outputs[0].name
    shape = [args.batch, *(args.side if size < 0 else size for size in image.shape[1:])]
    feeds = {image.name: np.random.default_rng(0).random(shape, "float32")}
    kernels = [name for name in program.params if len(program.params.spec(name).shape) > 1]
    cases = {"forward": [loss], "input gradient": [f"{image.name}@GRAD"]}
    cases["input and kernel gradients"] = [f"{name}@GRAD" for name in (image.name, *kernels)]
    predictors = {name: modelio.Predictor(program, "cpu", 1, fetch=fetch, loss=loss) for name, fetch in cases.items()}
    best = dict.fromkeys(cases, float("inf"))
    for _ in range(args.repeats):
        for name, predictor in predictors.items():
            start = time.process_time()
            predictor.run(feeds)
            best[name] = min(best[name], time.process_time() - start)
    for name, seconds in best.items():
        print(f"{name:28}{seconds * 1000:8.1f} ms  {seconds / best['forward']:5.2f} forward passes")
    return int(max(best.values()) > LIMIT * best["forward"])


if __name__ == "__main__":
    raise SystemExit(main())

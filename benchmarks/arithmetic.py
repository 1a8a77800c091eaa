"""How much arithmetic a model asks for, and how much one core can do."""

import json
import math
import subprocess
from pathlib import Path

import modelio
from modelio.infer.kernels import build, library
from modelio.infer.ort import cuda

# Twelve chains of multiply-adds that depend on nothing else, on the vectors that the kernels use.
_PEAK = """
#include <stdio.h>
#include <time.h>
#include "vectors.h"
int main(void) {
    vec sums[12] = {0}, factor = all(0);
    for (int round = 0; round < 50; round++) {
        const clock_t began = clock();
        for (long n = 0; n < 1000000; n++) UNROLLED(i, 12) ADD_PRODUCT(sums[i], factor, factor);
        printf("%f\\n", 1e-3 * 12 * 2 * LANES * CLOCKS_PER_SEC / (clock() - began));
    }
}
"""


def peak_gflops(scratch):
    """None without the kernels or a compiler."""
    kernels, compiler = library.installed(), build.compiler()
    if not kernels or not compiler:
        return None
    flags = next(variant.flags for variant in build.VARIANTS if variant.name == kernels.name)
    command = [*compiler, "-O2", "-mavx2", "-mfma", *flags, f"-I{build.HERE / 'c'}", "-xc", "-", "-o", scratch / "peak"]
    subprocess.run(command, input=_PEAK, text=True, check=True)
    return max(map(float, subprocess.run([scratch / "peak"], capture_output=True, check=True).stdout.split()))


def _products(op, inputs, result):
    if op == "MatMul":
        return math.prod(result) * inputs[0][-1]
    return math.prod(result if op == "Conv" else inputs[0]) * math.prod(inputs[1][1:])


def gflop(model, feeds, scratch):
    """Of the convolutions and matrix products of the exported graph, done directly; a profile has their shapes."""
    runtime, path = cuda.onnxruntime(), scratch / "counted.onnx"
    modelio.export_onnx(model, path)
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_profiling, options.profile_file_prefix = True, str(scratch / "profile")
    options.add_session_config_entry("session.disable_prepacking", "1")  # or the weights' shapes are left out
    session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
    session.run(None, feeds)
    total = 0
    for event in json.loads(Path(session.end_profiling()).read_text()):
        details = event.get("args", {})
        if details.get("op_name") in ("Conv", "ConvTranspose", "MatMul") and "input_type_shape" in details:
            inputs, (result,) = (
                [next(iter(x.values())) for x in details[f"{side}_type_shape"]] for side in ("input", "output")
            )
            total += 2 * _products(details["op_name"], inputs, result)
    return total / 1e9

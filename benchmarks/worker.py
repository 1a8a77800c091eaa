"""One contender on one model, in the contender's own environment: worker.py NAME MODEL FEEDS.npz OUT.npz THREADS DEVICE

It prints a JSON line once it has its first result, then answers each number on standard input with the best time
in that many seconds of runs, so that compare.py can let contenders take turns.
"""

import functools
import json
import os
import sys
import time
from pathlib import Path


def load_modelio(model, _feeds, threads, device):
    import modelio

    return modelio.Predictor(model, device, threads).run, modelio.__version__


def load_paddle(model, _feeds, threads, device):
    for module in ("zlib", "setuptools"):  # Paddle 2.6 can crash unless these load first
        __import__(module)
    import paddle

    config = paddle.inference.Config(str(model), str(model.with_suffix(".pdiparams")))
    config.disable_gpu() if device == "cpu" else config.enable_use_gpu(256, 0)
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(threads)
    if "avx512f" not in Path("/proc/cpuinfo").read_text():
        config.delete_pass("self_attention_fuse_pass")  # its kernel needs AVX-512
    predictor = paddle.inference.create_predictor(config)

    def run(feeds):
        for name, value in feeds.items():
            predictor.get_input_handle(name).copy_from_cpu(value)
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    return run, paddle.__version__


def load_onnxruntime(model, _feeds, threads, device):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    provider = "CPUExecutionProvider" if device == "cpu" else "CUDAExecutionProvider"
    session = onnxruntime.InferenceSession(str(model), options, providers=[provider])
    assert provider in session.get_providers()
    return functools.partial(session.run, None), onnxruntime.__version__


def load_openvino(model, feeds, threads, _device, static=False):
    sys.modules["openvino.tools.ovc"] = None  # it reports usage when imported, and the runtime does not need it
    import openvino

    core = openvino.Core()
    graph = core.read_model(str(model))
    if static:
        graph.reshape({name: list(value.shape) for name, value in feeds.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda given: list(request.infer(given, share_inputs=True).values()), openvino.__version__.split("-")[0]


LOADERS = {
    "modelio": load_modelio,
    "paddle": load_paddle,
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
    "openvino-static": functools.partial(load_openvino, static=True),
}


def peak_mb():
    """ru_maxrss would include the parent's peak."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) / 1024


def main(name, model, feeds_file, outputs_file, threads, device):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # native libraries log to standard output
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[variable] = threads
    import numpy as np

    feeds = dict(np.load(feeds_file))
    run, version = LOADERS[name](Path(model), feeds, int(threads), device)
    outputs = run(feeds)
    print(json.dumps({"version": version, "start_cpu_s": time.process_time()}), file=answers, flush=True)
    np.savez(outputs_file, *outputs)
    for line in sys.stdin:
        cpu_ms, wall_ms = [], []
        while not wall_ms or sum(wall_ms) < float(line) * 1e3:
            cpu, wall = time.process_time(), time.perf_counter()
            run(feeds)
            cpu_ms.append((time.process_time() - cpu) * 1e3)
            wall_ms.append((time.perf_counter() - wall) * 1e3)
        print(
            json.dumps({"cpu_ms": min(cpu_ms), "wall_ms": min(wall_ms), "peak_mb": peak_mb()}), file=answers, flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

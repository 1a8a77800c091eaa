"""Time modelio beside Paddle Inference, paddle2onnx with ONNX Runtime, and OpenVINO, taking turns in one run.

Linux only. It needs the model corpus in ../shared, and makes an environment for each peer under build/peers.
"""

import argparse
import collections
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from report import draw_chart, print_tables

HERE = Path(__file__).resolve().parent
SHARED = HERE.parent.parent / "shared"
TURN_SECONDS = 0.06  # a shared machine's speed changes within a second, so turns are short and many
# label: suite, case, and the size to which the case's own image is tiled
MODELS = {
    "PP-OCRv4 det": ("core", "ppocrv4_det", (1, 3, 640, 640)),
    "PP-OCRv4 rec": ("core", "ppocrv4_rec", (6, 3, 48, 320)),
    "PP-OCR cls": ("core", "ppocr_cls", (6, 3, 48, 192)),
    "MobileNetV3": ("zoo", "mobilenet_v3", None),
    "ResNet50": ("core", "resnet50", None),
    "PP-YOLOE s": ("zoo", "ppyoloe_s", None),
    "ERNIE": ("core", "ernie3_medium", None),
}
ENVIRONMENTS = {
    "paddle2": ["paddlepaddle==2.6.2", "setuptools", "paddle2onnx==1.3.1"],
    "paddle3": ["paddlepaddle==3.3.1", "setuptools"],
    "onnxruntime": ["onnxruntime"],
    "openvino": ["openvino"],
}
GPU_ENVIRONMENTS = {"paddle2": ["paddlepaddle-gpu==2.6.2", "setuptools", "paddle2onnx==1.3.1"]}
# label: worker, environment (None is this one), form of the model
CONTENDERS = {
    "Paddle 2.6": ("paddle", "paddle2", "v2"),
    "Paddle 3.3": ("paddle", "paddle3", "v3"),
    "paddle2onnx": ("onnxruntime", "onnxruntime", "onnx"),
    "OpenVINO": ("openvino", "openvino", "v2"),
    "OpenVINO static": ("openvino-static", "openvino", "v2"),
    "modelio": ("modelio", None, "v2"),
}
GPU_CONTENDERS = {
    "Paddle 2.6": CONTENDERS["Paddle 2.6"],
    "paddle2onnx": ("onnxruntime", None, "onnx"),
    "modelio": CONTENDERS["modelio"],
}


def python_of(name, args):
    if name is None:
        return Path(sys.executable)
    on_gpu = args.device != "cpu" and name in GPU_ENVIRONMENTS
    folder = args.peers / (f"{name}-gpu" if on_gpu else name)
    if not (folder / "bin/python").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        packages = (GPU_ENVIRONMENTS if on_gpu else ENVIRONMENTS)[name]
        subprocess.run([folder / "bin/pip", "install", "-q", *packages], check=True)
    return folder / "bin/python"


class Worker:
    """A contender's process. It is stopped between its turns, so that spinning threads disturb nobody."""

    def __init__(self, command, cache):
        began = time.perf_counter()
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env={**os.environ, "MODELIO_CACHE": str(cache)},
        )
        line = self.process.stdout.readline()
        self.result = line and json.loads(line) | {"start_s": time.perf_counter() - began, "cpu_ms": [], "wall_ms": []}

    def turn(self, seconds):
        self.process.send_signal(signal.SIGCONT)
        print(seconds, file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        self.process.send_signal(signal.SIGSTOP)
        self.result["cpu_ms"] += answer["cpu_ms"]
        self.result["wall_ms"] += answer["wall_ms"]
        self.result["peak_mb"] = answer["peak_mb"]

    def close(self):
        self.process.kill()
        self.process.communicate()


def case_and_feeds(suite, case, size=None):
    """The folder of a model's suite, and the inputs that it is timed on."""
    command = [sys.executable, SHARED / "conformance.py", "path", suite, "-k", case]
    root = Path(subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip())
    with np.load(root / "v2" / case / "io.npz") as arrays:
        feeds = {key.removeprefix("s0.in."): arrays[key] for key in arrays if key.startswith("s0.in.")}
    if size:
        feeds = {name: x[np.ix_(*(np.arange(n) % m for n, m in zip(size, x.shape)))] for name, x in feeds.items()}
    return root, feeds


def prepare(label, scratch, args):
    """Write the feeds and the peer's ONNX file; return the model in each form."""
    (root, feeds), case = case_and_feeds(*MODELS[label]), MODELS[label][1]
    np.savez(scratch / "feeds.npz", **feeds)
    convert = [python_of("paddle2", args).with_name("paddle2onnx"), "--model_dir", root / "v2" / case]
    convert += ["--model_filename", "model.pdmodel", "--params_filename", "model.pdiparams", "--opset_version", "17"]
    subprocess.run([*convert, "--save_file", scratch / "peer.onnx"], capture_output=True, check=False)
    return {
        "v2": root / "v2" / case / "model.pdmodel",
        "v3": root / "v3" / case / "model.json",
        "onnx": scratch / "peer.onnx",
    }


def agrees(outputs_file, reference_file):
    with np.load(outputs_file) as got, np.load(reference_file) as want:
        return all(
            got[key].shape == want[key].shape and np.allclose(got[key], want[key], 1e-3, 1e-3 * np.abs(want[key]).max())
            for key in want
        )


def commands(forms, threads, scratch, args):
    found = {}
    for label, (kind, environment, form) in (CONTENDERS if args.device == "cpu" else GPU_CONTENDERS).items():
        files = [forms[form], scratch / "feeds.npz", scratch / f"{label}.npz"]
        found[label] = [python_of(environment, args), HERE / "worker.py", kind, *files, str(threads), args.device]
    return found


def best_start(command, names, scratch, count):
    """Starts of one contender follow each other, since memory that a virtual machine just freed is cheaper to get."""
    figures = collections.defaultdict(list)
    for _ in range(count):
        with tempfile.TemporaryDirectory(dir=scratch) as cache:
            for name in names:
                with contextlib.closing(Worker(command, cache)) as worker:
                    worker.turn(0)
                for key in ("start_cpu_s", "start_s", "peak_mb"):
                    figures[f"{name}_{key}"].append(worker.result[key])
    return {key: min(values) for key, values in figures.items()}


def latencies(contenders, scratch, args):
    """Runs from several processes of each contender, because one process can be slow throughout."""
    results = {}
    for _ in range(args.passes):
        with contextlib.ExitStack() as stack:
            workers = {}
            for label, command in contenders.items():
                worker = stack.enter_context(contextlib.closing(Worker(command, scratch / "cache")))
                if worker.result:
                    worker.result = results.setdefault(label, worker.result)
                    workers[label] = worker
                    worker.turn(0)
            for worker in list(workers.values()) * args.rounds:
                worker.turn(TURN_SECONDS)
    return results


def measure(forms, threads, scratch, args):
    contenders = commands(forms, threads, scratch, args)
    results = latencies(contenders, scratch, args)
    for label, result in results.items():
        result["agrees"] = agrees(scratch / f"{label}.npz", scratch / "Paddle 2.6.npz")
        if threads == args.threads[0]:
            names = ("cold", "warm") if label == "modelio" else ("cold",)
            result |= best_start(contenders[label], names, scratch, args.starts)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only models whose label contains this")
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, len(os.sched_getaffinity(0))}))
    parser.add_argument("--passes", type=int, default=3, help="processes in which each contender's latency is taken")
    parser.add_argument("--rounds", type=int, default=10, help="turns that each of those takes")
    parser.add_argument("--starts", type=int, default=5, help="starts of each contender that are timed")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--peers", type=Path, default=HERE.parent / "build/peers", help="folder of environments")
    parser.add_argument("--out", type=Path, default=HERE.parent / "build/benchmark", help="for the chart and JSON")
    args = parser.parse_args()
    results = {threads: {} for threads in args.threads}
    for label in (label for label in MODELS if args.k in label):
        with tempfile.TemporaryDirectory() as scratch:
            forms = prepare(label, Path(scratch), args)
            for threads in args.threads:
                print(f"{label}, {threads} thread(s)", file=sys.stderr)
                results[threads][label] = measure(forms, threads, Path(scratch), args)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "results.json").write_text(json.dumps(results))
    print_tables(results, args.device)
    draw_chart(results, args.device, args.out / "latency.svg")
    right = [row.get("modelio", {}).get("agrees") for table in results.values() for row in table.values()]
    return int(not all(right))


if __name__ == "__main__":
    sys.exit(main())

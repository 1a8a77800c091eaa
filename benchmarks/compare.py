"""Time modelio beside Paddle Inference, paddle2onnx with ONNX Runtime, and OpenVINO, taking turns in one run.

Linux only. It needs the model corpus in ../shared and the kernels built in place, and it makes an environment for
each peer under build/peers. It prints the tables of docs/performance.md.
"""

import argparse
import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import report
from contenders import GPU_PEERS, KERNELS_OFF, OLDER, OPENVINO, OURS, PADDLE, PEERS, Worker, modelio_at, python_of

CHECKOUT = Path(__file__).resolve().parent.parent
SHARED = CHECKOUT.parent / "shared"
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
DECODERS = {"Table decoder": ("zoo2", "sla_head", None), "Formula decoder": ("zoo2", "formula_decoder", None)}


@functools.cache
def suite_folder(suite):
    command = [sys.executable, SHARED / "conformance.py", "path", suite]
    return Path(subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip())


def recorded(folder, side):
    with np.load(folder / "io.npz") as arrays:
        return {key.removeprefix(f"s0.{side}."): arrays[key] for key in arrays if key.startswith(f"s0.{side}.")}


def case_folder(suite, case):
    return next(folder for form in ("v2", "v3") if (folder := suite_folder(suite) / form / case).exists())


def case_and_feeds(suite, case, size=None):
    """The folder of a model's suite, and the inputs that it is timed on."""
    feeds = recorded(case_folder(suite, case), "in")
    if size:
        feeds = {name: x[np.ix_(*(np.arange(n) % m for n, m in zip(size, x.shape)))] for name, x in feeds.items()}
    return suite_folder(suite), feeds


class Model:
    """A model in each form that a contender reads, with its feeds in a scratch folder."""

    def __init__(self, suite, case, size, scratch, args):
        self.scratch, self.args, self.folder = scratch, args, case_folder(suite, case)
        root, self.feeds = case_and_feeds(suite, case, size)
        np.savez(scratch / "feeds.npz", **self.feeds)
        self.forms = {"v2": root / "v2" / case / "model.pdmodel", "v3": root / "v3" / case / "model.json"}
        self.forms |= {"own": self.forms[self.folder.parent.name], "onnx": scratch / "peer.onnx"}
        self.expected = None if size else list(recorded(self.folder, "out").values())

    def convert_with_paddle2onnx(self):
        command = [python_of("paddle2", self.args.peers).with_name("paddle2onnx"), "--model_dir", self.folder]
        command += ["--model_filename", "model.pdmodel", "--params_filename", "model.pdiparams"]
        command += ["--opset_version", "17", "--save_file", self.forms["onnx"]]
        subprocess.run(command, capture_output=True, check=False)

    def start(self, label, contender, threads, cache):
        files = [self.forms[contender.form], self.scratch / "feeds.npz", self.scratch / f"{label}.npz"]
        return contextlib.closing(Worker(contender, [*files, threads, self.args.device], self.args.peers, cache))

    def outputs(self, label):
        with np.load(self.scratch / f"{label}.npz") as arrays:
            return list(arrays.values())

    def agrees(self, label):
        """With real Paddle: what the corpus records or, on other inputs, what Paddle 2.6 has just given."""
        got, expected = self.outputs(label), self.expected or self.outputs("Paddle 2.6")
        return len(got) == len(expected) and all(
            x.shape == want.shape and np.allclose(x, want, 1e-3, 1e-3 * np.abs(want).max(initial=0))
            for x, want in zip(got, expected)
        )


def race(model, contenders, threads):
    """Each contender's best run in each round. One CPU thread is timed in CPU time, which is disturbed less."""
    clock = "cpu_ms" if threads == 1 and model.args.device == "cpu" else "wall_ms"
    with contextlib.ExitStack() as stack:
        workers = {
            label: stack.enter_context(model.start(label, contender, threads, model.scratch / f"cache of {label}"))
            for label, contender in contenders.items()
        }
        results = {label: started for label, worker in workers.items() if (started := worker.started())}
        for label in results:
            workers[label].turn(0)
        for label, result in results.items():
            result |= {"agrees": model.agrees(label), "rounds": []}
        order = [label for label, result in results.items() if result["agrees"]]
        for _ in range(model.args.rounds if len(order) > 1 else 0):
            for label in order:
                results[label]["rounds"].append(workers[label].turn()[clock])
            order.reverse()
    return results


def starts(model, label, contender):
    """The best of some starts, with an empty cache and then, for modelio, with the one that this left."""
    figures = {}
    for _ in range(model.args.starts):
        with tempfile.TemporaryDirectory(dir=model.scratch) as cache:
            for kind in ("cold", "warm") if contender.loader == "modelio" else ("cold",):
                with model.start(label, contender, 1, cache) as worker:
                    if not (started := worker.started()):
                        return None
                    taken = {f"{kind}_s": started["start_cpu_s"], f"{kind}_mb": worker.turn(0)["peak_mb"]}
                figures |= {key: min(value, figures.get(key, value)) for key, value in taken.items()}
    return figures


def versions_of_ours(args):
    found = {OURS: modelio_at(CHECKOUT)}
    if args.device == "cpu":
        found[KERNELS_OFF] = modelio_at(CHECKOUT, ("MODELIO_KERNELS", "off"))
    return found | ({OLDER: modelio_at(args.older)} if args.older else {})


def measure_latency(model):
    model.convert_with_paddle2onnx()
    contenders = (PEERS if model.args.device == "cpu" else GPU_PEERS) | versions_of_ours(model.args)
    return {threads: race(model, contenders, threads) for threads in model.args.threads}


def measure_arithmetic(model):
    from arithmetic import gflop, peak_gflops

    return {"gflop": gflop(model.forms["own"], model.feeds, model.scratch), "peak": peak_gflops(model.scratch)}


def measure_starts(model):
    paddle = PADDLE if model.args.device == "cpu" else {"Paddle 2.6": GPU_PEERS["Paddle 2.6"]}
    contenders = paddle | versions_of_ours(model.args)
    return {label: figures for label, contender in contenders.items() if (figures := starts(model, label, contender))}


def zoo():
    return {folder.name: ("zoo", folder.name, None) for folder in sorted((suite_folder("zoo") / "v2").iterdir())}


# part: its models, and what is measured of each
PARTS = {
    "latency": (MODELS.copy, measure_latency),
    "arithmetic": (MODELS.copy, measure_arithmetic),
    "starts": (MODELS.copy, measure_starts),
    "zoo": (zoo, lambda model: race(model, OPENVINO | {OURS: modelio_at(CHECKOUT)}, 1)),
    "decoders": (DECODERS.copy, lambda model: race(model, versions_of_ours(model.args), 1)),
}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=PARTS, help="what to measure; by default all, or on CUDA two")
    parser.add_argument("-k", default="", help="only models whose label contains this")
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, len(os.sched_getaffinity(0))}))
    parser.add_argument("--rounds", type=int, default=11, help="turns that each contender takes")
    parser.add_argument("--starts", type=int, default=2, help="starts of each contender that are timed")
    parser.add_argument("--older", type=Path, help="a checkout of an older modelio, to time as well")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--peers", type=Path, default=CHECKOUT / "build/peers", help="folder of environments")
    parser.add_argument("--out", type=Path, default=CHECKOUT / "build/benchmark", help="for the chart and JSON")
    args = parser.parse_args()
    if args.parts is None:
        args.parts = list(PARTS) if args.device == "cpu" else ["latency", "starts"]
    return args


def main():
    """Each part's figures stay in --out until it is measured again, and the tables show all that are there."""
    args = parse_arguments()
    args.out.mkdir(parents=True, exist_ok=True)
    for part in args.parts:
        models, measure = PARTS[part]
        figures = {}
        for label, case in models().items():
            if args.k in label:
                print(f"{part}: {label}", file=sys.stderr)
                with tempfile.TemporaryDirectory() as scratch:
                    figures[label] = measure(Model(*case, Path(scratch), args))
        (args.out / f"{part}.json").write_text(json.dumps(figures))
    results = {part: json.loads(path.read_text()) for part in PARTS if (path := args.out / f"{part}.json").exists()}
    report.print_tables(results)
    if "latency" in results:
        report.draw_chart(results["latency"], args.out / "latency.svg")
    return int(not report.ours_always_agreed(results))


if __name__ == "__main__":
    sys.exit(main())

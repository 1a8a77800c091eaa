"""Accuracy, size and time of `modelio.quantize` beside ONNX Runtime's quantiser and NNCF, on one thread.

python benchmarks/quantization.py [MODEL_LABEL...]

It needs the model corpus in ../shared, `pip install openvino nncf sympy`, and the fonts of rendered_text.py. All
quantisers get the same samples and their own defaults; ONNX Runtime's is asked for a scale per channel.
"""

import argparse
import logging
import os
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import rendered_text as text
from compare import MODELS, case_and_feeds

import modelio

DET, REC, CLS, ERNIE = "PP-OCRv4 det", "PP-OCRv4 rec", "PP-OCR cls", "ERNIE"
WITH_PEERS = (DET, REC, CLS, ERNIE)
SAMPLES, HARD_LINES, PAGES, TURNED_LINES = 96, 600, 24, 1000
ROUNDS = 15

# Neither library reports its use.
os.environ["NNCF_CI"] = "1"
sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None


def samples_for(label, feeds):
    """Rendered text for the OCR models. The others have seeded weights, and get their own input shuffled."""
    random = np.random.default_rng(0)
    if label == DET:
        return [{"x": text.page(random)[None]} for _ in range(SAMPLES // 3)]
    if label in (REC, CLS):
        width = 320 if label == REC else 192
        return [
            {"x": text.line(random, width, upside_down=label == CLS and n % 3 == 0)[0][None]} for n in range(SAMPLES)
        ]

    def shuffled(x):
        return random.permutation(x, axis=-1) if x.size > 16 else x

    return [{name: shuffled(x[:1]) for name, x in feeds.items()} for _ in range(8)]


def judge_for(label, folder, reference):
    """A function that says how well a model keeps the float one's answers, on text that no quantiser saw."""
    random = np.random.default_rng(1)
    if label == DET:
        pages = [text.page(random) for _ in range(PAGES)]

        def masks(run):
            return np.stack([run({"x": page[None]})[0] > 0.3 for page in pages])

        want = masks(reference)
        return lambda run: f"mask IoU {((got := masks(run)) & want).sum() / (got | want).sum():.3f}"
    if label == CLS:
        lines = [text.line(random, 192, upside_down=n % 2)[0] for n in range(TURNED_LINES)]

        def classes(run):
            return np.array([run({"x": line[None]})[0].argmax() for line in lines])

        want = classes(reference)
        return lambda run: f"agrees on {(classes(run) == want).mean():.1%}"
    if label == REC:
        keys = ["", *(folder / "keys.txt").read_text(encoding="utf-8").splitlines(), ""]  # spaces are not judged

        def reads(run, line, truth):
            codes = run({"x": line[None]})[0][0].argmax(-1).tolist()
            return "".join(keys[k] for k, last in zip(codes, [0, *codes]) if k != last) == truth.replace(" ", "")

        read = [pair for _ in range(HARD_LINES) if reads(reference, *(pair := text.line(random, heights=text.HARD)))]

        def judge(run):
            kept = sum(reads(run, *pair) for pair in read)
            return f"reads {kept} of float's {len(read)} ({kept / len(read):.1%})"

        return judge
    return lambda _run: ""


def by_modelio(model, samples, scratch):
    # Seeded weights make the error meaningless, and so the boldest model is timed.
    program = modelio.quantize(model, samples, **({} if len(samples) > 8 else {"max_error": 1}), threads=1)
    modelio.save(program, scratch / "modelio.pdmodel")
    return modelio.Predictor(scratch / "modelio.pdmodel", "cpu", 1, cache=False).run, scratch.glob("modelio.pd*")


def by_onnxruntime(model, samples, scratch):
    import onnxruntime
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = iter(samples)

        def get_next(self):
            return next(self.feeds, None)

    source, result = scratch / "float.onnx", scratch / "onnxruntime.onnx"
    modelio.export_onnx(model, source, plain=True)
    if any(x.dtype.kind == "i" for x in samples[0].values()):  # what its guide advises for transformers
        quantization.quantize_dynamic(source, result, per_channel=True)
    else:
        quantization.quantize_static(source, result, Reader(), per_channel=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(result, options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds), [result]


def by_nncf(model, samples, scratch):
    import nncf
    import openvino

    nncf.set_log_level(logging.ERROR)
    core, is_text = openvino.Core(), any(x.dtype.kind == "i" for x in samples[0].values())
    kind = nncf.ModelType.TRANSFORMER if is_text else None
    graph = nncf.quantize(core.read_model(str(model)), nncf.Dataset(samples), subset_size=len(samples), model_type=kind)
    openvino.save_model(graph, scratch / "nncf.xml", compress_to_fp16=False)
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(feeds).values()), scratch.glob("nncf.*")


def time_ratios(reference, runs, feeds):
    """The median over rounds of each one's processor time over the reference's."""
    rounds = []
    for _ in range(ROUNDS + 1):
        rounds.append([])
        for run in (reference, *runs):
            start = time.process_time()
            run(feeds)
            rounds[-1].append(time.process_time() - start)
    return [statistics.median(times[n + 1] / times[0] for times in rounds[1:]) for n in range(len(runs))]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", nargs="*", default=list(MODELS))
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    rows = []
    for label in args.labels:
        root, feeds = case_and_feeds(*MODELS[label])
        model = root / "v2" / MODELS[label][1] / "model.pdmodel"
        size = sum(file.stat().st_size for file in model.parent.glob("model.pd*"))
        reference, samples = modelio.Predictor(model, "cpu", 1, cache=False).run, samples_for(label, feeds)
        quantisers = {"modelio": by_modelio}
        if label in WITH_PEERS and not args.no_peers:
            quantisers |= {"ONNX Runtime": by_onnxruntime, "NNCF": by_nncf}
        with tempfile.TemporaryDirectory() as scratch:
            made = {name: make(model, samples, Path(scratch)) for name, make in quantisers.items()}
            sizes = [sum(file.stat().st_size for file in files) / size for _, files in made.values()]
            runs, judge = [run for run, _ in made.values()], judge_for(label, model.parent, reference)
            for name, run, share, ratio in zip(made, runs, sizes, time_ratios(reference, runs, feeds)):
                rows.append(f"| {label} | {name} | {judge(run)} | {share:.2f} | {ratio:.2f} |")
                print(rows[-1], file=sys.stderr, flush=True)
    print("| Model | Quantiser | Accuracy | Size | Time |", "|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()

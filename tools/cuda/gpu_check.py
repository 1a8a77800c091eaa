"""Everything that only a GPU can show, in under nine minutes: the GPU tests, the suites in fp32 and fp16, and timings.

    python -m tools.cuda.gpu_check [--device cuda] [--report FILE.md] [--every N]

Each step has its share of the time, and says what it did not reach. With `--device cpu` it tries the route itself.
The exit status is 0 when every step ran to its end and nothing was wrong.
"""

import argparse
import functools
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import modelio
from modelio.infer.ort import cuda
from modelio.infer.ort.providers import CPU, CUDA
from tests.helpers.cases import cases_in, op_cases
from tests.helpers.support import ROOT, suite

# Seconds from the start by which each step ends. What one leaves over goes to the next.
TESTS_END, FP32_END, FP16_END, TIMINGS_END = 110, 320, 410, 500
TIMED = re.compile(r"v3/(ppocr_cls|ppocrv5_rec|mobilenet_v3|vit|bert_qa|gpt|picodet_s|yolov3_mobilenet)$")
TIMED_SECONDS = 0.5  # for each model and setting
HALF_ERROR = 0.02  # of an output's largest value
LISTED = 20


def in_fp32(case, device):
    case.verify(modelio.Predictor(case.model, device, threads=1, cache=False).run)


def in_fp16(case, device):
    """Rounding may reorder boxes or change a token, so only a failure or a lost number is a fault."""
    feeds, expected = next(case.samples())
    outputs = modelio.Predictor(case.model, device, threads=1, cache=False, precision="fp16").run(feeds)
    worst = 0.0
    for got, want in zip(map(np.asarray, outputs), expected, strict=True):
        assert np.isfinite(got).all() or not np.isfinite(want).all(), "an output is not finite"
        if got.shape != want.shape:
            return f"shape {list(got.shape)}, not {list(want.shape)}"
        apart = np.abs(got.astype("float64") - want).max(initial=0)
        worst = max(worst, apart / (np.abs(want.astype("float64")).max(initial=0) or 1))
    return f"off by {worst:.1%} of the largest value" if worst > HALF_ERROR else None


def milliseconds(run):
    times, end = [], None
    while len(times) < 8 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
        end = end or time.perf_counter() + TIMED_SECONDS
    return statistics.median(times[3:]) * 1e3


def stock_session(case, device):
    """The plain export in ONNX Runtime with its defaults, but for TF32, which modelio has off."""
    provider = (CUDA, {"device_id": int(device.partition(":")[2] or 0), "use_tf32": 0})
    with tempfile.TemporaryDirectory() as folder:
        modelio.export_onnx(case.model, Path(folder, "model.onnx"), plain=True)
        providers = [CPU] if device == "cpu" else [provider, CPU]
        return cuda.onnxruntime().InferenceSession(Path(folder, "model.onnx"), providers=providers, enable_fallback=0)


def timings(case, device):
    feeds = next(case.samples())[0]
    ours = modelio.Predictor(case.model, device, cache=False)  # first, as it loads the CUDA libraries
    stock = stock_session(case, device)
    stock_feeds = {value.name: feeds[value.name] for value in stock.get_inputs()}
    cells = [
        f"{milliseconds(lambda: stock.run(None, stock_feeds)):.2f}",
        f"{milliseconds(lambda: ours.run(feeds)):.2f}",
    ]
    for options in ({"precision": "fp16"}, {"cuda_graph": True}):
        try:
            predictor = modelio.Predictor(case.model, device, cache=False, **options)
        except modelio.UnsupportedError:
            cells.append("refused")
        else:
            cells.append(f"{milliseconds(functools.partial(predictor.run, feeds)):.2f}")
    return " | ".join(cells)


def attempt(check, device, case):
    """The case's name, whether it passed, and a note."""
    warnings.simplefilter("ignore", modelio.ModelioWarning)
    try:
        return case.name, True, check(case, device)
    except Exception as error:
        return case.name, False, f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def for_all(check, cases, device, jobs, deadline):
    """By name, the outcome of each case. One whose process dies, or that the time does not reach, has failed."""
    outcomes = {case.name: (False, "not reached, or its process died") for case in cases}
    with multiprocessing.get_context("spawn").Pool(jobs) as pool:
        results = pool.imap_unordered(functools.partial(attempt, check, device), cases)
        for _ in cases:
            try:
                name, passed, note = results.next(max(deadline - time.monotonic(), 0))
            except multiprocessing.TimeoutError:
                break
            outcomes[name] = passed, note
    return outcomes


def summary(title, outcomes):
    noted = sorted((passed, name, note) for name, (passed, note) in outcomes.items() if note)
    lines = [f"\n## {title}\n", f"{sum(passed for passed, _ in outcomes.values())} of {len(outcomes)} pass.\n"]
    lines += [f"- {name}{'' if passed else ' FAILS'}: {note}" for passed, name, note in noted[:LISTED]]
    return [*lines, f"- and {len(noted) - LISTED} more"] if noted[LISTED:] else lines


def command(arguments, deadline, lines):
    """Whether it succeeds, and the end of what it prints."""
    try:
        done = subprocess.run(
            [sys.executable, "-m", *arguments], cwd=ROOT, capture_output=True, timeout=deadline - time.monotonic()
        )
    except subprocess.TimeoutExpired:
        return False, ["It ran out of time."]
    printed = (done.stdout + done.stderr).decode(errors="replace").splitlines()[-lines:]
    return done.returncode == 0, [f"    {line}" for line in printed]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--report", type=Path, help="a file to write the report to")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="only every N-th case")
    parser.add_argument("--jobs", type=int, default=min(8, os.cpu_count() or 1))
    args = parser.parse_args()
    start, report, verdicts = time.monotonic(), [], []

    def add(lines, *passed):
        report.extend(lines)
        verdicts.extend(passed)
        print(*lines, sep="\n", flush=True)
        if args.report:
            args.report.write_text("\n".join(report) + "\n")

    def step(check, cases, jobs, end):
        outcomes = for_all(check, cases, args.device, jobs, start + end)
        verdicts.extend(passed for passed, _ in outcomes.values())
        return outcomes

    passed, lines = command(["modelio", "doctor"], start + TESTS_END, 12)
    add([f"# modelio on {args.device}\n", *lines], passed)
    if args.device != "cpu" and (problem := cuda.problem(int(args.device.partition(":")[2] or 0))):
        add([f"\nNothing was run: {problem}"])
        return 1
    passed, lines = command(["pytest", "-q", "--tb=line", "tests/infer/ort/on_cuda"], start + TESTS_END, LISTED)
    add(["\n## GPU tests\n", *lines], passed)

    models = [case for name in ("core", "zoo") for case in cases_in(suite(name))]
    small = [*cases_in(suite("reports")), *op_cases()]
    add(summary("fp32, against Paddle's outputs", step(in_fp32, [*models, *small][:: args.every], args.jobs, FP32_END)))
    add(summary("fp16, whole models", step(in_fp16, models[:: args.every], args.jobs, FP16_END)))
    timed = step(timings, [case for case in models if TIMED.match(case.name)][:: args.every], 1, TIMINGS_END)
    header = ["| Model | Plain export, stock ONNX Runtime | modelio | fp16 | cuda_graph |", "|---|---|---|---|---|"]
    add(["\n## Median milliseconds\n", *header, *(f"| {name} | {note} |" for name, (_, note) in timed.items())])
    add([f"\n{'Passed' if all(verdicts) else 'FAILED'}, in {time.monotonic() - start:.0f} s."])
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())

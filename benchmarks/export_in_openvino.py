"""OpenVINO's time on our export, as a ratio to its time on the Paddle file: python -m benchmarks.export_in_openvino

One thread, float32, taking turns; the median of the rounds' ratios. It needs ../shared and openvino.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import modelio

sys.path.insert(0, str(Path(__file__).parent))
from compare import MODELS, case_and_feeds
from worker import load_openvino


def seconds(run, feeds):
    start = time.process_time()
    run(feeds)
    return time.process_time() - start


def ratio(paddle_file, onnx_file, feeds, static, rounds):
    theirs, ours = (load_openvino(file, feeds, 1, "cpu", static)[0] for file in (paddle_file, onnx_file))
    ratios = [seconds(ours, feeds) / seconds(theirs, feeds) for _ in range(rounds + 1)]
    return statistics.median(ratios[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only models whose label holds this")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--static", action="store_true", help="compile both for the one shape")
    args = parser.parse_args()
    for label, (suite, case, size) in MODELS.items():
        if args.k in label:
            root, feeds = case_and_feeds(suite, case, size)
            model = root / "v2" / case / "model.pdmodel"
            with tempfile.TemporaryDirectory() as folder:
                modelio.export_onnx(model, Path(folder, "m.onnx"))
                print(
                    f"{label}: {ratio(model, Path(folder, 'm.onnx'), feeds, args.static, args.rounds):.2f}", flush=True
                )


if __name__ == "__main__":
    main()

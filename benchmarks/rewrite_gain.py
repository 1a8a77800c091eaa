"""What each CPU rewrite gains: latency with it over latency without it, on one thread, taking turns in one process."""

import statistics
import time
from unittest import mock

from compare import MODELS, case_and_feeds

import modelio
from modelio.converters.onnx import rewrites
from modelio.converters.onnx.rewrites.engine import apply_patterns

TRIALS = [
    ("into_conv_before", "PP-OCRv4 det"),
    ("into_conv_after", "PP-OCRv4 det"),
    ("as_one_normalization", "PP-OCRv4 det"),
    ("gate_with_shortcut", "PP-OCRv4 det"),
    ("transposed_as_pointwise", "PP-OCRv4 det"),
    ("convolve_before_upsampling", "PP-OCRv4 det"),
    ("mean_as_pooling", "PP-YOLOE s"),
    ("softmax_without_transposes", "PP-YOLOE s"),
    ("only_the_used_row", "ERNIE"),
]


def predictor_without(name, model):
    def apply_others(graph, patterns):
        apply_patterns(graph, [entry for entry in patterns if entry[1].__name__ != name])

    with mock.patch.object(rewrites, "apply_patterns", apply_others):
        return modelio.Predictor(model, "cpu", threads=1, cache=False)


def seconds(predictor, feeds):
    start = time.process_time()
    predictor.run(feeds)
    return time.process_time() - start


if __name__ == "__main__":
    for name, label in TRIALS:
        root, feeds = case_and_feeds(label)
        with_it, without = (predictor_without(left_out, root / "v2" / MODELS[label][1]) for left_out in (None, name))
        ratios = [seconds(with_it, feeds) / seconds(without, feeds) for _ in range(25)]
        print(f"{name:28} {label:14} {statistics.median(ratios):.2f}", flush=True)

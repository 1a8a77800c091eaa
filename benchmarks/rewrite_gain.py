"""What each CPU rewrite gains: latency with it over latency without it, on one thread, taking turns in one process.

Arguments name the rewrites; by default all. Those that serve ONNX Runtime's kernels are timed with our kernels off.
"""

import contextlib
import os
import statistics
import sys
import time
from unittest import mock

from compare import MODELS, case_and_feeds

import modelio
from modelio.converters.onnx.rewrites.blocked import winograd
from modelio.converters.onnx.rewrites.engine import apply_patterns
from modelio.converters.onnx.targets import cpu, passes

TRIAL_SECONDS = 4
DET, CLS, RESNET, YOLOE = (MODELS[label] for label in ("PP-OCRv4 det", "PP-OCR cls", "ResNet50", "PP-YOLOE s"))
TRIALS = {
    "into_conv_before": DET,
    "into_conv_after": MODELS["PP-OCRv4 rec"],
    "gate_with_shortcut": DET,
    "transposed_as_pointwise": DET,
    "mean_as_pooling": YOLOE,
    "softmax_without_transposes": YOLOE,
    "read_size_directly": ("zoo", "segformer_b0"),
    "only_the_used_row": MODELS["ERNIE"],
}
FALLBACK_TRIALS = {
    "as_one_normalization": ("zoo", "pp_hgnet_v2"),
    "convolve_before_upsampling": DET,
    "convolve": CLS,
    "fuse_activation": CLS,
    "fuse_hardswish": CLS,
    "fuse_sum": RESNET,
    "unary": YOLOE,
    "scale_channels": DET,
    "binary": YOLOE,
    "pool": CLS,
    "upsample": DET,
    "join_channels": ("zoo", "esrgan"),
    "winograd": YOLOE,
}


def without(name):
    def apply_others(graph, patterns, **options):
        apply_patterns(graph, [entry for entry in patterns if entry[1].__name__ != name], **options)

    if name == "winograd":
        return mock.patch.object(winograd, "pays", lambda *_: False)
    patches = contextlib.ExitStack()
    for module in (passes, cpu):
        patches.enter_context(mock.patch.object(module, "apply_patterns", apply_others))
    return patches


def seconds(predictor, feeds):
    start = time.process_time()
    predictor.run(feeds)
    return time.process_time() - start


def gain(name, model, feeds):
    """The median over pairs of runs, and over new sessions, since where their memory lies shifts their speed."""
    ratios = []
    for _ in range(2):
        with_it = modelio.Predictor(model, "cpu", threads=1, cache=False)
        with without(name):
            without_it = modelio.Predictor(model, "cpu", threads=1, cache=False)
        end = time.monotonic() + TRIAL_SECONDS / 2
        while time.monotonic() < end:
            ratios.append(seconds(with_it, feeds) / seconds(without_it, feeds))
    return statistics.median(ratios)


if __name__ == "__main__":
    for name in sys.argv[1:] or TRIALS | FALLBACK_TRIALS:
        suite, case, *size = (TRIALS | FALLBACK_TRIALS)[name]
        os.environ["MODELIO_KERNELS"] = "off" if name in FALLBACK_TRIALS else ""
        root, feeds = case_and_feeds(suite, case, *size)
        print(f"{name:28} {case:14} {gain(name, root / 'v2' / case, feeds):.3f}", flush=True)

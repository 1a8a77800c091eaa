"""Time `modelio.check` against `paddle.jit.save` plus the eager runs of its own probes. Needs Paddle.

Each measurement runs in a fresh fork of one process that has imported Paddle and modelio's engine.
"""

import functools
import tempfile
import time

import setuptools  # noqa: F401 (Paddle 2.6 can crash unless this comes first)

# isort: split
import paddle
from paddle import nn
from paddle.static import InputSpec

import modelio
from modelio.converters.dygraph.isolate import Child
from modelio.converters.dygraph.progress import Progress
from modelio.converters.dygraph.study import study
from modelio.infer.tracing import subject_of


class Tagger(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(5000, 128)
        self.lstm = nn.LSTM(128, 128, num_layers=2, direction="bidirect")
        self.head = nn.Linear(256, 12)

    def forward(self, ids: paddle.Tensor, lengths: paddle.Tensor) -> paddle.Tensor:
        return self.head(self.lstm(self.embed(ids), sequence_length=lengths)[0])


IMAGES = [InputSpec([None, 3, 224, 224], "float32", "image")]
MODELS = {
    "ResNet18": (paddle.vision.models.resnet18, IMAGES),
    "MobileNetV3": (paddle.vision.models.mobilenet_v3_small, IMAGES),
    "LSTM tagger": (Tagger, [InputSpec([None, None], "int64", "ids"), InputSpec([None], "int64", "lengths")]),
    "TransformerEncoder": (
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 8, 1024), 4),
        [InputSpec([None, None, 256], "float32", "x")],
    ),
}


def save_seconds(layer: nn.Layer, specs: list[InputSpec]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        paddle.jit.save(layer, f"{folder}/model", input_spec=specs)
        return time.perf_counter() - start


def eager_seconds(layer: nn.Layer, specs: list[InputSpec]) -> float:
    """The probes that were compared, run again with no hooks."""
    runs = [run for run in study(subject_of(layer, specs), [], Progress()).runs if run.accepted]
    start = time.perf_counter()
    with paddle.no_grad():
        for run in runs:
            layer(*map(paddle.to_tensor, run.inputs))
    return time.perf_counter() - start


def main() -> None:
    modelio.check(nn.Linear(1, 1), [InputSpec([1, 1])])
    print(f"{'model':20}{'jit.save':>9}{'eager':>8}{'check':>8}{'ratio':>7}  result")
    for name, (build, specs) in MODELS.items():
        layer = build()
        layer.eval()
        save, eager = (Child(functools.partial(job, layer, specs)).result() for job in (save_seconds, eager_seconds))
        start = time.perf_counter()
        report = modelio.check(layer, specs)
        check = time.perf_counter() - start
        print(f"{name:20}{save:8.2f}s{eager:7.2f}s{check:7.2f}s{check / (save + eager):7.2f}  {report}")


if __name__ == "__main__":
    main()

"""What only a GPU can show. Expected values are the CPU's, which the op cases tie to Paddle."""

import numpy as np
import pytest

import modelio
from modelio.infer.ort import cuda
from tests.helpers.support import ROOT

pytestmark = pytest.mark.skipif(cuda.problem() is not None, reason=f"needs a GPU: {cuda.problem()}")
MODEL = ROOT / "examples/digits"


def images(count):
    return np.random.default_rng(count).uniform(size=(count, 1, 8, 8)).astype("float32")


def on_cpu(count):
    return modelio.Predictor(MODEL, "cpu").run({"image": images(count)})[0]


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 1e-5),
        ({"cuda_graph": True}, 1e-5),
        ({"memory_limit": 2**28, "conv_search": "exhaustive"}, 1e-5),
        ({"tf32": True}, 1e-2),
        ({"precision": "fp16"}, 1e-2),
    ],
)
def test_settings_keep_the_results(options, tolerance):
    predictor = modelio.Predictor(MODEL, "cuda", **options)
    assert {node.device for node in predictor.placement()} == {"cuda"}
    for count in (1, 4, 1, 4):
        np.testing.assert_allclose(predictor.run({"image": images(count)})[0], on_cpu(count), atol=tolerance)


def test_tensors_stay_on_the_device():
    feed = cuda.onnxruntime().OrtValue.ortvalue_from_numpy(images(2), "cuda", 0)
    (result,) = modelio.Predictor(MODEL, "cuda").run({"image": feed}, on_device=True)
    assert result.__dlpack_device__() == feed.__dlpack_device__()
    np.testing.assert_allclose(result.numpy(), on_cpu(2), atol=1e-5)

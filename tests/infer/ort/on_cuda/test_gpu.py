"""What only a GPU can show. Expected values are the CPU's, which the op cases tie to Paddle."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import modelio
from modelio.converters.onnx.ir import emit as g
from modelio.infer.ort import cuda
from tests.helpers.cuda_graphs import compiled
from tests.helpers.support import ROOT

pytestmark = pytest.mark.usefixtures("real_gpu")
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


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_tensors_stay_on_the_device(cuda_graph):
    feed = cuda.onnxruntime().OrtValue.ortvalue_from_numpy(images(2), "cuda", 0)
    (result,) = modelio.Predictor(MODEL, "cuda", cuda_graph=cuda_graph).run({"image": feed}, on_device=True)
    assert result.__dlpack_device__() == feed.__dlpack_device__()
    np.testing.assert_allclose(result.numpy(), on_cpu(2), atol=1e-5)


def test_threads_share_cuda_graphs():
    predictor, counts = modelio.Predictor(MODEL, "cuda", cuda_graph=True), [1, 2, 3] * 8
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda count: predictor.run({"image": images(count)})[0], counts)
    for count, result in zip(counts, results):
        np.testing.assert_allclose(result, on_cpu(count), atol=1e-5)


def test_a_replay_gives_each_run_its_own_verdict():
    table = np.array([10, 20, 30], "float32")
    run = compiled(g.gather, table, np.array([0]), cuda_graph=True)
    assert run(table, [1]) == [20]
    with pytest.raises(modelio.ModelioError, match="index 3 is out of range"):
        run(table, [3])
    assert run(table, [2]) == [30]

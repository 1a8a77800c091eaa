import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import modelio
from modelio.infer.ort import cuda
from modelio.infer.plan import planning
from tests.helpers.build import legacy_program
from tests.helpers.cases import case
from tests.helpers.support import ROOT

WEIGHT = np.arange(3 * 400, dtype="float32").reshape(3, 400) / 100
X = np.float32([[1, 2, 3], [4, 5, 6]])


def linear():
    ops = [("matmul_v2", {"X": "x", "Y": "w"}, {"Out": "h"}, {}), ("relu", {"X": "h"}, {"Out": "y"}, {})]
    return legacy_program(ops, {"x": ((-1, 3), "float32")}, ["y"], {"w": WEIGHT})


def identity(dtype, shape=(-1,)):
    return modelio.Predictor(legacy_program([], {"x": (shape, dtype)}, ["x"]), "cpu")


@pytest.mark.parametrize(
    "feed", [X.tolist(), X.astype("float64"), X.astype(">f4"), X.astype("int64"), np.asfortranarray(X), X[::-1][::-1]]
)
def test_feeds_as_users_hold_them(feed):
    np.testing.assert_allclose(modelio.Predictor(linear(), "cpu").run({"x": feed})[0], X @ WEIGHT, rtol=1e-6)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"X": X}, "no input 'X'"),
        ({}, r"No value was given for input 'x' \(float32 \[\?, 3\]\)"),
        ({"x": X[0]}, "rank 1, not 2.*batch axis"),
        ({"x": X.T}, "axis 1 must be 3"),
        ({"x": [["a", "b", "c"]]}, "not an array of numbers"),
        ({"x": [[1, 2, 3], [4]]}, "different lengths"),
        (X, "must be a dict"),
    ],
)
def test_bad_feeds_are_explained(feeds, message):
    with pytest.raises(modelio.ModelioError, match=message):
        modelio.Predictor(linear(), "cpu").run(feeds)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int32", [2**31]),
        ("int64", [1.5]),
        ("uint8", [-1]),
        ("float32", [2**24 + 1]),
        ("int64", [np.nan]),
        ("bool", [2]),
    ],
)
def test_a_cast_may_not_change_an_integer(dtype, value):
    with pytest.raises(modelio.ModelioError, match="does not fit"):
        identity(dtype).run({"x": value})


def test_a_fetched_feed_is_a_copy():
    feed = np.float32([1, 2])
    (result,) = identity("float32").run({"x": feed})
    assert result.tolist() == [1, 2] and not np.shares_memory(result, feed)


def test_bfloat16_crosses_the_boundary():
    (result,) = identity("bfloat16").run({"x": [1.5, -2.0]})
    assert result.dtype.name == "bfloat16" and result.tolist() == [1.5, -2.0]


def test_fetch_names_any_variable():
    predictor = modelio.Predictor(linear(), "cpu")
    hidden, weight, again = predictor.run({"x": -X}, fetch=["h", "w", "h"])
    np.testing.assert_allclose(hidden, -X @ WEIGHT, rtol=1e-6)
    assert np.array_equal(weight, WEIGHT) and np.array_equal(hidden, again) and hidden is not again
    with pytest.raises(modelio.ModelioError, match="no variable 'nothing'"):
        predictor.run({"x": X}, fetch=["nothing"])


def test_threads_share_a_predictor():
    predictor = modelio.Predictor(linear(), "cpu", threads=1)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: predictor.run({"x": X * n}, [None, ["h"]][n % 2])[0], range(64)))
    for n, result in enumerate(results):
        np.testing.assert_allclose(result, X * n @ WEIGHT, rtol=1e-5)


def test_a_run_time_error_names_the_paddle_op_and_variable():
    ops = [("reshape2", {"X": "x"}, {"Out": "pairs"}, {"shape": [-1, 2]})]
    predictor = modelio.Predictor(legacy_program(ops, {"x": ((-1,), "float32")}, ["pairs"]), "cpu")
    with pytest.raises(modelio.ModelioError, match=r"op 'reshape2' \(variable 'pairs'\).*cannot be reshaped") as caught:
        predictor.run({"x": [1, 2, 3]})
    assert "onnxruntime" not in str(caught.value).lower()


def test_every_unsupported_op_is_reported_at_once():
    ops = [("mystery", {"X": "x"}, {"Out": "a"}, {}), ("relu", {"X": "a"}, {"Out": "y"}, {"wobble": 2})]
    with pytest.raises(modelio.ModelioError, match=r"(?s)'mystery'.*'relu'.*wobble=2"):
        modelio.Predictor(legacy_program(ops, {"x": ((-1,), "float32")}, ["y"]), "cpu")


def test_a_sequence_input_needs_its_offsets():
    pooling = case("v1/sequence_pool_sum")
    feeds, _ = next(pooling.samples())
    with pytest.raises(modelio.ModelioError, match="LoDTensor"):
        modelio.Predictor(pooling.model, "cpu").run({"x": np.asarray(feeds["x"])})


@pytest.mark.parametrize("lod", [[[3, 4]], [[0, 5, 3, 7]], [[0, 3, 6]], [0, 3, 7], [[0.0, 7.0]]])
def test_bad_offsets_are_refused(lod):
    with pytest.raises(modelio.ModelioError, match="LoD"):
        modelio.LoDTensor(np.zeros((7, 2)), lod)


def test_later_edits_and_saves_do_not_reach_a_predictor(tmp_path):
    path = tmp_path / "模 型" / "model.pdmodel"
    modelio.save(linear(), path)
    program = modelio.load(path)
    predictor = modelio.Predictor(program, "cpu")
    program.params["w"] = WEIGHT * 2
    modelio.save(program, path, overwrite=True)
    for result in (*predictor.run({"x": X}), *predictor.run({"x": X}, ["h"])):
        np.testing.assert_allclose(result, X @ WEIGHT, rtol=1e-6)
    np.testing.assert_allclose(modelio.Predictor(program, "cpu").run({"x": X})[0], X @ WEIGHT * 2, rtol=1e-6)


def test_weights_too_large_for_a_protobuf_are_handed_over_in_memory(monkeypatch):
    monkeypatch.setattr(planning, "_INLINE_BYTES", 100)
    np.testing.assert_allclose(modelio.Predictor(linear(), "cpu").run({"x": X})[0], X @ WEIGHT, rtol=1e-6)


def test_results_can_stay_where_they_were_made():
    predictor = modelio.Predictor(linear(), "cpu")
    (result,) = predictor.run({"x": X}, on_device=True)
    np.testing.assert_allclose(np.from_dlpack(result), X @ WEIGHT, rtol=1e-6)
    np.testing.assert_array_equal(identity("float32", (2, 400)).run({"x": result})[0], np.from_dlpack(result))


@pytest.mark.parametrize("options", [{"device": "tpu"}, {"threads": 0}, {"precision": "int4"}, {"conv_search": "x"}])
def test_bad_settings_are_refused(options):
    with pytest.raises(modelio.ModelioError, match=f"(?i){next(iter(options))}"):
        modelio.Predictor(linear(), **options)


def test_cuda_fails_with_the_cause_and_auto_says_why_it_falls_back(monkeypatch):
    monkeypatch.setattr(cuda, "problem", lambda *_, **__: "libcublas.so.13 is missing.")
    monkeypatch.setattr(cuda, "driver_problem", lambda: None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(modelio.ModelioError, match="cuda:1: libcublas"):
        modelio.Predictor(linear(), "cuda:1")
    with pytest.warns(modelio.ModelioWarning, match="libcublas"):
        assert modelio.Predictor(linear()).device == "cpu"


def test_placement_names_paddle_ops(monkeypatch):
    assert ("cpu", "matmul_v2") in {(node.device, node.op) for node in modelio.Predictor(linear(), "cpu").placement()}
    monkeypatch.setenv("MODELIO_KERNELS", "off")  # ours make one node of both ops
    placed = modelio.Predictor(linear(), "cpu").placement()
    assert {(node.device, node.op) for node in placed} == {("cpu", "matmul_v2"), ("cpu", "relu")}


def test_importing_modelio_loads_nothing_heavy():
    code = "import sys, modelio; print(sorted({'numpy', 'onnx', 'onnxruntime', 'click'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True).stdout == "[]\n"


def test_every_public_name_resolves():
    assert sorted(modelio._HOMES) == sorted(modelio.__all__)
    assert all(getattr(modelio, name) for name in modelio.__all__)

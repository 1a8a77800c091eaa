"""What TensorRT is told, and what its user is. TensorRT itself never runs here."""

import warnings

import pytest

from modelio.converters.onnx.ir.graph import Port
from modelio.errors import ModelioError
from modelio.infer.ort import cuda
from modelio.infer.ort.providers import Settings, providers_for

INPUTS = [Port("x", "float32", (None, 3), "x"), Port("n", "int64", (None,), "n"), Port("scale", "float32", (1,), "s")]
RANGES = {"x": ([1, 3], [2, 3], [8, 3]), "n": ([1], [1], [4]), "an inner variable": ([1], [1], [1])}


@pytest.fixture(autouse=True)
def usable_gpu(monkeypatch):
    monkeypatch.setattr(cuda, "problem", lambda *_, **__: None)
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)


def options_and_warnings(key=None, **settings):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        options = providers_for(Settings(gpu=0, **settings), INPUTS, key)[0][1]
    return options, " ".join(str(warning.message) for warning in caught)


def test_shape_ranges_become_a_profile():
    options, warned = options_and_warnings(tensorrt=RANGES, tf32=True)
    profile = [options[f"trt_profile_{kind}_shapes"] for kind in ("min", "opt", "max")]
    assert profile == ["x:1x3,n:1", "x:2x3,n:1", "x:8x3,n:4"] and not warned


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"tensorrt": RANGES}, "may compute in TF32"),
        ({"tensorrt": RANGES, "tf32": True, "precision": "fp16"}, "chooses which ops lose precision"),
        ({"tensorrt": True, "tf32": True}, "builds its engine again whenever the shape of 'x'"),
    ],
)
def test_what_it_cannot_honour_is_warned_of(settings, warning):
    assert warning in options_and_warnings(**settings)[1]


def test_engines_with_and_without_tf32_are_kept_apart(monkeypatch, tmp_path):
    monkeypatch.setenv("MODELIO_CACHE", str(tmp_path))
    with_tf32 = options_and_warnings("key", tensorrt=RANGES)[0]
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    without, warned = options_and_warnings("key", tensorrt=RANGES)
    assert with_tf32["trt_engine_cache_path"] != without["trt_engine_cache_path"] and not warned


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"tensorrt": True, "cuda_graph": True}, "cannot be used together"),
        ({"tensorrt": {"x": RANGES["x"]}}, "but not for 'n'"),
        ({"tensorrt": RANGES | {"x": RANGES["x"][::-1]}}, "in that order"),
        ({"tensorrt": RANGES | {"x": [1, 2, 3]}}, "in that order"),
        ({"tensorrt": RANGES | {"x": RANGES["n"]}}, "must have rank 2"),
    ],
)
def test_what_cannot_work_is_refused(settings, error):
    with pytest.raises(ModelioError, match=error):
        options_and_warnings(**settings)

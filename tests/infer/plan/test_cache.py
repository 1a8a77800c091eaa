import os
import subprocess
import sys

import numpy as np
import pytest

import modelio
from modelio.infer.plan import cache, planning
from tests.helpers.build import legacy_program
from tests.helpers.support import ROOT

X = np.float32([[1, 2]])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MODELIO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def scaled(factor=2.0):
    ops = [
        ("elementwise_add", {"X": "x", "Y": "b"}, {"Out": "h"}, {}),
        ("scale", {"X": "h"}, {"Out": "y"}, {"scale": factor}),
    ]
    return legacy_program(ops, {"x": ((-1, 2), "float32")}, ["y"], {"b": np.float32([10, 20])})


@pytest.fixture
def model(tmp_path):
    modelio.save(scaled(), tmp_path / "model.pdmodel")
    return tmp_path / "model.pdmodel"


def result(model, **options):
    return modelio.Predictor(model, "cpu", **options).run({"x": X})[0].tolist()


def test_a_second_start_does_not_lower(folder, model, monkeypatch):
    assert result(model) == [[22, 44]]
    monkeypatch.setattr("modelio.infer.runtime.compile._lower", None)
    assert result(model) == [[22, 44]]


def test_an_edit_is_never_served_stale(folder, model):
    assert result(model) == [[22, 44]]
    weights = model.with_suffix(".pdiparams")
    before = weights.stat()
    with open(weights, "r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(np.float32(30).tobytes())
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert result(model) == [[22, 64]]
    program = modelio.load(model)
    program.params["b"] = np.float32([0, 0])
    assert result(program) == [[2, 4]]
    assert result(scaled()) == [[22, 44]] and result(scaled(3.0)) == [[33, 66]]
    assert result(model, fetch=["h"]) == [[11, 32]]


def test_damage_is_a_miss(folder, model):
    result(model)
    (entry,) = folder.iterdir()
    whole, rng = entry.read_bytes(), np.random.default_rng(0)
    for at in rng.integers(len(whole), size=10):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            entry.write_bytes(damaged)
            assert result(model) == [[22, 44]]


def test_a_folder_that_cannot_be_made_is_no_error(model, monkeypatch):
    monkeypatch.setenv("MODELIO_CACHE", str(model / "cache"))
    assert result(model) == [[22, 44]]


def test_it_can_be_turned_off(folder, model):
    assert result(model, cache=False) == [[22, 44]] and not folder.exists()


def test_it_is_bounded_and_spares_other_files(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 2)
    folder.mkdir()
    (folder / "notes.plan").write_text("mine")
    for factor in range(5):
        result(scaled(float(factor)))
    assert len(list(folder.iterdir())) == 3 and (folder / "notes.plan").exists()


def test_processes_share_it_and_a_warm_start_imports_little(folder, model):
    code = "import sys, modelio; p = modelio.Predictor(sys.argv[1], 'cpu'); "
    code += "print(p.run({'x': [[1, 2]]})[0], any(name in sys.modules for name in sys.argv[2:]))"

    def start():
        unneeded = ["onnx", "google.protobuf", "filelock", "modelio.formats.weights", "modelio.formats.writing"]
        return subprocess.Popen(
            [sys.executable, "-c", code, model, *unneeded], cwd=ROOT, stdout=subprocess.PIPE, text=True
        )

    assert all(process.communicate()[0].startswith("[[22. 44.]]") for process in [start() for _ in range(3)])
    assert start().communicate()[0] == "[[22. 44.]] False\n"


@pytest.fixture
def check(tmp_path):
    """Runs a model whose convolution weights are derived, and checks its result."""
    weights = np.random.default_rng(0).integers(-9, 9, (100, 80, 1, 1)).astype("float32")
    ops = [
        ("conv2d", {"Input": "x", "Filter": "w"}, {"Output": "h"}, {}),
        ("scale", {"X": "h"}, {"Out": "s"}, {"scale": 3.0}),
        ("matmul_v2", {"X": "s", "Y": "v"}, {"Out": "y"}, {}),
    ]
    params = {"w": weights, "v": np.arange(300, dtype="float32")[None]}
    modelio.save(legacy_program(ops, {"x": ((1, 80, 1, 1), "float32")}, ["y"], params), tmp_path / "m.pdmodel")

    def run():
        (got,) = modelio.Predictor(tmp_path / "m.pdmodel", "cpu").run({"x": np.ones((1, 80, 1, 1))})
        np.testing.assert_array_equal(got[0, :, 0], 3 * weights.sum((1, 2, 3))[:, None] * params["v"])

    return run


def test_large_derived_weights_are_kept_and_checked(folder, check, monkeypatch):
    monkeypatch.setattr(planning, "_INLINE_BYTES", 0)
    check()
    (kept,) = folder.glob("*.weights")
    check()
    kept.write_bytes(bytes(kept.stat().st_size))
    check()
    kept.unlink()
    check()


def test_small_derived_weights_are_kept_with_the_graph(folder, check, monkeypatch):
    check()
    assert [path.suffix for path in folder.iterdir()] == [".plan"]
    monkeypatch.setattr("modelio.infer.runtime.compile._lower", None)
    check()


@pytest.mark.parametrize("place", ["off", "m.pdmodel/cache"])
def test_large_derived_weights_need_no_cache(check, tmp_path, monkeypatch, place):
    monkeypatch.setattr(planning, "_INLINE_BYTES", 0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MODELIO_CACHE", place)
    check()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.pdiparams", "m.pdmodel"]

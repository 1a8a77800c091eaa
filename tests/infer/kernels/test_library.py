"""Building, choosing and switching off the kernels, and what a user sees of them."""

import json
import sys

import numpy as np
import pytest

import modelio
from modelio.infer import timing
from modelio.infer.kernels import build, library
from tests.helpers.build import legacy_program
from tests.helpers.models import cli

RNG = np.random.default_rng(0)
PARAMS = {"w1": RNG.normal(size=(8, 3, 3, 3)).astype("float32"), "w2": RNG.normal(size=(8, 8, 3, 3)).astype("float32")}
FEEDS = {"x": RNG.normal(size=(2, 3, 9, 7)).astype("float32"), "z": RNG.normal(size=(2, 8, 5, 3)).astype("float32")}


def model():
    ops = [
        ("conv2d", {"Input": "x", "Filter": "w1"}, {"Output": "first"}, {}),
        ("relu", {"X": "first"}, {"Out": "active"}, {}),
        ("conv2d", {"Input": "active", "Filter": "w2"}, {"Output": "second"}, {}),
        ("elementwise_add", {"X": "second", "Y": "z"}, {"Out": "y"}, {}),
    ]
    inputs = {"x": ((-1, 3, -1, -1), "float32"), "z": ((-1, 8, -1, -1), "float32")}
    return legacy_program(ops, inputs, ["y"], PARAMS)


def convolved(x, filters):
    return np.einsum("nchwij,ocij->nohw", np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3)), filters)


def nodes_of(predictor):
    return {place.node for place in predictor.placement()}


def test_fetch_gives_a_variable_inside_a_chain(kernels):
    first = convolved(FEEDS["x"].astype("float64"), PARAMS["w1"])
    second = convolved(np.maximum(first, 0), PARAMS["w2"])
    predictor = modelio.Predictor(model(), "cpu")
    assert nodes_of(predictor) == {"Chain"}
    got = predictor.run(FEEDS, fetch=["first", "second", "y"])
    for ours, want in zip(got, [first, second, second + FEEDS["z"]], strict=True):
        np.testing.assert_allclose(ours, want, atol=1e-4)


def test_an_error_names_the_op_inside_a_chain(kernels):
    run = modelio.Predictor(model(), "cpu").run
    with pytest.raises(
        modelio.ModelioError, match=r"op 'elementwise_add' \(variable 'y'\): sizes 4 and 5 do not broad"
    ):
        run(FEEDS | {"z": FEEDS["z"][:, :, :4]})
    with pytest.raises(
        modelio.ModelioError, match=r"op 'conv2d' \(variable 'second'\): its input of 2 by 5 is too small"
    ):
        run(FEEDS | {"x": FEEDS["x"][:, :, :4]})


def test_a_profile_tells_the_layers_apart(kernels):
    costs = timing.profile(modelio.Predictor(model(), "cpu"), FEEDS)
    assert {("conv2d", "first"), ("conv2d", "second")} <= {(cost.op, cost.layer) for cost in costs}


def test_switching_off_does_not_use_their_cache_entry(kernels, monkeypatch, tmp_path):
    monkeypatch.setenv("MODELIO_CACHE", str(tmp_path / "cache"))
    modelio.save(model(), tmp_path / "model.pdmodel")
    cold, warm = (modelio.Predictor(tmp_path / "model.pdmodel", "cpu") for _ in range(2))
    np.testing.assert_array_equal(warm.run(FEEDS)[0], cold.run(FEEDS)[0])
    monkeypatch.setenv("MODELIO_KERNELS", "off")
    plain = modelio.Predictor(tmp_path / "model.pdmodel", "cpu")
    assert "Chain" in nodes_of(warm) - nodes_of(plain)
    np.testing.assert_allclose(plain.run(FEEDS)[0], cold.run(FEEDS)[0], atol=1e-4)


def test_doctor_and_bench_say_whose_kernels_run(kernels, monkeypatch, tmp_path):
    modelio.save(model(), tmp_path / "model.pdmodel")
    np.savez(tmp_path / "feeds.npz", **FEEDS)
    bench = ["bench", tmp_path / "model.pdmodel", "-i", tmp_path / "feeds.npz", "--runs", 1, "--device", "cpu"]
    assert f"modelio's, {kernels.name}" in cli("doctor").output
    assert json.loads(cli(*bench, "--json").stdout)["kernels"] == f"modelio's, {kernels.name}"
    monkeypatch.setenv("MODELIO_KERNELS", "off")
    for command in (["doctor"], bench):
        assert "ONNX Runtime's (MODELIO_KERNELS is off)" in cli(*command).output


@pytest.mark.skipif(not build.is_supported_platform(), reason="the kernels need Linux on x86-64")
@pytest.mark.parametrize(("compiler", "cause"), [("no-such-compiler", "no C compiler"), (sys.executable, "failed")])
def test_a_build_that_fails_says_why_and_leaves_nothing(compiler, cause, monkeypatch, tmp_path):
    monkeypatch.setenv("CC", compiler)
    (tmp_path / "avx2_00000000.so").write_text("built from other source")
    with pytest.raises(build.BuildError, match=cause):
        build.build_all(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_damaged_library_is_passed_over(tmp_path):
    variant = build.VARIANTS[-1]
    (tmp_path / variant.file_name).write_text("not a library")
    assert library.load(variant, tmp_path) is None

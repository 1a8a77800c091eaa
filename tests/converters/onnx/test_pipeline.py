import numpy as np
import pytest

import modelio
from modelio.converters.onnx import pipeline
from tests.helpers.build import legacy_program


def test_a_start_from_the_cache_still_warns_of_random_numbers(tmp_path, monkeypatch):
    ops = [
        ("poisson", {"X": "x"}, {"Out": "noise"}, {}),
        ("elementwise_mul", {"X": "noise", "Y": "w"}, {"Out": "y"}, {}),
        ("sgd", {"Param": "w", "Grad": "noise", "LearningRate": "rate"}, {"ParamOut": "w"}, {}),
    ]
    weights = {"w": np.ones(1, "float32"), "rate": np.ones(1, "float32")}
    modelio.save(legacy_program(ops, {"x": ((1,), "float32")}, ["y"], weights), tmp_path / "m.pdmodel")
    monkeypatch.setenv("MODELIO_CACHE", str(tmp_path / "cache"))
    for _ in ("cold", "warm"):
        with pytest.warns(modelio.ModelioWarning, match="'poisson'.* still draws random numbers"):
            modelio.Predictor(tmp_path / "m.pdmodel", "cpu").run({"x": np.ones(1, "float32")})
        monkeypatch.setattr(pipeline, "lower_program", None)

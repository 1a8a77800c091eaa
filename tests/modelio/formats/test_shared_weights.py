"""What `jit.save(combine_params=True)` writes. tools/record_combined_params.py saved these with real Paddle."""

import shutil

import numpy as np
import pytest

import modelio
from tests.helpers.cases import DATA, unpacked


@pytest.fixture
def saved(tmp_path):
    return shutil.copytree(unpacked(DATA / "combined_params.tar.xz"), tmp_path / "saved")


def check(program_file, expected=None):
    result = modelio.load(program_file)(np.float32([[1, 2, 3]]))
    np.testing.assert_allclose(result, np.load(expected or program_file.with_suffix(".npy")), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["methods/m", "methods/m.infer", "unused/m"])
@pytest.mark.parametrize("path", ["v2/{}.pdmodel", "v3/{}.json"])
def test_each_method_gets_its_own_weights(saved, path, name):
    file = saved / path.format(name)
    check(file)
    modelio.save(file, saved / f"alone{file.suffix}")
    check(saved / f"alone{file.suffix}", file.with_suffix(".npy"))


def test_methods_that_have_no_weights_file_of_their_own(saved):
    folder = saved / "v2/methods"
    for old, new in [
        ("m.infer.pdiparams", "m.pdiparams"),
        ("m.infer.meta", "m.meta"),
        ("m.pdmodel", "m.forward.pdmodel"),
    ]:
        (folder / old).replace(folder / new)
    check(folder / "m.forward.pdmodel", folder / "m.npy")
    check(folder / "m.infer.pdmodel")


def test_tensors_that_cannot_be_told_apart_are_refused(saved):
    (saved / "v2/methods/m.pdmodel").unlink()
    for file in ("v3/unused_alike/m.json", "v2/methods/m.infer.pdmodel"):
        with pytest.raises(modelio.FormatError, match="Cannot tell which tensor"):
            modelio.load(saved / file)


def test_another_models_weights_are_refused(saved):
    shutil.copy(saved / "v3/unused/m.pdiparams", saved / "v3/methods")
    with pytest.raises(modelio.FormatError, match="another model's"):
        modelio.load(saved / "v3/methods/m.json")

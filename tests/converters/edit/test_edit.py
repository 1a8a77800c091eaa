import numpy as np
import pytest

import modelio
from tests.helpers.models import cli, contents
from tests.helpers.support import ROOT

DIGITS = ROOT / "examples/digits"
IMAGES = np.random.default_rng(0).random((2, 1, 8, 8), "float32")


def test_it_returns_a_new_program_that_computes_the_same():
    model = modelio.load(DIGITS)
    edited = modelio.edit(model, rename={"image": "x", "fetch_name_0": "y"}, shapes={"image": [2, 1, 8, 8]})
    assert edited.inputs == [modelio.TensorSpec("x", (2, 1, 8, 8), "float32")]
    assert [spec.name for spec in edited.outputs] == ["y"]
    np.testing.assert_allclose(edited(IMAGES), model(IMAGES), atol=1e-6)
    assert modelio.diff(model, DIGITS).same


@pytest.mark.parametrize("dtype", ["float16", np.float16, np.dtype("float16")])
def test_it_does_what_save_does(dtype, tmp_path):
    edited = modelio.edit(DIGITS, dtype=dtype, rename={"image": "x"}, shapes={"image": [1, 1, 8, 8]})
    modelio.save(edited, tmp_path / "a/m.json")
    cli("save", DIGITS, tmp_path / "b/m.json", *"--dtype float16 --rename image=x --shape image=1,1,8,8".split())
    assert {array.dtype.name for array in edited.params.values()} == {"float16"}
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_one_parameter_changes_dtype():
    model = modelio.load(DIGITS)
    name = next(iter(model.params))
    edited = modelio.edit(model, dtype={name: "float16"})
    assert [key for key, array in edited.params.items() if array.dtype == "float16"] == [name]
    assert model.params[name].dtype == "float32"


def test_outputs_are_chosen_and_dropped():
    both = modelio.edit(DIGITS, outputs=["image", "fetch_name_0"])
    assert [spec.name for spec in both.outputs] == ["image", "fetch_name_0"]
    assert [spec.name for spec in modelio.edit(both, drop="fetch_name_0").outputs] == ["image"]


@pytest.mark.parametrize(
    "options, words",
    [
        ({"rename": ["image"]}, "rename must be a dict"),
        ({"rename": {"image": 3}}, "takes variable names"),
        ({"rename": {"imag": "x"}}, "Did you mean 'image'"),
        ({"drop": 0}, "takes variable names"),
        ({"dtype": "int8"}, "cannot be stored as 'int8'"),
        ({"dtype": 16}, "cannot be stored as '16'"),
        ({"shapes": [1, 1, 8, 8]}, "shapes must be a dict"),
        ({"shapes": {"image": 8}}, "a list of sizes"),
    ],
)
def test_bad_arguments_are_named(options, words):
    with pytest.raises(modelio.ModelioError, match=words):
        modelio.edit(DIGITS, **options)

import pickle

import numpy as np
import pytest

import modelio
from modelio.formats import held
from tests.helpers.models import model_copy, report


@pytest.fixture
def params():
    return modelio.load(report("json").model).params


def test_arrays_are_read_only_and_lie_where_location_says(params):
    for name, array in params.items():
        path, offset, size = params.location(name)
        assert path.read_bytes()[offset : offset + size] == array.tobytes()
        assert params.spec(name) == (array.shape, array.dtype.name) and not array.flags.writeable


def test_a_new_value_is_copied_and_has_no_location(params):
    array = np.ones(3, "float32")
    params["linear_0.b_0"] = array
    array[:] = 2
    assert params["linear_0.b_0"].tolist() == [1, 1, 1] and params.location("linear_0.b_0") is None
    params["linear_0.b_0"] = [1, 2, 0.5]
    np.testing.assert_array_equal(params["linear_0.b_0"], np.array([1, 2, 0.5], "float32"), strict=True)


@pytest.mark.parametrize(
    "name, value, cause",
    [
        ("linear_0.b_0", np.ones(4, "float32"), r"shape \[3\]"),
        ("linear_0.b_0", np.ones(3), "dtype float32"),
        ("linear_0.b_0", [1e300, 0, 0], "does not fit"),
        ("linear_0.b_0", [1j, 0, 0], "complex"),
        ("linear_0.b_0", [[1], 2], "lengths"),
        ("linear_0.b0", np.ones(3, "float32"), "Did you mean 'linear_0.b_0'"),
    ],
)
def test_a_wrong_value_is_refused(params, name, value, cause):
    with pytest.raises(modelio.ModelioError, match=cause):
        params[name] = value


def test_it_behaves_as_a_mapping(params):
    assert params.get("absent") is None and params.pop("absent", 1) == 1
    assert list(params.subset(["linear_0.w_0"])) == ["linear_0.w_0"]
    np.testing.assert_equal(dict(pickle.loads(pickle.dumps(params))), dict(params))


def test_a_file_shortened_in_place_is_an_error_and_not_a_crash(tmp_path, monkeypatch):
    monkeypatch.setattr(held, "SMALL_FILE", 0)
    params = modelio.load(model_copy("json", tmp_path)).params
    (tmp_path / "model.pdiparams").write_bytes(b"")
    with pytest.raises(modelio.ModelioError, match="rewritten"):
        params["linear_0.w_0"]


def test_params_compare_by_value(params):
    other = params.copy()
    assert other == params
    other["linear_0.b_0"] = [7, 7, 7]
    assert other != params

import json

import numpy as np
import pytest

import modelio
from tests.helpers import cases
from tests.helpers.build import run_legacy_op, run_op

FOLDER = cases.unpacked(cases.DATA / "lod.tar.xz")  # recorded by tools/opgen/lod_fixture.py
RECORDED = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))
ROWS = modelio.LoDTensor(np.arange(10, dtype="float32").reshape(5, 2), [[0, 2, 5]])


def tensor(record):
    values = np.array(record["values"], record["dtype"])
    return modelio.LoDTensor(values, record["lod"]) if record["lod"] else values


@pytest.fixture(scope="module")
def results():
    feeds = {name: tensor(record) for name, record in RECORDED["feeds"].items()}
    return dict(zip(RECORDED["results"], modelio.Predictor(FOLDER, device="cpu", threads=1, cache=False).run(feeds)))


@pytest.mark.parametrize("expression", RECORDED["results"])
def test_result_has_the_lod_that_paddle_gives(results, expression):
    got, record = results[expression], RECORDED["results"][expression]
    np.testing.assert_allclose(got, np.array(record["values"], record["dtype"]), 1e-4, 1e-5, strict=True)
    covers_rows = record["lod"] and record["lod"][-1][-1] == len(record["values"])
    assert getattr(got, "lod", []) == (record["lod"] if covers_rows else [])


def test_pir_input_is_found_to_be_a_sequence():
    predictor = modelio.Predictor(cases.case("v3/translated_sequence_pool_max").model, device="cpu", cache=False)
    with pytest.raises(modelio.ModelioError, match="LoDTensor"):
        predictor.run({"x": np.ones((4, 3), "float32")})


def test_batch_of_only_empty_sequences():
    empty = modelio.LoDTensor(np.zeros((0, 6), "float32"), [[0, 0, 0]])
    (pooled,) = run_op("sequence_pool", x=empty, pooltype="MAX", pad_value=7.0)
    np.testing.assert_array_equal(pooled, np.full((2, 6), 7.0))
    (hidden,) = run_legacy_op("gru", {"Input": empty, "Weight": np.ones((2, 6), "float32")}, ["Hidden"], generation=1)
    assert (hidden.shape, hidden.lod) == ((0, 2), [[0, 0, 0]])


@pytest.mark.parametrize(
    ("op", "arguments", "message"),
    [
        ("legacy.sequence_pad", {"pad_value": np.zeros(1, "float32"), "padded_length": 2}, "longer than"),
        ("legacy.sequence_reshape", {"new_dim": 4}, "not a multiple"),
        ("legacy.sequence_slice", {"offset": np.array([1, 0]), "length": np.array([2, 1])}, "outside its sequence"),
        ("legacy.sequence_expand_as", {"y": ROWS}, "number of sequences"),
        ("lod_reset", {"target_lod": [0, 4]}, "number of rows"),
        ("lod_reset", {"target_lod": [0, 4, 2, 5]}, "do not rise"),
    ],
)
def test_offsets_that_do_not_fit_are_an_error(op, arguments, message):
    with pytest.raises(modelio.ModelioError, match=message):
        run_op(op, x=ROWS, **arguments)


def test_batch_without_sequences():
    nothing = modelio.LoDTensor(np.zeros((0, 6), "float32"), [[0]])
    assert run_op("sequence_pool", x=nothing, pooltype="SUM")[0].shape == (0, 6)
    with pytest.raises(modelio.ModelioError, match="no sequences"):
        run_legacy_op("gru", {"Input": nothing, "Weight": np.ones((2, 6), "float32")}, ["Hidden"], generation=1)

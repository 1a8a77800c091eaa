from fractions import Fraction

import numpy as np
import pytest

import modelio
from modelio.converters.edit.reshape import with_input_shapes
from modelio.converters.edit.reshape.targets import new_target
from tests.helpers.build import legacy_program
from tests.helpers.cases import case

FIXED_BATCH = case("fixed_batch", "reports.tar.xz")


@pytest.mark.parametrize("batch", [-1, None, 2])
def test_a_baked_batch_size_follows(batch):
    program = modelio.load(FIXED_BATCH.model)
    shape = program.inputs[0].shape
    model = with_input_shapes(program, {"x": [batch, *shape[1:]]})
    feeds, outputs = zip(*FIXED_BATCH.samples())
    (got,) = modelio.Predictor(model).run({"x": np.concatenate([feed["x"] for feed in feeds])})
    np.testing.assert_allclose(got, np.concatenate([output[0] for output in outputs]), 1e-4, 1e-5)
    assert model.outputs[0].shape[0] == (batch or -1)
    assert program.inputs[0].shape == shape


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_batch_and_length_are_freed_through_attention(version, tmp_path):
    recorded = case(f"{version}/baked_attention", "editing.tar.xz")
    path = tmp_path / recorded.model.name
    modelio.save(with_input_shapes(modelio.load(recorded.model), {"x": [-1, -1, 8]}), path)
    assert modelio.load(path).outputs[0].shape == (-1, -1, 2)
    recorded.verify(modelio.Predictor(path).run)


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_a_size_baked_into_a_constant_is_refused(version):
    program = modelio.load(case(f"{version}/baked_constant", "editing.tar.xz").model)
    with pytest.raises(modelio.ModelioError, match="op 'concat'"):
        with_input_shapes(program, {"x": [-1, 5, 8]})


def test_fixing_free_sizes():
    recorded = case("json_classifier", "reports.tar.xz")
    feeds, (want,) = next(recorded.samples())
    model = with_input_shapes(modelio.load(recorded.model), {"x": feeds["x"].shape})
    assert (model.inputs[0].shape, model.outputs[0].shape) == (feeds["x"].shape, want.shape)
    np.testing.assert_allclose(modelio.Predictor(model).run(feeds)[0], want, 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"y": [1]}, "no input 'y'"),
        ({"x": [1, 3]}, "4 dimensions"),
        ({"x": [0, 3, 8, 8]}, "must be positive"),
        ({"x": [1, 5, 8, 8]}, "Cannot change"),
    ],
)
def test_refusals(shapes, message):
    with pytest.raises(modelio.ModelioError, match=message):
        with_input_shapes(modelio.load(FIXED_BATCH.model), shapes)


@pytest.mark.parametrize(
    ("old", "new", "target", "want"),
    [
        ((1, 4, 6), (7, 4, 6), (1, -1), [-1, 24]),
        ((1, 4, 6), (7, 4, 6), (-1, 6), None),
        ((1, 4, 6), (7, 4, 6), (4, 6), [-1, 6]),
        ((4, 6), (28, 6), (1, 4, 6), [-1, 4, 6]),
        ((5, 1, 6), (5, 7, 6), (5, 1, 2, 3), [5, -1, 2, 3]),
        ((1, None, 6), (7, None, 6), (1, -1, 2, 3), [0, 0, 2, 3]),
        ((1, 4, 6), (1, 4, 12), (-1, 24), [1, -1]),  # more columns, not more rows
    ],
)
def test_targets(old, new, target, want):
    assert new_target(old, new, target, {Fraction(7)}) == want


def test_an_axis_that_is_divided_up_is_refused():
    with pytest.raises(modelio.ModelioError, match="is fixed"):
        new_target((1, 16, 3), (1, 32, 3), (1, 4, 4, 3), set())


def test_a_length_is_freed_up_to_the_size_of_its_position_table():
    ops = [
        ("shape", {"Input": "x"}, {"Out": "length"}, {}),
        ("slice", {"Input": "table", "EndsTensor": "length"}, {"Out": "rows"}, {"axes": [0], "starts": [0]}),
        ("elementwise_add", {"X": "x", "Y": "rows"}, {"Out": "out"}, {}),
    ]
    program = legacy_program(ops, {"x": ([8], "float32")}, ["out"], {"table": np.arange(8, dtype="float32")})
    (got,) = modelio.Predictor(with_input_shapes(program, {"x": [-1]})).run({"x": np.ones(3, "float32")})
    assert got.tolist() == [1, 2, 3]

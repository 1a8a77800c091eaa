"""What must follow from an op being random, or having an effect, in every part that asks."""

import warnings

import numpy as np
import pytest

import modelio
from modelio.converters.flow.for_inference import inference_part
from modelio.converters.normalize import normalize
from modelio.converters.normalize.upgrade import UPGRADES
from modelio.errors import InternalError
from modelio.model.desc import Attr, AttrType
from tests.helpers.build import legacy_program
from tests.helpers.cases import DATA, unpacked

ONES = np.ones(3, "float32")


@pytest.mark.parametrize("name", ["poisson", "poisson_with_gradient", "uniform", "dropout", "pixel_shuffle"])
def test_the_backward_pass_of_a_branch_sees_what_the_forward_pass_drew(name):
    executor = modelio.Executor(unpacked(DATA / "random_branches.tar.xz") / name / "model", device="cpu", threads=1)
    x = np.linspace(1, 9, 64, dtype="float32")
    for _ in range(3):
        out, gradient = executor.run({"x": x}, ["out", "w@GRAD"])
        assert len(np.unique(out)) > 5
        np.testing.assert_allclose(gradient, out / 2, rtol=1e-6)
    np.testing.assert_array_equal(executor.run({"x": -x}, ["w@GRAD"])[0], np.full(64, 3))


@pytest.mark.parametrize(
    ("op", "attrs", "count"), [("pixel_shuffle", {"upscale_factor": 2}, 0), ("dropout", {}, 0), ("poisson", {}, 1)]
)
def test_only_an_op_that_draws_in_test_mode_is_warned_of(op, attrs, count):
    program = legacy_program([(op, {"X": "x"}, {"Out": "y"}, attrs)], {"x": ([1, 4, 2, 2], "float32")}, [])
    assert len(inference_part(program, ["y"])[1]) == count


def checked_model():
    """y = 2 * x and z = w * y, with an assertion that every x is above 0."""
    ops = [
        ("fill_constant", {}, {"Out": "zero"}, {"shape": [1], "value": 0.0, "dtype": 5}),
        ("greater_than", {"X": "x", "Y": "zero"}, {"Out": "above"}, {}),
        ("reduce_all", {"X": "above"}, {"Out": "holds"}, {"reduce_all": True}),
        ("assert", {"Cond": "holds"}, {}, {}),
        ("scale", {"X": "x"}, {"Out": "y"}, {"scale": 2.0}),
        ("elementwise_mul", {"X": "y", "Y": "w"}, {"Out": "z"}, {}),
    ]
    return legacy_program(ops, {"x": ([3], "float32")}, ["z"], {"w": ONES * 5})


@pytest.mark.parametrize("format", ["pdmodel", "json"])
@pytest.mark.parametrize(
    "derive",
    [
        modelio.extract,
        lambda model: modelio.extract(model, inputs=["x"]),
        lambda model: modelio.edit(model, for_inference=True),
        lambda model: modelio.trace(lambda x: model(x) + 0, [ONES]),
    ],
)
def test_a_derived_model_keeps_the_assertion(derive, format):
    derived = derive(modelio.convert(checked_model(), format))
    np.testing.assert_array_equal(derived(ONES), ONES * 10)
    with pytest.raises(modelio.ModelioError, match="assertion"):
        derived(-ONES)


def test_an_assertion_goes_with_the_piece_that_has_its_inputs():
    with pytest.raises(modelio.ModelioError, match="assertion"):
        modelio.extract(checked_model(), outputs=["y"])(-ONES)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(modelio.extract(checked_model(), inputs=["y"])(-ONES), ONES * -5)


def test_fetch_v2_gives_an_output():
    program = checked_model()
    program.ir.top_ops()[-1].type = "fetch_v2"
    assert [spec.name for spec in program.outputs] == ["z"]
    np.testing.assert_array_equal(modelio.Predictor(program).run({"x": ONES}), [ONES * 10])


def test_a_mistyped_attribute_is_the_files_fault_and_a_failing_upgrade_is_ours(monkeypatch):
    program = legacy_program([("pool2d", {"X": "x"}, {"Out": "y"}, {})], {"x": ([1], "float32")}, ["y"], generation=1)
    monkeypatch.setitem(UPGRADES[1]._complete(), "pool2d", lambda op: op.attr("ceil_mode") + None)
    with pytest.raises(InternalError, match="pool2d"):
        normalize(program)
    program.ir.top_ops()[1].attrs["ceil_mode"] = Attr(AttrType.STRING, "yes")
    assert "'ceil_mode' is text, where a number is due" in normalize(program).block.ops[0].attrs["reason"]

"""Gradients of inference models, against mathematics."""

import numpy as np
import onnx
import onnxruntime
import pytest

import modelio
from modelio.converters.canonical.ir import Block, Canonical, Origin, Value
from modelio.converters.normalize.upgrade.legacy_op import make_op
from modelio.converters.onnx.gradients.lowering import Wanted, lower_with_gradients
from tests.helpers.build import legacy_program, run_lowered

X = np.array([[1, -2, 3], [3, 0, 3]], "float32")


def gradients(ops, fetch, params=None, loss="y", **feeds):
    feeds = feeds or {"x": X}
    inputs = {name: ((-1,) * value.ndim, value.dtype.name) for name, value in feeds.items()}
    predictor = modelio.Predictor(legacy_program(ops, inputs, ["y"], params), "cpu", 1, cache=False)
    return predictor.run(feeds, [f"{name}@GRAD" for name in fetch], loss=loss)


def unary(op, x="x", out="y", **attrs):
    return op, {"X": x}, {"Out": out}, attrs


def binary(op, a, b, out="y"):
    return op, {"X": a, "Y": b}, {"Out": out}, {}


def test_copies_and_equal_variables_have_gradients_of_their_own():
    ops = [
        unary("assign", out="a"),
        unary("square", "a", "b"),
        unary("square", "x", "c"),
        binary("elementwise_sub", "b", "c"),
    ]
    for got, expected in zip(gradients(ops, "xabc"), (0 * X, 2 * X, 1 + 0 * X, 0 * X - 1)):
        np.testing.assert_array_equal(got, expected)


def test_the_gradient_of_an_overwritten_input_is_that_of_what_was_fed():
    np.testing.assert_array_equal(gradients([unary("square", out="x"), unary("assign")], "x")[0], 2 * X)


def test_a_small_weight_is_not_folded_away():
    ops = [unary("square", "w", "s"), binary("elementwise_mul", "x", "s")]
    np.testing.assert_array_equal(gradients(ops, "w", {"w": np.full(3, 2, "float32")})[0], 4 * X.sum(0))


def test_a_dynamic_size_that_broadcasts():
    (got,) = gradients([binary("elementwise_mul", "x", "z")], "z", x=X, z=X[:1])
    np.testing.assert_array_equal(got, X.sum(0, keepdims=True))


def test_what_the_loss_does_not_use_has_a_zero_gradient():
    ops = [unary("share_data", out="a"), unary("relu", "a"), unary("tanh", out="unused")]
    np.testing.assert_array_equal(gradients(ops, ["x", "unused"]), np.zeros((2, 2, 3)))


@pytest.mark.parametrize(("op", "share"), [("reduce_max", 1), ("reduce_amax", 0.5)])
def test_ties(op, share):
    np.testing.assert_array_equal(gradients([unary(op, dim=[1])], "x")[0], [[0, 0, 1], [share, 0, share]])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: np.maximum(x, 3), [[0, 0, 0.5], [0.5, 0, 0.5]]),
        (lambda x: np.max(x, 1), [[0, 0, 1], [0.5, 0, 0.5]]),
    ],
)
def test_ties_in_the_third_generation(function, expected):
    program = modelio.trace(function, [modelio.InputSpec([2, 3], "float32", "x")])
    predictor = modelio.Predictor(program, "cpu", 1, fetch=["x@GRAD"], loss=program.outputs[0].name, cache=False)
    np.testing.assert_array_equal(predictor.run({"x": X})[0], expected)


@pytest.mark.parametrize(("generation", "on_bound"), [(2, 0), (3, 1)])
def test_the_bounds_of_clip(generation, on_bound):
    x, y = Value("x", "float32", X.shape), Value("y")
    op = make_op("clip", {"x": x, "min": 0.0, "max": 2.0}, {"out": y}, Origin("clip"))
    lowered = lower_with_gradients(Canonical(Block([x], [op]), [], {}, generation), [Wanted("dx", x, True)], y)
    np.testing.assert_array_equal(run_lowered(lowered, {"x": X})[0], [[1, 0, 0], [0, on_bound, 0]])


def test_an_exported_gradient_runs(tmp_path):
    program = legacy_program([unary("square")], {"x": ((-1, 3), "float32")}, ["y"])
    modelio.export_onnx(program, tmp_path / "dx.onnx", fetch=["x@GRAD"], loss="y")
    onnx.checker.check_model(tmp_path / "dx.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "dx.onnx", providers=["CPUExecutionProvider"])
    np.testing.assert_array_equal(session.run(["x@GRAD"], {"x": X})[0], 2 * X)


@pytest.mark.parametrize(("op", "expected"), [("round", 0 * X), ("leaky_relu", np.where(X < 0, 0.02, 1))])
def test_slopes_at_corners(op, expected):
    np.testing.assert_allclose(gradients([unary(op)], "x")[0], expected, 1e-6)


def test_an_op_without_a_rule_is_named():
    ops = [("svd", {"X": "x"}, {"U": "u", "S": "y", "VH": "v"}, {})]
    with pytest.raises(modelio.ModelioError, match="gradient of op 'svd'"):
        gradients(ops, "x")


def test_a_gradient_needs_a_loss():
    with pytest.raises(modelio.ModelioError, match=r"loss=NAME.*\['y'\]"):
        gradients([unary("relu")], "x", loss=None)

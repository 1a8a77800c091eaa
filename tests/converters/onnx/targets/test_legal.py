"""Rules emit the plain op, and the pass for ONNX Runtime makes it give the right numbers there."""

import math

import numpy as np
import pytest

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import Builder
from modelio.converters.onnx.ir.graph import Lowered, Port, Tensor
from modelio.converters.onnx.pipeline import lower_program
from modelio.converters.onnx.targets.passes import legalize
from modelio.errors import ModelioError
from tests.helpers.build import legacy_program, run_lowered


def graph_of(function, x):
    with Builder() as builder:
        builder.graph.inputs = [Tensor(x.dtype.name, (None,) * x.ndim, name="x")]
        builder.graph.outputs = [function(builder.graph.inputs[0])]
    builder.graph.prune()
    return Lowered(builder.graph, ["y"], [Port("x", x.dtype.name, None, "x")], [Port("y", x.dtype.name, None, "y")])


def run(function, x):
    return run_lowered(graph_of(function, x), {"x": x})[0]


def ops(lowered):
    return [node.op for node in lowered.graph.walk()]


@pytest.mark.parametrize(
    ("op", "dtype", "expected"),
    [
        ("atan", "float64", ["Atan"]),
        ("gelu", "float64", ["Gelu"]),
        ("relu", "int64", ["Relu"]),
        ("reduce_max", "int64", ["ReduceMax"]),
        ("tanh", "bfloat16", ["Tanh"]),
    ],
)
def test_a_rule_knows_no_runtime(op, dtype, expected):
    program = legacy_program([(op, {"X": "x"}, {"Out": "y"}, {})], {"x": ((-1,), dtype)}, ["y"])
    assert ops(lower_program(program)) == expected


@pytest.mark.parametrize("op", "Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Erf".split())
def test_float64_keeps_its_digits(op):
    x = np.linspace(1.01, 9, 17) if op == "Acosh" else np.linspace(-0.99, 0.99, 18)
    np.testing.assert_allclose(run(lambda x: g.op(op, x), x), list(map(getattr(math, op.lower()), x)), rtol=1e-12)


HUGE = np.int64([2**31, 1, -(2**31) - 1, 2**62 + 1, 2**62 + 2**31 + 1, -3, 2**32 - 1, 0])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: g.maximum(x, 5), np.maximum(HUGE, 5)),
        (lambda x: g.minimum(x, 5), np.minimum(HUGE, 5)),
        (lambda x: g.op("Clip", x, None, 5), np.minimum(HUGE, 5)),
        (lambda x: g.op("Relu", x), np.maximum(HUGE, 0)),
        (lambda x: g.op("Sign", x), np.sign(HUGE)),
        (lambda x: g.reduce("Max", x), HUGE.max()),
        (lambda x: g.reduce("Min", x, 0, keepdim=True), [HUGE.min()]),
        (lambda x: g.reduce("Sum", g.narrow(x, 0, 0, 4)), HUGE[:4].sum()),
        (lambda x: g.maximum(g.shape(x) * 2**28, 5), [2**31]),
    ],
)
def test_int64_is_exact(function, expected):
    np.testing.assert_array_equal(run(function, HUGE), expected)


def test_sizes_keep_the_plain_op():
    lowered = graph_of(lambda x: g.maximum(g.shape(x) - 3, 0), HUGE)
    legalize(lowered)
    assert ops(lowered) == ["Shape", "Sub", "Max"]


def test_a_missing_kernel_that_costs_precision_is_named():
    lowered = graph_of(lambda x: g.op("Conv", x, np.ones((1, 1, 1))), np.ones((1, 1, 2)))
    assert ops(lowered) == ["Conv"]
    legalize(lowered)
    assert lowered.warnings == ["ONNX Runtime has no float64 Conv, so that step is computed in float32."]


def test_an_empty_input_fails_the_run_and_not_the_process():
    with pytest.raises(ModelioError, match="no elements to normalise over"):
        run(lambda x: g.op("InstanceNormalization", x, [1.0], [0.0]), np.ones((1, 1, 0), "float32"))


def test_a_range_that_counts_below_zero_is_no_slice():
    x = np.float32([1, 2, 3, 4])
    assert run(lambda x: g.gather(x, g.arange(-1, g.dim(x, 0) - 2)), x).tolist() == [4, 1, 2]

import numpy as np
import onnxruntime
import pytest

import modelio
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import Builder
from modelio.converters.onnx.ir.graph import Lowered, Port, Tensor
from modelio.converters.onnx.lowering.rules import USER_RULES
from modelio.user_ops import USER_OPS
from tests.helpers.build import legacy_program, run_lowered

X = np.float32([-2, 3])


@pytest.fixture(autouse=True)
def forget_registrations():
    yield
    USER_RULES.clear()
    USER_OPS.clear()


def program():
    ops = [
        ("scale", {"X": "x"}, {"Out": "a"}, {"scale": 2.0}),
        ("my_leaky", {"X": "a"}, {"Out": "b"}, {"slope": 0.5}),
        ("scale", {"X": "b"}, {"Out": "y"}, {"bias": 1.0}),
    ]
    return legacy_program(ops, {"x": ((-1,), "float32")}, ["y"])


def test_a_rule_runs_and_exports(tmp_path):
    @modelio.register_op("my_leaky")
    def my_leaky(op, x, *, slope):
        return op("Where", x > 0, x, x * slope)

    assert modelio.Predictor(program(), "cpu").run({"x": X})[0].tolist() == [-1, 7]
    modelio.export_onnx(program(), tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx", providers=["CPUExecutionProvider"])
    assert session.run(None, {"x": X})[0].tolist() == [-1, 7]


def test_a_numpy_kernel_runs_and_export_names_it(tmp_path):
    @modelio.register_op("my_leaky", numpy=True)
    def my_leaky(x, *, slope):
        return np.where(x > 0, x, x * slope)

    assert modelio.Predictor(program(), "cpu").run({"x": X})[0].tolist() == [-1, 7]
    with pytest.raises(modelio.ModelioError, match="cannot express op 'my_leaky'"):
        modelio.export_onnx(program(), tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_an_attribute_that_the_function_lacks_is_refused():
    modelio.register_op("my_leaky", numpy=True)(lambda x: x)
    with pytest.raises(modelio.ModelioError, match="slope"):
        modelio.Predictor(program(), "cpu")


@pytest.mark.parametrize(("count", "last", "steps"), [(0, 1, []), (4, 10, [3, 4, 9, 10])])
def test_kernels_run_inside_loops_and_branches(count, last, steps):
    USER_OPS["double"] = lambda x: x * 2

    def body(step, x):
        def doubled():
            return g.host("user_op", [x], [("int64", ())], name="double", layout=[-1], attrs={})

        result = g.branch(g.equal(step % 2, 0), doubled, lambda: [x])[0] + 1
        return [result, result]

    with Builder() as builder:
        builder.graph.inputs = [Tensor("int64", (), name="n")]
        builder.graph.outputs = g.loop(builder.graph.inputs[0], [g.const(1)], body)
    ports = [Port(name, "int64", None, name) for name in ("n", "last", "steps")]
    results = run_lowered(Lowered(builder.graph, ["last", "steps"], ports[:1], ports[1:]), {"n": count})
    assert [result.tolist() for result in results] == [last, steps]

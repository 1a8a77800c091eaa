import numpy as np
import onnx
import onnxruntime
import pytest

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import Builder
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.ir.serialize import serialize
from modelio.formats.limits import MAX_NESTING


def branches(x, depth):
    """min(floor(x), depth), by a chain of elifs."""
    if depth == 0:
        return x * 0
    return g.branch(x >= 1, lambda: [branches(x - 1, depth - 1) + 1], lambda: [x * 0])[0]


def loops(x, depth):
    """x + depth, by loops of one step each."""
    if depth == 0:
        return x
    return g.loop(1, [x], lambda _step, value: [loops(value, depth - 1) + 1])[0]


def model_of(build, depth):
    with Builder() as builder:
        builder.graph.inputs = [Tensor("float32", (1,), name="x")]
        builder.graph.outputs = [build(builder.graph.inputs[0], depth)]
    return serialize(builder.graph, ["y"]).model


@pytest.mark.parametrize("depth", [31, 33, MAX_NESTING + 3])  # rules have blocks of their own
@pytest.mark.parametrize(("build", "formula"), [(branches, np.minimum), (loops, np.add)])
def test_deep_blocks_load_and_run(build, formula, depth):
    data = model_of(build, depth).SerializeToString()
    onnx.checker.check_model(onnx.load_from_string(data))
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    for value in (0, 2, 31, 62, 100):
        assert session.run(None, {"x": np.array([value], "float32")})[0].item() == formula(value, depth)


def test_a_shallow_model_has_no_functions():
    model = model_of(branches, 30)
    assert not model.functions and [entry.domain for entry in model.opset_import] == [""]

import numpy as np
import pytest

import modelio
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import Builder
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.ir.text import to_text
from modelio.converters.onnx.ir.verify import verify
from modelio.converters.onnx.rewrites.engine import apply_patterns
from modelio.errors import InternalError
from tests.helpers.support import ROOT


def sample():
    x, flag = Tensor("float32", (None, 4), name="x"), Tensor("bool", (), name="flag")
    weights = Tensor("float32", (4, 3), np.ones((4, 3), "float32"), name="w", is_param=True)
    with Builder() as builder:
        y = x @ weights
        builder.graph.inputs = [x, flag]
        builder.graph.outputs = g.branch(flag, lambda: [y * 0.5], lambda: [g.op("Softmax", y, axis=1)])
    return builder.graph


def test_the_text_form():
    assert to_text(sample()).splitlines() == [
        "graph(%x: float32[?, 4], %flag: bool[]) {",
        "  %0: float32[?, 3] = MatMul(%x, @w: float32[4, 3])",
        "  %1: float32[?, 3] = If(%flag)",
        "    then_branch() {",
        "      %2: float32[?, 3] = Mul(%0, float32 0.5)",
        "      return %2",
        "    }",
        "    else_branch() {",
        "      %3: float32[?, 3] = Softmax(%0, axis=1)",
        "      return %3",
        "    }",
        "  return %1",
        "}",
    ]


def arm(graph, name="then_branch"):
    return graph.nodes[1].attrs[name]


DAMAGE = {
    "not defined before it": lambda graph: graph.nodes.reverse(),
    "A graph uses": lambda graph: setattr(graph, "outputs", arm(graph).outputs),
    "defined already": lambda graph: graph.nodes.insert(0, graph.nodes[0]),
    "another node as its maker": lambda graph: setattr(graph.nodes[0].outputs[0], "node", None),
    "no op of ONNX": lambda graph: setattr(graph.nodes[0], "op", "Matmul"),
    "number of operands": lambda graph: graph.nodes[0].inputs.pop(),
    "unknown attributes": lambda graph: graph.nodes[0].attrs.update(axis=0),
    "mixes": lambda graph: setattr(graph.inputs[0], "dtype", "float64"),
    "does not allow": lambda graph: setattr(graph.inputs[0], "dtype", "bool"),
    "that holds": lambda graph: setattr(graph.nodes[0].inputs[1], "shape", (4, 2)),
    "its subgraph's": lambda graph: arm(graph).outputs.clear(),
}


@pytest.mark.parametrize("problem", DAMAGE)
def test_the_verifier_finds_damage_that_the_text_still_shows(problem):
    graph = sample()
    verify(graph)
    DAMAGE[problem](graph)
    with pytest.raises(InternalError, match=problem):
        verify(graph)
    assert "If(%flag)" in to_text(graph)


def test_a_faulty_pass_is_named():
    def forgets_its_node(node, view):
        return Tensor("float32", (None, 3))

    with pytest.raises(InternalError, match="After forgets_its_node: .* not defined"):
        apply_patterns(sample(), [("MatMul", forgets_its_node)])


def test_debugging_prints_each_stage(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("MODELIO_DEBUG", "1")
    modelio.export_onnx(ROOT / "examples/digits", tmp_path / "m.onnx")
    printed = capsys.readouterr()
    assert not printed.out and "= Softmax(%9, axis=1)  // softmax" in printed.err
    assert printed.err.index("// After lowering") < printed.err.index("// After the passes for target 'standard'")

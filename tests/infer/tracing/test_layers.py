"""Paddle layers: each converts and matches eager mode, or is refused at its marked line."""

import json
import linecache
import random
import warnings
from pathlib import Path

import numpy as np
import pytest

import modelio

pytestmark = pytest.mark.paddle
paddle = pytest.importorskip("paddle")

from paddle import nn  # noqa: E402

from tests.infer.tracing.layer_cases import common, fresh, further  # noqa: E402

CASES = common.CASES | further.CASES | fresh.CASES
# What plain paddle.jit.save does with each: see tools/record_layer_cases.py.
OUTCOMES = json.loads(Path(common.__file__).with_name("outcomes.json").read_text())
OUTCOME = OUTCOMES["2.6" if paddle.__version__.startswith("2.") else "3.3"]
X = modelio.InputSpec([None, 4], "float32", "x")


def quietly(function, *args):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", modelio.ModelioWarning)
        return function(*args)


@pytest.mark.parametrize("name", [name for name in CASES if OUTCOME[name] == "correct"])
def test_what_paddle_converts_correctly_converts_and_exports(name, tmp_path):
    import onnxruntime

    case = CASES[name]
    layer = common.build(case)
    modelio.export_onnx(quietly(modelio.to_static, layer, case.specs), tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    for probe in case.probes:
        actual = session.run(None, {spec.name: array for spec, array in zip(case.specs, probe)})
        expected = paddle.utils.flatten(layer(*map(paddle.to_tensor, probe)))
        for got, want in zip(actual, expected, strict=True):
            np.testing.assert_allclose(got, want.numpy(), rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", [name for name in CASES if OUTCOME[name] != "correct"])
def test_the_rest_is_reported_at_the_marked_line(name):
    case = CASES[name]
    report = modelio.check(common.build(case), case.specs)
    assert report.ok == (case.hazard == "train-mode")  # eval mode is what a user wants, so that is a warning
    (finding,) = report.errors or report.warnings
    assert finding.file == case.factory.forward.__code__.co_filename
    if case.hazard:
        assert finding.kind == case.hazard and finding.source.endswith(f"# hazard: {case.hazard}")


class Tagger(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 8)
        self.lstm = nn.LSTM(8, 8, num_layers=2, direction="bidirect")
        self.head = nn.Linear(16, 5)

    def forward(self, ids, lengths):
        return self.head(self.lstm(self.embed(ids), sequence_length=lengths)[0])


IMAGES = [modelio.InputSpec([None, 3, 32, 32])]
MODELS = {
    "resnet18": (paddle.vision.models.resnet18, IMAGES),
    "mobilenet_v3": (paddle.vision.models.mobilenet_v3_small, IMAGES),
    "tagger": (Tagger, [modelio.InputSpec([None, None], "int64"), modelio.InputSpec([None], "int64")]),
    "encoder": (
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32), 2),
        [modelio.InputSpec([None, None, 16])],
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_ordinary_models_have_no_findings(name):
    build, specs = MODELS[name]
    layer = build()
    layer.eval()
    report = modelio.check(layer, specs)
    assert report.findings == [] and report.probes >= 5


@pytest.mark.parametrize("can_fork", [True, False])
def test_the_layer_is_left_as_it_was(can_fork, monkeypatch):
    class Restless(common.CallCounter):
        def forward(self, x):
            self.calls += 1
            return self.a(x) * random.random() + paddle.rand([4])

    if not can_fork:
        monkeypatch.delattr("os.fork")
    layer, numpy_method = Restless(), paddle.Tensor.numpy
    paddle.seed(1)
    before = dict(vars(layer)), Restless.forward.__code__, random.getstate()
    modelio.check(layer, [X])
    assert (vars(layer), Restless.forward.__code__, random.getstate()) == before
    assert paddle.Tensor.numpy is numpy_method
    draw = float(paddle.rand([]))
    paddle.seed(1)
    assert draw == float(paddle.rand([]))


SOURCE = """
class Net(paddle.nn.Layer):
    def forward(self, x):
        if x.mean() > 0:
            return x * 2
        return x
"""


def test_a_layer_from_a_notebook_cell(monkeypatch):
    cell, namespace = "/tmp/ipykernel_1/123.py", {"paddle": paddle, "__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, cell, (len(SOURCE), None, SOURCE.splitlines(True), cell))
    exec(compile(SOURCE, cell, "exec"), namespace)
    report = modelio.check(namespace["Net"](), [X])
    assert report.findings == [] and [(branch.file, branch.line) for branch in report.branches] == [(cell, 4)]


def test_a_layer_without_source_converts_if_it_does_not_branch():
    namespace = {"paddle": paddle, "__name__": "__main__"}
    exec(SOURCE.replace("x.mean() > 0", "True"), namespace)
    assert modelio.check(namespace["Net"](), [X]).ok
    exec(SOURCE, namespace)
    (error,) = modelio.check(namespace["Net"](), [X]).errors
    assert (error.kind, error.line) == ("unconverted-code", 4)


def test_a_decorated_layer_is_compared_with_its_eager_code():
    layer = paddle.jit.to_static(common.build(CASES["write_through_view"]), full_graph=True)
    assert [error.kind for error in modelio.check(layer, [X]).errors] == ["aliased-write"]


def test_a_returned_size_is_saved_and_a_returned_constant_is_not():
    def sized(x):
        return paddle.tanh(x), 3, x.shape[0], None

    with pytest.warns(modelio.ModelioWarning, match="output 1 is a Python number"):
        assert modelio.to_static(sized, [X])(common.rows(5, 0))[1] == 5


def test_ties_in_a_probe_are_no_refusal():
    def best(x):
        return paddle.topk(paddle.nn.functional.relu(x), 2)

    assert modelio.check(best, [X]).ok


def test_a_function_of_tensors_and_nested_inputs():
    def scaled(pair, factor):
        return paddle.tanh(pair[0] + pair[1]) * factor

    program = modelio.to_static(scaled, [[modelio.InputSpec(["N", 4]), modelio.InputSpec(["N", 4])], 3.0])
    x = common.rows(3, 0.2)
    np.testing.assert_allclose(program(pair_0=x, pair_1=x), np.tanh(2 * x) * 3, rtol=1e-5)


def test_the_command_line_loads_weights(tmp_path):
    from click.testing import CliRunner

    from modelio.cli import main

    layer, x = common.build(CASES["if_else"]), common.rows(2, -1.0)
    paddle.save(layer.state_dict(), str(tmp_path / "good.pdparams"))
    paddle.save(nn.Linear(4, 4).state_dict(), str(tmp_path / "other.pdparams"))
    command = ["trace", f"{common.__file__}:IfElse", "--input", "x:N,4:float32", "-o", str(tmp_path / "net.json")]
    refused = CliRunner().invoke(main, [*command, "--weights", str(tmp_path / "other.pdparams")])
    assert refused.exit_code == 1 and "lacks 4 of the layer's 4 weights" in refused.stderr
    assert CliRunner().invoke(main, [*command, "--weights", str(tmp_path / "good.pdparams")]).exit_code == 0
    np.testing.assert_allclose(modelio.load(tmp_path / "net.json")(x), layer(paddle.to_tensor(x)).numpy(), rtol=1e-5)

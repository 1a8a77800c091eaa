"""The ways in which real models are called and return: each converts, and computes what eager mode does."""

import dataclasses
import functools
from collections import OrderedDict

import numpy as np
import pytest

import modelio
from modelio import InputSpec

pytestmark = [pytest.mark.paddle, pytest.mark.filterwarnings("error::modelio.ModelioWarning")]
paddle = pytest.importorskip("paddle")

from paddle import nn  # noqa: E402

from tests.infer.tracing.layer_cases.common import IfElse, rows  # noqa: E402

X = InputSpec(["N", 4], "float32", "x")
A, B, C = rows(2, 1.0), rows(2, -2.0), rows(2, 5.0)


def named(*names):
    return [InputSpec(["N", 4], "float32", name) for name in names]


def names_of(specs):
    return [spec.name for spec in specs]


def eager(model, *arrays):
    return model(*map(paddle.to_tensor, arrays)).numpy()


class Optionals(nn.Layer):
    def forward(self, ids, types=None, mask=None):
        if types is not None:
            ids = ids + 2 * types
        return ids if mask is None else ids * mask


def test_a_spec_goes_to_the_parameter_of_its_name_and_keeps_its_place():
    program = modelio.to_static(Optionals(), named("ids", "mask", "types"))
    np.testing.assert_allclose(program(A, B, C), (A + 2 * C) * B, rtol=1e-6)


@pytest.mark.parametrize("spec", [named("ids", "mask"), dict.fromkeys(["ids", "mask"], InputSpec(["N", 4]))])
def test_a_parameter_can_be_skipped(spec):
    np.testing.assert_allclose(modelio.to_static(Optionals(), spec)(ids=A, mask=B), A * B, rtol=1e-6)


def test_a_name_that_nearly_fits_is_reported():
    (warning,) = modelio.check(Optionals(), named("ids", "masks")).findings
    assert warning.kind == "input-binding" and "`types`" in warning.message


class Declared(nn.Layer):
    @paddle.jit.to_static(input_spec=[paddle.static.InputSpec([None, 4], "float32", "image")], full_graph=True)
    def forward(self, x):
        return x * 3

    @paddle.jit.to_static(input_spec=[paddle.static.InputSpec([None, 4])], full_graph=True)
    def negated(self, y):
        return -y


def test_a_declared_spec_is_used_whatever_other_methods_declare():
    layer = Declared()
    np.testing.assert_allclose(modelio.to_static(layer)(image=A), A * 3)
    np.testing.assert_allclose(modelio.to_static(layer.negated)(y=A), -A)


def test_the_command_line_takes_a_declared_spec():
    from click.testing import CliRunner

    from modelio.cli import main

    assert CliRunner().invoke(main, ["check", f"{__file__}:Declared"]).exit_code == 0


class Detector(nn.Layer):
    def forward(self, inputs):
        self.inputs = inputs
        return self.predict()

    def predict(self):
        return {"scores": self.inputs["scale"] * self.inputs["image"], "boxes": self.inputs["image"] * 2}


def test_keys_name_inputs_and_outputs_and_the_numbered_names_work_too(tmp_path):
    program = modelio.to_static(Detector(), [dict.fromkeys(["scale", "unused", "image"], InputSpec(["N", 4]))])
    # Paddle lists the keys in sorted order, and numbers the inputs in the order given.
    assert (names_of(program.inputs), names_of(program.outputs)) == (["image", "scale", "unused"], ["boxes", "scores"])
    np.testing.assert_allclose(program(inputs_0=A, inputs_1=C, inputs_2=B), [B * 2, A * B])
    second = "fetch_name_1" if program.format == "json" else "save_infer_model/scale_1.tmp_0"
    np.testing.assert_allclose(modelio.Predictor(program).run({"inputs_0": A, "image": B}, [second])[0], A * B)
    np.testing.assert_allclose(modelio.extract(program, outputs=[second])(image=B, scale=A), A * B)
    modelio.save(program, tmp_path / f"net.{program.format}")
    np.testing.assert_allclose(paddle.jit.load(str(tmp_path / "net"))(*map(paddle.to_tensor, (B, A, C)))[1], A * B)


@dataclasses.dataclass
class Result:
    logits: object
    loss: object = None
    hidden: object = None


@dataclasses.dataclass
class MappedResult(OrderedDict):
    """A dict and a dataclass at once, like the results of PaddleNLP."""

    logits: object
    hidden: object

    def __post_init__(self):
        self.update(logits=self.logits, hidden=self.hidden)


def fields(x):
    return Result(x * 2, hidden=(x * 3, x * 4))


def mapped(x):
    return MappedResult(x * 2, x * 3)


def repeated(x):
    y = x * 2
    return {"a": y, "b": y, "x": x}


@pytest.mark.parametrize(
    ("function", "factors"),
    [
        (fields, {"logits": 2, "hidden_0": 3, "hidden_1": 4}),
        (mapped, {"hidden": 3, "logits": 2}),
        (repeated, {"a": 2, "b": 2, "x_out": 1}),
    ],
)
def test_results_are_named_by_their_fields(function, factors):
    program = modelio.to_static(function, [X])
    assert (names_of(program.inputs), names_of(program.outputs)) == (["x"], list(factors))
    np.testing.assert_allclose(program(A), [A * factor for factor in factors.values()])


def test_a_tensor_that_an_earlier_call_left_in_an_attribute_is_not_saved():
    class Keeper(nn.Layer):
        def forward(self, x):
            self.hidden = x * 2
            return self.hidden + x

    layer = Keeper()
    eager(layer, rows(5, 9.0))
    np.testing.assert_allclose(modelio.to_static(layer, [X])(A), A * 3, rtol=1e-6)


def test_an_input_plus_a_constant():
    def shifted(x, position):
        return x - 0.5, position + 1

    x, position = modelio.to_static(shifted, [X, InputSpec([1], "int64")])(A, np.array([4]))
    np.testing.assert_allclose(x, A - 0.5)
    assert position.tolist() == [5]


def test_a_result_that_ends_in_numpy():
    def doubled(x):
        return [(x * 2).cpu().numpy()]

    np.testing.assert_allclose(modelio.to_static(doubled, [X])(A), A * 2)


def test_a_derivative():
    def slope(x):
        return paddle.grad(paddle.sin(x), x)[0]

    with paddle.no_grad():
        np.testing.assert_allclose(modelio.to_static(slope, [X])(A), np.cos(A), rtol=1e-5)


def scaled(layers, x, factor):
    return layers["head"](x) * factor


def test_lambdas_and_partials_convert_the_branches_that_they_call():
    layer, factor = IfElse(), paddle.to_tensor([2.0])
    _, second = (lambda x: layer(x), lambda x, gain=2: layer.forward(x) * gain)
    for model in second, functools.partial(scaled, {"head": layer}, factor=factor):
        assert modelio.check(model, [X]).coverage == 1
        np.testing.assert_allclose(modelio.to_static(model, [X])(B), eager(layer, B) * 2, rtol=1e-5, atol=1e-6)


def test_a_partial_of_a_layer_binds_by_the_names_of_forward():
    program = modelio.to_static(functools.partial(Optionals(), types=1.0), named("ids", "mask"))
    np.testing.assert_allclose(program(A, B), (A + 2) * B, rtol=1e-6)


_is_timing = False


def timed(function):
    @functools.wraps(function)
    def wrapper(*args):
        global _is_timing
        if not _is_timing:
            _is_timing = True
        _is_timing = False
        return function(*args)

    return wrapper


def test_a_decorator_that_paddle_cannot_convert():
    class Timed(nn.Layer):
        @timed
        def forward(self, x):
            return x * 2 if x.mean() > 0 else x

    np.testing.assert_allclose(modelio.to_static(Timed(), [X])(B), B)

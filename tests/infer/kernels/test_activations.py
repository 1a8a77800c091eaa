"""The kernels' own exponential and error function against float64."""

import numpy as np
import pytest
from scipy import special

from modelio.converters.onnx.ir import emit as g
from tests.helpers.fused_nets import Case

LARGE = [20, 87, 88.5, 89, 100, 1e4, 1e12, 3e38]
VALUES = np.array([*np.linspace(-12, 12, 4001), *LARGE, *np.negative(LARGE), 1e-20, np.inf, -np.inf, np.nan], "float32")
FUNCTIONS = {
    "sigmoid": (lambda x: g.op("Sigmoid", x), special.expit),
    "swish": (lambda x: x * g.op("Sigmoid", x), lambda x: x * special.expit(x)),
    "gelu": (lambda x: g.op("Gelu", x), lambda x: x * special.ndtr(x)),
    "gelu_tanh": (
        lambda x: g.op("Gelu", x, approximate="tanh"),
        lambda x: x * special.expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)),
    ),
    "relu": (lambda x: g.op("Relu", x), lambda x: np.maximum(x, 0)),
    "leaky_relu": (lambda x: g.op("LeakyRelu", x, alpha=0.25), lambda x: np.where(x < 0, x / 4, x)),
    "hard_swish": (lambda x: g.op("HardSwish", x), lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_activation_is_right_to_the_last_digits(kernels, name):
    ours, exact = FUNCTIONS[name]
    case = Case(lambda net: ours(net.input(len(VALUES), 1) @ g.const([[1.0]])), 0, kernels.lanes)
    assert case.ops() == ["Chain"]
    (got,) = case.runner()({"x0": VALUES[:, None]})
    with np.errstate(all="ignore"):
        want = exact(VALUES.astype("float64"))
    np.testing.assert_allclose(got[:, 0], want, rtol=4e-7, atol=3e-7)


def test_softmax_keeps_small_and_masked_entries(kernels):
    def make(net):
        return g.op("Softmax", net.input(3, 1) @ g.const([[1.0, 1, 1]]) + g.const([0, -60, -np.inf]), axis=1)

    case = Case(make, 0, kernels.lanes)
    (got,) = case.runner()({"x0": np.array([[0], [1000], [np.nan]], "float32")})
    np.testing.assert_allclose(got, [[1, np.exp(-60), 0], [1, np.exp(-60), 0], [np.nan] * 3], rtol=2e-6)

import numpy as np
import pytest

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import Builder
from modelio.converters.onnx.ir.graph import Lowered, Port, Tensor
from modelio.converters.onnx.targets import Target
from modelio.converters.onnx.targets.passes import rewrite
from modelio.errors import ModelioError
from tests.helpers.build import run_lowered

RANDOM = np.random.default_rng(0)
W, X = RANDOM.normal(size=(80, 80)).astype("float32") / 9, RANDOM.normal(size=(3, 80)).astype("float32")
ZEROS = np.zeros((3, 80), "float32")


def compiled(make, device="cpu"):
    """`make` takes a matrix x and a count n."""
    with Builder() as builder:
        builder.graph.inputs = [Tensor("float32", (None, None), name="x"), Tensor("int64", (), name="n")]
        builder.graph.outputs = [make(*builder.graph.inputs)]
    builder.graph.prune()
    inputs = [Port(tensor.name, tensor.dtype, tensor.shape, tensor.name) for tensor in builder.graph.inputs]
    lowered = Lowered(builder.graph, ["y"], inputs, [Port("y", "float32", None, "y")])
    rewrite(lowered, Target(device))
    return lowered


def run(make, x, n):
    return run_lowered(compiled(make), {"x": x, "n": np.array(n)})[0]


def ops_in_loops(make, device="standard"):
    loops = [node for node in compiled(make, device).graph.walk() if node.op == "Loop"]
    return {inner.op for loop in loops for inner in loop.attrs["body"].walk()}


def project(x):
    return x @ g.transpose(g.const(W), [1, 0])


def counted(x, n):
    return g.loop(n, [g.const(ZEROS)], lambda _, state: [g.op("Tanh", state + project(x))])[0]


def conditional(x, n):
    def step(k, state):
        return [k + 1 < n, g.op("Tanh", state + project(x))]

    return g.loop(None, [g.const(ZEROS)], step, n > 0)[0]


def handed_on(x, n):
    return g.loop(n, [g.const(ZEROS), x], lambda _, state, same: [g.op("Tanh", state + project(same)), same])[0]


def nested(x, n):
    def outer(_, state):
        return g.loop(1, [state], lambda _, inner: [g.op("Tanh", inner + project(x))])

    return g.loop(n, [g.const(ZEROS)], outer)[0]


def nested_in_a_branch(x, n):
    return g.branch(n < 99, lambda: [counted(x, n)], lambda: [g.const(ZEROS)])[0]


LOOPS = pytest.mark.parametrize("make", [counted, conditional, handed_on, nested, nested_in_a_branch])


@LOOPS
@pytest.mark.parametrize("steps", [0, 1, 3])
def test_the_product_leaves_the_loop_and_the_result_stays(make, steps):
    want = ZEROS
    for _ in range(steps):
        want = np.tanh(want + X @ W.T)
    np.testing.assert_allclose(run(make, X, steps), want, atol=1e-5)
    assert not {"MatMul", "Gemm"} & ops_in_loops(make)


@LOOPS
def test_a_loop_of_no_steps_does_not_fail_for_it(make):
    misfit = np.ones((3, 5), "float32")
    np.testing.assert_array_equal(run(make, misfit, 0), ZEROS)
    with pytest.raises(ModelioError):
        run(make, misfit, 1)


def test_a_guard_fails_only_if_a_step_is_taken():
    def make(x, n):
        return g.loop(n, [g.const(ZEROS)], lambda _, state: [state + g.guard(x, x > 0, "x must be positive")])[0]

    np.testing.assert_array_equal(run(make, X, 0), ZEROS)
    with pytest.raises(ModelioError, match="x must be positive"):
        run(make, X, 1)


def test_work_in_a_branch_of_the_body_stays_there():
    def make(x, n):
        def step(k, state):
            return g.branch(k > 5, lambda: [state + project(x)], lambda: [state + 1])

        return g.loop(n, [g.const(ZEROS)], step)[0]

    np.testing.assert_array_equal(run(make, np.ones((3, 5), "float32"), 2), ZEROS + 2)


def test_each_step_draws_its_own_random_numbers():
    def make(x, n):
        return g.loop(n, [], lambda _: [g.op("RandomUniformLike", x) * 2])[0]

    first, second = run(make, X, 2)
    assert (first != second).mean() > 0.99


@pytest.mark.parametrize("steps", [0, 2])
def test_a_stacked_result_may_itself_be_invariant(steps):
    def make(x, n):
        return g.loop(n, [], lambda _: [g.assume(project(x), ZEROS.shape)])[0]

    np.testing.assert_allclose(run(make, X, steps), np.tile(X @ W.T, (steps, 1, 1)), atol=1e-5)

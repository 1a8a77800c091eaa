"""Each primitive's rule against central finite differences, with fixed and with dynamic shapes."""

import numpy as np
import pytest

from modelio.converters.onnx.gradients.reverse import differentiable_primitives, or_zeros, vjp, watch
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import Builder
from modelio.converters.onnx.ir.graph import Lowered, Port, Tensor
from modelio.converters.onnx.targets.passes import legalize
from modelio.infer.ort.providers import Settings
from modelio.infer.plan.planning import make_plan
from modelio.infer.runtime import feeds as feeding
from modelio.infer.runtime.runner import Runner
from modelio.model.params import Params

IMAGE, MATRIX = (2, 4, 5, 6), (3, 4)
PLACES = np.array([[0, 2, 1, 1], [0, 0, 2, 1]])


def node(op, *settings, **attrs):
    return lambda *xs: g.op(op, *xs, *settings, **attrs)


def positive(op):
    return lambda x, *others: g.op(op, x * x + 0.5, *others)


def scatter(reduction, places=PLACES):
    return lambda x, u: g.op("ScatterElements", x, places, u, reduction=reduction)


def recurrent(op, **attrs):
    def build(x, w, r, b, h):
        x, w, r, b, h = (g.reshape(t, shape) for t, shape in zip((x, w, r, b, h), shapes))
        y, last = g.ops(op, 2, x, w, r, b, g.const([3, 2], "int32"), h, hidden_size=2, **attrs)
        return y + last

    rows = {"LSTM": 8, "GRU": 6, "RNN": 2}[op]
    count = 1 + ("direction" in attrs)
    shapes = [(3, 2, 3), (count, rows, 3), (count, rows, 2), (count, 2 * rows), (count, 2, 2)]
    return build, *shapes


def looped(x, w):
    def step(n, state):
        return [g.op("Tanh", state * w + g.gather(x, n)), state * state]

    last, stack = g.loop(g.dim(x, 0), [w], step)
    return stack + last


def branched(sign):
    return lambda x, w: g.branch(g.reduce("Sum", x * x) * sign > 0, lambda: [x * w], lambda: [g.op("Sin", x)])[0]


UNARY = "Abs Cos Erf Exp Gelu Identity Neg Relu Sigmoid Sin Softplus Tanh Softmax LogSoftmax Flatten Trilu"
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
CASES = {
    **{op: (node(op), MATRIX) for op in UNARY.split()},
    **{op: (node(op), MATRIX) for op in ("Asinh", "Atan", "Cosh", "Sinh")},
    **{op: (lambda x, op=op: g.op(op, g.op("Tanh", x) * 0.8), MATRIX) for op in ("Acos", "Asin", "Atanh", "Tan")},
    "Acosh": (lambda x: g.op("Acosh", x * x + 1.5), MATRIX),
    **{op: (positive(op), MATRIX) for op in ("Log", "Sqrt", "Reciprocal")},
    **{op: (node(op), (3, 1), (2, 1, 4)) for op in ("Add", "Sub", "Mul", "Max", "Min")},
    **{op: (node(op, alpha=0.3), MATRIX) for op in ("Elu", "LeakyRelu")},
    **{
        f"Reduce{k}": (node(f"Reduce{k}", [0, 2], keepdims=0), (2, 3, 2)) for k in ("Sum", "Mean", "Max", "Min", "Prod")
    },
    **{op: (node(op), IMAGE) for op in ("GlobalAveragePool", "GlobalMaxPool")},
    **{f"ScatterElements {kind}": (scatter(kind), MATRIX, (2, 4)) for kind in ("add", "mul", "max", "min")},
    "ScatterElements": (scatter("none", PLACES[:1]), MATRIX, (1, 4)),
    "ScatterND": (lambda x, u: g.op("ScatterND", x, [[2], [0]], u), MATRIX, (2, 4)),
    "Gelu tanh": (node("Gelu", approximate="tanh"), MATRIX),
    "Selu": (node("Selu", alpha=1.5, gamma=1.1), MATRIX),
    "HardSigmoid": (node("HardSigmoid", alpha=0.6, beta=0.5), MATRIX),
    "Cast": (lambda x: g.cast(x, "float64"), MATRIX),
    "Div": (lambda x, y: x / (y * y + 0.5), MATRIX, (4,)),
    "Mod": (lambda x, y: g.op("Mod", x, y * y + 0.5, fmod=1), MATRIX, (4,)),
    "Pow": (positive("Pow"), MATRIX, (4,)),
    "Clip": (lambda x, b: g.op("Clip", x, -abs(b), abs(b)), MATRIX, ()),
    "Where": (lambda x, y: g.where(x > 0, g.op("Sqrt", x), y), MATRIX, (4,)),
    "PRelu": (node("PRelu"), MATRIX, (4,)),
    "CumSum": (lambda x: g.cumsum(x, 1, exclusive=True), MATRIX),
    "Reshape": (node("Reshape", [2, -1]), MATRIX),
    "Squeeze": (node("Squeeze", [1]), (3, 1)),
    "Unsqueeze": (node("Unsqueeze", [1]), MATRIX),
    "Transpose": (node("Transpose", perm=[1, 2, 0]), (2, 3, 4)),
    "Expand": (node("Expand", [2, 3, 4]), (3, 1)),
    "Tile": (node("Tile", [2, 3]), MATRIX),
    "Concat": (lambda x, y: g.concat([x, y, x], 1), MATRIX, (3, 2)),
    "Split": (lambda x: g.split(x, [1, 3], 1)[1], MATRIX),
    "Slice": (node("Slice", [1, -3], [9, -1], [0, 1]), MATRIX),
    "Slice stepped": (node("Slice", [1, -1], [9, -9], [0, 1], [1, -2]), MATRIX),
    "Slice flipped": (lambda x: g.flip(x, 1), MATRIX),
    "Pad": (lambda x, value: g.pad(x, {0: (1, 2), 1: (0, 1)}, value), MATRIX, ()),
    "Pad reflect": (lambda x: g.pad(x, {1: (2, 1)}, mode="reflect"), MATRIX),
    "Gather": (node("Gather", [[0, -1], [0, 2]], axis=1), MATRIX),
    "GatherElements": (node("GatherElements", PLACES), MATRIX),
    "GatherND": (node("GatherND", [[0, 1], [2, 3], [0, 1]]), MATRIX),
    "TopK": (lambda x: g.ops("TopK", 2, x, [2])[0], MATRIX),
    "DepthToSpace": (node("DepthToSpace", blocksize=2, mode="CRD"), IMAGE),
    "MatMul": (node("MatMul"), (2, 1, 3, 4), (3, 4, 2)),
    "MatMul rows": (node("MatMul"), (2, 3, 4), (4, 2)),
    "MatMul vectors": (lambda x, y, z: x @ y @ z, (3,), (2, 3, 4), (4,)),
    "Conv": (node("Conv", pads=[1, 0, 2, 1], dilations=[2, 1], group=2), IMAGE, (6, 2, 2, 3), (6,)),
    "Conv strided": (node("Conv", pads=[1, 0, 0, 1], strides=[2, 3]), IMAGE, (3, 4, 3, 2)),
    "Conv same": (node("Conv", auto_pad="SAME_UPPER", strides=[2, 2]), IMAGE, (3, 4, 3, 3)),
    "Conv long": (node("Conv", strides=[3]), (2, 1, 30), (2, 1, 17)),
    "ConvTranspose": (node("ConvTranspose", output_padding=[1, 0], group=2, **WINDOW), IMAGE, (4, 1, 3, 2), (2,)),
    "MaxPool": (node("MaxPool", **WINDOW), IMAGE),
    "AveragePool": (node("AveragePool", **WINDOW), IMAGE),
    "AveragePool inclusive": (node("AveragePool", count_include_pad=1, **WINDOW), IMAGE),
    "BatchNormalization": (lambda *xs: g.op("BatchNormalization", *xs[:4], xs[4] * xs[4] + 1), IMAGE, *[(4,)] * 4),
    "LayerNormalization": (node("LayerNormalization", axis=-2), IMAGE, (5, 6), (5, 6)),
    "InstanceNormalization": (node("InstanceNormalization"), IMAGE, (4,), (4,)),
    "Resize": (node("Resize", None, None, [2, 4, 3, 11], mode="linear"), IMAGE),
    "Resize nearest": (lambda x: g.op("Resize", x, None, g.const([1, 1, 2, 3], "float32")), IMAGE),
    "GridSample": (node("GridSample"), IMAGE, (2, 2, 3, 2)),
    "GridSample border": (node("GridSample", padding_mode="border", align_corners=1), IMAGE, (2, 2, 3, 2)),
    "GridSample reflection": (node("GridSample", padding_mode="reflection"), IMAGE, (2, 2, 3, 2)),
    "LSTM": recurrent("LSTM", direction="bidirectional"),
    "GRU": recurrent("GRU", linear_before_reset=1),
    "RNN": recurrent("RNN"),
    "If": (branched(1), MATRIX, (4,)),
    "If not": (branched(-1), MATRIX, (4,)),
    "Loop": (looped, MATRIX, (4,)),
}


def compiled(function, shapes):
    """A function of arrays that gives a weighted sum of the result, and then its gradients."""
    with Builder() as builder:
        graph = builder.graph
        graph.inputs = [Tensor("float32", shape, name=f"x{n}") for n, shape in enumerate(shapes)]
        xs = [watch(x) for x in graph.inputs]
        y = g.cast(function(*xs), "float64")
        weights = g.reshape(g.op("Cos", g.arange(g.numel(y), dtype="float64")), g.shape(y))
        graph.outputs = [g.reduce("Sum", y * weights), *map(or_zeros, vjp([y], [weights], xs), xs)]
    graph.drop_identities()
    graph.prune()
    names = [f"y{n}" for n in range(len(graph.outputs))]
    inputs = [Port(x.name, x.dtype, x.shape, x.name) for x in graph.inputs]
    outputs = [Port(name, y.dtype, y.shape, name) for name, y in zip(names, graph.outputs)]
    lowered = Lowered(graph, names, inputs, outputs)
    legalize(lowered)
    runner = Runner(make_plan(lowered, Params()), Settings(threads=1))

    def run(arrays):
        feeds = feeding.prepare({port.name: array for port, array in zip(inputs, arrays)}, runner.plan, None)
        return feeding.results(runner.run(feeds), runner.plan, False)

    return run


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_rule_matches_finite_differences(name, dynamic):
    function, *shapes = CASES[name]
    rng = np.random.default_rng(0)
    # Well apart, so that no step crosses a tie.
    arrays = [
        (rng.permutation(int(np.prod(s))).reshape(s) + rng.uniform(0.3, 0.7, s)) / np.prod(s) * 3 - 1.4 for s in shapes
    ]
    run = compiled(function, [(None,) * len(shape) if dynamic else shape for shape in shapes])
    _, *gradients = run(arrays)
    for n, gradient in enumerate(gradients):
        assert gradient.shape == shapes[n]
        expected = np.zeros(shapes[n])
        for place in np.ndindex(shapes[n]):
            nudge = np.zeros(shapes[n])
            nudge[place] = 1e-3
            up, down = (run([*arrays[:n], arrays[n] + sign * nudge, *arrays[n + 1 :]])[0] for sign in (1, -1))
            expected[place] = (up - down) / 2e-3
        np.testing.assert_allclose(gradient, expected, atol=2e-3 * max(1, abs(expected).max()), err_msg=f"operand {n}")


def test_every_rule_is_tried():
    assert {name.split()[0] for name in CASES} == differentiable_primitives()


@pytest.mark.parametrize("kind", ["If", "Loop"])
def test_the_backward_pass_sees_the_same_random_numbers(kind):
    def noisy(x):
        return [x * g.op("RandomUniformLike", g.full_like(x, 0))]

    def function(x):
        if kind == "If":
            return g.branch(g.reduce("Sum", x) > 0, lambda: noisy(x), lambda: [x])[0]
        return g.loop(3, [x], lambda _, state: noisy(state))[0]

    total, gradient = compiled(function, [MATRIX])([np.ones(MATRIX)])
    np.testing.assert_allclose(gradient.sum(), total, atol=1e-5)  # as the function is linear

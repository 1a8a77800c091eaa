"""The channel-blocked layout, on seeded random graphs: results stay, and tensors stay in it from end to end."""

import numpy as np
import pytest

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.targets import Target
from modelio.infer.ort.channel_block import channel_block
from tests.helpers.build import run_lowered
from tests.helpers.random_nets import build, rewritten

BLOCK = channel_block()
SEEDS = range(24)
pytestmark = pytest.mark.skipif(not BLOCK, reason="ONNX Runtime has no blocked kernels for this processor")


def blocked(make, seed):
    """The ops after rewriting. The layout must be left once, for the result."""
    nodes = rewritten(make, seed, block=BLOCK)
    assert [node.op for node in nodes].count("ReorderOutput") == 1 and nodes[-1].op == "ReorderOutput"
    return nodes


def ops(nodes):
    return [node.op for node in nodes if node.op != "ReorderInput"][:-1]


def between(net, low, high):
    return int(net.rng.integers(low, high + 1))


def picture(net, channels, low=5, high=11):
    sizes = [net.pick(1, 3), channels, between(net, low, high), between(net, low, high)]
    return net.input(*sizes, dynamic=net.pick((), (0,), (0, 2, 3)))


def features(net, channels=None, x=None):
    return net.conv(x or picture(net, 3), channels or net.pick(1, 5, 8, 16, 20, 33))


def window(net, kernel, dilations=(1, 1)):
    attrs = {"strides": [between(net, 1, 3), between(net, 1, 3)]}
    if net.pick(True, False, False) and set(dilations) == {1}:
        return attrs | {"auto_pad": "SAME_UPPER"}
    return attrs | {"pads": [between(net, 0, size - 1) for size in kernel * 2]}


def any_conv(net, x):
    channels = x.dims[1]
    group = net.pick(1, 1, channels, 2 if channels % 2 == 0 else 1)
    count = net.pick(channels, group * net.pick(1, 3, 8, 16)) if group > 1 else net.pick(1, 7, 16, 24, 32)
    kernel, dilations = [net.pick(1, 2, 3), net.pick(1, 3)], net.pick([1, 1], [1, 1], [2, 1], [2, 2])
    weights, bias = net.weight(count, channels // group, *kernel), net.pick(None, net.weight(count))
    return g.op("Conv", x, weights, bias, group=group, dilations=dilations, **window(net, kernel, dilations))


def activation(net, x):
    return net.pick(
        g.op("Relu", x),
        g.op("Sigmoid", x),
        g.op("Tanh", x),
        g.op("LeakyRelu", x),
        g.op("LeakyRelu", x, alpha=0.3),
        g.op("HardSigmoid", x),
        g.op("HardSigmoid", x, alpha=0.4, beta=0.1),
        g.op("Clip", x, np.float32(-0.5), np.float32(2)),
        x * g.op("HardSigmoid", x, alpha=1 / 6, beta=0.5),
    )


@pytest.mark.parametrize("seed", range(120))
def test_convolutions_of_any_kind(seed):
    def make(net):
        channels = net.pick(1, 3, 4, 8, 12, 16, 17, 32, 64)
        return any_conv(net, net.pick(picture(net, channels), g.op("Relu", features(net, channels))))

    rewritten(make, seed, block=BLOCK)


@pytest.mark.parametrize("seed", range(40))
def test_sums_and_activations_join_their_convolution(seed):
    def make(net):
        x = activation(net, features(net, 20))
        y = net.pick(net.conv(x, 20, kernel=1, pad=0), net.conv(x, 20, group=20))
        return activation(net, net.pick(y, x + y, y + x))

    assert ops(blocked(make, seed)) == ["Conv", "Conv"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_term_that_is_used_again_is_not_overwritten(seed):
    def make(net):
        x = features(net, 20)
        return (net.conv(x, 20, 1, 0) + x) * x + (net.conv(x, 20, 1, 0) + x)

    blocked(make, seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sum_that_broadcasts_at_run_time_is_not_fused(seed):
    def make(net):
        sizes = net.pick((1, 3, 4, 5), (2, 3, 1, 5), (2, 3, 4, 1), (1, 3, 1, 1))
        a, b = (features(net, 20, net.input(*shape, dynamic=(0, 2, 3))) for shape in ((2, 3, 4, 5), sizes))
        return net.pick(a + b, b + a, b - a, a * b)

    blocked(make, seed)


@pytest.mark.parametrize("seed", range(48))
def test_elementwise_work(seed):
    def make(net):
        x = g.op("Tanh", features(net, net.pick(20, 33)))
        for _ in range(3):
            unary = g.op(net.pick("Gelu", "Erf", "Softplus", "Elu", "Abs", "Neg"), x)
            one_sided = g.op("Clip", x, *net.pick((np.float32(0.1),), (None, np.float32(0.1))))
            x = net.pick(unary, one_sided, activation(net, x), net.affine(x), x * x, x - unary)
        return net.conv(x, 3)

    blocked(make, seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_spare_lanes_never_reach_a_result(seed):
    def make(net):
        x = g.op("Abs", features(net, 20)) + net.weight(20, 1, 1, low=0.5)
        return net.conv(net.pick(1.0 / x, 2.0 - x, g.op("Log", x), x / (x * x), g.op("Softmax", x, axis=1)), 4)

    rewritten(make, seed, block=BLOCK)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_channel_gate(seed):
    def make(net):
        x = features(net, net.pick(20, 32))
        squeezed = g.op("Relu", net.conv(g.op("GlobalAveragePool", x), 5, 1, 0))
        gate = g.op("HardSigmoid", net.conv(squeezed, x.dims[1], 1, 0))
        return net.pick(x * gate, gate * x, gate - x, x + x * gate)

    blocked(make, seed)


@pytest.mark.parametrize("seed", range(60))
def test_pooling(seed):
    def make(net):
        x, kernel = features(net), [between(net, 1, 4), between(net, 1, 4)]
        attrs = window(net, kernel) | {"kernel_shape": kernel}
        if "auto_pad" in attrs:
            attrs["strides"] = list(map(min, attrs["strides"], kernel))
        average = g.op("AveragePool", x, count_include_pad=net.pick(0, 1), **attrs)
        return net.pick(g.op("MaxPool", x, **attrs), average, g.op(net.pick("GlobalMaxPool", "GlobalAveragePool"), x))

    blocked(make, seed)


@pytest.mark.parametrize("seed", range(48))
def test_upsampling(seed):
    def make(net):
        x, factors = features(net, x=picture(net, 3, 1, 4)), [1, 1, between(net, 1, 3), between(net, 2, 4)]
        linear = [{"mode": "linear", "coordinate_transformation_mode": m} for m in ("align_corners", "half_pixel")]
        nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        setting = [np.float32(factors)] if None in x.dims else [None, np.int64(factors) * x.dims]
        return g.op("Resize", x, None, *setting, **net.pick(nearest, *linear))

    assert ops(blocked(make, seed)) == ["Conv", "Upsample"]


@pytest.mark.parametrize("seed", SEEDS)
def test_joining_channels(seed):
    def make(net):
        x = picture(net, 3)
        parts = [features(net, net.pick(BLOCK, 2 * BLOCK, BLOCK + 4), x) for _ in range(net.pick(1, 2))]
        return net.conv(g.concat([*parts, features(net, x=x)], net.pick(1, -3)), 4)

    rewritten(make, seed, block=BLOCK)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_channels_last_input_needs_no_transpose(seed):
    def make(net):
        x = g.transpose(net.input(2, 5, 6, net.pick(16, 20, 32), dynamic=(0, 1, 2)), [0, 3, 1, 2])
        return net.conv(x, net.pick(5, 16, 33), kernel=1, pad=0)

    assert ops(blocked(make, seed)) == ["Conv"]


@pytest.mark.parametrize("seed", SEEDS)
def test_winograd(seed):
    def make(net):
        dynamic = net.pick((), (0, 2, 3))
        rows = between(net, 1, 13) if dynamic else net.pick(8, 15, 16, 26)
        x, count, width = net.input(2, net.pick(96, 100), rows, 9, dynamic=dynamic), net.pick(96, 99), net.pick(3, 5)
        pads = [1, between(net, 0, 2), 1, between(net, 0, 2)]
        weights, bias = net.weight(count, x.dims[1], 3, width), net.pick(None, net.weight(count))
        return activation(net, g.op("Conv", x, weights, bias, pads=pads) * 0.05)

    assert "MatMul" in ops(blocked(make, seed))


def test_a_small_convolution_stays_one_node():
    assert ops(blocked(lambda net: net.conv(net.input(2, 32, 8, 8), 32), 0)) == ["Conv"]


@pytest.mark.parametrize("seed", range(8))
def test_an_empty_batch(seed):
    def make(net):
        x = net.conv(g.op("Relu", net.conv(net.image(3), 96)), 96)
        return x * net.conv(g.op("GlobalAveragePool", x), 96, 1, 0)

    lowered, feeds = build(make, seed, Target("cpu", block=BLOCK, winograd=True))
    (got,) = run_lowered(lowered, {"x0": feeds["x0"][:0]})
    assert got.shape == (0, 96, *feeds["x0"].shape[2:])

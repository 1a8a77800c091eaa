"""Our kernels against ONNX Runtime's, on seeded random networks."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from modelio.converters.onnx.ir import emit as g
from tests.helpers import fused_nets as nets
from tests.helpers.fused_nets import Case


def each_case(make, kernels, count):
    for seed in range(count):
        print("seed", seed)
        yield Case(make, seed, kernels.lanes, is_dynamic=seed % 2 == 1)


@pytest.mark.parametrize("layer", nets.LAYERS, ids=lambda layer: layer.__name__)
def test_each_layer_is_taken_and_agrees(kernels, layer):
    taken = 0
    for case in each_case(lambda net: layer(net, net.conv(net.image())), kernels, 10):
        case.check()
        taken += set(case.ops()) <= {"Chain", "Squeeze", "Unsqueeze", "Transpose", "Gather"}
    assert taken >= 2


def test_a_first_convolution_reads_the_planes_of_an_image(kernels):
    for case in each_case(lambda net: nets.any_window(net, net.image(net.pick(1, 3, 4), longest=40)), kernels, 20):
        case.check()


def test_networks_agree(kernels):
    for case in each_case(nets.network, kernels, 80):
        case.check()


def test_nan_and_infinity_reach_exactly_as_far(kernels):
    for case in each_case(functools.partial(nets.network, layers=nets.EXACT_LAYERS), kernels, 40):
        x = case.feeds["x0"].reshape(-1)
        x[np.random.default_rng(case.seed).integers(x.size, size=2)] = (np.nan, np.inf, -np.inf)[case.seed % 3]
        case.check()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_winograd_does_not_spread_what_is_not_finite(kernels, value):
    case = Case(lambda net: net.conv(net.input(1, 32, 18, 19), 72, (3, 3), pads=[1] * 4), 0, kernels.lanes)
    case.feeds["x0"][0, 5, 9, 17] = value
    (got,) = case.check()
    reached = np.zeros(got.shape, bool)
    reached[:, :, 8:11, 16:19] = True
    np.testing.assert_array_equal(~np.isfinite(got), reached)
    np.testing.assert_array_equal(case.runner(threads=3)()[0], got)


def test_an_empty_batch_gives_empty_results(kernels):
    layers = [layer for layer in nets.LAYERS if layer not in (nets.broadcast, nets.bilinear, nets.shuffle)]
    for seed in range(15):
        case = Case(functools.partial(nets.network, layers=layers), seed, kernels.lanes, is_dynamic=True)
        run = case.runner()
        empty = run({name: value[:0] for name, value in case.feeds.items()})
        assert [y.shape for y in empty] == [(0, *y.shape[1:]) for y in run()]


def large_network(net):
    """Large enough to be computed in many stripes, and to be shared among threads."""
    x = net.input(net.pick(1, 1, 2, 3), net.pick(3, 16), net.pick(37, 64, 90), net.pick(1, 23, 70))
    x = net.conv(x, net.pick(16, 24, 40))
    for _ in range(4):
        x = net.pick(*nets.LAYERS)(net, x) if np.prod(x.dims) < 400_000 else nets.pool(net, x)
    return [x, g.op("GlobalAveragePool", x)][: net.pick(1, 2)]


def wide_network(net):
    """Its weights outweigh its maps, so that threads share out the channels."""
    x = net.input(net.pick(1, 2), net.pick(130, 300), net.pick(1, 7, 14), net.pick(5, 14))
    y = net.conv(x, x.dims[1], (3, 3), pads=[1] * 4)
    y = nets.activation(net, net.conv(g.op("Relu", x + y), net.pick(100, 700)))
    return [y, g.op("GlobalAveragePool", y)][: net.pick(1, 2)]


@pytest.mark.parametrize(("make", "count"), [(large_network, 24), (wide_network, 6)])
def test_results_do_not_depend_on_the_number_of_threads(kernels, make, count):
    for case in each_case(make, kernels, count):
        alone = case.check()
        for threads in (2, 5):
            for got, want in zip(case.runner(threads=threads)(), alone):
                np.testing.assert_array_equal(got, want)


def test_several_callers_may_run_at_once(kernels):
    case = Case(large_network, 1, kernels.lanes, is_dynamic=True)
    run = case.runner(threads=2)
    feeds = [{name: value * (n + 1) for name, value in case.feeds.items()} for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        for got, want in zip(list(pool.map(run, feeds)), map(run, feeds)):
            np.testing.assert_array_equal(got[0], want[0])


def one_dimensional(net):
    """As Paddle spells 1-D convolutions: with an axis of size 1 put in, and taken out again."""
    x = net.input(net.pick(1, 2), net.pick(1, 6, 16), net.pick(1, 9, 500))
    for _ in range(3):
        axis, taps, dilation = net.pick(2, 3), net.pick(1, 3, 7), net.pick(1, 3)
        kernel, dilations, pads = [1, 1], [1, 1], [0, 0]
        kernel[3 - axis], dilations[3 - axis], pads[3 - axis] = taps, dilation, taps // 2 * dilation
        group = net.pick(1, 1, x.dims[1])
        y = net.conv(g.unsqueeze(x, axis), x.dims[1] * 2, kernel, group, dilations=dilations, pads=pads * 2)
        x = nets.rectifier(net, g.squeeze(y, axis))
    return net.pick(x, net.linear(g.transpose(x, [0, 2, 1])))


def perceptron(net):
    x = net.input(*net.pick((1,), (5,), (2, 7), (1, 300), (2, 3, 4)), net.pick(1, 5, 16, 257, 600))
    y = net.linear(nets.activation(net, net.linear(x, net.pick(3, 48, 100))), x.dims[-1]) + x
    y = g.op("LayerNormalization", y, net.weight(y.dims[-1]), axis=-1, epsilon=1e-3)
    return [g.op("Softmax", net.linear(y, net.pick(1, 7, 16, 333)), axis=-1), y @ net.weight(y.dims[-1])]


@pytest.mark.parametrize("make", [one_dimensional, perceptron])
def test_sequences_agree(kernels, make):
    for seed in range(25):
        case = Case(make, seed, kernels.lanes)
        case.check()
        assert not {"Conv", "MatMul", "LayerNormalization", "Softmax"} & set(case.ops())


def test_a_loop_body_reads_what_is_held_outside(kernels):
    def make(net):
        x = net.conv(net.input(2, 5, 6, 7), 12)
        weights = net.weight(12, 12, 3, 3, scale=0.1)
        return g.loop(3, [x], lambda _, y: [g.op("Relu", g.op("Conv", y, weights, pads=[1] * 4) + x)])

    case = Case(make, 0, kernels.lanes)
    case.check()
    assert case.ops() == ["Chain", "Chain", "Loop", "Chain"]

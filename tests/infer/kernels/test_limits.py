"""What the pass must leave to ONNX Runtime, and what C must refuse as it runs."""

import mmap
from pathlib import Path

import numpy as np
import pytest

from modelio.converters.onnx.ir import emit as g
from modelio.errors import ModelioError
from tests.helpers.fused_nets import NEAREST, Case

DOUBLED = np.array([1, 1, 2, 2], "float32")
LEFT_ALONE = {
    "Conv": [
        lambda net, x: net.conv(x, 4, (2, 2), auto_pad="SAME_LOWER"),
        lambda net, x: net.conv(x, 4, (3, 3), group=2),
        lambda net, x: g.op("Conv", x, net.input(4, 8, 3, 3)),
    ],
    "ConvTranspose": [
        lambda net, x: g.op("ConvTranspose", x, net.weight(8, 4, 3, 3), strides=[2, 2]),
        lambda net, x: g.op("ConvTranspose", x, net.weight(8, 4, 2, 2), dilations=[2, 2]),
        lambda net, x: g.op("ConvTranspose", x, net.weight(8, 4, 2, 2), group=2),
    ],
    "MaxPool": [
        lambda net, x: g.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
        lambda net, x: g.op("MaxPool", x, kernel_shape=[2, 2], dilations=[2, 2]),
    ],
    "AveragePool": [lambda net, x: g.op("AveragePool", x, kernel_shape=[2, 2], auto_pad="SAME_UPPER")],
    "Resize": [
        lambda net, x: g.op("Resize", x, None, DOUBLED, mode="nearest"),
        lambda net, x: g.op("Resize", x, None, DOUBLED, mode="cubic"),
        lambda net, x: g.op("Resize", x, None, np.array([1, 1, 1.5, 2], "float32"), **NEAREST),
    ],
    "DepthToSpace": [lambda net, x: g.op("DepthToSpace", x, blocksize=2, mode="CRD")],
    "Slice": [
        lambda net, x: g.narrow(x, 1, 0, 8, 2),
        lambda net, x: g.narrow(x, 2, -3),
        lambda net, x: g.narrow(x, 0, 1),
    ],
    "Concat": [lambda net, x: g.concat([x, x], 2)],
    "Add": [lambda net, x: x + net.input(2, 1, 5, 7), lambda net, x: x + net.input(7)],
    "Softmax": [lambda net, x: g.op("Softmax", x, axis=2)],
    "LayerNormalization": [lambda net, x: g.op("LayerNormalization", x, net.weight(5, 7), axis=2)],
}


@pytest.mark.parametrize("op", LEFT_ALONE)
def test_other_attributes_stay_with_onnx_runtime(kernels, op):
    for layer in LEFT_ALONE[op]:
        case = Case(lambda net, layer=layer: layer(net, net.conv(net.input(2, 3, 5, 7), 8)), 0, kernels.lanes)
        assert op in case.ops()
        case.check()


def test_a_pool_somewhat_larger_than_its_input_gives_one_result(kernels):
    def make(net):
        x = net.input(1, 5, 4, 4) + net.conv(net.input(1, 3, 4, 4), 5) * 0
        return g.op("AveragePool", x, kernel_shape=[3, 3], strides=[3, 3])

    case = Case(make, 0, kernels.lanes, is_dynamic=True)
    feeds = {name: value[:, :, :2, :1].copy() for name, value in case.feeds.items()}
    np.testing.assert_allclose(case.runner()(feeds)[0], feeds["x0"].mean((2, 3), keepdims=True), rtol=1e-6)


@pytest.mark.parametrize("steps", [4, 12])
def test_sizes_that_would_overflow_are_refused(kernels, steps):
    def make(net):
        x = net.conv(net.input(1, 3, 2, 2), 8)
        for _ in range(steps):
            x.shape = (None, 8, None, None)
            x = g.op("Resize", x, None, np.array([1, 1, 64, 64], "float32"), **NEAREST)
        return x

    with pytest.raises(ModelioError, match="a size is too large"):
        Case(make, 0, kernels.lanes).runner()()


def test_an_empty_map_with_huge_sides_is_refused(kernels):
    run = Case(lambda net: net.conv(net.input(1, 3, 4, 4), 8, (3, 3)), 0, kernels.lanes, is_dynamic=True).runner()
    with pytest.raises(ModelioError, match="a size is too large"):
        run({"x0": np.empty((0, 3, 2**29, 2**29), "float32")})


def test_a_product_checks_a_width_that_only_the_run_tells(kernels):
    def make(net):
        x = net.input(2, 5)
        x.shape = (None, None)
        return x @ net.weight(5, 3)

    run = Case(make, 0, kernels.lanes).runner()
    with pytest.raises(ModelioError, match="its input has 4 channels, but it takes 5"):
        run({"x0": np.ones((2, 4), "float32")})


def test_more_layers_than_one_chain_holds(kernels):
    def make(net):
        x = net.input(1, 3, 5, 7)
        for _ in range(40):
            x = g.op("Sigmoid", net.conv(x, 9))
        return x

    case = Case(make, 0, kernels.lanes)
    assert case.ops() == ["Chain"] * 3
    case.check()


def test_workspaces_are_given_back(kernels):
    """Each run touches 4 MB between its two products."""
    if "sanitized" in kernels.name:
        pytest.skip("AddressSanitizer holds on to freed memory")

    def resident_mb():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20

    run = Case(lambda net: net.linear(net.linear(net.input(40, 6), 26_000), 2), 0, kernels.lanes).runner()
    for _ in range(3):
        run()
    before = resident_mb()
    for _ in range(10):
        run()
    assert resident_mb() - before < 12

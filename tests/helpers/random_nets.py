"""Seeded random graphs, run as they were built and as they were rewritten."""

import numpy as np

from modelio.converters.canonical.ir import Origin
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import Builder
from modelio.converters.onnx.ir.graph import Lowered, Port, Tensor
from modelio.converters.onnx.targets import Target
from modelio.converters.onnx.targets.passes import rewrite
from tests.helpers.build import run_lowered


class Net:
    def __init__(self, seed, builder):
        self.rng, self.builder, self.feeds = np.random.default_rng(seed), builder, {}

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def weight(self, *shape, low=-1.0):
        return g.const(self.rng.uniform(low, 1, shape).astype("float32"))

    def input(self, *shape, dynamic=(0,)):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = self.rng.normal(size=shape).astype("float32")
        sizes = tuple(None if axis in dynamic else size for axis, size in enumerate(shape))
        self.builder.graph.inputs.append(Tensor("float32", sizes, name=name))
        return self.builder.graph.inputs[-1]

    def image(self, channels, height=None, width=None):
        sizes = [size or int(self.rng.integers(3, 7)) for size in (height, width)]
        return self.input(self.pick(1, 2), channels, *sizes, dynamic=(0, 2, 3))

    def conv(self, x, count, kernel=3, pad=1, group=1):
        weights = self.weight(count, x.dims[1] // group, kernel, kernel)
        bias = self.pick(None, self.weight(count))
        return g.op("Conv", x, weights, bias, pads=[pad] * 4, strides=[1, 1], group=group)

    def affine(self, x):
        for _ in range(self.pick(1, 2, 3)):
            constant = self.weight(*self.pick((), (1,), (x.dims[1], 1, 1), (1, x.dims[1], 1, 1)), low=0.3)
            x = self.pick(g.op("Mul", constant, x), x + constant, x - constant, x / constant)
        return x


def build(make, seed, target=None):
    with Builder() as builder:
        builder.origin = Origin("conv2d")
        net = Net(seed, builder)
        builder.graph.outputs = [make(net)]
    builder.graph.prune()
    inputs = [Port(t.name, t.dtype, t.shape, t.name) for t in builder.graph.inputs]
    lowered = Lowered(builder.graph, ["y"], inputs, [Port("y", "float32", None, "y")])
    if target:
        rewrite(lowered, target)
    return lowered, net.feeds


def rewritten(make, seed, device="cpu", fp16=False, block=0, tolerance=2e-5):
    """Check the results, and return the rewritten graph's nodes that a run computes."""
    (want,) = run_lowered(*build(make, seed))
    lowered, feeds = build(make, seed, Target(device, fp16, block, winograd=True))
    (got,) = run_lowered(lowered, feeds)
    assert got.shape == want.shape and got.dtype == want.dtype
    np.testing.assert_allclose(got, want, atol=tolerance * np.abs(want).max())
    live, nodes = set(lowered.graph.inputs), []
    for node in lowered.graph.nodes:
        if live.intersection(node.reads()):
            live.update(node.outputs)
            nodes.append(node)
    return nodes


def ops_of(*arguments, **options):
    return [node.op for node in rewritten(*arguments, **options)]

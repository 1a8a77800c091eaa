"""Seeded random networks for our CPU kernels, and their results with and without those."""

import math

import numpy as np

from modelio.converters.canonical.ir import Origin
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import Builder
from modelio.converters.onnx.ir.graph import Lowered, Port, Tensor
from modelio.infer.kernels.fuse import fuse
from modelio.infer.ort.providers import Settings
from modelio.infer.plan.planning import make_plan
from modelio.infer.runtime.runner import Runner
from modelio.model.params import Params

CHANNELS = (1, 2, 3, 4, 7, 8, 9, 12, 16, 17, 24, 31, 32, 40, 50, 64, 72)
NEAREST = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


class Net:
    """Builds with fixed sizes, so that each layer can be chosen to fit. `forget_sizes` then frees them."""

    def __init__(self, seed, builder):
        self.rng, self.builder, self.feeds = np.random.default_rng(seed), builder, {}

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def weight(self, *shape, scale=1.0):
        return g.const((self.rng.uniform(-1, 1, shape) * scale).astype("float32"))

    def input(self, *shape):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = self.rng.normal(size=shape).astype("float32")
        self.builder.graph.inputs.append(Tensor("float32", shape, name=name))
        return self.builder.graph.inputs[-1]

    def image(self, channels=None, longest=22):
        sizes = [self.pick(1, *self.rng.integers(2, longest, 5).tolist()) for _ in "hw"]
        return self.input(self.pick(1, 1, 2, 3), channels or self.pick(*CHANNELS), *sizes)

    def window(self, x, sizes=(1, 2, 3, 5, 7), dilations=(1, 1, 1, 2, 3), is_pool=False):
        """A kernel, and attributes with which it fits the map."""
        kernel, strides, spacing, before, after = [], [], [], [], []
        for size in x.dims[2:]:
            taps, dilation = self.pick(*sizes), self.pick(*dilations)
            pads = [self.pick(taps // 2, int(self.rng.integers(taps if is_pool else taps + 2))) for _ in "ab"]
            if size + sum(pads) < (taps - 1) * dilation + 1:
                taps, pads = 1, [0, 0]
            for column, value in zip((kernel, strides, spacing), (taps, self.pick(1, 1, 1, 2, 2, 3), dilation)):
                column.append(value)
            before.append(pads[0])
            after.append(pads[1])
        return kernel, {"strides": strides, "dilations": spacing, "pads": before + after}

    def conv(self, x, count=None, kernel=(1, 1), group=1, **attrs):
        count, channels = count or self.pick(*CHANNELS), x.dims[1] // group
        weights = self.weight(count, channels, *kernel, scale=2 / math.sqrt(channels * math.prod(kernel)))
        return g.op("Conv", x, weights, self.pick(None, self.weight(count)), group=group, **attrs)

    def linear(self, x, count=None):
        count = count or self.pick(*CHANNELS)
        y = x @ self.weight(x.dims[-1], count, scale=2 / math.sqrt(x.dims[-1]))
        return self.pick(y, y + self.weight(count))


def any_window(net, x):
    kernel, attrs = net.window(x)
    return net.conv(x, kernel=kernel, **attrs)


def three_by_three(net, x):
    pads = net.pick([1] * 4, [1] * 4, [2, 0, 1, 3])
    return net.conv(x, net.pick(16, 17, 24, 40, 72), (3, 3), pads=pads)


def same_padding(net, x):
    size = net.pick(2, 3, 5)
    group = net.pick(1, x.dims[1])
    return net.conv(x, x.dims[1], (size, size), group, strides=[net.pick(1, 2)] * 2, auto_pad="SAME_UPPER")


def depthwise(net, x):
    kernel, attrs = net.window(x, sizes=(1, 2, 3, 3, 5, 5, 7), dilations=(1,) * 6 + (2,))
    return net.conv(x, x.dims[1] * net.pick(1, 1, 1, 2, 3), kernel, x.dims[1], **attrs)


def grouped(net, x):
    group = net.pick(2, 3)
    x = net.conv(x, group * net.pick(2, 5, 8))
    kernel, attrs = net.window(x, sizes=(1, 3))
    return net.conv(x, group * net.pick(4, 16, 32), kernel, group, **attrs)


def transposed(net, x):
    strides, count = [net.pick(1, 2, 3) for _ in "hw"], net.pick(1, 5, 8, 20)
    kernel = [stride * net.pick(1, 2) for stride in strides]
    pads = [int(net.rng.integers((size + 1) // 2)) for size in kernel * 2]
    extra = [int(net.rng.integers(stride)) for stride in strides]
    weights = net.weight(x.dims[1], count, *kernel, scale=1 / math.sqrt(x.dims[1]))
    bias = net.pick(None, net.weight(count))
    return g.op("ConvTranspose", x, weights, bias, strides=strides, pads=pads, output_padding=extra)


def rectifier(net, x):
    return net.pick(g.op("Relu", x), g.op("LeakyRelu", x, alpha=0.1), g.op("Clip", x, -0.5, 1.5))


def activation(net, x):
    hard = g.op("HardSigmoid", x, alpha=net.pick(0.2, 1 / 6), beta=0.5)
    soft, gelu = g.op("Sigmoid", x), g.op("Gelu", x, approximate=net.pick("none", "tanh"))
    return net.pick(
        rectifier(net, x), hard, x * hard, soft, soft * x, gelu, g.op("Tanh", x), g.op("LeakyRelu", x, alpha=1.5)
    )


def affine(net, x):
    channels = x.dims[1]
    value = net.weight(*net.pick((), (channels, 1, 1), (1, channels, 1, 1), (x.dims[3],)))
    statistics = [net.weight(channels), net.weight(channels), net.weight(channels), net.weight(channels) + 2]
    return net.pick(
        x + value, x - value, value - x, value * x, x / 4, x / 3, g.op("BatchNormalization", x, *statistics)
    )


def pool(net, x):
    kernel, attrs = net.window(x, sizes=(1, 2, 3, 5), dilations=(1,), is_pool=True)
    attrs = {"kernel_shape": kernel, "strides": attrs["strides"], "pads": attrs["pads"]}
    average = g.op("AveragePool", x, count_include_pad=net.pick(0, 1), **attrs)
    return net.pick(g.op("MaxPool", x, **attrs), average)


def shortcut(net, x):
    size = net.pick(1, 3)
    branch = net.conv(rectifier(net, net.conv(x)), x.dims[1], (size, size), pads=[size // 2] * 4)
    return net.pick(x + branch, g.op("Relu", branch + x))


def gate(net, x):
    squeezed = g.op("Relu", net.conv(g.op("GlobalAveragePool", x)))
    factor = g.op("Sigmoid", net.conv(squeezed, x.dims[1]))
    return net.pick(x * factor, factor * x, factor + x)


def broadcast(net, x):
    """Once the sizes are forgotten, either operand may turn out to be the smaller."""
    sizes = [
        size if axis == 1 else net.pick(1, size) if size > 1 else net.pick(1, 3) for axis, size in enumerate(x.dims)
    ]
    other = net.input(*sizes)
    other = net.pick(other, net.conv(other, x.dims[1]))
    return net.pick(x + other, other * x)


def upsample(net, x):
    factors = np.array([1, 1, net.pick(1, 2, 3), net.pick(1, 2)], "float32")
    larger = g.op("Resize", x, None, factors, **NEAREST)
    return net.pick(larger, larger + net.conv(net.input(larger.dims[0], 3, *larger.dims[2:]), x.dims[1]))


def bilinear(net, x):
    how = net.pick("asymmetric", "align_corners", "half_pixel", "pytorch_half_pixel")
    sizes = [*x.dims[:2], *(net.pick(1, size, 2 * size, int(net.rng.integers(1, 25))) for size in x.dims[2:])]
    settings = net.pick((None, g.ints(sizes)), (np.array([1, 1, 2, 3], "float32"),))
    return g.op("Resize", x, None, *settings, mode="linear", coordinate_transformation_mode=how)


def depth_to_space(net, x):
    side = net.pick(2, 3)
    return g.op("DepthToSpace", net.conv(x, side * side * net.pick(1, 2, 5, 8)), blocksize=side, mode="DCR")


def crop(net, x):
    starts = [int(net.rng.integers((size + 1) // 2)) for size in x.dims[2:]]
    ends = [net.pick(g.END, -1) if size > 2 else g.END for size in x.dims[2:]]
    return g.op("Slice", x, starts, ends, [2, 3])


def pick_lines(net, x):
    axis = net.pick(2, 3)
    return g.gather(x, net.rng.integers(-x.dims[axis], x.dims[axis], net.pick(1, 5, 30)), axis)


def join(net, x):
    parts = [x, *(net.conv(x) for _ in range(net.pick(1, 2))), net.input(x.dims[0], net.pick(1, 5), *x.dims[2:])]
    return g.concat([parts[n] for n in net.rng.permutation(len(parts))], 1)


def split(net, x):
    first, second = net.pick(1, 3, 8, 21), net.pick(1, 6, 16)
    x = net.conv(x, first + second)
    a, b = g.split(x, [first, second], 1)
    return net.pick(g.concat([b, a], 1), g.narrow(x, 1, -second), g.narrow(x, 1, 1, 99))


def shuffle(net, x):
    groups, each = net.pick(2, 2, 3, 8), net.pick(1, 3, 4, 10)
    x = net.conv(x, groups * each)
    swapped = g.transpose(g.reshape(x, [-1, groups, each, *x.dims[2:]]), [0, 2, 1, 3, 4])
    return g.reshape(swapped, [-1, *x.dims[1:]])


def channels_last(net, x):
    x = net.linear(g.transpose(x, [0, 2, 3, 1]), net.pick(5, 8, 17, 32))
    normalized = g.op("LayerNormalization", x, net.weight(x.dims[3]), net.weight(x.dims[3]), axis=-1, epsilon=1e-3)
    return g.transpose(net.pick(normalized, g.op("Softmax", x, axis=3)), net.pick([0, 3, 1, 2], [0, 3, 2, 1]))


def pointwise(net, x):
    return net.conv(x)


# Where one of these meets a NaN or an infinity, ONNX Runtime's result is that of the mathematics.
EXACT_LAYERS = [pointwise, any_window, three_by_three, same_padding, depthwise, grouped, transposed, rectifier]
EXACT_LAYERS += [affine, shortcut, broadcast, upsample, depth_to_space, crop, pick_lines, join, split, shuffle]
LAYERS = [*EXACT_LAYERS, activation, pool, gate, bilinear, channels_last]


def network(net, layers=LAYERS):
    """Some layers in a line. Now and then one in the middle is an output too."""
    x, outputs = net.image(), []
    for n in range(net.pick(2, 4, 7)):
        if math.prod(x.dims) > 60_000:
            break
        x = (net.pick(*layers) if n else net.pick(pointwise, any_window))(net, x)
        if net.rng.random() < 0.15:
            outputs.append(x)
    return list(dict.fromkeys([*outputs, x]))


def forget_sizes(graph):
    """Of each map, all but the channels; of one whose channels are not its second axis, only the batch."""
    for tensor in (*graph.inputs, *(tensor for node in graph.nodes for tensor in node.outputs)):
        if tensor.dtype == "float32" and tensor.const is None and len(tensor.shape or ()) >= 4:
            op = tensor.node and tensor.node.op
            is_map = tensor.rank == 4 and op not in ("Transpose", "MatMul", "Softmax", "LayerNormalization")
            tensor.shape = (None, tensor.dims[1], None, None) if is_map else (None, *tensor.dims[1:])


class Case:
    """A network in two plans. `make` takes a Net, and returns a tensor or a list of them."""

    def __init__(self, make, seed, lanes, is_dynamic=False):
        self.make, self.seed, self.lanes, self.is_dynamic = make, seed, lanes, is_dynamic
        self.feeds = self.lowered()[1]

    def lowered(self, is_fused=False):
        with Builder() as builder:
            builder.origin = Origin("conv2d")
            net = Net(self.seed, builder)
            made = self.make(net)
        graph = builder.graph
        graph.outputs = made if isinstance(made, list) else [made]
        graph.prune()
        if self.is_dynamic:
            forget_sizes(graph)
        if is_fused:
            fuse(graph, Params(), self.lanes)
        names = [f"y{n}" for n in range(len(graph.outputs))]
        inputs = [Port(t.name, t.dtype, t.shape, t.name) for t in graph.inputs]
        return Lowered(graph, names, inputs, [Port(name, "float32", None, name) for name in names]), net.feeds

    def ops(self):
        return [node.op for node in self.lowered(is_fused=True)[0].graph.walk()]

    def runner(self, is_fused=True, threads=1):
        """A function from feeds to results."""
        runner = Runner(make_plan(self.lowered(is_fused)[0], Params()), Settings(threads=threads))

        def run(feeds=None):
            values = runner.run(feeds or self.feeds)
            return [values[port.tensor] for port in runner.plan.outputs]

        return run

    def check(self, feeds=None):
        """Require the plain path's results, with the same NaNs and infinities, and return ours."""
        got = self.runner()(feeds)
        for ours, plain in zip(got, self.runner(is_fused=False)(feeds), strict=True):
            largest = np.abs(plain[np.isfinite(plain)]).max(initial=0)
            np.testing.assert_allclose(ours, plain, rtol=0, atol=2e-5 * max(largest, 0.1), strict=True)
        return got

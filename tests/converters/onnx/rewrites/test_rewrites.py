"""Each rewrite, on seeded random graphs: it fires, and the results stay those of the graph as it was built."""

import numpy as np
import pytest

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.targets import Target
from tests.helpers.random_nets import build, ops_of, rewritten

SEEDS = range(8)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("device", ["cpu", "standard"])
def test_affines_fold_into_convolutions_on_both_sides(seed, device):
    def make(net):
        group = net.pick(1, 2, 32)
        x = net.conv(net.affine(net.image(32)), 32, pad=0, group=group)
        return g.op("BatchNormalization", net.affine(x), *(net.weight(32, low=0.2) for _ in range(4)), epsilon=1e-3)

    assert ops_of(make, seed, device) == ["Conv"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_shift_stays_before_padding(seed):
    def make(net):
        return net.conv(net.affine(g.op("Relu", net.conv(net.image(3), 4))) + 0.5, 5)

    assert ops_of(make, seed) == ["Conv", "Relu", "BatchNormalization", "Conv"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_constant_along_another_axis_is_left_alone(seed):
    def make(net):
        return net.conv(net.input(2, 4, 4, 4), 4) * net.weight(*net.pick((4,), (4, 1), (2, 1, 1, 1)))

    assert ops_of(make, seed) == ["Conv", "Mul"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_gate_with_a_shortcut_passes_over_the_pixels_once(seed):
    def make(net):
        x = net.image(4)
        return x + x * g.op("Sigmoid", g.reduce("Mean", x, [2, 3], keepdim=True))

    assert rewritten(make, seed)[-1].op == "Mul"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mean_over_pixels_is_pooling(seed):
    def make(net):
        x = net.conv(net.image(3), 8)
        return net.conv(x * g.op("Sigmoid", g.reduce("Mean", x, [2, 3], keepdim=True)), 4, kernel=1, pad=0)

    assert "GlobalAveragePool" in ops_of(make, seed)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("count", [1, 2, 5])
def test_transposed_convolutions_become_pointwise(seed, count):
    def make(net):
        x = net.image(3)
        x = g.op("ConvTranspose", x, net.weight(3, 4, 2, 2), net.pick(None, net.weight(4)), strides=[2, 2])
        x = net.pick(x, g.op("Relu", x))
        return g.op("ConvTranspose", x, net.weight(4, count, 2, 2), net.pick(None, net.weight(count)), strides=[2, 2])

    ops = ops_of(make, seed)
    assert "ConvTranspose" not in ops and ops.count("DepthToSpace") == (1 if count <= 2 else 2)


@pytest.mark.parametrize("seed", SEEDS)
def test_convolution_moves_before_upsampling(seed):
    def make(net):
        def grown(factor):
            x = net.input(2, 48, 8 // factor, 16 // factor, dynamic=(0, 2, 3))
            nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            return x if factor == 1 else g.op("Resize", x, None, np.float32([1, 1, factor, factor]), **nearest)

        return net.conv(g.concat([grown(f) for f in net.pick([2], [8, 4, 2, 1], [1, 4], [2, 1, 2])], 1), 3)

    assert "DepthToSpace" in ops_of(make, seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_softmax_along_an_inner_axis(seed):
    assert "Softmax" not in ops_of(lambda net: g.op("Softmax", net.image(17) * 100, axis=1), seed)


def encoder_layer(net):
    x = net.input(2, 5, 8, dynamic=(0, 1))

    def heads():
        return g.transpose(g.op("Reshape", x @ net.weight(8, 8) + net.weight(8), [0, 0, 2, 4]), [0, 2, 1, 3])

    query, key = heads(), g.transpose(heads(), [0, 1, 3, 2])
    scores = net.pick((query * 0.5) @ key, query @ key / 2.0)
    mask = net.pick(None, (2, 1, 1, 5), (2, 2, 5, 5), (5, 5), (1, 1, 5, 1))
    scores = scores + net.input(*mask, dynamic=(0, len(mask) - 2, len(mask) - 1)) if mask else scores
    mixed = g.op("Reshape", g.transpose(g.op("Softmax", scores, axis=-1) @ heads(), [0, 2, 1, 3]), [0, 0, 8])
    x = g.op("LayerNormalization", x + mixed @ net.weight(8, 8), net.weight(8), net.weight(8), axis=-1)
    return x + g.op("Gelu", x @ net.weight(8, 16)) @ net.weight(16, 8)


@pytest.mark.parametrize("seed", range(16))
def test_only_the_used_row_is_computed(seed):
    def make(net):
        x = encoder_layer(net)
        return net.pick(g.gather(x, 0, 1), g.gather(x, -1, 1), g.narrow(x, 1, 0, 1), g.narrow(x, 1, -1))

    ops = ops_of(make, seed)
    assert "Slice" not in ops[ops.index("Gelu") :] and "Slice" in ops[: ops.index("Softmax")]


@pytest.mark.parametrize("seed", range(16))
def test_attention_is_fused_for_cuda_only(seed):
    assert "Softmax" not in ops_of(encoder_layer, seed, "cuda")
    assert "MultiHeadAttention" in [node.op for node in build(encoder_layer, seed, Target("cuda"))[0].graph.walk()]
    assert all(not node.domain for node in rewritten(encoder_layer, seed, "standard"))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("device", ["standard", "cuda"])
def test_half_precision_keeps_sensitive_ops_in_float32(seed, device):
    # float16 has 11 bits, and the layer chains about ten roundings.
    nodes = rewritten(encoder_layer, seed, device, fp16=True, tolerance=2e-2)
    by_op = {node.op: node.outputs[0].dtype for node in nodes}
    assert by_op["MatMul"] == "float16" and by_op["LayerNormalization"] == by_op.get("Softmax", "float32") == "float32"


def test_weights_past_float16_stay_float32():
    nodes = rewritten(lambda net: net.input(2, 3) @ (net.weight(3, 3) * 1e6), 0, "standard", fp16=True)
    assert [node.outputs[0].dtype for node in nodes] == ["float32"]


@pytest.mark.parametrize("seed", range(24))
def test_recurrences_that_cudnn_lacks_become_loops(seed):
    def make(net):
        kind, gates = net.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
        direction = net.pick("forward", "reverse", "bidirectional")
        count = 1 + (direction == "bidirectional")
        weights = [net.weight(count, gates * 3, 2), net.weight(count, gates * 3, 3), net.weight(count, gates * 6)]
        lengths = net.pick(None, g.const([5, 2, 0, 1], "int32"))
        states = [net.pick(None, net.weight(count, 4, 3)) for _ in range(1 + (kind == "LSTM"))]
        attrs = {"hidden_size": 3, "direction": direction}
        if kind == "LSTM":
            states.append(net.weight(count, 9))
        elif kind == "RNN":
            attrs["activations"] = ["Sigmoid"] * count
        else:
            attrs |= net.pick({}, {"linear_before_reset": 1, "activations": ["Sigmoid", "Relu"] * count})
        results = g.ops(kind, 2 + (kind == "LSTM"), net.input(5, 4, 2), *weights, lengths, *states, **attrs)
        return g.concat([g.reshape(result, [-1]) for result in results], 0)

    assert not {"LSTM", "GRU", "RNN"} & set(ops_of(make, seed, "cuda"))


@pytest.mark.parametrize("axis", [0, 1])
def test_weights_are_dequantized_ahead_for_cuda(axis):
    def make(net):
        stored, zero = (g.const(net.rng.integers(-99, 99, shape), "int8") for shape in ((3, 3), 3))
        return net.input(2, 3) + g.reduce("Sum", g.op("DequantizeLinear", stored, net.weight(3), zero, axis=axis), 0)

    assert not any(node.op == "DequantizeLinear" for node in build(make, 0, Target("cuda"))[0].graph.nodes)
    assert ops_of(make, 0, "cuda") == ["Add"]

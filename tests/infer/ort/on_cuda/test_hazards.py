"""Each way in which a CUDA kernel differs from the CPU's, against NumPy."""

import numpy as np
import pytest

from modelio.converters.onnx.ir import emit as g
from tests.helpers.cuda_graphs import compiled, on_cuda

pytestmark = pytest.mark.usefixtures("computing")


def equal(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


def extremes(dtype):
    if np.dtype(dtype).kind != "f":
        limits = np.iinfo(dtype)
        return np.array([limits.min, limits.min + 2, -1, 0, 1, limits.max - 2, limits.max], dtype)
    limits = np.finfo(dtype)
    near_one = [np.nextafter(np.ones((), dtype), 0), 1, np.nextafter(np.ones((), dtype), 2)]
    return np.array([-np.inf, limits.min, -1, -0.0, 0, limits.tiny, *near_one, limits.max, np.inf], dtype)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_top_k_keeps_infinities_and_puts_the_earlier_of_equals_first(dtype, largest):
    values, rng = extremes(dtype), np.random.default_rng(0)

    def top(x, k):
        return g.ops("TopK", 2, x, k, axis=0, largest=largest)

    run = compiled(top, values[None], np.array([1]))
    for size, k in [(5, 5), (200, 200), (700, 1), (700, 300), (700, 700), (5000, 4500), (700, 0), (0, 0)]:
        x = values[rng.integers(len(values), size=(size, 2))]
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        order = np.argsort(-ranks if largest else ranks, 0, kind="stable")[:k]
        best, places = run(x, [k])
        equal(places, order)
        equal(best, np.take_along_axis(x, order, 0))


def test_top_k_of_a_short_fixed_axis_never_gives_its_padding():
    x = np.array([1, -np.inf, -np.inf], "float32")
    equal(on_cuda(lambda x: g.ops("TopK", 2, x, [3])[1], x, free=0), np.arange(3))


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize(("axis", "keepdims", "last"), [(0, 0, 0), (1, 1, 0), (2, 0, 1), (-3, 1, 1)])
def test_arg_extremes_choose_among_equals_along_any_axis(op, axis, keepdims, last):
    x = np.random.default_rng(0).integers(2, size=(4, 5, 3)).astype("float32")
    find = getattr(np, op.lower())
    want = find(np.flip(x, axis) if last else x, axis, keepdims=bool(keepdims))
    got = on_cuda(lambda x: g.op(op, x, axis=axis, keepdims=keepdims, select_last_index=last), x)
    equal(got, x.shape[axis] - 1 - want if last else want)


def test_the_last_of_several_writes_to_one_place_wins():
    index, updates = np.array([[1, 1, -3, 0], [2, 3, 2, 2]]), np.arange(8, dtype="float32").reshape(2, 4)
    got = on_cuda(lambda *xs: g.op("ScatterElements", *xs, axis=1), np.full((2, 4), -1, "float32"), index, updates)
    equal(got, np.array([[3, 2, -1, -1], [-1, -1, 7, 5]], "float32"))


@pytest.mark.parametrize(("kind", "neutral"), [("Sum", 0), ("Prod", 1), ("Max", -np.inf), ("Min", np.inf)])
@pytest.mark.parametrize("axes", [None, [1]])
def test_an_empty_axis_reduces_to_the_neutral_value(kind, neutral, axes):
    got = on_cuda(lambda x: g.reduce(kind, x, axes), np.zeros((2, 0), "float32"))
    equal(got, np.full((2,) if axes else (), neutral, "float32"))


@pytest.mark.parametrize("batch", [0, 2])
def test_normalization_triangles_and_biased_softmax_take_an_empty_batch(batch):
    x = np.random.default_rng(0).normal(size=(batch, 2, 3)).astype("float32")
    scale, shift, mean, variance = np.array([[2, 3], [1, -1], [0.5, 0], [4, 9]], "float32")

    def make(x):
        statistics = map(g.const, (scale, shift, mean, variance))
        return g.op("BatchNormalization", x, *statistics, epsilon=0.0), g.op("Trilu", x), g.op("Softmax", x + abs(x))

    normal, upper, shares = on_cuda(make, x, free=1)
    np.testing.assert_allclose(
        normal, ((x.T - mean[:, None]) * (scale / variance**0.5)[:, None]).T + shift[:, None], 1e-5
    )
    equal(upper, np.triu(x))
    powers = np.exp(x + abs(x))
    np.testing.assert_allclose(shares, powers / powers.sum(-1, keepdims=True), 1e-5)


@pytest.mark.parametrize(
    ("op", "settings", "want"),
    [
        ("MaxPool", {}, [-1, -3]),
        ("AveragePool", {}, [-1.5, -3]),
        ("AveragePool", {"count_include_pad": 1}, [-1.5, -1.5]),
    ],
)
def test_pools_pad_one_side(op, settings, want):
    x = np.array([[[-1, -2, -3]]], "float32")
    got = on_cuda(lambda x: g.op(op, x, kernel_shape=[2], strides=[2], pads=[0, 1], **settings), x)
    equal(got, np.array([[want]], "float32"))


def test_integer_powers_are_whole():
    x, exponent = np.array([3, 10, -7, 5, 2, -1]), np.array([30, 15, 3, 0, -1, -3])
    fed, fixed = on_cuda(lambda x, n: [g.op("Pow", x, n), g.op("Pow", x, 5)], x, exponent)
    equal(fed, np.array([3**30, 10**15, -343, 1, 0, -1]))
    equal(fixed, x**5)


@pytest.mark.parametrize(("fmod", "remainder"), [(0, np.mod), (1, np.fmod)])
def test_integer_remainders_keep_their_signs(fmod, remainder):
    x, y = np.array([[7], [-7], [6], [0]]), np.array([3, -3, 2])
    equal(on_cuda(lambda x, y: g.op("Mod", x, y, fmod=fmod), x, y), remainder(x, y))


def test_the_magnitude_of_zero_is_positive():
    equal(
        on_cuda(lambda x: 1 / abs(x), np.array([0.0, -0.0, -2], "float32")), np.array([np.inf, np.inf, 0.5], "float32")
    )


def test_log_softmax_of_large_equal_values():
    got = on_cuda(lambda x: g.op("LogSoftmax", x), np.full(4, -1e9, "float32"))
    np.testing.assert_allclose(got, np.full(4, -np.log(4)), 1e-6)


def test_float64_keeps_its_digits_in_softmax_and_layer_normalization():
    x = np.random.default_rng(0).normal(size=(2, 5))

    def make(x):
        return g.op("Softmax", x), g.op("LogSoftmax", x), g.op("LayerNormalization", x, np.ones(5), epsilon=0.0)

    shares = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    normal = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    np.testing.assert_allclose(on_cuda(make, x, free=1), [shares, np.log(shares), normal], 1e-12)


def test_an_instance_of_one_element_is_normalized_to_its_bias():
    scale, bias = np.array([[2, 3], [5, 7]], "float32")
    got = on_cuda(lambda x: g.op("InstanceNormalization", x, scale, bias), np.ones((3, 2, 1), "float32"), free=1)
    equal(got, np.tile(bias[:, None], (3, 1, 1)))


@pytest.mark.parametrize("free", [0, 2])
def test_stacks_of_matrices_that_broadcast_against_each_other(free):
    a, b = np.arange(12, dtype="float32").reshape(2, 1, 2, 3), np.arange(6, dtype="float32").reshape(1, 2, 3, 1)
    equal(on_cuda(lambda a, b: a @ b, a, b, free=free), a @ b)


def test_a_region_without_area_pools_to_zero():
    image, boxes = np.ones((1, 1, 4, 4), "float32"), np.array([[1, 1, 3, 3], [2, 1, 2, 3]], "float32")
    got = on_cuda(lambda x, boxes: g.op("RoiAlign", x, boxes, [0, 0], sampling_ratio=0), image, boxes, free=0)
    np.testing.assert_allclose(got.reshape(-1), [1, 0], 1e-6)


RANK_NINE = {
    "Add": (lambda x, y: x + y, lambda x, y: x + y),
    "Where": (lambda x, y: g.where(y > 0, x, y), lambda x, y: np.where(y > 0, x, y)),
    "Expand": (lambda x, y: g.expand(y, g.shape(x)), lambda x, y: np.broadcast_to(y, x.shape)),
    "Transpose": (lambda x, y: g.transpose(x, range(8, -1, -1)), lambda x, y: x.T),
    "Tile": (lambda x, y: g.op("Tile", y, [1, 2] * 4 + [3]), lambda x, y: np.tile(y, [1, 2] * 4 + [3])),
    "Pad": (lambda x, y: g.pad(y, dict.fromkeys(range(9), (1, 0))), lambda x, y: np.pad(y, (1, 0))),
    "ReduceMax": (lambda x, y: g.reduce("Max", x, [1, 3, 8]), lambda x, y: x.max((1, 3, 8))),
    "TopK": (lambda x, y: g.ops("TopK", 2, x, [1], axis=4)[0], lambda x, y: x.max(4, keepdims=True)),
    "ArgMax": (lambda x, y: g.op("ArgMax", x, axis=2, keepdims=0), lambda x, y: x.argmax(2)),
}


@pytest.mark.parametrize("op", RANK_NINE)
def test_nine_axes(op):
    rng = np.random.default_rng(0)
    x, y = (rng.normal(size=shape).astype("float32") for shape in ([2] * 9, [2, 1] * 4 + [2]))
    make, expected = RANK_NINE[op]
    equal(on_cuda(make, x, y, free=1), expected(x, y))


def test_fused_attention_takes_any_batch(computing):
    def attention(x):
        heads = g.transpose(g.op("Reshape", x, [0, 0, 2, 2]), [0, 2, 1, 3])
        return g.op("Softmax", heads @ g.transpose(heads, [0, 1, 3, 2]) * 0.5, axis=-1) @ heads

    run = compiled(attention, np.zeros((1, 1, 4), "float32"), free=2)
    assert computing is None or "MultiHeadAttention" in computing[-1].graph.ops()
    for batch, steps in [(3, 5), (0, 5), (3, 0), (65_536, 2)]:
        x = np.random.default_rng(0).normal(size=(batch, steps, 4)).astype("float32")
        heads = x.reshape(batch, steps, 2, 2).transpose(0, 2, 1, 3)
        powers = np.exp(heads @ heads.swapaxes(2, 3) * 0.5)
        np.testing.assert_allclose(run(x), powers / powers.sum(-1, keepdims=True) @ heads, atol=1e-4, strict=True)

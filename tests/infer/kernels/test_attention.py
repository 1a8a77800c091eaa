"""Attention in its usual spellings, against ONNX Runtime's separate ops."""

import numpy as np
import pytest

from modelio.converters.onnx.ir import emit as g
from modelio.errors import ModelioError
from tests.helpers.fused_nets import Case


def attention(net):
    images, heads, depth = net.pick(1, 2), net.pick(1, 3), net.pick(1, 8, 15, 40)
    queries, keys = net.pick(1, 5, 50, 110), net.pick(1, 7, 32, 300)
    spelling = net.pick("packed", "apart", "ready")
    if spelling == "packed":
        parts = g.transpose(net.input(images, keys, 3, heads, depth), [2, 0, 3, 1, 4])
        q, k, v = (g.gather(parts, n) for n in range(3))
        k, queries = g.transpose(k, [0, 1, 3, 2]), keys
    elif spelling == "apart":
        q = g.transpose(net.input(images, queries, heads, depth), [0, 2, 1, 3])
        k = g.transpose(net.input(images, keys, net.pick(1, heads), depth), [0, 2, 3, 1])
        v = g.transpose(net.input(net.pick(1, images), keys, heads, net.pick(3, 32, 70)), [0, 2, 1, 3])
    else:
        q, k = net.input(images, heads, queries, depth), net.input(images, heads, depth, keys)
        v = net.input(images, heads, keys, depth) * 3
    scores = net.pick((q * 0.3) @ k, (q @ k) / 4, 0.2 * (q @ (k * 2)))
    if sizes := net.pick(None, (images, 1, 1, keys), (queries, keys), (2, heads, queries, 1), (heads, 1, keys)):
        mask = net.input(*sizes)
        scores = net.pick(scores + mask, mask + scores)
    return g.op("Softmax", scores, axis=-1) @ v


def test_attention_agrees_on_any_number_of_threads(kernels):
    for seed in range(40):
        print("seed", seed)
        case = Case(attention, seed, kernels.lanes)
        (alone,) = case.check()
        assert "Attend" in case.ops() and not {"MatMul", "Softmax", "Gather"} & set(case.ops())
        np.testing.assert_array_equal(case.runner(threads=4)()[0], alone)


def of_any_length(net):
    q, k, v, mask = net.input(1, 2, 5, 8), net.input(1, 2, 9, 8), net.input(1, 2, 9, 4), net.input(5, 9)
    q.shape, k.shape, v.shape, mask.shape = (None, 2, None, 8), (None, 2, None, 8), (None, 2, None, 4), (None, None)
    return g.op("Softmax", q @ g.transpose(k, [0, 1, 3, 2]) + mask, axis=-1) @ v


def test_masked_keys_count_for_nothing_and_nan_stays_in_its_row(kernels):
    case = Case(of_any_length, 0, kernels.lanes)
    case.feeds["x3"][:, 1:] = -np.inf
    case.feeds["x0"][0, 1, 3, 0] = np.nan
    want = np.repeat(case.feeds["x2"][:, :, :1], 5, axis=2)
    want[0, 1, 3] = np.nan
    np.testing.assert_allclose(case.runner()()[0], want, rtol=1e-6)


def test_empty_inputs_and_lengths_that_differ(kernels):
    case = Case(of_any_length, 0, kernels.lanes)
    run, (q, k, v, mask) = case.runner(), case.feeds.values()
    assert run(dict(x0=q[:0], x1=k, x2=v, x3=mask))[0].shape == (0, 2, 5, 4)
    (without_keys,) = run(dict(x0=q, x1=k[:, :, :0], x2=v[:, :, :0], x3=mask[:, :0]))
    np.testing.assert_array_equal(without_keys, np.zeros((1, 2, 5, 4)))
    with pytest.raises(ModelioError, match="there are 9 keys, but 8 values"):
        run(dict(x0=q, x1=k, x2=v[:, :, :8].copy(), x3=mask))
    with pytest.raises(ModelioError, match="sizes 4 and 9 do not broadcast"):
        run(dict(x0=q, x1=k, x2=v, x3=mask[:, :4].copy()))

"""Layers that real Paddle cannot record on a CPU, or that are random, against their definitions."""

import math

import numpy as np
import pytest

from modelio import ModelioError
from tests.helpers.build import run_legacy_op, run_op

UPSCALE, DOWNSCALE = "upscale_in_train", "downgrade_in_infer"
NO_QUANT = {"quant_scale": -1.0, "quant_round_type": 0, "quant_max_bound": 127.0, "quant_min_bound": -127.0}


@pytest.fixture
def f():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.uniform(-1, 1, shape).astype("float32")


def close(got, expected, tolerance=2e-5):
    assert got.shape == np.shape(expected)
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)


def norm(x, scale=1, bias=0):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + bias


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def attention(q, k, v, bias=0, scale=None):
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) * (scale or q.shape[-1] ** -0.5) + bias
    return np.einsum("bhqk,bkhd->bqhd", softmax(scores), v)


def future(size):
    return np.triu(np.full((size, size), -np.inf), 1)


@pytest.mark.parametrize(("mode", "kept"), [(UPSCALE, 1 / 0.7), (DOWNSCALE, 1)])
def test_dropout_in_training(mode, kept):
    y, mask = run_op("dropout", 2, x=np.ones((200, 100), "float32"), p=0.3, mode=mode)
    close(y, mask * kept)
    assert abs(mask.mean() - 0.7) < 0.02


@pytest.mark.parametrize(("p", "expected"), [(0.0, 1), (1.0, 0)])
def test_dropout_of_nothing_or_everything(p, expected):
    close(run_op("dropout", x=np.ones((3, 4), "float32"), p=p, mode=UPSCALE)[0], np.full((3, 4), expected))


def test_dropout_with_a_seed_repeats(f):
    x = f(8, 8)
    a, b, c = (run_op("dropout", x=x, p=0.5, seed=seed, fix_seed=True)[0] for seed in (1, 1, 2))
    assert np.array_equal(a, b)
    assert not np.array_equal(a, c)


def test_dropout_nd_drops_whole_channels():
    (y,) = run_legacy_op("dropout_nd", {"X": np.ones((2, 64, 5), "float32")}, ["Out"], axis=[1])
    assert set(y.mean((0, 2))) == {0, 1}


def test_batch_norm_in_training_updates_the_running_statistics(f):
    x, mean, variance, scale, bias = f(4, 5, 3), f(3), f(3) + 2, f(3), f(3)
    inputs = {"X": x, "Mean": mean, "Variance": variance, "Scale": scale, "Bias": bias}
    outputs = ["Y", "MeanOut", "VarianceOut"]
    y, new_mean, new_variance = run_legacy_op("batch_norm", inputs, outputs, momentum=0.75, data_layout="NHWC")
    close(y, (x - x.mean((0, 1))) / np.sqrt(x.var((0, 1)) + 1e-5) * scale + bias)
    close(new_mean, 0.75 * mean + 0.25 * x.mean((0, 1)))
    close(new_variance, 0.75 * variance + 0.25 * x.var((0, 1)))


def test_sync_batch_norm(f):
    x, mean, variance, scale, bias = f(4, 3), f(3), f(3) + 2, f(3), f(3)
    inputs = {"X": x, "Mean": mean, "Variance": variance, "Scale": scale, "Bias": bias}
    (y,) = run_legacy_op("sync_batch_norm", inputs, ["Y"], is_test=True)
    close(y, (x - mean) / np.sqrt(variance + 1e-5) * scale + bias)


def test_rms_norms(f):
    def rms(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)

    x, residual, scale, bias = f(2, 3, 8), f(2, 3, 8), f(8), f(8)
    close(run_op("rms_norm", x=x, scale=scale, normalized_shape=[8])[0], rms(x) * scale)
    close(run_op("fused_rms_norm_ext", x=x, scale=scale, epsilon=1e-5)[0], rms(x) * scale)
    inputs = {"x": x, "residual": residual, "bias": bias, "norm_weight": scale, "norm_bias": bias}
    y, total = run_legacy_op("rms_norm", inputs, ["out", "residual_out"], epsilon=1e-5, begin_norm_axis=2, **NO_QUANT)
    close(total, x + residual + bias)
    close(y, rms(total) * scale + bias)


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [(0, [0.25] * 4), (1, [*np.diff(np.log([1, 2, 3, 4])) / np.log(4), 0]), (2, [0.5, 0, 0.2, 0.3])],
)
def test_nce_draws_from_its_distribution(f, sampler, expected):
    operands = {"input": f(50, 3), "label": np.zeros((50, 1), "int64"), "weight": f(4, 3)}
    settings = {"num_total_classes": 4, "num_neg_samples": 200, "sampler": sampler, "seed": 3}
    classes = run_op("nce", 3, custom_dist_probs=np.array(expected, "float32"), **operands, **settings)[2]
    close(np.bincount(classes[:, 1:].ravel(), minlength=4) / 1e4, expected, 0.02)


def test_flash_attention_with_grouped_heads(f):
    q, k, v = f(2, 5, 4, 8), f(2, 5, 2, 8), f(2, 5, 2, 8)
    expected = attention(q, k.repeat(2, 2), v.repeat(2, 2), future(5))
    close(run_op("flash_attn", q=q, k=k, v=v, causal=True)[0], expected)
    halves = {name: x.astype("float16") for name, x in zip("qkv", (q, k, v))}
    close(run_legacy_op("flash_attn", halves, ["out"], causal=True)[0], expected, 2e-3)


def test_flash_attention_packed_and_unpadded(f):
    qkv = f(1, 5, 3, 2, 4)
    q, k, v = np.moveaxis(qkv, 2, 0)
    close(run_op("flash_attn_qkvpacked", qkv=qkv)[0], attention(q, k, v))
    offsets = np.array([0, 2, 5], "int32")
    lengths = {"cu_seqlens_q": offsets, "cu_seqlens_k": offsets, "max_seqlen_q": 3, "max_seqlen_k": 3}
    (y,) = run_op("flash_attn_unpadded", q=q[0], k=k[0], v=v[0], scale=0.3, causal=True, **lengths)
    for start, end in ((0, 2), (2, 5)):
        close(y[start:end], attention(*(x[:, start:end] for x in (q, k, v)), future(end - start), 0.3)[0])


def test_packed_query_heads_share_keys_with_their_neighbours(f):
    qkv = f(1, 5, 4, 2, 4)
    k, v = (qkv[:, :, n].repeat(2, axis=2) for n in (2, 3))
    close(run_op("flash_attn_qkvpacked", qkv=qkv)[0], attention(qkv[:, :, :2].reshape(1, 5, 4, 4), k, v))


def test_what_paddle_releases_compute_differently_is_refused(f):
    with pytest.raises(ModelioError, match="unequal numbers of queries and keys"):
        run_op("flash_attn", q=f(1, 2, 2, 4), k=f(1, 3, 2, 4), v=f(1, 3, 2, 4), causal=True)
    with pytest.raises(ModelioError, match="position_ids"):
        run_op("fused_rotary_position_embedding", q=f(1, 2, 2, 4), position_ids=np.array([[1, 0]]))
    with pytest.raises(ModelioError, match="quant_max_bound=448"):
        run_op("fused_bias_act", x=f(2, 4), quant_scale=0.5, quant_max_bound=448.0, quant_min_bound=-448.0)


def test_bias_act_dequantises_and_smooths(f):
    x, scales, shift, smooth = np.arange(-4, 4, dtype="int32").reshape(2, 4), f(4), f(4), f(4)
    (y,) = run_op("fused_bias_act", x=x, dequant_scales=scales, shift=shift, smooth=smooth, compute_dtype="fp32")
    close(y, (gelu(x * scales) + shift) * smooth)


def test_residual_layer_norm_without_weights_only_adds_if_it_has_a_residual(f):
    x, settings = f(2, 4), {"epsilon": 1e-5, "residual_alpha": 2.0, "begin_norm_axis": 1, **NO_QUANT}
    close(run_op("fused_bias_residual_layernorm", x=x, **settings)[0], norm(x))
    close(run_op("fused_bias_residual_layernorm", x=x, residual=x, **settings)[0], 3 * x)


def test_batch_norm_fused_with_relu(f):
    x, z, scale, bias, mean, variance = f(2, 3, 3, 4), f(2, 3, 3, 4), f(4), f(4), f(4), f(4) + 2
    settings, rows = {"momentum": 0.75, "epsilon": 1e-5, "act_type": "relu"}, x.reshape(-1, 4)
    normal = norm(rows.T).T.reshape(x.shape) * scale + bias
    operands = {"x": x, "scale": scale, "bias": bias, "mean": mean, "variance": variance}
    y, new_mean, new_variance = run_op("fused_batch_norm_act", results=3, **operands, **settings)
    close(y, np.maximum(normal, 0))
    close(new_mean, 0.75 * mean + 0.25 * rows.mean(0))
    close(new_variance, 0.75 * variance + 0.25 * rows.var(0, ddof=1))
    slots = {name.title(): value for name, value in operands.items()}
    close(run_legacy_op("fused_batch_norm_act", slots, ["Y"], **settings)[0], y)
    close(run_legacy_op("fused_bn_add_activation", slots | {"Z": z}, ["Y"], **settings)[0], np.maximum(normal + z, 0))


def test_unzip_cuts_and_fills_rows():
    operands = {"X": np.array([1, 2, 3, 4], "float32"), "lod": np.array([0, 3, 3, 4])}
    close(run_legacy_op("unzip", operands, ["Y"], len=2)[0], [[1, 2], [0, 0], [4, 0]])


def test_memory_efficient_attention(f):
    q, k, v, bias = f(2, 3, 2, 4), f(2, 5, 2, 4), f(2, 5, 2, 6), f(2, 2, 3, 5)
    settings = {"max_seqlen_q": -1.0, "max_seqlen_k": -1.0, "dropout_p": 0.1, "scale": -1.0, "is_test": True}
    inputs = {"query": q, "key": k, "value": v, "bias": bias}
    (y,) = run_legacy_op("memory_efficient_attention", inputs, ["output"], causal=False, **settings)
    close(y, attention(q, k, v, bias))


def test_softmax_of_the_lower_triangle(f):
    x = f(2, 2, 4, 4)
    close(run_legacy_op("fused_softmax_mask_upper_triangle", {"X": x}, ["Out"])[0], softmax(x + future(4)))


def test_multihead_matmul(f):
    x, w, bias, mask = f(2, 3, 8), f(8, 3, 8), f(3, 8), f(2, 1, 1, 3)
    qkv = (np.einsum("bsi,ino->nbso", x, w) + bias[:, None, None]).reshape(3, 2, 3, 2, 4)
    inputs = {"Input": x, "W": w, "Bias": bias, "BiasQK": mask}
    (y,) = run_legacy_op("multihead_matmul", inputs, ["Out"], alpha=0.4, head_number=2)
    close(y, attention(*qkv, mask, 0.4).reshape(2, 3, 8))


@pytest.mark.parametrize("before", [True, False])
def test_fused_attention(f, before):
    x, w, b, out_w, out_b, scale, cache = f(2, 3, 8), f(3, 2, 4, 8), f(3, 2, 4), f(8, 8), f(8), f(8), f(2, 2, 2, 1, 4)
    inputs = {"X": x, "QKVW": w, "QKVBias": b, "OutLinearW": out_w, "OutLinearBias": out_b, "CacheKV": cache}
    settings = {"pre_layer_norm": before, "epsilon": 1e-5, "ln_epsilon": 1e-5, "is_test": True}
    settings |= {"attn_dropout_rate": 0.5, "attn_dropout_implementation": UPSCALE, "attn_dropout_seed": 0}
    settings |= {"dropout_rate": 0.25, "dropout_implementation": DOWNSCALE}
    (y,) = run_legacy_op("fused_attention", inputs | {"LnScale" if before else "Ln2Scale": scale}, ["Y"], **settings)
    q, *kv = np.einsum("bsi,nhdi->nbshd", norm(x, scale) if before else x, w) + b[:, None, None]
    k, v = np.concatenate([cache.swapaxes(2, 3), kv], 2)
    total = x + (attention(q, k, v).reshape(2, 3, 8) @ out_w + out_b) * 0.75
    close(y, total if before else norm(total, scale))


@pytest.mark.parametrize("before", [True, False])
def test_fused_feedforward(f, before):
    x, w1, b1, w2, scale = f(2, 3, 4), f(4, 6), f(6), f(6, 4), f(4)
    inputs = {"X": x, "Linear1Weight": w1, "Linear1Bias": b1, "Linear2Weight": w2, "Ln1Scale": scale, "Ln2Scale": scale}
    settings = {"pre_layer_norm": before, "act_method": "gelu", "is_test": True}
    for n in (1, 2):
        settings |= {f"ln{n}_epsilon": 1e-5, f"dropout{n}_rate": 0.1, f"dropout{n}_implementation": UPSCALE}
        settings |= {f"dropout{n}_seed": 0, f"dropout{n}_fix_seed": False}
    total = x + gelu((norm(x, scale) if before else x) @ w1 + b1) @ w2
    close(run_legacy_op("fused_feedforward", inputs, ["Out"], **settings)[0], total if before else norm(total, scale))


def test_rotary_embedding_multiplies_by_unit_complex_numbers(f):
    q, positions = f(2, 3, 2, 6), np.array([[2, 0, 1], [1, 1, 0]])
    turns = np.exp(1j * np.arange(3)[:, None, None] / 10000 ** (np.arange(3) / 3))
    close(run_op("fused_rotary_position_embedding", q=q)[0], (q.view("complex64") * turns).view("float64"))
    table = np.tile(turns, 2).astype("complex64")[None]
    operands = {"q": q, "sin": table.imag.copy(), "cos": table.real.copy(), "position_ids": positions}
    turned = (q[..., :3] + 1j * q[..., 3:]) * turns[positions]
    (y,) = run_op("fused_rotary_position_embedding", use_neox_rotary_style=False, **operands)
    close(y, np.concatenate([turned.real, turned.imag], -1))


def test_fused_activations(f):
    x, w, bias = f(3, 8), f(8, 8), f(8)
    gate, value = np.split(x + bias, 2, -1)
    close(run_op("fused_bias_act", x=x, bias=bias, act_method="swiglu")[0], gate / (1 + np.exp(-gate)) * value)
    close(run_op("fused_bias_act", x=x, bias=bias)[0], gelu(x + bias))
    (y,) = run_op("fused_gemm_epilogue", x=x, y=w, bias=bias, trans_x=False, trans_y=True, activation="relu")
    close(y, np.maximum(x @ w.T + bias, 0))
    (y,) = run_legacy_op("fused_dropout_add", {"x": x, "y": x}, ["out"], p=0.25, is_test=True, mode=DOWNSCALE)
    close(y, x * 1.75)
    image, filters = f(2, 3, 4, 4), f(8, 3, 1, 1)
    (y,) = run_op("fused_conv2d_add_act", input=image, filter=filters, bias=bias)
    close(y, np.maximum(np.einsum("nchw,ocij->nohw", image, filters) + bias[:, None, None], 0))


def test_fused_layer_norms(f):
    x, y, w, scale, bias, ids = f(2, 3, 4), f(2, 3, 4), f(4, 4), f(4), f(4), np.array([[[0], [3]]])
    axis = {"epsilon": 1e-5, "begin_norm_axis": 2}
    close(run_op("skip_layernorm", x=x, y=y, scale=scale, bias=bias, **axis)[0], norm(x + y, scale, bias))
    (got,) = run_op("fused_fc_elementwise_layernorm", x=x, w=w, y=y, bias0=bias, x_num_col_dims=2, **axis)
    close(got, norm(x @ w + bias + y))
    (got,) = run_op("fused_embedding_eltwise_layernorm", ids=[ids, ids], embs=[w, w * w], scale=scale, bias=bias)
    close(got, norm((w + w * w)[ids[..., 0]], scale, bias))
    operands = {"x": x, "residual": y, "bias": bias}
    (got,) = run_op("fused_bias_dropout_residual_layer_norm", is_test=True, **operands)
    close(got, norm((x + bias) / 2 + y))
    (got,) = run_op(
        "fused_bias_residual_layernorm", norm_weight=scale, residual_alpha=2.0, **operands, **axis, **NO_QUANT
    )
    close(got, norm(x + bias + 2 * y, scale))


@pytest.mark.parametrize(("dtype", "largest", "arch", "group"), [("int8", 127, 70, -1), ("int4", 7, 80, 64)])
def test_weight_only_linear_undoes_weight_quantize(f, dtype, largest, arch, group):
    x, w, settings = f(2, 128), np.round(f(128, 8) * largest), {"arch": arch, "group_size": group}
    w[::64] = largest
    packed, scale = run_op("weight_quantize", 2, x=w / 64, algo=f"weight_only_{dtype}", **settings)
    (y,) = run_op("weight_only_linear", x=x, weight=packed, weight_scale=scale, weight_dtype=dtype, **settings)
    close(y, x @ w / 64)


def test_quant_linear_is_exact_on_its_own_grid(f):
    x, w = np.round(f(2, 4) * 127) / 127 * 2, (f(4, 3) * 127).astype("int8")
    (y,) = run_legacy_op("quant_linear", {"x": x, "w": w}, ["out"], scale_in=0.5, scale_weights=[1.0, 2.0, 4.0])
    close(y, x @ (w / 127 / [1, 2, 4]))


def test_bad_data_fails_the_run(f):
    with pytest.raises(ModelioError, match="label is not one of the classes"):
        run_op("cross_entropy_with_softmax", 2, input=f(2, 3), label=np.array([[0], [-1]]))
    with pytest.raises(ModelioError, match="not between 0 and 1"):
        run_op("bce_loss", input=f(2, 3) + 2, label=f(2, 3))
    with pytest.raises(ModelioError, match="has 3 channels, but its filter takes 2"):
        run_op("conv2d", input=f(1, 3, 4, 4), filter=f(4, 2, 1, 1))

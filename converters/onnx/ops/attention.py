"""Fused attention ops, spelled out."""

from __future__ import annotations

from typing import Literal

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.lowering.rules import rule
from modelio.converters.onnx.ops.fused import add_bias, normalized
from modelio.converters.onnx.ops.normalization import DropoutMode, drop, widened

_SWAP_HEADS = [0, 2, 1, 3]  # between [batch, step, head, feature] and [batch, head, step, feature]
_RANDOM_STATE = ("fixed_seed_offset", "rng_name")


def _repeat_heads(x: Tensor, count: g.Size) -> Tensor:
    """Grouped-query attention shares each key head among consecutive query heads."""
    heads = g.dim(x, 1)
    return x if heads == count else g.gather(x, g.arange(count) * heads / count, 1)


def _weights(q: Tensor, k: Tensor, scale: float | None, bias: Tensor | None, visible: Tensor | None = None) -> Tensor:
    """Attention weights, of operands with heads before steps."""
    factor = 1 / g.op("Sqrt", g.cast(g.dim(q, 3), q.dtype)) if scale is None else scale
    scores = add_bias((q * factor) @ g.transpose(_repeat_heads(k, g.dim(q, 1)), [0, 1, 3, 2]), bias)
    return g.op("Softmax", scores if visible is None else g.where(visible, scores, g.lowest(q.dtype)), axis=-1)


def _attend(
    qkv: list[Tensor], scale: float | None, bias: Tensor | None, visible: Tensor | None, dropout: float, is_test: bool
) -> Tensor:
    """Attention over operands with steps before heads."""
    q, k, v = (g.transpose(widened(x), _SWAP_HEADS) for x in qkv)
    weights = drop(_weights(q, k, scale, bias, visible), dropout, is_test, "upscale_in_train")[0]
    return g.cast(g.transpose(weights @ _repeat_heads(v, g.dim(q, 1)), _SWAP_HEADS), qkv[0].dtype)


def _not_after(queries: g.Size, keys: g.Size) -> Tensor:
    return g.arange(keys) <= g.unsqueeze(g.arange(queries), 1)


_UNEQUAL = "causal flash attention over unequal numbers of queries and keys is not implemented"


@rule("flash_attn", lod="keeps", ignore=_RANDOM_STATE)
def flash_attention(
    q: Tensor, k: Tensor, v: Tensor, attn_mask: Tensor | None, *, dropout: float, causal: bool, is_test: bool
) -> Tensor:
    visible = None
    if causal:  # releases of the GPU library disagree on which corner a rectangular mask starts from
        q = g.guard(q, g.equal(g.scalar(g.dim(q, 1)), g.dim(k, 1)), _UNEQUAL)
        visible = _not_after(g.dim(q, 1), g.dim(k, 1))
    return _attend([q, k, v], None, attn_mask, visible, dropout, is_test)


def _unpack(qkv: Tensor) -> list[Tensor]:
    """The third axis from the end holds the query groups, then the keys, then the values."""
    axis = qkv.rank - 3
    *outer, groups, heads, features = g.dims(qkv, least=3)
    q = g.reshape(g.narrow(qkv, axis, 0, -2), [*outer, (groups - 2) * heads, features])
    return [q, g.gather(qkv, -2, axis), g.gather(qkv, -1, axis)]


@rule("flash_attn_qkvpacked", lod="keeps", ignore=_RANDOM_STATE)
def flash_attention_packed(
    qkv: Tensor, attn_mask: Tensor | None, *, dropout: float, causal: bool, is_test: bool
) -> Tensor:
    q, k, v = _unpack(qkv)
    return flash_attention(q, k, v, attn_mask, dropout=dropout, causal=causal, is_test=is_test)


@rule("flash_attn_unpadded", lod="keeps", ignore=(*_RANDOM_STATE, "max_seqlen_q", "max_seqlen_k"))
def flash_attention_unpadded(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    *,
    scale: float,
    dropout: float,
    causal: bool,
    is_test: bool,
) -> Tensor:
    def sequence_of_each_row(x: Tensor, offsets: Tensor) -> Tensor:
        return g.reduce("Sum", g.cast(g.unsqueeze(g.arange(g.dim(x, 0)), 1) >= g.cast(offsets, "int64"), "int64"), 1)

    visible = g.equal(g.unsqueeze(sequence_of_each_row(q, cu_seqlens_q), 1), sequence_of_each_row(k, cu_seqlens_k))
    if causal:
        q = g.guard(q, g.equal(cu_seqlens_q, cu_seqlens_k), _UNEQUAL)
        visible = visible & _not_after(g.dim(q, 0), g.dim(k, 0))
    return g.squeeze(_attend([g.unsqueeze(x, 0) for x in (q, k, v)], scale, None, visible, dropout, is_test), 0)


@rule("memory_efficient_attention", lod="keeps", ignore=("max_seqlen_q", "max_seqlen_k"))
def memory_efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    *,
    causal: bool,
    dropout_p: float,
    scale: float,
    is_test: bool,
) -> Tensor:
    visible = _not_after(g.dim(query, 1), g.dim(key, 1)) if causal else None
    return _attend([query, key, value], None if scale < 0 else scale, bias, visible, dropout_p, is_test)


@rule("fused_softmax_mask", lod="keeps")
def softmax_mask(x: Tensor, mask: Tensor) -> Tensor:
    return g.op("Softmax", add_bias(x, mask), axis=-1)


@rule("fused_softmax_mask_upper_triangle", lod="keeps")
def softmax_upper_triangle(X: Tensor) -> Tensor:
    return g.op("Softmax", g.where(_not_after(g.dim(X, -2), g.dim(X, -1)), X, g.lowest(X.dtype)), axis=-1)


def _project_heads(x: Tensor, weight: Tensor, bias: Tensor | None, heads: g.Size) -> list[Tensor]:
    """Queries, keys and values with heads before steps, from a weight of shape [features, 3 * width]."""
    packed = add_bias(x @ weight, bias and g.reshape(bias, [-1]))
    packed = g.reshape(packed, [*g.dims(x)[:2], 3, heads, g.scalar(g.dim(weight, 1)) / (3 * heads)])
    return [g.transpose(g.gather(packed, n, 2), _SWAP_HEADS) for n in range(3)]


def _merge_heads(x: Tensor) -> Tensor:
    batch, heads, steps, features = g.dims(x, rank=4)
    return g.reshape(g.transpose(x, _SWAP_HEADS), [batch, steps, heads * features])


@rule("multihead_matmul", lod="keeps")
def multihead_matmul(
    input: Tensor, w: Tensor, bias: Tensor, bias_qk: Tensor | None, *, alpha: float, head_number: int
) -> Tensor:
    q, k, v = _project_heads(input, g.op("Flatten", w, axis=1), bias, head_number)
    return _merge_heads(_weights(q, k, alpha, bias_qk) @ v)


@rule(
    "fused_attention",
    lod="keeps",
    ignore=("attn_dropout_fix_seed", "attn_dropout_seed", "dropout_fix_seed", "dropout_seed"),
)
def fused_attention(
    x: Tensor,
    ln_scale: Tensor | None,
    ln_bias: Tensor | None,
    qkv_weight: Tensor,
    qkv_bias: Tensor | None,
    cache_kv: Tensor | None,
    src_mask: Tensor | None,
    out_linear_weight: Tensor,
    out_linear_bias: Tensor | None,
    ln_scale_2: Tensor | None,
    ln_bias_2: Tensor | None,
    *,
    pre_layer_norm: bool,
    epsilon: float,
    attn_dropout_rate: float,
    is_test: bool,
    attn_dropout_implementation: DropoutMode,
    dropout_rate: float,
    dropout_implementation: DropoutMode,
    ln_epsilon: float,
    num_heads: int = -1,
    transpose_qkv_wb: bool = False,
    add_residual: bool = True,
    ring_id: Literal[-1] = -1,  # noqa: ARG001
) -> tuple[Tensor | None, ...]:
    """Only the last two results are given: the others are kept for the gradient."""
    heads = num_heads if transpose_qkv_wb else g.dim(qkv_weight, 1)
    weight = qkv_weight if transpose_qkv_wb else g.transpose(g.op("Flatten", qkv_weight, axis=3), [1, 0])
    source = normalized(x, ln_scale, ln_bias, epsilon) if pre_layer_norm else x
    q, k, v = _project_heads(source, weight, qkv_bias, heads)
    if cache_kv is not None:
        k, v = (g.concat([g.gather(cache_kv, n), new], 2) for n, new in enumerate((k, v)))
    weights = drop(_weights(q, k, None, src_mask), attn_dropout_rate, is_test, attn_dropout_implementation)[0]
    y = add_bias(_merge_heads(weights @ v) @ out_linear_weight, out_linear_bias)
    y = add_bias(drop(y, dropout_rate, is_test, dropout_implementation)[0], x if add_residual else None)
    y = y if pre_layer_norm else normalized(y, ln_scale_2, ln_bias_2, ln_epsilon)
    return *[None] * 18, g.stack([k, v], 0), y


@rule("fused_rotary_position_embedding", lod="keeps")
def rotary_embedding(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    sin: Tensor | None,
    cos: Tensor | None,
    position_ids: Tensor | None,
    *,
    use_neox_rotary_style: bool,
    time_major: bool,
    rotary_emb_base: float,
) -> tuple[Tensor | None, ...]:
    """What Paddle calls the NeoX style rotates neighbouring features; the other rotates the two halves."""
    steps, width, dtype = g.dim(q, 0 if time_major else 1), g.dim(q, 3), widened(q).dtype
    features = g.arange(width)
    if sin is None or cos is None:
        if position_ids:  # older kernels ignore them here, and newer ones do not
            g.refuse("its operand 'position_ids' is implemented only with 'sin' and 'cos'")
        exponents = g.cast(features / 2 * 2, dtype) / g.cast(width, dtype)
        angles = g.unsqueeze(g.arange(steps, dtype=dtype), 1) / g.op("Pow", g.const(rotary_emb_base, dtype), exponents)
        sin, cos = g.op("Sin", angles), g.op("Cos", angles)
    positions = position_ids or g.unsqueeze(g.arange(steps), 0)
    positions = g.transpose(positions, [1, 0]) if time_major else positions
    sines, cosines = (g.unsqueeze(g.gather(g.reshape(g.cast(t, dtype), [-1, width]), positions), 2) for t in (sin, cos))
    partners = features + 1 - features % 2 * 2 if use_neox_rotary_style else (features + width // 2) % width
    sines = g.where(features < partners, -sines, sines)
    return tuple(
        x and g.cast(widened(x) * cosines + g.gather(widened(x), partners, 3) * sines, x.dtype) for x in (q, k, v)
    )

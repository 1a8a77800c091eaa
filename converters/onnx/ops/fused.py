"""Fused feed-forward, normalisation and convolution ops, spelled out. ONNX Runtime fuses them again where it pays."""

from __future__ import annotations

from typing import Literal

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library.windows import Layout, PaddingAlgorithm, channels_last
from modelio.converters.onnx.lowering.rules import rule
from modelio.converters.onnx.ops.convolution import conv
from modelio.converters.onnx.ops.elementwise import align
from modelio.converters.onnx.ops.normalization import DropoutMode, drop, layer_norm, root_mean_square_norm
from modelio.converters.onnx.ops.quantization import RoundType, round_half_away


def add_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + g.cast(bias, x.dtype)


def normalized(x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float, axis: int = -1) -> Tensor:
    return layer_norm(x, scale, bias, epsilon=epsilon, begin_norm_axis=axis)[0]


def _activate(x: Tensor, name: str, gelu_form: str = "none") -> Tensor:
    if name in ("", "none", "identity"):
        return x
    if name == "gelu":
        return g.op("Gelu", x, approximate=gelu_form)
    if name in ("swish", "silu"):
        return x * g.op("Sigmoid", x)
    if name not in ("relu", "sigmoid", "tanh"):
        g.refuse(f"the activation {name!r} is not implemented")
    return g.op(name.title(), x)


def _to_int8(x: Tensor, factor: Tensor | float, round_type: int, low: float, high: float) -> Tensor:
    if high > 127 or low < -128:  # a bound of 448 asks for float8
        g.refuse(f"quant_min_bound={low} and quant_max_bound={high} are not implemented, only bounds within int8")
    x = g.cast(x, "float32") * factor
    return g.cast(g.clip(round_half_away(x) if round_type else g.op("Round", x), low, high), "int8")


@rule(
    "fused_feedforward",
    lod="keeps",
    ignore=tuple(f"dropout{n}_{setting}" for n in (1, 2) for setting in ("seed", "fix_seed", "seed_val")),
)
def feedforward(
    x: Tensor,
    linear1_weight: Tensor,
    linear1_bias: Tensor | None,
    linear2_weight: Tensor,
    linear2_bias: Tensor | None,
    ln1_scale: Tensor | None,
    ln1_bias: Tensor | None,
    ln2_scale: Tensor | None,
    ln2_bias: Tensor | None,
    *,
    pre_layer_norm: bool,
    ln1_epsilon: float,
    ln2_epsilon: float,
    act_method: Literal["relu", "gelu"],
    dropout1_prob: float,
    dropout2_prob: float,
    dropout1_implementation: DropoutMode,
    dropout2_implementation: DropoutMode,
    is_test: bool,
    add_residual: bool = True,
    ring_id: Literal[-1] = -1,  # noqa: ARG001
) -> Tensor:
    y = normalized(x, ln1_scale, ln1_bias, ln1_epsilon) if pre_layer_norm else x
    y = _activate(add_bias(y @ linear1_weight, linear1_bias), act_method)
    y = add_bias(drop(y, dropout1_prob, is_test, dropout1_implementation)[0] @ linear2_weight, linear2_bias)
    y = add_bias(drop(y, dropout2_prob, is_test, dropout2_implementation)[0], x if add_residual else None)
    return y if pre_layer_norm else normalized(y, ln2_scale, ln2_bias, ln2_epsilon)


@rule("fused_bias_act", lod="keeps")
def bias_act(
    x: Tensor,
    bias: Tensor | None,
    dequant_scales: Tensor | None,
    shift: Tensor | None,
    smooth: Tensor | None,
    *,
    act_method: Literal["gelu", "relu", "geglu", "swiglu"],
    compute_dtype: Literal["default", "fp32", "fp16", "bf16"],
    quant_scale: float,
    quant_round_type: RoundType,
    quant_max_bound: float,
    quant_min_bound: float,
) -> Tensor:
    if dequant_scales:
        dtype = {"fp16": "float16", "bf16": "bfloat16"}.get(compute_dtype, "float32")
        x = g.cast(g.cast(x, "float32") * dequant_scales, dtype)
    y = add_bias(x, bias)
    if act_method in ("geglu", "swiglu"):
        gate, value = g.ops("Split", 2, y, axis=-1, num_outputs=2)
        y = _activate(gate, "gelu" if act_method == "geglu" else "swish") * value
    else:
        y = _activate(y, act_method)
    if (shift is None) != (smooth is None):
        g.refuse("its operands 'shift' and 'smooth' are implemented only together")
    y = (y + shift) * smooth if shift and smooth else y
    if quant_scale <= 0:
        return y
    return _to_int8(y, quant_max_bound * quant_scale, quant_round_type, quant_min_bound, quant_max_bound)


@rule("fused_bias_dropout_residual_layer_norm", lod="keeps", ignore=("dropout_fix_seed", "dropout_seed"))
def bias_dropout_residual_layer_norm(
    x: Tensor,
    residual: Tensor,
    bias: Tensor | None,
    ln_scale: Tensor | None,
    ln_bias: Tensor | None,
    *,
    dropout_rate: float,
    is_test: bool,
    dropout_implementation: DropoutMode,
    ln_epsilon: float,
) -> tuple[Tensor, Tensor, Tensor]:
    dropped, mask = drop(add_bias(x, bias), dropout_rate, is_test, dropout_implementation)
    return normalized(dropped + residual, ln_scale, ln_bias, ln_epsilon), dropped + residual, mask


@rule("fused_bias_residual_layernorm", lod="keeps")
def bias_residual_layer_norm(
    x: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    *,
    epsilon: float,
    residual_alpha: float,
    begin_norm_axis: int,
    quant_scale: float,
    quant_round_type: RoundType,
    quant_max_bound: float,
    quant_min_bound: float,
) -> tuple[Tensor, Tensor]:
    total = x if residual is None else add_bias(x + residual * residual_alpha, bias)
    if residual is None and bias is not None:
        g.refuse("its operand 'bias' is implemented only with a 'residual'")
    if residual and norm_weight is None and norm_bias is None:
        return total, total
    y = normalized(total, norm_weight, norm_bias, epsilon, begin_norm_axis)
    if quant_scale > 0:
        y = _to_int8(y, quant_max_bound * quant_scale, quant_round_type, quant_min_bound, quant_max_bound)
    return y, total


@rule("fused_rms_norm_quant", lod="keeps")
def bias_residual_rms_norm(
    x: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    norm_weight: Tensor,
    norm_bias: Tensor | None,
    *,
    epsilon: float,
    begin_norm_axis: int,
    quant_scale: float,
    quant_round_type: RoundType,
    quant_max_bound: float,
    quant_min_bound: float,
) -> tuple[Tensor, Tensor, Tensor]:
    total, axis = x if residual is None else add_bias(x + residual, bias), g.axis_of(x, begin_norm_axis)
    if residual is None and bias is not None:
        g.refuse("its operand 'bias' is implemented only with a 'residual'")
    y, inverse = root_mean_square_norm(total, norm_weight, epsilon, axis)
    y = add_bias(y, norm_bias and g.reshape(norm_bias, g.dims(x)[axis:]))
    if quant_scale > 0:
        y = _to_int8(y, quant_max_bound * quant_scale, quant_round_type, quant_min_bound, quant_max_bound)
    return y if quant_scale > 0 else g.cast(y, x.dtype), total, inverse


@rule("fused_rms_norm_ext", "fast_rms_norm", lod="keeps")
def last_axis_rms_norm(x: Tensor, scale: Tensor, *, epsilon: float) -> Tensor:
    return g.cast(root_mean_square_norm(x, scale, epsilon, x.rank - 1)[0], scale.dtype)


@rule("fused_dropout_add", lod="keeps", ignore=("seed_tensor",))
def dropout_add(
    x: Tensor, y: Tensor, *, p: float, is_test: bool, mode: DropoutMode, seed: int, fix_seed: bool
) -> Tensor:
    return drop(x, p, is_test, mode, seed if fix_seed else None)[0] + y


@rule("fused_gemm_epilogue", lod="keeps")
def gemm_epilogue(
    x: Tensor, y: Tensor, bias: Tensor, *, trans_x: bool, trans_y: bool, activation: Literal["none", "relu", "gelu"]
) -> Tensor:
    product = (g.move_axis(x, 0, -1) if trans_x else x) @ (g.transpose(y, [1, 0]) if trans_y else y)
    return _activate(product + bias, activation, gelu_form="tanh")


@rule("fused_elemwise_activation", "fused_elemwise_add_activation", lod="keeps", ignore=("save_intermediate_out",))
def elementwise_activation(
    x: Tensor, y: Tensor, *, functor_list: list[str], axis: int, scale: float
) -> tuple[Tensor, Tensor]:
    """`functor_list` is the outer function and then the inner one."""
    kinds = {"elementwise_add": "Add", "elementwise_mul": "Mul"}

    def unary(name: str, a: Tensor) -> Tensor:
        return a * scale if name == "scale" else _activate(a, name, gelu_form="tanh")

    def binary(name: str, a: Tensor, b: Tensor) -> Tensor:
        if axis != -1:
            a, b = align(a, b, axis=axis), align(b, a, axis=axis)
        return g.op(kinds[name], a, b)

    outer, inner = functor_list
    if (outer in kinds) == (inner in kinds):
        g.refuse(f"functor_list={functor_list} is not implemented")
    if outer in kinds:
        return binary(outer, x, unary(inner, y)), unary(inner, y)
    return unary(outer, binary(inner, x, y)), binary(inner, x, y)


@rule("skip_layernorm", lod="keeps")
def skip_layer_norm(
    x: Tensor, y: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, begin_norm_axis: int
) -> Tensor:
    return normalized(x + y, scale, bias, epsilon, begin_norm_axis)


@rule("fused_embedding_eltwise_layernorm", lod="keeps")
def embeddings_layer_norm(
    ids: list[Tensor], embs: list[Tensor], bias: Tensor, scale: Tensor, *, epsilon: float
) -> Tensor:
    rows = [g.gather(table, g.reshape(index, g.dims(index)[:2])) for index, table in g.in_step(ids, embs)]
    return normalized(sum(rows[1:], rows[0]), scale, bias, epsilon)


@rule("fused_fc_elementwise_layernorm", lod="keeps")
def fc_add_layer_norm(
    x: Tensor,
    w: Tensor,
    y: Tensor,
    bias0: Tensor | None,
    scale: Tensor | None,
    bias1: Tensor | None,
    *,
    x_num_col_dims: int,
    activation_type: Literal["", "relu"],
    epsilon: float,
    begin_norm_axis: int,
) -> Tensor:
    rows = g.reshape(x, [*g.dims(x)[:x_num_col_dims], g.dim(w, 0)])
    return normalized(_activate(add_bias(rows @ w, bias0), activation_type) + y, scale, bias1, epsilon, begin_norm_axis)


@rule("fused_conv2d_add_act", lod="keeps")
def conv_add_act(
    input: Tensor,
    filter: Tensor,
    bias: Tensor | None,
    residual_data: Tensor | None,
    *,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: PaddingAlgorithm,
    dilations: list[int],
    groups: int,
    data_format: Layout,
    activation: str,
    split_channels: list[int],
    fuse_alpha: float,
) -> tuple[Tensor, list[Tensor] | None]:
    if channels_last(data_format):  # the passes that make it may or may not have transposed the filter
        g.refuse(f"data_format={data_format!r} is not implemented")
    y = conv(
        input,
        filter,
        bias and g.reshape(bias, [-1]),
        strides=strides,
        paddings=paddings,
        padding_algorithm=padding_algorithm,
        dilations=dilations,
        groups=groups,
        data_format=data_format,
    )
    y = add_bias(y, residual_data)
    y = g.op("LeakyRelu", y, alpha=fuse_alpha) if activation == "leaky_relu" else _activate(y, activation)
    return y, g.split(y, split_channels, 1) if split_channels else None

"""Legacy pooling, normalisation, losses, quantisation and fused ops."""

from __future__ import annotations

from modelio.converters.normalize.upgrade import row, upgrade
from modelio.converters.normalize.upgrade.legacy_op import LegacyOp
from modelio.errors import UnsupportedError

_UNPOOL = {"names": {"padding": "paddings"}, "ignore": ("unpooling_type",)}
row("unpool", generations=(2,), **_UNPOOL)
row("unpool", generations=(1,), fixed={"output_size": [0, 0], "data_format": "NCHW"}, **_UNPOOL)
row("conv2d_fusion", to="fused_conv2d_add_act")


@upgrade("rms_norm")
def rms_norm(op: LegacyOp) -> None:
    """Paddle 3.3 gave the name to another op."""
    op.become("fused_rms_norm_quant" if "norm_weight" in op.desc.inputs else "rms_norm")


@upgrade("pool2d", "pool3d", generations=(1,))
def pool(op: LegacyOp) -> None:
    """1.x divides an inclusive average by the whole window, even where that reaches past the padding."""
    kernel, strides, paddings = op.attr("ksize"), op.attr("strides"), op.attr("paddings")
    is_inclusive = op.attr("pooling_type") == "avg" and not any(
        map(op.attr, ("exclusive", "adaptive", "global_pooling"))
    )
    may_overhang = (
        op.attr("ceil_mode")
        or op.attr("padding_algorithm") != "EXPLICIT"
        or len(paddings) != len(kernel)
        or any(stride > 1 and size > 1 + 2 * pad for size, stride, pad in zip(kernel, strides, paddings))
    )
    if is_inclusive and may_overhang:
        settings = {
            name: op.attr(name) for name in ("strides", "paddings", "ceil_mode", "padding_algorithm", "data_format")
        }
        op.set("Out", op.emit("legacy.whole_window_average", x=op.input("X"), kernel_size=kernel, **settings))
    else:
        op.become()


@upgrade("batch_norm", "sync_batch_norm")
def batch_norm(op: LegacyOp) -> None:
    to = "legacy.batch_norm" if op.optional("MomentumTensor") else "batch_norm"
    layout = "data_layout" if op.optional("MomentumTensor") else "data_format"
    # sync_batch_norm has no legacy signature to supply the attributes that a file leaves out.
    defaults = {"momentum": 0.9, "epsilon": 1e-5, "is_test": False, "use_global_stats": False}
    settings = {name: op.attr(name, value) for name, value in (defaults | {"trainable_statistics": False}).items()}
    op.become(to, {"out": "Y"}, **settings, **{layout: op.attr("data_layout", "NCHW")})


@upgrade("inplace_abn")
def inplace_abn(op: LegacyOp) -> None:
    op.ignore("use_sync_bn")
    batch_norm(op)
    activation, alpha, y = op.attr("activation"), op.attr("alpha"), op.results["Y"][0]
    if activation in ("leaky_relu", "leaky-relu"):
        op.set("Y", op.emit("leaky_relu", x=y, negative_slope=alpha))
    elif activation == "elu":
        op.set("Y", op.emit("elu", x=y, alpha=alpha))
    elif activation not in ("", "identity"):
        raise UnsupportedError(f"activation={activation!r} is not implemented")


@upgrade("sigmoid_cross_entropy_with_logits", generations=(2,))
def sigmoid_cross_entropy(op: LegacyOp) -> None:
    """2.x applies pos_weight to log(1 + exp(-|x|)), and 3.x to log(1 + exp(-x))."""
    if not op.has_older("pos_weight"):
        op.become()
        return
    weight = op.optional("pos_weight")
    op.become(pos_weight=None)
    if weight:
        common = {name: op.attr(name) for name in ("normalize", "ignore_index")}
        common |= {"x": op.emit("abs", x=op.input("X")), "label": op.input("Label")}
        weighted, plain = (op.emit(op.type, pos_weight=factor, **common) for factor in (weight, None))
        op.set("Out", op.emit("add", x=op.results["Out"][0], y=op.emit("subtract", x=weighted, y=plain)))


@upgrade("layer_norm", generations=(1,))
def layer_norm(op: LegacyOp) -> None:
    op.become()
    for slot in ("Mean", "Variance"):
        op.set(slot, *(op.emit("reshape", x=statistic, shape=[-1]) for statistic in op.results.get(slot, ())))


@upgrade(
    "fake_quantize_abs_max",
    "fake_channel_wise_quantize_abs_max",
    "fake_quantize_range_abs_max",
    "fake_quantize_moving_average_abs_max",
    "fake_quantize_dequantize_moving_average_abs_max",
    generations=(1,),
)
def fake_quantize(op: LegacyOp) -> None:
    """1.x rounds halves to even, like round_type=0, but has no level below minus the scale."""
    scale = op.optional("InScale")
    if scale is None:
        op.become(round_type=0)
    elif op.attr("is_test"):
        lowest = op.emit("scale", x=scale, scale=-1.0)
        op.become(x=op.emit("maximum", x=op.input("X"), y=lowest), round_type=0)
    else:
        op.become()


@upgrade("quantize_linear", "dequantize_linear")
def linear_quantization(op: LegacyOp) -> None:
    if op.attr("is_test"):
        op.ignore("moving_rate")
    largest = 2 ** (op.attr("bit_length") - 1) - 1
    op.become(qmin=op.attr("qmin", -largest - 1), qmax=op.attr("qmax", largest))

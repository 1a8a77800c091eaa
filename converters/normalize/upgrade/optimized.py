"""Legacy ops as Paddle's deployment tools leave them: fused for oneDNN, or with weights stored as integers."""

from __future__ import annotations

from modelio.converters.canonical.ir import Value, constant
from modelio.converters.normalize import onednn
from modelio.converters.normalize.upgrade import upgrade
from modelio.converters.normalize.upgrade.legacy_op import LegacyOp
from modelio.errors import UnsupportedError
from modelio.model import dtypes
from modelio.signatures import snake_case, traits


@upgrade(*onednn.FUSED, generations=(2,))
def fused(op: LegacyOp) -> None:
    arguments: onednn.Arguments = {snake_case(slot): op.optional(slot) for slot in op.desc.inputs}
    attrs = {name.lower(): name for name in op.attr_names()}
    arguments |= {lower: op.peek(name) for lower, name in attrs.items()}
    result = onednn.expand_fused(op, op.type, arguments)
    op.ignore(*(name for lower, name in attrs.items() if lower not in arguments))
    op.set("Output" if "Output" in op.desc.outputs else "Out", result)


def finish(op: LegacyOp) -> None:
    """Apply what the optimiser folded into an ordinary op, once the op's own upgrade has run."""
    arguments = {name: op.attr(name) for name in onednn.EPILOGUE if op.is_unread(name)}
    if arguments.get("fuse_with_relu") and not (op.desc.attr("use_mkldnn") or op.desc.attr("use_onednn")):
        raise UnsupportedError("fuse_with_relu=True is not implemented outside oneDNN, as in Paddle")
    slot = traits.main_result(op.results)
    if arguments and slot and len(op.results[slot]) == 1:
        op.set(slot, onednn.epilogue(op, op.results[slot][0], arguments))


@upgrade("conv2d", "conv3d", "depthwise_conv2d", "conv2d_transpose", "depthwise_conv2d_transpose")
def convolution(op: LegacyOp) -> None:
    """The optimiser may give it a bias, and a tensor to add."""
    op.become(filter=float_weight(op, "Filter", channel_axis=0))
    if op.desc.inputs.get("Bias"):
        layout, axes = op.attr("data_format", "NCHW"), len(op.attr("strides"))
        op.set("Output", onednn.with_bias(op, op.results["Output"][0], op.input("Bias"), layout, axes))
    if op.desc.inputs.get("ResidualData") and op.attr("fuse_residual_connection", False):
        op.set("Output", op.emit("add", x=op.results["Output"][0], y=op.input("ResidualData")))
    if op.desc.attr("fuse_relu") and op.desc.attr("use_mkldnn") and not op.desc.attr("fuse_activation"):
        op.ignore("fuse_relu")
        op.set("Output", op.emit("relu", x=op.results["Output"][0]))


@upgrade("mul", "matmul_v2")
def product(op: LegacyOp) -> None:
    op.become(y=float_weight(op, "Y", channel_axis=-1))


def float_weight(op: LegacyOp, slot: str, channel_axis: int) -> Value:
    """The weight of a layer, which PaddleSlim may have stored as integers for Paddle Lite.

    With scales among the op's attributes, it stands for their product. Without, a later op applies them.
    """
    weight = op.input(slot)
    scale_name = f"{weight.param}_quant_scale"
    scales = op.attr(scale_name, None)
    op.ignore("quantize_weight_bits")
    stored = op.scope.stored_dtype(weight)
    computed_as = op.scope.declared(op.origin.variable).dtype or "float32"
    if stored not in ("int8", "int16") or not dtypes.is_float(computed_as):
        return weight
    whole = op.emit("cast", x=weight, dtype=computed_as)
    if scales is None:
        if str(op.desc.attr("quantization_type")).startswith("post_weight"):
            raise UnsupportedError(f"its weight is stored as {stored}, but it has no attribute {scale_name!r}")
        return whole
    if not all(isinstance(scale, float) for scale in scales):
        raise UnsupportedError(
            f"the scales of its {stored} weight were saved as whole numbers, which lost them. Paddle does that when "
            "they are NumPy's float32; quantize the float model again with `modelio quantize --weights-only`"
        )
    shape = [1] * len(weight.shape or (1,))
    shape[channel_axis] = len(scales)
    factors = op.emit("reshape", x=constant(scales, computed_as), shape=shape)
    return op.emit("multiply", x=whole, y=factors)

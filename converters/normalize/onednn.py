"""Ops as the CPU predictor's optimiser leaves them for oneDNN: a plain op, with its neighbours folded into attributes.

Both forms of program use the same attributes, apart from letter case. They are given here in lower case.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from modelio.converters.canonical.emit import Emitter
from modelio.converters.canonical.ir import Value
from modelio.errors import UnsupportedError

Arguments: TypeAlias = dict[str, Any]  # operands and attributes; each function takes out those that it applies

# At these values an attribute does nothing. The scales belong to int8 kernels.
_NEUTRAL = {
    **dict.fromkeys(("scale_in", "scale_out", "scale_x", "scale_y", "scale_data", "fused_output_scale"), (1,)),
    **dict.fromkeys(("fuse_relu", "fuse_with_relu", "fuse_residual_connection"), (False,)),
    "fuse_relu_before_depthwise_conv": (False,),
    **dict.fromkeys(("fuse_alpha", "fuse_beta", "shift_data"), (0,)),
    **dict.fromkeys(("fuse_activation", "output_data_type"), ("",)),
    **dict.fromkeys(("fused_reshape2_shape", "fused_unsqueeze2_axes"), ([],)),
    "force_fp32_output": (False, True),
    "scale_in_eltwise": (0, 1),
    "scale_weights": ([1],),
}
# What PIR's oneDNN ops have beyond their plain twins, from the legacy ops that their kernels were written for.
LEGACY_DEFAULTS = {"beta": 1, "data_format": "AnyLayout", "threshold": 6}
EPILOGUE = (
    "fuse_activation",
    "fuse_alpha",
    "fuse_beta",
    "fuse_with_relu",
    "fused_output_scale",
    "fused_reshape2_shape",
    "fused_unsqueeze2_axes",
)


def is_neutral(name: str, value: Any) -> bool:
    return value in _NEUTRAL.get(name.lower(), ())


def _relu(e: Emitter, x: Value, alpha: float, _: float) -> Value:
    return e.emit("leaky_relu", x=x, negative_slope=alpha) if alpha else e.emit("relu", x=x)


def _swish(e: Emitter, x: Value, alpha: float, _: float) -> Value:
    return e.emit("multiply", x=x, y=e.emit("sigmoid", x=e.emit("scale", x=x, scale=alpha)))


_ACTIVATIONS: dict[str, Callable[[Emitter, Value, float, float], Value]] = {
    "abs": lambda e, x, *_: e.emit("abs", x=x),
    "clip": lambda e, x, alpha, beta: e.emit("clip", x=x, min=alpha, max=beta),
    "gelu": lambda e, x, *_: e.emit("gelu", x=x),
    "gelu_erf": lambda e, x, *_: e.emit("gelu", x=x),
    "gelu_tanh": lambda e, x, *_: e.emit("gelu", x=x, approximate=True),
    "hard_sigmoid": lambda e, x, alpha, beta: e.emit("hardsigmoid", x=x, slope=alpha, offset=beta),
    "hard_swish": lambda e, x, *_: e.emit("hardswish", x=x),
    "leaky_relu": _relu,
    "mish": lambda e, x, *_: e.emit("mish", x=x, **{"lambda": 20.0}),
    "relu": _relu,
    "relu6": lambda e, x, *_: e.emit("relu6", x=x),
    "sigmoid": lambda e, x, *_: e.emit("sigmoid", x=x),
    "sqrt": lambda e, x, *_: e.emit("sqrt", x=x),
    "swish": _swish,
    "tanh": lambda e, x, *_: e.emit("tanh", x=x),
}


def epilogue(e: Emitter, y: Value, arguments: Arguments) -> Value:
    """Apply what was folded in after the op that gave y."""
    activation = arguments.pop("fuse_activation", "")
    alpha, beta = arguments.pop("fuse_alpha", 0.0), arguments.pop("fuse_beta", 0.0)
    if arguments.pop("fuse_with_relu", False):
        y = e.emit("relu", x=y)
    if activation:
        if activation not in _ACTIVATIONS:
            raise UnsupportedError(f"fuse_activation={activation!r} is not implemented")
        y = _ACTIVATIONS[activation](e, y, alpha, beta)
    if (factor := arguments.pop("fused_output_scale", 1)) != 1:
        y = e.emit("scale", x=y, scale=factor)
    if axes := arguments.pop("fused_unsqueeze2_axes", None):
        y = e.emit("unsqueeze", x=y, axis=axes)
    return _reshaped(e, y, arguments.pop("fused_reshape2_shape", None))


def _reshaped(e: Emitter, x: Value, shape: list[int] | None) -> Value:
    return e.emit("reshape", x=x, shape=shape) if shape else x


def _transposed(e: Emitter, x: Value, perm: list[int] | None) -> Value:
    return e.emit("transpose", x=x, perm=perm) if perm else x


def _plus(e: Emitter, y: Value, residual: Value | None) -> Value:
    return e.emit("add", x=y, y=residual) if residual else y


def with_bias(e: Emitter, y: Value, bias: Value | None, layout: str, spatial_axes: int) -> Value:
    """Add a number for each channel to the result of a convolution."""
    if bias is None:
        return y
    shape = [-1] if layout in ("NHWC", "NDHWC") else [-1, *[1] * spatial_axes]
    return e.emit("add", x=y, y=e.emit("reshape", x=bias, shape=shape))


def _convolution(e: Emitter, arguments: Arguments) -> Value:
    names = ("input", "filter", "strides", "paddings", "padding_algorithm", "dilations", "groups", "data_format")
    plain = {name: arguments.pop(name) for name in names}
    axes = len(plain["strides"])
    y = with_bias(e, e.emit(f"conv{axes}d", **plain), arguments.pop("bias", None), plain["data_format"], axes)
    residual = arguments.pop("residual_data", None)
    return _plus(e, y, residual if arguments.pop("fuse_residual_connection", False) else None)


def _matmul(e: Emitter, arguments: Arguments) -> Value:
    operands = {}
    for name in ("x", "y"):
        reshaped = _reshaped(e, arguments.pop(name), arguments.pop(f"fused_reshape_{name}", None))
        operands[name] = _transposed(e, reshaped, arguments.pop(f"fused_transpose_{name}", None))
    y = e.emit("matmul", **operands, transpose_x=arguments.pop("trans_x"), transpose_y=arguments.pop("trans_y"))
    for name in ("alpha", "transpose_x", "transpose_y"):  # those of the op that it replaced, which it repeats
        arguments.pop(name, None)
    if (alpha := arguments.pop("matmul_alpha", 1)) != 1:
        y = e.emit("scale", x=y, scale=alpha)
    y = epilogue(e, _plus(e, y, arguments.pop("residual_data", None)), arguments)
    y = _transposed(e, y, arguments.pop("fused_transpose_out", None))
    return _reshaped(e, y, arguments.pop("fused_reshape_out", None))


def _transpose(e: Emitter, arguments: Arguments) -> Value:
    x = arguments.pop("x")
    if axes := arguments.pop("fused_squeeze2_axes", None):
        x = e.emit("squeeze", x=x, axis=axes)
    arguments.pop("data_format", None)
    if (arguments.pop("scale", 1), arguments.pop("shift", 0)) != (1, 0):
        raise UnsupportedError("its quantizing form is not implemented")
    return _transposed(e, x, arguments.pop("axis"))


def _softplus(e: Emitter, arguments: Arguments) -> Value:
    return e.emit("softplus", **{name: arguments.pop(name) for name in ("x", "beta", "threshold")})


def _elementwise(op: str) -> Callable[[Emitter, Arguments], Value]:
    def plain(e: Emitter, arguments: Arguments) -> Value:
        x, y, axis = arguments.pop("x"), arguments.pop("y"), arguments.pop("axis", -1)
        if axis != -1:
            x, y = e.emit("legacy.align", x=x, other=y, axis=axis), e.emit("legacy.align", x=y, other=x, axis=axis)
        return e.emit(op, x=x, y=y)

    return plain


# Op -> its operands in PIR's order, and what it computes before its epilogue.
FUSED: dict[str, tuple[tuple[str, ...], Callable[[Emitter, Arguments], Value]]] = {
    "fused_conv2d": (("input", "filter", "bias", "residual_data"), _convolution),
    "fused_conv3d": (("input", "filter", "bias", "residual_data"), _convolution),
    "fused_elementwise_add": (("x", "y"), _elementwise("add")),
    "fused_elementwise_sub": (("x", "y"), _elementwise("subtract")),
    "fused_elementwise_mul": (("x", "y"), _elementwise("multiply")),
    "fused_elementwise_div": (("x", "y"), _elementwise("divide")),
    "fused_matmul": (("x", "y", "residual_data"), _matmul),
    "fused_softplus": (("x",), _softplus),
    "fused_transpose": (("x",), _transpose),
}


def expand_fused(e: Emitter, op_type: str, arguments: Arguments) -> Value:
    """The result of one of `FUSED`. `arguments` is left with those that were not applied."""
    return epilogue(e, FUSED[op_type][1](e, arguments), arguments)

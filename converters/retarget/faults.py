"""Where a generation has an op by name, but real Paddle fails on it or computes something else."""

from __future__ import annotations

import math
from collections.abc import Collection

from modelio.converters.canonical.emit import Emitter
from modelio.converters.canonical.ir import Op, Value, flatten
from modelio.converters.normalize import older_kernels
from modelio.converters.retarget.paddle_ops import COMPARISONS, is_setting
from modelio.model import dtypes

_LOGICAL = frozenset("logical_and logical_or logical_xor".split())
_ARITHMETIC = frozenset("add subtract multiply divide trunc_divide remainder maximum minimum elementwise_pow".split())
REDUCTIONS = frozenset("sum mean max min prod all any".split())
# With [1] for a 0-D tensor, these give the same elements.
_RANK_FREE = COMPARISONS | _LOGICAL | _ARITHMETIC | REDUCTIONS | {"reshape", "full", "where", "full_like", "mean_all"}
# Before 3.0 these have kernels for at most six axes.
_FIXED_RANKS = REDUCTIONS | frozenset("slice strided_slice expand tile pad set_value set_value_with_tensor".split())


_BROKEN_IN_PIR = frozenset(
    """
    dequantize_linear quantize_linear index_put legacy_matmul moving_average_abs_max_scale fake_quantize_range_abs_max
    fake_quantize_moving_average_abs_max graph_khop_sampler
    """.split()
)
# Before 3.0 the first drops a value at its threshold, the second rounds otherwise, the third needs a GPU,
# and the last has another value at 0.
_OTHER_IN_LEGACY = frozenset("hardshrink weight_quantize fused_rms_norm_quant digamma".split())


def _numbers(op: Op, name: str) -> list[int]:
    """A constant operand's numbers."""
    slot = op.inputs.get(name)
    return slot.const.reshape(-1).tolist() if isinstance(slot, Value) and slot.const is not None else []


def reduces_everything(op: Op) -> bool:
    axes, rank = op.attrs.get("axis", _numbers(op, "axis")), len(op.operands()[0].shape or (1,))
    is_fixed = not isinstance(slot := op.inputs.get("axis"), Value) or slot.const is not None
    return is_fixed and (not axes or op.attrs.get("reduce_all") or len({axis % rank for axis in axes}) == rank)


def in_pir(op: Op) -> bool:
    match op.type:
        case "kldiv_loss":
            return op.attrs["reduction"] == "batchmean"
        case "einsum":
            return "." in op.attrs["equation"]
        case "cumsum":
            return bool(op.attrs["exclusive"])
        case "linear_interp":
            return op.operands()[0].dtype == "uint8"
        case "unique":
            return not op.attrs["is_sorted"]
        case "unpool":
            return 0 in _numbers(op, "output_size")
        case "strided_slice" | "set_value" | "set_value_with_tensor":  # it would pass for a beta's: see older_pir
            steps = _numbers(op, "strides") or _numbers(op, "steps")
            return any(step < 0 and end == -1 for step, end in zip(steps, _numbers(op, "ends")))
    return op.type in _BROKEN_IN_PIR


def in_first_pir(op: Op) -> bool:
    """Whether 3.0.0 computes something else than 3.3: see `older_kernels`."""
    dtype = op.operands()[0].dtype or "" if op.operands() else ""
    match op.type:
        case "equal" | "not_equal" | "equal_all" | "round":
            return dtypes.is_float(dtype)
        case "cast":
            return op.attrs["dtype"] == "float16" and dtype in ("float32", "float64") and "is_exact" not in op.attrs
        case "trace":
            rank = len(op.operands()[0].shape or (0, 0))
            return bool(op.attrs["axis1"] % rank > op.attrs["axis2"] % rank)
        case "grid_sample":
            return bool(op.attrs["mode"] == "nearest")
        case "put_along_axis":
            return op.attrs["reduce"] == "mean" and not dtypes.is_float(dtype)
    if op.type.endswith("_interp"):
        arguments = op.attrs | op.inputs
        scratch = Emitter([], op.origin)
        return older_kernels.resize(scratch, op.type.removesuffix("_interp"), arguments) != op.type or bool(scratch.ops)
    return op.type == "hardshrink" or op.type.startswith("matrix_rank")


def in_legacy(op: Op, needed: Collection[Value], generation: int) -> bool:
    data = flatten({name: slot for name, slot in op.inputs.items() if not is_setting(op.type, name)})
    results = [value for value in op.results() if value in needed]
    if op.type in _OTHER_IN_LEGACY:
        return True
    if op.type == "batch_norm" and any(value is not op.outputs["out"] for value in results):  # it updates in place
        return True
    if op.type == "nextafter" and (data[0].shape != data[1].shape or -1 in (data[0].shape or ())):  # no broadcasting
        return True
    if op.type in ("p_norm", "frobenius_norm", "logsumexp") and data[0].shape == ():
        return True
    if op.type.endswith("_interp") and any(dtypes.nearest_float32(n) != n for n in op.attrs["scale"]):
        return True
    if op.type == "einsum" and _stretches(op.attrs["equation"], data):
        return True
    if op.type == "lu" and any(value.shape == () for value in results):
        return True
    if op.type in _FIXED_RANKS and any(len(value.shape or ()) > 6 for value in data + results):
        return True
    if op.type in ("batch_norm", "layer_norm", "instance_norm") and op.attrs["epsilon"] > 0.0010001:  # its upper limit
        return True
    if op.type == "flatten" and data[0].dtype not in ("float32", "float64", "int32", "int64"):
        return True
    if generation == 2 and op.attrs.get("allow_out_of_range"):  # its one_hot raises all the same
        return True
    if generation == 2 and op.attrs.get("is_cascade_rcnn") and not op.inputs.get("max_overlap"):
        return True
    if op.type == "unpool" and generation == 2:
        return in_pir(op)
    if op.type.startswith("repeat_interleave") and op.attrs["axis"] < 0:  # it never returns
        return True
    return generation == 1 and _in_first(op, data, results)


def _stretches(equation: str, operands: list[Value]) -> bool:
    """Whether an einsum has a label with length 1 in one operand, and perhaps more in another."""
    lengths: dict[str, set[int]] = {}
    for labels, value in zip(equation.replace(" ", "").partition("->")[0].split(","), operands):
        before, _, after = labels.partition("...")
        shape = value.shape or ()
        for label, length in (*zip(before, shape), *zip(after[::-1], shape[::-1])):
            lengths.setdefault(label, set()).add(length)
    return any(1 in found and len(found) > 1 for found in lengths.values())


def _in_first(op: Op, data: list[Value], results: list[Value]) -> bool:
    shapes = [value.shape for value in data]
    if op.type in ("group_norm", "instance_norm") and len(shapes[0] or ()) != 4:
        return True
    if op.type == "full_with_tensor" and data[0].dtype != op.attrs["dtype"]:
        return True
    if op.type in ("dist", "grid_sample") or op.type.startswith("fake_"):
        return True
    if op.type in ("exp", "log", "log1p", "sqrt", "rsqrt") and data[0].dtype != op.results()[0].dtype:
        return True
    if op.type == "p_norm" and not 0 < op.attrs["porder"] < math.inf:
        return True
    if op.type == "full_like" and not all(abs(number) < 2**31 for number in _numbers(op, "value")):
        return True
    if op.type in REDUCTIONS and len(shapes[0] or ()) > 4 and not reduces_everything(op):  # it leaves garbage
        return True
    if op.type in ("transpose", "roll", "flip"):
        return min(op.attrs.get("perm") or op.attrs.get("axis") or [-1]) < 0 or len(shapes[0] or ()) > 6
    if op.type in _LOGICAL:
        return shapes[0] != shapes[1] or shapes[0] is None or -1 in shapes[0]
    if op.type == "matmul":  # it cannot stretch a batch axis
        a, b = (shape or () for shape in shapes)
        stretches = len(a) != len(b) or any((m == 1) != (n == 1) for m, n in zip(a[:-2], b[:-2]))
        return min(len(a), len(b)) < 2 or (min(len(a), len(b)) > 2 and stretches)
    if op.type in _RANK_FREE or (op.type == "slice" and shapes[0] != ()):
        return False
    is_elementwise = len(data) == 1 and all(value.shape == shapes[0] for value in results)
    return any(value.shape == () for value in data + results) and not is_elementwise

"""What the name tables do not say of the legacy ops whose upgrade is code."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from modelio.converters.canonical.ir import Op, Value, constant
from modelio.converters.retarget import faults
from modelio.model import build, dtypes
from modelio.model.desc import OpDesc

_INTERPOLATIONS = [f"{kind}_interp" for kind in ("linear", "bilinear", "bicubic", "nearest", "trilinear")]

# Canonical op -> the legacy ops to try first.
ALSO = {
    "full_like": ["fill_any_like"],
    "tril": ["tril_triu"],
    "triu": ["tril_triu"],
    "split_with_num": ["split"],
    "set_value_with_tensor": ["set_value"],
    "full_with_tensor": ["fill_constant"],
    "trunc_divide": ["elementwise_floordiv"],
    "tile": ["tile", "expand"],
    "matmul": ["matmul_v2", "matmul"],
    "one_hot": ["one_hot_v2"],
    "topk": ["top_k_v2", "top_k"],
    "repeat_interleave_with_tensor_index": ["repeat_interleave"],
    **{name: [f"{name}_v2", name] for name in _INTERPOLATIONS},
    **{name: [f"reduce_{name}"] for name in "sum mean max min prod amax amin all any".split()},
}

_REDUCTION = {"axis": "dim", "keepdim": "keep_dim", "dtype": "out_dtype"}
_INTERPOLATION = {"data_format": "data_layout", "output": "Out", "scale_tensor": "Scale"}

# Legacy op -> canonical argument -> legacy slot or attribute.
NAMES = {
    "cast": {"dtype": "out_dtype"},
    "batch_norm": {"data_format": "data_layout", "out": "Y"},
    "expand": {"repeat_times": "expand_times"},
    "leaky_relu": {"negative_slope": "alpha"},
    "matmul": {"transpose_x": "transpose_X", "transpose_y": "transpose_Y"},
    "one_hot_v2": {"num_classes": "depth"},
    "top_k": {"k": "k"},
    **{f"reduce_{name}": _REDUCTION for name in "sum mean max min prod amax amin all any".split()},
    **{name + suffix: _INTERPOLATION for name in _INTERPOLATIONS for suffix in ("", "_v2")},
}

# Legacy op and canonical operand -> the slots that take it as a tensor.
SLOTS = {
    ("expand", "repeat_times"): ["ExpandTimes", "expand_times_tensor"],
    ("fill_constant", "value"): ["ValueTensor"],
    ("fill_constant", "shape"): ["ShapeTensor", "ShapeTensorList"],
    ("one_hot_v2", "num_classes"): ["depth_tensor"],
    ("repeat_interleave", "repeats"): ["RepeatsTensor"],
    ("set_value", "values"): ["ValueTensor"],
    ("split", "axis"): ["AxisTensor"],
    ("split", "sections"): ["SectionsTensorList"],
    ("top_k", "k"): ["K"],
    **{
        (op, name): [f"{name.title()}Tensor", f"{name.title()}TensorList"]
        for op in ("slice", "strided_slice", "set_value")
        for name in ("starts", "ends", "strides", "steps")
    },
}


def attributes(op: Op, type: str, desc: OpDesc) -> dict[str, Any]:
    """Legacy attributes that follow from the op, but that no canonical argument holds."""
    if type.startswith("reduce_"):
        is_whole = not desc.attrs["dim"].value or op.attrs.get("reduce_all", False)
        # amax and amin go by their axes alone.
        axes = range(len(op.operands()[0].shape or (1,))) if op.type in ("amax", "amin") else [0]
        found = {"reduce_all": True, "dim": list(axes)} if is_whole else {}
        return found | ({"in_dtype": dtypes.TO_DESC[op.operands()[0].dtype or ""]} if op.attrs.get("dtype") else {})
    if type in ("slice", "strided_slice"):
        return {"infer_flags": [1 if len(desc.inputs) == 1 else -1] * len(op.attrs["axes"])}
    if type.startswith("fill_constant") and "value" in op.attrs:
        return {"str_value": build.number_text(op.attrs["value"], op.attrs["dtype"])}
    if type == "split" and (sections := desc.inputs.get("SectionsTensorList")):
        return {"sections": [-1] * len(sections)}
    if type == "assign_value":
        return {values_attribute(op.attrs["dtype"]): op.attrs["values"]}
    if type == "cast":
        return {"in_dtype": dtypes.TO_DESC[op.operands()[0].dtype or ""]}
    if type == "set_value":
        return {"dtype": dtypes.TO_DESC[op.operands()[0].dtype or ""]}
    return {"lower": op.type == "tril"} if type == "tril_triu" else {}


def values_attribute(dtype: str) -> str:
    return f"{dtype.replace('float', 'fp')}_values"


def stored_shape(value: Value, generation: int) -> tuple[int, ...] | None:
    return (1,) if generation == 1 and value.shape == () else value.shape


def for_first_generation(op: Op) -> Op:
    """An op that is asked for the shape [] gives [1]. A reduction must say `reduce_all`, and not list every axis."""
    if op.type in faults.REDUCTIONS and faults.reduces_everything(op):
        if "axis" in op.attrs:
            return replace(op, attrs=op.attrs | {"axis": []})
        attrs = op.attrs | ({"reduce_all": True} if op.type == "prod" else {})
        return replace(op, inputs=op.inputs | {"axis": constant([], "int64")}, attrs=attrs)
    if op.attrs.get("shape") == []:
        return replace(op, attrs=op.attrs | {"shape": [1]})
    shape = op.inputs.get("shape")
    if isinstance(shape, Value) and shape.shape == (0,):
        return replace(op, inputs=op.inputs | {"shape": constant([1], "int64")})
    return op

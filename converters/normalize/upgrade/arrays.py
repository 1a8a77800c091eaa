"""Legacy ops on tensor arrays, and the ordinary ops that also take one."""

from __future__ import annotations

from modelio.converters.normalize.upgrade import Upgrade, row, upgrade
from modelio.converters.normalize.upgrade.legacy_op import LegacyOp
from modelio.errors import UnsupportedError
from modelio.model.desc import VarKind

row("read_from_array", to="array_read", names={"array": "X"}, ignore=("X_W",))
row("lod_array_length", to="array_length")
row("merge_lod_tensor_infer", to="legacy.merge_lod_tensor")


@upgrade("write_to_array")
def write_to_array(op: LegacyOp) -> None:
    array = op.scope.read(op.desc.outputs["Out"][0])
    op.set("Out", op.emit("array_write", array=array, x=op.input("X"), i=op.input("I")))


def _assign(op: LegacyOp) -> None:
    op.ignore("dst_place_type")
    op.set("Out", op.emit("assign_array", x=op.input("X")))


def _slice(op: LegacyOp) -> None:
    op.ignore("axes", "infer_flags", "decrease_axis")
    array, starts = op.input("Input"), op.setting("starts", "StartsTensor", "StartsTensorList")
    ends = op.setting("ends", "EndsTensor", "EndsTensorList")
    if op.scope.declared(op.desc.outputs["Out"][0]).kind == VarKind.TENSOR_ARRAY:
        op.set("Out", op.emit("slice_array", input=array, starts=starts, ends=ends))
    else:
        op.set("Out", op.emit("slice_array_dense", input=array, starts=starts))


def _strided_slice(op: LegacyOp) -> None:
    op.ignore("axes", "infer_flags")
    if op.attr("decrease_axis", []):
        raise UnsupportedError("decrease_axis is not implemented for a tensor array")
    bounds = {
        name: op.setting(name, f"{name.title()}Tensor", f"{name.title()}TensorList")
        for name in ("starts", "ends", "strides")
    }
    op.set("Out", op.emit("legacy.strided_slice_array", x=op.input("Input"), **bounds))


def _reverse(op: LegacyOp) -> None:
    op.ignore("axis")
    op.set("Out", op.emit("legacy.strided_slice_array", x=op.input("X"), starts=[-1], ends=[-(2**62)], strides=[-1]))


def _concat(op: LegacyOp) -> None:
    op.set("Out", op.emit("array_to_tensor", x=op.input("X"), axis=op.attr("axis"), use_stack=False))


def _sum(op: LegacyOp) -> None:
    op.set("Out", op.emit("add_n_array", inputs=op.inputs("X")))


_ON_ARRAYS: dict[str, Upgrade] = {
    "assign": _assign,
    "memcpy": _assign,
    "slice": _slice,
    "strided_slice": _strided_slice,
    "reverse": _reverse,
    "concat": _concat,
    "sum": _sum,
}


def array_upgrade(op: LegacyOp) -> Upgrade | None:
    """The upgrade of an ordinary op whose operand is a tensor array."""
    names = op.desc.inputs.get("X") or op.desc.inputs.get("Input")
    if op.type in _ON_ARRAYS and names and op.scope.declared(names[0]).kind == VarKind.TENSOR_ARRAY:
        return _ON_ARRAYS[op.type]
    return None

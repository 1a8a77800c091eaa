"""The ops that every writer of a program needs: inputs, outputs and constants, in both forms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from modelio.model import dtypes
from modelio.model.desc import Attr, AttrType, OpDesc, VarDesc, VarKind
from modelio.model.pir import PirAttr, PirOp, PirType, PirValue


def port_variables() -> dict[str, VarDesc]:
    """The two variables that a ProgramDesc's feed and fetch ops go through."""
    return {
        "feed": VarDesc("feed", VarKind.FEED, persistable=True),
        "fetch": VarDesc("fetch", VarKind.FETCH, persistable=True),
    }


def feed(name: str, column: int) -> OpDesc:
    return OpDesc("feed", {"X": ["feed"]}, {"Out": [name]}, {"col": Attr(AttrType.INT, column)})


def fetch(name: str, column: int) -> OpDesc:
    return OpDesc("fetch", {"X": [name]}, {"Out": ["fetch"]}, {"col": Attr(AttrType.INT, column)})


def fill_constant(name: str, shape: Sequence[int], dtype: str, value: float) -> OpDesc:
    attrs = {
        "dtype": Attr(AttrType.INT, dtypes.TO_DESC[dtype]),
        "shape": Attr(AttrType.LONGS, list(shape)),
        "value": Attr(AttrType.FLOAT, dtypes.nearest_float32(value)),
        "str_value": Attr(AttrType.STRING, number_text(value, dtype)),
        "force_cpu": Attr(AttrType.BOOLEAN, False),
    }
    return OpDesc("fill_constant", {}, {"Out": [name]}, attrs)


def number_text(value: float, dtype: str) -> str:
    """A fill op's `str_value`, which holds what float32 cannot. 1.x reads no infinity from it."""
    if not math.isfinite(value):
        return ""
    return repr(float(value)) if dtypes.is_float(dtype) else str(int(value))


def place(*, on_cpu: bool = False) -> PirAttr:
    """Where a PIR op puts its result: on the CPU, or wherever the model runs."""
    return PirAttr("place", [1, 0, ""] if on_cpu else [0, 0, ""])


def pir_op(name: str, operands: Sequence[PirValue | None], results: Sequence[PirValue], **attrs: PirAttr) -> PirOp:
    """An op of an inference model, through which no gradient passes."""
    flags = {"stop_gradient": PirAttr("array:bool", [True] * len(results))}
    return PirOp(name, list(operands), list(results), attrs, flags)


def pir_data(name: str, result: PirValue, where: PirAttr | None = None) -> PirOp:
    shape, dtype = PirAttr("intarray", list(result.type.shape or ())), PirAttr("dtype", result.type.dtype)
    op = pir_op("pd_op.data", [], [result], shape=shape, dtype=dtype, place=where or place())
    op.attrs["name"] = PirAttr("str", name)
    op.result_attrs["persistable"] = PirAttr("array:bool", [False])
    return op


def pir_fetch(name: str, column: int, value: PirValue, result: PirValue) -> PirOp:
    op = pir_op("pd_op.fetch", [value], [result], col=PirAttr("i32", column))
    op.attrs["name"] = PirAttr("str", name)
    op.result_attrs["persistable"] = PirAttr("array:bool", [True])
    return op


def pir_full(result: PirValue, value: PirAttr, *, on_cpu: bool = False) -> PirOp:
    shape, dtype = PirAttr("intarray", list(result.type.shape or ())), PirAttr("dtype", result.type.dtype)
    return pir_op("pd_op.full", [], [result], shape=shape, value=value, dtype=dtype, place=place(on_cpu=on_cpu))


def pir_int_array(numbers: Sequence[Any], value_id: int = 0) -> PirOp:
    result = PirValue(value_id, PirType("dense", "int64", (len(numbers),)))
    value, dtype = PirAttr("array:i64", list(numbers)), PirAttr("dtype", "int64")
    return pir_op("pd_op.full_int_array", [], [result], value=value, dtype=dtype, place=place(on_cpu=True))

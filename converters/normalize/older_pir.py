"""PIR as releases before 3.3 wrote it: which release that was, and how its ops differ in form and meaning."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from modelio.converters.canonical.emit import Emitter
from modelio.converters.canonical.ir import Op, Slot, Value, constant
from modelio.converters.normalize import older_kernels as older
from modelio.model import dtypes, pir, releases
from modelio.model.pir import PirOp, PirProgram, PirValue
from modelio.model.releases import Release
from modelio.signatures import Signature, pir_forms, pir_signature

_INT32_MAX = 2**31 - 1


def form_of(op: PirOp) -> Signature | None:
    """The op's signature in the latest release that has it with as many operands, or else in 3.3."""
    forms = pir_forms(op.type)
    latest = next(forms, None)
    if latest is None or len(latest.inputs) == len(op.operands):
        return latest
    return next((form for form in forms if len(form.inputs) == len(op.operands)), latest)


def release_of(program: PirProgram) -> Release:
    if program.version == 1 and _is_beta(program):
        return releases.BETA_3
    return releases.BY_PIR_VERSION.get(program.version, releases.LATEST)


def _is_beta(program: PirProgram) -> bool:
    """Nothing in a file names a beta of 3.0, so it is told by what only a beta writes, or never does."""
    ops = list(program.walk())
    makers = {result: op for op in ops for result in op.results}
    for op in ops:
        if op.name == "pd_op.mean" and "axis" in op.attrs:
            return True
        if op.name == "pd_op.shape64":
            return False
        for start, end, length in _backward_slices(op, makers):
            if (verdict := slice_tells_beta(start, end, length)) is not None:
                return verdict
    # A beta ends each output with a scale by 1. So may a model that modelio converted, but there no gradient passes.
    ends = [makers.get(op.operands[0]) if op.operands[0] else None for op in pir.fetch_ops(program)]
    scaled = all(op and op.name == "pd_op.scale" and _numbers(op.operands[-1], makers) == [1] for op in ends)
    flags = (op.result_attrs["stop_gradient"].value for op in ops if "stop_gradient" in op.result_attrs)
    return bool(ends) and scaled and any(isinstance(flag, list) and not all(flag) for flag in flags)


def slice_tells_beta(start: int, end: int, length: int) -> bool | None:
    """Whether a backward slice, with the recorded length of its result, was written by a beta. None if it cannot tell.

    For `x[::-1]` a beta writes the end -1, which later means an empty slice. Those write the lowest int32.
    """
    if end == -_INT32_MAX - 1 or (end == -1 and length == 0):
        return False
    if end == -1 and (length > 0 or start == _INT32_MAX):
        return True
    return None


def _backward_slices(op: PirOp, makers: dict[PirValue, PirOp]) -> Iterator[tuple[int, int, int]]:
    is_read = op.name == "pd_op.strided_slice"
    if not (is_read or op.name.startswith("pd_op.set_value")) or "axes" not in op.attrs or not op.results:
        return
    shape = op.results[0].type.shape if is_read else None
    bounds = [_numbers(operand, makers) for operand in op.operands[-3:]]
    for axis, start, end, step in zip(op.attr("axes"), *bounds) if len(bounds) == 3 else ():
        if step < 0:
            yield start, end, shape[axis] if shape and -len(shape) <= axis < len(shape) else -1


def _numbers(value: PirValue | None, makers: dict[PirValue, PirOp]) -> list[Any]:
    maker = makers.get(value) if value else None
    given = maker.attr("value", []) if maker and maker.name in ("pd_op.full", "pd_op.full_int_array") else []
    listed = given if isinstance(given, list) else [given]
    return [number for number in listed if isinstance(number, int | float)]


def to_latest_form(op: Op, form: Signature) -> None:
    """Give an op that was read by an earlier signature the arguments of 3.3."""
    if op.type == "rms_norm":
        op.type = "fused_rms_norm_quant"
    elif op.type == "index_elementwise_put":
        op.type = "index_elementwise_put_with_tensor"
    latest = pir_signature(op.type)
    assert latest
    for name in latest.inputs.keys() - form.inputs.keys():
        op.inputs[name] = None
        if name in op.attrs:
            is_list = latest.inputs[name].kind == "intarray"
            op.inputs[name] = constant(op.attrs.pop(name), "int64" if is_list else None)
    op.inputs = {name: op.inputs[name] for name in latest.inputs} | op.inputs
    op.outputs = {name: op.outputs.get(name) for name in latest.outputs}


def with_older_meaning(e: Emitter, op: Op, release: Release, version: int) -> Op:
    """An op that gives what `op` gave in `release` and PIR `version`. Whatever it needs first is appended."""
    if op.type == "tdm_sampler" and "layer_offset_lod" in op.attrs:
        op.attrs["layer_offset"] = op.attrs.pop("layer_offset_lod")
    if version == 1 and op.type.startswith("matrix_rank") and op.results() and op.results()[0].dtype != "int64":
        wide = Value()  # 3.0 gave int32, and recorded the operand's dtype
        e.ops.append(Op(op.type, op.inputs, {"out": wide}, op.attrs, op.origin))
        return Op("cast", {"x": wide}, op.outputs, {"dtype": "int32"}, op.origin)
    if release >= releases.LATEST or not op.operands():
        return op
    x = op.operands()[0]
    is_float = dtypes.is_float(x.dtype or "")
    match op.type:
        case "strided_slice" | "set_value" | "set_value_with_tensor" if older.has_older("backward slice", release):
            _change_ends(e, op, x)
        case "cast" if older.has_older(f"cast to {op.attrs['dtype']}", release):
            op.inputs["x"] = older.truncated(e, x, op.attrs["dtype"])
        case "equal" | "not_equal" if is_float and older.has_older("equal", release):
            same = older.nearly_equal(e, x, op.operands()[1], x.dtype or "")
            return Op("assign" if op.type == "equal" else "logical_not", {"x": same}, op.outputs, {}, op.origin)
        case "round" if is_float and not op.attrs["decimals"] and older.has_older("round", release):
            return Op("assign", {"x": older.round_half_away(e, x)}, op.outputs, {}, op.origin)
        case "trace" if older.has_older("trace", release):
            op.attrs |= older.ordered_axes(x, op.attrs["axis1"], op.attrs["axis2"])
        case "hardshrink" if older.has_older("hardshrink", release):
            op.attrs["threshold"] = older.shrinking_threshold(op.attrs["threshold"])
        case "grid_sample" if op.attrs["mode"] == "nearest" and older.has_older("nearest grid_sample", release):
            op.type = "legacy.grid_sampler"
        case "put_along_axis" if (
            op.attrs["reduce"] == "mean" and not is_float and older.has_older("integer mean", release)
        ):
            op.type = "legacy.put_along_axis"
            op.inputs = dict(zip(("input", "index", "value"), op.inputs.values()))
        case _ if op.type.endswith("_interp") and older.has_older("resize", release):
            arguments = op.attrs | op.inputs
            op.type = older.resize(e, op.type.removesuffix("_interp"), arguments)
            op.inputs["out_size"] = arguments["out_size"]
    return op


def _change_ends(e: Emitter, op: Op, x: Value) -> None:
    is_read = op.type == "strided_slice"
    bounds = [_setting(op.inputs[name]) for name in ("starts", "ends", "strides" if is_read else "steps")]
    ends = older.slice_ends(e, x, op.attrs["axes"], bounds, [], stops_short=is_read)
    op.inputs["ends"] = constant(ends, "int64") if older.is_fixed(ends) else ends


def _setting(slot: Slot) -> Any:
    if isinstance(slot, Value) and slot.const is not None:
        return slot.const.reshape(-1).tolist()
    return slot

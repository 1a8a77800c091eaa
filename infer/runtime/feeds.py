"""Checks what a caller feeds against the model's inputs, and shapes the results."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from modelio.converters.onnx.ir.graph import Port
from modelio.errors import ModelioError, suggest
from modelio.infer.ort import cuda
from modelio.infer.plan.plan import Plan
from modelio.infer.runtime.runner import on_host
from modelio.model import dtypes
from modelio.model.casting import cast_exactly
from modelio.model.lod import LoDTensor, from_model
from modelio.model.program import TensorSpec

_DLPACK_CUDA = 2


def prepare(feeds: Mapping[str, Any], plan: Plan, gpu: int | None, declared: Collection[str] = ()) -> dict[str, Any]:
    """The feeds under the graph's names. Inputs that nothing is computed from may be left out.

    `declared` are the program's own inputs, which may be fed although the graph has dropped them, as it does labels.
    """
    names = [port.name for port in plan.inputs]
    if not isinstance(feeds, Mapping):
        example = ", ".join(f"{name!r}: ..." for name in names)
        raise ModelioError(f"Feeds must be a dict from input name to array: {{{example}}}.")
    for name in feeds:
        if name not in names and name not in declared:
            raise ModelioError(f"The model has no input {name!r}; its inputs are {names}.{suggest(str(name), names)}")
    if missing := [port for port in plan.inputs if port.name not in feeds and port.tensor in plan.needed]:
        raise ModelioError(f"No value was given for {', '.join(map(describe, missing))}.")
    values = {}
    for port in plan.inputs:
        if port.name in feeds:
            values[port.tensor] = _tensor(feeds[port.name], port, gpu)
            values.update(_offsets(feeds[port.name], port, plan.needed))
    return values


def specs_of(ports: Sequence[Port]) -> list[TensorSpec]:
    return [
        TensorSpec(p.name, tuple(-1 if size is None else size for size in p.shape or ()), p.dtype, len(p.lod))
        for p in ports
    ]


def describe(port: Port) -> str:
    sizes = "..." if port.shape is None else ", ".join("?" if size is None else str(size) for size in port.shape)
    return f"input {port.name!r} ({port.dtype} [{sizes}])"


def _tensor(value: Any, port: Port, gpu: int | None) -> Any:
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack_device__"):
        kind, index = value.__dlpack_device__()
        if kind == _DLPACK_CUDA:
            return _on_device(value, port, index, gpu)
        if not hasattr(value, "__array__"):
            value = np.from_dlpack(value)
    if type(value) is not np.ndarray or value.dtype != dtypes.to_numpy(port.dtype):
        if isinstance(value, np.ma.MaskedArray) and value.mask.any():
            raise ModelioError(f"The value for input {port.name!r} has masked elements. Fill them first.")
        if port.dtype == "bfloat16" and getattr(value, "dtype", None) == np.uint16:  # Paddle's way to hold its bits
            value = np.asarray(value).view(dtypes.to_numpy("bfloat16"))
        value = cast_exactly(value.values if isinstance(value, LoDTensor) else value, port.dtype, port.name)
    value = value.reshape(_checked_shape(value.shape, port))
    if dtypes.is_complex(port.dtype):
        return np.stack([value.real, value.imag], -1)
    return np.asarray(value, "float32" if dtypes.is_foreign(port.dtype) else port.dtype, order="C")


def _checked_shape(shape: Sequence[int], port: Port) -> Sequence[int]:
    wanted = port.shape
    if wanted is None:
        return shape
    if wanted in ((), (1,)) and tuple(shape) in ((), (1,)):  # Paddle's versions disagree on what a scalar is
        return (1,) * len(wanted)
    if len(shape) != len(wanted):
        hint = ""
        if len(shape) == len(wanted) - 1:
            is_column = wanted[-1] == 1 and all(fixed in (None, size) for size, fixed in zip(shape, wanted))
            hint = " Add a last axis with array[..., None]." if is_column else " Add a batch axis with array[None]."
        raise ModelioError(
            f"The value for {describe(port)} has shape {list(shape)}: rank {len(shape)}, not {len(wanted)}.{hint}"
        )
    for axis, (size, fixed) in enumerate(zip(shape, wanted)):
        if fixed is not None and size != fixed:
            is_image = len(shape) == 4 and shape[3] == wanted[1] and axis == 1
            hint = " Put the channels first with array.transpose(0, 3, 1, 2)." if is_image else ""
            raise ModelioError(
                f"The value for {describe(port)} has shape {list(shape)}: axis {axis} must be {fixed}.{hint}"
            )
    return shape


def _on_device(value: Any, port: Port, index: int, gpu: int | None) -> Any:
    if index != gpu:
        place = "the CPU" if gpu is None else f"cuda:{gpu}"
        raise ModelioError(f"The value for input {port.name!r} is on cuda:{index}, but the model runs on {place}.")
    runtime = cuda.onnxruntime()
    try:
        tensor = value if isinstance(value, runtime.OrtValue) else runtime.OrtValue.from_dlpack(value)
    except Exception as error:  # raised by the tensor's own library
        raise ModelioError(f"Cannot share input {port.name!r} ({error}). Pass a contiguous tensor.") from None
    found = dtypes.FROM_ONNX.get(tensor.element_type())
    if found != port.dtype or list(_checked_shape(tensor.shape(), port)) != list(tensor.shape()):
        raise ModelioError(f"The GPU tensor for {describe(port)} is {found} {tensor.shape()}. Convert it first.")
    return tensor


def _offsets(value: Any, port: Port, needed: Sequence[str]) -> dict[str, np.ndarray]:
    levels = value.lod if isinstance(value, LoDTensor) else []
    if len(levels) != len(port.lod) and any(name in needed for name in port.lod):
        raise ModelioError(
            f"Input {port.name!r} is a batch of sequences with {len(port.lod)} level(s) of offsets, but got "
            f"{len(levels)}. Pass modelio.LoDTensor(values, [[0, end_of_first, end_of_second, ...]])."
        )
    return {name: np.array(level, "int64") for name, level in zip(port.lod[::-1], levels[::-1])}


def results(values: Mapping[str, Any], plan: Plan, on_device: bool) -> list[Any]:
    """The outputs in order. None shares memory with a feed, a weight or another output."""
    outputs, shared = [], {*plan.main.inputs, *plan.main.constants}
    for port in plan.outputs:
        value = values[port.tensor]
        levels = [on_host(values[name]) for name in port.lod if name in values]
        if not on_device or levels or dtypes.is_complex(port.dtype) or dtypes.is_foreign(port.dtype):
            value = np.array(on_host(value), copy=port.tensor in shared or None)
            if dtypes.is_complex(port.dtype):
                value = value.view(port.dtype)[..., 0]
            value = value.astype(dtypes.to_numpy(port.dtype), copy=False)
        shared.add(port.tensor)
        outputs.append(from_model(value, levels) if levels else value)
    return outputs

"""TensorRT's libraries and settings, and what it cannot honour."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import xxhash

from modelio.converters.onnx.ir.graph import Port
from modelio.errors import ModelioError
from modelio.infer.plan import cache

ShapeRanges: TypeAlias = Mapping[str, Sequence[Sequence[int]]]  # by input: its least, usual and greatest shape

_LIBRARIES = ("*nvinfer[._][s0-9]*", "*nvinfer_plugin[._]*", "*nvonnxparser[._]*")  # each needs those before it
# CUDA's kernels keep these, since the graph is spelled for how those treat ties and empty tensors.
_LEFT_TO_CUDA = "TopK,NonMaxSuppression,NonZero,RoiAlign"


@functools.cache
def preload() -> None:
    """pip puts the libraries where the loader does not look."""
    package = importlib.util.find_spec("tensorrt_libs")
    for folder in (package and package.submodule_search_locations) or ():
        for path in (path for pattern in _LIBRARIES for path in sorted(Path(folder).glob(pattern))):
            with contextlib.suppress(OSError):  # the session then says that TensorRT does not load
                ctypes.CDLL(str(path))


def checked_ranges(ranges: ShapeRanges) -> dict[str, list[list[int]]]:
    checked = {}
    for name, shapes in ranges.items():
        try:
            checked[name] = [list(map(operator.index, shape)) for shape in shapes]
            rises = all(0 <= least <= usual <= most for least, usual, most in zip(*checked[name], strict=True))
        except (TypeError, ValueError):
            rises = False
        if not rises or len(checked[name]) != 3:
            raise ModelioError(
                f"tensorrt needs the least, the usual and the greatest shape of {name!r}, in that order, as in "
                f"([1, 3, 32, 32], [1, 3, 64, 64], [8, 3, 64, 64]), but got {shapes!r}."
            )
    return checked


def _with_free_sizes(inputs: Sequence[Port]) -> list[Port]:
    return [port for port in inputs if port.shape is None or None in port.shape]


def profile_options(ranges: ShapeRanges, inputs: Sequence[Port]) -> dict[str, str]:
    """Paddle's users also give ranges for variables inside the model. Those have no meaning here."""
    free = _with_free_sizes(inputs)
    if not any(port.name in ranges for port in free):
        return {}
    for port in free:
        if port.name not in ranges:
            raise ModelioError(f"tensorrt has shapes for some inputs, but not for {port.name!r}. Give all or none.")
        if port.shape is not None and len(ranges[port.name][0]) != len(port.shape):
            raise ModelioError(f"tensorrt's shapes for {port.name!r} must have rank {len(port.shape)}, as it has.")
    return {
        f"trt_profile_{kind}_shapes": ",".join(f"{p.tensor}:{'x'.join(map(str, ranges[p.name][n]))}" for p in free)
        for n, kind in enumerate(("min", "opt", "max"))
    }


def options(gpu: int, fp16: bool, memory_limit: int | None, profile: dict[str, str], key: str | None) -> dict[str, Any]:
    found: dict[str, Any] = {"device_id": gpu, "trt_op_types_to_exclude": _LEFT_TO_CUDA, **profile}
    found |= {"trt_fp16_enable": fp16, "trt_layer_norm_fp32_fallback": fp16}
    if memory_limit:
        found["trt_max_workspace_size"] = int(memory_limit)
    # TensorRT names an engine after the graph alone, so whatever else it depends on chooses the folder.
    name = xxhash.xxh3_128_hexdigest(ascii((key, profile, _tf32_is_off())).encode())
    if key and (folder := cache.engine_folder(name)):
        found |= {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder)}
    return found


def _tf32_is_off() -> bool:
    return os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"


def cautions(fp16: bool, tf32: bool, ranges: ShapeRanges, inputs: Sequence[Port]) -> Iterator[str]:
    if not tf32 and not _tf32_is_off():
        yield (
            "TensorRT may compute in TF32 although tf32=False. Set NVIDIA_TF32_OVERRIDE=0 before the process starts, "
            "or pass tf32=True."
        )
    if fp16:
        yield (
            "With precision='fp16', TensorRT chooses which ops lose precision, and softmax, sums and box arithmetic "
            "may be among them. Compare its results, or leave tensorrt off."
        )
    if missing := [port.name for port in _with_free_sizes(inputs) if port.name not in ranges]:
        yield (
            f"TensorRT builds its engine again whenever the shape of {missing[0]!r} leaves the range seen so far. "
            f"Pass tensorrt={{{missing[0]!r}: (least, usual, greatest)}}, a shape each."
        )

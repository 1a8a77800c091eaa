"""Feeds from .npy, .npz and image files."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from modelio.converters.onnx.library.lod import names as lod_names
from modelio.errors import FormatError, ModelioError, suggest
from modelio.formats.numpy_files import DAMAGE
from modelio.model.lod import LoDTensor
from modelio.model.program import TensorSpec

ImageReader = Callable[[Path, str], dict[str, np.ndarray]]  # for a named input: it, and those that describe it


def read_arrays(path: Path) -> np.ndarray | dict[str, np.ndarray] | None:
    """The content of a .npy or .npz file, whatever its name; None for any other kind of file."""
    try:
        with open(path, "rb") as file:
            start = file.read(6)
        if start == b"\x93NUMPY":
            return np.array(np.load(path, mmap_mode="r", allow_pickle=False))  # a map checks the length first
        if start[:2] == b"PK":
            with np.load(path, allow_pickle=False) as arrays:
                return dict(arrays)
    except OSError as error:
        raise FormatError(f"Cannot read {path}: {error.strerror or error}.") from None
    except DAMAGE as error:
        raise FormatError(f"{path} is damaged, or holds objects rather than numbers ({error}).") from None
    return None


def read_feeds(entries: Sequence[str], inputs: Sequence[TensorSpec], read_image: ImageReader) -> dict[str, Any]:
    """An entry is NAME=FILE or FILE. A bare .npz feeds by key, any other bare file the next input that suits it.

    The offsets of a sequence input `x` go by the name `x.lod`; without them its rows are one sequence.
    """
    specs = {spec.name: spec for spec in inputs}
    known = [*specs, *(name for spec in inputs for name in lod_names(spec.name, spec.lod_level))]
    parsed = [_name_and_path(entry, known) for entry in entries]
    arrays: dict[str, Any] = {}
    implied: dict[str, np.ndarray] = {}
    for name, path in sorted(parsed, key=lambda pair: pair[0] is None):
        content = read_arrays(path)
        if isinstance(content, dict) and name is None and (len(content) > 1 or content.keys() & specs.keys()):
            arrays = content | arrays
            continue
        left = [other for other in specs if other not in arrays and other not in implied]
        if content is None:
            left.sort(key=lambda other: len(specs[other].shape) != 4)
        name = name or next(iter(left), None)
        if name is None:
            raise ModelioError(f"No input is left for {path}: the model has only {list(specs)}.")
        if name in arrays:
            raise ModelioError(f"Input {name!r} is given twice.")
        if isinstance(content, dict):
            arrays |= _from_archive(content, name, path)
        elif content is None and name in specs:
            implied |= read_image(path, name)
            arrays[name] = implied[name]
        else:
            arrays[name] = content
    arrays = implied | arrays
    for spec in inputs:
        if spec.lod_level and spec.name in arrays:
            whole = [[0, 1]] * (spec.lod_level - 1) + [[0, *np.shape(arrays[spec.name])[:1]]]
            levels = [arrays.pop(key, one) for key, one in zip(lod_names(spec.name, spec.lod_level), whole)]
            arrays[spec.name] = LoDTensor(arrays[spec.name], levels)
    return arrays


def _name_and_path(entry: str, known: Sequence[str]) -> tuple[str | None, Path]:
    for name in sorted(known, key=len, reverse=True):
        if entry.startswith(f"{name}="):
            return name, Path(entry[len(name) + 1 :]).expanduser()
    if "=" in entry and not Path(entry).exists():
        name = entry.partition("=")[0]
        raise ModelioError(f"The model has no input {name!r}; its inputs are {list(known)}.{suggest(name, known)}")
    return None, Path(entry)


def _from_archive(content: dict[str, np.ndarray], name: str, path: Path) -> dict[str, np.ndarray]:
    if name in content:
        return {
            key: array
            for key, array in content.items()
            if key == name or key.startswith(f"{name}.") and key.endswith(".lod")
        }
    if len(content) != 1:
        raise ModelioError(f"{path} has no array {name!r}, only {list(content)}.")
    return {name: next(iter(content.values()))}

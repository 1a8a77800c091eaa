"""A run's outputs as a .npz file."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from modelio.converters.onnx.library.lod import names as lod_names
from modelio.formats.atomic import atomic_file
from modelio.formats.zip_names import member_names
from modelio.model import dtypes
from modelio.model.lod import LoDTensor


def as_arrays(outputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The offsets of `x` become `x.lod`, and a dtype that NumPy lacks becomes float32."""
    arrays = {}
    for name, value in outputs.items():
        array = np.asarray(value)
        arrays[name] = array.astype("float32") if dtypes.is_foreign(array.dtype.name) else array
        if isinstance(value, LoDTensor):
            arrays.update(zip(lod_names(name, len(value.lod)), (np.array(level, "int64") for level in value.lod)))
    return arrays


def write_outputs(outputs: Mapping[str, Any], path: Path, overwrite: bool) -> None:
    with atomic_file(path, overwrite=overwrite) as file:
        write_npz(as_arrays(outputs), file)


def write_npz(arrays: Mapping[str, np.ndarray], file: BinaryIO) -> None:
    # Not np.savez, which takes a variable called "file" for its own argument.
    members = member_names(arrays)
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{members[name]}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)

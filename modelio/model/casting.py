"""Casts that refuse to change a value."""

from __future__ import annotations

from typing import Any

import numpy as np

from modelio.errors import ModelioError
from modelio.model import dtypes


def cast_exactly(value: Any, dtype: str, name: str) -> np.ndarray:
    """Cast numbers for the variable `name`. Floats may round, but nothing may overflow, wrap or lose a part."""
    try:
        source = np.asarray(value)
    except ValueError:
        raise ModelioError(f"The value for {name!r} has rows of different lengths.") from None
    if source.dtype.kind in "OSUMm" or source.dtype.names:
        raise ModelioError(f"The value for {name!r} is not an array of numbers that fit {dtype}.")
    if source.dtype.kind == "c" and not dtypes.is_complex(dtype):
        raise ModelioError(f"{name!r} has dtype {dtype}, but the value is complex.")
    with np.errstate(all="ignore"):
        result = source.astype(dtypes.to_numpy(dtype))
        if dtypes.is_float(dtype) or dtypes.is_complex(dtype):
            changed = np.isfinite(source) & ~np.isfinite(result)
            if source.dtype.kind in "iu":
                changed |= result.real.astype(source.dtype) != source
        else:
            changed = result != source
    if changed.any():
        raise ModelioError(f"The value {source[changed].flat[0]} for {name!r} does not fit its dtype, {dtype}.")
    return result

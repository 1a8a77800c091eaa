"""LAPACK's decompositions. A complex tensor comes and goes as its real and imaginary parts."""

from __future__ import annotations

from typing import Literal

import numpy as np

from modelio.infer.runtime.host_kernels import kernel


def _joined(real: np.ndarray, imag: np.ndarray | None) -> np.ndarray:
    return real if imag is None else real + 1j * imag


def _parts(*arrays: np.ndarray) -> tuple[np.ndarray, ...]:
    parts = [part for array in arrays for part in ((array.real, array.imag) if array.dtype.kind == "c" else (array,))]
    return tuple(np.ascontiguousarray(part) for part in parts)


@kernel("svd")
def svd(real: np.ndarray, imag: np.ndarray | None = None, *, full_matrices: bool) -> tuple[np.ndarray, ...]:
    return _parts(*np.linalg.svd(_joined(real, imag), full_matrices=bool(full_matrices)))


@kernel("eigh")
def eigh(real: np.ndarray, imag: np.ndarray | None = None, *, triangle: Literal["L", "U"]) -> tuple[np.ndarray, ...]:
    return _parts(*np.linalg.eigh(_joined(real, imag), triangle))


@kernel("eig")
def eig(real: np.ndarray, imag: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
    dtype = np.result_type(real, np.complex64)
    return _parts(*(result.astype(dtype) for result in np.linalg.eig(_joined(real, imag))))


@kernel("lstsq")
def lstsq(x: np.ndarray, y: np.ndarray, *, rcond: float, driver: str) -> tuple[np.ndarray, ...]:
    rows, columns = x.shape[-2:]
    u, values, vh = np.linalg.svd(x.astype(np.float64), full_matrices=False)
    cutoff = 0 if driver == "gels" else rcond if rcond >= 0 else np.finfo(x.dtype).eps
    kept = values > cutoff * values[..., :1]
    inverted = np.divide(1, values, out=np.zeros_like(values), where=kept)
    solution = vh.swapaxes(-1, -2) @ (inverted[..., None] * (u.swapaxes(-1, -2) @ y))
    has_residuals = rows > columns and driver != "gelsy" and kept.all()
    residuals = np.square(x @ solution - y).sum(-2) if has_residuals else np.empty(0)
    rank = np.asarray(kept.sum(-1), np.int32)
    return solution.astype(x.dtype), residuals.astype(x.dtype), rank, values.astype(x.dtype)

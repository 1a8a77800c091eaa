"""NumPy models of the CUDA kernels whose results differ from the CPU's. docs/cuda.md lists the differences.

Where the result on a GPU is not known, a model gives the one that the CPU does not, to show what relies on it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tools.cuda.nodes import Node, Values

RADIX_THREADS = 256
GARBAGE_INTEGER = 10**9  # as an index, out of range for anything


def top_k(node: Node, inputs: Values) -> list[np.ndarray]:
    """Rows are padded with the dtype's finite limit, which beats a real infinity and has no valid index."""
    x, k = inputs[0], inputs[1].item()
    launched = " ".join(node.in_host_code(inputs))
    radix = re.search(rf"RadixTopKI\w+?Ll{RADIX_THREADS}ELl(\d+)E", launched)  # its slots a thread, in the C++ name
    if not radix and "BitonicTopK" not in launched:
        return node.on_cpu(inputs)  # an empty result, or a whole sort, which pads nothing

    axis, largest = node.attributes.get("axis", -1), node.attributes.get("largest", 1)
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    padding = limits.min if largest else limits.max
    rows = np.moveaxis(x, axis, -1)
    if radix:
        keys, indices = _radix_slots(rows, k, largest, padding, int(radix[1]))
    else:
        size = 1 << (rows.shape[-1] - 1).bit_length()
        keys = _padded(rows, size, padding)
        indices = np.broadcast_to(np.arange(size), keys.shape)
    best = _ranking(keys, largest)[..., :k]
    return [np.moveaxis(np.take_along_axis(values, best, -1), -1, axis).copy() for values in (keys, indices)]


def _radix_slots(rows: np.ndarray, k: int, largest: bool, padding: Any, slots: int) -> tuple[np.ndarray, np.ndarray]:
    """The k chosen keys and their indices as the last sort sees them. Ties go by thread, not by position."""
    by_thread = np.argsort(np.arange(rows.shape[-1]) % RADIX_THREADS, kind="stable")
    chosen = by_thread[np.sort(_ranking(rows[..., by_thread], largest)[..., :k], -1)]
    keys = _padded(np.take_along_axis(rows, chosen, -1), RADIX_THREADS * slots, padding)
    indices = _padded(chosen, RADIX_THREADS * slots, GARBAGE_INTEGER)
    dealt = np.arange(RADIX_THREADS * slots).reshape(slots, RADIX_THREADS).T.ravel()
    return keys[..., dealt], indices[..., dealt]


def _padded(rows: np.ndarray, size: int, value: Any) -> np.ndarray:
    padded = np.full((*rows.shape[:-1], size), value, rows.dtype)
    padded[..., : rows.shape[-1]] = rows
    return padded


def _ranking(rows: np.ndarray, largest: bool) -> np.ndarray:
    """Earlier ones first among equals. Negating the keys would overflow at an integer's limit."""
    if not largest:
        return np.argsort(rows, kind="stable")
    return rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], kind="stable")[..., ::-1]


def arg_extreme(node: Node, inputs: Values) -> list[np.ndarray]:
    """Along any axis but the last, cuDNN chooses among equals."""
    (x,), axis = inputs, node.attributes.get("axis", 0)
    if axis % x.ndim == x.ndim - 1:
        return node.on_cpu(inputs)
    return [np.asarray(x.shape[axis] - 1 - node.on_cpu([np.flip(x, axis).copy()])[0])]


def gather(node: Node, inputs: Values) -> list[np.ndarray]:
    """The kernels test their indices. So along an empty axis, where none is in range, they read nothing."""
    x, indices = inputs
    axis = node.attributes.get("axis", 0) % x.ndim
    if not x.shape[axis] and not indices.any():
        x = np.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)
    return node.on_cpu([x, indices])


def scatter(node: Node, inputs: Values) -> list[np.ndarray]:
    """Writes to one place race. The last wins on the CPU, so here the first does."""
    x, indices, updates = inputs
    axis = node.attributes.get("axis", 0)
    if node.op == "ScatterElements" and not x.shape[axis] and not indices.any():
        return [x]
    if node.attributes.get("reduction", b"none") != b"none" or indices.ndim < 1 + (node.op == "ScatterND"):
        return node.on_cpu(inputs)
    return node.on_cpu([x, np.flip(indices, axis).copy(), np.flip(updates, axis).copy()])


def pool(node: Node, inputs: Values) -> list[np.ndarray]:
    """cuDNN is told only the padding at the front."""
    pads, results = node.attributes.get("pads", []), node.on_cpu(inputs)
    if pads[: len(pads) // 2] != pads[len(pads) // 2 :] and len(results) == 1:
        return [np.full_like(results[0], np.nan)]
    return results


def power(node: Node, inputs: Values) -> list[np.ndarray]:
    """The float64 power may be a last bit too small, which shows once it is truncated to an integer."""
    x, exponent = inputs
    if x.dtype.kind == "f":
        return node.on_cpu(inputs)
    with np.errstate(all="ignore"):
        return [np.asarray(np.nextafter(np.power(x.astype("float64"), exponent), 0)).astype(x.dtype)]


def magnitude(_node: Node, inputs: Values) -> list[np.ndarray]:
    """Zero is negated."""
    return [np.where(inputs[0] > 0, inputs[0], -inputs[0])]


def softmax(node: Node, inputs: Values) -> list[np.ndarray]:
    """Exponentials are float32, and LogSoftmax subtracts the maximum and the logarithm of their sum as one number."""
    (x,), axis = inputs, node.attributes.get("axis", -1)
    if node.op == "Softmax":
        return [node.on_cpu([x.astype("float32")])[0].astype(x.dtype)]
    with np.errstate(all="ignore"):
        largest = x.max(axis, keepdims=True, initial=-np.inf)
        total = np.exp(x - largest, dtype="float32").sum(axis, keepdims=True)
        return [(x - (largest + np.log(total))).astype(x.dtype)]


def layer_normalization(node: Node, inputs: Values) -> list[np.ndarray]:
    """The statistics are float32."""
    if inputs[0].dtype != "float64":
        return node.on_cpu(inputs)
    return [node.on_cpu([None if x is None else x.astype("float32") for x in inputs])[0].astype("float64")]


def matrix_product(node: Node, inputs: Values) -> list[np.ndarray]:
    """Stacks of equally many matrices are paired, and what else they would broadcast to is not written."""
    (result,), counts = node.on_cpu(inputs), {math.prod(x.shape[:-2]) for x in inputs}
    if min(x.ndim for x in inputs) > 2 and len(counts) == 1 and counts != {math.prod(result.shape[:-2])}:
        return [np.full_like(result, np.nan)]
    return [result]


def roi_align(node: Node, inputs: Values) -> list[np.ndarray]:
    """A region with no samples gives 0 / 0."""
    (result,), boxes = node.on_cpu(inputs), inputs[1]
    is_aligned = node.attributes.get("coordinate_transformation_mode", b"half_pixel") == b"half_pixel"
    if is_aligned and not node.attributes.get("sampling_ratio"):
        result[(boxes[:, 2:] == boxes[:, :2]).any(1)] = np.nan
    return [result]


def swiglu(node: Node, inputs: Values) -> list[np.ndarray]:
    """No hazard, but a fusion that has no CPU kernel. This is the formula of its schema."""
    gate, up = inputs if len(inputs) > 1 else np.split(inputs[0], 2, -1)
    if (limit := node.attributes.get("limit", 0)) > 0:
        gate, up = np.minimum(gate, limit), np.clip(up, -limit, limit)
    sigmoid = np.exp(-np.logaddexp(0, -node.attributes.get("activation_alpha", 1) * gate))
    return [gate * sigmoid * (up + node.attributes.get("activation_beta", 0))]


MODELS: dict[str, Callable[[Node, Values], list[np.ndarray]]] = {
    "TopK": top_k,
    "ArgMax": arg_extreme,
    "ArgMin": arg_extreme,
    "Gather": gather,
    "GatherElements": gather,
    "ScatterElements": scatter,
    "ScatterND": scatter,
    "MaxPool": pool,
    "AveragePool": pool,
    "Pow": power,
    "Abs": magnitude,
    "Softmax": softmax,
    "LogSoftmax": softmax,
    "LayerNormalization": layer_normalization,
    "MatMul": matrix_product,
    "RoiAlign": roi_align,
    "SwiGLU": swiglu,
}

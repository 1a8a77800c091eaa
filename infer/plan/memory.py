"""Finds, before a run, the tensors that are too large to make. A damaged size would otherwise exhaust the machine."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from modelio.converters.onnx.ir.folding import static_size
from modelio.converters.onnx.ir.graph import Graph
from modelio.model import dtypes

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def machine_bytes() -> int:
    """The memory of this machine or container, where the system tells."""
    limits = [2**63]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for file in _CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            limits.append(int(Path(file).read_text()))
    return min(limit for limit in limits if limit > 0)


def oversized(graph: Graph, limit: int) -> str | None:
    """Name the first op that makes a tensor of over `limit` bytes on every run, if there is one."""
    for node in graph.nodes:
        for tensor in node.outputs:
            size = (static_size(tensor.shape) or 0) * dtypes.to_numpy(tensor.dtype).itemsize
            if size > limit and not tensor.is_sequence:
                shape = list(tensor.dims)
                return f"{node.origin or 'it'} makes a {tensor.dtype} {shape} tensor, of {size / 1e9:,.1f} GB"
    return None

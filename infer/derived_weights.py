"""Weights that rewrites derive, written to a file one at a time.

ONNX Runtime can derive them as it loads, but then holds the old, the new and its own packed copy all at once.
"""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

import numpy as np

from modelio.converters.onnx.graph import Graph, Tensor
from modelio.converters.onnx.serialize import Location
from modelio.infer.cache import new_file
from modelio.params import Params

_WORTHWHILE_BYTES = 2**25
_ALIGNMENT = 64


def spill(graph: Graph, in_files: list[Tensor], params: Params, folder: Path) -> dict[Tensor, Location]:
    """If most weights are only scaled, make them constants of the graph and say where in `folder` all now lie.

    ONNX Runtime reads from one folder only, so the unscaled ones are copied too. The file is named by its digest.
    """
    stored, scaled = set(in_files), {}
    for node in graph.nodes:
        weights, factor = [*node.inputs, None, None][:2]
        if node.op == "Mul" and weights in stored and factor and factor.const is not None:
            result = node.outputs[0]
            if weights and result.shape == weights.shape and result not in graph.outputs:
                scaled[result] = weights, factor.const
    size, total = (sum(_bytes(t) for t in tensors) for tensors in ([w for w, _ in scaled.values()], in_files))
    if size < max(_WORTHWHILE_BYTES, total / 2):
        return {}
    rest = Graph(graph.inputs, [node for node in graph.nodes if node.outputs[0] not in scaled], graph.outputs)
    sources = {tensor: (tensor, None) for tensor in rest.captures() if tensor in stored} | scaled
    try:
        name, offsets = _write(list(sources.values()), params, folder)
    except OSError:
        return {}
    graph.nodes = rest.nodes
    for tensor, (weights, _) in scaled.items():
        tensor.node, tensor.const = None, weights.const  # only its shape is read from here on
    return {tensor: Location(name, offset, _bytes(tensor)) for tensor, offset in zip(sources, offsets)}


def _bytes(tensor: Tensor) -> int:
    return 0 if tensor.const is None else tensor.const.nbytes


def _write(sources: list[tuple[Tensor, np.ndarray | None]], params: Params, folder: Path) -> tuple[str, list[int]]:
    digest, offsets = hashlib.sha256(), []
    with new_file(folder) as file:
        for tensor, factor in sources:
            place = params.location(tensor.name)
            if place is None or tensor.const is None:
                raise OSError("the weights file has changed")
            # Not through the map, whose pages would stay resident.
            array = np.fromfile(place[0], tensor.const.dtype, tensor.const.size, offset=place[1])
            if factor is not None:
                array.reshape(tensor.const.shape)[...] *= factor
            offsets.append(file.tell())
            for part in (array.view("uint8").data, bytes(-array.nbytes % _ALIGNMENT)):
                digest.update(part)
                file.write(part)
        file.close()
        name = f"{digest.hexdigest()[:40]}.weights"
        os.replace(file.name, folder / name)
    return name, offsets

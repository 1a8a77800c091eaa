"""The types of the tensors that become a part's inputs and outputs.

A file's record of an inner tensor can be stale or absent, but an input's is checked at every run. So the types are
worked out again from the model's inputs, by lowering it.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from modelio.converters.flow.graph import Flow, FlowValue, Output, ancestors
from modelio.errors import ModelioError

if TYPE_CHECKING:
    from modelio.converters.onnx.lowering.types import ValueType


def settle_types(flow: Flow, tensors: Sequence[FlowValue]) -> None:
    """Correct the dtype, shape and LoD level of computed tensors. Where modelio lacks an op, the record stands."""
    computed = [tensor for tensor in dict.fromkeys(tensors) if tensor.producer and not tensor.fixed_because]
    known = _inferred(flow, computed)
    for tensor in computed:
        if inferred := known.get(tensor):
            tensor.dtype = inferred.dtype
            tensor.lod_level = inferred.lod_level
        if inferred and inferred.shape is not None:
            tensor.shape = tuple(-1 if size is None else size for size in inferred.shape)
        elif tensor.shape:
            tensor.shape = (-1, *tensor.shape[1:])  # for results such as detections, files record an upper bound
        if tensor.dtype is None or tensor.shape is None:
            raise ModelioError(f"Cannot cut at {tensor.name!r}: the file records no type for it. Cut elsewhere.")


def _inferred(flow: Flow, tensors: list[FlowValue]) -> dict[FlowValue, ValueType]:
    from modelio.converters.normalize import normalize
    from modelio.converters.onnx.lowering.types import infer_types

    found: dict[FlowValue, ValueType] = {}
    # Tensors that are overwritten later cannot be outputs together with the rest.
    for group in ([t for t in tensors if not t.overwritten], *([t] for t in tensors if t.overwritten)):
        if not group:
            continue
        with contextlib.suppress(ModelioError), warnings.catch_warnings(action="ignore"):
            head = flow.program_of(ancestors(group), flow.inputs, [Output(tensor.name, tensor) for tensor in group])
            canonical = normalize(head)
            types = infer_types(canonical)
            found |= {tensor: types[value] for tensor, value in zip(group, canonical.block.results) if value in types}
    return found

"""A plan of one segment as the cache keeps it: a JSON header, the model, and the loose weights back to back."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from modelio.converters.canonical.ir import Origin
from modelio.converters.onnx.ir.graph import Port
from modelio.formats.held import HeldFile
from modelio.infer.plan.plan import MappedWeight, Plan, Segment, Source, Steps
from modelio.model import dtypes
from modelio.model.params import Span, array_chunks

_ALIGNMENT = 64
_PLAIN_FIELDS = ("needed", "warnings", "failures", "verdict", "declared")


def only_segment(plan: Plan) -> Segment | None:
    steps = plan.main.steps
    return steps[0] if len(steps) == 1 and isinstance(steps[0], Segment) and not plan.main.constants else None


def weight_chunks(segment: Segment) -> list[bytes | memoryview]:
    chunks: list[bytes | memoryview] = []
    for array in segment.loose_weights.values():
        chunks += [*array_chunks(array), bytes(-array.nbytes % _ALIGNMENT)]
    return chunks


def encode(plan: Plan, segment: Segment, files: Sequence[HeldFile]) -> dict[str, Any]:
    """Mapped weights name their file by its place in `files`."""
    numbers = {file: number for number, file in enumerate(files)}
    return {
        "ports": [[dataclasses.astuple(port) for port in ports] for ports in (plan.inputs, plan.outputs)],
        "main": [plan.main.inputs, plan.main.outputs],
        "segment": [segment.inputs, segment.outputs],
        "sources": [[o and [o.op, o.variable, o.layer, o.block, o.index], text] for o, text in segment.sources],
        "mapped": [
            [name, numbers[span.file], span.offset, span.size, dtype, shape]
            for name, (span, dtype, shape) in segment.mapped_weights.items()
        ],
        "loose": [[name, array.dtype.name, array.shape] for name, array in segment.loose_weights.items()],
        **{field: getattr(plan, field) for field in _PLAIN_FIELDS},
    }


def decode(header: dict[str, Any], model: bytes, weights: bytes | memoryview, files: Sequence[HeldFile]) -> Plan:
    inputs, outputs = (
        [Port(name, dtype, None if shape is None else tuple(shape), *rest) for name, dtype, shape, *rest in ports]
        for ports in header["ports"]
    )
    sources = [Source(origin and Origin(*origin), failure) for origin, failure in header["sources"]]
    segment = Segment(model, header["segment"][0], header["segment"][1], sources)
    for name, number, offset, size, dtype, shape in header["mapped"]:
        segment.mapped_weights[name] = MappedWeight(Span(files[number], offset, size), dtype, tuple(shape))
        segment.weights_folder = str(files[number].real_path.parent)
    offset = 0
    for name, dtype, shape in header["loose"]:
        array = np.frombuffer(weights, dtypes.to_numpy(dtype), math.prod(shape), offset)
        segment.loose_weights[name] = array.reshape(shape)
        offset += array.nbytes + -array.nbytes % _ALIGNMENT
    main = Steps(header["main"][0], [segment], header["main"][1])
    return Plan(main, inputs, outputs, **{field: header[field] for field in _PLAIN_FIELDS})

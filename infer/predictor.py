"""Runs a model on ONNX Runtime."""

from __future__ import annotations

import os

import numpy as np

from modelio.converters.normalize import normalize
from modelio.converters.onnx.lower import lower
from modelio.converters.onnx.serialize import serialize
from modelio.formats import as_program
from modelio.lod import LoDTensor


class Predictor:
    def __init__(self, model, device="auto", threads=None):
        self.program, self.threads, self.sessions = as_program(model), threads, {}

    def run(self, feeds, fetch=None):
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        key = fetch and tuple(fetch)
        if key not in self.sessions:
            lowered = lower(normalize(self.program, fetch))
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = self.threads or 0, 3
            data = serialize(lowered.graph, lowered.output_names).model.SerializeToString()
            self.sessions[key] = (
                lowered,
                onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"]),
            )
        lowered, session = self.sessions[key]
        arrays = {}
        for port in lowered.inputs:
            array = np.asarray(feeds[port.name], port.dtype)
            arrays[port.tensor] = np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array
            arrays.update((name, np.array(feeds[port.name].lod[n], "int64")) for n, name in enumerate(port.lod))
        got = dict(zip(lowered.output_names, session.run(None, arrays)))
        outputs = []
        for port in lowered.outputs:
            value = got[port.tensor].view(port.dtype)[..., 0] if "complex" in port.dtype else got[port.tensor]
            outputs.append(LoDTensor(value, [got[name] for name in port.lod]) if port.lod else value)
        return outputs

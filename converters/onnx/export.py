"""Writes a model as standard ONNX."""

from pathlib import Path

from modelio.converters.normalize import normalize
from modelio.converters.onnx.lower import lower
from modelio.converters.onnx.serialize import serialize
from modelio.formats import as_program


def export_onnx(model, path, opset=21):
    lowered = lower(normalize(as_program(model)))
    Path(path).write_bytes(serialize(lowered.graph, lowered.output_names).model.SerializeToString())

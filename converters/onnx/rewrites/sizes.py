"""Shape arithmetic in fewer nodes. Each costs about a microsecond, which counts in small models and in loops."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.folding import size_sources
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.rewrites.engine import View


def read_size_directly(node: Node, _view: View) -> Tensor | None:
    """A size that is picked out of a shape, cast and made a vector again is one Shape node."""
    result = node.outputs[0]
    if result.dtype != "int64" or result.shape != (1,) or not (size := size_sources(result)[0]):
        return None
    return g.shape(size.tensor, size.axis, size.axis + 1)

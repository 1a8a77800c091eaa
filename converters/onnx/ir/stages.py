"""What follows each stage of a conversion: MODELIO_VERIFY checks its result, and MODELIO_DEBUG prints it too."""

from __future__ import annotations

from modelio.converters.canonical.stages import inspect_stage, is_watched
from modelio.converters.onnx.ir.graph import Graph


def after_stage(stage: str, graph: Graph) -> None:
    if is_watched():
        from modelio.converters.onnx.ir.text import to_text
        from modelio.converters.onnx.ir.verify import verify

        inspect_stage(stage, lambda: to_text(graph), lambda: verify(graph))

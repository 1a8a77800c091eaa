"""How many channels ONNX Runtime's convolution kernels keep together on this processor: 8, or 16 with AVX-512."""

from __future__ import annotations

import functools
import platform

import numpy as np

from modelio.converters.onnx.ir.graph import BLOCKED_DOMAIN, OPSET
from modelio.infer.ort import cuda


@functools.cache
def channel_block() -> int:
    """The number to which ONNX Runtime pads four channels; 0 where it has no blocked kernels that we know."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return 0
    runtime = cuda.onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = runtime.InferenceSession(_reordering_model(), options, ["CPUExecutionProvider"], enable_fallback=0)
        block = session.run(None, {"x": np.zeros((1, 4, 1, 1), "float32")})[0].size
    except Exception:  # ONNX Runtime's errors share no base class
        return 0
    return block if block in (8, 16) else 0


def _message(*fields: tuple[int, int | bytes]) -> bytes:
    """Protobuf for numbers and lengths under 128."""
    return b"".join(
        bytes([number << 3, value]) if isinstance(value, int) else bytes([number << 3 | 2, len(value)]) + value
        for number, value in fields
    )


def _reordering_model() -> bytes:
    """A ModelProto of one node, spelled out because a start from the cache does not import onnx."""
    domain, floats = BLOCKED_DOMAIN.encode(), _message((1, _message((1, 1))))
    node = _message((1, b"x"), (2, b"y"), (4, b"ReorderInput"), (7, domain))
    graph = _message((1, node), (11, _message((1, b"x"), (2, floats))), (12, _message((1, b"y"), (2, floats))))
    return _message((1, 10), (7, graph), (8, _message((2, OPSET))), (8, _message((1, domain), (2, 1))))

"""What a graph is for. Rules emit plain ONNX, and each target's passes make that legal and quick there.

This file imports nothing, since a start from the cache needs a Target for its key.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    device: str = "standard"  # "cpu" and "cuda" may use ONNX Runtime's own ops, "standard" may not
    fp16: bool = False
    block: int = 0  # how many channels the CPU's convolution kernels keep together, if they do
    winograd: bool = False  # whether blocked convolutions may trade multiplications for more, smaller steps
    lanes: int = 0  # floats in a vector of our own CPU kernels, if they are in use
    profiled: bool = False  # whether those keep each layer in a node of its own, for a profile to tell apart
    plain: bool = False  # whether to leave out what only keeps Paddle's corner cases
    cuda_graph: bool = False  # whether runs are captured and replayed as a CUDA graph
    tensorrt: bool = False  # whether TensorRT takes what it can of the graph

"""Which device ONNX Runtime gave each node of a model."""

from __future__ import annotations

from typing import NamedTuple

from modelio.infer.ort.providers import CPU, CUDA, TENSORRT
from modelio.infer.plan.plan import HostCall, Segment
from modelio.infer.runtime.runner import Runner

_DEVICES = {CPU: "cpu", CUDA: "cuda", TENSORRT: "tensorrt"}


class Placement(NamedTuple):
    device: str  # "cpu", "cuda", "tensorrt" or "numpy"
    op: str  # the Paddle op that the node came from; empty for one that ONNX Runtime added
    variable: str
    node: str  # the ONNX op type, or the NumPy kernel


def placement_of(runner: Runner) -> list[Placement]:
    found = []
    for step in runner.all_steps():
        if isinstance(step, HostCall):
            found.append(("numpy", step.origin, step.kernel))
        elif isinstance(step, Segment):
            for part in runner.sessions[id(step)].native.get_provider_graph_assignment_info():
                device = _DEVICES.get(part.ep_name, part.ep_name)
                found += [(device, step.source_of(node.name).origin, node.op_type) for node in part.get_nodes()]
    return [Placement(device, at.op if at else "", at.variable if at else "", node) for device, at, node in found]

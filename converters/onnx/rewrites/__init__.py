"""Changes to a lowered graph that keep its results and make it faster."""

from __future__ import annotations

from dataclasses import dataclass

from modelio.converters.onnx.graph import Lowered


@dataclass(frozen=True)
class Target:
    """What the graph is for: "cpu" and "cuda" may use ONNX Runtime's own ops, "standard" may not."""

    device: str = "standard"
    fp16: bool = False


def rewrite(lowered: Lowered, target: Target) -> None:
    del lowered, target

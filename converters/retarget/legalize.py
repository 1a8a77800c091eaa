"""Rewrites a canonical program so that it holds only ops that one generation of Paddle has, with true types.

The program is lowered as for ONNX. An op that the target has with the same meaning is put back in place of its
nodes (`native`). The remaining nodes are built from the target's ops (`primitives`), and the graph is read
back as a canonical program (`assemble`).
"""

from __future__ import annotations

import warnings

from modelio.converters.canonical.ir import Canonical
from modelio.converters.canonical.stages import after_stage
from modelio.converters.retarget.assemble import assemble
from modelio.converters.retarget.native import NativeLowering
from modelio.converters.retarget.paddle_ops import PaddleBuilder, PaddleRelease
from modelio.converters.retarget.primitives import expand
from modelio.errors import ModelioWarning


def retarget(canonical: Canonical, target: PaddleRelease) -> Canonical:
    lowering = NativeLowering(canonical, target)
    graph = lowering.whole_graph()
    graph.prune()
    with PaddleBuilder(target, lowering.builder.from_weights) as builder:
        expand(graph)
    graph.prune()
    for message in lowering.builder.warnings | builder.warnings:
        warnings.warn(f"Converting {message}", ModelioWarning, stacklevel=4)
    result = assemble(graph, lowering.names(), canonical, target.generation)
    after_stage(f"retargeting to {target.name}", result)
    return result

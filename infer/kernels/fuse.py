"""The pass that hands our kernels what they can do of a graph. ONNX Runtime keeps the rest.

Each pattern takes only attributes that it has checked. What depends on sizes is checked by C, as it runs.
"""

from __future__ import annotations

import functools

from modelio.converters.onnx.ir.graph import Graph
from modelio.converters.onnx.ir.stages import after_stage
from modelio.converters.onnx.rewrites.engine import apply_patterns
from modelio.infer.kernels import convolutions, elementwise, int8, moves, packing
from modelio.infer.kernels.attention import fuse_attention
from modelio.infer.kernels.chains import form_chains
from modelio.infer.kernels.layout import Layout
from modelio.model.params import Params

_PATTERNS = [
    ("DequantizeLinear", int8.round_map),
    ("Conv", int8.convolve),
    ("MatMul", int8.multiply_by_matrix),
    ("Conv", convolutions.convolve),
    ("ConvTranspose", convolutions.convolve_transposed),
    ("MatMul", convolutions.multiply_by_matrix),
    (elementwise.ACTIVATIONS, elementwise.activate),
    (elementwise.OTHER_FUNCTIONS, elementwise.apply_in_place),
    ("Mul", elementwise.gate_by_itself),
    ("Add Sub Mul Div", elementwise.scale_or_shift),
    ("Add Mul", elementwise.combine),
    ("BatchNormalization", elementwise.batch_normalize),
    ("LayerNormalization", elementwise.normalize),
    ("Softmax", elementwise.softmax),
    ("MaxPool AveragePool", moves.pool),
    ("GlobalAveragePool", moves.mean),
    ("Resize", moves.resize),
    ("DepthToSpace", moves.depth_to_space),
    ("Slice", moves.cut),
    ("Gather", moves.gather),
    ("Split", moves.split),
    ("Concat", moves.join),
    ("Reshape", moves.shuffle),
    ("Transpose Squeeze Unsqueeze", moves.change_view),
    ("Shape", moves.shape),
]


def fuse(graph: Graph, params: Params, lanes: int, for_profile: bool = False) -> None:
    """`lanes` is the library's. For a profile, each convolution gets a node of its own."""
    apply_patterns(graph, [("MatMul", functools.partial(fuse_attention, lanes))], rounds=1)
    layout = Layout(lanes, params)
    apply_patterns(graph, [(ops, functools.partial(pattern, layout)) for ops, pattern in _PATTERNS], rounds=1)
    graph.prune()
    packing.release_temporaries()
    form_chains(graph, lanes, for_profile)
    after_stage("forming chains", graph)

"""Convolutional networks in ONNX Runtime's channel-blocked layout, for x86 processors without our kernels.

ONNX Runtime would choose that layout itself, but leaves it around every channel gate, and copies all weights at each
start. Here a pattern's result is a plain view of a blocked tensor; the next pattern looks through that view, and the
views that nothing reads are pruned.
"""

from __future__ import annotations

import functools

from modelio.converters.onnx.rewrites.blocked import convolutions, elementwise, spatial
from modelio.converters.onnx.rewrites.blocked.layout import Layout
from modelio.converters.onnx.rewrites.engine import Patterns

_PATTERNS = [
    ("Conv", convolutions.convolve),
    (convolutions.ACTIVATIONS, convolutions.fuse_activation),
    ("Mul", convolutions.fuse_hardswish),
    ("Add", convolutions.fuse_sum),
    (elementwise.UNARY_OPS, elementwise.unary),
    ("Add Sub Mul Div BatchNormalization", convolutions.scale_channels),
    ("Add Sub Mul", elementwise.binary),
    ("MaxPool AveragePool GlobalMaxPool GlobalAveragePool", spatial.pool),
    ("Resize", spatial.upsample),
    ("Concat", spatial.join_channels),
]


def patterns(block: int, winograd: bool) -> Patterns:
    """For one pass over one graph. `block` is the number of channels that ONNX Runtime keeps together."""
    layout = Layout(block, winograd)
    return [(ops, functools.wraps(pattern)(functools.partial(pattern, layout))) for ops, pattern in _PATTERNS]

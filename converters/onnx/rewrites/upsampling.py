"""Convolving before nearest-neighbour upsampling, where there are a quarter as many pixels."""

from __future__ import annotations

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.rewrites.affine import fixed_conv
from modelio.converters.onnx.rewrites.engine import View, operands

_NEAREST = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
# After doubling, a 3-tap filter meets two source pixels. For odd and for even outputs: which taps meet which.
_TAPS = np.array([[[1, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 1]]], "float32")
_FOLD = np.einsum("pai,qbj->pqijab", _TAPS, _TAPS).reshape(4, 1, 9, 4)


def _half_as_large(tensor: Tensor, view: View) -> tuple[Tensor, int] | None:
    """The source of a tensor that is upsampled by an even factor, and half that factor."""
    node = view.maker(tensor, "Resize")
    scales = node and len(node.inputs) == 3 and node.inputs[2] and node.inputs[2].const
    if node is None or node.attrs != _NEAREST or not isinstance(scales, np.ndarray):
        return None
    fits = len(scales) == 4 and scales[0] == scales[1] == 1 and scales[2] == scales[3] and scales[2] in (2, 4, 8, 16)
    return (operands(node)[0], int(scales[2]) // 2) if fits else None


def convolve_before_upsampling(node: Node, view: View) -> Tensor | None:
    """A 3x3 convolution of a doubled image is four 2x2 ones of the image itself, interleaved: 4/9 of the work."""
    parts, attrs = fixed_conv(node, view), node.attrs
    steps = {*attrs.get("strides", ()), *attrs.get("dilations", ()), attrs.get("group", 1)}
    if not parts or parts[1].dims[2:] != (3, 3) or steps != {1} or list(attrs.get("pads", ())) != [1] * 4:
        return None
    x, weights, bias = parts
    joined = view.maker(x, "Concat")
    pieces = operands(joined) if joined and joined.attrs["axis"] in (1, -3) else [x]
    if any(piece.shape is None or piece.dims[1] is None for piece in pieces):
        return None
    starts = np.cumsum([0, *(piece.dims[1] or 0 for piece in pieces)]).tolist()
    sources = [_half_as_large(piece, view) for piece in pieces]
    small = [n for n, source in enumerate(sources) if source]
    count = weights.dims[0] or 0
    # Interleaving costs about as much as 32 input channels save.
    if sum(pieces[n].dims[1] or 0 for n in small) < 48:
        return None

    def filters_of(chosen: list[int]) -> Tensor:
        return g.concat([g.narrow(weights, 1, starts[n], starts[n + 1]) for n in chosen], 1)

    halves = [
        source if factor == 1 else g.op("Resize", source, None, np.array([1, 1, factor, factor], "float32"), **_NEAREST)
        for source, factor in filter(None, sources)
    ]
    filters = g.reshape(g.reshape(filters_of(small), [count, -1, 9]) @ _FOLD, [4 * count, -1, 2, 2])
    phases = g.op("Conv", g.concat(halves, 1), filters, bias and g.concat([bias] * 4, 0), pads=[1] * 4)
    result = g.op("Slice", g.op("DepthToSpace", phases, blocksize=2, mode="DCR"), [1, 1], [-1, -1], [2, 3])
    if rest := [n for n in range(len(pieces)) if n not in small]:
        result = result + g.op("Conv", g.concat([pieces[n] for n in rest], 1), filters_of(rest), **attrs)
    return result

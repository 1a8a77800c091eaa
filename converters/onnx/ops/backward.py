"""The two ops that a saved `*_grad` op becomes; see `normalize.training`."""

from __future__ import annotations

from modelio.converters.onnx.gradients import reverse
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.lowering.rules import rule


@rule("gradient.watch", lod="keeps")
def watch(x: Tensor) -> Tensor:
    if not isinstance(x, Tensor):
        g.refuse("there is no rule for the gradient of a tensor array")
    return reverse.watch(x)


def _shaped_as(dy: Tensor, y: Tensor) -> Tensor:
    """Paddle mixes 0-D tensors with those of shape [1]."""
    same_rank = y.shape is None or (dy.shape is not None and dy.rank == y.rank)
    return g.cast(dy if same_rank else g.reshape(dy, g.shape(y)), y.dtype)


@rule("gradient.vjp", lod="keeps")
def vjp(x: list[Tensor], y: list[Tensor], dy: list[Tensor]) -> list[Tensor]:
    found = reverse.vjp(y, list(map(_shaped_as, dy, y)), x)
    return [g.alias(reverse.or_zeros(dx, source), source.lod) for dx, source in zip(found, x)]


@rule("merge_selected_rows", "get_tensor_from_selected_rows", lod="keeps")
def dense_rows(x: Tensor) -> Tensor:
    """Sparse gradients are held as dense ones."""
    return x

"""Reverse-mode differentiation over ONNX primitives.

`reverse` walks the graph, with the rules of `elementwise`, `movement`, `layers` and `control`. `overrides` has
the canonical ops whose gradient in Paddle is not that of their primitives, and `lowering` ties it to a program.
"""

from modelio.converters.onnx.gradients import control, elementwise, layers, movement  # noqa: F401  (they register)

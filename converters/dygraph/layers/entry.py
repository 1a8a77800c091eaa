"""The layer that Paddle is given to save. It calls the user's model, with a flat list of tensors each way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle.jit.dy2static import convert_operators
from paddle.jit.dy2static.program_translator import StaticFunction
from paddle.jit.dy2static.utils import UndefinedVar

from modelio.converters.dygraph import nesting, reach
from modelio.converters.dygraph.nesting import Route


class Entry(paddle.nn.Layer):
    """Owns the layers and tensors that a model can reach, so that their weights are saved."""

    def __init__(self, model: Any, compute: Callable[[list[Any]], list[Any]] | None = None) -> None:
        super().__init__()
        self._compute = compute
        self._is_one_layer = isinstance(model, paddle.nn.Layer)
        parts = list(reach.reachable(model))
        for function in [part.dygraph_function for part in parts if isinstance(part, StaticFunction)]:
            parts += reach.reachable(function)
        for index, part in enumerate(parts):
            if isinstance(part, paddle.nn.Layer):
                self.add_sublayer(f"part{index}", part)
            elif isinstance(part, paddle.base.framework.EagerParamBase):
                self.add_parameter(f"part{index}", part)
            elif isinstance(part, paddle.Tensor):
                self.register_buffer(f"part{index}", part)

    def to_static_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """A layer's weights keep their own keys."""
        if self._is_one_layer:
            return self.part0.to_static_state_dict(*args, **kwargs)
        return super().to_static_state_dict(*args, **kwargs)

    @paddle.jit.not_to_static
    def forward(self, inputs: list[Any]) -> list[Any]:
        assert self._compute is not None
        return self._compute(inputs)


def is_graph_value(value: object) -> bool:
    return type(value).__name__ != "Tensor" and isinstance(value, paddle.static.Variable | paddle.pir.Value)


def saved_outputs(result: object) -> tuple[list[Any], list[Route | None]]:
    """The graph's values in a result, and the route to each of its leaves: None for one that is no such value."""
    outputs: list[Any] = []
    routes: list[Route | None] = []
    for route, leaf in nesting.flatten(result, sort_keys=True):
        if isinstance(leaf, UndefinedVar):
            raise UnboundLocalError(f"`{leaf.name}` is returned, but not assigned on every path")
        value = convert_operators.convert_load(leaf)
        if not is_graph_value(value):
            routes.append(None)
            continue
        if _needs_copy(value, route, outputs):
            value = paddle.assign(value)
        outputs.append(value)
        routes.append(route)
    return outputs, routes


def _needs_copy(value: Any, route: Route, earlier: Sequence[Any]) -> bool:
    """Paddle saves a repeated output once, and takes an input, even with a constant added, for the output itself."""
    is_keyed = bool(nesting.key_name(route))  # it will be renamed, and must share its name with nothing
    if not isinstance(value, paddle.pir.Value):
        is_named = value.is_data or value.persistable
        return (is_keyed and is_named) or any(value.name == other.name for other in earlier)
    if any(map(value.is_same, earlier)):
        return True
    op = value.get_defining_op()
    if op.name() == "pd_op.scale" and op.operand_source(0).has_name:
        return is_keyed or op.attrs()["bias"] != 0
    return is_keyed and value.has_name

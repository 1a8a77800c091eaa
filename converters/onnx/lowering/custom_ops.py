"""Lets a user say what an op of their own computes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from modelio.converters.canonical.attributes import INERT
from modelio.converters.canonical.ir import Op, flatten
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.lowering.rules import USER_RULES, Rule
from modelio.errors import ModelioError
from modelio.registry import Function
from modelio.user_ops import USER_OPS


def register_op(name: str, *, numpy: bool = False) -> Callable[[Function], Function]:
    """Decorate the function that stands for the op `name`, as `modelio load` spells it.

    It takes the op's tensors by position and its attributes by keyword, and returns a result or a tuple of them.
    By default it is a rule: it first receives `op`, as in `op("Relu", x)`, which appends an ONNX node; the model
    then runs on any device and exports. With `numpy=True` it computes on arrays, and the model only runs.
    """

    def register(function: Function) -> Function:
        USER_OPS[name] = function
        for key in (f"custom.{name}", f"legacy.{name}", name):
            USER_RULES[key] = _UserRule(function, "keeps", on_host=numpy, name=name)
        return function

    return register


@dataclass(frozen=True)
class _UserRule(Rule):
    name: str = ""

    def _attributes(self, op: Op) -> dict[str, Any]:
        parameters = inspect.signature(self.function).parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        return {key: value for key, value in op.attrs.items() if takes_any or key in parameters}

    def objection(self, op: Op) -> str | None:
        if untaken := sorted(op.attrs.keys() - self._attributes(op).keys() - INERT):
            return f"the registered function does not take its attributes {untaken}"
        return None

    def apply(self, op: Op, operands: Mapping[str, Any]) -> Any:
        if not self.on_host:
            try:
                return self.function(g.op, *operands.values(), **self._attributes(op))
            except ModelioError:
                raise
            except Exception as error:  # the user's fault, not ours
                raise ModelioError(f"the function that is registered for it failed with {error!r}") from error
        flat: list[Any] = flatten(operands)
        layout = list(map(_layout, operands.values()))
        # Only the file can tell a kernel's result types.
        types = [(v.dtype or "float32", None if v.shape is None else (None,) * len(v.shape)) for v in op.results()]
        made = iter(g.host("user_op", flat, types, name=self.name, layout=layout, attrs=self._attributes(op)))

        def taken(slot: Any) -> Tensor | list[Tensor] | None:
            return [next(made) for _ in slot] if isinstance(slot, list) else slot and next(made)

        return tuple(map(taken, op.outputs.values()))


def _layout(slot: object) -> int | None:
    """How an operand reaches the host kernel `user_op`."""
    if isinstance(slot, list):
        return len(slot)
    return None if slot is None else -1

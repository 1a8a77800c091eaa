"""Lets a user say what an op of their own computes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from modelio.converters.canonical.attributes import INERT
from modelio.converters.canonical.ir import Op
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.lowering.rules import Function, Rule, all_rules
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
            all_rules()[key] = _UserRule(function, on_host=numpy, name=name)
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
            return self.function(g.op, *operands.values(), **self._attributes(op))
        flat = [item for slot in operands.values() for item in (slot if isinstance(slot, list) else [slot]) if item]
        layout = [len(slot) if isinstance(slot, list) else None if slot is None else -1 for slot in operands.values()]
        # Only the file can tell a kernel's result types.
        types = [(v.dtype or "float32", None if v.shape is None else (None,) * len(v.shape)) for v in op.results()]
        made = iter(g.host("user_op", flat, types, name=self.name, layout=layout, attrs=self._attributes(op)))

        def taken(slot: Any) -> Tensor | list[Tensor] | None:
            return [next(made) for _ in slot] if isinstance(slot, list) else slot and next(made)

        return tuple(map(taken, op.outputs.values()))

"""Lowers a canonical program together with gradients of its variables."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from modelio.converters.canonical.ir import Canonical, Op, Value
from modelio.converters.canonical.pruning import prune
from modelio.converters.onnx.gradients.overrides import override_of
from modelio.converters.onnx.gradients.reverse import detach, or_zeros, vjp, watch
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Lowered, Tensor
from modelio.converters.onnx.lowering.lower import Lowering
from modelio.errors import ModelioError
from modelio.model import dtypes


class Wanted(NamedTuple):
    """An output: a value, or the gradient of the loss with respect to it."""

    name: str
    value: Value
    is_gradient: bool = False


def given_values(canonical: Canonical) -> dict[str, Value]:
    """Inputs and parameters as a run finds them. Their gradients are meant, even if the program overwrites them."""
    params = {value.param: value for value in canonical.block.captures() if value.param is not None}
    return params | {value.name: value for value in canonical.block.args}


def lower_with_gradients(
    canonical: Canonical,
    wanted: Sequence[Wanted],
    loss: Value | None,
    *,
    variable_params: Collection[str] = (),
    stopped: Collection[Value] = (),
) -> Lowered:
    """The graph of the wanted outputs. No gradient passes through the `stopped` values to what they came from."""
    sources = list(dict.fromkeys(item.value for item in wanted if item.is_gradient))
    losses = [loss] if sources and loss else []
    canonical.block.results = [item.value for item in wanted] + losses
    prune(canonical.block)
    lowering = _Watching(canonical, variable_params, sources, stopped if sources else ())
    with lowering.builder:
        lowering.watch_given()
        results = lowering.block(canonical.block)
        ys = [_real(lowering.read(value), value, "The loss") for value in losses]
        xs = [_real(lowering.read(value), value, "Variable") for value in sources]
        found = vjp(ys, [g.full_like(y, 1) for y in ys], xs)
        gradients = {value: g.alias(or_zeros(dx, x), x.lod) for value, x, dx in zip(sources, xs, found)}
        outputs = [gradients[item.value] if item.is_gradient else result for item, result in zip(wanted, results)]
        return lowering.finish(outputs, [item.name for item in wanted])


def _is_real(lowered: Any) -> bool:
    return isinstance(lowered, Tensor) and dtypes.is_float(lowered.dtype) and not lowered.is_sequence


def _real(lowered: Any, value: Value, role: str) -> Tensor:
    if not _is_real(lowered):
        held = lowered.dtype if isinstance(lowered, Tensor) and not lowered.is_sequence else "no real tensor"
        raise ModelioError(
            f"{role} {value.name!r} holds {held}, and gradients need floating-point values. "
            "Name a variable that is computed from it or that it is computed from, such as an embedding or the scores."
        )
    assert isinstance(lowered, Tensor)
    return lowered


class _Watching(Lowering):
    def __init__(
        self, canonical: Canonical, variable_params: Collection[str], sources: list[Value], stopped: Collection[Value]
    ) -> None:
        super().__init__(canonical, variable_params)
        self.sources, self.stopped = dict.fromkeys(sources), set(stopped)

    def watch_given(self) -> None:
        """Watch the sources that no op computes."""
        for value in self.sources:
            if value.param is not None:
                self.params[value.param] = self._watched(self.read(value))
            elif value in self.values or value.const is not None:
                self.values[value] = self._watched(self.read(value))

    @staticmethod
    def _watched(lowered: Any) -> Any:
        return watch(lowered) if _is_real(lowered) else lowered

    def op(self, op: Op) -> None:
        super().op(op)
        for value in op.results():
            if value in self.stopped and _is_real(self.values.get(value)):
                self.values[value] = detach(self.values[value])
            if value in self.sources:
                self.values[value] = self._watched(self.read(value))

    def apply_rule(self, op: Op) -> tuple[Any, ...]:
        first, *others = super().apply_rule(op)
        if (override := override_of(op, self.canonical.generation)) and _is_real(first):
            operands = {name: self.read_slot(slot) for name, slot in op.inputs.items()}
            if all(isinstance(value, Tensor | list | None) for value in operands.values()):
                first = override(op, operands, first)
        return first, *others

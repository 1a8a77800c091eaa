"""Drives the rules over a canonical program, and adds to their errors which op it was."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from modelio.converters.canonical.ir import Block, Canonical, Op, Slot, Value, flatten
from modelio.converters.canonical.stages import is_watched
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import Builder
from modelio.converters.onnx.ir.graph import Complex, Graph, Lowered, Node, Port, Shape, Tensor
from modelio.converters.onnx.ir.stages import after_stage
from modelio.converters.onnx.library import lod
from modelio.converters.onnx.lowering import control_flow, lod_flow
from modelio.converters.onnx.lowering.rules import USER_RULES, all_rules
from modelio.converters.onnx.lowering.support import require_supported
from modelio.errors import InternalError, ModelioError, UnsupportedError
from modelio.model import dtypes
from modelio.signatures import traits

InputShapes: TypeAlias = Mapping[str, Sequence[int | None]]  # by input name; None or -1 is a free size


class OpError(UnsupportedError):
    """A refusal that already names its op."""


def lower(canonical: Canonical, shapes: InputShapes | None = None) -> Lowered:
    """The ONNX graph of a canonical program. It may hold host nodes, which only a Predictor can run."""
    lowering = Lowering(canonical, shapes=shapes)
    with lowering.builder:
        return lowering.finish(lowering.block(canonical.block), canonical.output_names)


def _as_shape(sizes: Sequence[int | None] | None) -> Shape | None:
    return None if sizes is None else tuple(None if size is None or size < 0 else size for size in sizes)


class Lowering:
    """`values` maps each canonical value so far to a Tensor, a Complex or whatever else its rule made of it."""

    def __init__(
        self, canonical: Canonical, variable_params: Collection[str] = (), shapes: InputShapes | None = None
    ) -> None:
        """`variable_params` become inputs of the graph, in place of constants. `shapes` replace those of inputs."""
        require_supported(canonical)
        self.canonical, self.is_watched = canonical, is_watched()
        self.builder = Builder()
        self.builder.keeps_corner_cases = True
        self.values: dict[Value, Any] = {}
        self.params: dict[str, Any] = {}
        self.inputs: list[Port] = []
        self.settled_loops: dict[Any, Any] = {}  # or each level of nesting would double the work
        with self.builder:
            for value, levels in lod_flow.input_levels(canonical).items():
                self.values[value] = self._input(value, (shapes or {}).get(value.name, value.shape), levels)
            for name in variable_params:
                array = canonical.params[name]
                self.params[name] = self._input(Value(name, array.dtype.name), array.shape, 0)

    @functools.cached_property
    def readers(self) -> dict[Value, list[Op | None]]:
        """The ops that take each value, and None for each time that it is a block's result."""
        found: dict[Value, list[Op | None]] = {value: [None] for value in self.canonical.block.results}
        for op in self.canonical.block.walk():
            for value in op.operands():
                found.setdefault(value, []).append(op)
            for value in (value for block in op.blocks for value in block.results):
                found.setdefault(value, []).append(None)
        return found

    def _input(self, value: Value, shape: Sequence[int | None] | None, levels: int) -> Any:
        if value.dtype is None or value.kind != "tensor":
            raise UnsupportedError(f"Input {value.name!r} is not a dense tensor, and only those can be fed.")
        port = Port(value.name, value.dtype, _as_shape(shape), value.name, lod.names(value.name, levels))
        offsets = tuple(Tensor("int64", (None,), name=name) for name in port.lod)
        tensor = Tensor(value.dtype, port.shape, name=value.name, lod=offsets)
        self.inputs.append(port)
        self.builder.graph.inputs += [tensor, *offsets]
        if not dtypes.is_complex(value.dtype):
            return tensor
        tensor.dtype, tensor.shape = _PART_DTYPES[value.dtype], (*tensor.dims, 2)
        return Complex(g.gather(tensor, 0, -1), g.gather(tensor, 1, -1))

    def read(self, value: Value) -> Any:
        if value in self.values:
            return control_flow.checked(value, self.values[value])
        if value.const is not None:
            return _constant(value.const)
        if value.param is None:
            return control_flow.unset(value)
        if value.param not in self.params:
            if value.param not in self.canonical.params:
                g.refuse(f"the weights have no parameter {value.param!r}")
            self.params[value.param] = _constant(self.canonical.params[value.param], value.param)
        return self.params[value.param]

    def read_slot(self, slot: Slot) -> Any:
        return [self.read(value) for value in slot] if isinstance(slot, list) else slot and self.read(slot)

    def block(self, block: Block) -> list[Any]:
        """Lower a block whose arguments are in `values`, and return its results."""
        for op in block.ops:
            self.op(op)
        return [self.read(value) for value in block.results]

    def op(self, op: Op) -> None:
        outer, self.builder.origin = self.builder.origin, op.origin
        try:
            self._bind(op, control_flow.lower_op(self, op) if control_flow.takes(self, op) else self.apply_rule(op))
        except (OpError, InternalError, MemoryError, OSError, Warning):
            raise
        except ModelioError as error:
            raise OpError(f"Cannot lower {op.origin}: {error}.") from error
        except Exception as error:
            given = ", ".join(f"{self.values.get(value, value.const)!r:.60}" for value in op.operands()[:8])
            raise InternalError(f"The rule for {op.origin} failed on ({given}): {error!r}") from error
        finally:
            self.builder.origin = outer

    def apply_rule(self, op: Op) -> tuple[Any, ...]:
        operands = {name: self.read_slot(slot) for name, slot in op.inputs.items()}
        flat = flatten(operands)
        found = all_rules(any(isinstance(item, Complex) for item in flat)).get(op.type)
        if found is None:
            g.refuse("it is not implemented for operands of this dtype")
        graph, count = self.builder.graph, len(self.builder.graph.nodes)
        made = found.apply(op, operands)
        if self.is_watched and op.type not in USER_RULES:
            _verify_traits(op, graph.nodes[count:])
        return lod_flow.share(op, found.lod, operands, flat, made if isinstance(made, tuple) else (made,))

    def _bind(self, op: Op, results: tuple[Any, ...]) -> None:
        for slot, made in zip(op.outputs.values(), results):
            if slot is None or made is None:
                continue
            values = slot if isinstance(slot, list) else [slot]
            items = made if isinstance(made, list) else [made]
            if values and len(values) != len(items):
                g.refuse(f"it gives {len(items)} tensors, but the file expects {len(values)}")
            for value, item in zip(values, items):
                self.values[value] = item
                if op.blocks:
                    continue  # the rank may differ between branches
                if isinstance(item, Tensor) and item.shape is None and value.shape and len(value.shape) > 1:
                    item.shape = (None,) * len(value.shape)  # recorded sizes go stale, but such ranks do not

    def finish(self, results: Sequence[Any], names: Sequence[str]) -> Lowered:
        """Make `results` the graph's outputs. Offsets come after all values."""
        graph = self.builder.graph
        taken = {tensor.name: tensor for tensor in graph.inputs}
        ports = []
        values: dict[str, Tensor] = {}
        offsets: dict[str, Tensor] = {}
        for name, result in zip(names, results):
            tensor, dtype, shape = _output(name, result)
            label = name
            while label in values or taken.get(label, tensor) is not tensor:
                label += "_"
            ports.append(Port(name, dtype, shape, label, lod.names(label, len(tensor.lod))))
            values[label] = tensor
            offsets.update(zip(ports[-1].lod, tensor.lod))
        graph.outputs = [*values.values(), *offsets.values()]
        graph.drop_identities()
        graph.prune()
        after_stage("lowering", graph)
        return Lowered(graph, [*values, *offsets], self.inputs, ports, list(self.builder.warnings))


def _verify_traits(op: Op, nodes: list[Node]) -> None:
    """Pruning, tracing and gradients go by the traits, so a rule that draws must not go unmarked there."""
    draws = any(node.is_random and node.origin is op.origin for node in Graph(nodes=nodes).walk())
    if draws and not traits.may_be_random(op.type):
        raise InternalError(f"The rule for {op.type!r} draws random numbers, which signatures/traits.py does not say.")


_PART_DTYPES = {"complex64": "float32", "complex128": "float64"}


def _constant(array: np.ndarray, param: str = "") -> Tensor | Complex:
    if array.dtype.kind == "c":
        return Complex(g.const(array.real), g.const(array.imag))
    return Tensor(array.dtype.name, array.shape, array, name=param, is_param=True) if param else g.const(array)


def _output(name: str, result: Any) -> tuple[Tensor, str, Shape | None]:
    if isinstance(result, Complex):
        return g.stack([result.real, result.imag], -1), result.dtype, result.real.shape
    if not isinstance(result, Tensor) or result.is_sequence:
        raise UnsupportedError(f"Variable {name!r} is not a dense tensor, and only those can be fetched.")
    return result, result.dtype, result.shape

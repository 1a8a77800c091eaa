"""Lowers a canonical program, but keeps each op that the target has as one node."""

from __future__ import annotations

from typing import Any

from modelio.converters.canonical.ir import Canonical, Op
from modelio.converters.normalize.training.backward import differentiated_ops
from modelio.converters.onnx.gradients.overrides import override_of
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Complex, Graph, Node, Tensor
from modelio.converters.onnx.library import arrays, lod
from modelio.converters.onnx.lowering.lower import Lowering
from modelio.converters.retarget import paddle_ops as pd
from modelio.converters.retarget import since_3
from modelio.errors import UnsupportedError
from modelio.model import dtypes
from modelio.signatures import canonical_signature

_VIEWS = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_COMPLEX = {"float32": "complex64", "float64": "complex128"}


class NativeLowering(Lowering):
    builder: pd.PaddleBuilder

    def __init__(self, canonical: Canonical, target: pd.PaddleRelease) -> None:
        super().__init__(canonical)
        plain, self.builder = self.builder, pd.PaddleBuilder(target, set())
        self.builder.graph = plain.graph
        self.differentiated = differentiated_ops(canonical.block)
        # Of no token at all, ctc_align makes one row that lies in no sequence. lod_reset would reject those offsets.
        self.decoded: set[Tensor] = set()

    def whole_graph(self) -> Graph:
        """A graph whose inputs and outputs are Paddle's: complex where they are, and with LoD in place of offsets."""
        graph = self.builder.graph
        inputs = {tensor.name: tensor for tensor in graph.inputs}
        with self.builder:
            with self.builder.subgraph() as opening:
                graph.inputs = [self._fed(inputs[port.tensor], port.dtype) for port in self.inputs]
            graph.nodes[:0] = opening.nodes
            results = self.block(self.canonical.block)
            results = [_with_memory(x, graph.inputs) if pd.generation() == 2 else x for x in results]
            graph.outputs = [
                result if result in self.decoded else _fetched(name, result)
                for name, result in zip(self.canonical.output_names, results)
            ]
        return graph

    def names(self) -> dict[Tensor, str]:
        """The source's name for each tensor. Of a variable that is written often, the last value comes first."""
        found: dict[Tensor, str] = {}
        for value in (*self.canonical.variables.values(), *self.values):
            if isinstance(tensor := self.values.get(value), Tensor) and value.name:
                found.setdefault(tensor, value.name)
        return found

    def _fed(self, x: Tensor, dtype: str) -> Tensor:
        name = x.name
        if dtypes.is_complex(dtype):
            fed = Tensor(dtype, x.dims[:-1], name=name)
            _define(x, pd.typed("as_real", Tensor(x.dtype, x.shape), x=fed))
            return fed
        if len(x.lod) > 1:
            raise UnsupportedError(f"Input {name!r} has {len(x.lod)} levels of LoD, and only one can be converted.")
        for level in x.lod:
            _define(level, _offsets(x))
        return x

    def apply_rule(self, op: Op) -> tuple[Any, ...]:
        operands = {name: self.read_slot(slot) for name, slot in op.inputs.items()}
        if op.type == "assert":
            self._assert(g.all_(pd.flat(operands)[0]))
            return ()
        known = dict(self.builder.warnings)
        made = super().apply_rule(op)
        if op in self.differentiated:  # gradients are taken of its nodes, which Paddle's op would hide
            return self._with_paddles_gradient(op, operands, made)
        if op.type == "array_write" and isinstance(made[0], arrays.Sequenced) and not made[0].levels:
            return (_write(made[0].values, **operands),)
        signature = canonical_signature(op.type)
        results = dict(zip(signature.outputs if signature else (), made))
        given, produced = pd.flat(operands), pd.flat(results)
        if op.type == "lod_reset":  # the offsets travel as a tensor of their own
            return made
        if not produced or not all(isinstance(item, Tensor | Complex) for item in given + produced):
            return made
        if all(map(_is_known, produced)) and not any(self.builder.is_weight(_part(item)) for item in produced):
            return made
        if op.type == "sequence_expand" and not operands["x"].lod:  # Paddle would go by any LoD left on x
            return made
        try:
            kept = self._keep(op, operands, results)
        except UnsupportedError:
            return made
        if kept is None:
            return made
        self.builder.warnings = known
        if op.type == "ctc_align" or (op.type == "scale" and operands["x"] in self.decoded):
            self.decoded.add(pd.flat(kept)[0])
        return tuple(kept.values())

    def _with_paddles_gradient(self, op: Op, operands: pd.Slots, made: tuple[Any, ...]) -> tuple[Any, ...]:
        override = override_of(op, self.canonical.generation)
        if override and all(isinstance(x, Tensor) for x in [made[0], *pd.flat(operands)]):
            return override(op, operands, made[0]), *made[1:]
        return made

    def _assert(self, condition: Tensor) -> None:
        if not pd.place("assert", {"x0": condition}, {}, {}, ()):
            g.warn(f"{self.builder.target.name} has no such op, so the check is left out.")

    def _keep(self, op: Op, operands: pd.Slots, results: pd.Slots) -> dict[str, Any] | None:
        """The op's results, if the target has the op."""
        is_older = self.canonical.generation > 2 >= pd.generation()
        if is_older:
            operands = since_3.with_indices_from_front(op, operands)
        new = pd.mapped(results, lambda x: Tensor(_dtype(x), _part(x).shape))
        read = [name for name in new if any(value in self.readers for value in pd.flat({name: op.outputs.get(name)}))]
        reads_lod = _reads_lod(pd.flat(operands), pd.flat({name: results[name] for name in read}))
        packed = pd.mapped(operands, lambda x: _with_lod(x) if reads_lod and isinstance(x, Tensor) else _packed(x))
        if not pd.place(op.type, packed, op.attrs, new, pd.flat({name: new[name] for name in read})):
            return None
        models = dict(zip(pd.flat(new), pd.flat(results)))
        kept = pd.mapped(new, lambda x: self._like(x, models[x]))
        return since_3.with_nan_kept(op, operands, kept) if is_older else kept

    def _like(self, x: Tensor, model: Tensor | Complex) -> Tensor | Complex:
        """Give a kept op's result all that its rule found out."""
        if isinstance(model, Complex):
            return Complex(*(pd.typed(part, Tensor(model.real.dtype, x.shape), x=x) for part in ("real", "imag")))
        x.const, x.items, x.lod, x.node = model.const, model.items, model.lod, model.node
        if self.builder.is_weight(model):
            self.builder.from_weights.add(x)
        return x


def _part(x: Tensor | Complex) -> Tensor:
    return x.real if isinstance(x, Complex) else x


def _dtype(x: Tensor | Complex) -> str:
    return _COMPLEX[x.real.dtype] if isinstance(x, Complex) else x.dtype


def _is_known(x: Tensor | Complex) -> bool:
    return isinstance(x, Tensor) and x.const is not None


def _define(x: Tensor, source: Tensor) -> None:
    pd.builder().graph.nodes.append(Node("Identity", [source], [x], {}))


def _packed(x: Tensor | Complex) -> Tensor:
    if isinstance(x, Tensor):
        return x
    return pd.typed("complex", Tensor(_dtype(x), x.real.shape), real=x.real, imag=x.imag)


def _offsets(x: Tensor) -> Tensor:
    """No op returns a tensor's LoD, but the sums of ones that share it are the lengths of its sequences."""
    ones = g.full([g.dim(x, 0), 1], 1, "float32")
    source = g.cast(x, "int64") if x.dtype == "int32" else x  # of an int32 tensor, lod_reset may take the values
    marked = pd.with_lod_of(ones, source)
    return lod.from_lengths(
        pd.typed("sequence_pool", Tensor("float32", (None, 1)), x=marked, pooltype="SUM", is_test=True)
    )


def _with_lod(x: Tensor) -> Tensor:
    if not x.lod:
        return x
    if len(x.lod) > 1:
        g.refuse(f"it has {len(x.lod)} levels of LoD, and only one can be converted")
    return pd.with_offsets(x, x.lod[0])


def _reads_lod(operands: list[Any], results: list[Any]) -> bool:
    """Whether the values of the results depend on where the operands' sequences start."""
    levels = {level for x in operands if isinstance(x, Tensor) for level in x.lod}
    seen, pending = set(operands), [_part(result) for result in results] if levels else []
    while pending:
        x = pending.pop()
        if x in levels:
            return True
        if x not in seen and x.node:
            seen.add(x)
            pending += x.node.reads()
    return False


def _write(like: Tensor, array: arrays.Array, x: Tensor, i: Tensor) -> arrays.Sequenced:
    before = arrays.sequenced(array, (x.dtype, x.shape, 0)).values
    after = Tensor(like.dtype, like.shape, is_sequence=True)
    return arrays.Sequenced(pd.typed("array_write", after, array=before, x=x, i=g.ints(i)))


def _with_memory(x: Any, inputs: list[Tensor]) -> Any:
    """2.6 gives an empty input no memory, and fetches a view of it without dtype or shape. A copy has both."""
    source = x
    while isinstance(source, Tensor) and source.node and source.node.op in _VIEWS:
        source = source.node.inputs[0]
    if source not in inputs or x.shape is None or all(x.shape) or x.lod:
        return x
    return pd.attempt("concat", x=[x, g.full([0, *g.dims(x)[1:]], 0, x.dtype)], axis=0) or x


def _fetched(name: str, result: Any) -> Tensor:
    if not isinstance(result, Tensor | Complex) or _part(result).is_sequence:
        raise UnsupportedError(f"Output {name!r} is not a dense tensor, and only those can be converted.")
    try:
        return _with_lod(result) if isinstance(result, Tensor) else _packed(result)
    except UnsupportedError as error:
        raise UnsupportedError(f"Cannot convert output {name!r}: {error}.") from error

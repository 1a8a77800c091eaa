"""A ProgramDesc as a canonical program: each write of a variable makes a new value."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping

import numpy as np

from modelio.converters.canonical.emit import Emitter
from modelio.converters.canonical.ir import Block, Canonical, Op, Origin, Value
from modelio.converters.normalize.branches import join_branches
from modelio.converters.normalize.malformed import blame
from modelio.converters.normalize.older_pir import slice_tells_beta
from modelio.converters.normalize.upgrade import UPGRADES, Row, optimized
from modelio.converters.normalize.upgrade.arrays import array_upgrade
from modelio.converters.normalize.upgrade.legacy_op import LegacyOp
from modelio.errors import UnsupportedError
from modelio.model import releases
from modelio.model.desc import PORT_OPS, BlockDesc, OpDesc, ProgramDesc, VarDesc, VarKind
from modelio.model.params import Params
from modelio.model.releases import Release
from modelio.signatures import traits

_DEFAULT_ROW = Row()


def release_of(program: ProgramDesc) -> Release:
    """The release whose kernels the ops mean. The betas of 3.0 write the version of 3.0.0."""
    if program.version == 3_000_000 and _has_beta_slices(program):
        return releases.BETA_3
    return releases.of_desc_version(program.version)


def _has_beta_slices(program: ProgramDesc) -> bool:
    for block in program.blocks:
        for op in block.ops:
            is_computed = any(names for slot, names in op.inputs.items() if slot not in ("Input", "ValueTensor"))
            if op.type not in ("strided_slice", "set_value") or is_computed:
                continue
            result = program.find_var("".join(op.outputs.get("Out", ())), block)
            shape = result.shape if result and op.type == "strided_slice" and not op.attr("decrease_axis") else None
            bounds = (op.attr(name) or [] for name in ("axes", "starts", "ends"))
            for axis, start, end, step in zip(*bounds, op.attr("strides") or op.attr("steps") or []):
                length = shape[axis] if shape and 0 <= axis < len(shape) else -1
                if step < 0 and (verdict := slice_tells_beta(start, end, length)) is not None:
                    return verdict
    return False


class Scope:
    """One block while it is translated: the ops so far, and the current value of each variable."""

    def __init__(self, program: ProgramDesc, desc: BlockDesc, generation: int, parent: Scope | None = None) -> None:
        self.program, self.desc, self.generation = program, desc, generation
        self.block = Block()
        self.values: ChainMap[str, Value] = parent.values.new_child() if parent else ChainMap()
        self.params: dict[str, Value] = parent.params if parent else {}
        self.weights: Mapping[str, np.ndarray] = parent.weights if parent else {}
        self.release: Release = parent.release if parent else release_of(program)

    def child(self, block_index: int) -> Scope:
        """The scope of a nested block. Its writes stay in it, at `values.maps[0]`."""
        return Scope(self.program, self.program.blocks[block_index], self.generation, self)

    def declared(self, name: str) -> VarDesc:
        return self.program.find_var(name, self.desc) or VarDesc(name)

    def fresh(self, name: str) -> Value:
        """A new value with what the file records of a variable."""
        var = self.declared(name)
        return Value(
            name, var.dtype, var.shape, "array" if var.kind == VarKind.TENSOR_ARRAY else "tensor", var.lod_level
        )

    def read(self, name: str) -> Value:
        """The current value. A variable that nothing has written is a parameter, an empty array or undefined."""
        if name in self.values:
            return self.values[name]
        value = self.fresh(name)
        if self.declared(name).persistable and value.kind == "tensor":
            value.param = name
            return self._widened(self.params.setdefault(name, value))
        if value.kind == "array":
            origin = Origin("create_array", name, "", self.desc.index)
            self.block.ops.append(Op("create_array", {}, {"out": value}, {"dtype": value.dtype}, origin))
        else:
            value.kind = "undefined"
        return value

    def stored_dtype(self, value: Value) -> str | None:
        """The dtype that a parameter has in the weights. Deployment tools change it, and not its declaration."""
        if value.param is None or value.param not in self.weights:
            return None
        if isinstance(self.weights, Params):
            return self.weights.spec(value.param).dtype
        return self.weights[value.param].dtype.name

    def _widened(self, param: Value) -> Value:
        if param.dtype != "float32" or self.stored_dtype(param) != "float16":
            return param
        wide = Emitter(self.block.ops, Origin("cast", param.name)).emit("cast", x=param, dtype="float32")
        wide.dtype, wide.shape = "float32", param.shape
        return wide

    def write(self, name: str, value: Value) -> None:
        if not value.name and value.const is None:
            hints = self.fresh(name)
            value.name, value.dtype, value.shape, value.lod_level = name, hints.dtype, hints.shape, hints.lod_level
            value.kind = hints.kind
        self.values[name] = value

    def translate_ops(self) -> None:
        for index, desc in enumerate(self.desc.ops):
            if desc.type not in PORT_OPS:
                self.translate_op(desc, index)

    def origin(self, desc: OpDesc, index: int) -> Origin:
        main = traits.main_result([slot for slot, names in desc.outputs.items() if names])
        return Origin(desc.type, desc.outputs[main][0] if main else "", "", self.desc.index, index)

    def translate_op(self, desc: OpDesc, index: int) -> None:
        op = LegacyOp(desc, self, self.origin(desc, index))
        entry = array_upgrade(op) or UPGRADES[self.generation].get(desc.type, _DEFAULT_ROW)
        try:
            if isinstance(entry, Row):
                op.ignore(*entry.ignore)
                op.become(entry.to, entry.names, **entry.fixed)
            else:
                entry(op)
            optimized.finish(op)
            op.refuse_unread()
        except UnsupportedError as error:
            self._leave_unsupported(op, str(error))
        except (TypeError, ValueError, IndexError, KeyError, AttributeError, OverflowError) as error:
            self._leave_unsupported(op, blame(error, desc, op.origin))
        for slot, values in op.results.items():
            for name, value in zip(desc.outputs.get(slot, ()), values):
                self.write(name, self._never_0d(op, name, value) if self.generation == 1 else value)

    def _never_0d(self, op: LegacyOp, name: str, value: Value) -> Value:
        """1.x has no 0-D tensors: where later versions give one, it gives shape [1]."""
        var = self.declared(name)
        if var.kind == VarKind.DENSE and var.shape == (1,) and not var.persistable and not value.name:
            value.dtype = var.dtype if value.const is None else value.dtype
            return op.emit("legacy.at_least_1d", x=value)
        return value

    def _leave_unsupported(self, op: LegacyOp, reason: str) -> None:
        op.results = {slot: [Value() for _ in names] for slot, names in op.desc.outputs.items()}
        operands = [self.read(name) for names in op.desc.inputs.values() for name in names]
        self.block.ops.append(Op("unsupported", {"x": operands}, dict(op.results), {"reason": reason}, op.origin))


def translate(program: ProgramDesc, params: Mapping[str, np.ndarray], generation: int) -> Canonical:
    scope = Scope(program, program.blocks[0], generation)
    scope.weights = params
    for name in dict.fromkeys(program.feed_names()):
        scope.values[name] = scope.fresh(name)
        scope.block.args.append(scope.values[name])
    scope.translate_ops()
    outputs = program.fetch_names()
    scope.block.results = [scope.read(name) for name in outputs]
    join_branches(scope.block)
    return Canonical(scope.block, outputs, params, generation, {**scope.params, **scope.values})

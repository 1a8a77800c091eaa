"""A 1.x or 2.x training program as a canonical program."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from modelio.converters.canonical.ir import Canonical, Op, Origin, Value
from modelio.converters.normalize.branches import join_branches
from modelio.converters.normalize.from_desc import Scope
from modelio.converters.normalize.training import backward, higher_order
from modelio.converters.normalize.training.backward import Training
from modelio.converters.normalize.training.legacy_second_order import translate_second_order
from modelio.converters.normalize.upgrade.legacy_op import LegacyOp
from modelio.errors import UnsupportedError
from modelio.model import dtypes
from modelio.model.desc import GRAD, Attr, AttrType, BlockDesc, OpDesc, ProgramDesc, VarKind
from modelio.signatures import legacy_signature, traits

_EMPTY = "@EMPTY@"  # holds the place of a gradient that is not wanted
_NOT_DERIVATIVES = ("cvm_grad", "data_norm_grad")  # they hand statistics to the optimizer
_Place = tuple[str, int]  # a slot, and a position in it


def translate(program: ProgramDesc, params: Mapping[str, np.ndarray], generation: int) -> Training:
    scope = _TrainingScope(program, program.blocks[0], generation, _Pairs(program))
    scope.weights = params
    for name in program.input_names():
        scope.values[name] = scope.fresh(name)
        scope.block.args.append(scope.values[name])
    scope.translate_ops()
    outputs = program.fetch_names()
    scope.block.results = [scope.read(name) for name in outputs]
    join_branches(scope.block)
    updates = {name: value for name, value in scope.values.items() if scope.declared(name).persistable}
    canonical = Canonical(scope.block, outputs, params, generation, {**scope.values, **scope.params})
    seeds = (name for op in scope.desc.ops if op.type.startswith("fill_") for name in op.written_names())
    loss = next((scope.values.get(name.partition(GRAD)[0]) for name in seeds if GRAD in name), None)
    return Training(canonical, updates, loss, scope.stopped)


def _gradients(slots: Mapping[str, list[str]]) -> Iterator[tuple[_Place, str]]:
    """Each gradient variable, with the place in the forward op of what it is the gradient of."""
    for slot, names in slots.items():
        if slot.endswith(GRAD):
            yield from (((slot.removesuffix(GRAD), n), name) for n, name in enumerate(names) if name != _EMPTY)


def _sources(name: str) -> tuple[str, str]:
    """What a variable may be the gradient of. A second backward pass puts "grad/" before names that are taken."""
    source = name.partition(GRAD)[0]
    return source, re.sub("^(grad/)+", "", source)


def _at(slots: Mapping[str, list[str]], place: _Place) -> str | None:
    names = slots.get(place[0], [])
    return names[place[1]] if place[1] < len(names) else None


def _masked(dropout: LegacyOp, x: Value, mask: Value) -> Value:
    """Dropout with a given mask."""
    kept = dropout.emit("cast", x=mask, dtype="bool")
    if dropout.attr("dropout_implementation") == "upscale_in_train":
        rate = dropout.attr("dropout_prob")
        if isinstance(rate, Value):
            share = dropout.emit("cast", x=dropout.emit("scale", x=rate, scale=-1.0, bias=1.0), dtype=x.dtype)
            x = dropout.emit("divide", x=x, y=share)
        elif rate < 1:
            x = dropout.emit("scale", x=x, scale=1 / (1 - rate))
    return dropout.emit("where", condition=kept, x=x, y=dropout.emit("full_like", x=x, value=0.0))


class _Pairs:
    """The forward op of each `*_grad` op, found by the variables that the two share."""

    def __init__(self, program: ProgramDesc) -> None:
        self.forward: dict[OpDesc, OpDesc] = {}
        self.watched: dict[OpDesc, dict[_Place, None]] = {}
        self.seen: dict[OpDesc, tuple[dict[_Place, Value], dict[_Place, Value]]] = {}  # operands and results
        self.draws: dict[OpDesc, dict[str, Value]] = {}  # what a random op in a branch gave in the forward pass
        self._users: dict[tuple[str, str], list[OpDesc]] = collections.defaultdict(list)
        self._position: dict[OpDesc, int] = {}
        for op in program.walk():
            if not traits.is_gradient(op.type):
                self._position[op] = len(self._position)
                for name in {*op.read_names(), *op.written_names()}:
                    self._users[op.type, name].append(op)
            elif not higher_order.forward_type(op.type) and (found := self._find(op)):
                self.forward[op] = found
                self.watched.setdefault(found, {}).update((place, None) for place, _ in _gradients(op.outputs))

    def _find(self, op: OpDesc) -> OpDesc | None:
        forward_type = op.type.replace("_grad", "")
        names = {source for name in op.read_names() + op.written_names() for source in _sources(name)}

        def fits(other: OpDesc) -> bool:
            slots = other.outputs | other.inputs
            return all(slots[slot] == given for slot, given in op.inputs.items() if given and slot in slots) and all(
                _at(other.inputs, place) for place, _ in _gradients(op.outputs)
            )

        def likeness(other: OpDesc) -> tuple[int, bool, int]:
            sides = (other.outputs, op.inputs), (other.inputs, op.outputs)
            shared = sum(_at(own, at) in _sources(name) for own, its in sides for at, name in _gradients(its))
            return shared, other not in self.watched, self._position[other]

        candidates = {other for name in names for other in self._users.get((forward_type, name), ())}
        return max(filter(fits, candidates), key=likeness, default=None)


class _TrainingScope(Scope):
    def __init__(
        self, program: ProgramDesc, desc: BlockDesc, generation: int, pairs: _Pairs, parent: Scope | None = None
    ) -> None:
        super().__init__(program, desc, generation, parent)
        self.pairs = pairs
        self.stopped: list[Value] = []
        self.repeats_forward = False  # whether it computes a branch again, for the backward pass

    def child(self, block_index: int) -> _TrainingScope:
        return _TrainingScope(self.program, self.program.blocks[block_index], self.generation, self.pairs, self)

    def translate_op(self, desc: OpDesc, index: int) -> None:
        written = desc.written_names()
        origin = Origin(desc.type, written[0] if written else "", "", self.desc.index, index)
        if desc.type == "read" or (written and all(self.declared(name).kind == VarKind.READER for name in written)):
            return
        if desc.type == "conditional_block_grad":
            self._translate_branch_gradient(desc, origin)
        elif forward_type := higher_order.forward_type(desc.type):
            try:
                translate_second_order(self, desc, forward_type, origin)
            except UnsupportedError as error:
                self._leave_out(desc, origin, str(error))
        elif traits.is_gradient(desc.type):
            self._translate_gradient(desc, origin)
        elif self.repeats_forward and desc in self.pairs.draws:
            self._repeat_draw(desc, origin)
        elif desc.type == "conditional_block" and desc in self.pairs.watched:
            self._translate_branch(desc, index)
        elif desc in self.pairs.watched and desc.type not in ("conditional_block", "while"):
            self._translate_watched(desc, index, origin)
        else:
            super().translate_op(self._with_effective_attrs(desc), index)
        self._note_stops(desc)

    def _with_effective_attrs(self, desc: OpDesc) -> OpDesc:
        attrs, signature = dict(desc.attrs), legacy_signature(desc.type, self.generation)
        if signature and any(GRAD in name for name in desc.written_names()):
            # A plain op that serves as a gradient, as concat does for split, has the forward op's attributes too.
            attrs = {name: attr for name, attr in attrs.items() if name in signature.attrs}
        if not any(self.declared(name).kind == VarKind.SELECTED_ROWS for name in desc.inputs.get("Grad", ())):
            attrs.pop("lazy_mode", None)
        if desc.type == "lamb" and self.generation == 2:  # before it was a choice, it always did
            attrs.setdefault("always_adapt", Attr(AttrType.BOOLEAN, True))
        return replace(desc, attrs=attrs)

    def _note_stops(self, desc: OpDesc) -> None:
        operands = map(self.declared, desc.read_names())
        if any(not var.stop_gradient and dtypes.is_float(var.dtype or "bool") for var in operands):
            marked = [name for name in desc.written_names() if self.declared(name).stop_gradient and GRAD not in name]
            self.stopped += [self.values[name] for name in marked if name in self.values]

    def _translate_watched(self, desc: OpDesc, index: int, origin: Origin) -> None:
        """Each watched operand goes by a name of its own for the moment, unless a nested block reads it."""
        inputs = {slot: list(names) for slot, names in desc.inputs.items()}
        operands, lent = {}, {}
        for slot, n in self.pairs.watched[desc]:
            name = inputs[slot][n]
            self.block.ops.append(op := backward.watch_op(self.read(name), origin))
            inputs[slot][n] = name if "sub_block" in desc.attrs else f"{name}@WATCHED@{slot}@{n}"
            operands[slot, n] = lent[inputs[slot][n]] = op.results()[0]
        self.values.maps.insert(1, lent)
        own = {name: self.values.maps[0].pop(name) for name in lent if name in self.values.maps[0]}
        super().translate_op(replace(desc, inputs=inputs), index)
        del self.values.maps[1]
        self.values.maps[0].update({name: value for name, value in own.items() if name not in self.values.maps[0]})
        self._note_seen(desc, operands)

    def _note_seen(self, desc: OpDesc, operands: dict[_Place, Value]) -> None:
        places = (((slot, n), name) for slot, names in desc.outputs.items() for n, name in enumerate(names))
        self.pairs.seen[desc] = operands, {place: self.values[name] for place, name in places if name in self.values}

    def _translate_gradient(self, desc: OpDesc, origin: Origin) -> None:
        seen = self.pairs.seen.get(self.pairs.forward.get(desc, desc))
        if seen is None or desc.type in _NOT_DERIVATIVES:
            reason = "there is no rule for it" if desc in self.pairs.forward else backward.NO_FORWARD_OP
            self._leave_out(desc, origin, reason)
            return
        operands, results = seen
        seeds = [(results[place], self.read(name)) for place, name in _gradients(desc.inputs) if place in results]
        wanted = list(_gradients(desc.outputs))
        made = [self.fresh(name) for _, name in wanted]
        self.block.ops.append(backward.vjp_op([operands[place] for place, _ in wanted], seeds, made, origin))
        self.values.update((name, value) for (_, name), value in zip(wanted, made))

    def _translate_branch(self, desc: OpDesc, index: int) -> None:
        """The branch also hands out what its random ops drew, since the backward pass needs the same numbers."""
        draws = {op: kept for op in self.program.blocks[desc.attr("sub_block")].ops if (kept := self._kept_of(op))}
        outputs = [*desc.outputs.get("Out", ()), *(name for kept in draws.values() for name in kept)]
        super().translate_op(replace(desc, outputs=desc.outputs | {"Out": outputs}), index)
        for op, kept in draws.items():
            self.pairs.draws[op] = {name: self.values[name] for name in kept}

    def _kept_of(self, desc: OpDesc) -> list[str]:
        """The results of a random op that are enough to repeat it."""
        if not traits.is_random(desc.type, desc.settings()):
            return []
        if desc.type == "dropout":
            return desc.outputs.get("Mask", [])
        if desc not in self.pairs.watched or desc.type == "poisson":  # whose gradient is zero
            return desc.written_names()
        return []

    def _repeat_draw(self, desc: OpDesc, origin: Origin) -> None:
        self.values.update(self.pairs.draws[desc])
        op, operands = LegacyOp(desc, self, origin), {}
        for slot, n in self.pairs.watched.get(desc, ()):
            self.block.ops.append(watch := backward.watch_op(op.inputs(slot)[n], origin))
            operands[slot, n] = watch.results()[0]
        if desc.type == "dropout":
            x = operands.get(("X", 0)) or op.input("X")
            self.write(desc.outputs["Out"][0], _masked(op, x, self.values[desc.outputs["Mask"][0]]))
        self._note_seen(desc, operands)

    def _translate_branch_gradient(self, desc: OpDesc, origin: Origin) -> None:
        """An `if` that runs the forward block again and then the backward one, or else gives zeros."""
        forward = self.pairs.forward.get(desc)
        if forward is None or not forward.attr("is_scalar_condition"):
            self._leave_out(desc, origin, "there is no rule for it")
            return
        again = self.child(forward.attrs["sub_block"].value)
        again.repeats_forward = True
        again.translate_ops()
        if backward.draws_random_numbers(again.block.ops):
            self._leave_out(desc, origin, backward.RANDOM_IN_BRANCH)
            return
        taken = again.child(desc.attrs["sub_block"].value)
        taken.block = again.block
        taken.translate_ops()
        skipped = self.child(desc.attrs["sub_block"].value)
        wanted = [(forward.inputs[slot][n], name) for (slot, n), name in _gradients(desc.outputs)]
        for source, _ in wanted:
            for scope in (taken, skipped):
                found = scope.values.maps[0].get(source + GRAD)
                zeros = found or LegacyOp(desc, scope, origin).emit("full_like", x=self.read(source), value=0.0)
                scope.block.results.append(zeros)
        made = [self.fresh(name) for _, name in wanted]
        condition = self.read(desc.inputs["Cond"][0])
        self.block.ops.append(Op("if", {"cond": condition}, {"out": made}, {}, origin, [taken.block, skipped.block]))
        self.values.update((name, value) for (_, name), value in zip(wanted, made))

    def _leave_out(self, desc: OpDesc, origin: Origin, reason: str) -> None:
        made = {name: self.fresh(name) for name in desc.written_names()}
        operands = [self.values[name] for name in desc.read_names() if name in self.values]
        self.block.ops.append(Op("unsupported", {"x": operands}, {"out": [*made.values()]}, {"reason": reason}, origin))
        self.values.update(made)

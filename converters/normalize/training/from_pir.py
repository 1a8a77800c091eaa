"""A 3.x training program as a canonical program."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from modelio.converters.canonical.attributes import INERT
from modelio.converters.canonical.emit import make_op
from modelio.converters.canonical.ir import Op, Slot, Value, flatten, values_in
from modelio.converters.normalize.from_pir import Translator
from modelio.converters.normalize.older_pir import form_of
from modelio.converters.normalize.training import backward, higher_order
from modelio.converters.normalize.training.backward import Training
from modelio.errors import UnsupportedError
from modelio.model import dtypes, pir
from modelio.model.pir import PirOp, PirProgram, PirValue
from modelio.signatures import pir_forms, pir_signature, traits


def translate(program: PirProgram, params: Mapping[str, np.ndarray]) -> Training:
    translator = _TrainingTranslator(program, params)
    canonical, top = translator.run(), set(program.block.ops)
    stored = {name: translator.tensor(op.results[0]) for name, op in pir.stored_ops(program) if op in top}
    updates = {name: value for name, value in (stored | translator.assigned).items() if value.param != name}
    return Training(canonical, updates, translator.loss, translator.stopped)


def _type(op: PirOp) -> str:
    return op.type.rstrip("_")


def _forward_type(op: PirOp) -> str:
    return _type(op).removesuffix("_grad").removesuffix("_sparse")


def _is_present(value: PirValue | None) -> bool:
    return value is not None and value.type.kind != "null"


class _Pairs:
    """The forward op of each `*_grad` op: the one with the same values under the same argument names."""

    def __init__(self, program: PirProgram) -> None:
        ops = list(program.block.walk())
        self.maker = {result: op for op in ops for result in op.results}
        self.forward: dict[PirOp, PirOp] = {}
        self.watched: dict[PirOp, set[str]] = {}
        self._users: dict[tuple[str, Hashable], list[PirOp]] = collections.defaultdict(list)
        wanted_types = {_forward_type(op) for op in ops if traits.is_gradient(op.type)}
        for op in ops:
            if not traits.is_gradient(op.type):
                if _type(op) in wanted_types:
                    for key in {None, *map(self._identity, (*op.operands, *op.results))}:
                        self._users[_type(op), key].append(op)
            elif not higher_order.forward_type(op.type) and (found := self._find(op)):
                self.forward[op] = found
                self.watched.setdefault(found, set()).update(self.wanted(op))

    def _identity(self, value: PirValue | None) -> Hashable:
        """Lists and constants may be built a second time for the backward op."""
        maker = self.maker.get(value) if value else None
        if maker and maker.name == "builtin.combine":
            return tuple(map(self._identity, maker.operands))
        if maker and traits.is_fill(maker.name) and not maker.operands:
            return repr([maker.attrs[name].value for name in ("value", "shape") if name in maker.attrs])
        return value

    @staticmethod
    def wanted(op: PirOp) -> dict[str, PirValue]:
        """The results of a gradient op, by the name of the forward operand."""
        signature = form_of(op)
        named = zip(signature.outputs if signature else (), op.results)
        return {name.removesuffix("_grad"): result for name, result in named if _is_present(result)}

    def _find(self, op: PirOp) -> PirOp | None:
        forward_type = _forward_type(op)
        own, theirs = form_of(op), pir_signature(forward_type)
        if own is None or theirs is None or not self.wanted(op).keys() <= theirs.inputs.keys():
            return None
        given = zip(own.inputs, op.operands)
        shared = {n: self._identity(v) for n, v in given if _is_present(v) and n in theirs.inputs | theirs.outputs}
        anchor = next((key for key in shared.values() if not isinstance(key, str)), None)
        attrs = {name: attr.value for name, attr in op.attrs.items() if name in theirs.attrs and name not in INERT}

        def fits(other: PirOp) -> bool:
            form = form_of(other) or theirs
            values = dict(zip(form.inputs, other.operands)) | dict(zip(form.outputs, other.results))
            return all(self._identity(values.get(name)) == key for name, key in shared.items()) and all(
                other.attrs[name].value == value for name, value in attrs.items() if name in other.attrs
            )

        def likeness(other: PirOp) -> tuple[bool, bool]:
            operands = dict(zip(theirs.inputs, other.operands))
            same_types = all((x := operands[name]) and x.type == dx.type for name, dx in self.wanted(op).items())
            return same_types, other not in self.watched

        return max(filter(fits, reversed(self._users.get((forward_type, anchor), []))), key=likeness, default=None)


class _TrainingTranslator(Translator):
    def __init__(self, program: PirProgram, params: Mapping[str, np.ndarray]) -> None:
        super().__init__(program, params)
        self.pairs = _Pairs(program)
        self.seen: dict[PirOp, Op] = {}
        self.assigned: dict[str, Value] = {}
        self.loss: Value | None = None
        self.stopped: list[Value] = []
        self.is_backward = False
        for op in self.index:  # the running statistics change in place, although the signature does not say so
            if not traits.is_batch_norm(op.name):
                continue
            for result, statistic in zip(op.results[1:3], op.operands[1:3]):
                if statistic is not None:
                    self.storage[result] = self.storage.get(statistic, statistic)

    def overwritten(self, op: PirOp) -> list[PirValue]:
        results = (result for block in op.blocks for inner in block.walk() for result in inner.results)
        targets = (self.storage[result] for result in results if result in self.storage)
        return [target for target in dict.fromkeys(targets) if target in self.bindings]

    def translate_op(self, op: PirOp) -> None:
        if op.name == "builtin.set_parameter":
            self.assigned[op.attrs["parameter_name"].value] = self.tensor(op.operands[0])
        elif traits.is_gradient(op.type):
            self.is_backward = True
            if forward_type := higher_order.forward_type(op.type):
                self._translate_higher_order(op, forward_type)
            else:
                self._translate_gradient(op)
        else:
            super().translate_op(op)
        if not self.is_backward and len(self.bindings.maps) == 1:
            self._note_loss_and_stops(op)

    def translate_plain(self, op: PirOp, attrs: dict[str, Any]) -> None:
        if attrs.get("lazy_mode"):
            attrs["lazy_mode"] = any(operand and operand.type.kind == "selected_rows" for operand in op.operands)
        super().translate_plain(op, attrs)
        if op in self.pairs.watched:
            made = self.seen[op] = self.block.ops.pop()
            made.inputs |= {name: self._watch(made.inputs[name], made) for name in sorted(self.pairs.watched[op])}
            self.block.ops.append(made)

    def _watch(self, slot: Slot, reader: Op) -> Slot:
        ops = [backward.watch_op(value, reader.origin) for value in values_in(slot)]
        self.block.ops += ops
        return [op.results()[0] for op in ops] if isinstance(slot, list) else slot and ops[0].results()[0]

    def _translate_gradient(self, op: PirOp) -> None:
        forward, signature = self.seen.get(self.pairs.forward.get(op, op)), form_of(op)
        if signature is None:
            raise UnsupportedError("there is no rule for it")
        if forward is None:
            raise UnsupportedError(backward.NO_FORWARD_OP)
        seeds: list[tuple[Value, Value]] = []
        for name, operand in zip(signature.inputs, op.operands):
            if name.endswith("_grad"):
                ys, dys = forward.outputs.get(name.removesuffix("_grad")), self.read(operand)
                seeds += zip(values_in(ys), values_in(dys))
        wanted = {name: result for name, result in self.pairs.wanted(op).items() if forward.inputs[name]}
        xs = flatten({name: forward.inputs[name] for name in wanted})
        dxs = flatten({name: self.define_slot(result) for name, result in wanted.items()})
        self.block.ops.append(backward.vjp_op(xs, seeds, dxs, self.origin(op)))

    def _translate_higher_order(self, op: PirOp, forward_type: str) -> None:
        own, theirs = form_of(op), pir_signature(forward_type)
        if own is None or theirs is None or any(isinstance(self.read(value), list) for value in op.operands):
            raise UnsupportedError("there is no rule for it")
        settings = {name: value for name, value in op.settings().items() if name in theirs.attrs}

        def forward(operands: higher_order.Named) -> Value:
            outputs: dict[str, Slot] = {name: Value() for name in theirs.outputs}
            self.block.ops.append(make_op(forward_type, {**settings, **operands}, outputs, self.origin(op)))
            return self.block.ops[-1].results()[0]

        derivation = higher_order.Derivation(
            self.block.ops, self.origin(op), forward_type, list(theirs.inputs), forward
        )
        if _type(op).endswith("_triple_grad"):
            found = self._third_order(op, derivation)
        else:
            names = [name.replace("fwd_", "") for name in own.inputs]
            gradients = derivation.second_order(self._named(names, op.operands))
            keys = [name.replace("fwd_", "").replace("grad_y_grad", "grad_out_grad") for name in own.outputs]
            found = [gradients.get(key) for key in keys]
        for result, gradient in zip(op.results, found):
            if _is_present(result):
                x = gradient or Value(kind="undefined")
                self.block.ops.append(Op("assign", {"x": x}, {"out": self.define(result)}, {}, self.origin(op)))

    def _third_order(self, op: PirOp, derivation: higher_order.Derivation) -> list[Value | None]:
        """It takes the second gradient op's operands and a seed for each result, and gives one for each operand."""
        second = next(pir_forms(f"{derivation.type}_double_grad"))
        names = list(second.inputs)
        if derivation.type == "add":  # it is given no more than it needs
            names = ["grad_x_grad", "grad_y_grad"]
        if len(op.operands) != len(names) + len(second.outputs) or len(op.results) != len(names):
            raise UnsupportedError("there is no rule for it")
        given, seeds = self._named(names, op.operands), self._named(list(second.outputs), op.operands[len(names) :])
        if derivation.type == "add" and seeds:
            given["grad_out"] = seeds["grad_out_grad"]
        gradients = derivation.third_order(given, seeds)
        return [gradients.get(f"{name}_grad") for name in names]

    def _named(self, names: list[str], operands: list[PirValue | None]) -> dict[str, Value]:
        return {name: self.tensor(value) for name, value in zip(names, operands) if _is_present(value)}

    def _stops(self, value: PirValue) -> bool | None:
        maker = self.pairs.maker.get(value)
        flags = maker and (maker.result_attrs.get("stop_gradient") or maker.attrs.get("stop_gradient"))
        if not maker or not flags or not isinstance(flags.value, list) or len(flags.value) != len(maker.results):
            return None
        return bool(flags.value[maker.results.index(value)])

    def _note_loss_and_stops(self, op: PirOp) -> None:
        """Nothing marks the loss, but the backward pass starts with ones in its shape."""
        if op.name == "pd_op.full_like" and np.array_equal(self.tensor(op.operands[1]).const, [1]):  # type: ignore[arg-type]
            self.loss = self.tensor(op.operands[0])
        floats = [x for x in op.operands if x and x.type.kind == "dense" and dtypes.is_float(x.type.dtype or "bool")]
        if any(self._stops(x) is False for x in floats):
            self.stopped += [self.tensor(y) for y in op.results if y.type.kind == "dense" and self._stops(y)]

"""The structural half of each edit, for a PIR program."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace

from modelio.model import build, pir
from modelio.model.pir import PirAttr, PirOp, PirProgram, PirValue
from modelio.signatures import pir_signature, traits


def _operands(op: PirOp) -> dict[str, PirValue | None]:
    signature = pir_signature(op.name.removeprefix("pd_op."))
    return dict(zip(signature.inputs, op.operands)) if signature else {}


class PirEditor:
    def __init__(self, program: PirProgram) -> None:
        self._program = program
        self._names = pir.value_names(program)
        self._values = {name: value for value, name in self._names.items()}
        self._ids = itertools.count(max((value.id for value in self._names), default=0) + 1)

    def names(self) -> set[str]:
        return set(self._values) | {name for op in self._program.walk() if (name := op.given_name())}

    def rename(self, old: str, new: str) -> None:
        naming = [op for op in self._program.walk() if op.given_name() == old]
        for op in naming:
            op.attrs[pir.NAME_ATTRS[op.name]] = PirAttr("str", new)
        if not naming:
            value = self._values[old]
            self._insert_after(
                value, PirOp("builtin.shadow_output", [value], attrs={"output_name": PirAttr("str", new)})
            )

    def _insert_after(self, value: PirValue, new: PirOp) -> None:
        for block in self._program.blocks():
            makers = [index for index, op in enumerate(block.ops) if value in op.results]
            if makers or value in block.args:
                block.ops.insert(makers[0] + 1 if makers else 0, new)
                return

    def user_of(self, name: str) -> str | None:
        sources = [op for op in self._program.walk() if op.given_name() == name and not op.operands]
        values = {op.results[0] for op in sources} or {value for value, own in self._names.items() if own == name}
        users = (
            op
            for op in self._program.walk()
            if op not in sources and values & {*filter(None, op.operands), *op.results}
        )
        return next((op.name.removeprefix("pd_op.") for op in users), None)

    def drop_output(self, name: str) -> None:
        block = self._program.block
        block.ops = [op for op in block.ops if op.name != "pd_op.fetch" or op.given_name() != name]
        self._renumber(pir.fetch_ops(self._program))

    def drop_unused(self, name: str) -> None:
        for block in self._program.blocks():
            block.ops = [op for op in block.ops if op.given_name() != name]
        self._renumber(pir.input_ops(self._program))

    @staticmethod
    def _renumber(ports: list[PirOp]) -> None:
        for column, op in enumerate(ports):
            if "col" in op.attrs:
                op.attrs["col"] = PirAttr("i32", column)

    def updated_parameters(self) -> set[str]:
        updated: set[PirValue | None] = set()
        for op in self._program.walk():
            if op.name.endswith("_") and not traits.is_batch_norm(op.name):
                signature, operands = pir_signature(op.name.removeprefix("pd_op.")), _operands(op)
                updated.update(map(operands.get, signature.inplace.values()) if signature else op.operands)
        return {name for name, op in pir.stored_ops(self._program) if op.results[0] in updated}

    def store_as(self, computed_as: Mapping[str, str], dtype: str) -> None:
        """Declare parameters as `dtype`, and let every op read a cast back to the type that each had."""
        casts = {}
        for name, op in pir.stored_ops(self._program):
            if name in computed_as:
                # The cast takes over the old value, so that no operand has to change.
                restored = op.results[0]
                stored = op.results[0] = PirValue(next(self._ids), replace(restored.type, dtype=dtype, wire=None))
                if "dtype" in op.attrs:
                    op.attrs["dtype"] = PirAttr("dtype", dtype)
                casts[op] = PirOp("pd_op.cast", [stored], [restored], {"dtype": PirAttr("dtype", computed_as[name])})
        for block in self._program.blocks():
            block.ops = [each for op in block.ops for each in (op, casts.get(op)) if each]

    def learning_rates(self) -> tuple[list[str], list[str]]:
        """The values that hold a base rate: those that are stored, and those that ops compute."""
        makers = {result: op for op in self._program.walk() for result in op.results}
        stored = {op.results[0]: name for name, op in pir.stored_ops(self._program)}
        rates: dict[PirValue, None] = {}
        for op in self._program.walk():
            if rate := _operands(op).get("learning_rate"):
                maker = makers.get(rate)
                if maker and maker.name == "builtin.combine":  # merged optimizers take a list
                    rates |= dict.fromkeys(filter(None, maker.operands))
                elif maker and maker.name == "pd_op.scale" and maker.operands[0] in stored:  # a parameter's multiplier
                    rates[maker.operands[0]] = None  # type: ignore[index]
                else:
                    rates[rate] = None
        names = dict.fromkeys(stored[rate] for rate in rates if rate in stored)
        return list(names), [self._names[rate] for rate in rates if rate not in stored]

    def override(self, name: str, value: float) -> None:
        """Let every op read a constant in place of a value."""
        old = self._values[name]
        shape = (1,) * len(old.type.shape or ())
        new = PirValue(next(self._ids), replace(old.type, shape=shape))
        for op in self._program.walk():
            op.operands = [new if operand is old else operand for operand in op.operands]
        self._insert_after(old, build.pir_full(new, PirAttr("f64", value)))

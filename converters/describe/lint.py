"""Finds what is wrong in a saved program, without running it."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from modelio.converters.canonical.ir import Op, Value, values_in
from modelio.converters.normalize.training import has_gradient_ops, packed_weights, translate_training
from modelio.converters.normalize.training.backward import VJP, Training
from modelio.findings import Finding, Report
from modelio.model import dtypes
from modelio.model.program import Program
from modelio.signatures import traits

_CHUNK = 2**22  # elements of a weight looked at in one go


def check_program(program: Program) -> Report:
    """Report parameters updated twice or never, reads before writes, ops in training mode, and bad weights."""
    training = translate_training(program)
    ops = list(training.canonical.block.walk())
    updates = _updates(ops)
    findings = [*_updated_twice(updates), *_read_before_written(training), *_bad_weights(program)]
    if updates:
        findings += _without_gradient(program, training, updates)
    elif program.outputs and not has_gradient_ops(program):
        findings += _in_training_mode(ops)
    file = None if program.path is None else str(program.path)
    return Report([replace(finding, file=file) for finding in findings])


def _updates(ops: list[Op]) -> dict[str, list[tuple[Op, Value]]]:
    """By parameter, the optimizer ops that update it, each with the gradient that it takes."""
    held: dict[Value, str] = {}
    found = collections.defaultdict(list)
    for op in ops:
        slots = op.inputs.get("param"), op.inputs.get("grad"), op.outputs.get("param_out")
        for before, gradient, after in zip(*map(values_in, slots)):
            held[after] = held.get(before) or before.param or before.name
            found[held[after]].append((op, gradient))
    return found


def _updated_twice(updates: dict[str, list[tuple[Op, Value]]]) -> Iterator[Finding]:
    for name, steps in updates.items():
        if len(steps) > 1:
            times = "twice" if len(steps) == 2 else f"{len(steps)} times"
            optimizers = " and ".join(op.origin.op for op, _ in steps)
            yield Finding(
                "updated-twice",
                "error",
                f"parameter {name!r} is updated {times} in each step, by {optimizers}",
                consequence="the updates add up, so a second minimize() at a lower rate makes the steps larger",
                fix="call minimize() once, and set the learning rate variable to change the rate",
            )


def _read_before_written(training: Training) -> Iterator[Finding]:
    """Branches and loops may hand on what is not yet written, so only the ops that compute are looked at."""
    block = training.canonical.block
    readers = [(str(op.origin), op.operands()[:1] if op.blocks else op.operands()) for op in block.ops]
    unwritten = {
        value.name: reader
        for reader, values in reversed([*readers, ("the model's outputs", block.results)])
        for value in values
        if value.kind == "undefined" and value.name
    }
    for name, reader in reversed(unwritten.items()):
        yield Finding(
            "read-before-write",
            "error",
            f"variable {name!r} is read before it is written, by {reader}",
            consequence="a run that needs it fails",
            fix="make it an input, or put the op that writes it first",
        )


def _trainable(program: Program) -> list[str]:
    names = program.ir.trainable_names()
    weights = {*program.params} - (program.layout.optimizer_state or frozenset())
    return [name for name in names if name in weights and dtypes.is_float(program.params.spec(name).dtype)]


def _without_gradient(
    program: Program, training: Training, updates: dict[str, list[tuple[Op, Value]]]
) -> Iterator[Finding]:
    reached: set[Value] = set()
    rates: set[str | None] = set()
    for op in training.canonical.block.ops:
        inner = [op, *(each for block in op.blocks for each in block.walk())]
        if any(each.type in (VJP, "unsupported") or not reached.isdisjoint(each.operands()) for each in inner):
            reached.update(value for each in inner for value in each.results())
        rates.update(value.param for value in values_in(op.inputs.get("learning_rate")))
    names = [name for name, steps in updates.items() if reached and reached.isdisjoint(dx for _, dx in steps)]
    looked_after = {*training.updates, *rates, *packed_weights(training, program.params)}
    names += [name for name in _trainable(program) if name not in looked_after]
    for name in names:
        yield Finding(
            "no-gradient",
            "warning",
            f"no gradient reaches parameter {name!r}",
            consequence="it learns nothing from the data",
            fix="unless it is meant to be frozen, look for an unused layer, stop_gradient or detach",
        )


def _training_mode_effect(op: Op) -> str | None:
    if traits.uses_batch_statistics(op.type, op.settings()):
        return "each result depends on the rest of its batch, not on the trained statistics"
    if traits.has_test_mode(op.type) and traits.is_random(op.type, op.settings()):
        return "the outputs change from run to run"
    return None


def _in_training_mode(ops: list[Op]) -> Iterator[Finding]:
    for op in ops:
        if effect := _training_mode_effect(op):
            yield Finding(
                "training-mode",
                "error",
                f"{op.origin} is in training mode in an inference model",
                consequence=effect,
                fix="call eval() before saving, or run `modelio save MODEL DEST --for-inference`",
            )


def _bad_weights(program: Program) -> Iterator[Finding]:
    for name in program.params:
        dtype = program.params.spec(name).dtype
        if not dtypes.is_float(dtype) and not dtypes.is_complex(dtype):
            continue
        flat = program.params[name].reshape(-1)
        nans = infinities = negative = 0
        for start in range(0, flat.size, _CHUNK):
            part = flat[start : start + _CHUNK]
            bad = part[~np.isfinite(part)]
            nans += int(np.isnan(bad).sum())
            infinities += int(np.isinf(bad).sum())
            negative += int((bad == -np.inf).sum())
        if nans or infinities:
            counts = " and ".join(f"{n} {kind}" for n, kind in ((nans, "NaN"), (infinities, "infinite")) if n)
            may_be_mask = not nans and negative == infinities and "mask" in name.lower()
            yield Finding(
                "non-finite-weight",
                "warning" if may_be_mask else "error",
                f"parameter {name!r} has {counts} among its {flat.size} values",
                consequence="they spread to whatever is computed from it",
                fix="go back to a checkpoint from before the training diverged",
            )

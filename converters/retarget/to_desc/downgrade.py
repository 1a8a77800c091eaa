"""A canonical op as one legacy op.

A candidate is guessed from the name tables and then upgraded again. It counts only if that gives back the very
same op, so that no difference between generations can pass unseen.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from modelio.converters.canonical.attributes import INERT, is_default
from modelio.converters.canonical.ir import Op, Slot, Value, flatten, values_in
from modelio.converters.normalize.from_desc import Scope
from modelio.converters.normalize.upgrade import UPGRADES, Row
from modelio.converters.retarget import faults
from modelio.converters.retarget.paddle_ops import ON_ARRAYS, is_setting, key_dtype
from modelio.converters.retarget.to_desc import specials
from modelio.model import dtypes
from modelio.model.desc import Attr, AttrType, BlockDesc, OpDesc, ProgramDesc, VarDesc
from modelio.model.releases import Release
from modelio.signatures import (
    NO_DEFAULT,
    Signature,
    canonical_signature,
    kernel_dtypes,
    legacy_names,
    legacy_signature,
    op_names,
    snake_case,
)

_INT32_MAX = 2**31 - 1
_UNCOMPARED = (INERT - {"is_test"}) | {"infer_flags"}
_TYPES_OF_SWITCHES = {bool: AttrType.BOOLEAN, int: AttrType.INT, float: AttrType.FLOAT, str: AttrType.STRING}
_ITEM_TYPES = {
    AttrType.INTS: AttrType.INT,
    AttrType.LONGS: AttrType.LONG,
    AttrType.FLOATS: AttrType.FLOAT,
    AttrType.FLOAT64S: AttrType.FLOAT64,
    AttrType.STRINGS: AttrType.STRING,
    AttrType.BOOLEANS: AttrType.BOOLEAN,
    AttrType.SCALARS: AttrType.SCALAR,
}


class DescTarget:
    def __init__(self, release: Release) -> None:
        self.release, self.generation, self.name = release, release[0], f"Paddle {release[0]}.{release[1]}"

    def accepts(self, op: Op, needed: Collection[Value]) -> bool:
        if op.type == "assert":
            return self.generation == 2
        return op.type in ON_ARRAYS or downgrade(op, needed, self.generation) is not None


class Candidate:
    """A legacy op whose slots hold stand-in names, and the value that each name stands for."""

    def __init__(self, type: str, signature: Signature) -> None:
        self.desc, self.signature = OpDesc(type), signature
        self.values: dict[str, Value] = {}

    def names(self, slot: Slot) -> list[str]:
        names = []
        for value in values_in(slot):
            names.append(f"v{len(self.values)}")
            self.values[names[-1]] = value
        return names

    def set(self, name: str, value: Any) -> None:
        if name in self.signature.attrs:
            self.desc.attrs[name] = attribute(AttrType(self.signature.attrs[name].kind), value)
        elif name in self.signature.extra and type(value) in _TYPES_OF_SWITCHES:
            self.desc.attrs[name] = attribute(_TYPES_OF_SWITCHES[type(self.signature.extra[name])], value)


def attribute(type: AttrType, value: Any) -> Attr:
    """An attribute with the value that it has after a save and a load."""
    if type in _ITEM_TYPES:
        return Attr(type, [attribute(_ITEM_TYPES[type], item).value for item in np.ravel(value).tolist()])
    if isinstance(value, list | np.ndarray):
        value = np.ravel(value).tolist()[0] if np.size(value) else 0
    if type == AttrType.INT:
        return Attr(type, min(max(int(value), -_INT32_MAX - 1), _INT32_MAX))
    if type == AttrType.FLOAT:
        return Attr(type, dtypes.nearest_float32(value))
    convert = {AttrType.LONG: int, AttrType.FLOAT64: float, AttrType.BOOLEAN: bool, AttrType.STRING: str}.get(type)
    return Attr(type, convert(value) if convert else value)


@functools.cache
def _legacy_types(generation: int) -> dict[str, list[str]]:
    """The legacy ops that may upgrade to each canonical op, the newest first."""
    found: dict[str, list[str]] = {}
    for name in sorted(op_names(generation), key=lambda name: (not name.endswith("2"), name)):
        entry = UPGRADES[generation].get(name)
        targets = {legacy_names(name).op.rstrip("_"), f"legacy.{name}"}
        if isinstance(entry, Row) and entry.to:
            targets.add(entry.to)
        for target in targets:
            found.setdefault(target, []).append(name)
    for target, names in specials.ALSO.items():
        known = [name for name in names if legacy_signature(name, generation)]
        found[target] = list(dict.fromkeys(known + found.get(target, [])))
    return found


def downgrade(op: Op, needed: Collection[Value], generation: int) -> Candidate | None:
    if faults.in_legacy(op, needed, generation):
        return None
    op = specials.for_first_generation(op) if generation == 1 else op
    for name in _legacy_types(generation).get(op.type, ()):
        kernels = kernel_dtypes(name, generation)
        if kernels is not None and key_dtype(op) not in kernels:
            continue
        try:
            candidate = _guess(op, name, generation)
        except (TypeError, ValueError, OverflowError):  # an argument of another form under the same name
            continue
        # A cast of numbers that fit is the same in every generation, which an upgrade cannot know.
        if candidate and (op.attrs.get("is_exact") or _upgrades_back(candidate, op, needed, generation)):
            return candidate
    return None


def _guess(op: Op, type: str, generation: int) -> Candidate | None:
    signature, own = legacy_signature(type, generation), canonical_signature(op.type)
    assert signature
    assert own
    candidate, table, entry = Candidate(type, signature), legacy_names(type), UPGRADES[generation].get(type)
    renames = [specials.NAMES.get(type, {}), entry.names if isinstance(entry, Row) else {}, table.names]

    def legacy(name: str, among: Collection[str]) -> str | None:
        renamed = (names[name] for names in renames if names.get(name) in among)
        return next(renamed, None) or next((old for old in among if name in (old, snake_case(old))), None)

    attributes = [*signature.attrs, *signature.extra]
    for name, argument in signature.attrs.items():
        if argument.default is not NO_DEFAULT or argument.kind in _ITEM_TYPES:
            candidate.set(name, [] if argument.default is NO_DEFAULT else argument.default)
    for name, value in op.attrs.items():
        if (old := legacy(name, attributes)) and name != "place":
            is_dtype = name in own.attrs and own.attrs[name].kind == "dtype"
            if is_dtype or value is not None:
                candidate.set(old, dtypes.TO_DESC.get(value, -1) if is_dtype else value)
    for name, slot in op.inputs.items():
        old = legacy(name, attributes) if is_setting(op.type, name) else None
        if old and isinstance(slot, Value) and slot.const is not None:
            candidate.set(old, slot.const)
        elif slot:
            options = [
                *specials.SLOTS.get((type, name), ()),
                *table.tensors.get(name, ()),
                legacy(name, signature.inputs),
            ]
            fitting = [s for s in options if s in signature.inputs and _fits(signature, s, slot, bool(old))]
            if fitting:  # else the operand may be at the only value that this generation knows
                candidate.desc.inputs[fitting[0]] = candidate.names(slot)
    for name, slot in op.outputs.items():
        if slot and (old := legacy(name, signature.outputs)):
            candidate.desc.outputs[old] = candidate.names(slot)
    for name, value in specials.attributes(op, type, candidate.desc).items():
        candidate.set(name, value)
    for name, argument in signature.outputs.items():
        if name not in candidate.desc.outputs and (not argument.optional or type in ("rnn", "batch_norm")):
            count = len(op.operands()) if argument.kind == "list" else 1
            candidate.desc.outputs[name] = candidate.names([Value(dtype=key_dtype(op)) for _ in range(count)])
    for name, argument in signature.attrs.items():
        if name not in candidate.desc.attrs:
            candidate.set(name, "" if argument.kind == AttrType.STRING else 0)
    has_inputs = all(name in candidate.desc.inputs or argument.optional for name, argument in signature.inputs.items())
    return candidate if has_inputs else None


def _fits(signature: Signature, name: str, slot: Slot, is_exact: bool) -> bool:
    is_list = signature.inputs[name].kind == "list"
    return is_list == isinstance(slot, list) or (is_list and not is_exact)


def _upgrades_back(candidate: Candidate, op: Op, needed: Collection[Value], generation: int) -> bool:
    block = BlockDesc(ops=[candidate.desc])
    for name, value in candidate.values.items():
        block.vars[name] = VarDesc(name, dtype=value.dtype, shape=specials.stored_shape(value, generation))
    scope = Scope(ProgramDesc([block]), block, generation)
    originals: dict[Value, Value] = {}
    for name in (name for names in candidate.desc.inputs.values() for name in names):
        scope.values[name] = scope.fresh(name)
        originals[scope.values[name]] = candidate.values[name]
    scope.translate_ops()
    makers = {result: maker for maker in scope.block.ops for result in maker.results()}
    names = {value: name for name, value in candidate.values.items()}
    for key, slot in op.outputs.items():
        for position, value in enumerate(flatten({key: slot})):
            if value not in needed:
                continue
            result = scope.values.get(names.get(value, ""))
            while result in makers and makers[result].type == "legacy.at_least_1d":
                result = makers[result].operands()[0]
            maker = makers.get(result)  # type: ignore[arg-type]
            if not maker or flatten({key: maker.outputs.get(key)})[position : position + 1] != [result]:
                return False
            if not _is_same(maker, op, originals):
                return False
    return True


def _is_same(again: Op, op: Op, originals: dict[Value, Value]) -> bool:
    signature = canonical_signature(op.type)
    if again.type != op.type or signature is None:
        return False
    # An attribute of float32 serves where the op computes in float32 anyway.
    is_single = key_dtype(op) in ("float32", "float16", "bfloat16")
    same_number: Callable[[Any, Any], bool] = is_default if is_single else lambda a, b: bool(a == b)
    for name in {*op.inputs, *again.inputs}:
        mine, theirs = flatten({name: op.inputs.get(name)}), flatten({name: again.inputs.get(name)})
        if len(mine) == len(theirs) == 1 and mine[0].const is not None and theirs[0].const is not None:
            if not same_number(_numbers(theirs[0].const, name), _numbers(mine[0].const, name)):
                return False
        elif mine != [originals.get(value) for value in theirs]:
            return False
    for name, value in op.attrs.items():
        declared = signature.attrs.get(name)
        if name in _UNCOMPARED or (name == "is_test" and name not in again.attrs):
            continue
        other = again.attrs.get(name, NO_DEFAULT)
        is_float32 = declared is not None and "f32" in str(declared.kind)
        if not (is_default if is_float32 else same_number)(other, value):
            return False
    return True


def _numbers(array: np.ndarray, name: str) -> list[Any]:
    """No axis is longer than int32 counts, so that larger bounds of a slice all mean the same."""
    return np.ravel(np.clip(array, 1 - _INT32_MAX, _INT32_MAX) if name in ("starts", "ends") else array).tolist()

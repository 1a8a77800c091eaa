"""What each op takes and gives, per generation. The tables come from real Paddle: see tools/signatures."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

NO_DEFAULT: Final[Any] = object()
_EARLIER_RELEASES = ("3.1", "3.0", "3.0b2")  # each has a table of how it differs from 3.3


@dataclass(frozen=True, slots=True)
class Argument:
    """An operand, result or attribute.

    The `kind` of an operand or result is "tensor", "list" or "array", or "scalar" or "intarray" for a setting
    that may be a tensor. That of an attribute is its PIR tag, or its ProgramDesc AttrType.
    """

    name: str
    kind: Any
    optional: bool = False
    default: Any = NO_DEFAULT


@dataclass(frozen=True, slots=True)
class Signature:
    inputs: dict[str, Argument]
    attrs: dict[str, Argument]
    outputs: dict[str, Argument]
    inplace: dict[str, str] = field(default_factory=dict)  # result -> the operand that it overwrites
    extra: dict[str, Any] = field(default_factory=dict)  # defaults of 2.x back-end switches


@dataclass(frozen=True, slots=True)
class LegacyNames:
    """How Paddle itself relates a legacy op to a PIR op."""

    op: str
    names: dict[str, str]  # PIR argument -> legacy slot or attribute
    tensors: dict[str, list[str]]  # PIR argument -> legacy slots that override the attribute


@functools.cache
def _lines(table: str) -> dict[str, str]:
    text = Path(__file__).with_name(f"{table}.jsonl").read_text(encoding="utf-8")
    return {line[2 : line.index('"', 2)]: line for line in text.splitlines()}


def _entry(table: str, op: str) -> dict[str, Any] | None:
    line = _lines(table).get(op)
    return json.loads(line)[1] if line else None


def _arguments(rows: list[list[Any]]) -> dict[str, Argument]:
    found = {}
    for name, kind, *default in rows:
        optional = isinstance(kind, str) and kind.endswith("?")
        found[name] = Argument(name, kind[:-1] if optional else kind, optional, *default)
    return found


@functools.lru_cache(maxsize=4096)
def _signature(table: str, op: str) -> Signature | None:
    entry = _entry(table, op)
    if entry is None:
        return None
    inputs, attrs, outputs = (_arguments(entry[part]) for part in ("inputs", "attrs", "outputs"))
    return Signature(inputs, attrs, outputs, entry.get("inplace", {}), entry.get("extra", {}))


def pir_signature(op: str) -> Signature | None:
    """The signature of a PIR op, named without its dialect. Some ops exist only in their in-place form."""
    return _signature("pir", op) or _signature("pir", op + "_")


def pir_forms(op: str) -> Iterator[Signature]:
    """The signatures that a PIR op has had, the latest first. Those of gradient ops have no attributes."""
    if latest := pir_signature(op) or _signature("pir_gradients", op.rstrip("_")):
        yield latest
    for release in _EARLIER_RELEASES:
        if earlier := _signature(f"pir_{release}", op):
            yield earlier


def first_pir_signature(op: str) -> Signature | None:
    """The signature in Paddle 3.0.0, which is that of PIR version 1. None if that release lacks the op."""
    name = op if pir_has(op) else f"{op}_"
    return _signature("pir_3.0" if name in _lines("pir_3.0") else "pir", name)


def first_pir_kernel_dtypes(op: str) -> frozenset[str] | None:
    """`kernel_dtypes` in Paddle 3.0.0."""
    line = _lines("kernels_3.0").get(op)
    return frozenset(json.loads(line)[1].split()) if line else kernel_dtypes(op, 3)


def pir_has(op: str) -> bool:
    """Whether PIR has an op of exactly this name, trailing underscore included."""
    return op in _lines("pir")


def legacy_signature(op: str, generation: int) -> Signature | None:
    """The signature in Paddle 1.8.5 (generation 1) or 2.6.2 (2), or in 3.3.1 (3) where that differs from 2.6.2."""
    return _signature(f"legacy_v{generation}", op)


def is_since_2(op: str, attrs: Collection[str]) -> bool:
    """Whether a legacy op, with these attributes, cannot have been written by Paddle 1."""
    second, first = legacy_signature(op, 2), legacy_signature(op, 1)
    if "with_quant_attr" in attrs:  # 2.x gives it to every op
        return True
    if second is None or first is None:
        return second is not None
    return any(name in second.attrs and name not in first.attrs for name in attrs)


@functools.lru_cache(maxsize=4096)
def legacy_names(op: str) -> LegacyNames:
    entry = _entry("legacy_names", op) or {}
    return LegacyNames(entry.get("op", op), entry.get("names", {}), entry.get("tensors", {}))


@functools.lru_cache(maxsize=4096)
def kernel_dtypes(op: str, generation: int) -> frozenset[str] | None:
    """The dtypes that an op has CPU kernels for, or None if no kernel is filed under its name."""
    line = _lines(f"kernels_v{generation}").get(op)
    return frozenset(json.loads(line)[1].split()) if line else None


def op_names(generation: int) -> list[str]:
    return list(_lines("pir" if generation == 3 else f"legacy_v{generation}"))


@functools.lru_cache(maxsize=4096)
def snake_case(name: str) -> str:
    """A legacy slot or attribute as a rule's parameter: "ROIs" is rois, "WeightX" weight_x, "lambda" lambda_."""
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", name).lower()
    return name + "_" if name in ("lambda", "from", "in", "is") else name


@functools.lru_cache(maxsize=4096)
def canonical_signature(op: str) -> Signature | None:
    """The signature of a canonical op. A `legacy.*` op has the arguments of both generations, in snake case."""
    if not op.startswith("legacy."):
        return pir_signature(op)
    found = [s for generation in (1, 2) if (s := legacy_signature(op.removeprefix("legacy."), generation))]

    def merged(part: str) -> dict[str, Argument]:
        return {snake_case(name): argument for s in found for name, argument in getattr(s, part).items()}

    return Signature(merged("inputs"), merged("attrs"), merged("outputs")) if found else None

"""Legacy ops (1.x and 2.x) to canonical ops, a file per op family.

An op needs no entry if Paddle's own name table maps it onto a PIR op with the same meaning, or if PIR has no
such op: it then becomes `legacy.<type>`. `row` adjusts that mapping, `keep` forces `legacy.<type>`, and `upgrade`
registers code for the odd ones.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from modelio.registry import Registry

if TYPE_CHECKING:
    from modelio.converters.normalize.upgrade.legacy_op import LegacyOp

Upgrade: TypeAlias = Callable[["LegacyOp"], None]
BOTH = (1, 2)


@dataclass(frozen=True)
class Row:
    to: str | None = None  # the canonical op, where not the one that Paddle's name table gives
    names: Mapping[str, str] = field(default_factory=dict)  # canonical argument -> legacy slot or attribute
    fixed: Mapping[str, Any] = field(default_factory=dict)  # canonical arguments with a set value
    ignore: tuple[str, ...] = ()  # legacy slots and attributes that do not affect the results


# By generation, and then by legacy op type.
UPGRADES = {generation: Registry[Row | Upgrade](f"upgrade for {generation}.x", __name__) for generation in BOTH}


def _add(types: tuple[str, ...], generations: tuple[int, ...], entry: Row | Upgrade) -> None:
    for generation in generations:
        for name in types:
            UPGRADES[generation].add(name, entry)


def row(*types: str, generations: tuple[int, ...] = BOTH, **fields: Any) -> None:
    _add(types, generations, Row(**fields))


def keep(*types: str, generations: tuple[int, ...] = BOTH) -> None:
    for name in types:
        _add((name,), generations, Row(f"legacy.{name}"))


def upgrade(*types: str, generations: tuple[int, ...] = BOTH) -> Callable[[Upgrade], Upgrade]:
    def register(function: Upgrade) -> Upgrade:
        _add(types, generations, function)
        return function

    return register

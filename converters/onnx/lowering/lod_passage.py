"""What a rule says about LoD, as its `lod` and `needs` arguments. `lod_flow` acts on it.

"keeps"   the first result has the LoD of the first operand that is not constant, as long as it has its rows
"drops"   no result has an operand's LoD
"own"     the rule sets the LoD of every result itself
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias


@dataclass(frozen=True, slots=True)
class Keeps:
    """As "keeps", with exceptions."""

    source: str = ""  # the operand whose LoD it is, where not the first
    every_result: bool = False
    unless_along: str = ""  # an argument that lists axes: the LoD is dropped if the first axis is among them
    joins: bool = False  # along the first axis, the operands' sequences then follow one another
    neutral_start: tuple[str, tuple[int, ...]] | None = None  # a list of amounts, and how it must start
    same_width: bool = False  # a row must keep its number of elements


@dataclass(frozen=True, slots=True)
class Own:
    """As "own", for a rule whose first result takes its LoD from operands, which must then be sequences too."""

    sources: tuple[str, ...]
    lost_levels: int = 0
    only_if_not: str = ""  # a dtype in which a source holds offsets as its values


@dataclass(frozen=True, slots=True)
class Sequences:
    """The operands that must have a LoD. Files of 3.x do not record which inputs do."""

    operands: str  # spaced
    unless_given: str = ""  # an operand that stands in for the LoD
    unless_rank: int | None = None  # at which an operand is padded, and needs none
    levels: int = 1


Passage: TypeAlias = Literal["keeps", "drops", "own"] | Keeps | Own

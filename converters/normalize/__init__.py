"""A Program of any generation as a canonical program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from modelio.converters.canonical.ir import Canonical, Value
from modelio.converters.canonical.pruning import prune
from modelio.converters.canonical.stages import after_stage
from modelio.converters.normalize import from_desc, from_pir
from modelio.errors import ModelioError, suggest
from modelio.model.desc import ProgramDesc

if TYPE_CHECKING:
    from modelio.model.program import Program


def normalize(program: Program, fetch: Sequence[str] | None = None) -> Canonical:
    """Return the canonical program that computes the model's outputs, or the variables named in `fetch`.

    An op that cannot be expressed stays in it with type "unsupported" and a "reason", so that it is reported
    with the others, and only if a result depends on it.
    """
    canonical = translate(program)
    if fetch is not None:
        known = canonical.variables | dict(zip(canonical.output_names, canonical.block.results))
        canonical.block.results = [find_variable(name, known) for name in fetch]
        canonical.output_names = list(fetch)
    prune(canonical.block)
    after_stage("normalizing", canonical)
    return canonical


def translate(program: Program) -> Canonical:
    """Return the canonical program with every op, needed or not."""
    if isinstance(program.ir, ProgramDesc):
        canonical = from_desc.translate(program.ir, program.params, program.generation)
    else:
        canonical = from_pir.translate(program.ir, program.params)
    if program.aliases:
        known = canonical.variables | dict(zip(canonical.output_names, canonical.block.results))
        canonical.variables |= {alias: known[name] for alias, name in program.aliases.items() if name in known}
    return canonical


def find_variable(name: str, known: dict[str, Value]) -> Value:
    if name not in known:
        hint = suggest(name, known) or " `modelio load MODEL --vars` lists the names."
        raise ModelioError(f"The model computes no variable {name!r} outside its branches and loops.{hint}")
    return known[name]

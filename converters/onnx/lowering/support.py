"""Which of a model's ops modelio cannot run, all at once and without reading a weight."""

from __future__ import annotations

from typing import TYPE_CHECKING

from modelio.converters.canonical.ir import Canonical
from modelio.converters.normalize import normalize
from modelio.converters.onnx.lowering.rules import all_rules
from modelio.errors import UnsupportedError

if TYPE_CHECKING:
    from modelio.model.program import Program


def unsupported_ops(program: Program) -> dict[str, str]:
    """The reason, by op type as the file spells it, for each op that an output needs and that has no rule."""
    return _objections(normalize(program))


def require_supported(canonical: Canonical) -> None:
    if found := _objections(canonical):
        lines = "".join(f"\n  {op!r}: {reason}" for op, reason in found.items())
        raise UnsupportedError(
            f"The model uses ops that modelio cannot run:{lines}\n"
            "Cut them off with `modelio split`, or supply your own with `modelio.register_op`."
        )


def _objections(canonical: Canonical) -> dict[str, str]:
    found: dict[str, str] = {}
    for op in canonical.block.walk():
        if op.type == "unsupported":
            reason = op.attrs["reason"]
        elif op.blocks:
            continue
        else:
            rule = all_rules().get(op.type) or all_rules(is_complex=True).get(op.type)
            reason = rule.objection(op) if rule else "there is no rule for it"
        if reason:
            found.setdefault(op.origin.op, f"{reason} (variable {op.origin.variable!r})")
    return found

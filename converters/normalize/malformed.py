"""Whose fault it is when translating an op raises one of Python's own errors."""

from __future__ import annotations

from modelio.converters.canonical.ir import Origin
from modelio.errors import InternalError
from modelio.model.desc import AttrType, OpDesc
from modelio.model.ops import NativeOp
from modelio.signatures import Signature, legacy_signature, pir_signature

_LEGACY_FORMS = {
    AttrType.STRING: "text",
    AttrType.STRINGS: "a list of texts",
    AttrType.BLOCK: "a block",
    AttrType.BLOCKS: "a list of blocks",
    AttrType.VAR: "a variable",
    AttrType.VARS: "a list of variables",
}


def blame(error: Exception, op: NativeOp, origin: Origin) -> str:
    """The reason to refuse the op, if the file is at fault. Otherwise raises InternalError."""
    signatures = _signatures(op)
    for name, attr in op.attrs.items():
        found = _form(attr.type if isinstance(op, OpDesc) else attr.tag)  # type: ignore[union-attr]
        due = [_form(signature.attrs[name].kind) for signature in signatures if name in signature.attrs]
        if due and found not in due:
            return f"its attribute {name!r} is {found}, where {due[0]} is due"
    # A signature gives the types, but not the lengths, ranges and choices that make sense.
    if signatures and isinstance(error, TypeError | AttributeError):
        raise InternalError(f"Translating {origin} failed: {error!r}") from error
    return f"its operands or attribute values are malformed ({error!r})"


def _signatures(op: NativeOp) -> list[Signature]:
    if isinstance(op, OpDesc):
        return [signature for generation in (1, 2) if (signature := legacy_signature(op.type, generation))]
    return [signature] if (signature := pir_signature(op.type)) else []


def _form(kind: int | str) -> str:
    """An AttrType or a PIR tag, in words that do not tell widths apart."""
    if isinstance(kind, str):
        if "array" in kind:
            return "a list"
        return {"str": "text", "dtype": "a dtype", "place": "a place"}.get(kind, "a number")
    if kind in _LEGACY_FORMS:
        return _LEGACY_FORMS[AttrType(kind)]
    return "a list of numbers" if AttrType(kind).name.endswith("S") else "a number"

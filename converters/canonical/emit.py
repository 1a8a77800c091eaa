"""Making canonical ops from their arguments by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from modelio.converters.canonical.ir import Op, Origin, Slot, Value, constant
from modelio.signatures import NO_DEFAULT, Signature, canonical_signature


class Emitter:
    """Appends to `ops` the canonical ops that one saved op stands for."""

    def __init__(self, ops: list[Op], origin: Origin) -> None:
        self.ops, self.origin = ops, origin

    def emit(self, canonical_type: str, /, **arguments: Any) -> Value:
        """Append an op and return its first result. Python values serve as constant operands."""
        return self.emit_all(canonical_type, **arguments)[0]

    def emit_all(self, canonical_type: str, /, **arguments: Any) -> list[Value]:
        """Like `emit`, for all results. An op without a signature has one result."""
        signature = canonical_signature(canonical_type)
        outputs: dict[str, Slot] = {name: Value() for name in (signature.outputs if signature else ["out"])}
        self.ops.append(make_op(canonical_type, arguments, outputs, self.origin))
        return self.ops[-1].results()


def make_op(canonical_type: str, arguments: Mapping[str, Any], outputs: dict[str, Slot], origin: Origin) -> Op:
    """A canonical op from its arguments by name, with the signature's defaults for the rest."""
    signature = canonical_signature(canonical_type) or Signature({}, {}, {})
    op = Op(canonical_type, dict.fromkeys(signature.inputs), outputs, {}, origin)
    declared = {**signature.inputs, **signature.attrs}
    defaults = {name: a.default for name, a in declared.items() if a.default is not NO_DEFAULT}
    for name, value in (defaults | dict(arguments)).items():
        if isinstance(value, Value) or (isinstance(value, list) and value and isinstance(value[0], Value)):
            op.inputs[name] = value
        elif name not in signature.inputs:
            op.attrs[name] = value
        elif value is not None:
            op.inputs[name] = constant(value, "int64" if signature.inputs[name].kind == "intarray" else None)
    return op

"""One legacy op on its way to canonical form. It notes what is read, so that nothing is dropped unseen."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from modelio.converters.canonical.attributes import INERT, is_default
from modelio.converters.canonical.emit import Emitter, make_op
from modelio.converters.canonical.ir import Op, Origin, Slot, Value
from modelio.converters.normalize import older_kernels, onednn
from modelio.errors import UnsupportedError
from modelio.model import dtypes, releases
from modelio.model.desc import AttrType, OpDesc
from modelio.signatures import (
    NO_DEFAULT,
    Argument,
    canonical_signature,
    legacy_names,
    legacy_signature,
    pir_signature,
    snake_case,
)

if TYPE_CHECKING:
    from modelio.converters.normalize.from_desc import Scope

# What quantisation tools record on ordinary ops; only TensorRT and oneDNN passes read it.
_CALIBRATION_SUFFIXES = ("_threshold", "_scale_in")


class LegacyOp(Emitter):
    def __init__(self, desc: OpDesc, scope: Scope, origin: Origin) -> None:
        super().__init__(scope.block.ops, origin)
        self.desc, self.scope = desc, scope
        self.type = desc.type
        self.generation = scope.generation
        order = (3, 2, 1) if scope.release >= releases.BETA_3 else (self.generation, 3 - self.generation)
        self._signatures = [s for generation in order if (s := legacy_signature(desc.type, generation))]
        self._read: set[str] = set()
        self.results: dict[str, list[Value]] = {}

    def has_older(self, what: str) -> bool:
        """Whether the Paddle that wrote the op still had an older behaviour: see `older_kernels.CHANGED_IN`."""
        return older_kernels.has_older(what, self.scope.release)

    def inputs(self, slot: str) -> list[Value]:
        self._read.add(slot)
        return [self.scope.read(name) for name in self.desc.inputs.get(slot, ())]

    def optional(self, slot: str) -> Value | None:
        values = self.inputs(slot)
        return values[0] if values else None

    def input(self, slot: str) -> Value:
        value = self.optional(slot)
        if value is None:
            raise UnsupportedError(f"its input {slot!r} is missing")
        return value

    def attr(self, name: str, default: Any = NO_DEFAULT) -> Any:
        """The saved value, else Paddle's default, else `default`. An attribute that names variables gives Values."""
        self._read.add(name)
        return self.peek(name, default)

    def attr_names(self) -> list[str]:
        """The attributes that are saved or have a default."""
        declared = (name for signature in self._signatures for name in signature.attrs)
        return [*self.desc.attrs, *(name for name in declared if self._default(name) is not NO_DEFAULT)]

    def is_unread(self, name: str) -> bool:
        return name in self.desc.attrs and name not in self._read

    def peek(self, name: str, default: Any = NO_DEFAULT) -> Any:
        """`attr`, which does not count as a reading."""
        saved = self.desc.attrs.get(name)
        if saved is None:
            value = self._default(name)
            if value is NO_DEFAULT and default is NO_DEFAULT:
                raise UnsupportedError(f"its attribute {name!r} is missing")
            return default if value is NO_DEFAULT else value
        if saved.type == AttrType.VAR:
            return self.scope.read(saved.value)
        if saved.type == AttrType.VARS:
            return [self.scope.read(variable) for variable in saved.value]
        return saved.value

    def dtype(self, name: str) -> str | None:
        """An attribute that holds a dtype; None where it is unset."""
        code = self.attr(name, -1)
        return dtypes.FROM_DESC.get(code) if isinstance(code, int) else code

    def setting(self, attr: str, *slots: str) -> Any:
        """An attribute that input slots can override; the first slot that is present wins."""
        self.ignore(attr, *slots)
        for slot in slots:
            if values := self.inputs(slot):
                return values if len(values) > 1 or self._is_list(slot) else values[0]
        return self.attr(attr)

    def ignore(self, *names: str) -> None:
        """Declare that these slots or attributes do not affect the results."""
        self._read.update(names)

    def set(self, slot: str, *values: Value) -> None:
        """Make `values` the contents of an output slot."""
        self.results[slot] = list(values)

    def become(self, to: str | None = None, names: Mapping[str, str] | None = None, /, **fixed: Any) -> None:
        """Turn into one canonical op, matching arguments and results by name. `fixed` overrides arguments."""
        table = legacy_names(self.type)
        to = to or (table.op.rstrip("_") if pir_signature(table.op) else f"legacy.{self.type}")
        signature = canonical_signature(to)
        if signature is None:
            self._become_custom()
            return
        own = [*self.desc.inputs, *self.desc.outputs, *self.desc.attrs]
        own += [name for s in self._signatures for name in s.attrs]
        renames = {} if to.startswith("legacy.") else table.names
        renames = {new: old for new, old in renames.items() if old in own} | dict(names or {})
        arguments = dict(fixed)
        for name, argument in (*signature.inputs.items(), *signature.attrs.items()):
            if name not in fixed:
                slots = [] if to.startswith("legacy.") else table.tensors.get(name, [])
                value = self._argument(name, argument, name in signature.inputs, renames.get(name), slots)
                if value is not NO_DEFAULT:
                    arguments[name] = value
        outputs: dict[str, Slot] = {}
        for name, result in signature.outputs.items():
            slot = _match(name, renames.get(name), self.desc.outputs)
            values = [Value() for _ in self.desc.outputs.get(slot or "", ())]
            outputs[name] = values if result.kind == "list" else values[0] if values else None
            if slot:
                self.results[slot] = values
        self.ops.append(make_op(to, arguments, outputs, self.origin))

    def refuse_unread(self) -> None:
        for slot, variables in self.desc.inputs.items():
            if variables and slot not in self._read:
                raise UnsupportedError(f"its input {slot!r} is not implemented")
        for name, attr in self.desc.attrs.items():
            if name in self._read or name in INERT or is_default(attr.value, self._default(name)):
                continue
            if onednn.is_neutral(name, attr.value):
                continue
            if self._default(name) is NO_DEFAULT and (attr.value == [] or name.endswith(_CALIBRATION_SUFFIXES)):
                continue
            raise UnsupportedError(f"its attribute {name}={attr.value!r:.60} is not implemented")

    def _default(self, name: str) -> Any:
        for signature in self._signatures:
            if name in signature.attrs and signature.attrs[name].default is not NO_DEFAULT:
                return signature.attrs[name].default
            if name in signature.extra:
                return signature.extra[name]
        return NO_DEFAULT

    def _is_list(self, slot: str) -> bool:
        return any(slot in s.inputs and s.inputs[slot].kind == "list" for s in self._signatures)

    def _argument(self, name: str, argument: Argument, is_operand: bool, rename: str | None, slots: list[str]) -> Any:
        slot = _match(name, rename, self.desc.inputs) if is_operand else None
        if is_operand and argument.kind not in ("scalar", "intarray"):
            if slot is None:
                return NO_DEFAULT
            return (self.inputs(slot) or None) if argument.kind == "list" else self.optional(slot)
        known = [*self.desc.attrs, *(attr for s in self._signatures for attr in s.attrs)]
        attr = _match(name, rename, known) or name
        slots = [*slots, slot] if slot else slots
        if any(self.desc.inputs.get(candidate) for candidate in slots):
            # Paddle prefers a single tensor to a list of them, except in reshape.
            return self.setting(attr, *(slots if "Shape" in slots else sorted(slots, key=self._is_list)))
        if attr not in self.desc.attrs and self._default(attr) is NO_DEFAULT:
            return NO_DEFAULT
        return self.dtype(attr) if argument.kind == "dtype" else self.attr(attr)

    def _become_custom(self) -> None:
        arguments = {snake_case(name): self.attr(name) for name in self.desc.attrs if name not in INERT}
        inputs: dict[str, Slot] = {}
        for slot in self.desc.inputs:
            values = self.inputs(slot)
            inputs[snake_case(slot.partition("@")[0])] = (
                values if len(values) > 1 or "@" in slot else self.optional(slot)
            )
        self.results = {slot: [Value() for _ in variables] for slot, variables in self.desc.outputs.items()}
        outputs: dict[str, Slot] = {s: v if len(v) != 1 else v[0] for s, v in self.results.items()}
        self.scope.block.ops.append(Op(f"custom.{self.type}", inputs, outputs, arguments, self.origin))


def _match(name: str, rename: str | None, legacy: Any) -> str | None:
    if rename in legacy:
        return rename
    return next((old for old in legacy if old == name or snake_case(old) == name), None)

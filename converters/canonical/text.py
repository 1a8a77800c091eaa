"""The canonical program as text, an op to a line:

program(%x: float32[?,4]) {
  %out: float32[?,2] = matmul(x=%x, y=@fc.w, transpose_y=True)
  return out=%out
}

`%` marks a computed value and `@` a parameter. Constants stand in place, and defaults are left out.
"""

from __future__ import annotations

from collections.abc import Iterator

from modelio.converters.canonical.attributes import INERT, is_default
from modelio.converters.canonical.ir import Block, Canonical, Op, Slot, Value
from modelio.signatures import canonical_signature

_MOST_NUMBERS = 8
_LONGEST_ATTRIBUTE = 80
_INDENT = "  "


def to_text(canonical: Canonical) -> str:
    printer, block = _Printer(), canonical.block
    lines = [f"program({printer.declared(block.args)}) {{", *printer.ops(block, _INDENT)]
    outputs = (f"{name}={printer.value(value)}" for name, value in zip(canonical.output_names, block.results))
    return "\n".join([*lines, f"{_INDENT}return {', '.join(outputs)}", "}"])


def _type(value: Value) -> str:
    text = value.dtype or "?"
    if value.shape is not None:
        text += f"[{','.join('?' if size < 0 else str(size) for size in value.shape)}]"
    if value.lod_level:
        text += f" lod {value.lod_level}"
    if value.kind == "array":
        return f"array of {text}"
    return text


def _attributes(op: Op) -> Iterator[str]:
    signature = canonical_signature(op.type)
    declared = signature.attrs if signature else {}
    for name, value in op.attrs.items():
        if name in INERT and name != "is_test":
            continue
        if name not in declared or not is_default(value, declared[name].default):
            yield f"{name}={value!r:.{_LONGEST_ATTRIBUTE}}"


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}
        self.taken: set[str] = set()

    def value(self, value: Value) -> str:
        if value.param is not None:
            return f"@{value.param}"
        if value.const is not None:
            if value.const.size > _MOST_NUMBERS:
                return f"constant {_type(value)}"
            return f"{value.dtype}({value.const.tolist()})"
        if value.kind == "undefined":
            return "undefined"
        if value not in self.names:
            name = value.name
            while not name or name in self.taken:  # a legacy variable has a value for each write
                name = f"{name}#{len(self.names)}"
            self.names[value] = name
            self.taken.add(name)
        return f"%{self.names[value]}"

    def slot(self, slot: Slot) -> str:
        if isinstance(slot, Value):
            return self.value(slot)
        return f"[{', '.join(map(self.value, slot or ()))}]"

    def declared(self, values: list[Value]) -> str:
        return ", ".join(f"{self.value(value)}: {_type(value)}" for value in values)

    def ops(self, block: Block, indent: str) -> Iterator[str]:
        for op in block.ops:
            operands = [f"{name}={self.slot(slot)}" for name, slot in op.inputs.items() if slot]
            line = f"{op.type}({', '.join([*operands, *_attributes(op)])})"
            if op.results():
                line = f"{self.declared(op.results())} = {line}"
            yield indent + line
            for inner in op.blocks:
                yield f"{indent}{_INDENT}block({self.declared(inner.args)}) {{"
                yield from self.ops(inner, indent + 2 * _INDENT)
                yield f"{indent}{2 * _INDENT}yield {', '.join(map(self.value, inner.results))}"
                yield f"{indent}{_INDENT}}}"

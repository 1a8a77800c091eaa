"""PIR JSON to plain objects and back, byte for byte. `wire` holds the JSON keys that have no plain form."""

from __future__ import annotations

import itertools
import json
import re
from typing import Any, NamedTuple

from modelio.errors import ModelioError, UnsupportedError
from modelio.formats.limits import MAX_NESTING
from modelio.formats.pir_values import decode_attr, decode_type, encode_attr, encode_type, expect
from modelio.model.pir import PirAttr, PirBlock, PirOp, PirProgram, PirValue

NEWEST_VERSION = 4

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op", "4": "pd_dist"}
_PREFIXES = {dialect: prefix for prefix, dialect in _DIALECTS.items()}
_OP_KEYS = frozenset({"#", "A", "I", "O", "OA", "regions"})
# A parameter's flags are bare numbers in the file. Here they are result attributes, with these defaults.
_PARAMETER_FLAGS = {"is_distributed": False, "is_parameter": True, "need_clip": True}
_PARAMETER_RESULT_FLAGS = {"persistable": True, "stop_gradient": False, "trainable": True}
# Ops that other code reads without a signature: naming attribute, operands, results.
_NAMING_OPS = {
    "pd_op.data": ("name", 0, 1),
    "pd_op.feed": ("name", 0, 1),
    "pd_op.fetch": ("name", 1, 1),
    "builtin.parameter": ("parameter_name", 0, 1),
    "builtin.shadow_output": ("output_name", 1, None),
}
_BLOCKS = {"pd_op.if": 1, "pd_op.while": 1}  # at least


class _FileWire(NamedTuple):
    base_code: dict[str, Any]
    spellings: dict[str, str]  # Paddle does not always print a float's shortest form


def decode(data: bytes) -> PirProgram:
    """Parse and validate a program; raises ValueError with the cause."""
    spellings: dict[str, str] = {}

    def parse_float(text: str) -> float:
        value = float(text)
        if repr(value) != text:
            spellings[repr(value)] = text
        return value

    reader = _Reader()
    try:
        root = json.loads(data, parse_float=parse_float)
        base_code = root["base_code"]
        if base_code["magic"] != "pir" or expect(base_code["version"], int) < 1:
            raise ValueError(f"its header is {base_code!r:.80}")
        if base_code["version"] > NEWEST_VERSION:
            raise UnsupportedError(
                f"it is PIR version {base_code['version']}, and this modelio reads versions 1 to {NEWEST_VERSION}. "
                "Upgrade modelio, or save the model with Paddle 3.3 or older."
            )
        (region,) = root["program"]["regions"]
        return PirProgram(reader.region(region, 0), base_code["version"], _FileWire(base_code, spellings))
    except json.JSONDecodeError as error:
        raise ValueError(f"its JSON breaks at character {error.pos:,} of {len(error.doc):,}") from None
    except UnicodeError:
        raise ValueError("it is not valid Unicode text") from None
    except RecursionError:
        raise ValueError("its JSON nests too deeply") from None
    except KeyError as error:
        raise ValueError(f"the key {error} is missing or unknown{reader.where}") from None
    except (TypeError, IndexError, AttributeError, OverflowError):
        raise ValueError(f"its JSON has the wrong structure{reader.where}") from None
    except ValueError as error:
        raise ValueError(f"{error}{reader.where}") from None


class _Reader:
    def __init__(self) -> None:
        self.visible: dict[int, PirValue] = {}
        self.used_ids = {0}
        self.tag: Any = None

    @property
    def where(self) -> str:
        return f", in op {self.tag!r:.60}" if self.tag else ""

    def region(self, node: Any, depth: int) -> PirBlock:
        if depth > MAX_NESTING:
            raise ValueError(f"its blocks nest more than {MAX_NESTING} deep")
        if len(expect(node["blocks"], list)) > 1:
            raise ValueError("a region has several blocks")
        if not node["blocks"]:
            return PirBlock(wire=(node["#"], None))
        (source,) = node["blocks"]
        block = PirBlock(wire=(node["#"], source["#"]))
        block.args = [self.define(arg["#"], arg["TT"]) for arg in expect(source["args"], list)]
        block.ops = [self.op(op, depth) for op in expect(source["ops"], list)]
        for value in itertools.chain(block.args, *(op.results for op in block.ops)):
            del self.visible[value.id]
        return block

    def define(self, id: Any, type: Any) -> PirValue:
        if expect(id, int) in self.used_ids:
            raise ValueError(f"value {id} is defined twice")
        self.used_ids.add(id)
        value = self.visible[id] = PirValue(id, decode_type(type))
        return value

    def operand(self, id: Any) -> PirValue | None:
        if expect(id, int) and id not in self.visible:
            raise ValueError(f"value {id} is used where it is not defined")
        return self.visible.get(id)

    def op(self, node: Any, depth: int) -> PirOp:
        tag = self.tag = expect(node["#"], str)
        extras = {key: node[key] for key in node.keys() - _OP_KEYS} or None
        if tag == "p":
            return self.parameter(node, extras)
        prefix, _, name = tag.partition(".")
        op = PirOp(f"{_DIALECTS[prefix]}.{name}" if prefix in _DIALECTS else tag, wire=extras)
        op.operands = [self.operand(operand["%"]) for operand in expect(node["I"], list)]
        op.attrs = _decode_attrs(node["A"])
        op.result_attrs = _decode_attrs(node.get("OA", []))
        op.blocks = [self.region(region, depth + 1) for region in expect(node.get("regions", []), list)]
        self.tag = tag
        op.results = [self.define(result["%"], result["TT"]) for result in expect(node["O"], list)]
        if len(op.blocks) < _BLOCKS.get(op.name, 0) or (op.name == "builtin.combine" and not op.results):
            raise ValueError("a block or a result is missing")
        if op.name == "builtin.split" and not any(op.operands):
            raise ValueError("an operand is missing")
        if "struct_name" in op.attrs:
            expect(op.attrs["struct_name"].value, str)
        if op.name in _NAMING_OPS:
            _validate_naming_op(op)
        return op

    def parameter(self, node: Any, extras: Any) -> PirOp:
        *flags, name = expect(node["A"], list)
        pairs = [*zip(_PARAMETER_FLAGS, flags), *zip(_PARAMETER_RESULT_FLAGS, expect(node.get("OA", []), list))]
        return PirOp(
            "builtin.parameter",
            results=[self.define(node["O"]["%"], node["O"]["TT"])],
            attrs={"parameter_name": PirAttr("str", expect(name, str))},
            result_attrs={flag: PirAttr("array:bool", [bool(value)]) for flag, value in pairs},
            wire=extras or {},
        )


def _decode_attrs(nodes: Any) -> dict[str, PirAttr]:
    return {expect(node["N"], str): decode_attr(node["AT"]) for node in expect(nodes, list)}


def _validate_naming_op(op: PirOp) -> None:
    key, operands, results = _NAMING_OPS[op.name]
    expect(op.attrs[key].value, str)
    if "col" in op.attrs or op.name == "pd_op.fetch":
        expect(op.attrs["col"].value, int)
    if len(op.operands) != operands or None in op.operands or results not in (None, len(op.results)):
        raise ValueError("the number of operands or results is wrong")
    if not operands and op.results[0].type.kind == "null":
        raise ValueError("an input or parameter has no type")


def encode(program: PirProgram) -> bytes:
    wire = program.wire or _FileWire({"magic": "pir", "trainable": True}, {})
    region = _Writer(program, bool(wire.base_code.get("trainable", True))).region(program.block)
    root = {"base_code": {**wire.base_code, "version": program.version}, "program": {"regions": [region]}}
    text = json.dumps(root, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    if wire.spellings:
        text = re.sub(r'(?<="D":)-?\d[-+.e\d]*', lambda match: wire.spellings.get(match[0], match[0]), text)
    return text.encode()


class _Writer:
    def __init__(self, program: PirProgram, trainable: bool) -> None:
        self.trainable = trainable
        self.regions = itertools.count()
        ops = list(program.block.walk())
        args = program.block.args + [arg for op in ops for block in op.blocks for arg in block.args]
        values = [(-1, arg) for arg in args] + [(1, result) for op in ops for result in op.results]
        # Ids make the default names, so they are kept; only a missing or repeated one is replaced.
        fresh = itertools.count(max((abs(value.id) for _, value in values), default=0) + 1)
        used = {0}
        self.ids: dict[PirValue, int] = {}
        for sign, value in values:
            self.ids[value] = sign * next(fresh) if value.id in used else int(value.id)
            used.add(value.id)

    def region(self, block: PirBlock) -> Any:
        number = next(self.regions)
        region_name, block_name = block.wire or (f"region_{number}", f"block_{number}")
        if block_name is None and not block.ops and not block.args:
            return {"#": region_name, "blocks": []}
        args = [{"#": self.ids[arg], "TT": encode_type(arg.type)} for arg in block.args]
        ops = [self.op(op) for op in block.ops]
        return {"#": region_name, "blocks": [{"#": block_name or f"block_{number}", "args": args, "ops": ops}]}

    def op(self, op: PirOp) -> Any:
        results = [{"%": self.ids[result], "TT": encode_type(result.type)} for result in op.results]
        if op.name == "builtin.parameter":
            return self.parameter(op, results[0])
        if any(value is not None and value not in self.ids for value in op.operands):
            raise ModelioError(f"Op {op.name!r} uses a value that no op of the program makes.")
        dialect, _, name = op.name.partition(".")
        node = {
            **(op.wire or {}),
            "#": f"{_PREFIXES[dialect]}.{name}" if dialect in _PREFIXES else op.name,
            "A": _encode_attrs(op, op.attrs),
            "I": [{"%": self.ids[value] if value else 0} for value in op.operands],
            "O": results,
        }
        if self.trainable or op.result_attrs:
            node["OA"] = _encode_attrs(op, op.result_attrs)
        if op.blocks:
            node["regions"] = [self.region(block) for block in op.blocks]
        return node

    def parameter(self, op: PirOp, result: Any) -> Any:
        def flags(defaults: dict[str, bool]) -> list[int]:
            found = {flag: op.result_attrs.get(flag) or op.attrs.get(flag) for flag in defaults}
            values = [defaults[flag] if attr is None else attr.value for flag, attr in found.items()]
            return [int(value[0] if isinstance(value, list | tuple) else value) for value in values]

        extras = {"DA": [], "QA": []} if op.wire is None else op.wire
        node = {**extras, "#": "p", "A": [*flags(_PARAMETER_FLAGS), op.attrs["parameter_name"].value], "O": result}
        if self.trainable:
            node["OA"] = flags(_PARAMETER_RESULT_FLAGS)
        return node


def _encode_attrs(op: PirOp, attrs: dict[str, PirAttr]) -> list[Any]:
    nodes = []
    for name, attr in attrs.items():
        try:
            nodes.append({"N": name, "AT": encode_attr(attr)})
        except (TypeError, ValueError, OverflowError) as error:
            raise ModelioError(
                f"Attribute {name!r} of op {op.name!r} cannot be stored as {attr.tag}: {error}"
            ) from None
    return nodes

"""Write the PIR signature table and the legacy name table. Run with Paddle 3.3.1 and g++: dump_pir.py OUT_DIR"""

import ast
import ctypes
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import paddle
from table import write_table

PADDLE = Path(paddle.__file__).parent
SKIPPED = re.compile(r".*(_grad(_.*)?|_xpu|_sp|_sr|_sp_|_sr_)$")
TAGS = {
    "Bool": "bool", "Int32": "i32", "Int64": "i64", "Float": "f32", "Double": "f64", "Str": "str",
    "DataType": "dtype", "Place": "place", "IntArray": "intarray", "Scalar": "scalar", "DataLayout": "layout",
}  # fmt: skip


def build_probe(scratch):
    library = Path(scratch, "op_info.so")
    source = Path(__file__).with_name("op_info.cc")
    links = [PADDLE / "base/libpaddle.so", PADDLE / "libs/libcommon.so"]
    includes = [f"-I{PADDLE}/include", f"-I{PADDLE}/include/third_party"]
    subprocess.run(
        ["g++", "-std=c++17", "-shared", "-fPIC", "-w", *includes, source, *links, "-o", library], check=True
    )
    probe = ctypes.CDLL(str(library))
    probe.describe_op.restype = probe.describe_legacy_names.restype = ctypes.c_char_p
    return probe


def rows(text):
    return [line.split("\t") for line in text.decode().splitlines()]


def tag(type_name):
    kinds = re.findall(r"(\w+)Attribute", type_name)
    return ":".join("array" if kind == "Array" else TAGS.get(kind, kind) for kind in kinds)


def default_value(source):
    """A C++ default argument as a Python value."""
    if found := re.search(r"DataType::(\w+)", source):
        return None if found[1] == "UNDEFINED" else found[1].lower()
    source = re.sub(r"(?<=[\d.])[fL]\b", "", source).translate(str.maketrans("{}", "[]"))
    return ast.literal_eval({"true": "True", "false": "False"}.get(source, source))


def defaults(class_body):
    found = {}
    for name, source in re.findall(r'(\w+)=(\{[^}]*\}|"[^"]*"|[^,)]+)', class_body):
        try:
            found[name] = default_value(source)
        except (ValueError, SyntaxError):
            continue  # places and other C++ objects have no default in the table
    return found


def signature(described, known_defaults):
    entry = {"inputs": [], "attrs": [], "outputs": []}
    for kind, name, *rest in described:
        default = [known_defaults[name]] if name in known_defaults else []
        if kind == "inplace":
            entry.setdefault("inplace", {})[name] = rest[0]
        elif kind == "attr":
            entry["attrs"].append([name, tag(rest[0]), *default])
        else:
            form = tag(rest[0]) or ("list" if "Vector" in rest[0] else "array" if "Array" in rest[0] else "tensor")
            mutable = kind == "input" and rest[2] == "1"
            entry[kind + "s"].append([name, form + "?" * (rest[1] == "1"), *(default if mutable else [])])
    return entry


def op_classes(include):
    """Each op's name, the symbol of the function that describes it, and its class's source."""
    folder = include / "paddle/fluid/pir/dialect/operator/ir"
    headers = (folder / "pd_op.h").read_text() + (folder / "manual_op.h").read_text()
    for cls, body in re.findall(r"^class\s+(?:\w+_API\s+)?(\w+Op)\s*:(.*?)^};", headers, re.S | re.M):
        if name := re.search(r'"pd_op\.(\w+)"', body):
            yield name[1], f"_ZN6paddle7dialect{len(cls)}{cls}9GetOpInfoB5cxx11Ev", body


def main(out):
    core = ctypes.CDLL(str(PADDLE / "base/libpaddle.so"))
    with tempfile.TemporaryDirectory() as scratch:
        probe = build_probe(scratch)
    table, gradients = {}, {}
    for name, symbol, body in op_classes(PADDLE / "include"):
        get_info = getattr(core, symbol, None)
        if get_info and not SKIPPED.match(name):
            table[name] = signature(rows(probe.describe_op(get_info)), defaults(body))
        elif get_info and name.endswith("_grad"):
            gradients[name] = signature(rows(probe.describe_op(get_info)), {}) | {"attrs": []}
    write_table(out / "pir.jsonl", table)
    write_table(out / "pir_gradients.jsonl", gradients)

    names = {}
    instance = core._ZN6paddle10translator16OpNameNormalizer8instanceEv
    for kind, old, now, *slot in sorted(rows(probe.describe_legacy_names(instance)), key=lambda row: row[:3]):
        if "_grad" in old or "_grad" in now:
            continue
        entry = names.setdefault(old, {})
        if kind == "op":
            entry["op"] = now
        elif kind == "argument":
            entry.setdefault("names", {})[now] = slot[0]
        else:
            entry.setdefault("tensors", {}).setdefault(now, []).append(slot[0])
    write_table(out / "legacy_names.jsonl", names)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

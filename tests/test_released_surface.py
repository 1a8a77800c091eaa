"""A program written against a release keeps working: its names, arguments and flags stay."""

import ast
import json
from pathlib import Path

import pytest

import modelio
from tests.helpers.cases import DATA
from tools import record_surface

RELEASES = pytest.mark.parametrize("release", sorted(DATA.glob("released/*.json")), ids=lambda path: path.stem)
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL")


def broken_calls(old, new):
    """How calls that suited the parameters `old` could fail, or mean something else, under `new`."""
    faults = []
    positions = [[name for name, kind, _ in listed if kind in POSITIONAL] for listed in (old, new)]
    if positions[1][: len(positions[0])] != positions[0]:
        faults.append(f"positions {positions[0]} became {positions[1]}")
    before, after = ({name: (kind, default) for name, kind, default in listed} for listed in (old, new))
    for name, (_, default) in before.items():
        if name not in after:
            faults.append(f"{name} is gone")
        elif default not in ("required", after[name][1]):
            faults.append(f"the default of {name} was {default}")
    for name, (kind, default) in after.items():
        if old and name not in before and default == "required" and not kind.startswith("VAR_"):
            faults.append(f"{name} is new and required")
    return faults


def test_broken_calls_are_found():
    x, y = ["x", "POSITIONAL_OR_KEYWORD", "required"], ["y", "POSITIONAL_OR_KEYWORD", "1"]
    assert not broken_calls([x], [x, y])
    assert broken_calls([x, y], [y, x]) and broken_calls([x, y], [x]) and broken_calls([y], [y, x])
    assert broken_calls([y], [[*y[:2], "2"]]) and broken_calls([y], [["y", "KEYWORD_ONLY", "1"]])


@RELEASES
def test_released_names_and_arguments_stay(release):
    old, new = json.loads(release.read_text())["names"], record_surface.names(modelio)
    assert not old.keys() - new.keys()
    assert not {name: faults for name in old if (faults := broken_calls(old[name], new[name]))}


@RELEASES
def test_released_verbs_and_flags_stay(release):
    verbs = record_surface.verbs()
    for verb, old in json.loads(release.read_text())["verbs"].items():
        new = verbs[verb]
        assert new["arguments"] == old["arguments"], verb
        assert not old["options"].keys() - new["options"].keys(), verb
        for flag, now in new["options"].items():
            was = old["options"].get(flag, now | {"required": False})
            assert now["flag"] == was["flag"] and now["repeats"] >= was["repeats"], (verb, flag)
            assert now["required"] <= was["required"], (verb, flag)
            assert not now["choices"] or (was["choices"] and set(now["choices"]) >= set(was["choices"])), (verb, flag)


def test_type_checkers_see_each_public_name_where_it_is():
    statements = ast.walk(ast.parse(Path(modelio.__file__).read_text()))
    imports = [node for node in statements if isinstance(node, ast.ImportFrom) and node.module.startswith("modelio")]
    seen = {alias.name: node.module.removeprefix("modelio").lstrip(".") for node in imports for alias in node.names}
    assert {name: home or name for name, home in seen.items()} == modelio._HOMES
    assert sorted(modelio.__all__) == sorted(modelio._HOMES)

"""A program that still parses after damage must end every verb with a result or a plain error."""

import random
import re

import numpy as np
import pytest
from click.testing import CliRunner

import modelio
from modelio.cli import main
from modelio.formats.writing import program_bytes
from modelio.model.desc import Attr, AttrType
from tests.helpers.models import FORMATS, cli, model_copy


def damaged(data, rng):
    if data.startswith(b"{"):  # a flipped byte would only break the JSON
        place = rng.choice(list(re.finditer(rb'(?<=[:\[,])-?\d+|"\w+"', data)))
        new = b'"col"' if place[0].startswith(b'"') else rng.choice([b"0", b"-1", b"3", b"9000000000000"])
        return data[: place.start()] + new + data[place.end() :]
    at = rng.randrange(len(data))
    return data[:at] + bytes([data[at] ^ 1 << rng.randrange(7)]) + data[at + 1 :]


@pytest.mark.parametrize("format", FORMATS)
def test_no_verb_shows_a_traceback(format, tmp_path):
    file = modelio.load(model_copy(format, tmp_path / "model")).path
    whole, rng = file.read_bytes(), random.Random(0)
    verbs = [
        ["load"],
        ["bench", "--runs", "1", "--threads", "1", "--device", "cpu"],
        ["export", "-f", "-o", tmp_path / "m.onnx"],
        ["split", "-f", "--parts", "2", "-o", tmp_path / "parts"],
    ]
    for _ in range(15):
        file.write_bytes(damaged(whole, rng))
        for verb in verbs:
            result = CliRunner().invoke(main, [*map(str, verb), str(file)], catch_exceptions=False)
            assert result.exit_code in (0, 1) and "fault in modelio" not in result.output, result.output


@pytest.mark.parametrize(
    ("old", "new"), [('"N":"col"', '"N":"cow"'), (r'\{"#":"0.a_str","D":"/[^"]*"\}', '{"#":"0.a_array","D":[]}')]
)
def test_json_bookkeeping_is_checked_on_reading(old, new, tmp_path):
    file = modelio.load(model_copy("json", tmp_path)).path
    file.write_text(re.sub(old, new, file.read_text()))
    assert "damaged" in cli("load", file, status=1).stderr


def test_an_ops_role_is_checked_on_reading(tmp_path):
    program = modelio.load(model_copy("pdmodel", tmp_path))
    program.ir.blocks[0].ops[1].attrs["op_role"] = Attr(AttrType.FLOAT, 0.0)
    program.path.write_bytes(program_bytes(program))
    assert "damaged" in cli("load", program.path, status=1).stderr


@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_a_damaged_array_file_is_named(suffix, tmp_path):
    model, file = model_copy("json", tmp_path), tmp_path / f"x.{suffix}"
    (np.save if suffix == "npy" else np.savez)(file, np.ones(3))
    data = bytearray(file.read_bytes())
    if suffix == "npy":
        data[data.index(b"}")] = ord("(")
    else:
        data[data.index(b"PK\1\2") + 10] = 99  # the compression method
    file.write_bytes(data)
    assert file.name in cli("run", model, "-i", file, status=1).stderr
    if suffix == "npy":
        assert file.name in cli("save", model, tmp_path / "o.json", "--set", f"linear_0.b_0={file}", status=1).stderr

"""`modelio check MODEL --device`, as far as it goes without CUDA. tests/infer/ort/on_cuda has the rest."""

import json

import pytest
from click.testing import CliRunner

import modelio
from modelio.cli.check import command
from tests.helpers.build import legacy_program
from tests.helpers.support import ROOT

MODEL = str(ROOT / "examples/digits")


def test_random_draws_are_no_difference(tmp_path):
    ops = [
        ("relu", {"X": "x"}, {"Out": "fixed"}, {}),
        ("dropout", {"X": "fixed"}, {"Out": "drawn"}, {"dropout_prob": 0.5, "is_test": False}),
        ("relu", {"X": "drawn"}, {"Out": "y"}, {}),
    ]
    modelio.save(legacy_program(ops, {"x": ((64,), "float32")}, ["y"]), tmp_path / "m.pdmodel")
    result = CliRunner().invoke(command, [str(tmp_path / "m.pdmodel"), "--device", "cpu", "--json"])
    report = json.loads(result.stdout)
    assert result.exit_code == 0 and (report["compared_variables"], report["random_variables"]) == (1, 2)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["net.py:Net", "--device", "cuda"], "--device takes a saved model"),
        ([MODEL, "--precision", "fp16"], "need --device"),
        ([MODEL, "-i", f"{MODEL}/seven.png"], "--device"),
    ],
)
def test_wrong_usage(arguments, advice):
    result = CliRunner().invoke(command, arguments)
    assert result.exit_code == 2 and advice in result.output

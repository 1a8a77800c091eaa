import json
import pickle

import numpy as np
import pytest

import modelio
from modelio.converters.edit import verbs
from tests.helpers.models import FORMATS, cli, report, training_copy

CHECKPOINT = report("pdmodel").folder / "source.pdparams"


@pytest.mark.parametrize("format", FORMATS)
def test_summary(format):
    case = report(format)
    summary = json.loads(cli("load", case.model, "--json").stdout)
    assert summary["generation"] == int(case.meta["paddle"][0])
    assert [spec["name"] for spec in summary["inputs"]] == case.meta["feeds"]
    assert summary["ops"]["conv2d"] == 1 and summary["unsupported"] == {}
    text = cli("load", case.model).stdout
    assert f"Paddle {summary['generation']}.x" in text and "conv2d 1" in text and "Unsupported ops: none" in text


def test_parameter_totals_are_those_of_the_checkpoint():
    # 4x3x3x3 filters, five vectors of 4, and a 4x3 linear layer with its bias
    assert "143 values in 8 tensors, 572 B" in cli("load", report("pdmodel").model).stdout
    assert "143 values in 8 tensors, 572 B" in cli("load", CHECKPOINT).stdout


def test_every_unsupported_op_is_listed_as_plain_text(tmp_path):
    program = modelio.load(report("pdmodel").model)
    for op in program.ir.blocks[0].ops:
        op.type = {"relu": "my_relu", "softmax": "my_\x1b[31msoftmax"}.get(op.type, op.type)
    verbs.rename(program, "x", "[bold]x\n")
    modelio.save(program, tmp_path / "m.pdmodel")
    summary, _, unsupported = cli("load", tmp_path).stdout.partition("Unsupported ops: 2")
    assert "my_relu" in unsupported and "my_\\x1b[31msoftmax" in unsupported and "[bold]x\\n" in summary


def test_a_training_program_is_described(tmp_path):
    text = cli("load", training_copy("adam_lr_change/2.6.2", tmp_path)).stdout
    assert "adam 2" in text and "Inference outputs" in text


def test_variables_have_op_and_layer():
    listed = {
        each["name"]: each for each in json.loads(cli("load", report("pdmodel").model, "--vars", "--json").stdout)
    }
    assert listed["linear_0.w_0"] == {
        "name": "linear_0.w_0",
        "shape": [4, 3],
        "dtype": "float32",
        "op": "parameter",
        "layer": "head.weight",
    }
    assert (listed["x"]["op"], listed["relu_0.tmp_0"]["op"]) == ("input", "relu")
    row = next(
        line.split() for line in cli("load", report("json").model, "--vars").stdout.splitlines() if " conv2d " in line
    )
    assert row[0].startswith("conv2d_") and row[-1] == "/Conv2D/"


@pytest.mark.parametrize(
    "source", [report("pdmodel").model, report("pdmodel").model.with_suffix(".pdiparams"), CHECKPOINT]
)
@pytest.mark.parametrize("name", ["head.weight", "linear_0.w_0"])
def test_one_variable(source, name, tmp_path):
    expected = pickle.loads(CHECKPOINT.read_bytes())["head.weight"]
    cli("load", source, "--var", name, "-o", tmp_path / "w.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "w.npy"), expected, strict=True)
    assert "--force" in cli("load", source, "--var", name, "-o", tmp_path / "w.npy", status=1).stderr
    assert json.loads(cli("load", source, "--var", name, "--json").stdout)["values"] == expected.tolist()
    assert f"max {expected.max():.6g}" in cli("load", source, "--var", name).stdout
    assert f"Did you mean '{name}'" in cli("load", source, "--var", name + "s", status=1).stderr


def test_a_computed_variable_points_to_run():
    assert "--fetch" in cli("load", report("pdmodel").model, "--var", "relu_0.tmp_0", status=1).stderr


def test_plain_values_and_bfloat16(tmp_path):
    import ml_dtypes

    modelio.save_state({"epoch": 7, "w": np.array([1.5, 2], ml_dtypes.bfloat16)}, tmp_path / "s.safetensors")
    assert cli("load", tmp_path / "s.safetensors", "--var", "epoch").stdout == "epoch: 7\n"
    cli("load", tmp_path / "s.safetensors", "--var", "w", "-o", tmp_path / "w.npy")
    assert np.load(tmp_path / "w.npy").tolist() == [1.5, 2]


def test_a_training_program_is_also_described_as_it_runs(tmp_path):
    prefix = training_copy("py_reader/1.8.5", tmp_path)
    summary = json.loads(cli("load", prefix, "--json").stdout)
    assert [spec["shape"] for spec in summary["inference_inputs"]] == [[-1, 6]] and summary["unsupported"] == {}
    summary = json.loads(cli("load", prefix, "--outputs", "fc_0.tmp_1", "--json").stdout)
    assert [spec["name"] for spec in summary["outputs"]] == ["fc_0.tmp_1"]
    assert set(summary["ops"]) == {"feed", "mul", "elementwise_add", "fetch"}

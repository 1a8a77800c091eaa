import json

import numpy as np
import pytest

import modelio
from modelio.converters.flow.for_inference import for_inference, is_training_program
from modelio.model.desc import OpDesc, VarDesc, VarKind
from modelio.model.pir import value_names
from tests.helpers.build import legacy_program
from tests.helpers.cases import DATA, case, unpacked

TRAINING = unpacked(DATA / "training.tar.xz")
SCENARIOS = sorted(path.parent.relative_to(TRAINING).as_posix() for path in TRAINING.glob("*/*/run.npz"))


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_predictions_in_test_mode(version, tmp_path):
    recorded = case(f"{version}/training", "editing.tar.xz")
    program = modelio.load(recorded.model)
    modelio.save(for_inference(program), tmp_path / recorded.model.name)
    model = modelio.load(tmp_path / recorded.model.name)
    assert is_training_program(program) and not is_training_program(model)
    assert ([spec.name for spec in model.inputs], len(model.params)) == (["x"], 8)
    recorded.verify(modelio.Predictor(model).run)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_loss_is_that_before_the_first_step(scenario):
    folder = TRAINING / scenario
    meta = json.loads((folder / "case.json").read_text())
    program, loss = modelio.load(folder / meta["model"]), meta["watch"]["loss"]
    if not isinstance(loss, str):
        loss = value_names(program.ir)[program.ir.block.ops[loss[0]].results[loss[1]]]
    model = for_inference(program, [loss])
    with np.load(folder / "run.npz") as run:
        names = [spec.name for spec in model.inputs]
        fed = meta["feeds"] if scenario == "py_reader/1.8.5" else names
        (got,) = modelio.Predictor(model).run({name: run[f"s0.in.{feed}"] for name, feed in zip(names, fed)})
        np.testing.assert_allclose(got, run["s0.loss"], meta["rtol"], meta["atol"])
    assert len(for_inference(program).inputs) < len(model.inputs) or "momentum" in scenario


def test_a_gradient_is_refused():
    with pytest.raises(modelio.ModelioError, match="Executor"):
        for_inference(modelio.load(TRAINING / "adam_lr_change/2.6.2/before.pdmodel"), ["fc.w@GRAD"])


def test_an_inference_model_keeps_its_outputs():
    model = case("edit_weights", "reports.tar.xz")
    model.verify(modelio.Predictor(for_inference(modelio.load(model.model))).run)


@pytest.mark.parametrize("keeps_feeds", [False, True])
def test_a_reader_program_with_fetches(keeps_feeds):
    """1.x's save_inference_model leaves the reader's ops in, beside the feeds that it adds."""
    recorded = case("per_variable_params", "reports.tar.xz")
    program = modelio.load(recorded.model)
    block = program.ir.blocks[0]
    block.vars["reader"] = VarDesc("reader", VarKind.READER, persistable=True)
    block.ops.insert(1, OpDesc("read", {"Reader": ["reader"]}, {"Out": ["x"]}))
    block.ops = block.ops if keeps_feeds else block.ops[1:]
    assert is_training_program(program)
    recorded.verify(modelio.Predictor(for_inference(program)).run)
    recorded.verify(modelio.Predictor(program).run)


def test_inputs_whose_reader_was_pruned_are_inputs_again():
    """What 1.8.5's save_inference_model writes when it is not told of every variable that the reader gave."""
    ops = [("elementwise_sub", {"X": "x", "Y": "read_file_0.tmp_1"}, {"Out": "y"}, {"axis": -1})]
    program = legacy_program(ops, dict.fromkeys(["x", "read_file_0.tmp_1"], ((-1,), "float32")), ["y"], generation=1)
    del program.ir.blocks[0].ops[1]
    predictor = modelio.Predictor(program)
    assert [spec.name for spec in predictor.inputs] == ["x", "read_file_0.tmp_1"]
    assert predictor.run({"x": [5], "read_file_0.tmp_1": [2]})[0].tolist() == [3]

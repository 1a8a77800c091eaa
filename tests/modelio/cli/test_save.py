"""Edits through `modelio save`. An edited model is run, and compared with what Paddle recorded for the original."""

import pickle

import numpy as np
import pytest

import modelio
from modelio.model.desc import Attr, AttrType, OpDesc
from modelio.model.pir import PirAttr, PirOp, PirValue
from tests.helpers.models import FORMATS, cli, contents, model_copy, report, training_copy

CHECKPOINT = report("pdmodel").folder / "source.pdparams"


def saved(format, tmp_path, *options):
    destination = tmp_path / "out" / report(format).model.name
    cli("save", report(format).model, destination, *options)
    return modelio.load(destination)


def run(program, feeds):
    return modelio.Predictor(program, device="cpu", threads=1, cache=False).run(feeds)


def refusal(source, tmp_path, *options, status=1):
    message = cli("save", source, tmp_path / "refused" / source.name, *options, status=status).stderr
    assert not (tmp_path / "refused").exists()
    return message


@pytest.mark.parametrize("format", FORMATS)
def test_set_changes_only_its_variables(format, tmp_path):
    old = modelio.load(report(format).model)
    filters = np.full(old.params["conv2d_0.w_0"].shape, 0.25)
    np.save(tmp_path / "w.npy", filters)
    new = saved(format, tmp_path, "--set", f"conv2d_0.w_0={tmp_path / 'w.npy'}", "--set", "conv2d_0.b_0=-2")
    expected = {**old.params, "conv2d_0.w_0": filters, "conv2d_0.b_0": np.full_like(old.params["conv2d_0.b_0"], -2)}
    np.testing.assert_equal(dict(new.params), expected)
    assert new.path.read_bytes() == old.path.read_bytes()


def test_a_set_value_reaches_the_output(tmp_path):
    program = saved("pdmodel", tmp_path, "--set", "head.weight=0", "--set", "head.bias=[0, 1, 2]")
    (output,) = run(program, next(report("pdmodel").samples())[0])
    np.testing.assert_allclose(output[0], np.exp([0, 1, 2]) / np.exp([0, 1, 2]).sum(), rtol=1e-6)


@pytest.mark.parametrize(
    "options, status, cause",
    [
        (["--set", "linear_0.b_0=[1,2]"], 1, "shape [3]"),
        (["--set", "linear_0.b_0=1e99"], 1, "does not fit"),
        (["--set", "linear_0.b_0=one"], 1, "numbers"),
        (["--set", "linear_0.b_0=absent.npy"], 1, "absent.npy"),
        (["--set", "linear0.b_0=1"], 1, "Did you mean 'linear_0.b_0'"),
        (["--set", "linear_0.b_0"], 2, "NAME=VALUE"),
        (["--shape", "x=a,b"], 2, "not a shape"),
        (["--rename", "x=linear_0.b_0"], 1, "taken"),
        (["--drop", "linear_0.b_0"], 1, "uses it"),
        (["--drop", "fetch_name_0"], 1, "only output"),
        (["--dtype", "int8"], 1, "Choose from"),
        (["--lr", "0.1"], 1, "no optimizer"),
    ],
)
def test_a_wrong_edit_writes_nothing(options, status, cause, tmp_path):
    assert cause in refusal(report("json").model, tmp_path, *options, status=status)


@pytest.mark.parametrize("format", FORMATS)
def test_renaming_keeps_the_results(format, tmp_path):
    old = modelio.load(report(format).model)
    renames = {old.inputs[0].name: "图像", old.outputs[0].name: "scores", "conv2d_0.w_0": "a"}
    program = saved(format, tmp_path, *(f"--rename={old}={new}" for old, new in renames.items()))
    assert program.outputs[0].name == "scores" and list(program.params)[0] == "a"
    report(format).verify(lambda feeds: run(program, {"图像": feeds[old.inputs[0].name]}))


def test_renaming_keeps_layer_names_and_names_unnamed_values(tmp_path):
    program = saved("pdmodel", tmp_path / "a", "--rename", "head.weight=w")
    assert pickle.loads(program.layout.info)["w"]["structured_name"] == "head.weight"
    conv = next(op for op in modelio.load(report("json").model).ir.block.ops if op.name == "pd_op.conv2d")
    program = saved("json", tmp_path / "b", "--rename", f"conv2d_{conv.results[0].id}=features")
    assert "\nfeatures " in cli("load", program.path, "--vars").stdout


@pytest.mark.parametrize("format", ["pdmodel", "json"])
def test_dropping_an_output(format, tmp_path):
    program = modelio.load(report(format).model)
    first = program.outputs[0].name
    if format == "json":
        value = next(op for op in program.ir.block.ops if op.name == "pd_op.data").results[0]
        attrs = {"name": PirAttr("str", "echo"), "col": PirAttr("i32", 1)}
        program.ir.block.ops.append(PirOp("pd_op.fetch", [value], [PirValue(0, value.type)], attrs))
    else:
        program.ir.blocks[0].ops.append(
            OpDesc("fetch", {"X": ["x"]}, {"Out": ["fetch"]}, {"col": Attr(AttrType.INT, 1)})
        )
    modelio.save(program, tmp_path / f"two.{format}")
    cli("save", tmp_path / f"two.{format}", tmp_path / f"one.{format}", "--drop", first)
    left = modelio.load(tmp_path / f"one.{format}")
    assert left.outputs == program.outputs[1:]
    assert (left.ir.block.ops if format == "json" else left.ir.blocks[0].ops)[-1].attrs["col"].value == 0


@pytest.mark.parametrize("format", FORMATS)
def test_a_wider_dtype_changes_no_result(format, tmp_path):
    program = saved(format, tmp_path, "--dtype", "float64")
    assert {program.params.spec(name).dtype for name in program.params} == {"float64"}
    report(format).verify(lambda feeds: run(program, feeds))


@pytest.mark.parametrize("format", FORMATS)
def test_a_narrower_dtype_only_rounds_its_weight(format, tmp_path):
    program, rounded = saved(format, tmp_path, "--dtype", "conv2d_0.w_0=float16"), modelio.load(report(format).model)
    rounded.params["conv2d_0.w_0"] = rounded.params["conv2d_0.w_0"].astype("float16").astype("float32")
    assert [name for name in program.params if program.params[name].dtype == "float16"] == ["conv2d_0.w_0"]
    feeds, _ = next(report(format).samples())
    np.testing.assert_allclose(run(program, feeds)[0], run(rounded, feeds)[0], rtol=1e-5, atol=1e-6)


def test_strip_removes_source_paths(tmp_path):
    program = modelio.load(report("pdmodel").model)
    program.ir.blocks[0].ops[1].attrs["op_callstack"] = Attr(AttrType.STRINGS, ['File "/home/ann/net.py", line 3'])
    modelio.save(program, tmp_path / "m.pdmodel")
    assert b"/home/ann" in (tmp_path / "m.pdmodel").read_bytes()
    cli("save", tmp_path / "m.pdmodel", tmp_path / "m.pdmodel", "--strip", "--force")
    assert b"/home/ann" not in (tmp_path / "m.pdmodel").read_bytes()
    report("pdmodel").verify(lambda feeds: run(tmp_path, feeds))


@pytest.mark.parametrize(
    "name", ["adam_lr_change/1.8.5", "adam_lr_change/2.6.2", "adam_lr_change/3.3.1", "clip_adamw_warmup/3.3.1"]
)
def test_the_learning_rate_of_a_training_program(name, tmp_path):
    old = modelio.load(training_copy(name, tmp_path))
    output = cli("save", old.path, tmp_path / f"new.{old.format}", "--lr", "0.125").stdout
    assert output.startswith("set learning_rate_0: ") and "-> 0.125" in output
    expected = {**old.params, "learning_rate_0": np.full_like(old.params["learning_rate_0"], 0.125)}
    np.testing.assert_equal(dict(modelio.load(tmp_path / "new").params), expected)


def test_a_schedule_in_the_program_is_replaced_with_a_warning(tmp_path):
    result = cli("save", training_copy("clip_adamw_warmup/1.8.5", tmp_path), tmp_path / "new.pdmodel", "--lr", "0.125")
    assert "schedule" in result.stderr
    ops = modelio.load(tmp_path / "new").ir.blocks[0].ops
    last = [op for op in ops if ["learning_rate_warmup"] in op.outputs.values()][-1]
    assert (last.type, last.attrs["value"].value) == ("fill_constant", 0.125)
    assert ops.index(last) < [op.type for op in ops].index("adam")


def test_a_computed_rate_in_pir_is_replaced(tmp_path):
    program = modelio.load(training_copy("adam_lr_change/3.3.1", tmp_path))
    ops = program.ir.block.ops
    source = next(op for op in ops if op.name == "pd_op.data" and op.attrs["name"].value == "learning_rate_0")
    computed, source.results = source.results[0], [PirValue(0, source.results[0].type)]
    ops.insert(ops.index(source) + 1, PirOp("pd_op.sqrt", source.results, [computed]))
    modelio.save(program, tmp_path / "computed.json")
    cli("save", tmp_path / "computed.json", tmp_path / "new.json", "--lr", "0.125")
    ops = modelio.load(tmp_path / "new.json").ir.block.ops
    (rate,) = {op.operands[2] for op in ops if op.name == "pd_op.adam_"}
    assert next(op for op in ops if rate in op.results).attrs["value"].value == 0.125


def test_shape_and_outputs_options(tmp_path):
    old = modelio.load(report("pdmodel").model).inputs[0].shape
    assert saved("pdmodel", tmp_path, "--shape", "x=5x3x{}x{}".format(*old[2:])).inputs[0].shape == (5, *old[1:])
    cli(
        "save",
        "--outputs",
        "linear_1.tmp_0",
        "linear_1.tmp_1",
        training_copy("adam_lr_change/2.6.2", tmp_path),
        tmp_path / "m.pdmodel",
    )
    model = modelio.load(tmp_path / "m.pdmodel")
    assert ([spec.name for spec in model.outputs], list(model.params)) == (
        ["linear_1.tmp_0", "linear_1.tmp_1"],
        ["fc.b", "fc.w"],
    )


def test_checkpoint_edits(tmp_path):
    source = training_copy("adam_lr_change/2.6.2", tmp_path).with_suffix(".pdopt")
    cli("save", source, tmp_path / "new.pdopt", "--lr", "0.125")
    assert modelio.load_state(tmp_path / "new.pdopt")["learning_rate_0"] == 0.125
    edits = ["--set", "head.bias=1", "--drop", "norm", "--dtype", "float16", "--rename", "head=fc"]
    cli("save", CHECKPOINT, tmp_path / "new.npz", *edits)
    state = modelio.load_state(tmp_path / "new.npz")
    assert sorted(state) == ["conv.bias", "conv.weight", "fc.bias", "fc.weight"]
    np.testing.assert_array_equal(state["fc.bias"], np.ones(3, "float16"), strict=True)
    assert "no learning rate" in refusal(CHECKPOINT, tmp_path, "--lr", "1")
    assert "--weights" in cli("save", CHECKPOINT, tmp_path / "m.json", status=1).stderr


def test_the_checkpoint_is_recovered_from_a_model(tmp_path):
    cli("save", report("pdmodel").model, tmp_path / "back.pdparams")
    np.testing.assert_equal(
        pickle.loads((tmp_path / "back.pdparams").read_bytes()), pickle.loads(CHECKPOINT.read_bytes())
    )


@pytest.mark.parametrize("remove", ["model.pdiparams", "model.pdiparams*"])
def test_a_checkpoint_gives_a_program_its_weights(remove, tmp_path):
    path = model_copy("pdmodel", tmp_path / "in")
    for file in path.parent.glob(remove):
        file.unlink()
    cli("save", path, tmp_path / "m.pdmodel", "--weights", CHECKPOINT)
    assert (tmp_path / "m.pdiparams").read_bytes() == contents(report("pdmodel").folder)["model.pdiparams"]


def test_missing_extra_and_mis_shaped_weights_are_reported(tmp_path):
    model, partial = report("pdmodel").model, tmp_path / "partial.pdparams"
    modelio.save_state({"model": {"head.bias": np.ones(3), "other": np.ones(1)}}, partial)
    report_lines = cli("save", model, tmp_path / "m.pdmodel", "--weights", partial).stderr
    assert (
        "missing from the checkpoint (7)" in report_lines
        and "extra in the checkpoint (1): 'model.other'" in report_lines
    )
    np.testing.assert_equal(
        dict(modelio.load(tmp_path / "m").params), {**modelio.load(model).params, "linear_0.b_0": np.ones(3)}
    )
    modelio.save_state(
        {"head.bias": np.ones(4, "float32"), "head.weight": np.ones((4, 3), "int8")}, partial, overwrite=True
    )
    message = refusal(model, tmp_path, "--weights", partial)
    assert message.count("mis-shaped") == 2 and "missing from the checkpoint (6)" in message


@pytest.mark.paddle
@pytest.mark.parametrize("format", ["pdmodel", "json"])
def test_paddle_runs_an_edited_model(format, tmp_path):
    inference = pytest.importorskip("paddle.inference")
    if format == "json" and pytest.importorskip("paddle").__version__.startswith("2"):
        pytest.skip("needs Paddle 3")
    program = saved(
        format, tmp_path, "--dtype", "float64", "--rename", "conv2d_0.w_0=a", "--rename", "x=image", "--strip"
    )
    predictor = inference.create_predictor(
        inference.Config(str(program.path), str(program.path.with_suffix(".pdiparams")))
    )

    def run_in_paddle(feeds):
        predictor.get_input_handle("image").copy_from_cpu(feeds["x"])
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    report(format).verify(run_in_paddle)


@pytest.mark.parametrize("format", ["json", "pdmodel"])
def test_saving_to_a_models_own_folder_replaces_it_in_its_format(format, tmp_path):
    model_copy(format, tmp_path)
    assert "already exists" in cli("save", tmp_path, tmp_path, status=1).stderr
    cli("save", tmp_path, tmp_path, "--set", "linear_0.b_0=3", "--for-inference", "--force")
    modelio.save(modelio.load(tmp_path), tmp_path, overwrite=True)
    program = modelio.load(tmp_path)
    assert program.format == format and program.params["linear_0.b_0"].tolist() == [3, 3, 3]

import shutil

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import modelio
from modelio.cli import main
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import Builder
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.ir.serialize import serialize
from modelio.converters.onnx.opsets import OpsetError, fit_opset, respell
from tests.helpers.cases import case, op_cases
from tests.helpers.opset_sweep import stock_runner, verify
from tests.helpers.support import ROOT

CASES = op_cases()
RESPELT = "gelu layer_norm tril hardswish mean amax reshape flatten grid_sample roi_align".split()
RESPELT += "softmax split squeeze greater_equal clip bilinear_interp elementwise_pow".split()


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("op", RESPELT)
def test_respelt_ops_give_paddles_results(op, opset, tmp_path):
    cases = [each for each in CASES if op in each.ops and f"/{op}_" in each.name][-3:]
    assert cases
    for each in cases:
        try:
            verify(each, opset, tmp_path / "m.onnx")
        except OpsetError as error:
            assert op in ("grid_sample", "roi_align")
            verify(each, error.needed, tmp_path / "m.onnx")


@pytest.mark.parametrize(("opset", "ir_version"), list(zip(range(11, 22), [6, 7, 7, 7, 8, 8, 8, 8, 9, 9, 10])))
def test_every_opset_has_its_ir_version(opset, ir_version, tmp_path):
    verify(case("v2/add_n_three"), opset, tmp_path / "m.onnx")
    assert onnx.load(tmp_path / "m.onnx").ir_version == ir_version


def test_sequences_at_the_oldest_opset(tmp_path):
    verify(case("v1/sequence_reverse_basic"), 13, tmp_path / "m.onnx")


def test_a_zero_in_a_reshape_stays_a_size(tmp_path):
    x, target = Tensor("float32", (None, None), name="x"), Tensor("int64", (3,), name="target")
    with Builder() as builder:
        builder.graph.inputs, builder.graph.outputs = [x, target], [g.reshape(x, target)]
    fit_opset(builder.graph, 13)
    respell(builder.graph, 13)
    onnx.save(serialize(builder.graph, ["y"], opset=13).model, tmp_path / "m.onnx")
    run = stock_runner(tmp_path / "m.onnx", 13)
    for before, after in [((3, 0), (0, 3, 2)), ((0, 4), (2, 0, 0)), ((2, 6), (3, -1, 2)), ((2, 6), (1, 3, 4))]:
        values = np.random.default_rng(0).random(before, "float32")
        assert np.array_equal(run({"x": values, "target": np.int64(after)})[0], values.reshape(after))


def test_counting_by_scatter(tmp_path):
    data, places, amounts = (Tensor("int64", (None,), name=name) for name in ("data", "places", "amounts"))
    with Builder() as builder:
        builder.graph.inputs = [data, places, amounts]
        builder.graph.outputs = [g.op("ScatterElements", data, places, amounts, reduction="add")]
    fit_opset(builder.graph, 13)
    respell(builder.graph, 13)
    onnx.save(serialize(builder.graph, ["y"], opset=13).model, tmp_path / "m.onnx")
    run, random = stock_runner(tmp_path / "m.onnx", 13), np.random.default_rng(0)
    for size, count in [(0, 0), (3, 0), (1, 4), (9, 5), (9, 40)]:
        feeds = {
            name: random.integers(-size, size or 1, size if name == "data" else count)
            for name in ("data", "places", "amounts")
        }
        want = feeds["data"].copy()
        np.add.at(want, feeds["places"], feeds["amounts"])
        assert np.array_equal(run(feeds)[0], want)


def test_half_precision_at_the_oldest_opset(tmp_path):
    images = {"image": np.random.default_rng(0).random((2, 1, 8, 8), "float32")}
    modelio.export_onnx(ROOT / "examples/digits", tmp_path / "m.onnx", 13, fp16=True)
    want = modelio.Predictor(ROOT / "examples/digits", "cpu").run(images)[0]
    np.testing.assert_allclose(stock_runner(tmp_path / "m.onnx", 13)(images)[0], want, atol=2e-2)


def export(*arguments):
    return CliRunner().invoke(main, ["export", *map(str, arguments)])


def test_a_refusal_names_the_op_and_the_opset(tmp_path):
    model = case("v3/grid_sample_zeros_corners_True").model
    result = export(model, "-o", tmp_path / "m.onnx", "--opset_version", 13)
    assert result.exit_code == 1 and "op 'grid_sample'" in result.stderr and "needs opset 16" in result.stderr
    assert not (tmp_path / "m.onnx").exists()
    assert "opset 16" in export(model, "-o", tmp_path / "m.onnx", "-ov", 13, "--enable_auto_update_opset", True).stdout
    for opset in (10, 22):
        assert "from 11 to 21" in export(model, "-o", tmp_path / "n.onnx", "--opset", opset).stderr


@pytest.mark.parametrize(
    ("more", "opset"),
    [
        ("", 21),
        ("--opset_version 16 --enable_onnx_checker True --enable_verbose True", 16),
        ("--opset_version=11 --enable_onnx_checker False --enable_dev_version True", 11),
        ("--opset_version 9", 11),
        (
            "-ov 14 --enable_auto_update_opset False --enable_dist_prim_all False --optimize_tool None",
            14,
        ),
    ],
)
def test_the_command_lines_of_paddle2onnx(tmp_path, monkeypatch, more, opset):
    shutil.copytree(ROOT / "examples/digits", tmp_path / "model_dir")
    monkeypatch.chdir(tmp_path)
    line = "--model_dir model_dir --model_filename model.json --params_filename model.pdiparams --save_file new/m.onnx"
    result = export(*line.split(), *more.split())
    assert result.exit_code == 0, result.output
    assert onnx.load("new/m.onnx").opset_import[0].version == opset

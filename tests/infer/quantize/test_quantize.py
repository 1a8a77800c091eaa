import json
import shutil
import tracemalloc

import numpy as np
import onnx
import pytest

import modelio
from modelio.converters.onnx.library.int8 import PAIR_LIMIT, pair_sums
from modelio.infer.quantize import quantize_program
from modelio.infer.quantize.layers import Precision
from modelio.infer.quantize.samples import Reading
from tests.helpers.build import legacy_program
from tests.helpers.models import cli
from tests.helpers.opset_sweep import stock_runner
from tests.helpers.support import ROOT
from tests.helpers.wide_models import PERCEPTRON, convnet, images, perceptron, perceptron_in_numpy, sequences, weights

pytestmark = pytest.mark.filterwarnings("ignore:The quantised model is smaller")


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    monkeypatch.setattr("modelio.infer.quantize.comparison._SECONDS", 0)


def outcome_of(program, samples, max_error=0.1, weights_only=False):
    return quantize_program(program, samples, Reading(), max_error, weights_only, 1, False)


def relative_error(got, want):
    return np.sqrt(np.mean(np.square(got - want))) / want.std()


def op_types(program):
    return [op.type for op in program.ir.blocks[0].ops]


@pytest.fixture(scope="module")
def small():
    return outcome_of(perceptron(), sequences(96)).program


def test_the_result_is_an_ordinary_model_with_int8_weights(small):
    assert small.format == "pdmodel" and small.inputs == perceptron().inputs
    assert [spec.name for spec in small.outputs] == ["y"]
    assert {small.params[name].dtype.name for name in PERCEPTRON} == {"int8"}
    assert (op_types(small).count("quantize_linear"), op_types(small).count("dequantize_linear")) == (3, 6)
    x = sequences(16, seed=1)
    assert relative_error(small(x), perceptron_in_numpy(x)) < 0.03


def test_no_pair_of_weights_can_overflow_16_bits(small):
    assert all(pair_sums(small.params[name].T).max() <= PAIR_LIMIT for name in PERCEPTRON)


@pytest.mark.parametrize("name", ["m.pdmodel", "m.json", "m.onnx"])
def test_every_format_computes_the_same_and_stays_small(small, name, tmp_path):
    x, path = sequences(16, seed=1), tmp_path / name
    if name == "m.onnx":
        modelio.export_onnx(small, path)
        (got,) = stock_runner(path, 21)({"x": x})
    else:
        modelio.save(small, path)
        got = modelio.load(path)(x)
    assert relative_error(got, small(x)) < 0.005  # a last bit can move a value to the next code
    weights_file = path if name == "m.onnx" else path.with_suffix(".pdiparams")
    assert weights_file.stat().st_size < 0.45 * sum(array.nbytes for array in PERCEPTRON.values())


def test_only_layers_where_it_pays_compute_in_integers():
    outcome = outcome_of(convnet(), images(48), max_error=0.3)
    integer = {"pointwise": Precision.INTEGER, "strided": Precision.INTEGER, "unpadded": Precision.INTEGER}
    assert outcome.precisions == integer | {"winograd": Precision.STORED}
    x = images(4, seed=1)
    assert relative_error(outcome.program(x), convnet()(x)) < 0.05
    assert outcome.program.params["stem"].dtype == "float32"


def test_weights_only_needs_no_samples_and_rounds_each_to_the_nearest_step():
    program = modelio.quantize(perceptron(), weights_only=True)
    assert "quantize_linear" not in op_types(program)
    steps = {name: np.abs(array).max(0) / 127 for name, array in PERCEPTRON.items()}
    rounded = {name: np.rint(array / steps[name]) * steps[name] for name, array in PERCEPTRON.items()}
    x = sequences(3)
    np.testing.assert_allclose(program(x), perceptron_in_numpy(x, rounded), atol=2e-4)


def test_a_table_shared_with_the_head_is_stored_once():
    table = weights(0, 200, 64, fan_in=1)
    ops = [
        ("lookup_table_v2", {"Ids": "ids", "W": "table"}, {"Out": "rows"}, {}),
        ("matmul_v2", {"X": "rows", "Y": "table"}, {"Out": "y"}, {"trans_y": True}),
    ]
    model = legacy_program(ops, {"ids": ((-1, -1), "int64", 0)}, ["y"], {"table": table})
    program, ids = modelio.quantize(model, weights_only=True), np.array([[3, 199, 0]])
    steps = np.abs(table).max(1, keepdims=True) / 127
    rounded = np.rint(table / steps) * steps
    assert [name for name, array in program.params.items() if array.ndim == 2] == ["table"]
    np.testing.assert_allclose(program(ids), rounded[ids] @ rounded.T, atol=1e-3)
    with pytest.raises(modelio.ModelioError, match="index"):
        program(np.array([[200]]))


def with_a_fragile_layer():
    """Two equal hidden units whose huge weights cancel: rounding leaves nothing of that layer's other weights."""
    params = {name: array.copy() for name, array in PERCEPTRON.items()}
    params["w0"][:, :2] = 0
    params["w1"][0], params["w1"][1] = 60, -60
    return params


def test_the_most_harmful_layer_returns_to_float():
    params = with_a_fragile_layer()
    outcome = outcome_of(perceptron(params), sequences(64), max_error=0.05, weights_only=True)
    assert outcome.returned == ["w1"] and outcome.error <= 0.05
    np.testing.assert_array_equal(outcome.program.params["w1"], params["w1"])
    assert outcome.program.params["w0"].dtype == outcome.program.params["w2"].dtype == "int8"


def test_a_tighter_limit_holds_on_samples_that_it_never_saw():
    loose = outcome_of(perceptron(), sequences(96))
    tight = outcome_of(perceptron(), sequences(96), max_error=loose.error * 0.6)
    assert tight.returned and tight.error <= loose.error * 0.6
    x = sequences(32, seed=1)
    errors = [relative_error(outcome.program(x), perceptron_in_numpy(x)) for outcome in (tight, loose)]
    assert errors[0] < 0.75 * errors[1]


def test_if_no_model_is_close_enough_nothing_is_written(tmp_path):
    modelio.save(perceptron(), tmp_path / "m.pdmodel")
    np.save(tmp_path / "x.npy", sequences(32))
    words = ["quantize", tmp_path / "m.pdmodel", "-i", tmp_path / "x.npy", "-o", tmp_path / "out", "--max-error", 1e-6]
    assert "cannot be quantised within an error of 1e-06" in cli(*words, status=1).stderr
    assert not (tmp_path / "out").exists()


def test_files_arrays_and_iterables_are_the_same_samples(tmp_path):
    x = sequences(40)
    np.save(tmp_path / "a.npy", x[:25])
    np.savez(tmp_path / "b.npz", x=x[25:])
    forms = [tmp_path, [tmp_path / "a.npy", tmp_path / "b.npz"], {"x": x}, iter(x), ({"x": row[None]} for row in x)]
    want = outcome_of(perceptron(), x).program
    assert all(modelio.diff(outcome_of(perceptron(), form).program, want).same for form in forms)


def test_memory_does_not_grow_with_the_samples(monkeypatch):
    monkeypatch.setattr("modelio.infer.quantize.calibration._MOST_HELD_OUT", 8)

    def peak(count):
        tracemalloc.start()
        outcome_of(perceptron(), (np.tile(sequences(1, seed), (1, 16, 1)) for seed in range(count)))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(200) < peak(40) + 10**6  # all of them would be 6 MB more


def test_weak_samples_are_warned_of():
    with pytest.warns(modelio.ModelioWarning, match="8 samples are too few"):
        outcome_of(perceptron(), sequences(8), max_error=1)
    with pytest.warns(modelio.ModelioWarning, match="too easy.*same outputs"):
        outcome_of(perceptron(), np.repeat(sequences(1), 32, 0), max_error=1)
    sure = PERCEPTRON | {"w2": PERCEPTRON["w2"] * 1e5}
    with pytest.warns(modelio.ModelioWarning, match="too easy.*sure"):
        outcome_of(perceptron(sure, softmax=True), sequences(32), max_error=1)


def test_a_bad_sample_is_left_out_with_a_warning():
    x = sequences(40)
    x[7, 0, 0] = np.nan
    with pytest.warns(modelio.ModelioWarning, match="1 sample.*left out.*NaN"):
        assert outcome_of(perceptron(), x).samples == 39


@pytest.mark.parametrize(
    "arguments, words",
    [
        ((), "Give samples"),
        ((3,), "must be paths, arrays"),
        (([],), "but 0 ran"),
        ((np.ones((4, 6, 5), "float32"),), "but 0 ran. The first that failed"),
        ((sequences(4), -1), "max_error must be"),
        (("no such folder",), "does not exist"),
    ],
)
def test_bad_arguments_are_named(arguments, words):
    with pytest.raises(modelio.ModelioError, match=words):
        modelio.quantize(perceptron(), *arguments)


def test_a_quantised_model_has_nothing_left_to_quantise(small):
    with pytest.raises(modelio.ModelioError, match="nothing to quantise"):
        modelio.quantize(small, weights_only=True)


def test_the_command_reports_and_keeps_the_yml(tmp_path):
    shutil.copytree(ROOT / "examples/digits", tmp_path / "digits")
    (tmp_path / "digits/inference.yml").write_text("PostProcess: {Topk: {label_list: [a, b, c, d, e, f, g, h, i, j]}}")
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((40, 1, 8, 8), "float32"))
    words = ["quantize", tmp_path / "digits", "-i", tmp_path / "x.npy", "-o", tmp_path / "small"]
    printed = cli(*words).stdout
    assert all(word in printed for word in ("Weights", "Time", "10 of 40 samples held out", "Results changed: 0 of 10"))
    assert {file.name for file in (tmp_path / "small").iterdir()} == {
        "model.pdmodel",
        "model.pdiparams",
        "inference.yml",
    }
    assert "already exists" in cli(*words, status=1).stderr
    report = json.loads(cli(*words, "--json", "--force").stdout)
    assert report["layers"] == {"conv2d_1.w_0": "stored", "linear_0.w_0": "stored"}
    assert report["weight_bytes"]["after"] < 0.35 * report["weight_bytes"]["before"]


@pytest.mark.paddle
def test_real_paddle_computes_the_same(tmp_path):
    paddle = pytest.importorskip("paddle")
    inference = pytest.importorskip("paddle.inference")
    suffix = ".pdmodel" if paddle.__version__.startswith("2") else ".json"
    for model, make in ((perceptron(), sequences), (convnet(), images)):
        program, x = outcome_of(model, make(48), max_error=0.3).program, make(4, seed=1)
        modelio.save(program, tmp_path / f"m{suffix}", overwrite=True)
        config = inference.Config(str(tmp_path / f"m{suffix}"), str(tmp_path / "m.pdiparams"))
        config.disable_glog_info()
        predictor = inference.create_predictor(config)
        predictor.get_input_handle("x").copy_from_cpu(x)
        predictor.run()
        got = predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
        assert relative_error(got, program(x)) < 0.005


def test_the_export_is_signed_with_one_scale_for_an_input(small, tmp_path):
    modelio.export_onnx(small, tmp_path / "m.onnx")
    graph = onnx.load(tmp_path / "m.onnx").graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    makers = {node.output[0]: node for node in graph.node}
    products = [node for node in graph.node if node.op_type == "MatMul"]
    assert len(products) == 3
    for x, weight in ([makers[name] for name in node.input] for node in products):
        assert (x.op_type, weight.op_type, makers[x.input[0]].op_type) == (*["DequantizeLinear"] * 2, "QuantizeLinear")
        assert constants[x.input[1]].shape == () and constants[weight.input[0]].dtype == "int8"
        assert all(zero.dtype == "int8" and not zero.any() for zero in (constants[n.input[2]] for n in (x, weight)))

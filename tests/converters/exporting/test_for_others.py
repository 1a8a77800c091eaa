"""Plain exports, fixed shapes, detectors without NMS, and what the file says about itself."""

import json
import os
import shutil
import sys
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

import modelio
from modelio.converters.exporting import files
from tests.helpers.build import legacy_program
from tests.helpers.cases import case, op_cases
from tests.helpers.models import cli
from tests.helpers.opset_sweep import stock_runner
from tests.helpers.support import ROOT

DIGITS = ROOT / "examples/digits"
TABLE = np.arange(1, 16, dtype="float32").reshape(5, 3)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def exported(model, path, opset=21, **options):
    """The file's ops, and a function that runs it."""
    with warnings.catch_warnings(action="ignore", category=modelio.ModelioWarning):
        modelio.export_onnx(model, path, opset, overwrite=True, **options)
    return [node.op_type for node in onnx.load(path).graph.node], stock_runner(path, opset)


def one_op(op, shape=(-1, 4), dtype="float32", **attrs):
    return legacy_program([(op, {"X": "x"}, {"Out": "y"}, attrs)], {"x": (shape, dtype)}, ["y"])


def lookup(padding_idx):
    ops = [("lookup_table_v2", {"Ids": "ids", "W": "w"}, {"Out": "y"}, {"padding_idx": padding_idx})]
    return legacy_program(ops, {"ids": ((-1, -1), "int64")}, ["y"], {"w": TABLE})


@pytest.mark.parametrize("padding_idx", [-1, 2])
def test_a_plain_lookup_is_one_gather(padding_idx, path):
    ops, run = exported(lookup(padding_idx), path, 11, plain=True)
    ids = np.int64([[4, 2], [0, 2]])
    assert ops == ["Gather"]
    np.testing.assert_array_equal(run({"ids": ids})[0], TABLE[ids] * (ids != padding_idx)[..., None])


def test_only_the_default_export_keeps_the_corner_cases(path):
    x = np.float32([[1, np.nan, 3, 2], [1, 5, 3, 2]])
    np.testing.assert_array_equal(exported(one_op("reduce_max", dim=[1]), path)[1]({"x": x})[0], [np.nan, 5])
    ops, run = exported(one_op("reduce_max", dim=[1]), path, plain=True)
    assert ops == ["ReduceMax"] and run({"x": x})[0][1] == 5
    with pytest.raises(Exception, match="Reshape"):
        exported(lookup(-1), path)[1]({"ids": np.int64([[-1]])})


@pytest.mark.parametrize(
    ("program", "given_up"),
    [
        (lookup(-1), "lookup_table_v2: the run fails if an index is negative"),
        (one_op("reduce_max", dim=[1]), "reduce_max: a NaN"),
        (one_op("atan", dtype="float64"), "atan: float64 keeps all its digits"),
        (one_op("reduce_sum", dtype="int64", dim=[1]), "reduce_sum: int64 values past 2**31"),
    ],
)
def test_a_plain_export_says_what_it_gives_up(program, given_up, path):
    with pytest.warns(modelio.ModelioWarning) as caught:
        modelio.export_onnx(program, path, plain=True)
    assert any(given_up in str(warning.message) for warning in caught)
    assert len(onnx.load(path).graph.node) <= 3


def test_the_command_prints_it(tmp_path, path):
    modelio.save(lookup(-1), tmp_path / "lookup.pdmodel")
    assert "an index is negative" in cli("export", tmp_path / "lookup.pdmodel", "-o", path, "--plain").stdout
    assert "no corner case" in cli("export", DIGITS, "-fo", path, "--plain", "--shape", "image=1,1,8,8").stdout


def test_fixed_shapes_leave_no_shape_arithmetic(path):
    """The table of position codes is larger than what lowering folds."""
    ops = [
        ("add_position_encoding", {"X": "x"}, {"Out": "coded"}, {"alpha": 1.0, "beta": 1.0}),
        ("flatten_contiguous_range", {"X": "coded"}, {"Out": "y"}, {"start_axis": 0, "stop_axis": 1}),
    ]
    program = legacy_program(ops, {"x": ((-1, -1, 64), "float32")}, ["y"])
    ops, run = exported(program, path, 11, plain=True, shapes={"x": (2, 300, 64)})
    assert set(ops) <= {"Mul", "Add", "Reshape"}
    angles = np.arange(300)[:, None] / 10000 ** (np.arange(32) / 31)
    expected = np.tile(np.hstack([np.sin(angles), np.cos(angles)]), (2, 1))
    np.testing.assert_allclose(run({"x": np.zeros((2, 300, 64), "float32")})[0], expected, atol=1e-4)


def test_a_size_that_the_model_has_fixed_can_change(path):
    ops = [("reshape2", {"X": "x"}, {"Out": "y"}, {"shape": [1, 6]})]
    _, run = exported(legacy_program(ops, {"x": ((1, 2, 3), "float32")}, ["y"]), path, shapes={"x": (4, 2, 3)})
    assert run({"x": np.ones((4, 2, 3), "float32")})[0].shape == (4, 6)
    with pytest.raises(modelio.ModelioError, match="Did you mean 'image'"):
        exported(DIGITS, path, shapes={"imag": (1, 1, 8, 8)})


@pytest.mark.parametrize("name", ["background_0", "background_m1", "empty"])
def test_a_plain_nms_is_the_op_of_onnx(name, path):
    sample = case(f"v3/multiclass_nms3_{name}")
    ops, run = exported(sample.model, path, 11, plain=True)
    assert ops.count("NonMaxSuppression") == 1 and "Loop" not in ops
    sample.verify(run)


def detector():
    settings = {"score_threshold": 0.1, "nms_top_k": 9, "keep_top_k": 3, "background_label": -1}
    ops = [
        ("exp", {"X": "sizes"}, {"Out": "boxes"}, {}),
        ("sigmoid", {"X": "logits"}, {"Out": "scores"}, {}),
        ("multiclass_nms3", {"BBoxes": "boxes", "Scores": "scores"}, {"Out": "rows"}, settings),
        ("relu", {"X": "rows"}, {"Out": "clipped"}, {}),
        ("abs", {"X": "logits"}, {"Out": "other"}, {}),
    ]
    inputs = {"sizes": ((-1, 5, 4), "float32"), "logits": ((-1, 2, 5), "float32")}
    return legacy_program(ops, inputs, ["clipped", "other"])


@pytest.mark.parametrize("batch", [1, 3])
def test_a_plain_nms_keeps_the_best_of_each_image_in_paddles_order(batch, path):
    apart = np.log(np.float32([1, 1, 2, 2]) + np.arange(5, dtype="float32")[:, None] * 3)
    feeds = {"sizes": np.tile(apart, (batch, 1, 1)), "logits": np.zeros((batch, 2, 5), "float32")}
    feeds["logits"][:, [0, 1, 1], [4, 0, 2]] = [1, 2, 3]
    shapes = {name: value.shape for name, value in feeds.items()}
    rows = exported(detector(), path, plain=True, shapes=shapes)[1](feeds)[0]
    expected = [[0, 1 / (1 + np.exp(-1)), 13], [1, 1 / (1 + np.exp(-3)), 7], [1, 1 / (1 + np.exp(-2)), 1]]
    np.testing.assert_allclose(rows[:, :3], expected * batch, rtol=1e-5)


def test_a_detector_can_end_at_its_boxes_and_scores(path):
    ops, _ = exported(detector(), path, nms=False)
    assert ops == ["Exp", "Sigmoid", "Abs"]
    assert [value.name for value in onnx.load(path).graph.output] == ["boxes", "scores", "other"]
    with pytest.warns(modelio.ModelioWarning, match="no NMS"):
        modelio.export_onnx(DIGITS, path, nms=False, overwrite=True)


def test_the_spellings_that_openvino_fuses(path):
    ops = [
        ("conv2d", {"Input": "x", "Filter": "w"}, {"Output": "a"}, {}),
        ("hard_swish", {"X": "a"}, {"Out": "b"}, {}),
        ("scale", {"X": "b"}, {"Out": "c"}, {"scale": 2.0, "bias": 1.0}),
        ("scale", {"X": "c"}, {"Out": "y"}, {"scale": 3.0}),
    ]
    weights = {"w": np.eye(2, dtype="float32").reshape(2, 2, 1, 1)}
    ops, run = exported(legacy_program(ops, {"x": ((-1, 2, 1, 4), "float32")}, ["y"], weights), path)
    assert ops == ["Conv", "HardSwish", "Mul", "Add"]
    x = np.linspace(-4, 4, 8, dtype="float32").reshape(1, 2, 1, 4)
    np.testing.assert_allclose(run({"x": x})[0], x * np.clip(x + 3, 0, 6) + 3, rtol=1e-5)


def declared_shapes(model):
    values = [*model.graph.input, *model.graph.value_info, *model.graph.output]
    dense = [value for value in values if value.type.HasField("tensor_type")]
    return {v.name: [d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim] for v in dense}


def test_equal_sizes_share_a_name(path):
    exported(DIGITS, path)
    model = onnx.load(path)
    shapes = declared_shapes(model)
    assert shapes["fetch_name_0"] == ["image_dim0", 10]
    assert all(shapes[name][0] == "image_dim0" for node in model.graph.node for name in node.output)


def test_a_size_that_is_merged_and_split_again_gets_its_name_back(path):
    ops = [
        ("reshape2", {"X": "x"}, {"Out": "rows"}, {"shape": [-1, 4]}),
        ("reshape2", {"X": "rows"}, {"Out": "y"}, {"shape": [-1, 12]}),
    ]
    exported(legacy_program(ops, {"x": ((-1, 3, 4), "float32")}, ["y", "rows"]), path)
    shapes = declared_shapes(onnx.load(path))
    assert (shapes["y"], shapes["rows"]) == (["x_dim0", 12], ["rows_dim0", 4])


def check_declared_shapes(sample, path):
    """Run with every inner value as an output: each has its declared shape, and a name stands for one size."""
    model = onnx.load(path)
    declared = declared_shapes(model)
    native = (value for value in model.graph.value_info if value.type.tensor_type.elem_type in range(1, 12))
    model.graph.output.extend(list(native))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    for feeds, _ in sample.samples():
        arrays = {name: np.asarray(value) for name, value in feeds.items()}
        arrays |= {f"{name}.lod": np.int64(value.lod[0]) for name, value in feeds.items() if hasattr(value, "lod")}
        arrays = {value.name: arrays[value.name] for value in session.get_inputs()}
        arrays |= dict(zip([value.name for value in session.get_outputs()], session.run(None, arrays)))
        sizes = {}
        for name, array in arrays.items():
            assert array.ndim == len(declared[name]), name
            for size, said in zip(array.shape, declared[name]):
                assert size == (sizes.setdefault(said, size) if isinstance(said, str) else said), (name, said)


@pytest.mark.parametrize("sample", [each for each in op_cases() if "dynamic" in each.name][::4], ids=repr)
def test_declared_shapes_are_true(sample, path):
    try:
        exported(sample.model, path)
    except modelio.UnsupportedError as error:
        assert "cannot express" in str(error) or "is complex" in str(error)
    else:
        check_declared_shapes(sample, path)


def test_the_file_carries_its_labels_and_preprocessing(tmp_path, path):
    folder = shutil.copytree(DIGITS, tmp_path / "model", ignore=shutil.ignore_patterns("*.yml"))
    yml = "PreProcess:\n  transform_ops:\n  - ResizeImage: {size: 8}\nPostProcess:\n  Topk: {label_list: [零, one]}\n"
    (folder / "inference.yml").write_text(yml, encoding="utf-8")
    exported(folder, path, shapes={"image": (1, 1, 8, 8)})
    metadata = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    assert json.loads(metadata["labels"]) == ["零", "one"] and "ResizeImage" in metadata["preprocess"]


def test_precision_is_another_way_to_ask_for_half(tmp_path, path):
    modelio.export_onnx(DIGITS, path, precision="fp16")
    modelio.export_onnx(DIGITS, tmp_path / "released.onnx", fp16=True)
    assert path.read_bytes() == (tmp_path / "released.onnx").read_bytes()
    assert onnx.TensorProto.FLOAT16 in {tensor.data_type for tensor in onnx.load(path).graph.initializer}
    with pytest.raises(modelio.ModelioError, match="'fp32' or 'fp16'"):
        modelio.export_onnx(DIGITS, tmp_path / "other.onnx", precision="half")


@pytest.mark.parametrize("name", ["model.json", "model.pdiparams"])
def test_an_export_never_replaces_its_source(name, tmp_path):
    folder = shutil.copytree(DIGITS, tmp_path / "model")
    assert "model's own files" in cli("export", folder, "-fo", folder / name, status=1).stderr
    assert (folder / name).read_bytes() == (DIGITS / name).read_bytes()


def test_a_stale_weights_file_is_reported_or_cleared(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files, "INLINE_BYTES", 10)
        modelio.export_onnx(DIGITS, path)
    path.unlink()
    with pytest.raises(modelio.ModelioError, match="m.onnx.data already exists"):
        modelio.export_onnx(DIGITS, path)
    modelio.export_onnx(DIGITS, path, overwrite=True)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(sys.platform != "linux", reason="names are Unicode")
def test_names_that_are_not_utf8(tmp_path):
    name = os.fsdecode("模型".encode("gbk"))
    cli("export", DIGITS, "-o", tmp_path / name / f"{name}.onnx", "--enable_onnx_checker", "True")
    assert [file.name for file in (tmp_path / name).iterdir()] == [f"{name}.onnx"]

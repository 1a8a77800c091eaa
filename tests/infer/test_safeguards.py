"""What a running model does when its files change, its sizes are absurd, or its user has had enough."""

import copy
import os
import pickle
import shutil
import signal
import threading
import time

import numpy as np
import pytest

import modelio
from modelio.infer import trial_run
from modelio.infer.ort import interrupts
from modelio.infer.ort.messages import plain_cause
from modelio.model.desc import Attr, AttrType, BlockDesc
from tests.helpers.build import legacy_program
from tests.helpers.models import cli, training_copy


def shifted(value, size):
    ops = [("elementwise_add", {"X": "x", "Y": "w"}, {"Out": "y"}, {"axis": -1})]
    return legacy_program(ops, {"x": ((-1,), "float32")}, ["y"], {"w": np.full(size, value, "float32")})


def saved(folder, value, size):
    modelio.save(shifted(value, size), folder / "m.pdmodel", overwrite=True)
    os.utime(folder / "m.pdiparams", (value, value))  # a file system's clock can be coarse
    return folder / "m.pdiparams"


@pytest.mark.parametrize("change", ["copied over", "emptied"])
@pytest.mark.parametrize("size", [1000, 100_000])
def test_weights_rewritten_in_place_never_give_other_numbers(tmp_path, size, change):
    weights, other = saved(tmp_path / "a", 1, size), saved(tmp_path / "b", 2, size)
    program = modelio.load(tmp_path / "a")
    predictor = modelio.Predictor(program, "cpu")
    shutil.copyfile(other, weights) if change == "copied over" else weights.write_bytes(b"")
    for read in (lambda: predictor.run({"x": [0]})[0], lambda: program.params["w"]):
        if size == 1000:  # small enough to have been copied
            assert (read() == 1).all()
        else:
            with pytest.raises(modelio.ModelioError, match="m.pdiparams was rewritten"):
                read()


@pytest.mark.parametrize("size", [1000, 100_000])
def test_replacing_or_removing_the_files_does_not_disturb_a_predictor(tmp_path, size):
    saved(tmp_path / "a", 1, size)
    predictor = modelio.Predictor(tmp_path / "a", "cpu")
    for value in (2, 3, 4):
        saved(tmp_path / "a", value, size)
        assert (predictor.run({"x": [0]})[0] == 1).all()
    shutil.rmtree(tmp_path / "a")
    assert (predictor.run({"x": [0]}, fetch=["w"])[0] == 1).all()


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_linked_weights(tmp_path, link):
    weights = saved(tmp_path / "a", 1, 100_000)
    link(weights.rename(tmp_path / "blob"), weights)
    assert (modelio.Predictor(tmp_path / "a", "cpu").run({"x": [2]})[0] == 3).all()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda predictor: pickle.loads(pickle.dumps(predictor))])
def test_a_predictor_can_be_copied_and_pickled(duplicate):
    predictor = duplicate(modelio.Predictor(shifted(1, 2), "cpu", fetch=["y", "w"]))
    assert [value.tolist() for value in predictor.run({"x": [2]})] == [[3, 3], [1, 1]]
    assert repr(predictor).startswith("<Predictor on cpu")


def filled(rows):
    ops = [
        ("fill_constant", {}, {"Out": "c"}, {"shape": [rows, 3], "value": 1.0, "dtype": 5}),
        ("elementwise_add", {"X": "x", "Y": "c"}, {"Out": "y"}, {"axis": -1}),
    ]
    return legacy_program(ops, {"x": ((1, 3), "float32")}, ["y"])


def test_a_tensor_larger_than_memory_is_refused_before_the_run():
    with pytest.raises(modelio.ModelioError, match=r"op 'fill_constant' \(variable 'c'\).*120,000.0 GB"):
        modelio.Predictor(filled(10**13), "cpu")


@pytest.mark.parametrize(
    "model",
    [filled(10**9), legacy_program([("relu", {"X": "x"}, {"Out": "y"}, {})], {"x": ((10**9,), "float32")}, "y")],
)
def test_export_does_not_try_gigabytes_unasked(tmp_path, model):
    modelio.save(model, tmp_path / "m.pdmodel")
    assert "has not run" in cli("export", tmp_path / "m.pdmodel", "-o", tmp_path / "m.onnx").stdout


@pytest.fixture
def endless(tmp_path):
    """A loop that adds 1 to a float32 until it is 1e9, which it never is: it stops counting at 2**24."""
    check = ("less_than", {"X": "x", "Y": "limit"}, {"Out": "go"}, {})
    loop = ("while", {"X": ["x", "limit"], "Condition": "go"}, {"Out": ["x", "go"]}, {})
    step = ("scale", {"X": "x"}, {"Out": "x"}, {"bias": 1.0})
    program = legacy_program([check, loop], {"x": ((1,), "float32")}, ["x"], {"limit": np.float32([1e9])})
    top, body = program.ir.blocks[0], legacy_program([step, check], {}, []).ir.blocks[0]
    program.ir.blocks.append(BlockDesc(1, 0, {}, body.ops))
    top.vars["go"].dtype, top.vars["go"].shape = "bool", (1,)
    top.ops[2].attrs["sub_block"] = Attr(AttrType.BLOCK, 1)
    modelio.save(program, tmp_path / "m.pdmodel")
    return tmp_path / "m.pdmodel"


def test_ctrl_c_stops_a_loop_that_never_ends(endless, tmp_path):
    def press():
        while interrupts.run_options() is None:
            time.sleep(0.01)
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGINT)

    np.save(tmp_path / "x.npy", [0])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    threading.Thread(target=press).start()
    try:
        assert "Interrupted" in cli("run", endless, "-i", tmp_path / "x.npy", status=1).stderr
    finally:
        signal.signal(signal.SIGINT, previous)


def test_export_gives_up_on_a_loop_that_never_ends(endless, tmp_path, monkeypatch):
    monkeypatch.setattr(trial_run, "_SECONDS_FOR_GUESSES", 0.05)
    assert "it took too long" in cli("export", endless, "-o", tmp_path / "m.onnx").stderr


def test_a_run_time_error_gives_the_sizes_and_the_feeds_shapes():
    with pytest.raises(modelio.ModelioError) as error:
        modelio.Predictor(shifted(1, 2), "cpu").run({"x": [1, 2, 3]})
    assert str(error.value) == (
        "Cannot run op 'elementwise_add' (variable 'y'): sizes 2 and 3 do not broadcast.\n"
        "The feeds' shapes were 'x' [3]."
    )
    assert plain_cause("Status Message: Invalid input shape: {48,0}") == "Invalid input shape: [48, 0]"


@pytest.mark.parametrize(
    ("declared", "fed", "hint"),
    [((-1, 1), (3,), r"array\[\.\.\., None\]"), ((-1, 3, 8, 8), (1, 8, 8, 3), r"transpose\(0, 3, 1, 2\)")],
)
def test_a_wrong_layout_gets_its_remedy(declared, fed, hint):
    with pytest.raises(modelio.ModelioError, match=hint):
        modelio.Predictor(legacy_program([], {"x": (declared, "float32")}, ["x"]), "cpu").run({"x": np.ones(fed)})


def test_a_training_program_may_be_fed_the_labels_that_inference_drops(tmp_path):
    predictor = modelio.Predictor(training_copy("adam_lr_change/2.6.2", tmp_path), "cpu")
    assert predictor.run({"x": np.ones((2, 6)), "label": [[1], [2]]})[0].shape == (2, 10)


@pytest.mark.parametrize("options", [{"fetch": 3}, {"fetch": [3]}, {"loss": ["y"]}])
def test_what_is_not_a_name_is_refused(tmp_path, options):
    model = shifted(1, 2)
    with pytest.raises(modelio.ModelioError, match="must be"):
        modelio.Predictor(model, "cpu").run({"x": [1]}, **options)
    with pytest.raises(modelio.ModelioError, match="must be"):
        modelio.export_onnx(model, tmp_path / "m.onnx", **options)


@pytest.mark.parametrize(
    ("raw", "plain"),
    [
        ("a/b.h:45 onnxruntime::R::R(const T&) i < f(x) && g() was false. The size is zero.", "The size is zero."),
        ("matmul_helper.h:174 Compute Left vector K (0) != right K (4)", "Left vector K (0) != right K (4)"),
        ("/src/g.cc:150 void onnxruntime::impl(const Tensor*) [with T = long] Bad value", "Bad value"),
    ],
)
def test_a_cause_has_no_cpp_in_it(raw, plain):
    assert plain_cause(f"[ONNXRuntimeError] : 1 : FAIL : Status Message: {raw}") == plain


def test_normalising_over_nothing_is_an_error_and_not_a_crash():
    ops = [("group_norm", {"X": "x"}, {"Y": "y"}, {"groups": 2})]
    predictor = modelio.Predictor(legacy_program(ops, {"x": ((1, 4, -1, 2), "float32")}, ["y"]), "cpu")
    with pytest.raises(modelio.ModelioError, match="op 'group_norm'.*no elements"):
        predictor.run({"x": np.ones((1, 4, 0, 2))})


def test_so_is_a_transposed_convolution_of_an_empty_volume():
    attrs = {"strides": [1] * 3, "paddings": [0] * 3, "dilations": [1] * 3}
    ops = [("conv3d_transpose", {"Input": "x", "Filter": "w"}, {"Output": "y"}, attrs)]
    program = legacy_program(ops, {"x": ((1, 1, -1, 3, 3), "float32")}, ["y"], {"w": np.ones((1, 1, 2, 2, 2), "f4")})
    with pytest.raises(modelio.ModelioError, match="op 'conv3d_transpose'.*empty axis"):
        modelio.Predictor(program, "cpu").run({"x": np.ones((1, 1, 0, 3, 3))})

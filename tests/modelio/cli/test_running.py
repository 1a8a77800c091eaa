import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import modelio
from modelio.cli import main
from modelio.infer.ort import cuda
from tests.helpers.build import legacy_program
from tests.helpers.cases import case
from tests.helpers.support import ROOT
from tools.op_table import listed_ops

DIGITS = ROOT / "examples/digits"
SEVEN = 0.999505877494812  # what Paddle 3.3.1 gives for seven.png, as train.py prints it


def cli(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == status, result.output
    return result.output


def outputs_of(tmp_path, *arguments):
    cli("run", *arguments, "--device", "cpu", "-o", tmp_path / "out.npz", "--force")
    return dict(np.load(tmp_path / "out.npz"))


@pytest.fixture
def echo_model(tmp_path):
    def make(shape, dtype="float32"):
        modelio.save(legacy_program([], {"x": (shape, dtype)}, ["x"]), tmp_path / "echo.pdmodel")
        return tmp_path / "echo.pdmodel"

    return make


def test_the_example_predicts_what_paddle_did(tmp_path):
    assert "top 7: 0.9995" in cli("run", DIGITS, "-i", DIGITS / "seven.png")
    scores = outputs_of(tmp_path, DIGITS, "-i", f"image={DIGITS / 'seven.png'}")["fetch_name_0"]
    assert scores[0, 7] == pytest.approx(SEVEN, abs=1e-6)


@pytest.mark.parametrize("form", ["RGB", "P", "I;16", "transparent", "rotated"])
def test_an_image_gives_the_same_however_it_was_saved(tmp_path, form):
    image, options = Image.open(DIGITS / "seven.png"), {}
    if form == "I;16":
        image = Image.fromarray(np.asarray(image).astype("uint16") * 257)
    elif form == "transparent":
        image = Image.merge("LA", [Image.new("L", image.size, 0), image.point(lambda value: 255 - value)])
    elif form == "rotated":
        image, options = image.rotate(90), {"exif": Image.Exif()}
        options["exif"][0x0112] = 6
    else:
        image = image.convert(form)
    image.save(tmp_path / "数 字.PNG", **options)
    assert outputs_of(tmp_path, DIGITS, "-i", tmp_path / "数 字.PNG")["fetch_name_0"][0, 7] == pytest.approx(
        SEVEN, abs=1e-6
    )


@pytest.mark.parametrize("channels_last", [False, True])
def test_image_options(tmp_path, echo_model, channels_last):
    Image.new("RGB", (10, 10), (255, 51, 0)).save(tmp_path / "a.png")
    model = echo_model((-1, -1, -1, 3) if channels_last else (-1, 3, -1, -1))
    options = ["--resize", "2x5", "--mean", "0.5,0,0", "--std", "0.5", "--channel-order", "BGR"]
    got = outputs_of(tmp_path, model, "-i", tmp_path / "a.png", *options)["x"]
    want = np.broadcast_to(np.float32([-1, 0.4, 2]), (1, 2, 5, 3))
    np.testing.assert_allclose(got, want if channels_last else want.transpose(0, 3, 1, 2), rtol=1e-6)


def test_sequences_go_in_and_come_out_with_their_offsets(tmp_path):
    reverse = case("v1/sequence_reverse_basic")
    feeds, (want,) = next(reverse.samples())
    np.savez(tmp_path / "in.npz", **{"x": feeds["x"].values, "x.lod": feeds["x"].lod[0]})
    values, offsets = outputs_of(tmp_path, reverse.model, "-i", tmp_path / "in.npz").values()
    assert np.array_equal(values, want) and offsets.tolist() == feeds["x"].lod[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), (b"", "not an image"), (b"\x93NUMPY\x01\x00", "damaged"), (b"PK\x03\x04", "damaged")],
)
def test_bad_input_files_are_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "in.npy").write_bytes(content)
    output = cli("run", DIGITS, "-i", tmp_path / "in.npy", status=1)
    assert message in output and "in.npy" in output


def test_a_pickled_array_is_not_loaded(tmp_path):
    np.save(tmp_path / "in.npy", np.array([{}]), allow_pickle=True)
    assert "objects" in cli("run", DIGITS, "-i", tmp_path / "in.npy", status=1)


def test_export_runs_the_file_and_replaces_nothing(tmp_path):
    assert "It ran" in cli("export", DIGITS, "-o", tmp_path / "m.onnx")
    assert "--force" in cli("export", DIGITS, "-o", tmp_path / "m.onnx", status=1)
    assert "It ran" in cli("export", DIGITS, "-o", tmp_path / "m.onnx", "--fp16", "--force")


def test_export_does_not_claim_a_run_that_failed(tmp_path):
    ops = [("reshape2", {"X": "x"}, {"Out": "y"}, {"shape": [-1, 7]})]
    modelio.save(legacy_program(ops, {"x": ((-1,), "float32")}, ["y"]), tmp_path / "m.pdmodel")
    np.save(tmp_path / "x.npy", np.ones(3))
    assert "nothing was written" in cli(
        "export", tmp_path, "-o", tmp_path / "m.onnx", "-i", tmp_path / "x.npy", status=1
    )
    assert not (tmp_path / "m.onnx").exists()
    assert "has not run" in cli("export", tmp_path, "-o", tmp_path / "m.onnx")


def test_bench_reports_percentiles_ops_layers_and_devices():
    report = json.loads(cli("bench", DIGITS, "--runs", 7, "--shape", "image=3,1,8,8", "--device", "cpu", "--json"))
    assert report["runs"] == 7 and report["inputs"] == {"image": [3, 1, 8, 8]}
    assert list(report["latency_ms"].values()) == sorted(report["latency_ms"].values())
    assert "softmax" in report["ops_ms"] and "/Linear/" in report["layers_ms"] and list(report["placement"]) == ["cpu"]


def test_doctor_explains_the_clash_of_builds(monkeypatch):
    monkeypatch.setattr(cuda, "installed_builds", lambda: {"onnxruntime": "1.0", "onnxruntime-gpu": "1.0"})
    assert "overwrite each other" in cli("doctor")


def test_ops_of_a_model():
    rows = {row["op"]: row for row in json.loads(cli("ops", DIGITS, "--json"))}
    assert [rows["conv2d"][key] for key in ("count", "runs", "exports")] == [2, "yes", "yes"]
    assert rows["softmax"]["cuda"] == "yes"
    rows = {row["op"]: row for row in json.loads(cli("ops", case("v3/eigvals_sorted").model, "--json"))}
    assert [rows["eigvals"][key] for key in ("runs", "exports")] == ["yes", "no"]


def test_the_op_table_is_current():
    listed = [(row["op"], row["runs"] == "yes", row["exports"] == "yes") for row in json.loads(cli("ops", "--json"))]
    assert listed == [(op, runs, exports) for op, _, runs, exports in listed_ops()], "run tools/op_table.py"

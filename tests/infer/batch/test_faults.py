"""What stops a job, and what a stopped job keeps."""

import errno
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

import modelio
from modelio import ModelioError, ModelioWarning
from modelio.infer.batch import arrays
from modelio.infer.batch.folder import OutputFolder, model_digest
from tests.helpers.batches import doubled, doubling, numbered, run, values
from tests.helpers.build import legacy_program
from tests.helpers.cases import DATA
from tests.helpers.support import ROOT


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def after_first_part(monkeypatch, action):
    real = OutputFolder.write
    monkeypatch.setattr(OutputFolder, "write", lambda self, part: real(self, part) or part.number == 0 and action())


def assert_stopped_and_blameless():
    assert not os.path.exists("out/_SUCCESS") and not os.path.exists("out/_errors")


@pytest.mark.parametrize("chunk", [2**22, 64], ids=["through zipfile", "in place"])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_flipped_byte_in_a_npz_stops_the_job(tmp_path, monkeypatch, save, chunk):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", chunk)
    rows = np.random.default_rng(0).random((3000, 3), "float32")
    save("a.npz", x=rows)
    whole = (tmp_path / "a.npz").read_bytes()
    (tmp_path / "a.npz").write_bytes(whole[:9000] + bytes([whole[9000] ^ 4]) + whole[9001:])
    with pytest.raises(ModelioError, match="a.npz is damaged"):
        run(doubling(), "a.npz", "out")
    (tmp_path / "a.npz").write_bytes(whole)
    assert values(run(doubling(), "a.npz", "out")) == doubled("a.npz", rows)


@pytest.mark.parametrize("chunk", [2**22, 64], ids=["through zipfile", "in place"])
def test_a_damaged_npz_of_one_row_is_that_rows_fault(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", chunk)
    np.savez("good.npz", x=numbered(1, 3000))
    whole = (tmp_path / "good.npz").read_bytes()
    (tmp_path / "bad.npz").write_bytes(whole[:9000] + b"\x7f" + whole[9001:])
    result = run(doubling((-1, 3000)), "*.npz", "out")
    assert list(values(result)) == ["good.npz#0"] and "CRC" in dict(result.errors())["bad.npz#0"]


@pytest.mark.parametrize("shape", [(3,), (2, 3)], ids=["one row", "several"])
def test_a_file_that_goes_missing_stops_the_job_until_it_is_back(monkeypatch, shape):
    os.mkdir("data")
    for number in range(40):
        np.save(f"data/{number:02}.npy", np.full(shape, number, "float32"))
    with monkeypatch.context() as patch, pytest.raises(ModelioError, match="39.npy.*finished parts are kept"):
        after_first_part(patch, lambda: os.rename("data/39.npy", "away"))
        run(doubling(), "data", "out", part_rows=2)
    assert_stopped_and_blameless()
    os.rename("away", "data/39.npy")
    result = run(doubling(), "data", "out")
    assert result.resumed and not result.failed and list(values(result).values())[-1] == [79] * 3


def test_a_file_that_is_rewritten_stops_the_job(monkeypatch):
    np.save("a.npy", numbered(80))
    os.utime("a.npy", (0, 0))
    after_first_part(monkeypatch, lambda: np.save("a.npy", -numbered(80)))
    with pytest.raises(ModelioError, match="a.npy"):
        run(doubling(), "a.npy", "out", part_rows=2)
    assert_stopped_and_blameless()


def test_a_failing_disk_is_no_rows_fault(monkeypatch):
    def fail(path):
        raise OSError(errno.EIO, "Input/output error")

    np.save("a.npy", numbered(300))
    np.save("b.npy", numbered(1)[0])
    monkeypatch.setattr(arrays, "read_arrays", fail)
    with pytest.raises(ModelioError, match="b.npy: Input/output error"):
        run(doubling(), "*.npy", "out")
    assert_stopped_and_blameless()


def test_a_model_that_stops_working_is_no_rows_fault(monkeypatch):
    def fail(*_):
        raise ModelioError("The GPU is lost.")

    np.save("a.npy", numbered(80))
    with monkeypatch.context() as patch, pytest.raises(ModelioError, match="ran before: The GPU is lost"):
        after_first_part(patch, lambda: patch.setattr(modelio.Predictor, "run", fail))
        run(doubling(), "a.npy", "out", part_rows=2)
    assert_stopped_and_blameless()
    assert values(run(doubling(), "a.npy", "out")) == doubled("a.npy", numbered(80))


def identity_model(size):
    ops = [("matmul_v2", {"X": "x", "Y": "w"}, {"Out": "y"}, {})]
    return legacy_program(ops, {"x": ((-1, size), "float32")}, ["y"], {"w": np.eye(size, dtype="float32")})


def test_touched_weights_are_no_rows_fault(monkeypatch):
    modelio.save(identity_model(200), "m.pdmodel")
    np.save("a.npy", numbered(400, 200))
    with monkeypatch.context() as patch, pytest.raises(ModelioError, match="m.pdiparams.*finished parts are kept"):
        after_first_part(patch, lambda: os.utime("m.pdiparams", (0, 0)))
        run("m.pdmodel", "a.npy", "out", part_rows=4)
    assert_stopped_and_blameless()
    assert list(values(run("m.pdmodel", "a.npy", "out")).values()) == numbered(400, 200).tolist()


@pytest.mark.parametrize("form", ["npz", "parquet"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(np.float32(21).tobytes(), b"\0\0\0\1")],
    ids=["emptied", "cut", "changed"],
)
def test_a_damaged_part_is_not_done(tmp_path, form, damage):
    np.save("a.npy", numbered(9))
    run(doubling(), "a.npy", "out", part_rows=3, format=form)
    part = tmp_path / f"out/part-000001.{form}"
    part.write_bytes(damage(part.read_bytes()))
    result = run(doubling(), "a.npy", "out", format=form)
    assert result.resumed == 6 and values(result) == doubled("a.npy", numbered(9))


def test_a_part_without_its_errors_is_not_done(tmp_path):
    np.save("a.npy", numbered(3))
    np.save("b.npy", numbered(1, 5))
    run(doubling(), "*.npy", "out")
    (tmp_path / "out/_errors/part-000000.jsonl").write_bytes(b"")
    result = run(doubling(), "*.npy", "out")
    assert (result.resumed, result.failed) == (0, 1)


def test_a_part_that_is_removed_during_the_run_is_no_success(monkeypatch):
    np.save("a.npy", numbered(9))
    after_first_part(monkeypatch, lambda: os.remove("out/part-000000.npz"))
    with pytest.raises(ModelioError, match="part-000000.npz was emptied or removed"):
        run(doubling(), "a.npy", "out", part_rows=3)
    assert_stopped_and_blameless()


INTERRUPTED_IN_A_RUN = """
import os, signal, sys, threading, modelio
real = modelio.Predictor.run

def run(self, feeds):
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    return real(self, feeds)

modelio.Predictor.run = run
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    modelio.batch(*sys.argv[1:], device="cpu", threads=1)
except KeyboardInterrupt:
    print("interrupted")
"""


def count_down(x):
    while x.max() > 0:
        x = x - 1
    return x


def test_ctrl_c_ends_a_run_that_never_would(tmp_path):
    np.save("a.npy", np.full((1, 3), np.inf, "float32"))
    modelio.save(modelio.trace(count_down, [modelio.InputSpec([None, 3], "float32", "x")]), "m.json")
    command = [sys.executable, "-c", INTERRUPTED_IN_A_RUN, *(tmp_path / name for name in ("m.json", "a.npy", "out"))]
    assert subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60).stdout == "interrupted\n"


def test_a_folder_name_that_is_not_utf8():
    folder = os.fsdecode("数据".encode("gbk"))
    os.mkdir(folder)
    np.save(f"{folder}/a.npy", numbered(2))
    assert values(run(doubling(), folder, f"{folder}/out", format="parquet")) == doubled("a.npy", numbered(2))


@pytest.fixture
def released(tmp_path):
    """Jobs that 0.1.0 was killed in, from tools/record_batch_folders.py."""
    with tarfile.open(DATA / "batch_layout1.tar.xz") as files:
        files.extractall(tmp_path, filter="data")
    return np.load("rows/b.npy")


@pytest.mark.parametrize(
    ("model", "inputs", "folder", "options"),
    [("linear_json", "rows", "arrays", {}), ("linear_pdmodel", "rows.parquet", "parquet", {"id_column": "key"})],
)
def test_a_folder_of_layout_1_resumes(released, model, inputs, folder, options):
    result = run(f"models/{model}", inputs, folder, **options)
    assert result.resumed == 8 and not [name for name in os.listdir(folder) if name.startswith(".")]
    assert list(values(result, "out").values()) == (released @ np.arange(6).reshape(3, 2)).tolist()


@pytest.mark.usefixtures("released")
def test_a_folder_of_layout_1_with_images_and_weights_resumes():
    result = run("models/digits", "pictures", "images", std=[0.5])
    images = np.ones((14, 1, 8, 8), "float32") * (np.arange(14) * 16 / 255 / 0.5).reshape(-1, 1, 1, 1)
    expected = modelio.Predictor("models/digits", "cpu").run({"image": images.astype("float32")})[0]
    assert result.resumed == 8
    np.testing.assert_allclose(list(values(result, "fetch_name_0").values()), expected, atol=1e-4)


def test_a_folder_of_layout_1_whose_rows_may_have_mixed_resumes_with_a_warning(released):
    with pytest.warns(ModelioWarning, match="The 8 rows of the earlier run shared batches; --force"):
        result = run("models/by_largest_json", "rows", "mixing")
    assert list(values(result, "out").values()) == (released / released.max(1, keepdims=True)).tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_hashing_the_weights_does_not_make_them_resident():
    def mapped_bytes():
        return 1024 * int(re.search(r"RssFile:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    modelio.save(identity_model(4096), "m.pdmodel")  # 67 MB
    program = modelio.load("m.pdmodel")
    before = mapped_bytes()
    digest = model_digest(program)
    assert mapped_bytes() - before < 20e6 and digest == model_digest(identity_model(4096))

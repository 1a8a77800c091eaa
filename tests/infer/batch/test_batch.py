import json
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import modelio
from modelio import ModelioError, ModelioWarning
from modelio.infer.batch import arrays, batching
from modelio.infer.batch.folder import OutputFolder
from tests.helpers.batches import doubled, doubling, numbered, run, values
from tests.helpers.build import legacy_program
from tests.helpers.models import cli, contents
from tests.helpers.support import ROOT

DIGITS = ROOT / "examples" / "digits"


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def fed(monkeypatch):
    """The shape of x in every run."""
    shapes, real = [], modelio.Predictor.run
    monkeypatch.setattr(
        modelio.Predictor, "run", lambda self, feeds: shapes.append(feeds["x"].shape) or real(self, feeds)
    )
    return shapes


@pytest.mark.parametrize("batch", [-1, 1, 4])
@pytest.mark.parametrize("count", [1, 7, 23])
def test_a_short_last_batch(data, out, batch, count):
    np.save(data / "a.npy", numbered(count))
    result = run(doubling((batch, 3)), data, out, batch_size=5, part_rows=10)
    assert values(result) == doubled("a.npy", numbered(count))
    assert [row for row, _ in result] == [f"a.npy#{n}" for n in range(count)]


def test_every_way_to_store_arrays(data, out, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 24)
    rows = numbered(40)
    np.save(data / "fortran.npy", np.asfortranarray(rows))
    np.save(data / "big-endian.npy", rows.astype(">f8"))
    np.save(data / "empty.npy", rows[:0])
    np.savez(data / "named.npz", label=np.arange(2), x=rows)
    np.savez_compressed(data / "packed.npz", rows)
    (data / "née").mkdir()
    with open(data / "née" / "ONE.NPY", "wb") as file:
        np.save(file, rows[5])
    (data / ".hidden.npy").write_text("a file manager's")
    expected = {"née/ONE.NPY": [31, 33, 35]}
    for name in ("fortran.npy", "big-endian.npy", "named.npz", "packed.npz"):
        expected |= doubled(name, rows)
    assert values(run(doubling(), data, out, part_rows=17)) == expected


def test_parts_are_plain_npz(data, out):
    np.save(data / "a.npy", numbered(5))
    run(doubling(), data, out, part_rows=3)
    assert sorted(os.listdir(out)) == ["_SUCCESS", "_job.json", "part-000000.npz", "part-000001.npz"]
    with np.load(out / "part-000001.npz") as part:
        assert part["id"].tolist() == ["a.npy#3", "a.npy#4"]
        np.testing.assert_array_equal(part["y"], 2 * numbered(5)[3:] + 1, strict=True)


@pytest.mark.parametrize("waiting", [2**27, 40])
def test_rows_are_batched_by_shape(data, out, fed, monkeypatch, waiting):
    monkeypatch.setattr(batching, "_MAX_WAITING_BYTES", waiting)
    rows = {f"{n:02}.npy": np.full(2 + n % 3, n, "float32") for n in range(30)}
    for name, row in rows.items():
        np.save(data / name, row)
    result = run(doubling((-1, -1)), data, out, batch_size=8)
    assert list(values(result).items()) == [(name, (2 * row + 1).tolist()) for name, row in rows.items()]
    assert (fed[-6:] == [(8, 2), (8, 3), (8, 4), (2, 2), (2, 3), (2, 4)]) == (waiting > 40)
    with np.load(out / "part-000000.npz") as part:
        assert part["y.shapes"][:3].tolist() == [[2], [3], [4]]
        assert part["y.values"][:6].tolist() == [1, 1, 3, 3, 3, 5]


def test_bad_files_are_recorded_and_the_rest_go_on(data, out):
    np.save(data / "good.npy", numbered(4))
    np.save(data / "a_wide.npy", numbered(2, 5))
    np.save(data / "objects.npy", np.array([{}]), allow_pickle=True)
    np.save(data / "words.npy", np.array(["a", "b", "c"]))
    np.savez(data / "other.npz", a=[1], b=[2])
    (data / "cut.npy").write_bytes((data / "good.npy").read_bytes()[:-5])
    (data / "nothing.npy").touch()
    (data / "gone.npy").symlink_to(data / "absent")
    (data / "labels.txt").touch()
    with pytest.warns(ModelioWarning, match="Skipped 1 file.*labels.txt"):
        result = run(doubling(), data, out, part_rows=2)
    assert values(result) == doubled("good.npy", numbered(4))
    causes = dict(result.errors())
    wanted = {"a_wide.npy#0": "axis 1 must be 3", "a_wide.npy#1": "axis 1 must be 3", "cut.npy": "damaged"}
    wanted |= {"gone.npy": "No such file", "nothing.npy": "not a .npy", "objects.npy": "objects"}
    wanted |= {"other.npz": "named as the inputs", "words.npy": "not an array of numbers"}
    assert causes.keys() == wanted.keys() and all(text in causes[row] for row, text in wanted.items()), causes


def test_a_row_that_fails_inside_the_model_spares_its_batch(data, out):
    ops = [("lookup_table_v2", {"Ids": "x", "W": "table"}, {"Out": "y"}, {})]
    model = legacy_program(ops, {"x": ((-1,), "int64")}, ["y"], {"table": numbered(10)})
    ids = [1, 2, 99, 3, 4, 5, 77, 6]
    np.save(data / "a.npy", ids)
    result = run(model, data, out)
    assert values(result) == {f"a.npy#{n}": numbered(10)[i].tolist() for n, i in enumerate(ids) if i < 10}
    assert [row for row, _ in result.errors()] == ["a.npy#2", "a.npy#6"]


def test_a_job_in_which_nothing_runs_fails_and_writes_nothing(data, out):
    np.save(data / "a.npy", numbered(3000, 5))
    with pytest.raises(ModelioError, match="axis 1 must be 3"):
        run(doubling(), data, out)
    assert not out.exists()
    np.save(data / "b.npy", numbered(20))
    assert values(run(doubling(), data, out)) == doubled("b.npy", numbered(20))


def test_found_things_stay_with_their_row_when_counts_happen_to_match(data, out):
    """Like a detector: the first rows find one thing each, and then two rows find two things between them."""
    model = legacy_program([("where_index", {"Condition": "x"}, {"Out": "y"}, {})], {"x": ((-1, 3), "bool")}, ["y"])
    np.save(data / "a.npy", np.array([[1, 0, 0], [0, 1, 0], [1, 0, 1], [0, 0, 0]], bool))
    with pytest.warns(ModelioWarning, match="runs alone"):
        found = values(run(model, data, out, batch_size=2))
    assert list(found.values()) == [[[0, 0]], [[0, 1]], [[0, 0], [0, 2]], []]


def across_rows(batch, op="softmax", **attrs):
    return legacy_program([(op, {"X": "x"}, {"Out": "y"}, attrs or {"axis": 0})], {"x": ((batch, 3), "float32")}, ["y"])


@pytest.mark.parametrize("rows", [numbered(6), np.ones((6, 3), "float32")])
def test_rows_that_would_affect_each_other_run_alone(data, out, rows):
    np.save(data / "a.npy", rows)
    with pytest.warns(ModelioWarning, match="depends on the rest of its batch"):
        assert list(values(run(across_rows(-1), data, out)).values()) == [[[1, 1, 1]]] * 6


def test_an_output_with_its_batch_on_another_axis(data, out):
    np.save(data / "a.npy", numbered(3))
    with pytest.warns(ModelioWarning, match="runs alone"):
        found = values(run(across_rows(-1, "transpose2", axis=[1, 0]), data, out, batch_size=3))
    assert list(found.values()) == numbered(3)[..., None].tolist()


def test_a_fixed_batch_that_mixes_rows_is_refused_unless_files_are_fed_whole(data, out):
    np.save(data / "a.npy", np.log([[1, 1, 1], [1, 3, 7]]))
    with pytest.raises(ModelioError, match="exactly 2 rows.*--per-file"):
        run(across_rows(2), data, out)
    found = values(run(across_rows(2), data, out, per_file=True))
    np.testing.assert_allclose(found["a.npy"], [[1 / 2, 1 / 4, 1 / 8], [1 / 2, 3 / 4, 7 / 8]], rtol=1e-6)


def test_a_file_is_one_sequence(data, out):
    ops = [("sequence_pool", {"X": "x"}, {"Out": "y"}, {"pooltype": "SUM"})]
    model = legacy_program(ops, {"x": ((-1, 1), "float32", 1)}, ["y"], generation=1)
    np.save(data / "a.npy", [1, 2, 3])
    np.savez(data / "b.npz", **{"x": [[1], [2], [4]], "x.lod": [0, 1, 3]})
    with pytest.warns(ModelioWarning, match="sequences"):
        assert values(run(model, data, out)) == {"a.npy": [[6]], "b.npz": [[1], [6]]}


def test_two_inputs_and_an_output_called_id(data, out):
    ops = [("elementwise_sub", {"X": "x", "Y": "z"}, {"Out": "id"}, {})]
    model = legacy_program(ops, dict.fromkeys("xz", ((-1, 3), "float32")), ["id"])
    np.savez(data / "a.npz", z=numbered(2), x=3 * numbered(2))
    np.savez(data / "b.npz", z=[1, 1, 1], x=[5, 6, 7])
    assert values(run(model, data, out), "output.id") == {
        "a.npz#0": [0, 2, 4],
        "a.npz#1": [6, 8, 10],
        "b.npz": [4, 5, 6],
    }


def test_images_with_options_and_a_broken_one(data, out):
    for shade in range(40):
        Image.new("L", (2 + shade % 2, 2), shade).save(data / f"{shade:02}.png")
    (data / "07.png").write_bytes((data / "07.png").read_bytes()[:40])
    result = run(doubling((-1, 1, -1, -1)), str(data / "*.png"), out, std=[1 / 255])
    assert [row for row, _ in result.errors()] == ["07.png"]
    for row, outputs in result:
        shade = int(row[:2])
        np.testing.assert_allclose(outputs["y"], np.full((1, 2, 2 + shade % 2), 2 * shade + 1), rtol=1e-5)
    assert len(values(result)) == 39
    with pytest.raises(ModelioError, match="different preprocessing"):
        run(doubling((-1, 1, -1, -1)), data, out)


def test_results_inside_the_input_folder_are_not_inputs(data):
    np.save(data / "a.npy", numbered(2))
    for inputs in (data, data, str(data / "**"), [data, data / "a.npy"]):
        assert values(run(doubling(), inputs, data / "out")) == doubled("a.npy", numbered(2))
    with pytest.raises(ModelioError, match="another folder"):
        run(doubling(), data, data)


KILLED_IN_THIRD_PART = """
import os, signal, sys, modelio.cli
real = os.replace
os.replace = lambda old, new: os.kill(os.getpid(), signal.SIGKILL) if "000002" in str(new) else real(old, new)
modelio.cli.main()
"""


def test_a_killed_run_resumes(data, out, tmp_path):
    np.save(data / "a.npy", numbered(50))
    modelio.save(doubling(), tmp_path / "m.pdmodel")
    arguments = ["batch", tmp_path / "m.pdmodel", data, "-o", out, "--device", "cpu"]
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_THIRD_PART, *arguments, "--part-rows", "8"], cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL and not (out / "_SUCCESS").exists()
    before = (out / "part-000001.npz").stat().st_mtime_ns
    assert "50 of 50 rows done, 16 from an earlier run" in cli(*arguments).stdout
    assert (out / "part-000001.npz").stat().st_mtime_ns == before and not list(out.glob(".*"))
    assert values(run(tmp_path / "m.pdmodel", data, out)) == doubled("a.npy", numbered(50))


def test_a_folder_of_another_job_is_refused(data, out):
    np.save(data / "a.npy", numbered(4, 1, 8, 8))
    model = modelio.load(DIGITS)
    run(model, data, out, part_rows=1)
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    edited = model.copy()
    edited.params["linear_0.b_0"] = np.zeros(10, "float32")
    for other, options, what in [
        (edited, {}, "model"),
        (model, {"fetch": ["relu_24"]}, "fetch"),
        (model, {"part_rows": 2}, "part_rows"),
    ]:
        with pytest.raises(ModelioError, match=f"different {what}.*--force"):
            run(other, data, out, **options)
    np.save(data / "a.npy", numbered(3, 1, 8, 8))
    with pytest.raises(ModelioError, match="different inputs"):
        run(model, data, out)
    assert contents(out) == before
    assert len(list(run(model, data, out, overwrite=True))) == 3 and (out / "notes.txt").exists()
    for record, message in [(json.dumps([]), "damaged"), (None, "says what made it")]:
        (out / "_job.json").write_text(record) if record else (out / "_job.json").unlink()
        with pytest.raises(ModelioError, match=message):
            run(model, data, out)


def test_two_runs_do_not_share_a_folder(data, out):
    np.save(data / "a.npy", numbered(2))
    with OutputFolder(out, "npz").claimed(), pytest.raises(ModelioError, match="Another run"):
        run(doubling(), data, out)


def test_a_failed_write_stops_the_job(data, out):
    np.save(data / "a.npy", numbered(50))
    run(doubling(), data, out, part_rows=2)
    for part in out.glob("part-*"):
        part.unlink()
    (out / "_errors").write_text("in the way")
    with pytest.raises((ModelioError, OSError)):
        run(doubling(), data, out)
    assert not (out / "_SUCCESS").exists()


def test_memory_stays_flat_at_ten_times_the_rows(tmp_path):
    peaks = []
    for count in (2000, 20_000):
        np.save(tmp_path / f"{count}.npy", np.ones((count, 1024), "float32"))
        tracemalloc.start()
        assert run(doubling((-1, 1024)), tmp_path / f"{count}.npy", tmp_path / str(count), part_rows=256).rows == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 8e6  # the larger file has 74 MB more


def test_the_command(data, out):
    shutil.copy(DIGITS / "seven.png", data)
    (data / "\x1b[31m.png").write_text("not a picture")
    result = cli("batch", DIGITS, data, "-o", out, "--device", "cpu")
    assert "1 of 2 rows done" in result.stdout and "\\x1b[31m.png" in result.stderr and "\x1b" not in result.stderr
    assert np.load(out / "part-000000.npz")["fetch_name_0"].argmax() == 7
    assert "does not exist" in cli("batch", DIGITS, data / "absent", "-o", out, status=1).stderr
    assert "No file matches" in cli("batch", DIGITS, data / "*.jpg", "-o", out, status=1).stderr
    cli("batch", DIGITS, data, "-o", out, "--column", "image", status=2)


def test_the_progress_bar_shows_on_a_terminal(data, out, monkeypatch, capsys):
    np.save(data / "a.npy", numbered(9))
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    run(doubling(), data, out)
    assert "9/9" in capsys.readouterr().err

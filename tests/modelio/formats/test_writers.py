"""Two writers, killed writers, and the other models in a writer's folder."""

import errno
import itertools
import os
import signal
import time
import warnings

import pytest

import modelio
from modelio.formats import atomic, snapshot, workspace, writing
from tests.helpers.models import cli, contents, training_copy
from tests.helpers.processes import forked, status_of
from tests.helpers.variants import computed_by, variant

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
LAYOUTS = [(1, "out"), (2, "out/m.pdmodel")]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    atomic.write_bytes(tmp_path / "first", b"")  # imports the locks once, and not in each child


def writer(program, path, overwrite, signal_at=None):
    """Saves in a child, which signals itself before its n-th rename. Its status is 1 if it is refused."""

    def job():
        renames = itertools.count()

        def signalling(rename):
            def call(source, target):
                if signal_at and next(renames) == signal_at[1]:
                    os.kill(os.getpid(), signal_at[0])
                rename(source, target)

            return call

        os.replace, os.rename = signalling(os.replace), signalling(os.rename)
        try:
            modelio.save(program, path, overwrite)
        except modelio.ModelioError:
            return 1

    return forked(job)


def saved_alone(number, generation, path, tmp_path):
    modelio.save(variant(number, generation), f"alone{number}/{path}")
    return contents(tmp_path / f"alone{number}/out")


@pytest.mark.parametrize("generation, path", LAYOUTS)
@pytest.mark.parametrize("overwrite, renames", [(False, 0), (True, 0), (True, 1), (True, 4)])
def test_the_files_are_one_writers(tmp_path, generation, path, overwrite, renames):
    if renames:
        modelio.save(variant(3, generation), path)
    first = writer(variant(0, generation), path, overwrite, (signal.SIGSTOP, renames))
    assert os.WIFSTOPPED(os.waitpid(first, os.WUNTRACED)[1])
    second = writer(variant(2, generation), path, overwrite)
    time.sleep(0.2)
    os.kill(first, signal.SIGCONT)
    winners = [number for number, pid in ((0, first), (2, second)) if status_of(pid) == 0]
    assert len(winners) == (2 if overwrite else 1)
    assert contents(tmp_path / "out") in [saved_alone(number, generation, path, tmp_path) for number in winners]
    assert not list(tmp_path.rglob(".modelio-*"))


def test_a_writer_does_not_wait_for_ever(tmp_path, monkeypatch):
    stuck = writer(variant(0), "m.pdmodel", False, (signal.SIGSTOP, 0))
    os.waitpid(stuck, os.WUNTRACED)
    monkeypatch.setattr(workspace, "MAX_WAIT_SECONDS", 0.05)
    with pytest.raises(modelio.ModelioError, match="another process has been saving"):
        modelio.save(variant(1), "m.pdmodel")
    os.kill(stuck, signal.SIGCONT)
    assert status_of(stuck) == 0


def test_a_file_system_without_locks_is_written_with_a_warning(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr("fcntl.flock", refuse)
    with pytest.warns(modelio.ModelioWarning, match="has no locks"):
        modelio.save(variant(1), "out/m.pdmodel")
    assert computed_by("out") == 1 and len(os.listdir("out")) == 3


@pytest.mark.parametrize("generation, path", LAYOUTS)
def test_what_a_killed_writer_staged_is_cleared(tmp_path, generation, path):
    assert status_of(writer(variant(0, generation), path, False, (signal.SIGKILL, 0))) == -signal.SIGKILL
    assert list(tmp_path.rglob(".modelio-*/new/*"))
    with warnings.catch_warnings(action="error"):
        modelio.save(variant(1, generation), path)
    assert not list(tmp_path.rglob(".modelio-*"))


def test_the_files_that_a_killed_writer_set_aside_are_kept_and_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "PATIENCE_SECONDS", 0)
    modelio.save(variant(0), "out/m.pdmodel")
    status_of(writer(variant(2), "out/m.pdmodel", True, (signal.SIGKILL, 2)))
    with pytest.raises(modelio.FormatError, match=r"unfinished save has put the earlier files in out/\.modelio-"):
        modelio.load("out")
    with pytest.warns(modelio.ModelioWarning, match=r"A save was killed.*\.modelio-"):
        modelio.save(variant(1), "out/m.pdmodel", overwrite=True)
    assert len(list(tmp_path.glob("out/.modelio-*/old/*"))) == 2


def test_only_abandoned_workspaces_are_cleared(tmp_path):
    names = [".modelio-abcd1234", ".modelio-idle1234@00000000", ".modelio-busy1234@00000000", ".modelio-notes"]
    for name in names:
        (tmp_path / name).mkdir()
    os.utime(names[1], (0, 0))
    with atomic.atomic_file(tmp_path / "slow") as file:
        atomic.write_bytes(tmp_path / "quick", b"1")
        file.write(b"2")
    assert sorted(os.listdir()) == [*names[2:], "first", "quick", "slow"]


def test_a_save_does_not_change_what_the_twin_computes(tmp_path):
    modelio.save(variant(0), "out/m.pdmodel")
    for _ in range(2):
        cli("save", "out/m.pdmodel", "out/m.json", "--force")
    before = contents(tmp_path)
    for source, twin in (("m.json", "m.pdmodel"), ("m.pdmodel", "m.json")):
        result = cli("save", f"out/{source}", f"out/{source}", "--set", "table=0", "--force", status=1)
        assert f"{twin} uses m.pdiparams too" in result.stderr
    assert contents(tmp_path) == before and computed_by("out/m.json") == 0


def test_nor_does_a_training_program_take_the_twins_weights(tmp_path):
    modelio.save(variant(0), "out/m.json")
    with pytest.raises(modelio.ModelioError, match="m.json uses m.pdiparams too"):
        modelio.save(training_copy("adam_lr_change/2.6.2", tmp_path), "out/m.pdmodel", overwrite=True)


def test_nor_does_a_folder_replace_the_variables_of_another_program():
    modelio.save(variant(0, 1), "out")
    os.rename("out/__model__", "out/kept.pdmodel")
    with pytest.raises(modelio.ModelioError, match="kept.pdmodel there uses the same weights"):
        modelio.save(variant(1, 1), "out", overwrite=True)
    assert computed_by("out/kept.pdmodel") == 0


def test_a_models_own_files_are_known_under_any_name(tmp_path):
    modelio.save(variant(0), "out/m.pdmodel")
    os.symlink("out", "link")
    program = modelio.load("out")
    for name in ("m.pdmodel", "m.pdiparams", "inference.yml"):
        with pytest.raises(modelio.ModelioError, match="the model's own files"):
            writing.refuse_source(program, tmp_path / "link" / name)
    writing.refuse_source(program, tmp_path / "first")


@pytest.mark.parametrize(
    "arguments",
    [
        "load loop",
        "load loop/m.json",
        "load out --params loop",
        "run loop",
        "save loop.pdparams w.npz",
        "save out loop/m.json",
        "save out loop/deeper",
        "export out -o loop/m.onnx",
    ],
)
def test_a_loop_of_links_is_named(arguments):
    modelio.save(variant(0), "out/m.pdmodel")
    for name in ("loop", "loop.pdparams"):
        os.symlink(name, name)
    assert "symbolic links" in cli(*arguments.split(), status=1).stderr


def test_reading_writes_nothing(tmp_path):
    modelio.save(variant(0), "out/m.pdmodel")
    os.utime("out", (1, 1))
    assert computed_by("out") == 0 and os.stat("out").st_mtime == 1

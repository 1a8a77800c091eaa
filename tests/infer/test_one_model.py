"""Every result comes from exactly one saved model, whatever happens to its files or to the cache."""

import os
import shutil

import onnxruntime
import pytest

import modelio
from modelio.formats import reading, snapshot
from tests.helpers import variants
from tests.helpers.variants import FEEDS, computed_by, variant

GBK = os.fsdecode("模型".encode("gbk"))


@pytest.fixture(autouse=True)
def live(tmp_path, monkeypatch):
    """Variant 0 in `live` and 1 in `other`, with the same file times, as unpacked archives can have."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MODELIO_CACHE", "cache")
    variants.treat_as_large(monkeypatch.setattr)
    for number, folder in enumerate(["live", "other"]):
        modelio.save(variant(number), f"{folder}/m.pdmodel")
        os.utime(f"{folder}/m.pdiparams", (1, 1))


def once_before(monkeypatch, owner, name, action):
    """Stands for another process that acts just before a call."""
    original = getattr(owner, name)

    def call(*args, **kwargs):
        monkeypatch.setattr(owner, name, original)
        action()
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, call)


def exchange_folders():
    for source, target in [("live", "aside"), ("other", "live"), ("aside", "other")]:
        os.rename(source, target)


CHANGES = {
    "new weights": lambda: modelio.save(variant(1), "live/m.pdmodel", overwrite=True),
    "new model": lambda: modelio.save(variant(2), "live/m.pdmodel", overwrite=True),
    "exchanged folders": exchange_folders,
    "removed": lambda: shutil.rmtree("live"),
    "cache removed": lambda: shutil.rmtree("cache", ignore_errors=True),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("moment", ["lowering", "cold session", "warm session"])
def test_a_change_during_a_start_reaches_neither_it_nor_the_cache(monkeypatch, change, moment):
    computed_by("live" if moment == "warm session" else variant(3))
    if moment == "lowering":
        once_before(monkeypatch, reading.Unparsed, "parse", CHANGES[change])
    else:
        once_before(monkeypatch, onnxruntime.InferenceSession, "__init__", CHANGES[change])
    assert computed_by("live") == 0
    for number in range(3):
        modelio.save(variant(number), "live/m.pdmodel", overwrite=True)
        assert computed_by("live") == number


@pytest.mark.parametrize("generation, path", [(1, "old"), (2, "new/m.pdmodel")])
def test_a_load_that_overlaps_a_save_starts_again(monkeypatch, generation, path):
    modelio.save(variant(0, generation), path)
    once_before(monkeypatch, reading, "read_side_files", lambda: modelio.save(variant(2, generation), path, True))
    assert computed_by(modelio.load(path)) == 2


def test_a_load_does_not_follow_a_link_that_moves(monkeypatch):
    def point_at(folder):
        os.symlink(folder, "next")
        os.replace("next", "current")

    modelio.save(variant(2), "third/m.pdmodel")
    point_at("live")
    once_before(monkeypatch, reading, "read_side_files", lambda: point_at("third"))
    once_before(monkeypatch, snapshot._Snapshot, "is_current", lambda: point_at("live"))
    assert computed_by("current") == 0


def test_files_that_never_rest_are_an_error(monkeypatch):
    monkeypatch.setattr(snapshot, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(reading, "read_side_files", lambda _: os.utime("live/m.pdmodel") or {})
    with pytest.raises(modelio.FormatError, match="kept changing"):
        modelio.load("live")


@pytest.mark.parametrize("copy", [shutil.copyfile, shutil.copy2])
@pytest.mark.parametrize("folder", ["live", "renamed"])
def test_weights_copied_over_in_place_are_an_error(copy, folder):
    program, predictor = modelio.load("live"), modelio.Predictor("live", "cpu", cache=False)
    os.rename("live", folder)
    copy("other/m.pdiparams", f"{folder}/m.pdiparams")
    for use in (lambda: predictor.run(FEEDS), lambda: program.params["table"], lambda: computed_by(program)):
        with pytest.raises(modelio.FormatError, match="m.pdiparams was rewritten"):
            use()


def test_a_predictor_sees_one_changed_byte_under_the_old_file_time(monkeypatch):
    def change():
        with open("live/m.pdiparams", "r+b") as file:
            file.seek(-1, os.SEEK_END)
            file.write(b"\x7e")
        os.utime("live/m.pdiparams", (1, 1))

    predictor = modelio.Predictor("live", "cpu")
    once_before(monkeypatch, onnxruntime.InferenceSession, "run", change)
    with pytest.raises(modelio.FormatError, match="was rewritten"):
        predictor.run(FEEDS)


def test_what_leaves_the_bytes_alone_disturbs_nothing():
    program, predictor = modelio.load("live"), modelio.Predictor("live", "cpu")
    file = "live/m.pdiparams"
    for change in (lambda: os.chmod(file, 0o400), lambda: os.link(file, "link"), lambda: os.rename(file, "moved")):
        change()
        assert computed_by(predictor) == computed_by(program) == 0


@pytest.mark.parametrize("damage", [lambda file: file.truncate(100), lambda file: file.write(b"\x7f" * 30_000)])
def test_damage_to_the_cache_reaches_no_predictor(tmp_path, damage):
    cold, warm = modelio.Predictor("live", "cpu"), modelio.Predictor("live", "cpu")
    (weights,) = tmp_path.glob("cache/*.weights")
    with open(weights, "r+b") as file:
        damage(file)
    assert computed_by(cold) == computed_by(warm) == computed_by(modelio.Predictor("live", "cpu")) == 0


@pytest.mark.skipif(os.name != "posix", reason="POSIX files")
@pytest.mark.parametrize("make", [os.mkdir, lambda path: os.mkfifo(path), lambda path: os.symlink(path, path)])
def test_other_things_in_place_of_the_caches_files_are_a_miss(tmp_path, make):
    computed_by("live")
    for pattern in ("cache/*.weights", "cache/*.plan", "cache"):
        (path,) = tmp_path.glob(pattern)
        os.rename(path, tmp_path / f"aside{path.suffix}")
        make(path)
        assert computed_by("live") == 0


def test_a_warm_start_parses_only_when_it_must(monkeypatch):
    computed_by("live")
    shutil.copytree("live", "copy")
    with monkeypatch.context() as patch:
        patch.setattr(reading.Unparsed, "parse", None)
        predictor = modelio.Predictor("copy", "cpu", 1)
        assert computed_by(predictor) == 0 and [spec.name for spec in predictor.inputs] == list(FEEDS)
    shutil.rmtree("copy")
    assert variants.which(predictor.run(FEEDS, ["y", "m"])[0]) == computed_by(predictor.program) == 0


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux, where a name need not be UTF-8")
@pytest.mark.parametrize("name", ["m", GBK])
def test_names_that_are_not_utf8(monkeypatch, name):
    monkeypatch.setenv("MODELIO_CACHE", f"{GBK}/cache")
    modelio.save(variant(1), f"{GBK}/{name}.pdmodel")
    for _ in ("cold", "warm"):
        predictor = modelio.Predictor(GBK, "cpu")
        assert computed_by(predictor) == 1
        (segment,) = predictor._runner(predictor._default).plan.main.steps
        assert bool(segment.mapped_weights) == (name == "m")

"""A model's settings and labels travel with it."""

import warnings

import pytest

import modelio
from modelio.formats import side_files
from tests.helpers.models import FORMATS, cli, contents, model_copy

SETTINGS = "PostProcess:\n  Topk:\n    class_id_map_file: ../ppcls/类别 表.txt  # ours\nGlobal: {model: model.json}\n"
SIDE = {"Inference.YML": SETTINGS.encode(), "类别 表.txt": b"0 cat\n", "labels.txt": b"cat\n"}
DESTINATIONS = dict(zip(FORMATS, ["out", "out/m.pdmodel", "out/m.json"]))


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model_copy("json", tmp_path / "in")
    for name, data in (SIDE | {"notes.txt": b"private", "表.txt": b"private"}).items():
        (tmp_path / "in" / name).write_bytes(data)


@pytest.mark.parametrize("format", FORMATS)
def test_they_are_saved_with_the_model_in_any_format(format):
    cli("save", "in", DESTINATIONS[format], "--set", "linear_0.b_0=1")
    assert modelio.load("out").side_files == SIDE


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_is_found_in_settings_of_any_encoding(tmp_path, encoding):
    (tmp_path / "in/Inference.YML").write_text("names:\r\n- 'C:\\data\\notes.txt'\r\n", encoding)
    assert set(modelio.load("in").side_files) == {"Inference.YML", "notes.txt", "labels.txt"}


def test_other_settings_are_replaced_only_when_asked(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/inference.yaml").write_text("mine")
    with pytest.warns(modelio.ModelioWarning, match="not copied .* another inference.yaml"):
        modelio.save("in", "out/m.json")
    assert modelio.load("out").side_files == {"inference.yaml": b"mine"}
    modelio.save("in", "out/m.json", overwrite=True)
    assert set(contents(tmp_path / "out")) == {"m.json", "m.pdiparams", *SIDE}


def test_they_are_not_put_where_another_model_would_use_them(tmp_path):
    model_copy("pdmodel", tmp_path / "out")
    with pytest.warns(modelio.ModelioWarning, match="Inference.YML.*model.pdmodel would use them too"):
        modelio.save("in", "out/m.json", overwrite=True)
    assert not modelio.load("out/model.pdmodel").side_files


def test_a_copy_in_the_same_folder_shares_them():
    with warnings.catch_warnings(action="error"):
        modelio.save("in", "in/copy.json")
    assert modelio.load("in/copy.json").side_files == SIDE


def test_one_that_is_too_large_is_not_saved_cut_short(tmp_path):
    (tmp_path / "in/labels.txt").write_bytes(b"a\n" * side_files.MAX_BYTES)
    with pytest.warns(modelio.ModelioWarning, match="labels.txt is over 4 MB"):
        modelio.save("in", "out/m.json")
    assert set(modelio.load("out").side_files) == set(SIDE) - {"labels.txt"}

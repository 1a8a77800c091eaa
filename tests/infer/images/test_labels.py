import json
import shutil
from pathlib import Path

import pytest

import modelio
from modelio.errors import FormatError, ModelioWarning
from modelio.formats.labels import characters, class_names, metadata
from modelio.formats.yml import Yml
from tests.helpers.support import ROOT


def yml_of(text, beside=None, encoding="utf-8"):
    files = {"names.txt": beside.encode(encoding)} if beside else {}
    return Yml(Path("inference.yml"), {"inference.yml": text.encode(), **files})


def names_in(text, encoding="utf-8"):
    return class_names(yml_of(r"PostProcess: {Topk: {class_id_map_file: ..\utils\names.txt}}", text, encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "up\na b\n猫",
        "up\r\n\r\na b \r\n猫\r\n\r\n",
        "up\ra b\r猫",
        "0 up\n1 a b\n2 猫\n",
        "2\t猫\n0\tup\n1\ta b",
        "0: up\n1: a b\n2,猫",
    ],
)
def test_a_label_file_in_each_usual_form(text, encoding):
    assert names_in(text, encoding) == ["up", "a b", "猫"]


@pytest.mark.parametrize("names", [["0", "90", "180"], ["30 km/h", "50 km/h", "stop"], ["1 star", "poor", "good"]])
def test_names_may_begin_with_numbers(names):
    assert names_in("\n".join(names)) == names


@pytest.mark.parametrize(
    ("text", "message"), [("id name\n0 a\n1 b", "'id name'"), ("0 a\n1 b\n2 c\n2 d", "two labels")]
)
def test_an_unclear_label_file_is_refused(text, message):
    with pytest.raises(FormatError, match=message):
        names_in(text)


def test_a_missing_label_file_is_named():
    with pytest.warns(ModelioWarning, match="names.txt"):
        assert names_in(None) == []


def test_listed_labels():
    assert class_names(yml_of("label_list: [no, ~, 007]")) == ["no", "~", "007"]
    assert class_names(yml_of("label_list: {1: b, 0: a}")) == ["a", "b"]
    with pytest.raises(FormatError, match="list of names"):
        class_names(yml_of("label_list: [a, b: c]"))


def test_a_dictionary_file_keeps_its_spaces():
    text = "PostProcess: {name: CTCLabelDecode, character_dict_path: ./ppocr/names.txt}"
    assert characters(yml_of(text, "\u3000\r\na\r\n \r\n\x85\r\n")) == ["\u3000", "a", " ", "\x85"]
    assert characters(yml_of(text, "a \nb\t\n")) == ["a", "b"]
    with pytest.warns(ModelioWarning, match="Line 2"):
        assert characters(yml_of(text, "a\n\nb")) == ["a", "", "b"]
    with pytest.raises(FormatError, match="Put that file beside it"):
        characters(yml_of(text))


def test_metadata(tmp_path):
    shutil.copytree(ROOT / "examples/digits", tmp_path, dirs_exist_ok=True)
    (tmp_path / "inference.yml").write_text(
        "Preprocess: [{type: Resize, target_size: [8, 9], keep_ratio: False, scale: 0.5}]\n"
        "PostProcess: {label_list: [1, no], character_dict: [a, b]}"
    )
    found = metadata(modelio.load(tmp_path))
    assert found["character"] == "a\nb" and json.loads(found["labels"]) == ["1", "no"]
    step = {"type": "Resize", "target_size": [8, 9], "keep_ratio": False, "scale": 0.5}
    assert json.loads(found["preprocess"]) == {"Preprocess": [step]}

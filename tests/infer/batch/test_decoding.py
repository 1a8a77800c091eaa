import json

import numpy as np
import pytest
from PIL import Image

import modelio
from modelio import ModelioError, ModelioWarning
from tests.helpers.batches import doubling, run, values
from tests.helpers.models import cli

STEPS = "PreProcess: {transform_ops: [{NormalizeImage: {mean: [0, 0, 0], std: [1, 1, 1], scale: 1.0}}, ToCHWImage: ]}\n"
COLOURS = STEPS + "PostProcess: {Topk: {topk: 1, label_list: [red, green, blue]}}"


def saved(folder, function, yml, name="inference.yml"):
    modelio.save(modelio.trace(function, [modelio.InputSpec([None, 3, None, None], "float32", "x")]), folder / "m.json")
    (folder / name).write_text(yml)
    return folder


def share_of_each_colour(x):
    means = x.mean((2, 3))
    return means / means.sum(1, keepdims=True)


def pictures(folder, colours):
    folder.mkdir()
    for number, colour in enumerate(colours):
        Image.new("RGB", (4 + 2 * (number % 2), 4), colour).save(folder / f"{number}.png")
    return folder


def test_classes_resume_and_a_row_without_a_result(tmp_path):
    model = saved(tmp_path / "model", share_of_each_colour, COLOURS)
    data, out = pictures(tmp_path / "data", ["red", "blue", "black", "blue", "lime"]), tmp_path / "out"
    cli("batch", model, data, "-o", out, "--decode", "--part-rows", "3", "--device", "cpu")
    first = json.loads((out / "part-000000.jsonl").read_text().splitlines()[0])
    assert (first["id"], first["result"]["label_names"], first["result"]["scores"]) == ("0.png", ["red"], [1])
    (out / "part-000001.jsonl").write_text('{"id": "3.p')
    result = run(model, data, out, decode=True)
    assert [(row, found["label_names"]) for row, found in result] == [
        ("0.png", ["red"]),
        ("1.png", ["blue"]),
        ("3.png", ["blue"]),
        ("4.png", ["green"]),
    ]
    assert result.resumed == 3 and "NaN" in dict(result.errors())["2.png"]
    with pytest.raises(ModelioError, match="different format"):
        run(model, data, out)


def strongest_colour(x):
    return x.argmax(1)


def test_each_label_map_has_the_size_of_its_own_image(tmp_path):
    yml = "Deploy: {transforms: [{type: Resize, target_size: [8, 8]}, {type: Normalize}]}"
    model = saved(tmp_path / "model", strongest_colour, yml, "deploy.yaml")
    result = run(model, pictures(tmp_path / "data", ["red", "lime", "blue"]), tmp_path / "out", decode=True)
    assert [found["pred"] for _, found in result] == [[[[0] * 4] * 4], [[[1] * 6] * 4], [[[2] * 4] * 4]]


def scores_by_position(x):
    return x.mean((0, 2, 3))[None] / np.nonzero(x)[0].size


def test_a_row_that_runs_alone(tmp_path):
    model = saved(tmp_path / "model", scores_by_position, COLOURS)
    with pytest.warns(ModelioWarning, match="whole outputs"):
        result = run(model, pictures(tmp_path / "data", ["blue", "red"]), tmp_path / "out", decode=True)
    assert [found["label_names"] for _, found in result] == [["blue"], ["red"]]


def test_what_cannot_be_decoded_writes_nothing(tmp_path):
    data, out = pictures(tmp_path / "data", ["red"]), tmp_path / "out"
    with pytest.raises(ModelioError, match="no yml file"):
        run(doubling((-1, 3, -1, -1)), data, out, decode=True)
    model = saved(tmp_path / "model", strongest_colour, COLOURS)
    with pytest.raises(ModelioError, match="but its outputs are int64"):
        run(model, data, out, decode=True)
    with pytest.raises(ModelioError, match="leave out"):
        run(model, data, out, decode=True, format="npz")
    assert not out.exists()


def test_each_page_of_a_tiff_is_a_row(tmp_path):
    first, *others = (Image.new("L", (1, 1), shade) for shade in range(5))
    first.save(tmp_path / "scan.TIF", save_all=True, append_images=others)
    first.save(tmp_path / "single.tif")
    result = run(doubling((-1, 1, -1, -1)), str(tmp_path / "*"), tmp_path / "out", std=[1 / 255], part_rows=2)
    found = {row: round(np.ravel(value)[0]) for row, value in values(result).items()}
    assert found == {f"scan.TIF#{page}": 2 * page + 1 for page in range(5)} | {"single.tif": 1}

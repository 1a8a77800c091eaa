"""Results through `modelio run` and `predict`, and what test_toolkits.py has no recording for."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import modelio
from modelio.cli import main
from modelio.formats.yml import Yml
from modelio.infer.images.preprocess import ImageFeeder, ImageOptions
from modelio.infer.images.results import find_decoder
from modelio.model.program import TensorSpec
from tests.helpers.support import ROOT
from tools.toolkits.cases import PADDLEX3

NAMES = "zero one two three four five six seven eight nine".split()
SEVEN = {"class_ids": [7], "scores": [0.99951], "label_names": ["seven"]}  # Paddle 3.3.1 gives 0.999506


@pytest.fixture
def digits(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/digits", tmp_path / "m")
    monkeypatch.chdir(tmp_path)
    Path("m/inference.yml").write_text("PostProcess: {Topk: {topk: 1, class_id_map_file: names.txt}}")
    Path("m/names.txt").write_text("\n".join(NAMES))
    return Image.open("m/seven.png").resize((8, 8), Image.BILINEAR)


def run(*arguments, status=0):
    result = CliRunner().invoke(main, ["run", "m", "--device", "cpu", *arguments])
    assert result.exit_code == status, result.output
    return result


def printed(*arguments):
    return [json.loads(line) for line in run(*arguments, "--json").stdout.splitlines()]


def decoded(text, outputs, size=(40, 100), inputs=("image",)):
    yml = Yml(Path("inference.yml"), {"inference.yml": text.encode()})
    specs = [TensorSpec(name, (1, 3, -1, -1) if name == "image" else (1, 2), "float32") for name in inputs]
    geometry = ImageFeeder(specs, ImageOptions(), yml).prepare(np.zeros(size, "uint8"))[1]
    return find_decoder(yml, specs)(outputs, geometry)


def test_json_and_a_drawing(digits):
    digits.save("small.png")
    assert printed("-i", "small.png", "--draw", "seen.png") == [SEVEN]
    drawn = np.asarray(Image.open("seen.png").convert("L"))
    assert np.array_equal(drawn[:320:40, :320:40], np.asarray(digits)) and drawn[320:].min() < 100
    assert "--force" in run("-i", "m/seven.png", "--draw", "seen.png", status=1).stderr


def test_every_page_and_every_row_has_a_line(digits):
    blank = Image.new("L", (8, 8))
    blank.save("pages.tif", save_all=True, append_images=[digits, blank])
    pages = printed("-i", "pages.tif")
    assert [page["page_index"] for page in pages] == [0, 1, 2] and pages[1] == {"page_index": 1, **SEVEN}
    assert printed("-i", "pages.tif", "--page", "1") == pages[1:2]
    assert "3 pages" in run("-i", "pages.tif", "-o", "first.npz").stderr
    np.save("rows.npy", np.stack([blank, digits])[:, None] / 255)
    assert printed("-i", "rows.npy")[1:] == [SEVEN]
    assert "needs an image" in run("-i", "rows.npy", "--draw", "seen.png", status=2).stderr


def test_outputs_that_nothing_describes_are_printed_whole(digits):
    def seven(*arguments):
        return printed("-i", "m/seven.png", *arguments)[0]["outputs"]["fetch_name_0"][0][7]

    assert seven("--ignore-yml") == pytest.approx(0.999506)
    Path("m/inference.yml").write_text("PostProcess: {name: SARLabelDecode}")
    assert seven() == pytest.approx(0.999506) and "SARLabelDecode" in run("-i", "m/seven.png").stderr
    Path("m/inference.yml").unlink()
    assert seven() == pytest.approx(0.999506)
    assert "no yml file" in run("-i", "m/seven.png", "--draw", "seen.png", status=1).stderr


@pytest.mark.parametrize(
    ("yml", "message"),
    [
        ("PostProcess: {name: DBPostProcess}", "outputs are float32 [1, 10]"),
        ("PostProcess: {Topk: {topk: many}}", "'many' is not a number"),
        ("Preprocess: []\ndraw_threshold: 0,5", "'0,5' is not a number"),
    ],
)
def test_a_fault_in_the_file_fails_a_script_and_warns_a_reader(digits, yml, message):
    Path("m/inference.yml").write_text(yml)
    assert message in run("-i", "m/seven.png", "--json", status=1).stderr
    shown = run("-i", "m/seven.png")
    assert message in shown.stderr and "top 7" in shown.stdout


def test_labels_of_another_number_of_classes_are_doubted(digits):
    Path("m/names.txt").write_text("\n".join(["digit", *NAMES]))
    assert "10 classes but 11 labels" in run("-i", "m/seven.png").stderr


def test_the_extra_is_named_before_the_model_runs(digits, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyclipper", None)
    Path("m/inference.yml").write_text("PostProcess: {name: DBPostProcess}")
    assert "`ocr` extra" in run("-i", "absent.png", "--json", status=1).stderr


@pytest.mark.parametrize(
    ("head", "inputs", "box", "want"),
    [
        ("", ("image",), [5, 20, 25, 30], [10, 10, 50, 30]),
        ("arch: SSD\n", ("image",), [0.1, 0.4, 0.5, 0.6], [10, 10, 50, 30]),
        ("", ("image", "scale_factor"), [5, 20, 25, 30], [5, 20, 25, 30]),
    ],
)
def test_boxes_are_in_the_images_pixels_whether_or_not_the_model_maps_them(head, inputs, box, want):
    yml = head + "Preprocess: [{type: LetterBoxResize, target_size: 50}]"
    (found,) = decoded(yml, [np.float32([[0, 0.9, *box]])], inputs=inputs)["boxes"]
    assert found["coordinate"] == pytest.approx(want)


def test_no_boxes_and_the_boxes_of_a_batch():
    assert decoded("Preprocess: []", [np.float32([[-1]])]) == {"boxes": []}
    decoder = find_decoder(Yml(Path("a.yml"), {"a.yml": b"Preprocess: []"}), [])
    rows = np.float32([[index, 0.9, 0, 0, 1, 1] for index in range(3)])
    for outputs in ([rows, np.int32([1, 0, 2])], [modelio.LoDTensor(rows, [[0, 1, 1, 3]])]):
        classes = [[box["cls_id"] for box in decoder(row)["boxes"]] for row in decoder.each_row(outputs)]
        assert classes == [[0], [], [1, 2]]


def test_a_label_map_leaves_out_the_padding_and_takes_scores_too():
    yml = "Deploy: {transforms: [{type: ResizeByLong, long_size: 50}, {type: Padding, target_size: [60, 60]}]}"
    labels = np.arange(30 * 30).reshape(30, 30) % 7
    want = labels[:10, :25].repeat(4, 0).repeat(4, 1)[None]
    for output in (labels[None], labels[None, ..., None], np.eye(7)[labels].transpose(2, 0, 1)[None]):
        assert np.array_equal(decoded(yml, [output])["pred"], want)


def test_unbiased_keypoints_follow_the_warp_that_was_made():
    y, x = np.mgrid[:16, :12]
    heat = np.exp(-((x - 5.25) ** 2 + (y - 7.5) ** 2) / 8)[None, None]
    found = decoded("Preprocess: [{type: TopDownEvalAffine, trainsize: [48, 64], use_udp: true}]", [heat])
    assert found["kpts"][0]["keypoints"][0][:2] == pytest.approx([5.25 * 4 * 100 / 47, 7.5 * 4 * 40 / 63], abs=0.05)


@pytest.mark.parametrize(
    ("scores", "message"), [(np.ones((1, 4, 9)), "9 classes.* it has 2"), (np.full((1, 4, 3), np.nan), "NaN")]
)
def test_text_is_refused_rather_than_misread(scores, message):
    with pytest.raises(modelio.ModelioError, match=message):
        decoded("PostProcess: {name: CTCLabelDecode, character_dict: [a, b]}", [scores])


def test_predict_takes_a_path_an_image_or_an_array_and_survives_a_save(digits):
    predictor = modelio.Predictor("m", "cpu")
    for image in ("m/seven.png", Path("m/seven.png"), digits, np.asarray(digits), np.asarray(digits.convert("RGB"))):
        assert predictor.predict(image) == SEVEN
    assert predictor.predict(digits, mean=1, std=-1) == predictor.predict(255 - np.asarray(digits))
    with pytest.raises(modelio.ModelioError, match="Did you mean 'resize'"):
        predictor.predict(digits, resise=8)
    modelio.save(modelio.load("m"), "copy/inference.json")
    shutil.rmtree("m")
    assert modelio.Predictor(shutil.make_archive("copy", "zip", "copy"), "cpu").predict(digits) == SEVEN


@pytest.mark.parametrize("name", "classes multi_label feature outlines_v4 text table boxes keypoints label_map".split())
def test_results_are_the_same_after_a_slight_change_but_not_after_a_real_one(name):
    case = PADDLEX3[name]
    decoder = find_decoder(Yml(Path("a.yml"), {"a.yml": case.yml.encode()}), [])

    def result(change):
        return decoder([change(output) if output.ndim > 1 else output for output in case.outputs])

    def moved(output):
        if name == "boxes":
            return output + np.float32([0, 0, 15, 0, 15, 0])
        return np.roll(output, 3 if output.shape[-1] < 100 else 20, -1)

    slight = result(lambda output: output * 1.001 if output.dtype.kind == "f" else output)
    assert decoder.same_result(decoder(case.outputs), slight)
    assert not decoder.same_result(decoder(case.outputs), result(moved))

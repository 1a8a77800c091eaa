import hashlib
import pickle
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import modelio
from modelio.cli import main
from modelio.infer.images.preprocess import image_feeder
from modelio.infer.images.resize import METHODS, resize
from tests.helpers.build import legacy_program
from tests.helpers.cases import DATA
from tests.helpers.support import ROOT

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 100, 3), "uint8")
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
CLASSIFIER = """
PreProcess:
  transform_ops:
  - ResizeImage: {resize_short: 20}
  - CropImage: {size: 16}
  - NormalizeImage: {channel_num: 3, mean: [0.485, 0.456, 0.406], order: '', scale: 1./255., std: [0.229, 0.224, 0.225]}
  - ToCHWImage: null
"""
DETECTOR = """
Preprocess:
- {type: Resize, interp: 2, keep_ratio: true, target_size: [30, 50]}
- {type: NormalizeImage, is_scale: false, mean: [1, 2, 3], std: [2, 2, 2]}
- type: Permute
- {type: PadStride, stride: 32}
label_list: [cat, no]
"""


@pytest.fixture
def folder(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")

    def make(yml, inputs=None, name="inference.yml"):
        inputs = {key: (shape, "float32") for key, shape in (inputs or {"x": (-1, 3, -1, -1)}).items()}
        modelio.save(legacy_program([], inputs, list(inputs)), tmp_path / "inference.pdmodel", overwrite=True)
        (tmp_path / name).write_bytes(yml if isinstance(yml, bytes) else yml.encode())
        return tmp_path

    return make


def feeds_of(folder, **options):
    return pickle.loads(pickle.dumps(image_feeder(modelio.load(folder), **options)))(folder / "a.png")


def assert_image(batch, want):
    assert batch.dtype == "float32"
    np.testing.assert_allclose(batch, np.transpose(want, (2, 0, 1))[None], atol=1e-5, rtol=1e-6)


def run(*arguments):
    return CliRunner().invoke(main, ["run", "--device", "cpu", *map(str, arguments)])


def test_resizing_matches_opencv():
    recorded = dict(np.load(DATA / "opencv_resizes.npz"))
    image = recorded.pop("image")
    for key, want in recorded.items():
        code, amount = key.split()
        got = resize(image, want.shape[:2], METHODS[int(code)], None if "x" in amount else float(amount))
        assert abs(got.astype(int) - want).max() <= (0 if code in "01" else 1), key


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_classification(folder, encoding):
    path = folder(CLASSIFIER.replace("\n", "\r\n").encode(encoding), name="Inference.YML")
    assert_image(feeds_of(path)["x"], (resize(PIXELS, (20, 50))[2:18, 17:33] / 255 - MEAN) / STD)


def test_options_win_one_by_one(folder):
    path = folder(CLASSIFIER)
    small = resize(PIXELS, (5, 7))
    assert_image(feeds_of(path, resize=(5, 7), mean=[0.5])["x"], (small / 255 - 0.5) / STD)
    assert_image(feeds_of(path, resize=(5, 7), channel_order="bgr")["x"], (small[..., ::-1] / 255 - MEAN) / STD)
    assert_image(feeds_of(path, ignore_yml=True)["x"], PIXELS / 255)
    assert_image(feeds_of(folder(DETECTOR), resize=(5, 7), std=[1])["x"], (small - np.array([1, 2, 3])) / 255)


def test_detection_feeds_the_sizes_too(folder):
    path = folder(DETECTOR, {"im_shape": (-1, 2), "image": (-1, 3, -1, -1), "scale_factor": (-1, 2)}, "infer_cfg.yml")
    np.save(path / "own.npy", np.ones((1, 2)))
    result = run(path, "-i", path / "a.png", "-o", path / "out.npz")
    assert "infer_cfg.yml" in result.stderr
    feeds = np.load(path / "out.npz")
    want = (resize(PIXELS, (20, 50), "cubic") - np.array([1, 2, 3])) / 2
    assert_image(feeds["image"], np.pad(want, [(0, 12), (0, 14), (0, 0)]))
    assert feeds["im_shape"].tolist() == [[20, 50]] and feeds["scale_factor"].tolist() == [[0.5, 0.5]]
    run(path, "-i", path / "a.png", "-i", f"scale_factor={path / 'own.npy'}", "-o", path / "own.npz")
    assert np.load(path / "own.npz")["scale_factor"].tolist() == [[1, 1]]


def test_detection_of_paddle_1(folder):
    yml = """Preprocess:
    - {type: Resize, interp: 1, max_size: 0, target_size: 32, use_cv2: true}
    - {type: Normalize, is_channel_first: false, is_scale: true, mean: [0, 0.5, 1], std: [1, 1, 1]}
    - {type: Permute, channel_first: true, to_bgr: true}"""
    feeds = feeds_of(folder(yml, {"image": (-1, 3, 32, 32), "im_size": (-1, 2)}))
    assert_image(feeds["image"], (resize(PIXELS, (32, 32)) / 255 - [0, 0.5, 1])[..., ::-1])
    assert feeds["im_size"].tolist() == [[40, 100]]


@pytest.mark.parametrize(
    ("shape", "image_shape", "resized", "width"),
    [(-1, [3, 48, 320], (48, 120), 320), (-1, [3, 48, 64], (48, 120), 120), (64, [3, 48, 64], (48, 64), 64)],
)
def test_text_recognition(folder, shape, image_shape, resized, width):
    yml = f"""PreProcess:
      transform_ops:
      - DecodeImage: {{channel_first: false, img_mode: BGR}}
      - MultiLabelEncode: {{gtc_encode: NRTRLabelEncode}}
      - RecResizeImg: {{image_shape: {image_shape}}}
      - KeepKeys: {{keep_keys: [image, label_ctc]}}"""
    want = np.pad(resize(PIXELS[..., ::-1], resized) / 127.5 - 1, [(0, 0), (0, width - resized[1]), (0, 0)])
    assert_image(feeds_of(folder(yml, {"x": (-1, 3, 48, shape)}))["x"], want)


@pytest.mark.parametrize(
    ("yml", "size"),
    [
        (
            "Global: {model_name: PP-OCRv5_mobile_det}\n"
            "PreProcess: {transform_ops: [DetResizeForTest: {resize_long: 960}]}",
            (32, 96),
        ),
        ("PreProcess: {transform_ops: [DetResizeForTest: {resize_long: 400}]}", (256, 512)),
        ("PreProcess: {transform_ops: [DetResizeForTest: null]}", (736, 1824)),  # int(100 * 18.4) is 1839
        (
            "PreProcess: {transform_ops: [ResizeImage: {size: [30, 10], backend: pil, interpolation: bicubic}]}",
            (10, 30),
        ),
        ("Deploy: {transforms: [{type: Resize, target_size: [30, 10]}, {type: Normalize}]}", (10, 30)),
        ("Deploy: {transforms: [{type: ResizeByLong, long_size: 50}]}", (20, 50)),
        ("Preprocess: [{type: LetterBoxResize, target_size: [64, 50]}]", (64, 50)),
        ("Preprocess: [{type: Pad, size: [64, 128]}]", (64, 128)),
    ],
)
def test_sizes(folder, yml, size):
    assert feeds_of(folder(yml))["x"].shape == (1, 3, *size)


@pytest.mark.parametrize(
    ("yml", "message"),
    [
        ("Preprocess: [type: Mosaic, type: Permute, type: Blur]", "Mosaic, Blur"),
        ("Preprocess: [{type: Resize, target_size: 8, mirror: true}]", "mirror"),
        ("Preprocess: [type: Resize]", "missing"),
        ("Preprocess: [{type: Resize, target_size: 99999}]", "limit"),
        ("Preprocess: [{type: NormalizeImage, std: [0, 1, 1]}]", "cannot be 0"),
        ("PreProcess: {transform_ops: [NormalizeImage: {scale: print(1)}]}", "bad settings"),
        ("PreProcess: {transform_ops: [CropImage: {size: 50}]}", "too small"),
        ("PreProcess: {ops: [Blur]}", "form"),
        ("Preprocess: [3]", "not a preprocessing step"),
        ("Preprocess: [", "not valid YAML"),
        ("Deploy: {Transforms: [type: Normalize]}", "form"),
        ("PreProcess: {transform_ops: [DecodeImage: {Img_mode: BGR}]}", "Img_mode"),
        ("Preprocess: [{type: Resize, target_size: 8, target_size: 9}]", "given twice"),
        ("Global:\n  model_name:\xa0ResNet18", "line 2"),
        ("Global:\n  model_name\uff1aResNet18", "line 2"),
        ("Transforms: [Normalize: null]", "not of PaddleX 1 or 2"),
        pytest.param(
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25)), "4 MB", id="aliases"
        ),
        pytest.param("[" * 50, "nested", id="deep"),
    ],
)
def test_what_cannot_be_followed_is_named_but_arrays_still_run(folder, yml, message):
    path = folder(yml)
    with pytest.raises(modelio.ModelioError, match=message):
        feeds_of(path)
    np.save(path / "x.npy", np.ones((1, 3, 2, 2)))
    assert run(path, "-i", path / "x.npy").exit_code == run(path, "-i", path / "a.png", "--ignore-yml").exit_code == 0


def test_class_labels_are_printed_as_text(tmp_path):
    shutil.copytree(ROOT / "examples/digits", tmp_path, dirs_exist_ok=True)
    names = ", ".join(["other"] * 7 + ['"七\\e[2J"', "no", "no"])
    (tmp_path / "inference.yml").write_text(f"PostProcess: {{Topk: {{label_list: [{names}]}}}}", "utf-8")
    assert "labels 七\\x1b[2J: " in run(tmp_path, "-i", tmp_path / "seven.png").stdout


def test_settings_without_effect_and_merge_keys(folder):
    yml = """usual: &usual {interp: 1, max_size: 0, resize_box: false, use_cv2: true}
Preprocess: [{<<: *usual, type: Resize, image_shape: [16, 16], target_size: 16}]"""
    assert_image(feeds_of(folder(yml))["x"], resize(PIXELS, (16, 16)))


def test_paddlex_2_pads_for_a_feature_pyramid(folder):
    yml = "{version: 2.1.0, Model: FasterRCNN, _init_params: {with_fpn: true}, Transforms: [Normalize: null]}"
    want = np.pad((PIXELS / 255 - MEAN) / STD, [(0, 24), (0, 28), (0, 0)])
    assert_image(feeds_of(folder(yml, name="model.yml"))["x"], want)


def test_the_digest_tells_a_corrected_step_from_one_that_is_as_released(folder):
    for name, is_as_released in [("PP-OCRv5_mobile_det", True), ("PP-OCRv6_tiny_det", False)]:
        yml = f"Global: {{model_name: {name}}}\nPreProcess: {{transform_ops: [DetResizeForTest: null]}}"
        digest = image_feeder(modelio.load(folder(yml))).digest
        assert (digest == hashlib.sha256(yml.encode()).hexdigest()) == is_as_released


@pytest.mark.parametrize(("width", "resized"), [(192, 120), (64, 64)])
def test_a_line_for_the_direction_classifier_never_grows_past_its_width(folder, width, resized):
    yml = f"PreProcess: {{transform_ops: [ClsResizeImg: {{image_shape: [3, 48, {width}]}}]}}"
    want = np.pad(resize(PIXELS, (48, resized)) / 127.5 - 1, [(0, 0), (0, width - resized), (0, 0)])
    assert_image(feeds_of(folder(yml))["x"], want)

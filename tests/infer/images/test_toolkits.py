"""Our feeds and results against those that Paddle's toolkits gave: see tools/toolkits."""

import functools
import json
import pickle
import re
from pathlib import Path

import cv2
import numpy as np
import PIL
import pytest

from modelio.formats.yml import Yml
from modelio.infer.images.preprocess import ImageFeeder, ImageOptions
from modelio.infer.images.recipes import named_steps, recipe_of
from modelio.infer.images.results import find_decoder, to_json
from modelio.infer.images.results.drawing import Canvas
from modelio.model.program import TensorSpec
from tests.helpers.cases import DATA
from tools.toolkits.cases import CASES, picture, sample

RUNS = [(toolkit, name, size) for toolkit, cases in CASES.items() for name in cases for size in cases[name].sizes]


@functools.cache
def recording(toolkit):
    arrays = dict(np.load(DATA / "toolkits" / f"{toolkit}.npz"))
    return json.loads(arrays.pop("notes").tobytes()), arrays


def yml_of(case):
    return Yml(Path("inference.yml"), {"inference.yml": case.yml.encode()})


def grey_levels_allowed(toolkit, case):
    """Ours are within one of OpenCV's cubic, area and Lanczos bytes, and of the floats that PaddleSeg resizes."""
    is_cubic_by_default = "{type: Resize" in case.yml and "interp" not in case.yml and "Preprocess" in case.yml
    return int(toolkit == "paddleseg" or is_cubic_by_default or bool(re.search("interp: [234]|LetterBox", case.yml)))


def assert_same(got, want):
    if isinstance(want, dict):
        assert got.keys() == want.keys()
        for key in want:
            assert_same(got[key], want[key])
    elif isinstance(want, list):
        assert len(got) == len(want)
        for pair in zip(got, want):
            assert_same(*pair)
    else:
        assert got == (pytest.approx(want, rel=1e-5, abs=1e-6) if isinstance(want, float) else want)


def assert_outlines_close(got, want, map_pixel):
    """A corner is cut to a whole pixel of the map, and where PaddleX's OpenCV finds 21.0, others find 20.999998."""
    assert len(got["dt_polys"]) == len(want["dt_polys"]) > 0
    for ours, theirs in zip(got["dt_polys"], want["dt_polys"]):
        assert (abs(np.subtract(ours, theirs)) <= np.ceil(map_pixel[::-1])).all()
    assert sum(ours != theirs for ours, theirs in zip(got["dt_polys"], want["dt_polys"])) <= 1  # the slanted line
    np.testing.assert_allclose(got["dt_scores"], want["dt_scores"], atol=0.05)


@pytest.mark.parametrize(("toolkit", "name", "size"), RUNS, ids=str)
def test_feeds_and_results_are_the_toolkits(toolkit, name, size):
    case, key = CASES[toolkit][name], "{} {}x{}".format(name, *size)
    if "backend: pil" in case.yml and int(PIL.__version__.partition(".")[0]) < 13:
        pytest.skip("recorded with Pillow 13, and an older one resizes otherwise, for the toolkit as for us")
    notes, arrays = recording(toolkit)
    shapes = notes[key]["shapes"]
    specs = [TensorSpec(feed, (1, 3, -1, -1) if feed == "image" else tuple(shapes[feed]), "float32") for feed in shapes]
    feeds, geometry = ImageFeeder(specs, ImageOptions(), yml_of(case)).prepare(picture(size))
    assert {feed: list(value.shape) for feed, value in feeds.items()} == shapes
    normalizing = [step for step in recipe_of(yml_of(case)).steps if hasattr(step, "std")]
    grey_level = max([step.scale / min(step.std) for step in normalizing], default=1)
    for feed, value in feeds.items():
        allowed = (grey_levels_allowed(toolkit, case) + 1e-3) * grey_level if feed == "image" else 0
        np.testing.assert_allclose(sample(value), arrays[f"{key} {feed}"], rtol=1e-6, atol=allowed)
    if notes[key]["result"] is None or name == "keypoints_udp":  # PaddleX maps those back as if there were no UDP
        return
    decoder = pickle.loads(pickle.dumps(find_decoder(yml_of(case), specs)))
    result = decoder(case.outputs, geometry)
    got, want = json.loads(to_json(result)), notes[key]["result"]
    if "dt_polys" in want and not cv2.__version__.startswith("4.10."):
        assert_outlines_close(got, want, np.divide(size, case.outputs[0].shape[2:]))
    else:
        assert_same(got, want)
    canvas = Canvas(picture(size))
    plain = canvas.image.copy()
    if name != "text":  # which needs a Chinese font
        decoder.draw(result, canvas)
        assert canvas.image != plain


def test_every_step_that_changes_pixels_was_recorded():
    known, recorded = set(), set()
    for case in (case for cases in CASES.values() for case in cases.values()):
        recipe = recipe_of(yml_of(case))
        known |= {(type(recipe), method) for method in recipe.methods.values() if method != "nothing"}
        recorded |= {(type(recipe), recipe.methods[step]) for step, _ in named_steps(yml_of(case))}
    # PaddleOCR 2's ClsResizeImg is in none of these toolkits; test_preprocess.py has its formula.
    assert {method for _, method in known - recorded} == {"resize_line_within"}

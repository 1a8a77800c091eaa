import warnings

import numpy as np
import pytest
from PIL import Image

from modelio.errors import ModelioError, ModelioWarning
from modelio.infer.images import decode
from modelio.infer.images.decode import page_count, read_pixels
from modelio.infer.images.geometry import MAX_IMAGE_PIXELS

GREY = np.arange(256, dtype="uint8").reshape(16, 16)
pytestmark = pytest.mark.filterwarnings("error::modelio.errors.ModelioWarning")


def saved(tmp_path, array, name="a.tif", **options):
    Image.fromarray(array).save(tmp_path / name, **options)
    return tmp_path / name


@pytest.mark.parametrize(
    ("values", "name"),
    [
        (GREY / np.float32(255), "a.tif"),
        (GREY / np.float32(255), "a.pfm"),
        (GREY.astype("<u2") * 257, "a.tif"),
        ((GREY.astype("u2") * 257).astype(">u2"), "a.tif"),
        (GREY.astype("u2") * 257, "a.pgm"),
    ],
)
def test_samples_with_a_usual_range_are_scaled_to_it(tmp_path, values, name):
    assert np.array_equal(read_pixels(saved(tmp_path, values, name), 1)[..., 0], GREY)


@pytest.mark.parametrize(("dtype", "white"), [("f4", 255), ("i4", 255), ("i4", 65535), ("f4", 65535)])
def test_a_range_that_had_to_be_chosen_is_named(tmp_path, dtype, white):
    with pytest.warns(ModelioWarning, match=f"so {white} is taken for white"):
        pixels = read_pixels(saved(tmp_path, GREY.astype(dtype) * (white // 255)), 1)
    assert np.array_equal(pixels[..., 0], GREY)


@pytest.mark.parametrize("value", [-1000, 1e6, np.nan])
def test_values_that_are_not_grey_levels_are_refused(tmp_path, value):
    with pytest.raises(ModelioError, match="a.tif run from .* not grey levels"):
        read_pixels(saved(tmp_path, np.float32([[0, value]])))


def test_bytes_in_a_16_bit_file_are_not_made_black_silently(tmp_path):
    with pytest.warns(ModelioWarning, match="all but black"):
        read_pixels(saved(tmp_path, GREY.astype("u2"), "a.png"))


def test_a_tiff_whose_white_is_zero(tmp_path):
    path = saved(tmp_path, GREY.astype("u2") * 257, tiffinfo={262: 0})
    assert np.array_equal(read_pixels(path, 1)[..., 0], 255 - GREY)


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png"])
def test_pages_can_be_chosen_and_are_not_dropped_silently(tmp_path, name):
    path = saved(tmp_path, GREY, name, save_all=True, append_images=[Image.fromarray(GREY.T), Image.fromarray(~GREY)])
    assert page_count(path) == (3 if name == "a.tif" else 1)
    assert np.array_equal(read_pixels(path, 1, page=1)[..., 0], GREY.T)
    with pytest.warns(ModelioWarning, match="3 pages"):
        assert np.array_equal(read_pixels(path, 1)[..., 0], GREY)
    with pytest.raises(ModelioError, match="no page 3"):
        read_pixels(path, page=3)


def test_a_thumbnail_is_not_a_page(tmp_path):
    thumbnail = Image.fromarray(GREY[::4, ::4])
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    assert page_count(saved(tmp_path, GREY, save_all=True, append_images=[thumbnail])) == 1


@pytest.mark.parametrize("pillow_checks", [True, False])
def test_the_limit_on_size_is_exact(tmp_path, monkeypatch, pillow_checks):
    assert MAX_IMAGE_PIXELS == 2 * Image.MAX_IMAGE_PIXELS
    monkeypatch.setattr(decode, "MAX_IMAGE_PIXELS", 256)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 128 if pillow_checks else None)
    with warnings.catch_warnings(record=True) as shown:
        warnings.resetwarnings()
        assert read_pixels(saved(tmp_path, GREY)).shape == (16, 16, 3) and not shown
    with pytest.raises(ModelioError, match="a.png: the limit for an image is 256 pixels"):
        read_pixels(saved(tmp_path, np.zeros((1, 257), "uint8"), "a.png"))


@pytest.mark.filterwarnings("ignore")
def test_a_cut_tiff_is_read_or_named(tmp_path):
    whole = saved(tmp_path, GREY, save_all=True, append_images=[Image.fromarray(GREY.T)]).read_bytes()
    for length in range(4, len(whole), 7):
        (tmp_path / "cut.tif").write_bytes(whole[:length])
        try:
            assert np.array_equal(read_pixels(tmp_path / "cut.tif", 1, page=1)[..., 0], GREY.T)
        except ModelioError as error:
            assert "cut.tif" in str(error)


@pytest.mark.parametrize("source", [np.zeros((1, 3, 4, 4), "uint8"), np.zeros((4, 4, 3), "float32"), [1], b"a.png"])
def test_what_is_not_an_image_is_refused(source):
    with pytest.raises(ModelioError, match="An image is"):
        read_pixels(source)

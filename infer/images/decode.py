"""Decodes image files."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from modelio.errors import FormatError, ModelioError, ModelioWarning
from modelio.infer.images.geometry import MAX_IMAGE_PIXELS

if TYPE_CHECKING:
    from PIL.Image import Image

ImageSource: TypeAlias = "str | os.PathLike[str] | np.ndarray | Image"

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SUBFILE_TYPE, _BITS_PER_SAMPLE, _PHOTOMETRIC = 254, 258, 262  # TIFF tags
_THUMBNAIL_OR_MASK = 0b101
_OVERSHOOT = 0.05  # of the range; resampling leaves floats a little outside it
_MAX_PAGES = 2000  # Pillow reaches a page through all that come before it


def name_of(source: ImageSource) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"


def page_count(path: Path) -> int:
    """The pages of a TIFF file; 1 for any other image, even an animation."""
    with _opened(path) as image:
        return len(_pages(image, path)) if image.format == "TIFF" else 1


def read_pixels(source: ImageSource, channels: int = 3, page: int | None = None) -> np.ndarray:
    """Height x width x channels in 0..255, upright, with any transparency laid over white."""
    from PIL import Image

    if isinstance(source, np.ndarray):
        source = _from_array(source)
    if isinstance(source, Image.Image):
        if page:
            raise ModelioError("Only an image file has pages.")
        return _pixels(source, channels, name_of(source))
    if not isinstance(source, str | os.PathLike):
        raise ModelioError(f"An image is a path, a Pillow image or an array, not a {type(source).__name__}.")
    path = Path(source)
    with _opened(path) as image:
        pages = _pages(image, path)
        if page is None and len(pages) > 1:
            message = f"{path} has {len(pages)} pages, and only the first is used. Choose one with --page (page=)."
            warnings.warn(message, ModelioWarning, stacklevel=1)
        if page is not None and page not in range(len(pages)):
            raise ModelioError(f"{path} has no page {page!r}: its {len(pages)} page(s) are numbered from 0.")
        image.seek(pages[int(page or 0)])
        return _pixels(image, channels, str(path))


@contextmanager
def _opened(path: Path) -> Iterator[Image]:
    from PIL import Image, UnidentifiedImageError

    # Pillow warns from half our limit. catch_warnings is not safe in threads, and the caller's filters come first.
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, append=True)
    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except FileNotFoundError:
        raise FormatError(f"{path} does not exist.") from None
    except UnidentifiedImageError:
        with open(path, "rb") as file:
            if file.read(4) in _TIFF_STARTS:
                cause = "is a damaged TIFF file, or has samples that modelio cannot read, such as colours in floats"
                raise FormatError(f"{path} {cause}. Save it with 8 or 16 bits, or feed an array.") from None
        raise FormatError(f"{path} is not an image, .npy or .npz file.") from None
    except Image.DecompressionBombError:
        raise _too_large(str(path)) from None
    except (
        OSError,
        ValueError,
        SyntaxError,
        EOFError,
        TypeError,
        KeyError,
        IndexError,
    ) as error:  # Pillow's, on damage
        raise FormatError(f"Cannot read the image {path}: {error}.") from None


def _too_large(name: str) -> FormatError:
    return FormatError(f"Cannot read {name}: the limit for an image is {MAX_IMAGE_PIXELS:,} pixels. Shrink or cut it.")


def _pages(image: Image, path: Path) -> Sequence[int]:
    """The frames that are pages. A camera's previews and a scanner's thumbnails are not."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return [0]
    if image.format != "TIFF":
        return range(getattr(image, "n_frames", 1))
    status = path.stat()
    return _tiff_pages(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@functools.lru_cache(maxsize=64)  # each page is read by opening the file anew
def _tiff_pages(path: Path, _version: tuple[int, ...]) -> Sequence[int]:
    pages: list[int] = []
    with _opened(path) as image:
        for frame in range(_MAX_PAGES + 1):
            try:
                image.seek(frame)
            except EOFError:
                return pages or [0]
            if not _tiff_tag(image, _SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK:
                pages.append(frame)
    raise FormatError(f"{path} has more than {_MAX_PAGES:,} pages, which is the limit. Split it.")


def _tiff_tag(image: Image, tag: int, default: int) -> int:
    return int(np.ravel(getattr(image, "tag_v2", {}).get(tag, default))[0])


def _from_array(array: np.ndarray) -> Image:
    from PIL import Image

    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.dtype != np.uint8 or not (array.ndim == 2 or array.shape[2:] in ((3,), (4,))):
        raise ModelioError(
            f"An image is a uint8 array of height x width, with or without an axis of RGB or RGBA, but this is "
            f"{array.dtype} {list(array.shape)}. `run` takes a tensor that is already prepared."
        )
    return Image.fromarray(array)


def _pixels(opened: Image, channels: int, name: str) -> np.ndarray:
    from PIL import Image, ImageOps

    if opened.width * opened.height > MAX_IMAGE_PIXELS:
        raise _too_large(name)
    if not opened.width * opened.height:
        raise ModelioError(f"Cannot read {name}: it has no pixels.")
    image = ImageOps.exif_transpose(opened)
    if image.mode[0] in "IF":  # more than 8 bits, which convert() would clip
        values = np.asarray(image)
        grey = (np.clip(values / np.float32(_white_level(opened, values, name) / 255), 0, 255)).round().astype("uint8")
        white_is_zero = _tiff_tag(opened, _PHOTOMETRIC, 1) == 0
        image = Image.fromarray(255 - grey if white_is_zero else grey)
    if image.has_transparency_data and channels != 4:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    pixels = np.asarray(image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels]))
    return pixels.reshape(*pixels.shape[:2], channels)


def _white_level(image: Image, values: np.ndarray, name: str) -> int:
    """The value of white. Floats and 32-bit or signed integers have no range of their own, so the values choose one."""
    low, high = float(values.min()), float(values.max())
    found = f"The values in {name} run from {low:g} to {high:g}"
    if image.mode.startswith("I;16") or image.format == "PPM" and image.mode == "I":
        white = 2 ** _tiff_tag(image, _BITS_PER_SAMPLE, 16) - 1
        if 0 < high * 255 <= white:
            warnings.warn(f"{found}, out of {white}, so it is all but black.", ModelioWarning, stacklevel=1)
        return int(white)
    for white in (1, 255, 65535):
        if low >= -_OVERSHOOT * max(high, 1) and high <= (1 + _OVERSHOOT) * white:
            if white > 1 or image.mode != "F":
                warnings.warn(f"{found}, so {white} is taken for white.", ModelioWarning, stacklevel=1)
            return white
    raise FormatError(f"{found}, which are not grey levels. Scale them to 0..1, or feed an array.")

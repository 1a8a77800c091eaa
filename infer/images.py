"""An image file as a model's input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from modelio import dtypes
from modelio.errors import FormatError, ModelioError
from modelio.program import TensorSpec


@dataclass(frozen=True)
class ImageOptions:
    """Pixels are scaled to 0..1 for a float input, and then `(pixel - mean) / std` is taken per channel."""

    resize: tuple[int, int] | None = None  # height, width; by default the model's fixed size, if it has one
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    channel_order: str = "rgb"


def read_pixels(path: Path, channels: int = 3) -> np.ndarray:
    """Height x width x channels in 0..255, upright, with any transparency laid over white."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with Image.open(path, formats=("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM")) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I"):  # 16 bits, which convert() would clip
                image = Image.fromarray((np.clip(np.asarray(image), 0, 65535) / 257).round().astype("uint8"))
            if image.has_transparency_data and channels != 4:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            pixels = np.asarray(image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels]))
    except FileNotFoundError:
        raise FormatError(f"{path} does not exist.") from None
    except UnidentifiedImageError:
        raise FormatError(f"{path} is not an image, .npy or .npz file.") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise FormatError(f"Cannot read the image {path}: {error}.") from None
    return pixels.reshape(*pixels.shape[:2], channels)


def read_image(path: Path, spec: TensorSpec, options: ImageOptions) -> np.ndarray:
    """A batch of one image, in the layout that the input's shape shows."""
    from PIL import Image

    if len(spec.shape) != 4:
        raise ModelioError(f"Input {spec.name!r} has rank {len(spec.shape)}, so the image {path} cannot feed it.")
    channels_last = spec.shape[1] not in (1, 3, 4) and spec.shape[3] in (1, 3, 4)
    channels, height, width = (spec.shape[n] for n in ((3, 1, 2) if channels_last else (1, 2, 3)))
    channels = 3 if channels < 0 else channels
    if channels not in (1, 3, 4):
        raise ModelioError(f"Input {spec.name!r} has {channels} channels, so the image {path} cannot feed it.")
    pixels = read_pixels(path, channels)
    size = options.resize or _fitted(pixels.shape[0], pixels.shape[1], height, width)
    if size != pixels.shape[:2]:
        image = Image.fromarray(pixels[..., 0] if channels == 1 else pixels)
        pixels = np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR)).reshape(*size, channels)
    if options.channel_order == "bgr" and channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    for name, values in (("mean", options.mean), ("std", options.std)):
        if len(values) not in (1, channels):
            raise ModelioError(f"--{name} has {len(values)} values, but input {spec.name!r} has {channels} channels.")
    scaled = pixels / np.float32(255) if dtypes.is_float(spec.dtype) else pixels
    batch = ((scaled - np.array(options.mean, "float32")) / np.array(options.std, "float32"))[None]
    return batch if channels_last else batch.transpose(0, 3, 1, 2)


def _fitted(rows: int, columns: int, height: int, width: int) -> tuple[int, int]:
    """The model's fixed sizes; a dynamic one keeps the image's proportions."""
    if height < 0 and width < 0:
        return rows, columns
    return (
        height if height > 0 else max(round(rows * width / columns), 1),
        width if width > 0 else max(round(columns * height / rows), 1),
    )

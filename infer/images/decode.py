"""Decodes image files."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from modelio.errors import FormatError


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

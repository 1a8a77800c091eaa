"""Draws results over their image."""

from __future__ import annotations

import colorsys
import itertools
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from modelio.errors import ModelioWarning

_SMALLEST = 320  # an image whose long side is shorter is enlarged, to have room for text
_LONGEST_TEXT = 200
_LONGEST_LEGEND = 20
# Pillow's own font has only Latin letters. It looks for these where each system keeps its fonts.
_WIDER_FONTS = (
    """NotoSansCJK-Regular.ttc NotoSansCJKsc-Regular.otf wqy-microhei.ttc wqy-zenhei.ttc msyh.ttc simsun.ttc
    malgun.ttf PingFang.ttc DroidSansFallbackFull.ttf DejaVuSans.ttf arial.ttf""".split()
    + ["Arial Unicode.ttf"]
)

Point = tuple[float, float]
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


def _colour(index: int) -> tuple[int, int, int]:
    """Steps of the golden angle keep neighbouring classes apart."""
    red, green, blue = (round(255 * share) for share in colorsys.hsv_to_rgb(index * 0.381966 % 1, 0.85, 0.8))
    return red, green, blue


class Canvas:
    """Positions are in the image's own pixels, and a colour is the number of a class."""

    def __init__(self, pixels: np.ndarray) -> None:
        self._zoom = math.ceil(_SMALLEST / max(pixels.shape[:2]))
        self.image = self._enlarged(pixels)
        self._pen = ImageDraw.Draw(self.image)
        self._thickness = max(2, round(max(self.image.size) / 600))
        self._text_size = max(14, round(max(self.image.size) / 60))
        self._fonts: list[Font] = [ImageFont.load_default(self._text_size)]
        self._has_wider_fonts = False

    def outline(self, coordinates: Sequence[float], colour: int, text: str = "") -> None:
        """`coordinates` are x and y in turn: of a polygon's corners, or of two corners of an upright box."""
        points = [self._at(point) for point in zip(coordinates[::2], coordinates[1::2])]
        if len(points) == 2:
            (left, top), (right, bottom) = points
            points = [(left, top), (right, top), (right, bottom), (left, bottom)]
        self._pen.line([*points, *points[:2]], _colour(colour), self._thickness, joint="curve")
        if text:
            x, y = min(points, key=lambda point: (point[1], point[0]))
            self._tag(text, (x, max(y - self._line_height, 0)), colour)

    def line(self, start: Point, end: Point, colour: int) -> None:
        self._pen.line([self._at(start), self._at(end)], _colour(colour), self._thickness)

    def dot(self, point: Point, colour: int) -> None:
        (x, y), radius = self._at(point), 2 * self._thickness
        self._pen.ellipse([x - radius, y - radius, x + radius, y + radius], _colour(colour), "white")

    def tint(self, colours: np.ndarray, corner: tuple[int, int] = (0, 0)) -> None:
        """Half covers each pixel with its colour, unless that is negative."""
        if colours.size:
            present, places = np.unique(colours, return_inverse=True)
            palette = np.array([(*_colour(index), 128 if index >= 0 else 0) for index in present.tolist()], "uint8")
            layer = self._enlarged(palette[places.reshape(colours.shape)])
            self.image.paste(layer.convert("RGB"), (corner[0] * self._zoom, corner[1] * self._zoom), layer)

    def legend(self, names: Mapping[int, str]) -> None:
        for row, (colour, name) in enumerate(itertools.islice(names.items(), _LONGEST_LEGEND)):
            self._tag(name, (0, row * self._line_height), colour)

    def caption(self, lines: Sequence[str]) -> None:
        """Adds the lines below the image."""
        written = [self._writable(line) for line in lines]
        width = max(self.image.width, *(math.ceil(font.getlength(text)) + 8 for text, font in written))
        top = self.image.height
        taller = Image.new("RGB", (width, top + len(lines) * self._line_height + 4), "white")
        taller.paste(self.image)
        self.image, self._pen = taller, ImageDraw.Draw(taller)
        for row, (text, font) in enumerate(written):
            self._pen.text((4, top + 2 + row * self._line_height), text, "black", font)

    @property
    def _line_height(self) -> int:
        return round(self._text_size * 1.35)

    def _at(self, point: Point) -> Point:
        return point[0] * self._zoom, point[1] * self._zoom

    def _enlarged(self, pixels: np.ndarray) -> Image.Image:
        return Image.fromarray(pixels.repeat(self._zoom, 0).repeat(self._zoom, 1))

    def _tag(self, text: str, corner: Point, colour: int) -> None:
        text, font = self._writable(text)
        width = font.getlength(text) + 4
        x, y = max(min(corner[0], self.image.width - width), 0), corner[1]
        self._pen.rectangle([x, y, x + width, y + self._line_height], _colour(colour))
        self._pen.text((x + 2, y), text, "white", font)

    def _writable(self, text: str) -> tuple[str, Font]:
        """The text and a font that has its letters; failing that, the text with their codes."""
        text = re.sub(r"\s", " ", text[:_LONGEST_TEXT])
        if text.isascii():
            return text, self._fonts[0]
        if not self._has_wider_fonts:
            self._has_wider_fonts = True
            for name in _WIDER_FONTS:
                with suppress(OSError):
                    self._fonts.append(ImageFont.truetype(name, self._text_size))
        if font := next((font for font in self._fonts if _has_letters(font, text)), None):
            return text, font
        message = "No font here has some of the letters to draw, so their codes are shown. Install Noto Sans CJK."
        warnings.warn(message, ModelioWarning, stacklevel=1)
        return text.encode("ascii", "backslashreplace").decode(), self._fonts[0]


def _has_letters(font: Font, text: str) -> bool:
    """A font draws every letter that it lacks alike."""
    if not isinstance(font, ImageFont.FreeTypeFont):
        return False
    lacking = bytes(font.getmask("\U0010ffff"))
    return all(bytes(font.getmask(letter)) != lacking for letter in set(text) if not letter.isascii())

"""The steps in the model.yml of PaddleX 1 and 2. The two give some names different meanings."""

from __future__ import annotations

import math

import numpy as np

from modelio.errors import UnsupportedError
from modelio.formats.yml import Yml
from modelio.infer.images import steps
from modelio.infer.images.recipes.recipe import IMAGENET_MEAN, IMAGENET_STD, Recipe
from modelio.infer.images.settings import Setting, choice, flag, length, method, number, numbers, pair


def old_paddlex_recipe(yml: Yml) -> Recipe:
    version = str(yml.get("version"))
    if yml.get("BatchTransforms") is not None or not version.startswith(("1.", "2.")):
        raise UnsupportedError(f"{yml.path} is not of PaddleX 1 or 2: its version is {version[:20]}.")
    return PaddleX1Recipe(yml) if version.startswith("1.") else PaddleX2Recipe(yml)


class _OldPaddleXRecipe(Recipe):
    methods = {
        "Resize": "resize",
        "ResizeByShort": "resize_by_short",
        "ResizeByLong": "resize_by_long",
        "CenterCrop": "crop",
        "Padding": "pad",
        "Normalize": "normalize",
    }
    _mean, _std = IMAGENET_MEAN, IMAGENET_STD

    def resize_by_long(self, long_size: Setting = 256, interp: Setting = "linear") -> None:
        self._add(steps.fit_sides, long=length(long_size), method=method(interp))

    def crop(self, crop_size: Setting = 224) -> None:
        self._add(steps.crop, size=(length(crop_size), length(crop_size)))

    def normalize(
        self, mean: Setting = None, std: Setting = None, min_val: Setting = 0, max_val: Setting = 255
    ) -> None:
        """`((pixel - min_val) / (max_val - min_val) - mean) / std`"""
        lowest = np.array(numbers(min_val))
        span = numbers(max_val) - lowest
        shifted = (lowest + span * numbers(mean or self._mean)) / 255
        self._normalize(shifted.tolist(), (span * numbers(std or self._std) / 255).tolist())

    def _fit_short(self, short_size: Setting, max_size: Setting, how: str, one_factor: bool) -> None:
        long = length(max_size) if number(max_size) > 0 else math.inf
        self._add(steps.fit_short, short=length(short_size), long=long, method=how, one_factor=one_factor)


class PaddleX1Recipe(_OldPaddleXRecipe):
    """Sizes are width, then height."""

    def __init__(self, yml: Yml) -> None:
        super().__init__(yml)
        self._kind = choice(yml.get("_Attributes", "model_type"), "classifier", "detector", "segmenter")
        self.channel_order = choice(yml.get("TransformsMode") or "rgb", "rgb", "bgr")
        if self._kind == "segmenter":
            self._mean = self._std = (0.5, 0.5, 0.5)
        self.steps.append(steps.as_paddlex_1)

    def resize(self, target_size: Setting = 608, interp: Setting = "linear") -> None:
        self._add(steps.resize, size=pair(target_size)[::-1], method=method(interp))

    def resize_by_short(self, short_size: Setting = None, max_size: Setting = None) -> None:
        short, long = (256, -1) if self._kind == "classifier" else (800, 1333)
        how = "nearest" if self._kind == "segmenter" else "linear"
        self._fit_short(short_size or short, max_size or long, how, one_factor=True)

    def pad(self, target_size: Setting = None, coarsest_stride: Setting = 1, im_padding_value: Setting = 127.5) -> None:
        if self._kind == "segmenter":
            self._add(steps.pad_at_least, size=pair(target_size)[::-1], fill=numbers(im_padding_value))
        elif target_size:
            self._add(steps.pad, size=pair(target_size)[::-1])
        else:
            self._add(steps.pad_to_multiple, multiple=length(coarsest_stride))


class PaddleX2Recipe(_OldPaddleXRecipe):
    """Sizes are height, then width."""

    def __init__(self, yml: Yml) -> None:
        super().__init__(yml)
        model = str(yml.get("Model"))
        has_pyramid = model.endswith("RCNN") and flag(yml.get("_init_params", "with_fpn") or "true")
        self._pads_to_stride = has_pyramid or model == "PicoDet"

    def finish(self) -> None:
        if self._pads_to_stride:
            self._add(steps.pad_to_multiple, multiple=32)

    def resize(self, target_size: Setting, interp: Setting = "linear", keep_ratio: Setting = "false") -> None:
        self._add(steps.fit_box if flag(keep_ratio) else steps.resize, size=pair(target_size), method=method(interp))

    def resize_by_short(self, short_size: Setting = 256, max_size: Setting = -1, interp: Setting = "linear") -> None:
        self._fit_short(short_size, max_size, method(interp), one_factor=False)

    def pad(
        self,
        target_size: Setting = None,
        pad_mode: Setting = "0",
        im_padding_value: Setting = 127.5,
        size_divisor: Setting = 32,
    ) -> None:
        fill, centered = numbers(im_padding_value), choice(pad_mode, "0", "1") == "1"
        if target_size:
            self._add(steps.pad, size=pair(target_size), fill=fill, centered=centered)
        else:
            self._add(steps.pad_to_multiple, multiple=length(size_divisor), fill=fill, centered=centered)

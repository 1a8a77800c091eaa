"""The steps of PaddleClas and PaddleOCR, and of PaddleX's models from them."""

from __future__ import annotations

import re

from modelio.infer.images import steps
from modelio.infer.images.recipes.recipe import IMAGENET_MEAN, IMAGENET_STD, Recipe
from modelio.infer.images.settings import Setting, choice, flag, length, method, number, numbers, pair

_LABEL_STEPS = "KeepKeys DetLabelEncode CTCLabelEncode MultiLabelEncode ClsLabelEncode TableLabelEncode TableBoxEncode"


class ClassificationRecipe(Recipe):
    methods = {
        "DecodeImage": "decode",
        "ResizeImage": "resize",
        "CropImage": "crop",
        "NormalizeImage": "normalize",
        "DetResizeForTest": "resize_page",
        "RecResizeImg": "resize_line",
        "ClsResizeImg": "resize_line_within",
        "ResizeTableImage": "resize_table",
        "PaddingTableImage": "pad_table",
        **dict.fromkeys(["ToCHWImage", *_LABEL_STEPS.split()], "nothing"),
    }

    def decode(self, img_mode: Setting = "rgb", to_rgb: Setting = "true", backend: Setting = "cv2") -> None:
        choice(backend, "cv2", "pil")  # which decode alike
        if choice(img_mode, "rgb", "bgr") == "bgr" or not flag(to_rgb):
            self.channel_order = "bgr"

    def resize(
        self,
        size: Setting = None,
        resize_short: Setting = 0,
        interpolation: Setting = "linear",
        backend: Setting = "cv2",
    ) -> None:
        if number(resize_short) > 0:
            self._add(steps.fit_sides, short=length(resize_short), method=method(interpolation, backend))
        elif size is None:
            raise ValueError("size or resize_short is missing")
        else:
            self._add(steps.resize, size=pair(size)[::-1], method=method(interpolation, backend))

    def crop(self, size: Setting = 224) -> None:
        self._add(steps.crop, size=pair(size)[::-1])

    def normalize(self, mean: Setting = IMAGENET_MEAN, std: Setting = IMAGENET_STD, scale: Setting = 1 / 255) -> None:
        self._normalize(mean, std, number(scale))

    def resize_page(
        self,
        image_shape: Setting = None,
        keep_ratio: Setting = "false",
        limit_side_len: Setting = None,
        limit_type: Setting = None,
        resize_long: Setting = None,
    ) -> None:
        if image_shape:
            self._add(steps.stretch_page, size=pair(numbers(image_shape)[-2:]), keep_ratio=flag(keep_ratio))
            self.revision = 1
        elif resize_long and not limit_side_len and not self._paddlex_model:
            self._add(steps.fit_page, limit=length(resize_long), kind="coarse")
        else:
            limit, kind = 736, "min"
            if family := re.fullmatch(r"PP-OCRv\d_(mobile|server|medium|small|tiny)_det", self._paddlex_model):
                limit, kind = 960, "max"
                if family[1] not in ("mobile", "server"):
                    self.revision = 1
            kind = choice(limit_type or kind, "max", "min", "resize_long")
            self._add(steps.fit_page, limit=length(limit_side_len or resize_long or limit), kind=kind)

    def resize_line(self, image_shape: Setting = (3, 48, 320), padding: Setting = "true") -> None:
        self._line(image_shape, flag(padding), may_grow=True)

    def resize_line_within(self, image_shape: Setting = (3, 48, 192)) -> None:
        self._line(image_shape, keeps_ratio=True, may_grow=False)

    def _line(self, image_shape: Setting, keeps_ratio: bool, may_grow: bool) -> None:
        size = pair(numbers(image_shape)[-2:])
        if keeps_ratio:
            self._add(steps.fit_line, size=size, may_grow=may_grow)
        else:
            self._add(steps.resize, size=size)
        self._normalize(0.5, 0.5)
        self._add(steps.pad_line, width=size[1])

    def resize_table(self, max_len: Setting = 488) -> None:
        self._add(steps.fit_sides, long=length(max_len))

    def pad_table(self, size: Setting = 488, pad_value: Setting = 0) -> None:
        self._add(steps.pad, size=pair(size), fill=numbers(pad_value))

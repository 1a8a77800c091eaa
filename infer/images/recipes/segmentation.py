"""The steps of PaddleSeg, and of PaddleX's models from it."""

from __future__ import annotations

import math

from modelio.infer.images import steps
from modelio.infer.images.recipes.recipe import Recipe
from modelio.infer.images.settings import Setting, flag, length, method, numbers, pair

_ANOMALY_DETECTOR = "STFPM"  # PaddleX prepares its images with PaddleSeg's defaults


class SegmentationRecipe(Recipe):
    methods = {
        "Resize": "resize",
        "ResizeByLong": "resize_by_long",
        "ResizeByShort": "resize_by_short",
        "LimitLong": "limit_long",
        "Padding": "pad",
        "Normalize": "normalize",
    }

    def resize(
        self,
        target_size: Setting = None,
        keep_ratio: Setting = None,
        size_divisor: Setting = None,
        interp: Setting = "linear",
    ) -> None:
        if self._paddlex_model == _ANOMALY_DETECTOR or self._paddlex_model and target_size is None:
            self.revision = 1
        if self._paddlex_model in ("", _ANOMALY_DETECTOR):
            target_size, keep_ratio, size_divisor = target_size or 512, keep_ratio or "false", size_divisor or 1
        else:
            target_size, keep_ratio, size_divisor = target_size or -1, keep_ratio or "true", size_divisor or 32
        if set(numbers(target_size)) == {-1}:
            return
        size, multiple = pair(target_size)[::-1], length(size_divisor)
        if flag(keep_ratio):
            self._add(steps.fit_sides, short=min(size), long=max(size), method=method(interp), multiple=multiple)
        else:
            self._add(steps.resize, size=[math.ceil(n / multiple) * multiple for n in size], method=method(interp))

    def resize_by_long(self, long_size: Setting) -> None:
        self._add(steps.fit_sides, long=length(long_size))

    def resize_by_short(self, short_size: Setting, max_size: Setting = 1e10) -> None:
        self._add(steps.fit_sides, short=length(short_size), long=length(max_size))

    def limit_long(self, max_long: Setting = 1e10, min_long: Setting = 1) -> None:
        self._add(steps.limit_long, least=length(min_long), most=length(max_long))

    def pad(self, target_size: Setting, im_padding_value: Setting = 127.5) -> None:
        self._add(steps.pad, size=pair(target_size)[::-1], fill=numbers(im_padding_value))

    def normalize(self, mean: Setting = 0.5, std: Setting = 0.5) -> None:
        self._normalize(mean, std)

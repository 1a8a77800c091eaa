"""The steps of PaddleDetection, and of PaddleX's models from it."""

from __future__ import annotations

from modelio.infer.images import steps
from modelio.infer.images.recipes.recipe import IMAGENET_MEAN, IMAGENET_STD, Recipe
from modelio.infer.images.settings import Setting, choice, flag, length, method, number, numbers, pair
from modelio.infer.images.steps import Normalize


class DetectionRecipe(Recipe):
    methods = {
        "Resize": "resize",
        "NormalizeImage": "normalize",
        "Normalize": "normalize",
        "Permute": "permute",
        "PadStride": "pad_stride",
        "Pad": "pad",
        "LetterBoxResize": "letterbox",
        "WarpAffine": "warp",
        "TopDownEvalAffine": "warp_person",
        "EvalAffine": "warp_short_side",
    }

    def resize(
        self,
        target_size: Setting,
        keep_ratio: Setting = None,
        interp: Setting = None,
        max_size: Setting = None,
        image_shape: Setting = None,
    ) -> None:
        size, how = pair(target_size), method(interp or ("cubic" if self._paddlex_model else "linear"))
        is_for_paddle_1 = max_size is not None
        if is_for_paddle_1 and number(max_size):
            self._add(steps.zoom_sides, short=min(size), long=length(max_size), method=how)
            if image_shape:
                self._add(steps.pad, size=pair(max_size))
        elif not flag(keep_ratio or ("false" if is_for_paddle_1 or self._paddlex_model else "true")):
            self._add(steps.resize, size=size, method=how)
        elif self._paddlex_model:  # which rounds the size first, and so has a factor for each axis
            self._add(steps.fit_sides, short=min(size), long=max(size), method=how)
            self.revision = 1
        else:
            self._add(steps.zoom_sides, short=min(size), long=max(size), method=how)

    def normalize(
        self,
        mean: Setting = IMAGENET_MEAN,
        std: Setting = IMAGENET_STD,
        is_scale: Setting = "true",
        norm_type: Setting = "mean_std",
    ) -> None:
        if choice(norm_type, "mean_std", "none") == "none":
            if not self._paddlex_model:  # which applies them all the same
                mean, std = 0, 1
            elif set(numbers(mean)) != {0} or set(numbers(std)) != {1}:
                self.revision = 1
        self._normalize(mean, std, 1 / 255 if flag(is_scale) else 1)

    def permute(self, to_bgr: Setting = "false") -> None:
        if flag(to_bgr):
            self._swap_channels()

    def _swap_channels(self) -> None:
        """Reads the channels in the other order, while the earlier steps still treat each colour as they did."""
        self.channel_order = self.channel_order[::-1]
        self.steps = [
            Normalize(step.mean[::-1], step.std[::-1], step.scale) if isinstance(step, Normalize) else step
            for step in self.steps
        ]

    def pad_stride(self, stride: Setting = None) -> None:
        if stride is None and self._paddlex_model:
            stride, self.revision = 32, 1
        if number(stride or 0) > 0:
            self._add(steps.pad_to_multiple, multiple=length(stride))

    def pad(self, size: Setting, fill_value: Setting = None) -> None:
        fill = numbers(fill_value or (127.5 if self._paddlex_model else 114))
        self._add(steps.pad, size=pair(size), fill=fill)

    def letterbox(self, target_size: Setting) -> None:
        self._add(steps.letterbox, size=pair(target_size))

    def warp(self, input_h: Setting = 512, input_w: Setting = 512, keep_res: Setting = None, pad: Setting = 31) -> None:
        self._swap_channels()
        if flag(keep_res or ("true" if self._paddlex_model else "false")):
            self._add(steps.warp_unscaled, mask=length(pad))
        else:
            self._add(steps.warp_long_side, size=(length(input_h), length(input_w)))

    def warp_person(self, trainsize: Setting, use_udp: Setting = "false") -> None:
        size = pair(trainsize)[::-1]
        if min(size) < 2:
            raise ValueError("trainsize is too small")
        self._add(steps.warp_person, size=size, unbiased=flag(use_udp))

    def warp_short_side(self, size: Setting) -> None:
        self._add(steps.warp_short_side, short=length(size))

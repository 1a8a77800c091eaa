"""The preprocessing steps of PaddleClas, PaddleOCR, PaddleDetection, PaddleSeg and PaddleX, as ours.

Each of their steps is a method of `Recipe`, whose parameters are its settings. Images stay height x width x
channels throughout, since the model's input shows the layout.
"""

from __future__ import annotations

import functools
import inspect
import math
import re
import reprlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from modelio.errors import FormatError, UnsupportedError
from modelio.infer.images import steps
from modelio.infer.images.resize import METHODS
from modelio.infer.images.steps import Normalize, Step
from modelio.infer.images.yml_file import is_null, section

_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_SYNONYMS = {"bilinear": "linear", "bicubic": "cubic", "lanczos4": "lanczos"}
_PIL_METHODS = {"linear": "bilinear", "cubic": "bicubic"} | {n: n for n in ("nearest", "box", "lanczos", "hamming")}
_ADVICE = "Feed an array that you prepared, or pass --ignore-yml with --resize, --mean and --std."


def _number(value: Any) -> float:
    """Also a quotient such as `1./255.`, which the toolkits pass to eval()."""
    top, slash, bottom = value.partition("/") if isinstance(value, str) else (value, "", "")
    number = float(top) / (float(bottom) if slash else 1)
    if not abs(number) < 1e30:
        raise ValueError(f"{value} is out of range")
    return number


def _numbers(value: Any) -> tuple[float, ...]:
    return tuple(map(_number, value if isinstance(value, list | tuple) and value else [value]))


def _length(value: Any) -> int:
    length = _number(value)
    if length < 1 or length != int(length):
        raise ValueError(f"{value} is not a size")
    return int(length)


def _pair(value: Any) -> steps.Size:
    sizes = [_length(size) for size in _numbers(value)]
    if len(sizes) > 2:
        raise ValueError("a size has one or two numbers")
    return sizes[0], sizes[-1]


def _choice(value: Any, *allowed: str) -> str:
    if not isinstance(value, str) or value.lower() not in allowed:
        raise ValueError(f"{reprlib.repr(value)} is not one of {', '.join(allowed)}")
    return value.lower()


def _flag(value: Any) -> bool:
    return _choice(value, "true", "yes", "on", "1", "false", "no", "off", "0") in ("true", "yes", "on", "1")


def _method(value: Any, backend: Any = "cv2") -> str:
    if _choice(backend, "cv2", "pil") == "pil":
        name = _choice(value, *_PIL_METHODS, *_SYNONYMS)
        return f"pil {_PIL_METHODS[_SYNONYMS.get(name, name)]}"
    name = _choice(value, *METHODS, *_SYNONYMS, *"01234")
    return METHODS[int(name)] if name.isdigit() else _SYNONYMS.get(name, name)


class Recipe:
    """`steps` and `channel_order`, built up as a file's steps are called. PaddleX's defaults differ in places."""

    def __init__(self, paddlex_model: str) -> None:
        self.steps: list[Step] = []
        self.channel_order = "rgb"
        self._paddlex_model = paddlex_model

    def _add(self, step: Callable[..., None], **settings: Any) -> None:
        self.steps.append(functools.partial(step, **settings))

    def _normalize(self, mean: Any, std: Any, scale: float = 1 / 255) -> None:
        if 0 in (*_numbers(std), scale):
            raise ValueError("std and scale cannot be 0")
        self.steps.append(Normalize(_numbers(mean), _numbers(std), scale))

    def nothing(self, **_: Any) -> None:
        """For steps that only arrange axes or handle training labels."""

    def decode(self, img_mode: Any = "rgb", to_rgb: Any = "true", **_: Any) -> None:
        self.channel_order = _choice(img_mode, "rgb", "bgr") if _flag(to_rgb) else "bgr"

    def resize_image(
        self, size: Any = None, resize_short: Any = 0, interpolation: Any = "linear", backend: Any = "cv2"
    ) -> None:
        if _number(resize_short) > 0:
            self._add(steps.fit_sides, short=_length(resize_short), method=_method(interpolation, backend))
        else:
            self._add(steps.resize, size=_pair(size)[::-1], method=_method(interpolation, backend))

    def crop_image(self, size: Any = 224) -> None:
        self._add(steps.crop, size=_pair(size)[::-1])

    def normalize_image(self, mean: Any = _IMAGENET[0], std: Any = _IMAGENET[1], scale: Any = 1 / 255) -> None:
        self._normalize(mean, std, _number(scale))

    def resize_page(
        self, image_shape: Any = None, limit_side_len: Any = None, limit_type: Any = None, resize_long: Any = None
    ) -> None:
        if image_shape:
            self._add(steps.resize, size=_pair(_numbers(image_shape)[-2:]))
        elif resize_long and not limit_side_len and not self._paddlex_model:
            self._add(steps.fit_page, limit=_length(resize_long), kind="coarse")
        else:
            shrinks = re.fullmatch(r"PP-OCRv\d_(mobile|server)_det", self._paddlex_model)
            kind = _choice(limit_type or ("max" if shrinks else "min"), "max", "min", "resize_long")
            self._add(
                steps.fit_page, limit=_length(limit_side_len or resize_long or (960 if shrinks else 736)), kind=kind
            )

    def resize_line(self, image_shape: Any = (3, 48, 320), padding: Any = "true", may_grow: bool = True) -> None:
        size = _pair(_numbers(image_shape)[-2:])
        if _flag(padding):
            self._add(steps.fit_line, size=size, may_grow=may_grow)
        else:
            self._add(steps.resize, size=size)
        self._normalize(0.5, 0.5)
        self._add(steps.pad_line, width=size[1])

    def resize_line_within(self, image_shape: Any = (3, 48, 192)) -> None:
        self.resize_line(image_shape, may_grow=False)

    def resize_for_detection(
        self,
        target_size: Any,
        keep_ratio: Any = None,
        interp: Any = None,
        max_size: Any = None,
        image_shape: Any = None,
    ) -> None:
        size, method = _pair(target_size), _method(interp or ("cubic" if self._paddlex_model else "linear"))
        if max_size and _number(max_size):  # as PaddleDetection wrote it for Paddle 1.x
            self._add(steps.zoom_sides, short=min(size), long=_length(max_size), method=method)
            if image_shape:
                self._add(steps.pad, size=_pair(max_size))
        elif _flag(keep_ratio) if keep_ratio else not (max_size or self._paddlex_model):
            self._add(steps.zoom_sides, short=min(size), long=max(size), method=method)
        else:
            self._add(steps.resize, size=size, method=method)

    def normalize_for_detection(
        self, mean: Any = _IMAGENET[0], std: Any = _IMAGENET[1], is_scale: Any = "true", norm_type: Any = "mean_std"
    ) -> None:
        mean, std = (0, 1) if _choice(norm_type, "mean_std", "none") == "none" else (mean, std)
        self._normalize(mean, std, 1 / 255 if _flag(is_scale) else 1)

    def permute(self, to_bgr: Any = "false") -> None:
        if _flag(to_bgr):  # the earlier steps saw RGB
            self.channel_order = "bgr"
            self.steps = [
                Normalize(step.mean[::-1], step.std[::-1], step.scale) if isinstance(step, Normalize) else step
                for step in self.steps
            ]

    def pad_stride(self, stride: Any = 0) -> None:
        if _number(stride) > 0:
            self._add(steps.pad_to_multiple, multiple=_length(stride))

    def pad(self, size: Any, fill_value: Any = None) -> None:
        fill = _numbers(fill_value or (127.5 if self._paddlex_model else 114))
        self._add(steps.pad, size=_pair(size), fill=fill)

    def letterbox(self, target_size: Any) -> None:
        self._add(steps.letterbox, size=_pair(target_size))

    def resize_for_segmentation(
        self, target_size: Any = 512, keep_ratio: Any = None, size_divisor: Any = None, interp: Any = "linear"
    ) -> None:
        if _numbers(target_size) == (-1,):
            return
        size, multiple = _pair(target_size)[::-1], _length(size_divisor or (32 if self._paddlex_model else 1))
        if _flag(keep_ratio) if keep_ratio else self._paddlex_model:
            self._add(steps.fit_sides, short=min(size), long=max(size), method=_method(interp), multiple=multiple)
        else:
            self._add(steps.resize, size=[math.ceil(n / multiple) * multiple for n in size], method=_method(interp))

    def resize_by_long(self, long_size: Any) -> None:
        self._add(steps.fit_sides, long=_length(long_size))

    def resize_by_short(self, short_size: Any, max_size: Any = 1e10) -> None:
        self._add(steps.fit_sides, short=_length(short_size), long=_number(max_size))

    def normalize_for_segmentation(self, mean: Any = 0.5, std: Any = 0.5) -> None:
        self._normalize(mean, std)


_Table = dict[str, Callable[..., None]]
_LABEL_STEPS = "KeepKeys DetLabelEncode CTCLabelEncode MultiLabelEncode ClsLabelEncode".split()
# Where a file lists its steps -> what each name means there.
_TABLES: dict[tuple[str, ...], _Table] = {
    ("PreProcess", "transform_ops"): {
        "DecodeImage": Recipe.decode,
        "ResizeImage": Recipe.resize_image,
        "CropImage": Recipe.crop_image,
        "NormalizeImage": Recipe.normalize_image,
        "DetResizeForTest": Recipe.resize_page,
        "RecResizeImg": Recipe.resize_line,
        "ClsResizeImg": Recipe.resize_line_within,
        **dict.fromkeys(["ToCHWImage", *_LABEL_STEPS], Recipe.nothing),
    },
    ("Preprocess",): {
        "Resize": Recipe.resize_for_detection,
        "NormalizeImage": Recipe.normalize_for_detection,
        "Normalize": Recipe.normalize_for_detection,
        "Permute": Recipe.permute,
        "PadStride": Recipe.pad_stride,
        "Pad": Recipe.pad,
        "LetterBoxResize": Recipe.letterbox,
    },
    ("Deploy", "transforms"): {
        "Resize": Recipe.resize_for_segmentation,
        "ResizeByLong": Recipe.resize_by_long,
        "ResizeByShort": Recipe.resize_by_short,
        "Normalize": Recipe.normalize_for_segmentation,
    },
}
# Settings that do not change the pixels, and others at the one value that doesn't.
_WITHOUT_EFFECT = set(
    "order channel_first is_channel_first return_numpy eval_mode infer_mode character_dict_path".split()
)
_NEUTRAL = {"channel_num": "3", "output_fp16": "false", "use_cv2": "true", "keep_ratio": "false"}


def recipe_of(content: dict[str, Any], path: Path) -> Recipe | None:
    """None if the file lists no preprocessing."""
    name = section(content, "Global", "model_name")
    recipe = Recipe(name if isinstance(name, str) else "")
    for keys, table in _TABLES.items():
        if (entries := section(content, *keys)) is not None:
            if not isinstance(entries, list):
                raise FormatError(f"{path}: {'.'.join(keys)} must be a list of steps.")
            named = [_name_and_settings(entry, path) for entry in entries]
            if unknown := list(dict.fromkeys(name for name, _ in named if name not in table)):
                raise UnsupportedError(f"{path} has preprocessing that modelio lacks: {', '.join(unknown)}. {_ADVICE}")
            for name, settings in named:
                _call(table[name], recipe, settings, f"{path}: step {name}")
            return recipe
    if key := next((key for key in content if "preprocess" in key.lower() and section(content, key)), None):
        raise UnsupportedError(f"{path} has a section {key} in a form that modelio does not know. {_ADVICE}")
    return None


def _name_and_settings(entry: Any, path: Path) -> tuple[str, dict[str, Any]]:
    if isinstance(entry, dict) and isinstance(entry.get("type"), str):
        return entry["type"], {key: value for key, value in entry.items() if key != "type"}
    if isinstance(entry, dict) and len(entry) == 1:
        ((name, settings),) = entry.items()
        if isinstance(settings, dict) or is_null(settings):
            return name, {} if is_null(settings) else settings
    raise FormatError(f"{path}: {reprlib.repr(entry)} is not a preprocessing step.")


def _call(method: Callable[..., None], recipe: Recipe, settings: dict[str, Any], where: str) -> None:
    taken = list(inspect.signature(method).parameters.values())[1:]
    given: dict[str, Any] = {}
    for key, value in settings.items():
        if any(parameter.name == key for parameter in taken):
            given |= {} if is_null(value) else {key: value}
        elif not (
            taken[-1].kind is inspect.Parameter.VAR_KEYWORD
            or key in _WITHOUT_EFFECT
            or is_null(value)
            or (isinstance(value, str) and value.lower() == _NEUTRAL.get(key))
        ):
            raise UnsupportedError(f"{where} has a setting that modelio lacks: {key}: {reprlib.repr(value)}. {_ADVICE}")
    try:
        method(recipe, **given)
    except (TypeError, ValueError, ZeroDivisionError) as error:
        cause = "one is missing or of the wrong kind" if isinstance(error, TypeError) else error
        raise FormatError(f"{where} has bad settings {reprlib.repr(given)}: {cause}.") from None

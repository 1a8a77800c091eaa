"""From an image file to a model's feeds, as the model's yml file and the caller's options say."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from modelio.errors import ModelioError
from modelio.formats.yml import Yml, find_yml
from modelio.infer.images import steps as image_steps
from modelio.infer.images.decode import ImageSource, name_of, read_pixels
from modelio.infer.images.geometry import Geometry
from modelio.infer.images.recipes import recipe_of
from modelio.infer.images.recipes.recipe import Recipe
from modelio.infer.images.steps import Normalize, Picture, Step
from modelio.model import dtypes
from modelio.model.program import Program, TensorSpec

_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class ImageOptions:
    """Each one that is given wins over the model's yml file. `mean` and `std` apply to pixels scaled to 0..1."""

    resize: tuple[int, int] | None = None  # height, width; replaces all resizing, cropping and padding
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    channel_order: str | None = None
    ignore_yml: bool | None = None

    def __post_init__(self) -> None:
        if self.channel_order not in (None, "rgb", "bgr"):
            raise ModelioError(f"channel_order must be 'rgb' or 'bgr', but is {self.channel_order!r}.")
        for name, expected in (("resize", "(height, width)"), ("mean", "numbers"), ("std", "numbers other than 0")):
            if (value := getattr(self, name)) is not None:
                try:
                    numbers = tuple(float(number) for number in np.ravel(value))
                except (TypeError, ValueError):
                    numbers = ()
                is_bad = not numbers or not all(map(math.isfinite, numbers)) or (name == "std" and 0 in numbers)
                if is_bad or (name == "resize" and (len(numbers) > 2 or min(numbers) < 1)):
                    raise ModelioError(f"{name} must be {expected}, but is {value!r}.")
                object.__setattr__(self, name, (numbers[0], numbers[-1]) if name == "resize" else numbers)


class ImageFeeder:
    """Picklable. A call gives a batch of one image, with the inputs that describe it, such as `scale_factor`."""

    def __init__(self, inputs: Sequence[TensorSpec], options: ImageOptions, yml: Yml | None = None) -> None:
        self._inputs, self._options = list(inputs), options
        self._recipe = recipe_of(yml) if yml and not options.ignore_yml else None
        self.yml: Path | None = None  # the file that is followed
        self.digest: str | None = None  # changes with that file, and with what modelio makes of it
        if yml and self._recipe:
            self.yml, self.digest = yml.path, hashlib.sha256(yml.data).hexdigest()
            if self._recipe.revision:
                self.digest += f"+{self._recipe.revision}"

    def __call__(self, image: ImageSource, name: str | None = None, page: int | None = None) -> dict[str, np.ndarray]:
        return self.prepare(image, name, page)[0]

    def prepare(
        self, image: ImageSource, name: str | None = None, page: int | None = None
    ) -> tuple[dict[str, np.ndarray], Geometry]:
        """The feeds, and where the image lies in them. `name` is the input; by default the first that suits."""
        spec = next((spec for spec in self._inputs if spec.name == name), None) or image_input(self._inputs)
        if len(spec.shape) != 4:
            raise ModelioError(f"Input {spec.name!r} has rank {len(spec.shape)}, so {name_of(image)} cannot feed it.")
        channels_last = spec.shape[1] not in _CHANNELS and spec.shape[3] in _CHANNELS
        channels, height, width = (spec.shape[n] for n in ((3, 1, 2) if channels_last else (1, 2, 3)))
        if channels >= 0 and channels not in _CHANNELS:
            raise ModelioError(f"Input {spec.name!r} has {channels} channels, so {name_of(image)} cannot feed it.")
        pixels = read_pixels(image, 3 if channels < 0 else channels, page)
        order = self._options.channel_order or (self._recipe and self._recipe.channel_order)
        if order == "bgr" and channels != 1:
            pixels = pixels.take([2, 1, 0, 3][: pixels.shape[2]], 2)
        picture = Picture(pixels, (height, width), Geometry.unchanged(pixels.shape[:2]), pixels.shape[:2])
        try:
            for step in _steps(self._recipe, self._options, dtypes.is_float(spec.dtype)):
                step(picture)
        except ModelioError as error:
            raise ModelioError(f"Cannot prepare {name_of(image)} for input {spec.name!r}: {error}") from None
        tensor = picture.pixels if channels_last else picture.pixels.transpose(2, 0, 1)
        feeds = {other.name: row for other in self._inputs if (row := _describing(other, picture)) is not None}
        dtype = "float32" if dtypes.is_float(spec.dtype) else None
        return feeds | {spec.name: np.ascontiguousarray(tensor[None], dtype)}, picture.geometry


def image_feeder(program: Program, **image_options: Any) -> ImageFeeder:
    """`image_options` are the fields of `ImageOptions`."""
    return ImageFeeder(program.inputs, ImageOptions(**image_options), find_yml(program))


def image_input(inputs: Sequence[TensorSpec]) -> TensorSpec:
    if found := next((spec for spec in inputs if len(spec.shape or ()) == 4), None):
        return found
    raise ModelioError(f"None of the inputs {[spec.name for spec in inputs]} has rank 4, so none can take an image.")


def _steps(recipe: Recipe | None, options: ImageOptions, is_float: bool) -> list[Step]:
    unit = 1 / 255 if is_float else 1  # of the options' mean and std
    plain = Normalize((0,), (1,), unit)
    steps: list[Step] = [*recipe.steps] if recipe else [plain] if is_float else []
    normalizing = [step for step in steps if isinstance(step, Normalize)]
    method = "linear" if recipe else "pil bilinear"  # the toolkits use OpenCV, and paddle.vision uses Pillow
    if options.resize:
        steps = [functools.partial(image_steps.resize, size=options.resize, method=method), *normalizing]
    elif not (recipe and recipe.sets_size):
        steps.insert(0, functools.partial(image_steps.fit_model, method=method))
    if options.mean or options.std:
        old = normalizing[-1] if normalizing else plain
        mean, std = ([value * unit / old.scale for value in values] for values in (old.mean, old.std))
        new = Normalize(options.mean or mean, options.std or std, unit)
        steps = [new if step is old else step for step in steps if step is old or step not in normalizing]
        if not normalizing:
            steps.append(new)
    return steps


def _describing(spec: TensorSpec, picture: Picture) -> np.ndarray | None:
    """The inputs by which PaddleDetection's models map boxes back. Those of three columns are from Paddle 1.x."""
    row = {
        ("im_shape", 2): picture.resized,
        ("scale_factor", 2): picture.zoom,
        ("im_size", 2): picture.geometry.original,
        ("im_shape", 3): (*picture.geometry.original, 1),
        ("im_info", 3): (*(picture.size if picture.tells_padding else picture.resized), picture.zoom[1]),
    }.get((spec.name, spec.shape[1] if len(spec.shape or ()) == 2 else 0))
    return None if row is None else np.array([row], spec.dtype)

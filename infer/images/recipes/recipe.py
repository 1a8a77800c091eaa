"""What the toolkits' recipes have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ClassVar

from modelio.formats.yml import Yml
from modelio.infer.images.settings import Setting, numbers
from modelio.infer.images.steps import Normalize, Step

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Recipe:
    """`steps` and `channel_order`, built up as a file's steps are called.

    Each step of a toolkit is a method, whose parameters are its settings. Images stay height x width x channels
    throughout, since the model's input shows the layout.
    """

    methods: ClassVar[dict[str, str]]  # a step's name in the file -> the method's

    def __init__(self, yml: Yml) -> None:
        self.steps: list[Step] = []
        self.channel_order = "rgb"
        self.sets_size = False
        # Raise it in a step when a release changes what that step feeds, so that a resumed job mixes nothing.
        self.revision = 0
        self._paddlex_model = yml.paddlex_model  # PaddleX 3 has defaults of its own

    def finish(self) -> None:
        """Adds what the toolkit does after the steps that the file lists."""

    def nothing(self, **_: Setting) -> None:
        """For steps that only arrange axes or handle training labels."""

    def _add(self, step: Callable[..., None], **settings: Any) -> None:
        self.steps.append(functools.partial(step, **settings))
        self.sets_size = True

    def _normalize(self, mean: Setting, std: Setting, scale: float = 1 / 255) -> None:
        if 0 in (*numbers(std), scale):
            raise ValueError("std and scale cannot be 0")
        self.steps.append(Normalize(numbers(mean), numbers(std), scale))

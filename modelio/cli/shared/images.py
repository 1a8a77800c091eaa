"""Images among a verb's inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from modelio.cli.shared.output import safe

if TYPE_CHECKING:
    from modelio.formats.yml import HasFiles
    from modelio.infer.images.preprocess import ImageFeeder
    from modelio.model.program import TensorSpec


def lazy_feeder(specs: Sequence[TensorSpec], model: HasFiles | None, **image: Any) -> Callable[[], ImageFeeder]:
    """The feeder is made only for an image, so that arrays never depend on the yml file."""

    @functools.cache
    def feeder() -> ImageFeeder:
        from modelio.formats.yml import find_yml
        from modelio.infer.images.preprocess import ImageFeeder, ImageOptions

        made = ImageFeeder(specs, ImageOptions(**image), find_yml(model) if model else None)
        if made.yml:
            click.echo(f"Preparing images as {safe(made.yml)} says.", err=True)
        return made

    return feeder

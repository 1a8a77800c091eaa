"""`modelio run`"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from modelio.cli.shared.images import lazy_feeder
from modelio.cli.shared.options import PATH, force_option, params_option
from modelio.cli.shared.running import device_options, fetch_options, image_options, input_option, stoppable

if TYPE_CHECKING:
    from modelio.infer.images.geometry import Geometry
    from modelio.infer.images.preprocess import ImageFeeder
    from modelio.model.program import TensorSpec


@click.command("run")
@click.argument("model", type=PATH)
@params_option
@input_option
@fetch_options
@click.option("--output", "-o", type=PATH, metavar="FILE.npz", help="Save the outputs by name.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON, a line for each image.")
@click.option("--draw", type=PATH, metavar="FILE.png", help="Draw the results over the image.")
@click.option("--page", type=click.IntRange(min=0), help="One page of a TIFF file, counted from 0.")
@image_options
@device_options
@force_option
@stoppable
def command(
    model: Path,
    params: Path | None,
    inputs: tuple[str, ...],
    fetch: tuple[str, ...],
    loss: str | None,
    output: Path | None,
    as_json: bool,
    draw: Path | None,
    page: int | None,
    device: str,
    threads: int | None,
    precision: str,
    force: bool,
    **image: Any,
) -> None:
    """Run MODEL and print a digest of each output, with the results that its yml file describes."""
    from modelio.cli.shared.results import (
        decode,
        echo_json_lines,
        echo_text,
        optional_decoder,
        undecoded,
        write_drawing,
    )
    from modelio.formats.reading import open_model
    from modelio.infer.data.output_files import write_outputs
    from modelio.infer.images.results import decoder_of
    from modelio.infer.predictor import Predictor

    wants_outputs = fetch or image["ignore_yml"]
    if draw and wants_outputs:
        raise click.UsageError(
            "--draw shows what the yml file describes, so it cannot go with --fetch or --ignore-yml."
        )
    _check_destination(output, "--output", (".npz",), force)
    _check_destination(draw, "--draw", (".png", ".jpg", ".jpeg"), force)
    opened = open_model(model, params)
    predictor = Predictor(opened, device, threads, fetch=fetch or None, loss=loss, precision=precision)
    decoder = None
    if draw:
        decoder = decoder_of(opened, predictor.inputs)
    elif not wants_outputs:
        decoder = optional_decoder(opened, predictor.inputs, for_script=as_json)
    feeder = lazy_feeder(predictor.inputs, opened, **image)
    for fed in _each_page(inputs, predictor.inputs, feeder, page, only_one=bool(output or draw)):
        if fed.image is None and (draw or page is not None):
            raise click.UsageError(f"{'--draw' if draw else '--page'} needs an image file among the inputs.")
        values = predictor.run(fed.feeds)
        outputs = {spec.name: value for spec, value in zip(predictor.outputs, values)}
        if output:
            write_outputs(outputs, output, force)
        results = decode(decoder, values, fed.geometry, strict=as_json or bool(draw)) if decoder else []
        if draw and decoder and fed.image:
            write_drawing(decoder, results[0], fed.image, fed.page or 0, draw, force)
        if as_json:
            echo_json_lines(results if decoder else [undecoded(outputs)], fed.page)
        else:
            echo_text(outputs, decoder, results, fed.page)


def _check_destination(path: Path | None, option: str, endings: Sequence[str], force: bool) -> None:
    from modelio.formats.atomic import check_destination

    if path:
        if path.suffix.lower() not in endings:
            raise click.BadParameter(f"the file's name must end in {' or '.join(endings)}.", param_hint=option)
        check_destination(path, force)


@dataclass
class _Fed:
    """One run's feeds, and the first image among them, which is the one that results are about."""

    page: int | None  # None unless it was chosen, or the image has several
    feeds: dict[str, Any] = field(default_factory=dict)
    image: Path | None = None
    geometry: Geometry | None = None
    page_count: int = 1


def _each_page(
    entries: Sequence[str],
    specs: Sequence[TensorSpec],
    feeder: Callable[[], ImageFeeder],
    chosen: int | None,
    only_one: bool,
) -> Iterator[_Fed]:
    """Every page of the image, unless one is chosen, or only one can be saved."""
    from modelio.infer.data.input_files import read_feeds
    from modelio.infer.images.decode import page_count

    wants_all = chosen is None and not only_one

    def read(page: int | None) -> _Fed:
        fed = _Fed(page)

        def read_image(path: Path, name: str) -> dict[str, Any]:
            if fed.image is not None:  # a second image, such as a mask, may have one page for all
                return feeder()(path, name, fed.page if page_count(path) > 1 else None)
            if wants_all and page is None and (count := page_count(path)) > 1:
                fed.page, fed.page_count = 0, count
            feeds, fed.geometry = feeder().prepare(path, name, fed.page)
            fed.image = path
            return feeds

        fed.feeds = read_feeds(entries, specs, read_image)
        return fed

    first = read(chosen)
    yield first
    yield from map(read, range(1, first.page_count))

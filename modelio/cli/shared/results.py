"""What `run` shows of a model's results: text, JSON or a drawing."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from modelio.cli.shared.digest import echo_digest
from modelio.cli.shared.output import safe
from modelio.errors import ModelioError, ModelioWarning, UnsupportedError
from modelio.formats.atomic import atomic_file
from modelio.formats.yml import HasFiles, find_yml
from modelio.infer.data.output_files import as_arrays
from modelio.infer.images.decode import read_pixels
from modelio.infer.images.geometry import Geometry
from modelio.infer.images.results import find_decoder, to_json
from modelio.infer.images.results.decoder import Decoder, Result

if TYPE_CHECKING:
    from modelio.model.program import TensorSpec

_MOST_LINES = 20


def optional_decoder(model: HasFiles, inputs: Sequence[TensorSpec], for_script: bool) -> Decoder | None:
    """None leaves the outputs as they are. A script gets an error, not other keys, where a fault could be mended."""
    try:
        yml = find_yml(model)
        decoder = find_decoder(yml, inputs) if yml else None
        if decoder:
            decoder.check_installed()
        return decoder
    except ModelioError as error:
        if for_script and not isinstance(error, UnsupportedError):
            raise
        _warn_undecoded(error)
        return None


def _warn_undecoded(error: ModelioError) -> None:
    warnings.warn(f"The outputs are not decoded: {error}", ModelioWarning, stacklevel=1)


def decode(decoder: Decoder, values: Sequence[Any], geometry: Geometry | None, strict: bool) -> list[Result]:
    """An image's result, or one for each row of a batch of arrays. Unless `strict`, a failure is a warning."""
    try:
        return [decoder(values, geometry)] if geometry else [decoder(row) for row in decoder.each_row(values)]
    except ModelioError as error:
        if strict:
            raise
        _warn_undecoded(error)
        return []


def echo_text(outputs: Mapping[str, Any], decoder: Decoder | None, results: Sequence[Result], page: int | None) -> None:
    """A digest of each output, and the results under the first."""
    if page is not None:
        click.echo(f"page {page}")
    lines = [line for result in results for line in decoder.lines(result)] if decoder else []
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more; --json gives all"]
    for number, (name, output) in enumerate(outputs.items()):
        echo_digest(name, output)
        for line in lines if number == 0 else ():
            click.echo(f"  {safe(line)}")


def echo_json_lines(results: Sequence[Result], page: int | None) -> None:
    for result in results:
        click.echo(to_json(result if page is None else {"page_index": page} | result))


def undecoded(outputs: Mapping[str, Any]) -> Result:
    return {"outputs": {name: _plain(array) for name, array in as_arrays(outputs).items()}}


def _plain(array: np.ndarray) -> Any:
    """JSON has no complex numbers, and none that are not finite."""
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], -1)
    if array.dtype.kind == "f" and not (is_finite := np.isfinite(array)).all():
        return np.where(is_finite, array.astype(object), array.astype(str).astype(object)).tolist()
    return array.tolist()


def write_drawing(decoder: Decoder, result: Result, image: Path, page: int, path: Path, overwrite: bool) -> None:
    from modelio.infer.images.results.drawing import Canvas

    canvas = Canvas(read_pixels(image, page=page))
    decoder.draw(result, canvas)
    with atomic_file(path, overwrite=overwrite) as file:
        canvas.image.save(file, "PNG" if path.suffix.lower() == ".png" else "JPEG")

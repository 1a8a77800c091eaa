"""`modelio run`"""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from modelio.cli.shared.options import PATH, force_option, params_option
from modelio.cli.shared.output import safe
from modelio.cli.shared.running import (
    device_options,
    fetch_options,
    image_options,
    input_option,
    read_inputs,
    stoppable,
)
from modelio.errors import ModelioError, ModelioWarning

if TYPE_CHECKING:
    from modelio.infer.images.labels import Labels
    from modelio.model.program import Program


@click.command("run")
@click.argument("model", type=PATH)
@params_option
@input_option
@fetch_options
@click.option("--output", "-o", type=PATH, metavar="FILE.npz", help="Save the outputs by name.")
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
    device: str,
    threads: int | None,
    precision: str,
    force: bool,
    **image: Any,
) -> None:
    """Run MODEL and print a digest of each output."""
    import numpy as np

    from modelio.cli.shared.digest import echo_digest
    from modelio.formats import load
    from modelio.formats.atomic import check_destination
    from modelio.infer.data.output_files import write_outputs
    from modelio.infer.predictor import Predictor

    if output:
        if output.suffix.lower() != ".npz":
            raise click.BadParameter("the file's name must end in .npz.", param_hint="--output")
        check_destination(output, force)
    program = load(model, params)
    predictor = Predictor(program, device, threads, fetch=fetch or None, loss=loss, precision=precision)
    results = predictor.run(read_inputs(inputs, predictor.inputs, program, **image))
    named = {spec.name: result for spec, result in zip(predictor.outputs, results)}
    if output:
        write_outputs(named, output, force)
    labels = None if fetch or image["ignore_yml"] else _labels(program)
    for name, result in named.items():
        echo_digest(name, result)
        for line in labels.describe(np.asarray(result)) if labels else ():
            click.echo(f"  {safe(line)}")


def _labels(program: Program) -> Labels | None:
    from modelio.infer.images.labels import read_labels
    from modelio.infer.images.yml_file import find_yml

    yml = find_yml(program)
    try:
        return read_labels(yml) if yml else None
    except (ModelioError, OSError) as error:  # the results stand without them
        warnings.warn(f"No labels are shown: {error}", ModelioWarning, stacklevel=1)
        return None

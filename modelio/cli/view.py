"""`modelio view`"""

from __future__ import annotations

from pathlib import Path

import click

from modelio.cli.shared.options import PATH, force_option, params_option
from modelio.cli.shared.output import safe


@click.command("view")
@click.argument("model", type=PATH)
@click.option("--output", "-o", type=PATH, metavar="FILE.html", help="[default: the model's name, in this folder]")
@params_option
@force_option
def command(model: Path, output: Path | None, params: Path | None, force: bool) -> None:
    """Draw MODEL as one web page that works offline: layers, shapes, weights, and the places to cut."""
    from modelio.converters.describe.view import page_of
    from modelio.converters.describe.view.shell import quoted
    from modelio.formats import load
    from modelio.formats.atomic import check_destination, write_bytes
    from modelio.formats.weights import MissingWeightsError

    output = output or Path(f"{model.absolute().stem or 'model'}.html")
    if output.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter("the file's name must end in .html.", param_hint="--output")
    check_destination(output, force)
    try:
        program = load(model, params)
    except MissingWeightsError as error:  # only their names, from .pdiparams.info, are of use
        program = error.program
    split = f"modelio split {quoted(str(model))}"
    if params:
        split += f" --params {quoted(str(params))}"
    write_bytes(output, page_of(program, str(model), split).encode(), overwrite=force)
    click.echo(safe(output))

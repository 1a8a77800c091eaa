"""`modelio batch`"""

from __future__ import annotations

import itertools
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from modelio.cli.shared.errors import termination_as_interrupt
from modelio.cli.shared.options import PATH, fetch_option, params_option
from modelio.cli.shared.output import safe
from modelio.cli.shared.running import device_options, image_options, row_options

_ERRORS_SHOWN = 5


@click.command("batch")
@click.argument("model", type=PATH)
@click.argument("inputs", type=PATH, nargs=-1, required=True)
@click.option("--output", "-o", type=PATH, required=True, metavar="DIR", help="The folder for the results.")
@params_option
@fetch_option
@click.option("--decode", is_flag=True, help="Store what the model's yml file describes, as JSON Lines.")
@click.option("--format", type=click.Choice(["npz", "parquet"]), help="[default: parquet for Parquet inputs, else npz]")
@click.option("--batch-size", type=click.IntRange(min=1), metavar="N", help="Rows in one run.  [default: up to 32]")
@click.option("--part-rows", type=click.IntRange(min=1), metavar="N", help="Rows in one file.  [default: up to 4096]")
@row_options
@click.option("--id-column", metavar="COLUMN", help="The Parquet column that names each row.")
@image_options
@device_options
@click.option("--ray", metavar="ADDRESS", help="Run on the Ray cluster at HOST:PORT, or `auto`.")
@click.option("--force", "-f", is_flag=True, help="Start again, and replace the results in DIR.")
def command(
    model: Path,
    inputs: tuple[Path, ...],
    output: Path,
    params: Path | None,
    fetch: tuple[str, ...],
    force: bool,
    **options: Any,
) -> None:
    """Run MODEL on every row of INPUTS: files, folders or globs of images, .npy, .npz or Parquet.

    A row that fails is recorded, and the rest go on. The same command resumes a run that was stopped.

    \b
    modelio batch inference.json photos -o results
    modelio batch inference.json 'data/*.parquet' -o results --ray auto
    """
    from modelio.formats import load
    from modelio.infer.batch import batch
    from modelio.infer.batch.folder import ERRORS_FOLDER

    with termination_as_interrupt(), redirect_stdout(sys.stderr):  # where Ray prints that a worker died
        result = batch(load(model, params), inputs, output, fetch=fetch or None, overwrite=force, **options)
    resumed = f", {result.resumed} from an earlier run" if result.resumed else ""
    click.echo(f"{safe(output)}: {result.rows - result.failed} of {result.rows} rows done{resumed}")
    if result.failed:
        click.echo(f"Warning: {result.failed} row(s) failed. {safe(output / ERRORS_FOLDER)} lists them all.", err=True)
        for row, cause in itertools.islice(result.errors(), _ERRORS_SHOWN):
            click.echo(f"  {safe(row)}: {safe(cause)}", err=True)

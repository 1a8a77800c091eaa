"""`modelio trace`"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from modelio.cli.shared.options import PATH, force_option
from modelio.cli.shared.output import safe
from modelio.cli.shared.tracing import convert, echo_report, passes, tracing_options


@click.command("trace")
@click.argument("target")
@click.option("--output", "-o", type=PATH, required=True, metavar="MODEL", help="A .json, .pdmodel or .onnx file.")
@tracing_options
@force_option
def command(
    target: str,
    output: Path,
    specs: list[Any],
    weights: Path | None,
    examples: tuple[Path, ...],
    strict: bool,
    as_json: bool,
    force: bool,
) -> None:
    """Convert TARGET, a Paddle layer or a NumPy function, and save it if it matches eager mode on every probe.

    TARGET is FILE.py:Name or module:name: a layer, its class, a function that builds it, or a NumPy function.
    """
    import modelio
    from modelio.formats.atomic import check_destination

    if output.suffix:
        check_destination(output, force)
    report, program = convert(target, specs, weights, examples)
    if program is None or not passes(report, strict):
        echo_report(report, as_json, output=None)
        click.echo("Error: The conversion was refused, and nothing was written.", err=True)
        raise click.exceptions.Exit(1)
    if output.suffix.lower() == ".onnx":
        modelio.export_onnx(program, output, overwrite=force)
    else:
        modelio.save(program, output, overwrite=force)
    echo_report(report, as_json, output=str(output))
    if not as_json:
        click.echo(f"Wrote {safe(output)}.")

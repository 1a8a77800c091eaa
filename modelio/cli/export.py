"""`modelio export`"""

from __future__ import annotations

import warnings
from pathlib import Path

import click

from modelio.cli.common import PATH, force_option, format_size, params_option, safe
from modelio.cli.running import fetch_options, input_option, read_inputs
from modelio.errors import ModelioError, ModelioWarning


@click.command("export")
@click.argument("model", type=PATH)
@params_option
@click.option("--output", "-o", type=PATH, required=True, metavar="FILE.onnx", help="The file to write.")
@click.option("--opset", type=int, default=21, show_default=True, help="The ONNX opset.")
@click.option("--fp16", is_flag=True, help="Compute in half precision, except in sensitive ops.")
@fetch_options
@input_option
@force_option
def command(
    model: Path,
    params: Path | None,
    output: Path,
    opset: int,
    fp16: bool,
    fetch: tuple[str, ...],
    loss: str | None,
    inputs: tuple[str, ...],
    force: bool,
) -> None:
    """Export MODEL as standard ONNX, and run the file once: on made-up inputs, or on those given with -i."""
    from modelio.converters.onnx.export import export_graph, write_onnx
    from modelio.formats import load
    from modelio.formats.atomic import check_destination
    from modelio.infer.feeds import specs_of
    from modelio.infer.made_up_feeds import candidates
    from modelio.infer.trial_run import try_file

    check_destination(output, force)
    lowered = export_graph(load(model, params), opset, fp16, fetch or None, loss)
    specs = specs_of(lowered.inputs)
    attempts = [read_inputs(inputs, specs)] if inputs else candidates(specs)
    outcome = "It ran in ONNX Runtime."

    def check(path: Path) -> None:
        nonlocal outcome
        cause = try_file(path, lowered, attempts)
        if cause and inputs:
            raise ModelioError(f"The exported model fails on the given inputs, so nothing was written: {cause}")
        if cause:
            outcome = "It loads in ONNX Runtime, but has not run."
            message = f"No made-up input suits the model ({cause}). Give real ones with -i to try the file."
            warnings.warn(message, ModelioWarning, stacklevel=1)

    files = write_onnx(lowered, output, opset, force, check)
    written = " and ".join(f"{safe(file)} ({format_size(file.stat().st_size)})" for file in files)
    click.echo(f"Wrote {written}, opset {opset}. {outcome}")

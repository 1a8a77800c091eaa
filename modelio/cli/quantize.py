"""`modelio quantize`"""

from __future__ import annotations

import collections
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from modelio.cli.shared.options import PATH, force_option, json_option, params_option
from modelio.cli.shared.output import echo_json, echo_table, format_size, safe
from modelio.cli.shared.running import image_options, row_options, stoppable, threads_option
from modelio.errors import ModelioError

if TYPE_CHECKING:
    from modelio.infer.quantize.quantizer import Outcome
    from modelio.model.program import Program

_NAMES_SHOWN = 12


@click.command("quantize")
@click.argument("model", type=PATH)
@params_option
@click.option(
    "--input",
    "-i",
    "inputs",
    multiple=True,
    metavar="SAMPLES...",
    help="Files, folders or globs of real inputs: images, .npy, .npz or Parquet.",
)
@click.option("--output", "-o", type=PATH, required=True, metavar="DEST", help="A folder, .pdmodel, .json or .onnx.")
@click.option("--max-error", type=click.FloatRange(min=0), metavar="E", help="On held-out samples.  [default: 0.1]")
@click.option("--weights-only", is_flag=True, help="Store int8 weights but compute in float. Needs no samples.")
@row_options
@image_options
@threads_option
@json_option
@force_option
@stoppable
def command(
    model: Path,
    params: Path | None,
    inputs: tuple[str, ...],
    output: Path,
    max_error: float | None,
    weights_only: bool,
    per_file: bool,
    columns: dict[str, str],
    threads: int | None,
    as_json: bool,
    force: bool,
    **image: Any,
) -> None:
    """Write MODEL in int8, and print its size, time and error before and after.

    A quarter of the samples are held out, and the most harmful layers return to float until --max-error holds there.

    \b
    modelio quantize inference.json -i photos -o small
    modelio quantize inference.json --weights-only -o small.onnx
    """
    if not inputs and not weights_only:
        raise click.UsageError("Give real inputs with -i, or ask for --weights-only.")
    if not inputs and max_error is not None:
        raise click.UsageError("--max-error is measured on samples: give some with -i.")

    import modelio
    from modelio.formats import load
    from modelio.infer.quantize import MAX_ERROR, quantize_program
    from modelio.infer.quantize.samples import Reading

    program = load(model, params)
    destination = _destination(output, program, force)
    limit = MAX_ERROR if max_error is None else max_error
    reading = Reading(per_file, columns, image)
    outcome = quantize_program(program, list(inputs) or None, reading, limit, weights_only, threads, progress=True)
    report = _report(outcome, limit, threads) | {"output": str(destination)}
    if destination.suffix.lower() == ".onnx":
        modelio.export_onnx(outcome.program, destination, overwrite=force)
    else:
        modelio.save(outcome.program, destination, overwrite=force)
    if as_json:
        echo_json(report)
    else:
        _echo_report(report)


def _destination(output: Path, program: Program, force: bool) -> Path:
    """Checked before the slow work. A folder gets a .pdmodel with the source's name."""
    from modelio.converters.retarget.saving import destination_format
    from modelio.formats.atomic import check_destination
    from modelio.formats.locate import as_path

    path = as_path(output)
    format = "onnx" if path.suffix.lower() == ".onnx" else destination_format(path)
    if format == "checkpoint":
        raise ModelioError(f"{path} would hold the weights alone. Name a folder, or a .pdmodel, .json or .onnx file.")
    if format == "fluid":
        path /= f"{program.path.stem if program.path and program.format != 'fluid' else 'model'}.pdmodel"
    for file in [path] if format == "onnx" else [path, path.with_suffix(".pdiparams")]:
        check_destination(file, force)
    return path


def _report(outcome: Outcome, max_error: float, threads: int | None) -> dict[str, Any]:
    from modelio.infer.quantize.comparison import changed_results, times

    programs = outcome.source, outcome.program
    sizes = [sum(array.nbytes for array in program.params.values()) for program in programs]
    taken = times(outcome, threads)
    return {
        "weight_bytes": dict(zip(("before", "after"), sizes)),
        "milliseconds": taken and taken._asdict(),
        "error": outcome.error,
        "max_error": max_error,
        "samples": outcome.samples,
        "held_out": len(outcome.held_out),
        "changed_results": changed_results(outcome),
        "layers": {name: precision.name.lower() for name, precision in outcome.precisions.items()},
        "returned_to_float": outcome.returned,
    }


def _echo_report(report: dict[str, Any]) -> None:
    before, after = report["weight_bytes"].values()
    rows = [("", "float", "int8", ""), ("Weights", format_size(before), format_size(after), f"x{after / before:.2f}")]
    if report["milliseconds"]:
        before, after = report["milliseconds"].values()
        rows.append(("Time", f"{before:.3g} ms", f"{after:.3g} ms", f"x{after / before:.2f}"))
    if report["error"] is None:
        rows.append(("Error", "0", "not measured", "give samples with -i"))
    else:
        note = f"at most {report['max_error']:g}, on {report['held_out']} of {report['samples']} samples held out"
        rows.append(("Error", "0", f"{report['error']:.2g}", note))
    echo_table(rows)
    if report["changed_results"] is not None:
        click.echo(f"Results changed: {report['changed_results']} of {report['held_out']}")
    layers = report["layers"]
    counts = collections.Counter(layers.values())
    click.echo(
        f"Layers: {counts['integer']} in int8, {counts['stored']} stored as int8 and computed in float, "
        f"{counts['float']} left in float"
    )
    returned = report["returned_to_float"]
    for title, precision in (("Left in float", "float"), ("Returned to float arithmetic", "stored")):
        if names := [name for name in returned if layers[name] == precision]:
            more = f" and {len(names) - _NAMES_SHOWN} more; --json lists all" if names[_NAMES_SHOWN:] else ""
            click.echo(f"{title}: {safe(', '.join(names[:_NAMES_SHOWN]))}{more}")
    click.echo(f"Wrote {safe(report['output'])}")

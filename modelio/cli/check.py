"""`modelio check`"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from modelio.cli.shared.output import echo_json, echo_table, safe
from modelio.cli.shared.running import image_options, read_inputs, stoppable
from modelio.cli.shared.tracing import convert, echo_report, passes, tracing_options


@click.command("check")
@click.argument("target")
@tracing_options
@click.option("--device", metavar="D", help="Run MODEL on cuda or cuda:N and on the CPU, and compare. -i names files.")
@click.option("--precision", type=click.Choice(["fp32", "fp16"]), help="On that device.  [default: fp32]")
@image_options
def command(
    target: str,
    specs: Sequence[str],
    weights: Path | None,
    examples: tuple[Path, ...],
    strict: bool,
    as_json: bool,
    device: str | None,
    precision: str | None,
    **image: Any,
) -> None:
    """Find what would go wrong in converting TARGET, or in deploying it. Exits with 1 if any finding is an error.

    \b
    FILE.py:Name or module:factory   convert a layer or NumPy function, and compare it with eager mode
    FILE.py                          apply the syntax rules, without running the file or needing Paddle
    MODEL                            look for faults in a saved model
    MODEL --device cuda [-i FILE]    run it there and on the CPU, and name the first variable that differs
    """
    _, colon, name = target.rpartition(":")
    is_callable = colon and all(part.isidentifier() for part in name.split(".")) and not Path(target).exists()
    if device is not None:
        if is_callable or weights or Path(target).suffix.lower() == ".py":
            raise click.UsageError("--device takes a saved model. `modelio trace` saves a layer as one.")
        inputs = [*specs, *map(str, examples)]
        _check_device(
            model=target, device=device, precision=precision or "fp32", inputs=inputs, as_json=as_json, **image
        )
        return
    if precision or any(value is not None for value in image.values()):
        raise click.UsageError("--precision and the options for images need --device.")

    from modelio.infer.tracing import check

    if is_callable:
        parsed = _parse_specs(click.get_current_context(), _input_option, specs)
        report = convert(target, parsed, weights, examples)[0]
    elif specs or weights or examples:
        raise click.UsageError(f"Name the layer or function to run, as in {target}:Net, or add --device for a model.")
    else:
        report = check(target)
    echo_report(report, as_json)
    if not passes(report, strict):
        raise click.exceptions.Exit(1)


# With --device, -i names files, so it is parsed only once that is known.
_input_option = next(option for option in command.params if option.name == "specs")
_parse_specs: Any = _input_option.callback
_input_option.callback = None


@stoppable
def _check_device(model: str, device: str, precision: str, inputs: list[str], as_json: bool, **image: Any) -> None:
    from modelio.formats import load
    from modelio.infer.data.made_up_feeds import completed
    from modelio.infer.diff.comparison import as_it_runs
    from modelio.infer.diff.devices import compare_devices
    from modelio.infer.predictor import Predictor

    program = as_it_runs(load(model))
    other, cpu = Predictor(program, device, precision=precision), Predictor(program, "cpu")
    given = read_inputs(inputs, cpu.inputs, program, **image)
    feeds = completed(given, {}, cpu, "-i")
    made_up = [name for name in feeds if name not in given]
    found = compare_devices(cpu, other, feeds, precision)
    if as_json:
        echo_json({
            "same": found.first is None,
            "device": other.device,
            "made_up_inputs": made_up,
            "compared_variables": found.variables,
            "random_variables": found.random,
            "first_divergence": found.first and dataclasses.asdict(found.first),
            "outputs": [output._asdict() for output in found.outputs],
        })  # fmt: skip
    else:
        if made_up:
            click.echo(
                safe(f"Made up values for {', '.join(made_up)}. Real ones, given with -i, prove more."), err=True
            )
        if first := found.first:
            click.echo(
                safe(f"First difference, cpu -> {other.device}: {first.variable} (op {first.op}): {first.detail}")
            )
            click.echo("Outputs that differ:" if found.outputs else "The outputs agree all the same.")
            echo_table(found.outputs, indent=2)
        else:
            click.echo(f"{other.device} agrees with the CPU in {found.variables:,} variables.")
        if found.random:
            click.echo(f"Not compared: {found.random:,} variables that depend on random draws.")
    if found.first:
        raise click.exceptions.Exit(1)

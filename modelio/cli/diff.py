"""`modelio diff`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from modelio.cli.shared.options import PATH, json_option
from modelio.cli.shared.output import echo_json, echo_table, safe
from modelio.cli.shared.running import image_options, input_option, read_inputs, stoppable
from modelio.errors import ModelioError

if TYPE_CHECKING:
    from modelio.infer.diff.comparison import Comparison
    from modelio.infer.diff.values import Difference
    from modelio.model.program import Program

_SHOWN = 30


@click.command("diff")
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@input_option
@click.option("--rtol", type=click.FloatRange(min=0), help="Relative tolerance. [0; 0.0001 in a run]")
@click.option("--atol", type=click.FloatRange(min=0), help="Absolute tolerance. [0; 1e-05 in a run]")
@image_options
@json_option
@stoppable
def command(
    a: Path, b: Path, inputs: tuple[str, ...], rtol: float | None, atol: float | None, as_json: bool, **image: Any
) -> None:
    """Compare two models or checkpoints: structure, weights and, given inputs, the first variable that diverges.

    As with diff(1), the exit status is 0 if they are the same and 1 if not.
    """
    from modelio.infer.diff.comparison import diff, model_or_state
    from modelio.model.program import Program

    first, second = model_or_state(a), model_or_state(b)
    feeds = None
    if inputs:
        for path, side in ((a, first), (b, second)):
            if not isinstance(side, Program):
                raise ModelioError(f"{path} is a checkpoint, which cannot run. Leave out -i, or name a model.")
        feeds = _read_feeds(first, second, inputs, image)
    found = diff(first, second, feeds, rtol=rtol, atol=atol)
    if as_json:
        echo_json(found.to_dict())
    else:
        _echo_comparison(found)
    if not found.same:
        raise click.exceptions.Exit(1)


def _read_feeds(a: Program, b: Program, inputs: Sequence[str], image: dict[str, Any]) -> dict[str, Any]:
    from modelio.infer.diff.comparison import as_it_runs

    a, b = as_it_runs(a), as_it_runs(b)
    if len(a.inputs) == len(b.inputs) == 1:
        feeds = read_inputs(inputs, a.inputs, a, **image)
        if len(feeds) == 1:
            return feeds
    specs = {spec.name: spec for spec in (*b.inputs, *a.inputs)}
    return read_inputs(inputs, list(specs.values()), a, **image)


def _echo_comparison(found: Comparison) -> None:
    if found.structure is not None:
        _echo("Structure", found.structure, "")
    _echo("Weights", found.weights, f" ({found.same_weights:,} {'the same' if found.weights else 'compared'})")
    if found.outputs is None:
        return
    if first := found.first_divergence:
        counterpart = f", {first.other_variable} in B" if first.other_variable != first.variable else ""
        click.echo(safe(f"First divergence: {first.variable} (op {first.op}{counterpart}): {first.detail}"))
    else:
        click.echo(f"Variables: the same ({found.compared_variables:,} compared)")
    _echo("Outputs", found.outputs, "")


def _echo(title: str, differences: list[Difference], note: str) -> None:
    count = len(differences)
    summary = f"{count:,} difference{'s' * (count > 1)}" if count else "the same"
    click.echo(f"{title}: {summary}{note}")
    echo_table(differences[:_SHOWN], indent=2)
    if count > _SHOWN:
        click.echo(f"  and {count - _SHOWN:,} more; --json lists all")

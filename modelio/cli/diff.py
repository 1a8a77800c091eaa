"""`modelio diff`."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from modelio.cli.shared.options import PATH, json_option
from modelio.cli.shared.output import echo_json, echo_table, safe
from modelio.cli.shared.running import image_options, input_option, read_inputs, stoppable
from modelio.errors import ModelioError

if TYPE_CHECKING:
    from modelio.infer.diff.divergence import RunComparison
    from modelio.infer.diff.values import Difference, Tolerance
    from modelio.model.program import Program

_RUN_RTOL, _RUN_ATOL = 1e-4, 1e-5
_SHOWN = 30


@click.command("diff")
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@input_option
@click.option("--rtol", type=click.FloatRange(min=0), help=f"Relative tolerance. [0; {_RUN_RTOL:g} in a run]")
@click.option("--atol", type=click.FloatRange(min=0), help=f"Absolute tolerance. [0; {_RUN_ATOL:g} in a run]")
@image_options
@json_option
@stoppable
def command(
    a: Path, b: Path, inputs: tuple[str, ...], rtol: float | None, atol: float | None, as_json: bool, **image: Any
) -> None:
    """Compare two models or checkpoints: structure, weights and, given inputs, the first variable that diverges.

    As with diff(1), the exit status is 0 if they are the same and 1 if not.
    """
    from modelio.formats import load
    from modelio.formats.checkpoints.files import is_checkpoint, read_state
    from modelio.infer.diff.values import Tolerance, compare_states

    models = [None if is_checkpoint(path) else load(path) for path in (a, b)]
    states = [read_state(path) if model is None else model.params for path, model in zip((a, b), models)]
    weights, same = compare_states(states[0], states[1], Tolerance(rtol or 0, atol or 0))
    structure, run = None, None
    if models[0] and models[1]:
        from modelio.infer.diff.structure import compare_structure

        structure = compare_structure(models[0], models[1])
        if inputs:
            tolerance = Tolerance(_RUN_RTOL if rtol is None else rtol, _RUN_ATOL if atol is None else atol)
            run = _run(models[0], models[1], inputs, image, tolerance)
    elif inputs:
        raise ModelioError(f"{b if models[0] else a} is a checkpoint, which cannot run. Leave out -i, or name a model.")
    differ = bool(structure or weights or (run and run.first))
    if as_json:
        echo_json(_as_json(differ, structure, weights, run))
    else:
        if structure is not None:
            _echo("Structure", structure, "")
        _echo("Weights", weights, f" ({same:,} the same)" if weights else f" ({same:,} compared)")
        if run:
            _echo_run(run)
    if differ:
        raise click.exceptions.Exit(1)


def _run(a: Program, b: Program, inputs: Sequence[str], image: dict[str, Any], tolerance: Tolerance) -> RunComparison:
    from modelio.converters.flow.for_inference import for_inference, is_training_program
    from modelio.infer.diff.divergence import compare_runs

    a, b = (for_inference(model) if is_training_program(model) else model for model in (a, b))
    specs = {spec.name: spec for spec in b.inputs} | {spec.name: spec for spec in a.inputs}
    if len(a.inputs) == len(b.inputs) == 1:  # whatever their names, they are the same input
        feeds = read_inputs(inputs, a.inputs, a, **image)
        if len(feeds) == 1:
            return compare_runs(a, b, dict.fromkeys(specs, *feeds.values()), tolerance)
    return compare_runs(a, b, read_inputs(inputs, list(specs.values()), a, **image), tolerance)


def _as_json(
    differ: bool, structure: list[Difference] | None, weights: list[Difference], run: RunComparison | None
) -> dict[str, Any]:
    def listed(differences: list[Difference] | None) -> list[dict[str, str]] | None:
        return None if differences is None else [difference._asdict() for difference in differences]

    return {
        "same": not differ,
        "structure": listed(structure),
        "weights": listed(weights),
        "first_divergence": dataclasses.asdict(run.first) if run and run.first else None,
        "outputs": listed(run.outputs) if run else None,
    }


def _echo(title: str, differences: list[Difference], note: str) -> None:
    count = len(differences)
    summary = f"{count:,} difference{'s' * (count > 1)}" if count else "the same"
    click.echo(f"{title}: {summary}{note}")
    echo_table(differences[:_SHOWN], indent=2)
    if count > _SHOWN:
        click.echo(f"  and {count - _SHOWN:,} more; --json lists all")


def _echo_run(run: RunComparison) -> None:
    if run.first:
        first = run.first
        counterpart = f", {first.other_variable} in B" if first.other_variable != first.variable else ""
        click.echo(safe(f"First divergence: {first.variable} (op {first.op}{counterpart}): {first.detail}"))
    else:
        click.echo(f"Variables: the same ({run.variables:,} compared)")
    _echo("Outputs", run.outputs, "")

"""What `modelio trace` and `modelio check` share."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from modelio.cli.shared.options import PATH, json_option
from modelio.cli.shared.output import echo_json
from modelio.errors import ModelioError

if TYPE_CHECKING:
    from modelio.converters.dygraph.spec import InputSpec
    from modelio.findings import Report
    from modelio.model.program import Program

_TIME_LIMIT = "modelio.time_limit"  # its key in the context, where `convert` finds it


def _specs(_context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[InputSpec]:
    from modelio.converters.dygraph.spec import InputSpec

    specs = []
    for text in texts:
        name, *parts = text.split(":")
        if not name or len(parts) not in (1, 2):
            raise click.BadParameter(f"{text!r} is not NAME:DIMS:DTYPE, such as x:N,4:float32.", param=option)
        try:
            dims = [_dimension(size.strip()) for size in parts[0].strip("[]").split(",") if size.strip()]
            specs.append(InputSpec(dims, parts[1] if len(parts) == 2 else "float32", name))
        except (ValueError, ModelioError) as error:
            raise click.BadParameter(f"in {text!r}, {error}", param=option) from None
    return specs


def _dimension(text: str) -> int | str | None:
    if text in ("?", "None", "-1"):
        return None
    if not text.isidentifier() and not text.isdecimal():
        raise ValueError(f"{text!r} is not a size, a name such as N, or ?")
    return text if text.isidentifier() else int(text)


def _keep_time_limit(context: click.Context, _option: click.Parameter, seconds: float | None) -> None:
    context.meta[_TIME_LIMIT] = seconds


def tracing_options(command: Callable[..., Any]) -> Callable[..., Any]:
    options = [
        click.option(
            "--input",
            "-i",
            "specs",
            multiple=True,
            metavar="NAME:DIMS:DTYPE",
            callback=_specs,
            help="An input: x:N,4:float32, or n::int64 for a scalar. A letter or ? is a dynamic size. It goes to the "
            "parameter of its name, or else by its order.",
        ),
        click.option("--weights", type=PATH, metavar="FILE.pdparams", help="The layer's weights."),
        click.option(
            "--example",
            "--examples",
            "examples",
            type=PATH,
            multiple=True,
            metavar="FILE.npz",
            help="Real inputs, by name. Repeat it for more.",
        ),
        click.option(
            "--time-limit",
            type=click.FloatRange(0, min_open=True),
            metavar="SECONDS",
            expose_value=False,
            callback=_keep_time_limit,
            help="For converting and for all the probes. The default is 600.",
        ),
        click.option("--strict", is_flag=True, help="Fail on warnings too."),
        json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def convert(
    target: str, specs: list[InputSpec], weights: Path | None, files: tuple[Path, ...]
) -> tuple[Report, Program | None]:
    from modelio.converters.dygraph.target import resolve, set_weights
    from modelio.formats.checkpoints.files import load_state
    from modelio.infer.tracing import TIME_LIMIT, declared_spec, prove, subject_of

    examples = [load_state(file) for file in files]
    time_limit = click.get_current_context().meta.get(_TIME_LIMIT) or TIME_LIMIT
    with contextlib.redirect_stdout(sys.stderr):  # what the user's file prints is not our result
        model = resolve(target)
        input_spec = specs or declared_spec(model)
        if not input_spec and not files:
            raise click.UsageError("Describe each input with --input, such as x:N,4:float32, or give an --example.")
        if weights is not None:
            set_weights(model, load_state(weights), weights)
        return prove(subject_of(model, input_spec or _specs_like(examples[0], files[0])), examples, time_limit)


def _specs_like(example: Any, file: Path) -> list[InputSpec]:
    """A spec for each array, with its first dimension dynamic."""
    from modelio.converters.dygraph.spec import InputSpec

    if not isinstance(example, dict):
        raise ModelioError(f"{file} does not name its arrays: describe the inputs with --input.")
    return [InputSpec([None, *x.shape[1:]] if x.ndim else [], x.dtype, name) for name, x in example.items()]


def echo_report(report: Report, as_json: bool, **extra: Any) -> None:
    if as_json:
        echo_json(report.to_dict() | extra)
    else:
        click.echo(str(report))


def passes(report: Report, strict: bool) -> bool:
    return report.ok and not (strict and report.findings)

"""`modelio check`"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from modelio.cli.shared.tracing import convert, echo_report, passes, tracing_options


@click.command("check")
@click.argument("target")
@tracing_options
def command(
    target: str, specs: list[Any], weights: Path | None, examples: tuple[Path, ...], strict: bool, as_json: bool
) -> None:
    """Find what would go wrong in converting TARGET, or in deploying it. Exits with 1 if any finding is an error.

    \b
    FILE.py:Name or module:factory   convert a layer or NumPy function, and compare it with eager mode
    FILE.py                          apply the syntax rules, without running the file or needing Paddle
    MODEL                            look for faults in a saved model
    """
    from modelio.infer.tracing import check

    _, colon, name = target.rpartition(":")
    if colon and all(part.isidentifier() for part in name.split(".")) and not Path(target).exists():
        report = convert(target, specs, weights, examples)[0]
    elif specs or weights or examples:
        raise click.UsageError(f"Name the layer or function to run, as in {target}:Net.")
    else:
        report = check(target)
    echo_report(report, as_json)
    if not passes(report, strict):
        raise click.exceptions.Exit(1)

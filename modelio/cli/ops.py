"""`modelio ops`"""

from __future__ import annotations

from pathlib import Path

import click

from modelio.cli.shared.options import PATH, json_option, params_option
from modelio.cli.shared.output import echo_json, echo_table


@click.command("ops")
@click.argument("model", type=PATH, required=False)
@params_option
@json_option
def command(model: Path | None, params: Path | None, as_json: bool) -> None:
    """Say for each op, or for each op of MODEL, whether it runs, exports to ONNX and has CUDA kernels."""
    from modelio.converters.describe.op_status import all_ops, ops_of
    from modelio.formats import load

    if model is None:
        rows = [status._asdict() for status in all_ops()]
    else:
        rows = [{**s._asdict(), "count": count, "reason": reason} for s, count, reason in ops_of(load(model, params))]
    if as_json:
        echo_json(rows)
    elif rows:
        echo_table([list(rows[0]), *(list(row.values()) for row in rows)])

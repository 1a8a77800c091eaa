"""`modelio bench`"""

from __future__ import annotations

import collections
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from modelio.cli.shared.options import PATH, json_option, params_option, shape_option
from modelio.cli.shared.output import echo_json, echo_table, format_shape, safe
from modelio.cli.shared.running import device_options, image_options, input_option, read_inputs, stoppable

_ROWS = 10


@click.command("bench")
@click.argument("model", type=PATH)
@params_option
@input_option
@shape_option("Of a made-up input.")
@click.option("--runs", type=click.IntRange(min=1), help="Timed runs.  [default: three seconds' worth]")
@image_options
@device_options
@json_option
@stoppable
def command(
    model: Path,
    params: Path | None,
    inputs: tuple[str, ...],
    shapes: dict[str, tuple[int, ...]],
    runs: int | None,
    device: str,
    threads: int | None,
    precision: str,
    as_json: bool,
    **image: Any,
) -> None:
    """Time MODEL: latency percentiles, the share of each Paddle op and layer, and what runs on which device."""
    import numpy as np

    from modelio.formats import load
    from modelio.infer import timing
    from modelio.infer.data.made_up_feeds import completed
    from modelio.infer.kernels import library
    from modelio.infer.predictor import Predictor

    predictor = Predictor(load(model, params), device, threads, precision=precision)
    given = read_inputs(inputs, predictor.inputs, predictor.program, **image)
    feeds = completed(given, shapes, predictor, "-i or --shape")
    times = timing.latencies(predictor, feeds, runs, seconds=3)
    costs = timing.profile(predictor, feeds)
    placed: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for node in predictor.placement():
        placed[node.device][node.op or f"({node.node})"] += 1
    report = {
        "device": predictor.device,
        "kernels": library.description() if predictor.device == "cpu" else "ONNX Runtime's",
        "inputs": {name: list(np.shape(value)) for name, value in feeds.items()},
        "runs": len(times),
        "latency_ms": dict(
            zip(("min", "p50", "p90", "p99", "max"), np.percentile(times, [0, 50, 90, 99, 100]).tolist())
        ),
        "ops_ms": _totals((cost.op, cost.milliseconds) for cost in costs),
        "layers_ms": _totals((cost.layer, cost.milliseconds) for cost in costs if cost.layer),
        "placement": {name: dict(counts.most_common()) for name, counts in placed.items()},
    }
    echo_json(report) if as_json else _echo_report(report)


def _totals(pairs: Iterable[tuple[str, float]]) -> dict[str, float]:
    totals: dict[str, float] = collections.defaultdict(float)
    for name, milliseconds in pairs:
        totals[name] += milliseconds
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


def _echo_report(report: dict[str, Any]) -> None:
    inputs = ", ".join(f"{safe(name)} {format_shape(shape)}" for name, shape in report["inputs"].items())
    click.echo(f"{report['runs']} runs on {report['device']} with {inputs or 'no inputs'}")
    click.echo(f"Kernels: {report['kernels']}")
    click.echo("Latency in ms: " + "  ".join(f"{name} {value:.4g}" for name, value in report["latency_ms"].items()))
    total = sum(report["ops_ms"].values()) or 1
    for title, key in (("op", "ops_ms"), ("layer", "layers_ms")):
        click.echo(f"\nTime by {title}")
        top = list(report[key].items())[:_ROWS]
        echo_table([(name, f"{ms:8.3f} ms", f"{ms / total:4.0%}") for name, ms in top], indent=2)
    click.echo("\nNodes by device")
    rows = [(name, sum(ops.values()), ", ".join(list(ops)[:_ROWS])) for name, ops in report["placement"].items()]
    echo_table(rows, indent=2)

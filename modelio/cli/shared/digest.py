"""A few lines that say what a result holds."""

from __future__ import annotations

from typing import Any

import click
import numpy as np

from modelio.cli.shared.output import format_shape, safe
from modelio.model.lod import LoDTensor

_SHOWN = 8
_TOP = 3


def echo_digest(name: str, result: Any) -> None:
    array = np.asarray(result)
    click.echo(f"{safe(name)}: {array.dtype.name} {format_shape(array.shape)}")
    lines = [f"offsets {_listed(np.array(level))}" for level in result.lod] if isinstance(result, LoDTensor) else []
    for line in lines + _summary(array):
        click.echo(f"  {line}")


def _summary(array: np.ndarray) -> list[str]:
    if not array.size:
        return []
    if array.dtype.kind in "biuc":
        extent = [] if array.dtype.kind in "bc" or array.size <= _SHOWN else [f"min {array.min()}  max {array.max()}"]
        return [f"values {_listed(array)}", *extent]
    values = array.astype("float64")
    finite = values[np.isfinite(values)]
    is_scores = array.ndim == 2 and len(array) == 1 and array.size > 1
    lines = [] if is_scores and array.size > _SHOWN else [f"values {_listed(values)}"]
    if is_scores:
        best = np.argsort(-values[0], kind="stable")[:_TOP]
        lines.append("top " + "  ".join(f"{index}: {values[0, index]:.4g}" for index in best))
    if finite.size and array.size > _SHOWN:
        lines.append(f"min {finite.min():.4g}  mean {finite.mean():.4g}  max {finite.max():.4g}")
    if finite.size < array.size:
        lines.append(f"{np.isnan(values).sum()} NaN, {np.isinf(values).sum()} infinite")
    return lines


def _listed(array: np.ndarray) -> str:
    items = array.reshape(-1)[:_SHOWN].tolist()
    shown = [f"{item:.4g}" if isinstance(item, float | complex) else str(item) for item in items]
    return " ".join(shown + ["..."] * (array.size > _SHOWN))

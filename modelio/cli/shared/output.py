"""How the verbs print."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from modelio.printable import safe as safe

if TYPE_CHECKING:
    from modelio.model.program import TensorSpec


def safe_lines(text: str) -> str:
    return "\n".join(map(safe, text.split("\n")))


def format_shape(shape: Sequence[int] | None) -> str:
    return "[...]" if shape is None else f"[{', '.join('?' if size < 0 else str(size) for size in shape)}]"


def spec_row(spec: TensorSpec) -> tuple[str, ...]:
    level = f"sequence (LoD level {spec.lod_level})" if spec.lod_level else ""
    return spec.name, spec.dtype, format_shape(spec.shape), level


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000 or unit == "GB":
            break
        size /= 1000
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"


def echo_table(rows: Iterable[Sequence[object]], *, indent: int = 0) -> None:
    """Print aligned columns. Nothing is wrapped or cut, so names can be copied and searched for."""
    cells = [[safe(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 60) for column in zip(*cells)]
    if cells:
        click.echo("\n".join(" " * indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


def echo_json(value: Any) -> None:
    """Print strict JSON: a number that is not finite becomes the string "nan", "inf" or "-inf"."""
    click.echo(json.dumps(_finite(value), indent=2, default=str))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value

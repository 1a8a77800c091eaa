"""Options of the verbs that run a model."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from modelio.cli.shared.errors import termination_as_interrupt
from modelio.cli.shared.images import lazy_feeder
from modelio.cli.shared.options import Command, fetch_option

if TYPE_CHECKING:
    from modelio.model.program import Program, TensorSpec


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda decorated, option: option(decorated), reversed(options), command)


def _size(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([1-9]\d{0,3})(?:\s*[x×,]\s*([1-9]\d{0,3}))?", text.strip().lower())
    if match is None:
        raise click.BadParameter("give HEIGHTxWIDTH, such as 48x320, or one size for both, up to 9999.")
    return int(match[1]), int(match[2] or match[1])


def _numbers(_context: click.Context, option: click.Parameter, text: str | None) -> list[float] | None:
    if text is None:
        return None
    try:
        values = [float(part) for part in text.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        values = []
    if not values or not all(map(math.isfinite, values)) or (option.name == "std" and 0 in values):
        raise click.BadParameter("give one number, or one per channel, such as 0.229,0.224,0.225. A std cannot be 0.")
    return values


def _columns(_context: click.Context, _option: click.Parameter, entries: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in entry for entry in entries):
        raise click.BadParameter("give INPUT=COLUMN.")
    return dict(entry.split("=", 1) for entry in entries)


input_option = click.option(
    "--input", "-i", "inputs", multiple=True, metavar="[NAME=]FILE", help="A .npy, .npz or image file to feed."
)
fetch_options = together(
    fetch_option,
    click.option("--loss", metavar="VAR", help="The variable whose gradients `--fetch x@GRAD` gives."),
)
image_options = together(
    click.option("--resize", callback=_size, metavar="HxW", help="Image size.  [default: the model's, if fixed]"),
    click.option("--mean", callback=_numbers, metavar="M[,M,M]", help="Subtracted from pixels scaled to 0..1."),
    click.option("--std", callback=_numbers, metavar="S[,S,S]", help="What they are then divided by."),
    click.option("--channel-order", type=click.Choice(["rgb", "bgr"], case_sensitive=False), help="[default: rgb]"),
    click.option("--ignore-yml", is_flag=True, default=None, help="Do not follow the yml file beside the model."),
)
row_options = together(
    click.option("--per-file", is_flag=True, help="Feed each file whole, as one row."),
    click.option(
        "--column",
        "columns",
        multiple=True,
        callback=_columns,
        metavar="INPUT=COLUMN",
        help="The Parquet column to feed.",
    ),
)
threads_option = click.option("--threads", type=click.IntRange(min=1), help="CPU threads.  [default: one per core]")
device_options = together(
    click.option("--device", default="auto", show_default=True, metavar="D", help="auto, cpu, cuda or cuda:N."),
    threads_option,
    click.option("--precision", type=click.Choice(["fp32", "fp16"]), default="fp32", help="fp16 is for CUDA."),
)


def stoppable(command: Callable[..., None]) -> Callable[..., None]:
    """Ctrl-C and `kill` end a run that is in progress, and roll back what was being written."""

    @functools.wraps(command)
    def stoppable_command(**options: Any) -> None:
        from modelio.infer.ort.interrupts import interruptible

        with termination_as_interrupt(), interruptible():
            command(**options)

    return stoppable_command


def read_inputs(
    entries: Sequence[str], specs: Sequence[TensorSpec], program: Program | None = None, **image: Any
) -> dict[str, Any]:
    """`image` holds the values of `image_options`. Images are prepared as the yml file beside `program` says."""
    from modelio.infer.data.input_files import read_feeds

    feeder = lazy_feeder(specs, program, **image)
    return read_feeds(entries, specs, lambda path, name: feeder()(path, name))

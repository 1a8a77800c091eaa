"""`modelio split`."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from modelio.cli.shared.errors import termination_as_interrupt
from modelio.cli.shared.options import PATH, force_option, params_option
from modelio.cli.shared.output import echo_table, format_size, safe, spec_row
from modelio.errors import ModelioError

if TYPE_CHECKING:
    from modelio.model.program import Program

_PART = re.compile(r"part_\d+(\.(json|pdmodel|pdiparams|pdiparams\.info))?")


@click.command("split")
@click.argument("model", type=PATH)
@click.option("--at", multiple=True, metavar="VAR...", help="Cut at these variables.")
@click.option("--parts", type=click.IntRange(min=1), metavar="N", help="Cut into N parts with weights of like size.")
@click.option("--inputs", multiple=True, metavar="VAR...", help="Take out the piece that starts at these variables.")
@click.option(
    "--outputs", "--fetch", multiple=True, metavar="VAR...", help="Take out the piece that ends at these variables."
)
@click.option("--list", "list_cuts", is_flag=True, help="List the places to cut, and write nothing.")
@click.option("--output", "-o", type=PATH, metavar="DIR", help="The folder for the parts.")
@params_option
@force_option
@termination_as_interrupt()
def command(
    model: Path,
    at: tuple[str, ...],
    parts: int | None,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    list_cuts: bool,
    output: Path | None,
    params: Path | None,
    force: bool,
) -> None:
    """Cut MODEL into Paddle models that chain by name: each takes the outputs of the one before.

    \b
    modelio split inference.json --parts 3 -o parts
    modelio split model.pdmodel --at pool2d_3.tmp_0 -o parts
    modelio split model.pdmodel --outputs pool2d_3.tmp_0 -o backbone
    """
    if [bool(at), bool(parts), bool(inputs or outputs), list_cuts].count(True) != 1:
        raise click.UsageError("Give one of --at, --parts, --inputs/--outputs and --list.")
    if output is None and not list_cuts:
        raise click.UsageError("Give the folder for the parts with -o DIR.")

    from modelio.converters.split import cut_points, extract, split
    from modelio.formats import load

    program = load(model, params)
    if output is None or list_cuts:
        rows = [(cut.op, format_size(cut.weight_bytes), " ".join(cut.tensors)) for cut in cut_points(program)]
        echo_table([("after op", "weights so far", "tensors that cross"), *rows])
        return
    at, inputs, outputs = (_as_named_in(program, names) for names in (at, inputs, outputs))
    old = sorted(path for path in output.glob("part_*") if _PART.fullmatch(path.name))
    if old and not force:
        raise ModelioError(f"{old[0]} already exists. Pass --force to replace the parts in {output}.")
    if inputs or outputs:
        pieces = [extract(program, inputs or None, outputs or None)]
    else:
        pieces = split(program, at or None, parts=parts)
    for piece, path in zip(pieces, _write(pieces, output, old, force)):
        _describe(piece, path)


def _as_named_in(program: Program, names: tuple[str, ...]) -> tuple[str, ...]:
    """A name may be given as it is printed, with its control characters spelled out."""
    if not any("\\" in name for name in names):
        return names
    from modelio.converters.flow import flow_of

    known = flow_of(program).by_name
    printed = {safe(name): name for name in known}
    return tuple(name if name in known else printed.get(name, name) for name in names)


def _write(pieces: list[Program], folder: Path, old: list[Path], force: bool) -> list[Path]:
    """Write all parts or none. Those of an earlier split go, or they would seem to belong to the chain."""
    from modelio.formats import atomic, side_files, write_program

    names = [f"part_{number:0{len(str(len(pieces) - 1))}}" for number in range(len(pieces))]
    stale = [file for path in old for file in (path, *path.rglob("*")) if file.is_file()]
    programs = [piece.layout.program_file for piece in pieces]
    review = functools.partial(side_files.review, folder=folder, names=pieces[0].side_files, overwrite=force)
    with atomic.atomic_folder(folder, overwrite=force, programs=programs, stale=stale, review=review) as new:
        written = [write_program(piece, new / name) for piece, name in zip(pieces, names)]
    for path in old:
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()
    return [folder / path.relative_to(new).parts[0] for path in written]


def _describe(piece: Program, path: Path) -> None:
    size = sum(array.nbytes for array in piece.params.values())
    click.echo(f"{safe(path)}: {format_size(size)} of weights")
    ports = [("in", spec) for spec in piece.inputs] + [("out", spec) for spec in piece.outputs]
    echo_table(((side, *spec_row(spec)) for side, spec in ports), indent=2)
